// A first value for a pin, or for an observation that is added by its place alone.
import { isCategory, legal, middleOf } from "./variables.js";

/** The median or the likeliest label of a marginal, if there is one. */
export function likelyIn(variable, marginal) {
  if (!marginal) return variable.bounds || isCategory(variable) ? middleOf(variable) : 1;
  if (isCategory(variable)) return d3.greatest(marginal.probs, ([, share]) => share)[0];
  const { low, median, high } = marginal;
  return legal(variable, median, Math.min(high - low, Math.abs(median) || Infinity) / 50);
}

/** By what is predicted nearest to `x`. */
export function likelyValue({ view: { variable, ranges }, answers: { band } }, x) {
  const distance = (row) => Math.hypot(...row.x.map((at, d) => (at - x[d]) / (ranges[d][1] - ranges[d][0])));
  return likelyIn(variable, band?.variable === variable ? d3.least(band.rows, distance) : undefined);
}
