// What a card says about its variables. A "place" is where a value lies in its range, from 0 to 1, on its own scale.
import { rounded } from "./format.js";
import { clamp } from "./ranges.js";

export const withRole = (card, role) => card.variables.filter((variable) => variable.role === role);
export const named = (card, name) => card.variables.find((variable) => variable.name === name);
export const covariatesOf = (card) => card.variables.find(({ covariates }) => covariates.length)?.covariates ?? [];
export const isCategory = (variable) => variable.labels.length > 0;
export const isCount = (variable) => variable.type === "count";
/** The period that totals cover may be left out, and then follows from their spacing. */
export const isPeriod = (card, { name }) => card.variables.some(({ covers }) => covers && covers === name);
export const FROM_SPACING = "from the spacing";
export const neededSettings = (card) => withRole(card, "setting").filter((each) => !isPeriod(card, each));
export const numericLatents = (card) => withRole(card, "latent").filter((latent) => !isCategory(latent));
/** An interval or weights must have been trained for. A prior of any other shape needs only a range. */
export const hasHandles = (card, latent) => card.limits.takes_priors && Boolean(latent.bounds);
export const takesPrior = (card, latent) =>
  isCategory(latent) ? card.limits.takes_priors : Boolean(latent.bounds || latent.prior);

/** In the page a labelled covariate is its label's position, and on the wire its label. */
export const labelled = ({ covariates }, x) => x.map((at, d) => covariates[d].labels?.[at] ?? at);
export const positioned = ({ covariates }, x) =>
  [x ?? []].flat().map((at, d) => covariates[d].labels?.indexOf(at) ?? at);

/** A count's log scale is log(1 + n), as on the server. */
export const warp = (variable, value) => (variable.scale === "log" ? Math.log(value + isCount(variable)) : value);
export const unwarp = (variable, warped) => (variable.scale === "log" ? Math.exp(warped) - isCount(variable) : warped);

/** The bounds, with half a step more at each end for a count. */
export const span = (variable) =>
  (variable.bounds ?? [-Infinity, Infinity]).map((end, side) => end + (side - 0.5) * isCount(variable));

export function placeOf(variable, value) {
  const [low, high] = span(variable).map((end) => warp(variable, end));
  return (warp(variable, value) - low) / (high - low);
}

export function valueAt(variable, place) {
  const [low, high] = span(variable).map((end) => warp(variable, end));
  return unwarp(variable, low + (high - low) * place);
}

/** The nearest value that the model takes, with no more digits than `resolution` calls for. */
export function legal(variable, value, resolution) {
  const least = variable.prior ? -Infinity : 0;
  const near = isCount(variable) ? Math.max(Math.round(value), least) : rounded(value, resolution);
  return variable.bounds ? clamp(near, variable.bounds) : near;
}

export function legalX(covariate, x, resolution) {
  if (covariate.values.length) return d3.least(covariate.values, (value) => Math.abs(value - x));
  const near = covariate.span ? Math.round(x) : rounded(x, resolution);
  return covariate.bounds ? clamp(near, covariate.bounds) : near;
}

/** With the digits that tell so many `parts` of each range apart. */
export const legalPlace = ({ covariates }, x, ranges, parts) =>
  x.map((at, d) => legalX(covariates[d], at, (ranges[d][1] - ranges[d][0]) / parts));

/** A density in the user's units is one on the variable's own scale over this. */
export const stretch = (variable, value) => (variable.scale === "log" ? value + isCount(variable) : 1);

/** A density in the user's units, or a count's probability, as a density on the variable's own scale. */
export function onOwnScale(variable, value, logDensity) {
  const density = logDensity === null ? 0 : Math.exp(logDensity);
  if (isCount(variable)) return density / (warp(variable, value + 0.5) - warp(variable, value - 0.5));
  return density * stretch(variable, value);
}

/** A scale for the variable's numbers, yet without its domain and range. */
export function scaleFor(variable, log = variable.scale === "log") {
  if (!log) return d3.scaleLinear();
  return isCount(variable) ? d3.scaleSymlog() : d3.scaleLog();
}

export const middleOf = (variable) =>
  isCategory(variable)
    ? variable.labels[0]
    : legal(variable, valueAt(variable, 0.5), valueAt(variable, 0.51) - valueAt(variable, 0.5));
