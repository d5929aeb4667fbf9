// Where to measure next, for a goal.
import { ask, orRefusal, Refusal } from "./api.js";
import { contextOf, freeLatents } from "./facts.js";
import { sentence } from "./format.js";
import { goalOnWire } from "./goals.js";
import { hiddenHere, unmeasured } from "./hidden.js";
import { covariatesOf, labelled, legalPlace, positioned } from "./variables.js";
import { askable } from "./view.js";

/** A series by the calendar is recorded as it comes, so there is no place to choose. */
export const takesDesign = (card) => !covariatesOf(card).some(({ span }) => span);

/** Within what is in sight, or where the hidden function has values left. */
function whereabouts(session) {
  const hidden = hiddenHere(session);
  if (hidden?.rows) return { candidates: unmeasured(session).map(({ x }) => labelled(hidden.variable, x)) };
  if (session.facts.bounds) return {};
  const inSight = session.view.ranges.map((_, d) => askable(session, d));
  return {
    bounds: hidden?.at ? inSight.map((ends, d) => ends.map((end) => d3.median([end, ...hidden.box[d]]))) : inSight,
  };
}

export async function askSuggestion(session, signal) {
  const { card, facts, view } = session;
  const { name, covariates } = view.variable;
  if (!covariates.length || !takesDesign(card)) return {};
  const goal = goalOnWire(facts.goal, freeLatents(session));
  const body = { ...contextOf(card, facts), ...whereabouts(session), goal, var: name, seed: facts.observations.length };
  if (body.candidates?.length === 0) return { suggestionNote: "Every place is measured." };
  const reply = await orRefusal(ask(card, "suggest", body, signal));
  if (reply instanceof Refusal) return { suggestionNote: `No suggestion: ${sentence(reply.message)}` };
  const x = legalPlace(view.variable, positioned(view.variable, reply.suggestions[0].x), view.ranges, 500);
  return { suggestion: { name, x, method: reply.method } };
}
