// Quantities that follow from the latents, such as "R0 = beta / gamma". Each is worked out in every joint draw.
import { ask } from "./api.js";
import { contextOf, query } from "./facts.js";
import { percent } from "./format.js";
import { parseFormula } from "./formula.js";
import { summaryOfDraws } from "./summaries.js";
import { isCategory, withRole } from "./variables.js";

const DRAWS = 2000;
// Each further value of a joint draw takes a pass of the network.
const DRAWS_WITH_DATA = 500;
const MOST_DERIVED = 12;
const LONGEST = 200;

/** Each text as a variable with a `formula`. A SyntaxError says what is wrong with the first that is none. */
function derivedOf(card, texts) {
  const names = card.variables.filter((each) => each.role !== "data" && !isCategory(each)).map(({ name }) => name);
  if (texts.length > MOST_DERIVED) throw new SyntaxError(`there may be ${MOST_DERIVED} derived quantities`);
  return texts.map((text) => {
    const [, name, description] = /^\s*([\p{L}_][\p{L}\p{N}_]*)\s*=\s*(.*)$/u.exec(text) ?? [];
    if (!name || text.length > LONGEST) throw new SyntaxError(`write NAME = FORMULA, in up to ${LONGEST} characters`);
    if ([...names, ...card.variables.map((each) => each.name)].includes(name))
      throw new SyntaxError(`the name ${name} is taken`);
    const formula = parseFormula(description, [...names]);
    names.push(name);
    return { name, description, formula, text, labels: [] };
  });
}

/** Those that still follow from this card and from each other. */
export const stillDerived = (card, texts) =>
  texts.reduce((kept, text) => (faultOf(card, [...kept, text]) ? kept : [...kept, text]), []);

export function faultOf(card, texts) {
  try {
    derivedOf(card, texts);
    return "";
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    return error.message;
  }
}

export const derivedIn = ({ card, facts }) => derivedOf(card, stillDerived(card, facts.derived));

/** Draws by name: of the latents, of what is derived from them, and last of `more`, which are [name, query]. */
export async function jointDraws({ card, facts }, more = [], signal) {
  const asked = [...withRole(card, "latent").map((latent) => [latent.name, query(latent)]), ...more];
  const n = more.length ? DRAWS_WITH_DATA : DRAWS;
  const body = { ...contextOf(card, facts), queries: asked.map(([, each]) => each), n, seed: 0 };
  const { draws } = await ask(card, "sample", body, signal);
  const columns = asked.map(([name], i) => [name, draws[i]]);
  const known = new Map(columns.splice(0, columns.length - more.length));
  for (const { name, formula } of derivedIn({ card, facts })) {
    const valueIn = (i) => (other) => known.get(other)?.[i] ?? facts.beliefs.get(other).value;
    known.set(
      name,
      d3.range(n).map((i) => formula(valueIn(i))),
    );
  }
  return new Map([...known, ...columns]);
}

/** By name: `draws` and their summary, or else the `fault`. To leave out draws that give no number would bias it. */
export async function askDerived(session, signal) {
  const quantities = derivedIn(session);
  const columns = quantities.length > 0 && (await jointDraws(session, [], signal));
  const summarized = quantities.map((quantity) => {
    const draws = columns.get(quantity.name);
    const lost = d3.mean(draws, (value) => !Number.isFinite(value));
    const fault = lost > 0 && `no number in ${percent(lost)} of the draws`;
    return [quantity.name, fault ? { fault } : { ...summaryOfDraws(quantity, draws), draws }];
  });
  return { derived: new Map(summarized) };
}
