// Data without covariates: the observations on a line, under the distribution of the next one.
import { axis, caption, chart, clipped, part, parts, set } from "./chart.js";
import { observationsOf } from "./facts.js";
import { points } from "./points.js";
import { isLogShown, valueAtPixel, valueAxis, valueCaption } from "./value_axis.js";
import { isCategory, isCount, stretch } from "./variables.js";

const DOT = 11;

export function valuesPlot(session) {
  const plot = chart("data values", "Observations and the next one's distribution", draw);
  const drawPoints = points(plot.svg, session);
  const values = valueAxis(session);

  function draw({ svg, width, height }) {
    const { variable } = session.view;
    const { band } = session.answers;
    const row = band?.variable === variable && band.epoch === session.view.epoch ? band.rows[0] : undefined;
    const observations = observationsOf(session.facts, variable);
    const x = values(
      observations.map(({ value }) => value),
      row ? [row.least, row.most] : [],
      2,
    ).range([12, width - 12]);
    const floor = height - 42;
    axis(svg, x, "bottom", floor, {
      grid: floor - 26,
      whole: isCount(variable),
      letters: Math.max(Math.floor((x.step?.() ?? 0) / 7), 3),
    });
    caption(svg, "across", valueCaption(variable), width - 12, height - 4, "end");
    caption(svg, "up", row ? "the next observation" : "", 0, 12, "start");

    const onAxis = (pairs = []) =>
      pairs.map(([value, tall]) => [value, isLogShown(session.view) ? tall : tall / stretch(variable, value)]);
    const density = onAxis(row?.density);
    const y = d3.scaleLinear([0, 1.08 * (d3.max(row?.probs ?? density, ([, tall]) => tall) || 1)], [floor, 26]);
    const layer = clipped(svg, x, y);
    const curve = isCount(variable) ? d3.curveStep : d3.curveMonotoneX;
    const area = d3
      .area(
        ([value]) => x(value),
        floor,
        ([, tall]) => y(tall),
      )
      .curve(curve);
    const heightAt = d3.scaleLinear(...d3.transpose(density.length ? density : [[0, 0]]));
    const within = (low, high) =>
      area([[low, heightAt(low)], ...density.filter(([value]) => value > low && value < high), [high, heightAt(high)]]);
    part(layer, "path", "outer band").attr("d", density.length ? within(row.low, row.high) : null);
    part(layer, "path", "inner band").attr("d", density.length ? within(row.lower, row.upper) : null);
    part(layer, "path", "median").attr("d", area.lineY1()(density));
    part(layer, "path", "exact").attr("d", area.lineY1()(onAxis(session.answers.exact?.rows[0]?.density)));
    const bar = isCategory(variable) ? Math.min(0.6 * x.step(), 90) : 0;
    set(parts(part(layer, "g", "ribbons"), "rect", [...(row?.probs ?? [])]), {
      x: ([label]) => x(label) - bar / 2,
      y: ([, share]) => y(share),
      width: bar,
      height: ([, share]) => floor - y(share),
    });

    const across = (value) => (value === null ? x.range()[1] : x(value));
    const stacked = new Map();
    for (const pile of d3.group(observations, ({ value }) => Math.round(across(value) / DOT)).values()) {
      pile.forEach(({ id }, level) =>
        stacked.set(id, floor - DOT * (1 + level * Math.min(1, (floor - 50) / DOT / pile.length))),
      );
    }
    drawPoints(observations, {
      x,
      y,
      locate: ({ id, value }) => [across(value), stacked.get(id)],
      read: ([pixel]) => ({ x: [], value: valueAtPixel(variable, x, pixel) }),
    });
  }

  return plot;
}
