// Draws as a curve, to lay over a density.
import { clamp, evenly } from "./ranges.js";
import { isCount, onOwnScale, span, unwarp, warp } from "./variables.js";

/** Pairs of a value and its density on the variable's own scale. What spills past a latent's bound is folded back. */
export function smoothed(variable, draws, inSight) {
  const [least, most] = d3.extent(draws);
  if (isCount(variable) && most - least < 60) {
    const shares = d3.rollup(draws, ({ length }) => length / draws.length, Number);
    const height = (value) => onOwnScale(variable, value, Math.log(shares.get(value) ?? 0));
    return d3.range(least, most + 1).map((value) => [value, height(value)]);
  }
  const warped = draws.map((value) => warp(variable, value));
  const ends = variable.role === "latent" ? span(variable).map((end) => warp(variable, end)) : [-Infinity, Infinity];
  const spread = Math.min(d3.deviation(warped), (d3.quantile(warped, 0.75) - d3.quantile(warped, 0.25)) / 1.34);
  const band = 0.9 * spread * draws.length ** -0.2; // Silverman's rule
  if (!band) return [];
  const bell = (distance) => (Math.abs(distance) > 4 * band ? 0 : Math.exp(-0.5 * (distance / band) ** 2));
  const folded = (at) => (each) => bell(at - each) + bell(at + each - 2 * ends[0]) + bell(at + each - 2 * ends[1]);
  const reach = [d3.min(warped) - 2 * band, d3.max(warped) + 2 * band].map((end) => clamp(end, inSight ?? ends));
  return evenly(reach, 81).map((at) => [
    unwarp(variable, at),
    d3.mean(warped, folded(at)) / (band * Math.sqrt(2 * Math.PI)),
  ]);
}
