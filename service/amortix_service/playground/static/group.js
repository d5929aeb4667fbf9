// Several people's data. The page's facts are those of the person in sight, and `facts.group` holds the others.
import { ask, orRefusal, Refusal } from "./api.js";
import { contextOf, isFree, ownFacts, queriesOf, readTokens } from "./facts.js";
import { INTERVAL, summaryOf, summaryOfDraws } from "./summaries.js";
import { named, withRole } from "./variables.js";

const DRAWS = 2000;
// The server's limits.
const MOST_VALUES = 1_200_000;
const MOST_POOLED = 8;

/** Of data sets, each {name, context, clocks}, and the beliefs that they share. One data set makes no group. */
export function groupFacts(card, sets, shared, { column, across }, origin, inSight = 0) {
  const people = sets.map(({ name, context, clocks }) => ({ name, clocks, ...readTokens(card, context) }));
  // A setting that the table gave for some is each one's own, or else the next in sight would inherit it.
  const owned = shared.filter(([name]) => people.some(({ beliefs }) => beliefs.has(name)));
  for (const person of people) person.beliefs = new Map([...owned, ...person.beliefs]);
  const usual = new Map(Object.entries(across));
  const pooled = new Map([...usual].slice(0, MOST_POOLED));
  return {
    ...ownFacts(origin),
    ...asFacts(people[inSight], shared),
    group: people.length > 1 ? { column, people, inSight, usual, across: pooled } : null,
  };
}

/** A person's own beliefs are the settings that the table gave. */
const asFacts = ({ observations, beliefs, clocks }, shared) => ({
  observations,
  beliefs: new Map([...shared, ...beliefs]),
  clocks,
});

/** With the edits to the person in sight. */
export function peopleOf({ group, observations, beliefs }) {
  const person = group.people[group.inSight];
  const own = new Map([...beliefs].filter(([name]) => person.beliefs.has(name)));
  return group.people.with(group.inSight, { ...person, observations, beliefs: own });
}

export function showPerson(session, inSight) {
  const { facts } = session;
  const people = peopleOf(facts);
  session.replace({ ...asFacts(people[inSight], facts.beliefs), group: { ...facts.group, people, inSight } });
}

/** The body of a request to `pool`. */
export function poolRequest({ card, facts }) {
  const people = peopleOf(facts).map((person) => [
    person.name,
    contextOf(card, { ...facts, ...asFacts(person, facts.beliefs) }),
  ]);
  const across = [...facts.group.across].filter(([name]) => isFree(facts, { name }));
  const each = people.length * withRole(card, "latent").length + 2 * across.length;
  const n = Math.min(DRAWS, Math.floor(MOST_VALUES / each));
  return { data_sets: Object.fromEntries(people), across: Object.fromEntries(across), n, seed: 0, strict: false };
}

/** Each person alone, and the pooled group. It is kept while the request stays the same. */
export async function askGroup(session, signal) {
  const { card, facts, answers } = session;
  if (!facts.group || !withRole(card, "latent").length) return { group: null };
  const body = poolRequest(session);
  const key = JSON.stringify(body);
  if (answers.group?.key === key && !answers.group.refusal?.passing) return { group: answers.group };
  session.answer({ group: null });
  const group = { key, people: [], hyper: [] };
  try {
    // In the request's order, in which names that are whole numbers come first.
    for (const [name, context] of Object.entries(body.data_sets))
      group.people.push({ name, ...(await askAlone(card, name, context, signal)) });
    if (Object.keys(body.across).length) addPooled(card, group, body, await ask(card, "pool", body, signal));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    group.refusal = error;
  }
  return { group };
}

async function askAlone(card, name, context, signal) {
  const latents = withRole(card, "latent");
  const body = { ...context, queries: queriesOf(latents), quantiles: INTERVAL };
  const { predictions, fit } = await orRefusal(ask(card, "predict", body, signal), (refusal) => {
    throw Object.assign(refusal, { message: `${name}: ${refusal.message}` });
  });
  return { fit, alone: new Map(d3.zip(latents, predictions.map(summaryOf))) };
}

function addPooled(card, group, body, { group: hyper, people, fit, warnings, ess }) {
  const draws = new Map(Object.entries(people).map(([name, rows]) => [named(card, name), rows]));
  group.people.forEach((person, i) => {
    person.draws = new Map([...draws].map(([latent, rows]) => [latent, rows[i]]));
    person.pooled = new Map([...person.draws].map(([latent, own]) => [latent, summaryOfDraws(latent, own)]));
  });
  const rows = new Map(Object.entries(hyper));
  group.hyper = Object.entries(body.across).flatMap(([name, { log }]) =>
    ["mean", "sd"].map((kind) => {
      const own = name.replace(/(\[\d+\])?$/, `_${kind}$1`);
      const summary = summaryOfDraws({ labels: [] }, rows.get(own));
      return { name: own, latent: named(card, name), kind, log, draws: rows.get(own), summary };
    }),
  );
  Object.assign(group, { fit, warnings, ess });
}
