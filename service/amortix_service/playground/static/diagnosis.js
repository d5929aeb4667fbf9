// What the model's card says it learned of each latent, on simulations that it was not trained on.
import { axis, caption, chart, clipped, dots, leftRoom, part } from "./chart.js";
import { panel } from "./controls.js";
import { h } from "./dom.js";
import { counted, percent, sentence } from "./format.js";
import { padded } from "./ranges.js";
import { isCategory, scaleFor, unwarp, warp, withRole } from "./variables.js";

const TONES = new Map([
  ["recovered", "good"],
  ["not learned", "bad"],
]);

export const recoveryOf = (card, { name }) => new Map(Object.entries(card.quality?.recovery?.latents ?? {})).get(name);

export function diagnosis(card) {
  const { quality, training } = card;
  const latents = withRole(card, "latent").filter((latent) => recoveryOf(card, latent));
  const isMeasurable = withRole(card, "latent").some((latent) => latent.bounds || latent.prior || isCategory(latent));
  if (!isMeasurable) return null;
  const isBlind = latents.every((latent) => recoveryOf(card, latent).verdict === "not learned");
  const words = latents.length
    ? [
        isBlind && h("strong", { class: "problem" }, "This model has learned nothing from its data. "),
        `From ${counted(quality.recovery.cases, card.field ? "recording" : "simulation")}`,
        card.field ? ". " : ` with ${quality.recovery.observations.join(" to ")} observations. `,
        "Medians and 90% intervals should lie on the diagonal, and the truth's ranks should be flat. ",
        training?.advice && sentence(training.advice),
      ]
    : ["Its card has no diagnosis; ", h("code", {}, `amortix evaluate ${card.name}`), " measures one."];
  return panel(
    "diagnosis",
    "Diagnosis",
    [h("h2", {}, "What this model has learned")],
    h("p", { class: "note" }, words),
    h(
      "div",
      { class: "learned" },
      latents.map((latent) => latentDiagnosis(card, latent)),
    ),
  );
}

function latentDiagnosis(card, latent) {
  const found = recoveryOf(card, latent);
  const { ranks, coverage_90: coverage } = new Map(Object.entries(card.quality.variables)).get(latent.name) ?? {};
  const figures = [
    `recovery ${d3.format(".2f")(found.recovery)}`,
    `contraction ${d3.format(".2f")(found.contraction)}`,
    `${found.calibration}${coverage ? `: 90% intervals hold ${percent(coverage)}` : ""}`,
  ];
  const tone = found.calibration === "too narrow" ? "bad" : (TONES.get(found.verdict) ?? "wary");
  return h(
    "div",
    {},
    h("header", {}, h("h3", { title: latent.name }, latent.name), h("p", { class: `chip ${tone}` }, found.verdict)),
    h("p", { class: "note" }, figures.join(" · ")),
    recoveryPlot(latent, found).element,
    ranks?.length > 0 && ranksPlot(latent, ranks).element,
  );
}

function recoveryPlot(latent, { truth, estimate, low, high }) {
  return chart("recovery", `Estimates of ${latent.name} against the truth`, ({ svg, width, height }) => {
    const ends = padded(
      d3.extent([...truth, ...estimate], (value) => warp(latent, value)),
      0.08,
    );
    const y = scaleFor(latent)
      .domain(ends.map((end) => unwarp(latent, end)))
      .range([height - 36, 24]);
    const x = y.copy().range([leftRoom(y), width - 8]);
    const names = isCategory(latent) ? latent.labels : undefined;
    axis(svg, y, "left", x.range()[0], { spacing: 36, names, letters: 4 });
    axis(svg, x, "bottom", y.range()[0], { spacing: 60, names, letters: 6 });
    caption(svg, "up", "estimate", 0, 12, "start");
    caption(svg, "across", "truth", width - 8, height - 2, "end");
    const layer = clipped(svg, x, y);
    part(layer, "path", "one").attr("d", `M${d3.zip(x.range(), y.range()).join("L")}`);
    part(layer, "path", "curves").attr("d", truth.map((at, i) => `M${x(at)},${y(low[i])}V${y(high[i])}`).join(""));
    part(layer, "path", "draws").attr("d", dots(truth.map((at, i) => [x(at), y(estimate[i])])));
  });
}

function ranksPlot(latent, ranks) {
  return chart("ranks", `The truth's ranks for ${latent.name}`, ({ svg, width, height }) => {
    const x = d3.scaleBand([...ranks.keys()], [0, width]).paddingInner(0.15);
    const y = d3.scaleLinear([0, d3.max(ranks)], [height, 22]);
    caption(svg, "up", "the truth's rank", 0, 12, "start");
    const bar = (count, i) => `M${x(i)},${y(0)}V${y(count)}h${x.bandwidth()}V${y(0)}z`;
    part(svg, "path", "mass").attr("d", ranks.map(bar).join(""));
    part(svg, "path", "one").attr("d", `M0,${y(d3.mean(ranks))}H${width}`);
  });
}
