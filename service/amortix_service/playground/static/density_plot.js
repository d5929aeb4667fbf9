// A numeric latent's marginal over its whole range, with its prior and the handles that change it.
import { beliefHandles } from "./belief_handles.js";
import { axis, chart, clipped, part, parts, set } from "./chart.js";
import { hiddenValue } from "./hidden.js";
import { priorPen } from "./prior_pen.js";
import { clamp, padded, steady } from "./ranges.js";
import { hasHandles, isCount, scaleFor, span } from "./variables.js";

/** The area under a density, or its top line. A count's is a staircase. */
export function densityShape(latent, x, y, density = []) {
  const steps = isCount(latent) && density.every(([value], i) => i === 0 || value - density[i - 1][0] === 1);
  const pairs = steps
    ? density.flatMap(([value, tall]) => [
        [value - 0.5, tall],
        [value + 0.5, tall],
      ])
    : density;
  const area = d3.area(
    ([value]) => x(value),
    y(0),
    ([, tall]) => Math.max(y(tall), y.range()[1] - 4),
  );
  area.curve(steps ? d3.curveLinear : d3.curveMonotoneX).digits(1);
  return { area: area(pairs), line: area.lineY1().digits(1)(pairs) };
}

export function drawDensity(layer, variable, x, y, density) {
  const { area, line } = densityShape(variable, x, y, density);
  part(layer, "path", "mass").attr("d", area);
  part(layer, "path", "median").attr("d", line);
}

export const tallest = (...densities) =>
  d3.max(
    densities.flatMap((each) => each ?? []),
    ([, tall]) => tall,
  ) || 1;

export function densityPlot(session, latent) {
  const plot = chart("density", `The posterior of ${latent.name}`, draw);
  const drawHandles = beliefHandles(plot.svg, session);
  const drawPen = priorPen(plot.svg, session, latent);
  let inSight;

  /** A latent without bounds is shown where its drawn prior, its mass, or its pin is. */
  function bounded(marginal, known, grid) {
    if (latent.bounds) return latent;
    if (grid) inSight = d3.extent(grid);
    else if (known === undefined) inSight = steady(inSight, marginal && padded([marginal.low, marginal.high], 0.4));
    else if (!session.dragging && !(inSight?.[0] <= known && known <= inSight[1])) inSight = padded([known, known], 0);
    return { ...latent, bounds: inSight ?? [0, 1] };
  }

  function draw({ svg, width, height }) {
    const { facts, answers } = session;
    const belief = facts.beliefs.get(latent.name);
    const known = belief?.value;
    const densityIn = (answer) => (known === undefined ? answer?.get(latent)?.density : undefined);
    const [posterior, exact] = [answers.marginals, answers.exact?.marginals].map(densityIn);
    const prior = belief?.prior && !belief.prior.grid ? densityIn(answers.priors) : undefined;
    const floor = height - 30;
    const shown = bounded(answers.marginals?.get(latent), known, belief?.prior?.grid);
    const x = scaleFor(latent)
      .domain(span(shown))
      .range([10, width - 10]);
    const y = d3.scaleLinear([0, tallest(posterior, exact, prior)], [floor, 6]);
    axis(svg, x, "bottom", floor + 7, { spacing: 60, whole: isCount(latent) });
    set(part(svg, "line", "floor"), { x1: 10, x2: width - 10, y1: floor, y2: floor });
    const layer = clipped(svg, x, y.copy().range([floor + 1, 0]));
    const shape = (density) => densityShape(latent, x, y, density);
    part(layer, "path", "prior").attr("d", shape(prior || []).area);
    drawDensity(layer, latent, x, y, posterior);
    part(layer, "path", "exact").attr("d", shape(exact).line);
    for (const [kind, value] of [
      ["known", known],
      ["truth", hiddenValue(session, latent)],
    ]) {
      const at = (each) => x(clamp(each, span(shown)));
      set(parts(part(svg, "g", kind), "line", value === undefined ? [] : [value]), {
        x1: at,
        x2: at,
        y1: 6,
        y2: floor,
      });
    }
    drawPen(x, [floor, 6]);
    drawHandles(shown, x, floor, hasHandles(session.card, latent) && (!belief?.prior || belief.prior.interval));
  }

  // A hand-drawn prior is zero beyond its range, so that must reach well past the posterior.
  return { ...plot, inSight: () => (latent.bounds ? span(latent) : padded(inSight ?? [0, 1], 0.5)) };
}
