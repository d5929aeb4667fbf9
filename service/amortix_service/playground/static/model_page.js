// One model's page, put together from its card.
import { codePanel } from "./code_panel.js";
import { field, typedField } from "./controls.js";
import { dataPanel } from "./data_panel.js";
import { derivedCards } from "./derived_cards.js";
import { diagnosis } from "./diagnosis.js";
import { fill, h, whenChanged } from "./dom.js";
import { exactSwitch } from "./exact.js";
import { follow } from "./follow.js";
import { givens } from "./givens.js";
import { groupPanel } from "./group_panel.js";
import { intro, smallPrint } from "./intro.js";
import { latentCard } from "./latent_card.js";
import { observationTable } from "./observation_table.js";
import { pairPanel } from "./pair_panel.js";
import { resultPanel } from "./result_panel.js";
import { ESTIMATES, PREDICTIONS } from "./results.js";
import { tableImport } from "./table_import.js";
import { listenForUndo } from "./undo.js";
import { withRole } from "./variables.js";
import { verdict } from "./verdict.js";
import { parsePlaces } from "./view.js";

/** It follows the session until `signal` aborts. */
export function modelPage(session, signal) {
  let panels, group, frame;
  const check = verdict(session);
  const tables = tableImport(session, signal);
  const given = givens(session);
  const heading = intro(session, given.element, tables);
  const people = h("div", { class: "panels" });
  const grid = h("div", { class: "panels" });
  const element = h(
    "div",
    { class: "model-page", "aria-busy": "true" },
    heading.element,
    check.element,
    people,
    grid,
    diagnosis(session.wholeCard),
    smallPrint(session.card),
    tables.element,
  );

  // The card changes with the bounds of a model that searches them.
  const build = whenChanged((card) => {
    const hasLatents = withRole(card, "latent").length > 0;
    const exact = card.refinable && exactSwitch(session);
    panels = [
      dataPanel(session, tables),
      hasLatents && pairPanel(session, exact || undefined),
      hasLatents && latentsPanel(session),
      hasLatents && resultPanel(session, ESTIMATES),
      predictionsPanel(session),
      observationTable(session),
      codePanel(session),
    ].filter(Boolean);
    fill(
      grid,
      panels.map((panel) => panel.element),
    );
    if (exact) panels.push(exact);
  });
  const buildGroup = whenChanged((card, usual) => {
    group = usual && groupPanel(session);
    fill(people, group?.element);
  });

  function render() {
    frame = null;
    build(session.card);
    buildGroup(session.card, session.facts.group?.usual);
    // The verdict measures its text, so it comes last, when the page needs laying out only once.
    for (const panel of [heading, given, group, ...panels, check]) panel?.update();
    const { bands, quick, any } = busy();
    element.setAttribute("aria-busy", any);
    element.classList.toggle("asking", quick);
    element.classList.toggle("lagging", bands && !session.dragging);
  }

  function schedule() {
    element.setAttribute("aria-busy", true);
    element.classList.add("asking");
    frame ??= requestAnimationFrame(render);
  }

  session.addEventListener("change", schedule, { signal });
  for (const kind of ["beforeprint", "afterprint"])
    addEventListener(kind, () => panels.forEach((panel) => panel.print?.(kind === "beforeprint")), { signal });
  listenForUndo(session, signal);
  const busy = follow(session, signal);
  render();
  return element;
}

function latentsPanel(session) {
  const cards = withRole(session.card, "latent").map((latent) => latentCard(session, latent));
  const derived = derivedCards(session);
  const advice =
    session.card.limits.takes_priors && h("p", { class: "note" }, "Drag the handles under a curve, or press Prior.");
  const parts = [...cards, derived];
  const element = [
    h("div", { class: "latents-title" }, h("h2", {}, "Latents"), advice, derived.form),
    h(
      "div",
      { class: "latents" },
      parts.map((each) => each.element),
    ),
  ];
  return { element, update: () => parts.forEach((each) => each.update()) };
}

function predictionsPanel(session) {
  const read = (text) => (parsePlaces(text) ? text : undefined);
  const advice = "write places such as 14, 20 or a range such as 14..21 or 0..40:0.5, up to 500 in all.";
  const at = typedField("Places to predict", (text) => session.look({ at: text }), read, advice, {
    placeholder: "from..to:step",
  });
  const label = field("at", at);
  const panel = resultPanel(session, PREDICTIONS, label);

  function update() {
    const { variable, axis, at: text } = session.view;
    const covariate = variable.covariates[axis];
    label.hidden = !covariate || Boolean(covariate.labels);
    label.firstChild.textContent = `at ${covariate?.name}`;
    at.show(text);
    panel.update();
  }

  return { element: panel.element, update };
}
