// Data along one covariate: bands, joint curves and the observations.
import { axis, caption, chart, clipped, leftRoom, part, parts, set } from "./chart.js";
import { observationsOf } from "./facts.js";
import { number, percent, shortened, titled } from "./format.js";
import { hiddenAlong } from "./hidden.js";
import { points } from "./points.js";
import { padded } from "./ranges.js";
import { valueAtPixel, valueAxis } from "./value_axis.js";
import { isCategory, isCount, legalX } from "./variables.js";

export function seriesPlot(session) {
  const plot = chart("data series", "Observations and predictions", draw);
  const [drawPoints, values] = [points(plot.svg, session), valueAxis(session)];

  function draw({ svg, width, height }) {
    const { facts, view, answers } = session;
    const { variable, axis: d } = view;
    const covariate = variable.covariates[d];
    const isCurrent = (answer) => answer?.variable === variable && answer.axis === d && answer.epoch === view.epoch;
    const band = isCurrent(answers.band) && answers.band.kind === "series" ? answers.band.rows : [];
    const [observations, hidden] = [observationsOf(facts, variable), hiddenAlong(session)];

    const seen = [...observations.map(({ value }) => value), ...hidden.map(([, value]) => value)];
    const y = values(
      seen,
      band.flatMap(({ low, high }) => [low, high]),
      0.6,
    ).range([height - 42, 26]);
    const isFixed = covariate.values.length > 0;
    const x = d3.scaleLinear(padded(view.ranges[d], isFixed ? 0.04 : 0), [leftRoom(y), width - 12]);
    axis(svg, y, "left", x.range()[0], { grid: x.range()[1] - x.range()[0], whole: isCount(variable) });
    axis(svg, x, "bottom", y.range()[0], { whole: isFixed && covariate.values.every(Number.isInteger) });
    caption(svg, "across", shortened(titled(covariate), 40), width - 12, height - 4, "end");
    caption(svg, "up", shortened(titled(variable), 40), 0, 12, "start");

    // A number that a log axis cannot show would spoil its whole path.
    const up = (value) => Math.max(Math.min(y(value) || 0, 1e5), -1e5);
    const [layer, across] = [clipped(svg, x, y), (row) => x(row.x[d])];
    const isNumber = !isCategory(variable);
    const area = d3.area().x(across).curve(d3.curveMonotoneX);
    const bars = (low, high) => band.map((row) => `M${across(row) - 4},${low(row)}h8V${high(row)}h-8z`).join("");
    const between = (low, high) => (isFixed ? bars(low, high) : area.y0(low).y1(high)(band));
    const ends = (low, high) =>
      isNumber
        ? between(
            (row) => up(row[low]),
            (row) => up(row[high]),
          )
        : null;
    part(layer, "path", "outer band").attr("d", ends("low", "high"));
    part(layer, "path", "inner band").attr("d", ends("lower", "upper"));
    const edge = (label, side) => (row) => y(label) + side * 0.45 * Math.min(y.step(), 90) * row.probs.get(label);
    parts(part(layer, "g", "ribbons"), "path", variable.labels).attr("d", (label) =>
      between(edge(label, 1), edge(label, -1)),
    );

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
    const median = isFixed
      ? band.map((row) => `M${across(row) - 4},${up(row.median)}h8`).join("")
      : line(band.map((row) => [row.x[d], row.median]));
    part(layer, "path", "median").attr("d", isNumber ? median : null);
    const exactEdge = (end) => line((answers.exact?.rows ?? []).map((row) => [row.x[d], row[end]])) ?? "";
    part(layer, "path", "exact").attr("d", ["low", "high"].map(exactEdge).join(""));
    part(layer, "path", "truth").attr("d", line(hidden));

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
    drawPoints(observations, {
      x,
      y,
      locate: (each) => [x(each.x[d]), y(each.value)],
      read: ([px, py], each) => ({
        x: (each?.x ?? view.slice).with(d, legalX(covariate, x.invert(px), x.invert(1) - x.invert(0))),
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
          ? `${shortened(covariate.name, 16)} ${number(row.x[d], x.invert(5) - x.invert(0))}: ${reading(row)}`
          : "",
      );
    });
  }

  return plot;
}

function reading({ probs, low, median, high }) {
  if (!probs)
    return `${number(median, (high - low) / 10)}, 90% between ${[low, high].map((end) => number(end, (high - low) / 10)).join(" and ")}`;
  const [label, share] = d3.greatest(probs, ([, each]) => each);
  return `${shortened(label, 24)} ${percent(share)}`;
}
