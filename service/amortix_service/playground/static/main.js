// Which page is shown: a model's (#/models/NAME, and after that what a link holds), the jobs (#/jobs) or the form for a key (#/key).
import { hasKey, modelHash, referenceOf, Refusal, request } from "./api.js";
import { button } from "./controls.js";
import { fill, h } from "./dom.js";
import { withExample } from "./example.js";
import { sentence } from "./format.js";
import { jobsPage } from "./jobs.js";
import { keyForm } from "./key_form.js";
import { restore } from "./link.js";
import { modelPage } from "./model_page.js";
import { Session } from "./session.js";
import { inOrder } from "./stories.js";

const [main, modelLinks, jobsLink, keyLink] = ["main", "models", "jobs-link", "key-link"].map((id) =>
  document.getElementById(id),
);
// By name@version, so that a look at another page loses no edits.
export const sessions = new Map();
let leaving, lastModel;

async function listModels() {
  const cards = inOrder((await request("v1/models")).models);
  if (cards.map(({ name }) => name).join() !== [...modelLinks.children].map((link) => link.textContent).join()) {
    fill(
      modelLinks,
      cards.map(({ name }) => h("a", { href: modelHash(name) }, name)),
    );
  }
  return cards;
}

function mark(current) {
  for (const link of [...modelLinks.children, jobsLink, keyLink])
    link.setAttribute("aria-current", link === current && "page");
  current?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

async function openModel(reference, state, cards, signal) {
  const card = reference
    ? (cards.find(({ name }) => name === reference) ?? (await request(`v1/models/${encodeURIComponent(reference)}`)))
    : cards[0];
  if (!card) throw new Refusal(404, { message: "this server has no models" });
  const key = referenceOf(card);
  if (!sessions.has(key)) sessions.set(key, new Session(await withExample(card)));
  lastModel = reference;
  if (state) {
    await restore(sessions.get(key), state);
    // The address would go on claiming that state after an edit.
    if (!signal.aborted) history.replaceState(null, "", modelHash(reference));
  }
  const link = [...modelLinks.children].find(({ textContent }) => textContent === card.name);
  return [card.name, link, !signal.aborted && modelPage(sessions.get(key), signal)];
}

function keyChanged() {
  if (location.hash === "#/key") location.hash = lastModel ? modelHash(lastModel) : "#/";
  else show();
}

async function page(signal) {
  const [, name, reference, state] = location.hash.split("/");
  try {
    const cards = await listModels();
    if (name === "key") return ["API key", keyLink, keyForm(false, keyChanged)];
    if (name === "jobs") return ["Jobs", jobsLink, jobsPage(signal, () => listModels().catch(() => {}))];
    return await openModel(name === "models" && reference ? decoded(reference) : "", state, cards, signal);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401) return ["API key", fill(modelLinks) && keyLink, keyForm(true, keyChanged)];
    const again = error.passing && button("Try again", show);
    return [
      "No answer",
      null,
      h("p", { class: "card message", role: "alert" }, `No answer: ${sentence(error.message)} `, again),
    ];
  }
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function show() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const [title, link, content] = await page(signal);
  if (signal.aborted) return;
  document.title = `${title} · Amortix`;
  keyLink.hidden = !hasKey();
  fill(main, content);
  mark(link);
}

addEventListener("hashchange", show);
show();
