// An SVG that fills its box, with layers and axes.
import { button } from "./controls.js";
import { h } from "./dom.js";
import { number, shortened } from "./format.js";
import { savePng, saveSvg } from "./pictures.js";

/** `draw` is called once the box has a size, whenever that changes, and by `redraw`. */
export function chart(kind, label, draw) {
  const element = h("div", { class: `chart ${kind}` });
  const svg = d3.select(element).append("svg").attr("role", "group").attr("aria-label", label);
  const self = { element, svg, width: 0, height: 0, redraw: () => self.width > 0 && draw(self) };
  const saver = (format, save) =>
    button(format, () => save(svg.node(), label), { "aria-label": `${label}, as ${format}` });
  element.append(h("div", { class: "savers" }, saver("PNG", savePng), saver("SVG", saveSvg)));
  new ResizeObserver(([{ contentRect }]) => {
    Object.assign(self, { width: contentRect.width, height: contentRect.height });
    // On paper there is no time to draw again, so the plot is scaled.
    svg.attr("viewBox", [0, 0, self.width, self.height]);
    self.redraw();
  }).observe(element);
  return self;
}

/** The one child of this class, made when first asked for: so layers lie in the order of their first use. */
export function part(parent, tag, kind) {
  const found = parent.selectChild(`.${kind.split(" ")[0]}`);
  const child = found.empty() ? parent.append(tag) : found;
  return child.attr("class") === kind ? child : child.attr("class", kind);
}

export const parts = (parent, tag, data) => parent.selectChildren(tag).data(data).join(tag);

export function set(selection, attributes) {
  for (const [name, value] of Object.entries(attributes)) selection.attr(name, value);
  return selection;
}

/** A drag in the plot's pixels, which is one step to undo. Its own listeners come after these. */
export const dragIn = (svg, session) =>
  d3
    .drag()
    .container(svg.node())
    .on("start.session", () => session.drag(true))
    .on("end.session", () => session.drag(false));

/** A layer that shows nothing outside the scales' ranges. */
export function clipped(parent, x, y) {
  const [[left, right], [top, bottom]] = [x, y].map((scale) => d3.extent(scale.range()));
  const box = { x: left, y: top, width: Math.max(right - left, 1), height: Math.max(bottom - top, 1) };
  return set(part(parent, "svg", "clipped"), { ...box, viewBox: Object.values(box).join(" ") });
}

/**
 * `side` is "bottom" or "left", and `at` the pixel there. `grid` is the length of the grid's lines, and `inset`
 * how far labels keep from the ends, where a neighbouring axis begins. `names` stand for the whole numbers from 0.
 */
export function axis(parent, scale, side, at, options = {}) {
  const { grid = 0, spacing = side === "left" ? 56 : 84, whole = false, letters = 9, inset = 0, names } = options;
  const layer = part(parent, "g", `${side} axis`);
  // Axes seldom change, and take much of a plot's time.
  const key = JSON.stringify([
    scale.domain(),
    scale.range(),
    Boolean(scale.base),
    Boolean(scale.constant),
    at,
    options,
  ]);
  if (layer.property("drawnFor") === key) return;
  layer.property("drawnFor", key);
  const [start, end] = d3.extent(scale.range());
  const isClear = (value) => scale(value) >= start + inset - 0.01 && scale(value) <= end - inset + 0.01;
  const tries = [1, 1.5, 2.5].map((more) =>
    names
      ? [...names.keys()]
      : scale.ticks
        ? tickValues(scale, more * Math.max((end - start) / spacing, 2), whole)
        : scale.domain(),
  );
  const values = (tries.find((each) => each.filter(isClear).length > 1) ?? tries[0]).filter(isClear);
  const step = d3.min(d3.pairs(values), ([a, b]) => Math.abs(b - a));
  const text = (value) => (scale.ticks && !names ? tickText(value, step) : shortened(names?.[value] ?? value, letters));
  const room = side === "left" ? 12 : 6 * d3.max(values, (value) => text(value).length) + 3;
  const every = Math.ceil(room / d3.min(d3.pairs(values), ([a, b]) => Math.abs(scale(b) - scale(a)))) || 1;
  const make = (side === "left" ? d3.axisLeft : d3.axisBottom)(scale)
    .tickValues(values.filter((_, i) => i % every === 0))
    .tickFormat(text);
  layer
    .attr("transform", side === "left" ? `translate(${at},0)` : `translate(0,${at})`)
    .call(make.tickSize(-grid).tickSizeOuter(0).tickPadding(7));
}

/** Room for the left axis's longest label. */
export function leftRoom(scale) {
  const ticks = scale.ticks ? tickValues(scale, 6, false) : scale.domain();
  const texts = ticks.map((value) => (scale.ticks ? tickText(value, ticks[1] - ticks[0]) : shortened(value, 9)));
  return 14 + 7 * Math.max(d3.max(texts, (text) => text.length) ?? 0, 3);
}

export function caption(parent, kind, text, x, y, anchor) {
  set(part(parent, "text", `${kind} caption`), { x, y, "text-anchor": anchor }).text(text);
}

/** A mark with a word above it, at each of these pixels. */
export function flags(parent, kind, word, pixels) {
  parts(part(parent, "g", kind), "g", pixels)
    .attr("transform", (pixel) => `translate(${pixel})`)
    .each(function () {
      part(d3.select(this), "circle", "rule").attr("r", 9);
      caption(d3.select(this), "flag", word, 0, -14, "middle");
    });
}

/** Many dots as one path, which is far cheaper than as many circles. */
export const dots = (points) => points.map(([x, y]) => `M${x.toFixed(1)},${y.toFixed(1)}h0`).join("");

function tickText(value, step) {
  return Math.abs(value) >= 1e4 && Math.abs(value) < 1e12 && step >= Math.max(1e3, Math.abs(value) / 1e4)
    ? d3.format("~s")(value)
    : number(value, step);
}

function tickValues(scale, count, whole) {
  const [low, high] = scale.domain();
  const isLog = (scale.base || scale.constant) && high > 8 * Math.max(low, scale.constant ? 1 : 0);
  if (!isLog) return d3.ticks(low, high, count).filter((value) => !whole || Number.isInteger(value));
  const powers = d3.range(
    Math.floor(Math.log10(scale.constant ? Math.max(low, 1) : low)),
    Math.ceil(Math.log10(high)) + 1,
  );
  const within = (leads) =>
    powers.flatMap((power) => leads.map((lead) => Number(`${lead}e${power}`))).filter((v) => v >= low && v <= high);
  const ticks = [
    [1, 2, 5],
    [1, 3],
  ]
    .map(within)
    .find(({ length }) => length <= count + 1);
  const decades = within([1]);
  return ticks ?? decades.filter((_, i) => i % Math.ceil(decades.length / (count + 1)) === 0);
}
