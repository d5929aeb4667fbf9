// A prior that is drawn by hand over a latent's plot. Its heights, from 0 to 1, are on the latent's own scale.
import { dragIn, part, parts, set } from "./chart.js";
import { percent, valueText } from "./format.js";
import { ARROWS } from "./points.js";
import { clamp, evenly } from "./ranges.js";
import { stretch, unwarp, warp } from "./variables.js";

const POINTS = 41;

const priorOf = (latent, grid, heights) => ({
  grid,
  density: heights.map((height, i) => Number((height / stretch(latent, grid[i])).toPrecision(3))),
});

export function flatGrid(latent, range) {
  const [low, high] = range.map((end) => warp(latent, end));
  const digits = clamp(Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) + 5, [5, 15]);
  const grid = evenly([low, high], POINTS).map((at) => Number(unwarp(latent, at).toPrecision(digits)));
  return priorOf(
    latent,
    grid,
    grid.map(() => 0.2),
  );
}

/** Gives a function that draws the prior, if it is a grid, along the scale `x` and between two pixels in height. */
export function priorPen(svg, session, latent) {
  let x, y;
  let cursor = Math.floor(POINTS / 2);
  const prior = () => session.facts.beliefs.get(latent.name)?.prior;
  const heights = () => prior().density.map((density, i) => Math.min(density * stretch(latent, prior().grid[i]), 1));
  const state = (drawn) => session.believe(latent.name, { prior: priorOf(latent, prior().grid, drawn) });
  const pointAt = (event) => [
    d3.minIndex(prior().grid, (value) => Math.abs(x(value) - event.x)),
    clamp(y.invert(event.y), [0, 1]),
  ];

  /** Straight from where the pen last was, so that a quick stroke leaves no gaps. */
  function stroke(event) {
    const to = pointAt(event);
    const from = event.subject.last ?? to;
    const line = from[0] === to[0] ? () => to[1] : d3.scaleLinear([from[0], to[0]], [from[1], to[1]]);
    event.subject.last = to;
    cursor = to[0];
    state(heights().map((height, i) => ((i - from[0]) * (i - to[0]) <= 0 ? line(i) : height)));
  }

  const drag = dragIn(svg, session)
    .subject((event) => ({ x: event.x, y: event.y }))
    .on("start", function (event) {
      this.focus({ preventScroll: true });
      stroke(event);
    })
    .on("drag", stroke);

  function press(event) {
    if (!ARROWS.has(event.key)) return;
    event.preventDefault();
    const [right, down] = ARROWS.get(event.key);
    const all = heights();
    cursor = clamp(cursor + right, [0, all.length - 1]);
    if (down) state(all.with(cursor, clamp(all[cursor] - down * (event.shiftKey ? 0.5 : 0.1), [0, 1])));
    else draw(x, y.range());
  }

  function draw(scale, range) {
    [x, y] = [scale, d3.scaleLinear([0, 1], range)];
    const points = prior()?.grid ? d3.zip(prior().grid, heights()) : [];
    const area = d3.area(
      ([value]) => x(value),
      y(0),
      ([, height]) => y(height),
    );
    part(svg, "path", "drawn").attr("d", area(points));
    const pens = points.length ? [points[Math.min(cursor, points.length - 1)]] : [];
    const layer = part(svg, "g", "pen");
    set(parts(layer, "rect", pens).call(drag).on("keydown", press), {
      class: "surface",
      x: 0,
      width: x.range()[1] + 10,
      height: range[0] + 10,
      role: "slider",
      tabindex: 0,
      "aria-label": `${latent.name}: prior, drawn by hand`,
      "aria-valuenow": ([, height]) => height,
      "aria-valuetext": ([value, height]) => `${percent(height)} high at ${valueText(value)}`,
    });
    set(parts(layer, "circle", pens), { cx: ([value]) => x(value), cy: ([, height]) => y(height), r: 4 });
  }

  return draw;
}
