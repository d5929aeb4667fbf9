// A session as the end of a link. It lies after the #, so no server sees it, and it never holds a key.
import { Refusal, serverUrl } from "./api.js";
import { faultOf } from "./derived.js";
import { cardWithin, hasDomain } from "./domain.js";
import { contextOf } from "./facts.js";
import { goalsOf } from "./goals.js";
import { groupFacts, peopleOf } from "./group.js";
import { check, fits, isNumber, isText, listOf, oneOf, optional, tokenOf, valuesOf } from "./shapes.js";
import { covariatesOf, named, withRole } from "./variables.js";
import { parsePlaces } from "./view.js";

const FORMAT = 1;
const [MOST_CHARACTERS, MOST_BYTES] = [100_000, 2_000_000];
const SWITCHES = ["map", "whole", "log", "curves", "exact"];

/** A hidden function stays behind. */
export async function linkTo({ card, facts, view }) {
  const { group, origin, bounds, goal, derived } = facts;
  const tokens = (part) => contextOf(card, { observations: [], beliefs: new Map(), ...part }).context;
  const people = group ? peopleOf(facts) : [{ name: "", observations: facts.observations, clocks: facts.clocks }];
  const state = {
    format: FORMAT,
    sets: people.map((person) => ({ name: person.name, context: tokens(person), clocks: person.clocks })),
    beliefs: tokens({ beliefs: facts.beliefs }),
    group: group && {
      ...group,
      people: undefined,
      usual: Object.fromEntries(group.usual),
      across: Object.fromEntries(group.across),
    },
    origin: { kind: origin.kind, text: origin.text },
    bounds,
    goal,
    derived,
    view: {
      ...Object.fromEntries([...SWITCHES, "axis", "slice", "ranges", "at"].map((name) => [name, view[name]])),
      variable: view.variable.name,
    },
  };
  const packed = await piped(new Blob([JSON.stringify(state)]), new CompressionStream("deflate"));
  const text = btoa(Array.from(packed, (byte) => String.fromCharCode(byte)).join(""));
  if (text.length > MOST_CHARACTERS) throw tooLarge();
  const ending = text.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return `${serverUrl()}/#/models/${encodeURIComponent(card.name)}@${encodeURIComponent(card.version)}/${ending}`;
}

/** As one step that can be undone. Anyone can write a link, so nothing changes unless all of it has the right shape. */
export async function restore(session, text) {
  if (text.length > MOST_CHARACTERS) throw tooLarge();
  let state;
  try {
    const packed = Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (each) => each.charCodeAt(0));
    state = JSON.parse(new TextDecoder().decode(await piped(new Blob([packed]), new DecompressionStream("deflate"))));
    checkState(session.wholeCard, state);
  } catch (error) {
    if (error instanceof Refusal) throw error;
    throw new Refusal(422, { message: "this link is damaged, cut short, or not for this model; ask for it again" });
  }
  const { sets, group, origin, bounds, goal, derived, view } = state;
  const card = cardWithin(session.wholeCard, bounds);
  const beliefs = state.beliefs.map(({ var: name, ...belief }) => [name, belief]);
  const facts = groupFacts(
    card,
    sets,
    beliefs,
    { column: group?.column, across: group?.usual ?? {} },
    origin,
    group?.inSight,
  );
  if (facts.group) facts.group.across = new Map(Object.entries(group.across));
  session.replace({ ...facts, bounds, goal, derived });
  session.look({ ...view, variable: named(session.card, view.variable) });
}

function checkState(wholeCard, state) {
  const isRange = (ends) => listOf(isNumber)(ends) && ends.length === 2 && ends[0] < ends[1];
  const inputs = covariatesOf(wholeCard).length;
  check(hasDomain(wholeCard) ? listOf(isRange, inputs)(state.bounds) && state.bounds.length : state.bounds === null);
  const card = cardWithin(wholeCard, state.bounds);
  const names = (role) => oneOf(withRole(card, role).map(({ name }) => name));
  const isSwitch = optional(oneOf([true, false]));
  const isAcross = (all) =>
    Object.keys(all).every(names("latent")) && valuesOf(fits({ log: isSwitch, sd: optional(isNumber) }))(all);
  const isClock = (clock) => clock.length === 2 && isText(clock[0]) && isNumber(clock[1]);
  const isPosition = (count) => (at) => Number.isInteger(at) && at >= 0 && at < Math.max(count, 1);
  const isState = fits({
    format: oneOf([FORMAT]),
    sets: listOf(fits({ name: isText, context: listOf(tokenOf(card)), clocks: optional(valuesOf(isClock)) }), 100),
    beliefs: listOf((token) => tokenOf(card)(token) && (names("latent")(token.var) || names("setting")(token.var))),
    group: optional(
      fits({ column: isText, inSight: isPosition(state.sets.length), usual: isAcross, across: isAcross }),
    ),
    origin: fits({ kind: oneOf(["own", "example", "likeness", "hidden"]), text: optional(isText) }),
    bounds: () => true,
    goal: oneOf(goalsOf(card).map(([goal]) => goal)),
    derived: (texts) => listOf(isText)(texts) && !faultOf(wholeCard, texts),
    view: fits({
      ...Object.fromEntries(SWITCHES.map((name) => [name, isSwitch])),
      axis: isPosition(inputs),
      slice: listOf(isNumber, inputs),
      ranges: listOf(isRange, inputs),
      at: (text) => isText(text) && parsePlaces(text),
      variable: names("data"),
    }),
  });
  check(isState(state) && state.sets.length > 0 && state.sets.length > 1 === Boolean(state.group));
  for (const { context } of state.sets) {
    const places = context.filter((token) => token.x !== undefined).map(({ x }) => [x].flat().length);
    check(new Set(places).size < 2 && (!state.bounds || places.every((count) => count === state.bounds.length)));
  }
}

/** It stops at `MOST_BYTES`, since a short link can unpack to any size. */
async function piped(blob, through) {
  const reader = blob.stream().pipeThrough(through).getReader();
  const chunks = [];
  for (let size = 0, next; !(next = await reader.read()).done;) {
    chunks.push(next.value);
    if ((size += next.value.length) > MOST_BYTES || blob.size > MOST_BYTES) throw tooLarge();
  }
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

const tooLarge = () => new Refusal(413, { message: "this is too much for a link; share the table's file instead" });
