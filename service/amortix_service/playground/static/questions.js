// The requests behind the plots. Each function reads the session before it first waits, and gives its answers.
import { ask } from "./api.js";
import { contextOf, isFree, queriesOf, query } from "./facts.js";
import { oddIn } from "./misfits.js";
import { evenly, padded, thinned } from "./ranges.js";
import { INTERVAL, summaryOf } from "./summaries.js";
import { isCategory, isCount, legal, onOwnScale, placeOf, unwarp, valueAt, warp, withRole } from "./variables.js";
import { companionsOf, hasCurves, placesAcross, placesAlong, plotKind } from "./view.js";

const LEVELS = [...INTERVAL, 0.001, 0.25, 0.75, 0.999];
const BAND_POINTS = 97;
const CURVES = 5;
const CURVE_POINTS = 49;
const DRAWS = 400;
// One seed throughout, so that draws glide as the data move.
const SEED = 0;

/** Bands and marginals, with the fit check. */
export async function askMarginals(session) {
  const { card, facts, view, answers } = session;
  const kind = plotKind(session);
  const body = contextOf(card, facts);
  const latents = withRole(card, "latent");
  // A band may pinch at an observation, between two points of an even grid. Counts are too noisy for that.
  const observed = isCount(view.variable) ? [] : facts.observations.map(({ x }) => x[view.axis]);
  const places =
    kind === "map" ? placesAcross(session) : placesAlong(session, BAND_POINTS, observed.length < 40 ? observed : []);
  const beside = companionsOf(session).map((variable) => [
    variable,
    placesAlong({ card, facts, view: { ...view, variable } }, BAND_POINTS),
  ]);
  // A step of a drag seldom moves a posterior far, so its density is asked for at once, at the last step's points.
  const earlier = latents.map(
    (latent) => session.dragging && isFree(facts, latent) && answers.marginals?.get(latent)?.points,
  );
  const series = [[view.variable, places], ...beside];
  const queries = [
    ...latents.map((latent, i) => ({ ...query(latent), at: earlier[i]?.at })),
    ...series.flatMap(([variable, own]) => own.map((x) => query(variable, x))),
  ];
  const reply = await (queries.length
    ? ask(card, "predict", { ...body, queries, quantiles: LEVELS })
    : ask(card, "condition", body));
  const rows = (reply.predictions ?? []).map(summary);
  const marginals = new Map(d3.zip(latents, rows.splice(0, latents.length)));
  const [[, band], ...companions] = series.map(([variable, own]) => [
    variable,
    own.map((x) => ({ ...rows.shift(), x })),
  ]);

  latents.forEach((latent, i) => {
    const row = marginals.get(latent);
    if (earlier[i] && stillSuit(earlier[i], row)) setDensity(latent, row, earlier[i], reply.predictions[i]);
  });

  // Other densities come second, so that their points can crowd where the mass turned out to be.
  const wanted = [...marginals].filter(([latent, row]) => isFree(facts, latent) && !row.density);
  if (kind === "values" && band.length) wanted.push([view.variable, band[0]]);
  await addDensities(card, body, wanted);
  const { fit, warnings } = reply;
  return {
    refusal: null,
    verdict: { fit, warnings, facts, odd: oddIn(card, facts, fit) },
    marginals,
    band: { ...view, kind, rows: band, companions: new Map(companions) },
  };
}

/** The priors as the server reads them: its answer before any observation. */
export async function askPriors({ card, facts, answers }) {
  if (answers.priors && answers.priorsOf === facts.beliefs) return {};
  const stated = withRole(card, "latent").filter(({ name }) => facts.beliefs.get(name)?.prior);
  if (!stated.length || card.limits.min_observations) return { priors: new Map(), priorsOf: facts.beliefs };
  const body = contextOf(card, { ...facts, observations: [] });
  const { predictions } = await ask(card, "predict", {
    ...body,
    queries: queriesOf(stated),
    quantiles: LEVELS,
  });
  const priors = new Map(stated.map((latent, i) => [latent, summary(predictions[i])]));
  await addDensities(card, body, [...priors]);
  return { priors, priorsOf: facts.beliefs };
}

export async function askDraws({ card, facts, view }) {
  const latents = view.paired.filter((latent) => isFree(facts, latent));
  if (!latents.length) return { draws: new Map() };
  const queries = queriesOf(latents);
  const { draws } = await ask(card, "sample", { ...contextOf(card, facts), queries, n: DRAWS, seed: SEED });
  return { draws: new Map(d3.zip(latents, draws)) };
}

export async function askCurves(session) {
  const { card, facts, view } = session;
  if (!view.curves || !hasCurves(session)) return { curves: null };
  const places = thinned(placesAlong(session, CURVE_POINTS), card.limits.max_joint);
  if (places.length < 2) return { curves: null };
  const queries = places.map((x) => query(view.variable, x));
  const { draws } = await ask(card, "sample", { ...contextOf(card, facts), queries, n: CURVES, seed: SEED });
  return { curves: { ...view, places, rows: d3.transpose(draws) } };
}

function summary(prediction) {
  const [least, lower, upper, most] = prediction.quantiles?.slice(INTERVAL.length) ?? [];
  return { ...summaryOf(prediction), least, lower, upper, most };
}

/** Gives each [variable, summary] that is numeric a `density`: pairs of a value and its height. */
async function addDensities(card, body, wanted) {
  const numeric = wanted.filter(([variable]) => !isCategory(variable));
  if (!numeric.length) return;
  const points = numeric.map(([variable, row]) => ({ at: densityPoints(variable, row), low: row.low, high: row.high }));
  const queries = numeric.map(([variable], i) => ({ var: variable.name, at: points[i].at }));
  const { predictions } = await ask(card, "predict", { ...body, queries });
  numeric.forEach(([variable, row], i) => setDensity(variable, row, points[i], predictions[i]));
}

/** `points` are `at` some values, which were chosen for the interval from `low` to `high`. */
function setDensity(variable, row, points, { log_density: heights }) {
  Object.assign(row, {
    points,
    density: points.at.map((value, i) => [value, onOwnScale(variable, value, heights[i])]),
  });
}

const stillSuit = (points, row) =>
  ["low", "high"].every((end) => Math.abs(row[end] - points[end]) < 0.3 * (points.high - points.low));

function densityPoints(variable, { least, low, high, most }) {
  const between = (ends, share) =>
    evenly(
      padded(
        ends.map((end) => warp(variable, end)),
        share,
      ),
      45,
    ).map((at) => unwarp(variable, at));
  // Just inside the bounds, where a Beta's density is still what its neighbours suggest.
  const isBounded = variable.role === "latent" && variable.bounds;
  const everywhere = isBounded ? evenly([1e-4, 1 - 1e-4], 41).map((place) => valueAt(variable, place)) : [];
  const points = [...between([least, most], 0.1), ...between([low, high], 0.2), ...everywhere];
  const inside = (value) => !isBounded || Math.abs(placeOf(variable, value) - 0.5) < 0.5;
  return d3.sort(
    new Set(
      points.filter((value) => Number.isFinite(value) && inside(value)).map((value) => legal(variable, value, 0)),
    ),
  );
}
