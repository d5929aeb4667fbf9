// Which part of the data is in sight, and so where predictions are asked for.
import { observationsOf } from "./facts.js";
import { parseNumber } from "./format.js";
import { clamp, evenly, padded, steady, thinned, union } from "./ranges.js";
import { covariatesOf, isCategory, legalX, named, withRole } from "./variables.js";

// Where a covariate has no bounds, the server predicts this many ranges beyond the observations.
const EXTRAPOLATION = 0.5;
const MOST_LISTED = 500;
const [MAP_SIDE, DRAGGED_MAP_SIDE] = [21, 13];

/** While it is `roomy`, after points were put on the plot, its axes only grow. `epoch` is new with each new data set. */
export function firstView(card) {
  const data = withRole(card, "data");
  const variable =
    data.find(({ name }) =>
      card.example.some((token) => token.var === name || Object.hasOwn(token.rows ?? {}, name)),
    ) ?? data[0];
  const paired = withRole(card, "latent").slice(0, 4);
  const switches = { map: true, whole: false, log: null, curves: true, exact: true, revealed: false };
  return { variable, paired, axis: 0, ranges: [], slice: [], at: "", roomy: false, epoch: Symbol(), ...switches };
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
  const all = covariatesOf(card);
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
  const [before, after] = covariatesInUse(session)[d].reach ?? [margin, margin];
  const allowed = boundsOf(session, d) ?? [low - before, high + after];
  return session.view.ranges[d].map((end) => clamp(end, allowed));
}

export const canMap = (session) =>
  session.view.variable.covariates.length > 0 &&
  session.view.ranges.length > 1 &&
  !isCategory(session.view.variable) &&
  !session.view.variable.trials &&
  covariatesInUse(session).every(({ values }) => !values.length);

export function plotKind(session) {
  if (!session.view.variable.covariates.length) return "values";
  return session.view.map && canMap(session) ? "map" : "series";
}

/** Trials are independent, so a line through their draws would mean nothing. */
export const hasCurves = (session) =>
  plotKind(session) === "series" && !isCategory(session.view.variable) && !session.view.variable.trials;

/** Totals over periods are what is recorded. The other series of such a model are inferred from them, and shown below. */
export const companionsOf = ({ card, view: { variable } }) =>
  variable.covers ? withRole(card, "data").filter((each) => each !== variable && each.covariates.length) : [];

export const secondAxis = ({ axis, ranges }) => (axis + 1) % ranges.length;
const slicePlace = (session) => session.view.slice.map((x, d) => clamp(x, askable(session, d)));

/** About `count` places along the axis and `also` these, or the one empty place of data without covariates. */
export function placesAlong(session, count, also = []) {
  const { variable, axis } = session.view;
  if (!variable.covariates.length) return isOpen(session, []) ? [[]] : [];
  const range = askable(session, axis);
  const through = slicePlace(session);
  const fixed = variable.covariates[axis].span ? stepsWithin(session, range) : variable.covariates[axis].values;
  const xs =
    fixed.length || variable.covariates[axis].span
      ? thinned(
          fixed.filter((x) => x >= range[0] && x <= range[1]),
          MOST_LISTED,
        )
      : d3.sort([...evenly(range, count), ...also.filter((x) => x === clamp(x, range))]);
  return [...new Set(xs)].map((x) => through.with(axis, x)).filter((x) => isOpen(session, x));
}

/** Those that the user listed, or else round ones. */
export function placesListed(session) {
  const { variable, axis, at } = session.view;
  const covariate = variable.covariates[axis];
  if (!covariate || covariate.labels || (!at && (covariate.span || covariate.values.length)))
    return placesAlong(session, 0);
  const places = (at ? parsePlaces(at) : d3.ticks(...askable(session, axis), 20)).map((x) =>
    slicePlace(session).with(axis, x),
  );
  return at ? places : places.filter((x) => isOpen(session, x));
}

/** Of text such as "14, 20..30:2", as `amortix fit --at` takes its parts. Null if it is anything else, or too many. */
export function parsePlaces(text) {
  const places = [];
  for (const part of text.split(/[,;\s]+/).filter(Boolean)) {
    const [, ...ends] = /^(.*?)(?:\.\.([^:]*)(?::(.*))?)?$/.exec(part);
    const [first, last, step] = [ends[0], ends[1] ?? ends[0], ends[2] ?? "1"].map(parseNumber);
    const count = Math.floor((last - first) / step + 1e-9) + 1;
    if (!(step > 0 && count > 0 && places.length + count <= MOST_LISTED)) return null;
    places.push(...d3.range(count).map((i) => Number((first + i * step).toPrecision(14))));
  }
  return [...new Set(places)];
}

