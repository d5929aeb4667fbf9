// A model's heading: what it is, what its example shows, and what its card says of its limits and its quality.
import { h } from "./dom.js";
import { counted, percent, sentence } from "./format.js";
import { storyOf } from "./stories.js";

export function intro(card, verdict, givens) {
  const title = h("h1", {}, card.name, h("span", { class: "version" }, `@${card.version}`));
  const heading = h(
    "div",
    { class: "heading" },
    title,
    card.description && h("p", { class: "description" }, sentence(card.description)),
  );
  return h("header", { class: "intro" }, heading, verdict, h("p", { class: "story" }, storyOf(card)), givens);
}

export function smallPrint({ limits, training, quality }) {
  const coverage = d3.extent(Object.values(quality?.variables ?? {}), (each) => each.coverage_90).map(percent);
  const facts = [
    `This model takes ${limits.min_observations} to ${counted(limits.max_observations, "observation")}.`,
    training && `It was trained on ${counted(training.dataset_rows ?? training.simulations, "simulation")}.`,
    quality &&
      `On ${counted(quality.simulations, "other")}, its 90% intervals held the truth ${[...new Set(coverage)].join(" to ")} of the time.`,
  ];
  return h("footer", { class: "note" }, facts.filter(Boolean).join(" "));
}
