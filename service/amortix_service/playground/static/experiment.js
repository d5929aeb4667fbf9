// The bar under the data: the next point for a goal, and a hidden function to try it on.
import { orRefusal } from "./api.js";
import { button, field, menu, toolbar } from "./controls.js";
import { h } from "./dom.js";
import { observationsOf, outputsInSight } from "./facts.js";
import { counted, placeText, rounded, sentence, valueText } from "./format.js";
import { goalsOf } from "./goals.js";
import { hiddenHere, hiddenOptimum, hide, measure } from "./hidden.js";
import { addMeasurement } from "./measurement_form.js";
import { takesDesign } from "./suggestion.js";
import { isCategory } from "./variables.js";

export function experiment(session) {
  let failure = "";
  const goal = menu("Goal", goalsOf(session.card), (chosen) => session.edit({ goal: chosen }));
  const goalField = field("To", goal);
  const advice = h("p", { class: "advice" });
  const status = h("p", { class: "note progress", role: "status" });
  const taker = button("", take, { class: "accent" });
  const hider = button("", start);
  const revealer = button("", () => session.look({ revealed: !session.view.revealed }));
  const stopper = button("Stop", () => {
    hider.focus();
    session.edit({ hidden: null });
  });

  function take() {
    const { suggestion } = session.answers;
    if (!session.view.variable.covariates.length) measure(session, []);
    else if (suggestion) addMeasurement(session, suggestion.x);
  }

  function start() {
    failure = "";
    return orRefusal(hide(session), ({ message }) => {
      failure = `Nothing could be hidden: ${sentence(message)}`;
      update();
    });
  }

  function update() {
    const { facts, view, answers } = session;
    const { suggestion, suggestionNote, refusal } = answers;
    const isPlaced = view.variable.covariates.length > 0;
    const hidden = hiddenHere(session);
    goal.show(facts.goal);
    goalField.hidden = advice.hidden = !isPlaced;
    advice.textContent = refusal
      ? ""
      : suggestion
        ? `measure at ${placeText(view.variable, suggestion.x)}`
        : (suggestionNote ?? "measure at …");
    advice.title = suggestion ? `Chosen by ${suggestion.method.replaceAll("_", " ")}` : advice.textContent;
    taker.textContent = !isPlaced ? "Measure once more" : hidden ? "Measure there" : "Add a point there";
    taker.hidden = !isPlaced && !hidden;
    taker.setAttribute("aria-disabled", isPlaced && (!suggestion || Boolean(refusal)));
    hider.textContent = hidden ? "Hide another" : isPlaced ? "Hide a function" : "Hide a truth";
    // The truth of one output would leave the rest of each row unmeasured.
    hider.hidden = outputsInSight(session).length > 1 || Boolean(view.variable.nan_is_outcome || view.variable.trials);
    element.hidden = !takesDesign(session.card) || (!isPlaced && hider.hidden);
    revealer.textContent = view.revealed ? "Cover" : "Reveal";
    revealer.hidden = stopper.hidden = !hidden;
    status.textContent = failure || (hidden ? progress(session) : "");
  }

  const next = h("div", { class: "toolbar next" }, goalField, advice, taker);
  const game = toolbar(revealer, stopper, hider);
  const element = h(
    "div",
    { class: "experiment", role: "group", "aria-label": "Next measurement" },
    next,
    game,
    status,
  );
  return { element, update };
}

function progress(session) {
  const { facts, view } = session;
  const { variable, latents, box } = facts.hidden;
  const values = observationsOf(facts, variable).map(({ value }) => value);
  const origin = latents ? "The truth is one draw from the model itself." : "The truth is a random smooth function.";
  const optimum = !isCategory(variable) && hiddenOptimum(session, facts.goal);
  const [pick, word] = facts.goal === "minimize" ? [d3.min, "lowest"] : [d3.max, "highest"];
  const best = optimum && values.length ? `, the ${word} ${valueText(pick(values))}` : "";
  const place = () => optimum.x.map((at, d) => rounded(at, (box[d][1] - box[d][0]) / 1000));
  const where = optimum && optimum.x.length > 0 ? `, at ${placeText(variable, place())}` : "";
  const known = [...(latents ?? [])].map(([{ name }, value]) => `${name} = ${valueText(value)}`);
  const shown = optimum ? ` Its ${word} value is ${valueText(optimum.value)}${where}.` : " It is shown dashed.";
  const truth = view.revealed ? `${shown}${known.length ? ` Its latents are ${known.join(", ")}.` : ""}` : "";
  return `${counted(values.length, "measurement")} so far${best}. ${origin}${truth}`;
}
