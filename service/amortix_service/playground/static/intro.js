// A model's heading: what it is, where the data came from, and what its card says of its limits and its quality.
import { button } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { copy } from "./export.js";
import { exampleFacts } from "./facts.js";
import { counted, percent, sentence } from "./format.js";
import { linkTo } from "./link.js";
import { storyOf } from "./stories.js";
import { orToast } from "./toast.js";

export function intro(session, givens, tables) {
  const card = session.wholeCard;
  const title = h("h1", {}, card.name, h("span", { class: "version" }, `@${card.version}`));
  const description = card.description && h("p", { class: "description" }, sentence(card.description));
  const story = h("p", { class: "story" });

  const share = orToast("No link", async () => {
    const link = await linkTo(session);
    await copy(
      link,
      `The link is copied. It holds your data${session.facts.hidden ? ", but not the hidden function" : ""}.`,
    );
  });

  const show = whenChanged((origin) => {
    const { kind, reading } = origin;
    const change = reading && button("Change…", () => tables.open(reading));
    const original = kind === "likeness" && button("Show those", () => session.replace(exampleFacts(card, "example")));
    fill(story, storyOf(card, origin), " ", change, original);
  });

  const element = h(
    "header",
    { class: "intro" },
    h("div", { class: "heading" }, title, description),
    h(
      "div",
      { class: "toolbar share" },
      button("Copy link", share),
      button("Print", () => print()),
    ),
    story,
    givens,
  );
  return { element, update: () => show(session.facts.origin) };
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
