// A hidden function to optimize or learn, which is seen only where it is measured.
// It has `at(x)` where it is a formula, or else `rows`: one joint draw from the model, with the `latents` behind it.
import { ask } from "./api.js";
import { contextOf, measurement, observationsOf, ownFacts, queriesOf, query } from "./facts.js";
import { randomFunction } from "./random_function.js";
import { clamp, distinct, evenly, thinned } from "./ranges.js";
import { isCategory, isCount, legal, legalPlace, legalX, warp, withRole } from "./variables.js";
import { askable, covariatesInUse, placesAlong, plotKind } from "./view.js";

const TRIES = 12;
const MOST_ROWS = 65;

/** Replaces the observations by the first few measurements of a new function. */
export async function hide(session) {
  const { card, facts, view } = session;
  const { variable } = view;
  const box = variable.covariates.length ? view.ranges.map((range, d) => boxSide(session, d) ?? range) : [];
  const hidden = { variable, box, ...(variable.any_units ? formula(session, box) : await drawn(session, box)) };
  const count = Math.max(card.limits.min_observations, variable.any_units ? box.length + 2 : 2);
  const starts = hidden.rows
    ? d3.shuffle([...hidden.rows]).slice(0, Math.min(count, Math.max(hidden.rows.length - 1, 1)))
    : scattered(session, box, count).map((x) => measured(hidden, x));
  const observations = starts.flatMap(({ x, value }) => measurement([variable], x, [value]));
  session.replace(
    { ...ownFacts({ kind: "hidden" }), beliefs: facts.beliefs, hidden, observations },
    { revealed: false },
  );
}

/** The part in sight, or without bounds the part that has data. */
function boxSide(session, d) {
  if (covariatesInUse(session)[d].bounds) return askable(session, d);
  const [low, high] = session.facts.hidden?.box[d] ?? d3.extent(session.facts.observations, ({ x }) => x[d]);
  return low < high ? [low, high] : null;
}

/** The hidden function, if it is one of the variable in sight. */
export const hiddenHere = ({ facts, view }) =>
  facts.hidden?.variable.name === view.variable.name ? facts.hidden : null;

/** Adds what is measured at `x`, or as near to it as there is a value left. */
export function measure(session, x) {
  const { hidden } = session.facts;
  const distance = (row) =>
    Math.hypot(...row.x.map((at, d) => (at - (x[d] ?? at)) / (hidden.box[d][1] - hidden.box[d][0] || 1)));
  const row = hidden.rows
    ? d3.least(unmeasured(session), distance)
    : measured(
        hidden,
        x.map((at, d) => clamp(at, hidden.box[d])),
      );
  return row && session.add(measurement([hidden.variable], row.x, [row.value]));
}

export function unmeasured({ facts }) {
  const taken = new Set(
    observationsOf(facts, facts.hidden.variable).map((each) => String(each.x.length ? each.x : each.value)),
  );
  return facts.hidden.rows.filter((row) => !taken.has(String(row.x.length ? row.x : row.value)));
}

const revealed = (session) => (session.view.revealed ? hiddenHere(session) : null);

/** The {x, value} that the goal looks for, if it looks for one. */
export function hiddenOptimum({ facts: { hidden } }, goal) {
  const pick = { minimize: d3.least, maximize: d3.greatest }[goal];
  // Where the minimum is itself a latent, that is the truth, and the rows are noisy readings.
  const drawnAs = ({ name }) => [...(hidden.latents ?? [])].find(([latent]) => latent.optimum_of === name)?.[1];
  const least = { x: hidden.variable.covariates.map(drawnAs), value: drawnAs(hidden.variable) };
  if (goal === "minimize" && ![least.value, ...least.x].includes(undefined)) return least;
  return pick?.(hidden.rows ?? hidden.extremes, ({ value }) => value);
}

/** The optimum to mark on a plot, as a list of one or none. */
export const revealedOptima = (session) =>
  revealed(session) && !isCategory(session.view.variable)
    ? [hiddenOptimum(session, session.facts.goal) ?? []].flat()
    : [];

export function hiddenValue(session, latent) {
  const hidden = revealed(session);
  if (!hidden || !latent.optimum_of) return hidden?.latents?.get(latent);
  const { x, value } = hiddenOptimum(session, session.facts.bounds ? session.facts.goal : "minimize");
  return x[hidden.variable.covariates.findIndex(({ name }) => name === latent.optimum_of)] ?? value;
}

export const hiddenAcross = (session, places) => (revealed(session)?.at ? places.map(revealed(session).at) : []);

/** Pairs of the covariate on the axis and the value there. */
export function hiddenAlong(session) {
  const hidden = revealed(session);
  const { axis, slice } = session.view;
  if (hidden?.at) return evenly(hidden.box[axis], 161).map((x) => [x, hidden.at(slice.with(axis, x))]);
  return hidden?.axis === axis ? hidden.rows.map(({ x, value }) => [x[axis], value]) : [];
}

const measured = (hidden, x) => ({ x, value: legal(hidden.variable, hidden.at(x), hidden.spread / 1000) });

/** For a model that takes any units, in those of the data at hand. */
function formula({ facts, view }, box) {
  const values = observationsOf(facts, view.variable).map(({ value }) => value);
  const { centre, spread } = facts.hidden ?? { centre: d3.mean(values) ?? 0, spread: d3.deviation(values) || 1 };
  return { ...randomFunction(box, centre, spread), centre, spread };
}

async function drawn(session, box) {
  const { card, facts, view } = session;
  const { variable } = view;
  const kind = plotKind(session);
  const latents = withRole(card, "latent");
  // A model that needs observations to start from draws given the present ones.
  const before = card.limits.min_observations ? facts : { ...facts, observations: [] };
  const most = Math.min(card.limits.max_joint, MOST_ROWS);
  const tidyPlace = (x) => legalPlace(variable, x, box, 1000);
  const places = {
    values: () => d3.range(Math.min(variable.repeats || most, most)).map(() => []),
    series: () => thinned(placesAlong({ card, view, facts: before }, most), most).map(tidyPlace),
    map: () => scattered(session, box, most),
  }[kind]();
  const queries = [...queriesOf(latents), ...places.map((x) => query(variable, x))];
  const seed = Math.floor(2 ** 32 * Math.random());
  const { draws } = await ask(card, "sample", { ...contextOf(card, before), queries, n: TRIES, seed });
  // Much of a prior may give a flat line, which is no fun to find.
  const liveliness = (row) =>
    isCategory(variable)
      ? 0
      : d3.deviation(row.slice(latents.length), (value) => (isCount(variable) ? value : warp(variable, value)));
  const chosen = d3.sort(d3.transpose(draws), liveliness).at(kind === "values" ? TRIES / 2 : -2);
  const tidy = (value) =>
    isCategory(variable)
      ? value
      : legal(variable, value, (variable.scale === "log" ? value : liveliness(chosen)) / 1e4);
  return {
    axis: kind === "series" ? view.axis : null,
    latents: new Map(d3.zip(latents, chosen)),
    rows: places.map((x, i) => ({ x, value: tidy(chosen[latents.length + i]) })),
  };
}

/** A Latin hypercube that reaches near both ends of each covariate. */
function scattered(session, box, count) {
  const columns = box.map(([low, high], d) => {
    const shares = d3.shuffle(d3.range(count)).map((i) => (i + 0.3 * Math.random()) / (count - 0.7));
    return shares.map((share) =>
      legalX(covariatesInUse(session)[d], low + (high - low) * (0.02 + 0.96 * share), (high - low) / 1000),
    );
  });
  return distinct(d3.transpose(columns));
}
