// Joint draws of the latents, two at a time, with each one's marginal close up on the diagonal.
import { axis, caption, chart, clipped, dots, part, parts, set } from "./chart.js";
import { densityShape, drawDensity, tallest } from "./density_plot.js";
import { shortened } from "./format.js";
import { hiddenValue } from "./hidden.js";
import { clamp, padded, steady } from "./ranges.js";
import { isCategory, isCount, scaleFor, span, unwarp, warp } from "./variables.js";

const [LEFT, BOTTOM, GAP] = [58, 34, 6];

export function pairPlot(session) {
  const ranges = new Map();

  function scaleOf(latent, draws) {
    if (isCategory(latent)) return d3.scalePoint().domain(latent.labels).padding(0.5);
    const warped = draws.map((value) => warp(latent, value));
    const tail = latent.bounds ? 0.004 : 0.03;
    const wanted = padded(
      [tail, 1 - tail].map((level) => d3.quantile(warped, level)),
      0.15,
    );
    const ends = span(latent).map((end) => warp(latent, end));
    if (isCount(latent))
      wanted.forEach(
        (end, side) => (wanted[side] = warp(latent, clamp(unwarp(latent, end) + side - 0.5, span(latent)))),
      );
    ranges.set(
      latent,
      steady(
        ranges.get(latent),
        wanted.map((end) => clamp(end, ends)),
        1.5,
      ),
    );
    return scaleFor(latent).domain(ranges.get(latent).map((end) => unwarp(latent, end)));
  }

  function draw({ svg, width, height }) {
    const { marginals, exact, refusal } = session.answers;
    const draws = (!refusal && session.answers.draws) || new Map();
    const latents = [...draws.keys()];
    const exactDraws = (latent) => exact?.draws.get(latent)?.slice(0, draws.get(latent).length) ?? [];
    const scales = latents.map((latent) => scaleOf(latent, [...draws.get(latent), ...exactDraws(latent)]));
    const margin = latents.length > 1 ? LEFT : 0;
    const [across, down] = [(width - margin + GAP) / latents.length, (height - BOTTOM + GAP) / latents.length];
    const cells = d3.cross(d3.range(latents.length), d3.range(latents.length));
    const cell = svg
      .selectChildren("g")
      .data(cells, (at) =>
        at
          .map((i) => latents[i]?.name)
          .concat(at, latents.length)
          .join(),
      )
      .join("g");

    cell.each(function ([row, column]) {
      const g = d3.select(this);
      const a = latents[column];
      const b = latents[row];
      const [left, top] = [margin + column * across, row * down];
      const [right, bottom] = [left + across - GAP, top + down - GAP];
      const [x, y] = [scales[column].copy().range([left, right]), scales[row].copy().range([bottom, top])];
      const pixels = (from) => d3.zip(jittered(a, x, from(a), 1), jittered(b, y, from(b), 2));
      if (column > row) return correlation(g, a, b, draws, exactDraws, (left + right) / 2, (top + bottom) / 2);

      set(part(g, "rect", "cell"), {
        x: left,
        y: top,
        width: Math.max(right - left, 0),
        height: Math.max(bottom - top, 0),
        rx: 4,
      });
      if (row === latents.length - 1) {
        axis(g, x, "bottom", bottom - 2, { spacing: 52, whole: isCount(a), letters: 3, inset: 8 });
        caption(g, "across", shortened(a.name, Math.floor(across / 6.5)), (left + right) / 2, height - 3, "middle");
      }
      if (column === 0 && latents.length > 1) {
        if (row > 0) axis(g, y, "left", left + 2, { spacing: 36, whole: isCount(b), letters: 6, inset: 4 });
        caption(g, "up", shortened(b.name, Math.floor(down / 6)), 0, 0, "middle");
        g.select(".up").attr("transform", `translate(9,${(top + bottom) / 2}) rotate(-90)`);
      }
      const layer = clipped(g, x, y);
      const truth = [a, b].map((latent) => hiddenValue(session, latent));
      if (column === row)
        marginal(
          layer,
          a,
          x,
          [bottom, top + 6],
          [marginals, exact?.marginals].map((each) => each?.get(a)),
        );
      else {
        part(layer, "path", "exact-draws").attr("d", dots(pixels(exactDraws)));
        part(layer, "path", "draws").attr("d", dots(pixels((latent) => draws.get(latent))));
      }
      const cross = `M${x(truth[0])},${top}V${bottom}${column === row ? "" : `M${left},${y(truth[1])}H${right}`}`;
      part(layer, "path", "truth").attr("d", truth.includes(undefined) ? null : cross);
    });
  }

  return chart("pairs", "Joint draws of the latents, in pairs", draw);
}

function marginal(layer, latent, x, range, [ours, exact]) {
  if (isCategory(latent)) {
    const y = d3.scaleLinear([0, 1], range);
    const half = 0.35 * x.step();
    const bars = (probs = [], close) =>
      [...probs]
        .map(([label, share]) => `M${x(label) - half},${y(share)}h${2 * half}${close ? `V${y(0)}h${-2 * half}z` : ""}`)
        .join("");
    part(layer, "path", "mass").attr("d", bars(ours?.probs, true));
    part(layer, "path", "median").attr("d", bars(ours?.probs));
    return part(layer, "path", "exact").attr("d", bars(exact?.probs));
  }
  const y = d3.scaleLinear([0, tallest(ours?.density, exact?.density)], range);
  drawDensity(layer, latent, x, y, ours?.density);
  return part(layer, "path", "exact").attr("d", densityShape(latent, x, y, exact?.density).line);
}

/** Labels and counts are spread over their cells, the same way each time. */
function jittered(latent, scale, values, seed) {
  const random = d3.randomUniform.source(d3.randomLcg(seed / 7))(-0.35, 0.35);
  return values.map((value) =>
    isCategory(latent) ? scale(value) + random() * scale.step() : scale(value + isCount(latent) * random()),
  );
}

/** On the latents' own scales, in the cell that mirrors their draws. */
function correlation(g, a, b, draws, exactDraws, x, y) {
  const of = (from) => {
    if (isCategory(a) || isCategory(b)) return NaN;
    const [us, vs] = [a, b].map((latent) => from(latent).map((value) => warp(latent, value)));
    const [u, v] = [d3.mean(us), d3.mean(vs)];
    return d3.sum(us, (each, i) => (each - u) * (vs[i] - v)) / (us.length - 1) / (d3.deviation(us) * d3.deviation(vs));
  };
  const lines = [
    ["", of((latent) => draws.get(latent))],
    ["exactly", of(exactDraws)],
  ].filter(([, r]) => Number.isFinite(r));
  set(parts(g, "text", lines), {
    class: ([kind]) => `correlation ${kind}`,
    x,
    y: (_, i) => y + 4 + 16 * i - 8 * (lines.length - 1),
  }).text(([, r]) => `r = ${d3.format(".2f")(r)}`);
}
