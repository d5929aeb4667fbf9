// What a model is told, to and from the tokens of a request.
// Names are the user's, and may be "constructor" or "__proto__": they are only ever keys of a Map.
import { boundsAround, hasDomain } from "./domain.js";
import { goalsOf } from "./goals.js";
import { middleOf, named, withRole } from "./variables.js";

let lastId = 0;
export const observation = (name, x, value) => ({ id: ++lastId, name, x, value });

export function readTokens(card, tokens) {
  const [observations, beliefs] = [[], new Map()];
  for (const { var: name, x, value, prior } of tokens) {
    if (named(card, name).role === "data") observations.push(observation(name, [x ?? []].flat(), value));
    else beliefs.set(name, prior ? { prior } : { value });
  }
  return { observations, beliefs };
}

export function exampleFacts(card) {
  const { observations, beliefs } = readTokens(card, card.example);
  const settings = withRole(card, "setting").map((setting) => [setting.name, { value: middleOf(setting) }]);
  const bounds = hasDomain(card) ? boundsAround(observations) : null;
  return { observations, beliefs: new Map([...settings, ...beliefs]), bounds, goal: goalsOf(card)[0][0], hidden: null };
}

export const observationsOf = (facts, variable) => facts.observations.filter(({ name }) => name === variable.name);
export const isFree = (facts, { name }) => !("value" in (facts.beliefs.get(name) ?? {}));
export const query = (name, x = []) => ({ var: name, ...(x.length > 0 && { x: x.length > 1 ? x : x[0] }) });

/** The part of a request that every route takes. */
export function contextOf({ observations, beliefs, bounds, goal }) {
  const stated = [...beliefs].map(([name, belief]) => ({ var: name, ...belief }));
  const observed = observations.map(({ name, x, value }) => ({ ...query(name, x), value }));
  return { context: [...stated, ...observed], ...(bounds && { bounds, goal }) };
}

/** The observation's id or the variable's name that an error's `field` points at, if any. */
export function culpritOf({ observations, beliefs }, field) {
  const position = /^context\[(\d+)\]/.exec(field ?? "")?.[1];
  return position && [...beliefs.keys(), ...observations.map(({ id }) => id)][position];
}
