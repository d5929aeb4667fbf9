// The observations behind a failed fit check.
import { named, positioned } from "./variables.js";

/** Their ids. The server may have rounded them, so each is the nearest of those that are left. */
export function oddIn(card, { observations }, { misfits = [] }) {
  const odd = new Set();
  const byName = d3.group(observations, ({ name }) => name);
  for (const { observations: suspects } of misfits) {
    const taken = new Set();
    for (const { var: name, x, value } of suspects) {
      const place = positioned(named(card, name), x);
      const isSame = (each) => each.value === value || (value && Math.abs(each.value / value - 1) < 1e-5);
      const left = byName.get(name)?.filter((each) => !taken.has(each) && isSame(each)) ?? [];
      const nearest = d3.least(left, (each) => Math.hypot(...each.x.map((at, d) => at - place[d])));
      if (nearest) odd.add(nearest.id);
      taken.add(nearest);
    }
  }
  return odd;
}
