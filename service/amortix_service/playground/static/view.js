// Which part of the data is in sight, and so where predictions are asked for.
import { observationsOf } from "./facts.js";
import { clamp, evenly, padded, steady, thinned } from "./ranges.js";
import { isCategory, legalX, withRole } from "./variables.js";

// Where a covariate has no bounds, the server predicts this many ranges beyond the observations.
const EXTRAPOLATION = 0.5;
const MOST_FIXED = 256;
export const MAP_SIDE = 21;

export function firstView(card) {
  const data = withRole(card, "data");
  const variable = data.find(({ name }) => card.example.some((token) => token.var === name)) ?? data[0];
  const paired = withRole(card, "latent").slice(0, 4);
  const switches = { map: true, whole: false, log: null, curves: true, exact: true, revealed: false };
  return { variable, paired, axis: 0, ranges: [], slice: [], epoch: 0, ...switches };
}

/** With `ranges` in sight for each covariate in use, and `slice` the place of those that are not on an axis. */
export function settledView(session, view) {
  const wanted = covariatesInUse(session).map((_, d) => wantedRange(session, view, d));
  const kept = wanted.map(
    (range, d) => (session.dragging ? view.ranges[d] : steady(view.ranges[d], range)) ?? range ?? [0, 1],
  );
  const same = kept.length === view.ranges.length && kept.every((range, d) => range === view.ranges[d]);
  const slice = covariatesInUse(session).map((covariate, d) => {
    const [low, high] = kept[d];
    return legalX(
      covariate,
      clamp(view.slice[d] ?? d3.median(placesOf(session, d)) ?? (low + high) / 2, kept[d]),
      (high - low) / 100,
    );
  });
  return { ...view, ranges: same ? view.ranges : kept, slice, axis: view.axis < kept.length ? view.axis : 0 };
}

export function covariatesInUse({ card, facts }) {
  const all = card.variables.find(({ covariates }) => covariates.length)?.covariates ?? [];
  return all.slice(
    0,
    facts.observations.find(({ x }) => x.length)?.x.length ?? all.filter((each) => !each.optional).length,
  );
}

export const boundsOf = (session, d) => covariatesInUse(session)[d].bounds;

/** What is in sight of a covariate and may be asked about. */
export function askable(session, d) {
  const [low = 0, high = 0] = d3.extent(placesOf(session, d));
  const margin = 0.999 * EXTRAPOLATION * (high - low);
  const allowed = boundsOf(session, d) ?? [low - margin, high + margin];
  return session.view.ranges[d].map((end) => clamp(end, allowed));
}

export const canMap = (session) =>
  session.view.variable.covariates.length > 0 &&
  session.view.ranges.length > 1 &&
  !isCategory(session.view.variable) &&
  covariatesInUse(session).every(({ values }) => !values.length);

export function plotKind(session) {
  if (!session.view.variable.covariates.length) return "values";
  return session.view.map && canMap(session) ? "map" : "series";
}

export const secondAxis = ({ axis, ranges }) => (axis + 1) % ranges.length;
export const slicePlace = (session) => session.view.slice.map((x, d) => clamp(x, askable(session, d)));

/** About `count` places along the axis and `also` these, or the one empty place of data without covariates. */
export function placesAlong(session, count, also = []) {
  const { variable, axis } = session.view;
  if (!variable.covariates.length) return isOpen(session, []) ? [[]] : [];
  const [range, fixed, through] = [askable(session, axis), variable.covariates[axis].values, slicePlace(session)];
  const xs = fixed.length
    ? thinned(
        fixed.filter((x) => x >= range[0] && x <= range[1]),
        MOST_FIXED,
      )
    : d3.sort([...evenly(range, count), ...also.filter((x) => x === clamp(x, range))]);
  return [...new Set(xs)].map((x) => through.with(axis, x)).filter((x) => isOpen(session, x));
}

/** Row by row. */
export function placesAcross(session) {
  const [across, up, through] = [session.view.axis, secondAxis(session.view), slicePlace(session)];
  const [xs, ys] = [across, up].map((d) => evenly(askable(session, d), MAP_SIDE));
  return ys.flatMap((y) => xs.map((x) => through.with(across, x).with(up, y)));
}

/** A model whose simulations had one value at a place says nothing of a second one there. */
export function isOpen({ facts, view: { variable } }, x) {
  if (!variable.repeats) return true;
  const near = (other, d) =>
    Math.abs(other - x[d]) <= 1e-6 * (variable.covariates[d].bounds[1] - variable.covariates[d].bounds[0]);
  return observationsOf(facts, variable).filter((each) => each.x.every(near)).length < variable.repeats;
}

const placesOf = ({ facts }, d) => facts.observations.filter(({ x }) => x.length > d).map(({ x }) => x[d]);

function wantedRange(session, view, d) {
  const [bounds, [low, high]] = [boundsOf(session, d), d3.extent(placesOf(session, d))];
  const box = session.facts.hidden?.box[d];
  if (box && !view.whole && !(low < box[0] || high > box[1])) return bounds ? box : padded(box, 0.02);
  if (low === undefined) return view.whole || !view.ranges[d] ? bounds : null;
  if (!bounds) return padded([low, high], view.whole ? EXTRAPOLATION : 0.15);
  const whole = [Math.min(low, bounds[0]), Math.max(high, bounds[1])];
  if (view.whole || session.facts.bounds || high - low > 0.35 * (bounds[1] - bounds[0])) return whole;
  if (view.ranges[d]?.[0] <= low && view.ranges[d][1] >= high) return null;
  // A short series in a long range gets room for a forecast.
  const room = Math.max(0.4 * (high - low), 0.04 * (bounds[1] - bounds[0]));
  return [low - room, high + room].map((end) => clamp(end, whole));
}
