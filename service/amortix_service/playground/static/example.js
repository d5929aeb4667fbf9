// The example that a model opens on. A model trained on an uploaded dataset has none on its card, and draws its own.
import { ask, orRefusal } from "./api.js";
import { contextOf, exampleFacts, query, readTokens } from "./facts.js";
import { distinct, thinned } from "./ranges.js";
import { covariatesOf, isCategory, legal, legalX, named, withRole } from "./variables.js";

const MOST_POINTS = 8;
// An example whose fit check is below this may fail at the first nudge.
const ROOM = 0.15;
const TRIES = 8;

/**
 * The card as the page uses it, with an example in readable numbers. `drawn` says that it was made here.
 * If the example fits without room, `likeness` has simulated data at the same places that fit well.
 */
export async function withExample(given) {
  const withPositions = (covariate) => ({
    ...covariate,
    values: covariate.labels ? [...covariate.labels.keys()] : covariate.values,
  });
  const variables = given.variables.map((each) => ({ ...each, covariates: each.covariates.map(withPositions) }));
  const card = { ...given, variables };
  const drawn = !readTokens(card, card.example).observations.length && (await unlessRefused(drawExample(card)));
  Object.assign(card, { example: tidied(card, drawn || card.example), drawn: Boolean(drawn) });
  return { ...card, likeness: await unlessRefused(likenessOf(card)) };
}

const unlessRefused = (promise) => orRefusal(promise, (refusal) => (refusal.passing ? Promise.reject(refusal) : null));

async function likenessOf(card) {
  const facts = exampleFacts(card);
  const fitOf = async (body) => (await ask(card, "condition", { ...body, store: false })).fit.p_value;
  const body = contextOf(card, facts);
  const own = await fitOf(body);
  if (own >= ROOM) return null;
  const queries = facts.observations.map(({ name, x }) => query(named(card, name), x));
  const { draws } = await ask(card, "sample", { ...body, queries, n: TRIES, seed: 0 });
  const tries = d3.transpose(draws).map((values) => {
    const observations = facts.observations.map((each, i) => ({ ...each, value: values[i] }));
    return tidied(card, contextOf(card, { ...facts, observations }).context);
  });
  const fits = await Promise.all(tries.map((context) => unlessRefused(fitOf({ ...body, context }))));
  return d3.max(fits) > own ? tries[d3.maxIndex(fits)] : null;
}

async function drawExample(card) {
  const data = withRole(card, "data");
  const room = Math.min(card.limits.max_observations, card.limits.max_joint);
  const each = Math.max(Math.min(Math.floor(room / data.length), MOST_POINTS), 1);
  const queries = data.flatMap((variable) => placesFor(variable, each).map((x) => query(variable, x))).slice(0, room);
  const body = contextOf(card, exampleFacts(card));
  const { draws } = await ask(card, "sample", { ...body, queries, n: 1, seed: 0 });
  if (card.network.encoder !== "pooled")
    return [...body.context, ...queries.map((token, i) => ({ ...token, value: draws[i][0] }))];
  const columns = d3
    .groups(queries.keys(), (i) => queries[i].var)
    .map(([name, own]) => [name, own.map((i) => draws[i][0])]);
  const places = queries.slice(0, columns[0][1].length).map(({ x }) => [x].flat());
  const conditions = data[0].covariates.map(({ name }, d) => [name, places.map((x) => x[d])]);
  return [...body.context, { rows: Object.fromEntries([...conditions, ...columns]) }];
}

/** Spread out, and leaving some fixed places to predict. */
function placesFor({ covariates, repeats }, count) {
  if (!covariates.length) return d3.range(Math.min(repeats || count, count)).map(() => []);
  const random = d3.randomLcg(0.5);
  const places = d3.range(count).map((i) =>
    covariates.map((covariate, d) => {
      const [low, high] = covariate.bounds ?? [0, 1];
      return legalX(covariate, low + (high - low) * (d ? random() : (i + random()) / count), (high - low) / 100);
    }),
  );
  const different = distinct(places);
  const fixed = covariates.reduce((product, { values }) => product * (values.length || Infinity), 1);
  return thinned(different, Math.ceil(fixed * 0.6));
}

/** A simulation's numbers have seventeen digits. */
function tidied(card, tokens) {
  const isLong = (number) => typeof number === "number" && String(number).length > 12;
  const value = (variable, all) => {
    const spread = (!isCategory(variable) && d3.deviation(all)) || Infinity;
    return (each) => (isLong(each) ? legal(variable, each, Math.min(spread, Math.abs(each)) / 1000) : each);
  };
  const place = (covariate) => (at) => {
    const [low, high] = covariate.bounds ?? [0, 0];
    return isLong(at) ? legalX(covariate, at, (high - low) / 1e4) : at;
  };
  const column = ([name, cells]) => {
    const covariate = covariatesOf(card).find((each) => each.name === name);
    return [name, cells.map(covariate ? place(covariate) : value(named(card, name), cells))];
  };
  return tokens.map((token) => {
    if (token.rows) return { rows: Object.fromEntries(Object.entries(token.rows).map(column)) };
    if (token.prior) return token;
    const variable = named(card, token.var);
    const all = tokens.filter((each) => each.var === token.var).map((each) => each.value);
    const x = [token.x ?? []].flat().map((at, d) => place(variable.covariates[d])(at));
    return { ...token, value: value(variable, all)(token.value), ...(x.length > 0 && { x }) };
  });
}
