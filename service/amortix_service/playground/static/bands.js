// A prediction along one covariate: its median, and the bands that hold 50% and 90%.
import { part, parts } from "./chart.js";
import { isCategory } from "./variables.js";

/** A number that a log axis cannot show would spoil its whole path. */
export const safely = (scale) => (value) => Math.max(Math.min(scale(value) || 0, 1e5), -1e5);

/** `across(row)` is a row's pixel. With a `barWidth`, each row stands alone. */
export function drawBands(layer, variable, rows, across, y, barWidth) {
  const up = safely(y);
  const isNumber = !isCategory(variable);
  const left = (row) => across(row) - barWidth / 2;
  const area = d3.area().x(across).curve(d3.curveMonotoneX);
  const bars = (low, high) =>
    rows.map((row) => `M${left(row)},${low(row)}h${barWidth}V${high(row)}h${-barWidth}z`).join("");
  const between = (low, high) => (barWidth ? bars(low, high) : area.y0(low).y1(high)(rows));
  const at = (level) => (row) => up(row[level]);
  part(layer, "path", "outer band").attr("d", isNumber ? between(at("low"), at("high")) : null);
  part(layer, "path", "inner band").attr("d", isNumber ? between(at("lower"), at("upper")) : null);
  const edge = (label, side) => (row) => y(label) + side * 0.45 * Math.min(y.step(), 90) * row.probs.get(label);
  parts(part(layer, "g", "ribbons"), "path", variable.labels).attr("d", (label) =>
    between(edge(label, 1), edge(label, -1)),
  );
  const median = () =>
    barWidth
      ? rows.map((row) => `M${left(row)},${up(row.median)}h${barWidth}`).join("")
      : area.y1(at("median")).lineY1()(rows);
  part(layer, "path", "median").attr("d", isNumber ? median() : null);
}
