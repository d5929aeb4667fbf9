// The current request as a command and as a program. Names and labels are quoted, and a key is never written out.
import { hasKey, modelPath, referenceOf, serverUrl } from "./api.js";
import { contextOf, observationsOf, queriesOf, query } from "./facts.js";
import { poolRequest } from "./group.js";
import { thinned } from "./ranges.js";
import { legalPlace, withRole } from "./variables.js";
import { placesAlong } from "./view.js";

const WIDTH = 88;
// What cannot be the name of an argument: Python's keywords, and the options of the calls.
const RESERVED = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if import
  in is lambda nonlocal not or pass raise return try while with yield __debug__ quantiles bounds goal`.split(/\s+/),
);

export function asCurl(session) {
  const { card, facts, view } = session;
  const { context, ...rest } = contextOf(card, facts);
  const queries = [...queriesOf(withRole(card, "latent")), ...somePlaces(session).map((x) => query(view.variable, x))];
  const list = (items) => `[${items.map((item) => `\n    ${json(item)}`).join(",")}\n  ]`;
  const fields = [
    `"context": ${list(context)}`,
    ...Object.entries(rest).map(([name, value]) => `"${name}": ${json(value)}`),
    ...(queries.length ? [`"queries": ${list(queries)}`, `"quantiles": [0.05, 0.5, 0.95]`] : []),
  ];
  return [
    `curl ${shellWord(`${serverUrl()}/${modelPath(card)}/${queries.length ? "predict" : "condition"}`)}`,
    ...(hasKey() ? [`-H "Authorization: Bearer $AMORTIX_API_KEY"`] : []),
    `-H 'Content-Type: application/json' -d ${shellWord(`{\n  ${fields.join(",\n  ")}\n}`)}`,
  ].join(" \\\n  ");
}

export function asPython(session) {
  const { card, facts, view } = session;
  const given = [...facts.beliefs].map(([name, { value, prior }]) => [name, prior ? priorCall(prior) : json(value)]);
  const tokens = facts.observations.some(({ row }) => row) && contextOf(card, { ...facts, beliefs: new Map() }).context;
  for (const variable of tokens ? [] : withRole(card, "data")) {
    const observations = observationsOf(facts, variable);
    const column = (read, indent) =>
      `[${wrapped(
        observations.map((each) => json(read(each), "None")),
        indent,
      )}]`;
    const placeOf = ({ x }) => query(variable, x).x;
    const pair = () =>
      `(\n        ${[placeOf, valueOf].map((read) => column(read, " ".repeat(12))).join(",\n        ")},\n    )`;
    if (observations.length)
      given.push([variable.name, variable.covariates.length ? pair() : column(valueOf, " ".repeat(8))]);
  }
  const options = facts.bounds ? [`bounds=${json(facts.bounds)}`, `goal=${json(facts.goal)}`] : [];
  const places = somePlaces(session);
  const { name } = view.variable;
  const asked = view.variable.covariates.length
    ? callArguments([[name, json(places.map((x) => query(view.variable, x).x))]], "")[0]
    : json(name);
  const lines = [
    "import amortix\n",
    `client = amortix.connect(${json(serverUrl())})${hasKey() ? "  # The key is read from AMORTIX_API_KEY." : ""}`,
    `model = client.model(${json(referenceOf(card))})`,
    "post = model.condition(",
    ...[...(tokens ? [json(tokens, "None")] : []), ...callArguments(given, "\n    "), ...options].map(
      (each) => `    ${each},`,
    ),
    ")",
    withRole(card, "latent").length > 0 && "print(post.summary())",
    places.length > 0 && `print(post.predict(${asked}))`,
    ...(facts.group ? pooling(session) : []),
  ];
  return lines.filter(Boolean).join("\n");
}

function pooling(session) {
  const { data_sets: sets, across } = poolRequest(session);
  const sizes = ({ log, sd }) => [log && "log=True", sd === 0 && "sd=0"].filter(Boolean).join(", ");
  const ways = Object.entries(across).map(([name, each]) => `${json(name)}: amortix.Across(${sizes(each)})`);
  const people = Object.entries(sets).map(([name, { context }]) => `    ${json(name)}: ${json(context, "None")},`);
  const pool = `print(posts.pool({${ways.join(", ")}}, strict=False).summary())`;
  return ways.length ? ["\nposts = model.condition_many({", ...people, "})", pool] : [];
}

/** A few of the places in sight. */
function somePlaces(session) {
  const { variable, axis, ranges } = session.view;
  const inner = placesAlong(session, 5).filter((_, i, { length }) => length < 5 || (i > 0 && i < length - 1));
  return thinned(inner, 3).map((x) => legalPlace(variable, x, ranges, 20).map((at, d) => (d === axis ? at : x[d])));
}

const valueOf = ({ value }) => value;
const shellWord = (text) => (/^[\w@:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const priorCall = (prior) =>
  `amortix.Prior(${Object.entries(prior)
    .map(([name, value]) => `${name}=${json(value)}`)
    .join(", ")})`;

/** JSON that is Python too, given Python's word for null. What cannot be seen is escaped, lest it change how the text reads or pastes. */
function json(value, none = "null") {
  const inner = (each) => json(each, none);
  if (value === null) return none;
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  if (typeof value === "object")
    return `{${Object.entries(value)
      .map((pair) => pair.map(inner).join(": "))
      .join(", ")}}`;
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(
    /[\u007f-\u009f\u00ad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g,
    escape,
  );
}

/** By keyword, or all in one dictionary if some name will not do as a keyword. */
function callArguments(pairs, between) {
  if (pairs.every(([name]) => /^[A-Za-z_]\w*$/.test(name) && !RESERVED.has(name)))
    return pairs.map((pair) => pair.join("="));
  return [`{${pairs.map(([name, text]) => `${json(name)}: ${text}`).join(`,${between} `)}}`];
}

/** On one line if that is short, or else filling indented lines of their own. */
function wrapped(items, indent) {
  if (items.join(", ").length < WIDTH - 16) return items.join(", ");
  const lines = [];
  for (const item of items) {
    if (lines.length && `${indent}${lines.at(-1)}, ${item}`.length < WIDTH) lines[lines.length - 1] += `, ${item}`;
    else lines.push(item);
  }
  return `\n${indent}${lines.join(`,\n${indent}`)}\n${indent.slice(4)}`;
}
