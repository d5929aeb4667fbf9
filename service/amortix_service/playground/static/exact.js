// The exact answer, for a model whose likelihood the server has: the network's draws, corrected by it.
import { ask, orRefusal, Refusal } from "./api.js";
import { toggle } from "./controls.js";
import { h } from "./dom.js";
import { contextOf, freeLatents, queriesOf, query } from "./facts.js";
import { counted, sentence } from "./format.js";
import { thinned } from "./ranges.js";
import { smoothed } from "./smoothing.js";
import { summaryOfDraws } from "./summaries.js";
import { isCategory } from "./variables.js";
import { placesAlong, plotKind } from "./view.js";

const DRAWS = 2000;
const PLACES = 41;
// Above this Pareto k, importance sampling is not to be trusted.
const WORST_K = 0.7;
// Models whose predictions turned out to come from the network even when their latents are exact.
const latentsOnly = new Set();

export async function askExact(session, signal) {
  const { card, facts, view } = session;
  if (!card.refinable || !view.exact) return {};
  const latents = freeLatents(session);
  const predicts = plotKind(session) !== "map" && !isCategory(view.variable) && !latentsOnly.has(card.name);
  const places = predicts ? thinned(placesAlong(session, PLACES), Math.min(card.limits.max_joint, PLACES)) : [];
  const queries = [...queriesOf(latents), ...places.map((x) => query(view.variable, x))];
  if (!queries.length) return { exactNote: "" };
  const reply = await orRefusal(
    ask(card, "sample", { ...contextOf(card, facts), queries, n: DRAWS, seed: 0, refine: true }, signal),
  );
  if (reply instanceof Refusal) return { exactNote: `No exact answer: ${sentence(reply.message)}` };
  if (reply.pareto_k > WORST_K)
    return { exactNote: "No exact answer: the corrected draws are too uneven to trust here." };
  if (reply.warnings.some(({ code }) => code === "approximate_predictions")) latentsOnly.add(card.name);
  const rows = latentsOnly.has(card.name)
    ? []
    : places.map((x, i) => ({ x, ...summary(view.variable, reply.draws[latents.length + i], !x.length) }));
  const marginals = new Map(latents.map((latent, i) => [latent, summary(latent, reply.draws[i], true)]));
  const effective = counted(Math.round(Math.min(reply.ess, DRAWS)), "effective draw");
  return {
    exact: { marginals, draws: new Map(d3.zip(latents, reply.draws)), rows },
    exactNote: `Orange is exact, by the likelihood: ${effective}.`,
  };
}

function summary(variable, draws, withDensity) {
  const values = draws.filter((value) => value !== null);
  const isSmooth = withDensity && !isCategory(variable) && values.length > 1;
  return { ...summaryOfDraws(variable, values), density: isSmooth ? smoothed(variable, values) : undefined };
}

export function exactSwitch(session) {
  const element = toggle("Exact", "exactly", (exact) => session.look({ exact }));
  const note = h("p", { class: "note exact-note" });
  function update() {
    const { view, answers } = session;
    element.show(view.exact);
    note.textContent = view.exact && !answers.refusal ? (answers.exactNote ?? "Working out the exact answer…") : "";
  }
  return { element, note, update };
}
