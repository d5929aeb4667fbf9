// A categorical latent's marginal: a bar for each label. Under a stated prior, each bar has a slider for its weight.
import { slider } from "./controls.js";
import { h } from "./dom.js";
import { percent } from "./format.js";
import { hiddenValue } from "./hidden.js";

export const evenWeights = (latent) => ({
  prior: { probs: Object.fromEntries(latent.labels.map((label) => [label, 0.5])) },
});

export function labelBars(session, latent) {
  const weights = () => new Map(Object.entries(session.facts.beliefs.get(latent.name)?.prior?.probs ?? {}));
  const rows = latent.labels.map((label) => {
    const weigh = (weight) =>
      session.believe(latent.name, { prior: { probs: Object.fromEntries(weights().set(label, weight)) } });
    const row = {
      label,
      bar: h("i", { class: "share" }),
      tick: h("i", { class: "tick" }),
      text: h("span", { class: "figure" }),
    };
    row.weight = slider(`${latent.name}: prior weight of ${label}`, weigh);
    row.element = h(
      "li",
      {},
      h("span", { class: "label", title: label }, label),
      h("span", { class: "track" }, row.bar, row.tick, row.weight),
      row.text,
    );
    return row;
  });

  function redraw() {
    const { marginals, exact } = session.answers;
    const stated = weights();
    for (const { label, element, bar, tick, text, weight } of rows) {
      const [share, exactly] = [marginals, exact?.marginals].map((answer) => answer?.get(latent)?.probs.get(label));
      bar.style.width = `${100 * (share ?? 0)}%`;
      tick.style.left = `${100 * (exactly ?? 0)}%`;
      tick.hidden = exactly === undefined;
      text.textContent = share === undefined ? "" : percent(share);
      weight.hidden = !stated.size;
      weight.show(stated.get(label) ?? 0);
      element.classList.toggle("true", hiddenValue(session, latent) === label);
    }
  }

  return {
    element: h(
      "ul",
      { class: "labels" },
      rows.map(({ element }) => element),
    ),
    redraw,
  };
}
