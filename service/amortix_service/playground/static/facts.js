// What a model is told, to and from the tokens of a request.
// Names are the user's, and may be "constructor" or "__proto__": they are only ever keys of a Map.
import { boundsAround, hasDomain } from "./domain.js";
import { goalsOf } from "./goals.js";
import { labelled, middleOf, named, neededSettings, positioned, withRole } from "./variables.js";

let lastId = 0;

/**
 * One observation for each of the outputs. Those that must stay together share a `row`. A value of null is the
 * outcome NaN where the variable has that, and otherwise missing. In `x`, a label is its position.
 */
export function measurement(outputs, x, values) {
  const row = outputs.length > 1 || outputs[0].trials ? { outputs } : undefined;
  const all = outputs.map(({ name }, i) => ({ id: ++lastId, name, x, value: values[i], row }));
  return all.some(({ value }, i) => value !== null || outputs[i].nan_is_outcome) ? all : [];
}

export function readTokens(card, tokens) {
  const observations = [];
  const beliefs = new Map();
  for (const { var: name, x, value, prior, rows } of tokens) {
    const variable = named(card, name);
    if (rows) observations.push(readRows(card, new Map(Object.entries(rows))));
    else if (variable?.role === "data") observations.push(measurement([variable], positioned(variable, x), [value]));
    else if (variable) beliefs.set(name, prior ? { prior } : { value });
  }
  return { observations: observations.flat(), beliefs };
}

function readRows(card, columns) {
  const given = (declared) => declared.filter(({ name }) => columns.has(name));
  const outputs = given(withRole(card, "data"));
  const cells = (declared, i) => declared.map(({ name }) => columns.get(name)[i]);
  const place = (i) => positioned(outputs[0], cells(given(outputs[0].covariates), i));
  return columns.get(outputs[0].name).flatMap((_, i) => measurement(outputs, place(i), cells(outputs, i)));
}

/** All that one's own data start from. `origin` says where the data came from. */
export const ownFacts = (origin = {}) => ({
  observations: [],
  beliefs: new Map(),
  hidden: null,
  group: null,
  clocks: undefined,
  origin: { kind: "own", ...origin },
});

/** `kind` is "example" for the card's own, or "likeness" for its simulated stand-in. */
export function exampleFacts(card, kind = card.likeness ? "likeness" : "example") {
  const { observations, beliefs } = readTokens(card, card[kind]);
  const settings = neededSettings(card).map((setting) => [setting.name, { value: middleOf(setting) }]);
  return {
    ...ownFacts({ kind }),
    observations,
    beliefs: new Map([...settings, ...beliefs]),
    bounds: hasDomain(card) ? boundsAround(observations) : null,
    goal: goalsOf(card)[0][0],
  };
}

export const observationsOf = (facts, variable) =>
  facts.observations.filter(({ name, value }) => name === variable.name && (value !== null || variable.nan_is_outcome));
export const isFree = (facts, { name }) => !("value" in (facts.beliefs.get(name) ?? {}));
export const freeLatents = ({ card, facts }) => withRole(card, "latent").filter((each) => isFree(facts, each));

export const unsetSettings = ({ card, facts }) => neededSettings(card).filter((each) => isFree(facts, each));
export const query = (variable, x = []) => ({
  var: variable.name,
  ...(x.length > 0 && { x: x.length > 1 ? labelled(variable, x) : labelled(variable, x)[0] }),
});

export const queriesOf = (latents) => latents.map((latent) => query(latent));

/** What is measured together with the variable in sight, itself included. */
export function outputsInSight({ card, facts, view: { variable } }) {
  const row = facts.observations.find((each) => each.row && each.name === variable.name)?.row;
  return row?.outputs ?? (card.network.encoder === "pooled" ? withRole(card, "data") : [variable]);
}

/** The part of a request that every route takes. */
export function contextOf(card, facts) {
  const { bounds, goal } = facts;
  return { context: tokensOf(card, facts).map(([token]) => token), ...(bounds && { bounds, goal }) };
}

/** The variable's name or the observation's id that an error's `field` points at, if any. */
export function culpritOf(card, facts, field) {
  const [, position, column, row] = /^context\[(\d+)\](?:\.rows\.(.+)\[(\d+)\])?/.exec(field ?? "") ?? [];
  const [token, source] = tokensOf(card, facts)[position] ?? [];
  return token?.rows ? (source[row]?.find(({ name }) => name === column) ?? source[row]?.[0])?.id : source;
}

/** Each token, with what it was made of. */
function tokensOf(card, { observations, beliefs }) {
  const [loose, paired] = [false, true].map((inRow) => observations.filter(({ row }) => Boolean(row) === inRow));
  const rows = [...d3.group(paired, ({ row }) => row).values()];
  const tables = [...d3.group(rows, (row) => row.map(({ name }) => name).join()).values()];
  return [
    ...[...beliefs].map(([name, belief]) => [{ var: name, ...belief }, name]),
    ...loose.map(({ id, name, x, value }) => [{ ...query(named(card, name), x), value }, id]),
    ...tables.map((table) => [rowsToken(table), table]),
  ];
}

function rowsToken(table) {
  const [{ row, x }] = table[0];
  const [first] = row.outputs;
  const names = [...first.covariates.slice(0, x.length), ...row.outputs].map(({ name }) => name);
  const cells = table.map((own) => [...labelled(first, own[0].x), ...own.map(({ value }) => value)]);
  return { rows: Object.fromEntries(d3.zip(names, d3.transpose(cells))) };
}
