// The central 95% intervals, in places from 0 to 1, that a trained prior can have, so that a drag is never refused.
// Such a prior is a Beta with both shapes at least 1 and their sum at most `strength`.
import { clamp } from "./ranges.js";

export const FLAT = [0.025, 0.975];
// Clear of the limits by more than rounding takes back.
const MARGIN = 1.15;

/** The most lopsided Beta with this upper end has the first shape 1, and so a closed form. */
const lowestFor = (high) => 1 - 0.975 ** (Math.log(1 - high) / Math.log(0.025));
const narrowest = (centre, strength) => MARGIN * 3.92 * Math.sqrt((centre * (1 - centre)) / (strength + 1));

function isTrained([low, high], strength) {
  if (!(low > 0 && high < 1 && high - low >= Math.max(narrowest((low + high) / 2, strength), 6 / strength)))
    return false;
  return low >= 1.01 * lowestFor(high) && 1 - high >= 1.01 * lowestFor(1 - low);
}

/** As far from `from` towards `to` as is trained. An end that is dragged outward pushes the other out of its way. */
export function towards(from, to, strength) {
  const eased = ([low, high]) => [Math.max(low, 1.02 * lowestFor(high)), Math.min(high, 1 - 1.02 * lowestFor(1 - low))];
  const at = (share) => eased(from.map((end, side) => clamp(end + share * (to[side] - end), [1e-4, 1 - 1e-4])));
  const share = d3.range(200, -1, -1).find((step) => isTrained(at(step / 200), strength));
  return share === undefined ? null : at(share / 200);
}
