// Data along one covariate: bands, joint curves and the observations.
import { drawBands, safely } from "./bands.js";
import { axis, caption, chart, clipped, flags, leftRoom, part, parts, set } from "./chart.js";
import { observationsOf } from "./facts.js";
import { axisTitle, number, percent, shortened } from "./format.js";
import { hiddenAlong, revealedOptima } from "./hidden.js";
import { points } from "./points.js";
import { padded } from "./ranges.js";
import { valueAtPixel, valueAxis, valueCaption } from "./value_axis.js";
import { isCategory, isCount } from "./variables.js";
import { companionsOf, placeNear } from "./view.js";

// Where the plot begins if others below it share its axis.
export const SHARED_LEFT = 56;

export function seriesPlot(session) {
  const plot = chart("data series", "Observations and predictions", draw);
  const drawPoints = points(plot.svg, session);
  const values = valueAxis(session);

  function draw({ svg, width, height }) {
    const { facts, view, answers } = session;
    const { variable, axis: d } = view;
    const covariate = variable.covariates[d];
    const isCurrent = (answer) => answer?.variable === variable && answer.axis === d && answer.epoch === view.epoch;
    const band = isCurrent(answers.band) && answers.band.kind === "series" ? answers.band.rows : [];
    const observations = observationsOf(facts, variable);
    const hidden = hiddenAlong(session);

    const seen = [
      ...observations.map(({ value }) => value),
      ...hidden.map(([, value]) => value),
      ...revealedOptima(session).map(({ value }) => value),
    ];
    const y = values(
      seen,
      band.flatMap(({ low, high }) => [low, high]),
      variable.trials ? 2 : 0.6,
    ).range([height - 42, 26]);
    const isFixed = covariate.values.length > 0;
    const { labels } = covariate;
    const left = companionsOf(session).length ? SHARED_LEFT : leftRoom(y);
    const x = d3.scaleLinear(padded(view.ranges[d], labels ? 0.5 / (labels.length - 1) : isFixed ? 0.04 : 0), [
      left,
      width - 12,
    ]);
    axis(svg, y, "left", left, { grid: x.range()[1] - left, whole: isCount(variable) });
    axis(svg, x, "bottom", y.range()[0], {
      whole: isFixed && covariate.values.every(Number.isInteger),
      names: labels,
      letters: 16,
    });
    caption(svg, "across", shortened(axisTitle(facts, covariate), 48), width - 12, height - 4, "end");
    caption(svg, "up", valueCaption(variable), 0, 12, "start");

    const layer = clipped(svg, x, y);
    const across = (row) => x(row.x[d]);
    const up = safely(y);
    const barWidth = labels ? Math.min(0.6 * (x(1) - x(0)), 120) : isFixed ? 8 : 0;
    drawBands(layer, variable, band, across, y, barWidth);

    const line = d3
      .line(
        ([at]) => x(at),
        ([, value]) => up(value),
      )
      .curve(d3.curveMonotoneX);
    const curves = view.curves && isCurrent(answers.curves) && !answers.refusal ? answers.curves : { rows: [] };
    parts(part(layer, "g", "curves"), "path", curves.rows).attr("d", (row) =>
      line(row.map((value, i) => [curves.places[i][d], value])),
    );
    const exactEdge = (end) => {
      const rows = answers.exact?.rows ?? [];
      if (labels) return rows.map((row) => `M${across(row) - barWidth / 2},${up(row[end])}h${barWidth}`).join("");
      return line(rows.map((row) => [row.x[d], row[end]])) ?? "";
    };
    part(layer, "path", "exact").attr("d", ["low", "high"].map(exactEdge).join(""));
    part(layer, "path", "truth").attr("d", line(hidden));
    flags(
      svg,
      "optimum",
      "true optimum",
      revealedOptima(session).map((optimum) => [x(optimum.x[d]), up(optimum.value)]),
    );

    const next = answers.suggestion && !answers.refusal ? [answers.suggestion.x[d]] : [];
    const suggested = parts(part(svg, "g", "suggested"), "g", next).attr("transform", (at) => `translate(${x(at)},0)`);
    suggested.each(function (at) {
      set(part(d3.select(this), "line", "rule"), { y1: y.range()[1], y2: y.range()[0] });
      const side = x(at) > width - 60 ? -1 : 1;
      caption(d3.select(this), "flag", "next", 5 * side, y.range()[1] + 9, side > 0 ? "start" : "end");
    });

    const distance = (each) =>
      Math.hypot(
        ...each.x.map((at, other) =>
          other === d ? 0 : (at - view.slice[other]) / (view.ranges[other][1] - view.ranges[other][0]),
        ),
      );
    // Trials at one label would hide each other, so they are spread, the same way each time.
    const spread = ({ id }, turn, room) => (variable.trials ? (((id * turn) % 1) - 0.5) * room : 0);
    const heightOf = (each) =>
      each.value === null ? y.range()[1] : y(each.value) + spread(each, 0.7549, isCategory(variable) ? 24 : 0);
    drawPoints(observations, {
      x,
      y,
      locate: (each) => [x(each.x[d]) + spread(each, 0.618, labels ? 0.8 * barWidth : 0), heightOf(each)],
      read: ([px, py], each) => ({
        x: (each?.x ?? view.slice).with(d, placeNear(session, x.invert(px), x.invert(1) - x.invert(0))),
        value: valueAtPixel(variable, y, py),
      }),
      opacity: (each) => Math.max(1 - 3 * distance(each), 0.2),
    });

    const readout = part(svg, "text", "readout caption")
      .attr("y", height - 4)
      .text("");
    svg.on("pointerleave", () => readout.text(""));
    svg.on("pointermove", (event) => {
      const row = d3.least(band, (each) => Math.abs(across(each) - d3.pointer(event)[0]));
      readout.text(
        row && width > 480
          ? `${shortened(covariate.name, 16)} ${labels?.[row.x[d]] ?? number(row.x[d], x.invert(5) - x.invert(0))}: ${reading(row)}${row.noValue ? `; no value ${percent(row.noValue)}` : ""}`
          : "",
      );
    });
  }

  return plot;
}

function reading({ probs, low, median, high }) {
  if (!probs)
    return `median ${number(median, (high - low) / 10)}, 90% between ${[low, high].map((end) => number(end, (high - low) / 10)).join(" and ")}`;
  const [label, share] = d3.greatest(probs, ([, each]) => each);
  return `${shortened(label, 24)} ${percent(share)}`;
}
