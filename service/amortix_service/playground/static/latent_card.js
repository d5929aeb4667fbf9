// One latent: what is inferred of it, and what is believed of it beforehand.
import { field, panel, segments, valueField } from "./controls.js";
import { densityPlot } from "./density_plot.js";
import { recoveryOf } from "./diagnosis.js";
import { fill, h, whenChanged } from "./dom.js";
import { figures } from "./figures.js";
import { valueText } from "./format.js";
import { hiddenValue } from "./hidden.js";
import { evenWeights, labelBars } from "./label_bars.js";
import { priorFields } from "./prior_fields.js";
import { UNINFORMED } from "./results.js";
import { isCategory, legal, middleOf, takesPrior } from "./variables.js";

export function latentCard(session, latent) {
  const { name } = latent;
  const belief = () => session.facts.beliefs.get(name);
  const mode = () => (!belief() ? "free" : belief().prior ? "prior" : "pin");
  const plot = (isCategory(latent) ? labelBars : densityPlot)(session, latent);
  const prior = !isCategory(latent) && priorFields(session, latent, plot.inSight);

  function choose(chosen) {
    if (chosen === mode()) return;
    if (chosen === "free") session.believe(name, null);
    else if (chosen === "pin")
      session.believe(name, { value: firstPin(latent, session.answers.marginals?.get(latent)) });
    else if (prior) prior.start();
    else session.believe(name, evenWeights(latent));
  }

  const options = [["free", "Free"], takesPrior(session.card, latent) && ["prior", "Prior"], ["pin", "Pin"]];
  const modes = segments(`What is known of ${name}`, options.filter(Boolean), choose);
  const pin = valueField(latent, `${name}: pinned at`, (value) => session.believe(name, { value }));
  const pinned = field("known to be", pin);
  const estimate = h("p", { class: "estimate" });
  const exactly = h("p", { class: "exactly" });
  const about = [latent.description, latent.unit].filter(Boolean).join(", ");
  const remark = h("p", { class: "note remark" });
  const element = panel(
    "latent",
    name,
    [h("h3", { title: name }, name), modes],
    h("p", { class: "note about", title: about }, about),
    !isCategory(latent) && h("div", { class: "estimates" }, estimate, session.card.refinable && exactly),
    plot.element,
    remark,
    pinned,
    prior?.element,
  );

  const show = whenChanged((given, marginal, exact, refusal) => {
    modes.show(mode());
    pinned.hidden = mode() !== "pin";
    if (!pinned.hidden) pin.show(given.value);
    if (prior) {
      prior.update();
      fill(estimate, figures(latent, marginal));
      fill(exactly, exact && figures(latent, exact, "exact "));
    }
    element.classList.toggle("refused", refusal?.culprit === name);
    plot.redraw();
  });

  function update() {
    const { facts, view, answers } = session;
    const marginals = [answers.marginals, answers.exact?.marginals].map((answer) => answer?.get(latent));
    const truth = hiddenValue(session, latent);
    const doubt = recoveryOf(session.card, latent)?.verdict === "not learned" ? "Not learned by the model." : "";
    const isUninformed = answers.tables?.estimates.uninformed?.includes(name);
    remark.textContent = truth !== undefined ? `Truth, dashed: ${valueText(truth)}` : isUninformed ? UNINFORMED : doubt;
    show(belief(), ...marginals, answers.refusal, answers.priors?.get(latent), view.revealed && facts.hidden);
  }

  return { element, update };
}

/** The median or the likeliest label of a marginal, if there is one. */
function firstPin(latent, marginal) {
  if (!marginal) return latent.bounds || isCategory(latent) ? middleOf(latent) : 1;
  if (isCategory(latent)) return d3.greatest(marginal.probs, ([, share]) => share)[0];
  const { low, median, high } = marginal;
  return legal(latent, median, Math.min(high - low, Math.abs(median) || Infinity) / 50);
}
