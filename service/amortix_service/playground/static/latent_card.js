// One latent: what is inferred of it, and what is believed of it beforehand.
import { intervalBelief } from "./belief_handles.js";
import { field, numberField, segments, valueField } from "./controls.js";
import { densityPlot } from "./density_plot.js";
import { fill, h, whenChanged } from "./dom.js";
import { number, sentence, valueText } from "./format.js";
import { FLAT, towards } from "./intervals.js";
import { evenWeights, labelBars } from "./label_bars.js";
import { likelyIn } from "./likely.js";
import { isCategory, placeOf, takesPrior } from "./variables.js";

export function latentCard(session, latent) {
  const { name } = latent;
  const { limits } = session.card;
  const belief = () => session.facts.beliefs.get(name);
  const mode = () => (!belief() ? "free" : belief().prior ? "prior" : "pin");
  const plot = (isCategory(latent) ? labelBars : densityPlot)(session, latent);

  function choose(chosen) {
    if (chosen === mode()) return;
    const now = session.answers.marginals?.get(latent);
    const centre = now && !isCategory(latent) ? placeOf(latent, now.median) : 0.5;
    const around = () =>
      intervalBelief(latent, towards(FLAT, [centre - 0.12, centre + 0.12], limits.max_prior_strength) ?? FLAT);
    if (chosen === "free") session.believe(name, null);
    else if (chosen === "pin") session.believe(name, { value: likelyIn(latent, now) });
    else session.believe(name, isCategory(latent) ? evenWeights(latent) : around());
  }

  const options = [["free", "Free"], takesPrior(session.card, latent) && ["prior", "Prior"], ["pin", "Pin"]].filter(
    Boolean,
  );
  const modes = segments(`What is known of ${name}`, options, choose);
  const pin = valueField(latent, `${name}: pinned at`, (value) => session.believe(name, { value }));
  const ends = ["from", "to"].map((word, side) =>
    numberField(`${name}: prior ${word}`, (end) =>
      session.believe(name, { prior: { interval: belief().prior.interval.with(side, end) } }),
    ),
  );
  const pinned = field("known to be", pin);
  const stated = h("div", { class: "field" }, h("span", {}, "prior 95%"), ends[0], "to", ends[1]);
  const [estimate, exactly] = [h("p", { class: "estimate" }), h("p", { class: "exactly" })];
  const refused = h("p", { class: "problem" });
  const about = [latent.description, latent.unit].filter(Boolean).join(", ");
  const element = h(
    "section",
    { class: "card latent", "aria-label": name },
    h("header", {}, h("h3", { title: name }, name), modes),
    h("p", { class: "note about", title: about }, about),
    !isCategory(latent) && h("div", { class: "estimates" }, estimate, session.card.refinable && exactly),
    plot.element,
    pinned,
    stated,
    refused,
  );

  const show = whenChanged((given, marginal, exact, refusal) => {
    modes.show(mode());
    pinned.hidden = mode() !== "pin";
    stated.hidden = !given?.prior?.interval;
    if (!pinned.hidden) pin.show(given.value);
    if (!stated.hidden) ends.forEach((end, side) => end.show(given.prior.interval[side]));
    if (!isCategory(latent)) {
      fill(estimate, marginal ? figures(latent, marginal) : h("strong", {}, "–"));
      fill(exactly, exact && ["exact ", figures(latent, exact)]);
    }
    fill(refused, refusal?.culprit === name && sentence(refusal.message));
    plot.redraw();
  });

  function update() {
    const { facts, view, answers } = session;
    const marginals = [answers.marginals, answers.exact?.marginals].map((answer) => answer?.get(latent));
    show(belief(), ...marginals, answers.refusal, answers.priors?.get(latent), view.revealed && facts.hidden);
  }

  return { element, update };
}

function figures({ scale }, { low, median, high }) {
  const resolution = (value) => Math.min(high - low, scale === "log" ? value : Infinity) / 10;
  const text = (value) => (high > low ? number(value, resolution(value)) : valueText(value));
  const interval = h("span", { title: "90% interval" }, ` ${text(low)} to ${text(high)}`);
  return [h("strong", { title: "median" }, text(median)), high > low && interval];
}