/** The nearest place along the axis that takes an observation. */
export function placeNear(session, x, resolution) {
  const covariate = session.view.variable.covariates[session.view.axis];
  if (!covariate.span) return legalX(covariate, x, resolution);
  const [last, step] = calendarOf(session);
  return last + step * Math.round((x - last) / step);
}

/** The last observation's place, and how far apart values of the variable in sight lie. */
function calendarOf(session) {
  const { card, facts, view } = session;
  const { covers } = view.variable;
  const own = observationsOf(facts, view.variable).map(({ x }) => x[view.axis]);
  const suits = (period) => new Set(own).size > 1 && own.every((x) => (x - own[0]) % period === 0);
  const period =
    facts.beliefs.get(covers)?.value ?? d3.max(named(card, covers)?.labels.map(Number).filter(suits) ?? []);
  return [d3.max(own) ?? d3.max(placesOf(session, view.axis)) ?? 0, Number(period ?? 1)];
}

function stepsWithin(session, [low, high]) {
  const [last, step] = calendarOf(session);
  return d3
    .range(Math.ceil((low - last) / step), Math.min(Math.floor((high - last) / step) + 1, MOST_LISTED))
    .map((i) => last + i * step);
}

/** Row by row. */
export function placesAcross(session) {
  const across = session.view.axis;
  const up = secondAxis(session.view);
  const through = slicePlace(session);
  const [xs, ys] = [across, up].map((d) => evenly(askable(session, d), session.dragging ? DRAGGED_MAP_SIDE : MAP_SIDE));
  return ys.flatMap((y) => xs.map((x) => through.with(across, x).with(up, y)));
}

/** A model whose simulations had one value at a place says nothing of a second one there. */
export function isOpen({ facts, view: { variable } }, x) {
  if (!variable.repeats) return true;
  const width = ({ bounds }) => (bounds ? bounds[1] - bounds[0] : 1);
  const near = (other, d) => Math.abs(other - x[d]) <= 1e-6 * width(variable.covariates[d]);
  const [, most = variable.repeats] = variable.fewer_repeats?.find(([place]) => place.every(near)) ?? [];
  return observationsOf(facts, variable).filter((each) => each.x.every(near)).length < most;
}

const placesOf = ({ facts }, d) => facts.observations.filter(({ x }) => x.length > d).map(({ x }) => x[d]);

/** Null to keep the present one. */
function wantedRange(session, view, d) {
  const { bounds, reach, labels } = covariatesInUse(session)[d];
  const places = placesOf(session, d);
  const [low, high] = d3.extent(places);
  const now = view.ranges[d];
  const box = session.facts.hidden?.box[d];
  if (labels) return bounds;
  if (box && !view.whole && !(low < box[0] || high > box[1])) return bounds ? box : padded(box, 0.02);
  if (low === undefined) return view.whole || !now ? (bounds ?? (reach && [-reach[0], reach[1]])) : null;
  const widest = bounds
    ? union(bounds, [low, high])
    : reach
      ? [low - reach[0], high + reach[1]]
      : padded([low, high], EXTRAPOLATION);
  if (view.whole || session.facts.bounds) return widest;
  const fitted = fittedRange(bounds, reach, [low, high]).map((end) => clamp(end, widest));
  if (!now || (bounds && (now[0] < widest[0] || now[1] > widest[1]))) return fitted;
  // A few points, or those that were just put there, would have the axis collapse about them.
  const isHeld = view.roomy || places.length < 3;
  if (low < now[0] || high > now[1]) return isHeld ? union(now, fitted) : fitted;
  return isHeld || (bounds && now[1] - now[0] <= 1.8 * (fitted[1] - fitted[0])) ? null : fitted;
}

/** A short series in a long range gets room for a forecast. */
function fittedRange(bounds, reach, [low, high]) {
  if (reach) return [low - 1, high + Math.max(0.25 * (high - low), reach[1] / 4)];
  if (!bounds) return padded([low, high], 0.15);
  if (high - low > 0.35 * (bounds[1] - bounds[0])) return [-Infinity, Infinity];
  const room = Math.max(0.4 * (high - low), 0.04 * (bounds[1] - bounds[0]));
  return [low - room, high + room];
}
