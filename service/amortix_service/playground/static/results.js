// Results as tables, each {columns, rows}. Every one is asked for anew, so that none is ever of earlier data.
import { ask, orRefusal, Refusal } from "./api.js";
import { askDerived, derivedIn, jointDraws } from "./derived.js";
import { contextOf, outputsInSight, queriesOf, query } from "./facts.js";
import { fitText } from "./format.js";
import { askGroup } from "./group.js";
import { thinned } from "./ranges.js";
import { INTERVAL, summaryOf } from "./summaries.js";
import { labelled, withRole } from "./variables.js";
import { companionsOf, placesListed } from "./view.js";

export const UNINFORMED = "The model found nothing on it.";
const MOST_CROSSED = 12;
const FIGURES = new Map([
  ["mean", "mean"],
  ["sd", "sd"],
  ["low", "5%"],
  ["median", "median"],
  ["high", "95%"],
  ["label", "label"],
  ["probability", "probability"],
  ["noValue", "probability of no value"],
]);

// A kind of result has its `table` and its `draws`, and says which table the page `shows`.
export const ESTIMATES = {
  title: "Estimates",
  table: estimates,
  draws: async (session) => drawsTable(await jointDraws(session)),
  shows: ({ tables }) => tables?.estimates,
};
export const PREDICTIONS = {
  title: "Predictions",
  table: predictions,
  draws: predictionDraws,
  shows: ({ tables }) => tables?.predictions,
};
export const GROUP = {
  title: "Group",
  table: async (session) => groupTable(await wholeGroup(session)),
  draws: async (session) => groupDraws(await wholeGroup(session)),
  shows: ({ group }) => group && (group.table ??= group.refusal ?? groupTable(group)),
};

/** A table that cannot be had is its refusal. */
export async function askTables(session, signal) {
  const asked = [estimates, predictions].map((table) => orRefusal(table(session, signal)));
  const [estimated, predicted] = await Promise.all(asked);
  return { tables: { estimates: estimated, predictions: predicted } };
}

async function estimates({ card, facts }, signal) {
  const latents = withRole(card, "latent");
  const [{ summaries, about, uninformed }, { derived }] = await Promise.all([
    predict({ card, facts }, queriesOf(latents), signal, facts.observations.length > 0),
    askDerived({ card, facts }, signal),
  ]);
  const entries = [
    ...latents.map(({ name, unit }, i) => [
      [name, "", unit],
      { ...summaries[i], fault: uninformed.includes(name) && UNINFORMED },
    ]),
    ...derivedIn({ card, facts }).map(({ name, description }) => [[name, description, ""], derived.get(name)]),
  ];
  return { ...tableOf(["quantity", "formula", "unit"], entries, about), uninformed };
}

async function predictions({ card, facts, view }, signal) {
  const wanted = wantedPlaces({ card, facts, view });
  const { summaries, about } = await predict(
    { card, facts },
    wanted.map((pair) => query(...pair)),
    signal,
  );
  const covariates = view.variable.covariates.slice(0, view.ranges.length).map(({ name }) => name);
  const clocks = new Map(Object.entries(facts.clocks ?? {}));
  const dated = covariates.findIndex((name) => clocks.has(name));
  const dateAt = (x) => (dated < 0 ? "" : dateOf(clocks.get(covariates[dated]), x[dated]));
  const entries = wanted.map(([variable, x], i) => [
    [variable.name, variable.unit, ...labelled(variable, x), dateAt(x)],
    summaries[i],
  ]);
  return tableOf(["variable", "unit", ...covariates, "date"], entries, about);
}

/** Pairs of a variable and a place. */
function wantedPlaces(session) {
  const variables = [...outputsInSight(session), ...companionsOf(session)];
  return variables.flatMap((variable) =>
    placesListed({ ...session, view: { ...session.view, variable } })
      .flatMap((x) => withEveryLabel(session.view, x))
      .map((x) => [variable, x]),
  );
}

/** A labelled condition off the axis takes each of its labels, unless that makes too many rows. */
function withEveryLabel({ variable, axis }, x) {
  const choices = x.map((at, d) =>
    d !== axis && variable.covariates[d].labels ? variable.covariates[d].values : [at],
  );
  const count = choices.reduce((product, { length }) => product * length, 1);
  return count > 1 && count <= MOST_CROSSED ? d3.cross(...choices) : [x];
}

