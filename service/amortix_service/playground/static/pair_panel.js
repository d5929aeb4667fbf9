// The pair plot's card, with the choice of latents where there are too many to show at once.
import { panel, toggle } from "./controls.js";
import { h, whenChanged } from "./dom.js";
import { isFree } from "./facts.js";
import { sentence } from "./format.js";
import { pairPlot } from "./pair_plot.js";
import { withRole } from "./variables.js";

const MOST_PAIRED = 5;

export function pairPanel(session, exactSwitch) {
  const latents = withRole(session.card, "latent");
  const plot = pairPlot(session);
  const pick = (latent, on) => {
    const others = session.view.paired.filter((each) => each !== latent);
    session.look({ paired: on ? [...others.slice(1 - MOST_PAIRED), latent] : others });
  };
  const picks = latents.length > session.view.paired.length ? latents : [];
  const boxes = picks.map((latent) => toggle(latent.name, "", (on) => pick(latent, on)));
  const empty = h("p", { class: "empty" });
  const element = panel(
    "pair-panel",
    "Joint posterior",
    [h("h2", {}, latents.length > 1 ? "Joint posterior" : "Posterior, close up"), exactSwitch?.element],
    empty,
    plot.element,
    boxes.length > 0 && h("div", { class: "toolbar picks" }, boxes),
    exactSwitch?.note,
  );
  const redraw = whenChanged(plot.redraw);

  function update() {
    const { facts, view, answers } = session;
    boxes.forEach((box, i) => box.show(view.paired.includes(picks[i])));
    const reason = answers.refusal ? "the request has no answer" : !answers.draws && answers.whyNoDraws;
    const isKnown = !view.paired.some((latent) => isFree(facts, latent));
    empty.textContent = reason ? `No draws: ${sentence(reason)}` : isKnown ? "No latent here is left to infer." : "";
    empty.hidden = !empty.textContent;
    redraw(
      answers.draws,
      !session.dragging && answers.marginals,
      answers.exact,
      answers.refusal,
      view.revealed && facts.hidden,
    );
  }

  return { element, update };
}
