// A smooth function with a few hills and valleys, as a sum of random waves.

const WAVES = 24;
const PROBES = 4000;

/** Gives `at(x)`, and `extremes`: the {x, value} at which it is lowest and highest in the box. */
export function randomFunction(box, centre, spread) {
  const frequency = d3.randomNormal(0, 7 / Math.sqrt(box.length) ** 1.4);
  const waves = d3.range(WAVES).map(() => ({ phase: 2 * Math.PI * Math.random(), rates: box.map(frequency) }));
  const wave = (unit, { phase, rates }) => Math.cos(phase + d3.sum(rates, (rate, d) => rate * unit[d]));
  const height = (unit) => centre + spread * Math.sqrt(2 / WAVES) * d3.sum(waves, (each) => wave(unit, each));

  /** The best of many random places, then of ever nearer ones. */
  function extreme(pick) {
    let best = pick(
      d3.range(PROBES).map(() => box.map(Math.random)),
      height,
    );
    for (let step = 0.1; step > 1e-4; step *= 0.7) {
      const near = () => best.map((at) => d3.median([0, 1, at + step * (2 * Math.random() - 1)]));
      best = pick([best, ...d3.range(20).map(near)], height);
    }
    return { x: box.map((ends, d) => d3.interpolate(...ends)(best[d])), value: height(best) };
  }

  return {
    at: (x) => height(box.map(([low, high], d) => (x[d] - low) / (high - low || 1))),
    extremes: [d3.least, d3.greatest].map(extreme),
  };
}
