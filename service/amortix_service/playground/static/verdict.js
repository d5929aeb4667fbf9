// The fit check, warnings and refusals, in a bar that stays in sight. Its height is fixed, so they move nothing.
import { button, toolbar } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { fitText, percent, placeText, sentence, shortened } from "./format.js";
import { named } from "./variables.js";

// A pass below this is too near the limit of 0.01 to be shown in green.
const NARROW = 0.05;
const GRAVE = ["conflict", "poor_fit", "people_misfit", "people_disagree"];

export function verdict(session) {
  const chip = h("p", { class: "chip" });
  const notices = h("div", { class: "notices", role: "status" });
  const more = button("More", () => unfold(more.getAttribute("aria-expanded") !== "true"), { class: "more" });
  const [undo, redo] = [button("Undo", () => session.undo()), button("Redo", () => session.redo())];
  const element = h(
    "section",
    { class: "verdict", "aria-label": "Fit check" },
    chip,
    h("div", { class: "words" }, notices, more),
    toolbar(undo, redo),
  );

  function unfold(isOpen) {
    more.setAttribute("aria-expanded", isOpen);
    more.textContent = isOpen ? "Less" : "More";
    measure();
  }

  const measure = () => (more.hidden = more.textContent === "More" && notices.scrollHeight <= notices.clientHeight + 2);
  new ResizeObserver(measure).observe(notices);

  const showNotices = whenChanged(() => {
    fill(
      notices,
      noticesOf(session).map(([kind, text]) => h("p", { class: `notice ${kind}` }, text)),
    );
    if (session.answers.refusal?.status === 401)
      notices.firstChild.append(" ", h("a", { href: "#/key" }, "Enter a key"));
    unfold(false);
  });

  function update() {
    const [kind, text] = describe(session);
    chip.className = `chip ${kind}`;
    chip.textContent = text;
    undo.setAttribute("aria-disabled", !session.canUndo);
    redo.setAttribute("aria-disabled", !session.canRedo);
    showNotices(String(noticesOf(session)));
  }

  return { element, update };
}

function describe({ facts, answers: { refusal, verdict, group } }) {
  if (refusal?.code === "unset") return ["wary", "A setting is needed"];
  if (refusal) return ["bad", refusal.status === 422 ? "Refused" : "No answer"];
  if (!verdict) return ["", "Asking…"];
  if (!verdict.facts.observations.length) return ["", "No data: this is the prior"];
  const { fit, warnings } = verdict;
  if (facts.group && fit.ok && groupNotices(group).some(([kind]) => kind === "bad"))
    return ["bad", "The group has failed"];
  const isClean = fit.p_value >= NARROW && !warnings.length && !groupNotices(group).length;
  const subject = facts.group ? shortened(facts.group.people[facts.group.inSight].name, 12) : "Fit check";
  return [!fit.ok ? "bad" : isClean ? "good" : "wary", `${subject} ${fitText(fit)}`];
}

/** Each is a kind and a text. */
function noticesOf(session) {
  const { refusal, verdict, group } = session.answers;
  if (refusal) return [[refusal.code === "unset" ? "" : "bad", refusalText(session, refusal)]];
  if (!verdict) return [];
  // Only the first is sure to be in sight, and a conflict says which prior failed the check.
  const own = d3.sort(verdict.warnings, ({ code }) => code !== "conflict").map(asNotice);
  const warnings = d3.sort([...own, ...groupNotices(group)], ([kind]) => kind !== "bad");
  return [...warnings, ...(verdict.facts.observations.length ? [["plain", meaning(verdict.fit)]] : [])];
}

const asNotice = ({ code, message }) => [GRAVE.includes(code) ? "bad" : "", sentence(message)];

function groupNotices(group) {
  const notices = group?.refusal ? [["bad", sentence(group.refusal.message)]] : (group?.warnings ?? []).map(asNotice);
  return notices.map(([kind, text]) => [kind, `The group: ${text}`]);
}

function meaning({ ok, p_value: p }) {
  const odds = `Data that the model itself makes look this odd, or odder, ${percent(p)} of the time`;
  if (!ok) return `${odds}, so it hardly made these.`;
  const margin = p < NARROW ? "only just above the 1% at which the check fails" : "so it could have made these";
  return `${odds}, ${margin}. A pass does not prove that the model, its settings or your columns are right.`;
}

function refusalText({ card, facts }, { code, message, culprit, passing }) {
  if (code === "unset") return `To get an answer, ${message} above.`;
  const point = facts.observations.find(({ id }) => id === culprit);
  const where = point?.x.length ? ` at ${placeText(named(card, point.name), point.x)}` : "";
  const subject = point
    ? `The observation${where} is refused`
    : typeof culprit === "string"
      ? `What is said of ${culprit} is refused`
      : "No answer";
  return `${subject}: ${sentence(message)}${passing ? " Trying again…" : ""}`;
}
