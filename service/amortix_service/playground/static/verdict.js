// The fit check, warnings and refusals.
import { button } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { number, placeText, sentence } from "./format.js";
import { named } from "./variables.js";

export function verdict(session) {
  const chip = h("p", { class: "chip" });
  const notices = h("div", { class: "notices", role: "status" });

  function refusalNotice({ message, culprit, status, passing }) {
    const point = session.facts.observations.find(({ id }) => id === culprit);
    const where = point?.x.length ? ` at ${placeText(named(session.card, point.name), point.x)}` : "";
    const subject = point
      ? `The observation${where} is refused`
      : culprit
        ? `What is said of ${culprit} is refused`
        : "No answer";
    const action =
      status === 401
        ? h("a", { href: "#/key" }, "Enter a key")
        : status === 422 && session.canUndo && button("Undo", () => session.undo());
    return h(
      "p",
      { class: "notice bad" },
      h("span", {}, h("strong", {}, `${subject}: `), sentence(message), passing && " Trying again…"),
      action,
    );
  }

  const showNotices = whenChanged(() => {
    const { refusal, verdict } = session.answers;
    const warning = ({ code, message }) =>
      h("p", { class: `notice ${code === "poor_fit" ? "bad" : ""}` }, sentence(message));
    fill(notices, refusal ? refusalNotice(refusal) : verdict?.warnings.map(warning));
  });

  function update() {
    const { refusal, verdict } = session.answers;
    const [kind, text] = refusal ? ["bad", refusal.status === 422 ? "Refused" : "No answer"] : describe(verdict);
    chip.className = `chip ${kind}`;
    chip.textContent = text;
    showNotices(JSON.stringify([refusal?.message, refusal?.culprit, verdict?.warnings]));
  }

  chip.title = "Whether the model could have produced these observations. About 1% of its own data fail.";
  return { element: chip, notices, update };
}

function describe(verdict) {
  if (!verdict) return ["", "Asking…"];
  if (!verdict.facts.observations.length) return ["", "No observations: this is the prior"];
  const { ok, p_value: p } = verdict.fit;
  const size = p < 0.001 ? "p < 0.001" : `p = ${number(p, p / 10)}`;
  return ok ? ["good", `Fit check passed, ${size}`] : ["bad", `Fit check failed, ${size}`];
}
