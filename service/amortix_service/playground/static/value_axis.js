// The scale for a data variable's values: wide enough for the observations and most of the prediction.
import { shortened, titled } from "./format.js";
import { padded, steady, union } from "./ranges.js";
import { isCategory, isCount, legal, scaleFor } from "./variables.js";

/** Counts read best on a linear axis, and so start on one. */
export const isLogShown = ({ variable, log }) => variable.scale === "log" && (log ?? !isCount(variable));

export const valueCaption = (variable) =>
  `${shortened(titled(variable), 40)}${variable.nan_is_outcome ? "; ○ is no value" : ""}`;

/** Gives a function from the values that must be seen, and those that should be, to a scale without its range. */
export function valueAxis(session) {
  let key, range, settled;
  return (observed, predicted, reach) => {
    const { variable, epoch, roomy } = session.view;
    if (isCategory(variable)) return d3.scalePoint().domain(variable.labels).padding(0.5);
    const log = isLogShown(session.view);
    const [to, from] = !log ? [Number, Number] : isCount(variable) ? [Math.log1p, Math.expm1] : [Math.log, Math.exp];
    const now = [variable.name, epoch, log];
    if (now.some((each, i) => each !== key?.[i])) [key, range, settled] = [now, null, false];
    if (!range || !session.dragging) {
      const [must, should] = [observed, predicted].map((values) =>
        values.filter(Number.isFinite).map(to).filter(Number.isFinite),
      );
      const wanted = wantedRange(must, should, reach);
      if (wanted && isCount(variable)) wanted[0] = Math.max(wanted[0], -0.03 * wanted[1]);
      // Without a prediction that has a scale of its own, the first few points say nothing about the range.
      const holds = range && (variable.any_units ? roomy || must.length < 3 : !should.length && must.length < 3);
      if (holds) range = must.every((value) => range[0] <= value && value <= range[1]) ? range : union(range, wanted);
      else range = (settled ? steady(range, wanted) : wanted) ?? range ?? (variable.bounds ?? [1, 2]).map(to);
      settled ||= should.length > 0;
    }
    return scaleFor(variable, log).domain(range.map(from));
  };
}

/** The legal value at a pixel. */
export function valueAtPixel(variable, scale, pixel) {
  if (isCategory(variable)) return d3.least(variable.labels, (label) => Math.abs(scale(label) - pixel));
  return legal(variable, scale.invert(pixel), Math.abs(scale.invert(pixel + 1) - scale.invert(pixel)));
}

/** Far from the data a prediction may be vast; it gets at most `reach` times their range on each side. */
function wantedRange(must, should, reach) {
  const all = d3.extent([...must, ...should]);
  const [low, high] = d3.extent(must);
  if (all[0] === undefined) return null;
  const room = must.length > 3 && high > low ? reach * (high - low) : Infinity;
  return padded([Math.max(all[0], (low ?? 0) - room), Math.min(all[1], (high ?? 0) + room)], 0.08);
}