/** Joint with the latents, at as many of the places as one draw may have. */
async function predictionDraws({ card, facts, view }) {
  const byVariable = d3.groups(wantedPlaces({ card, facts, view }), ([variable]) => variable);
  const each = Math.floor(card.limits.max_joint / byVariable.length);
  const wanted = byVariable.flatMap(([, own]) => thinned(own, each));
  const nameOf = (variable, x) => (x.length ? `${variable.name}(${labelled(variable, x).join(", ")})` : variable.name);
  return drawsTable(
    await jointDraws(
      { card, facts },
      wanted.map((pair) => [nameOf(...pair), query(...pair)]),
    ),
  );
}

async function wholeGroup(session) {
  const { group } = await askGroup({ ...session, answer() {} });
  if (group.refusal) throw group.refusal;
  return group;
}

function groupTable({ hyper, people, fit }) {
  const own = (person, kind) =>
    [...(person[kind] ?? [])].map(([{ name }, summary]) => [
      [name, person.name, kind],
      summary,
      kind === "alone" ? person.fit : fit,
    ]);
  const entries = [
    ...hyper.map(({ name, log, summary }) => [[name, "", log ? "group, of the log" : "group"], summary, fit]),
    ...["pooled", "alone"].flatMap((kind) => people.flatMap((person) => own(person, kind))),
  ];
  return tableOf(["quantity", "data set", "estimate"], entries, {});
}

function groupDraws({ hyper, people }) {
  if (!hyper.length) throw new Refusal(422, { message: "nothing is pooled" });
  const own = people.flatMap((person) =>
    [...person.draws].map(([{ name }, draws]) => [`${name}(${person.name})`, draws]),
  );
  return drawsTable(new Map([...hyper.map(({ name, draws }) => [name, draws]), ...own]));
}

async function predict({ card, facts }, queries, signal, uninformed = false) {
  if (!queries.length) return { summaries: [], about: {}, uninformed: [] };
  const reply = await ask(
    card,
    "predict",
    { ...contextOf(card, facts), queries, quantiles: INTERVAL, uninformed },
    signal,
  );
  const person = facts.group?.people[facts.group.inSight].name;
  return {
    summaries: reply.predictions.map(summaryOf),
    about: { ...reply, person },
    uninformed: reply.uninformed ?? [],
  };
}

/**
 * An entry is its `names`' cells, a summary, and maybe a fit check of its own. A category has a row for each label.
 * The last `trailing` columns say where the numbers came from and whether to trust them, for when they leave the page.
 */
function tableOf(names, entries, { fit, warnings = [], person = "" }) {
  const records = ({ probs, ...summary }) =>
    probs ? [...probs].map(([label, probability]) => ({ ...summary, label, probability })) : [summary];
  const codes = warnings.map(({ code }) => code).join(" ");
  const rows = entries.flatMap(([cells, summary, ownFit = fit]) =>
    records(summary).map((record) => [
      ...cells,
      ...[...FIGURES.keys()].map((key) => record[key] ?? ""),
      record.fault || "",
      person,
      fitText(ownFit),
      codes,
    ]),
  );
  const columns = [...names, ...FIGURES.values(), "remark", "data set", "fit check", "warnings"];
  const filled = d3.range(columns.length).filter((c) => rows.some((row) => row[c] !== ""));
  const trailing = filled.filter((c) => c >= columns.length - 3).length;
  return { columns: d3.permute(columns, filled), rows: rows.map((row) => d3.permute(row, filled)), trailing };
}

const drawsTable = (columns) => ({ columns: [...columns.keys()], rows: d3.transpose([...columns.values()]) });

/** The origin's own time zone is kept, by counting as if it were UTC. */
function dateOf([origin, seconds], number) {
  const start = Date.parse(`${`${origin} 00:00:00`.slice(0, 19).replace(" ", "T")}Z`);
  const date = new Date(start + 1000 * Math.round(number * seconds));
  return (date.toJSON() ?? "").slice(0, 19).replace("T", " ").replace(" 00:00:00", "");
}
