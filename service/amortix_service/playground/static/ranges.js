// Arithmetic on ranges, each [low, high].

export const clamp = (value, [low, high]) => Math.min(Math.max(value, low), high);
export const evenly = ([low, high], count) =>
  d3.range(count).map((i) => clamp(low + ((high - low) * i) / (count - 1 || 1), [low, high]));

/** The old range, while it shows what is wanted and not much more: axes that jump at each click are hard to aim at. */
export function steady(old, wanted, slack = 1.8) {
  if (!old || !wanted) return wanted ?? old;
  const width = wanted[1] - wanted[0];
  const holds = old[0] <= wanted[0] + 0.03 * width && old[1] >= wanted[1] - 0.03 * width;
  return holds && old[1] - old[0] <= slack * width ? old : wanted;
}

export const union = (...ranges) => d3.extent(ranges.flat());

export function padded([low, high], share) {
  const margin = high > low ? share * (high - low) : Math.abs(low) / 10 || 1;
  return [low - margin, high + margin];
}

export const thinned = (items, most) =>
  items.length > most ? evenly([0, items.length - 1], most).map((i) => items[Math.round(i)]) : items;

export const distinct = (places) => [...d3.rollup(places, ([first]) => first, String).values()];
