// Data over two covariates: the median as filled contours, under the observations.
import { axis, caption, chart, clipped, flags, leftRoom, part, parts, set } from "./chart.js";
import { observationsOf } from "./facts.js";
import { number, shortened, titled } from "./format.js";
import { hiddenAcross, revealedOptima } from "./hidden.js";
import { points } from "./points.js";
import { legalX } from "./variables.js";
import { secondAxis } from "./view.js";

const SHADES = 10;
const MOST_LABELLED = 10;

export function mapPlot(session) {
  const plot = chart("data map", "Observations and the median prediction over two covariates", draw);
  const drawPoints = points(plot.svg, session);

  function draw({ svg, width, height }) {
    const { facts, view, answers } = session;
    const { variable } = view;
    const { band } = answers;
    const across = view.axis;
    const up = secondAxis(view);
    const isCurrent =
      band?.kind === "map" && band.variable === variable && band.axis === across && band.epoch === view.epoch;
    const rows = isCurrent && band.ranges.length === view.ranges.length ? band.rows : [];
    const y = d3.scaleLinear(view.ranges[up], [height - 42, 26]);
    const x = d3.scaleLinear(view.ranges[across], [leftRoom(y), width - 12]);
    const pixel = (place) => [x(place[across]), y(place[up])];
    axis(svg, y, "left", x.range()[0]);
    axis(svg, x, "bottom", y.range()[0]);
    caption(svg, "across", shortened(titled(variable.covariates[across]), 20), width - 12, height - 4, "end");
    caption(svg, "up", shortened(titled(variable.covariates[up]), 40), 0, 12, "start");

    // Each contour covers all that lies above it, so faint fills add up to a ramp in either colour scheme.
    const medians = rows.map(({ median }) => median);
    const [low, high] = d3.extent(medians);
    const outlines = (heights) => {
      if (!rows.length || !heights.length) return [];
      const side = Math.sqrt(rows.length);
      const [first, last] = [rows[0], rows.at(-1)].map((row) => pixel(row.x));
      const [toX, toY] = [0, 1].map((d) => d3.scaleLinear([0.5, side - 0.5], [first[d], last[d]]));
      const path = d3.geoPath(
        d3.geoTransform({
          point(i, j) {
            this.stream.point(toX(i), toY(j));
          },
        }),
      );
      const levels = d3.range(SHADES).map((shade) => d3.interpolate(...d3.extent(heights))(shade / SHADES));
      return d3.contours().size([side, side]).thresholds(levels)(heights).map(path);
    };
    const layer = clipped(svg, x, y);
    parts(part(layer, "g", "shades"), "path", outlines(medians)).attr("d", String);
    parts(
      part(layer, "g", "truth"),
      "path",
      outlines(
        hiddenAcross(
          session,
          rows.map((row) => row.x),
        ),
      ).slice(1),
    ).attr("d", String);

    const key = part(svg, "g", "shades").attr("transform", `translate(0,${height - 13})`);
    set(parts(key, "rect", rows.length ? d3.range(SHADES) : []), {
      x: (i) => 6 * i,
      width: (i) => 6 * (SHADES - i),
      height: 10,
    });
    const ends = rows.length ? [low, high].map((end) => number(end, (high - low) / 10)).join(" to ") : "";
    caption(svg, "key", ends && `${shortened(variable.name, 12)}: ${ends}`, 6 * SHADES + 8, height - 4, "start");

    const next = answers.suggestion && !answers.refusal ? [answers.suggestion.x] : [];
    flags(svg, "suggested", "next", next.map(pixel));
    flags(
      svg,
      "optimum",
      "true optimum",
      revealedOptima(session).map((optimum) => pixel(optimum.x)),
    );

    const covariateAt = (d, scale, at) =>
      legalX(variable.covariates[d], scale.invert(at), Math.abs(scale.invert(1) - scale.invert(0)));
    const observations = observationsOf(facts, variable);
    const spread = d3.deviation(observations, ({ value }) => value) / 10;
    const onRight = ({ x: place }) => pixel(place)[0] < width - 60;
    set(parts(part(svg, "g", "values-at"), "text", observations.length > MOST_LABELLED ? [] : observations), {
      transform: (each) => `translate(${pixel(each.x)}) translate(${onRight(each) ? 9 : -9},4)`,
      "text-anchor": (each) => (onRight(each) ? "start" : "end"),
    }).text(({ value }) => number(value, spread || undefined));
    drawPoints(observations, {
      x,
      y,
      locate: (each) => pixel(each.x),
      // A map has no axis for the value, so that of a new point is asked for.
      read(at, each) {
        const place = (each?.x ?? view.slice)
          .with(across, covariateAt(across, x, at[0]))
          .with(up, covariateAt(up, y, at[1]));
        return { x: place, value: each?.value };
      },
    });
  }

  return plot;
}
