// One model's page, put together from its card.
import { codePanel } from "./code_panel.js";
import { dataPanel } from "./data_panel.js";
import { fill, h, whenChanged } from "./dom.js";
import { exactSwitch } from "./exact.js";
import { follow } from "./follow.js";
import { givens } from "./givens.js";
import { intro, smallPrint } from "./intro.js";
import { latentCard } from "./latent_card.js";
import { observationTable } from "./observation_table.js";
import { pairPanel } from "./pair_panel.js";
import { tableImport } from "./table_import.js";
import { withRole } from "./variables.js";
import { verdict } from "./verdict.js";

/** It follows the session until `signal` aborts. */
export function workbench(session, signal) {
  let panels, frame;
  const [check, tables, given] = [verdict(session), tableImport(session, signal), givens(session)];
  const grid = h("div", { class: "panels" });
  const heading = intro(session.card, check.element, given.element);
  const element = h(
    "div",
    { class: "workbench", "aria-busy": "true" },
    heading,
    grid,
    smallPrint(session.card),
    tables.element,
  );

  // The card changes with the bounds of a model that searches them.
  const build = whenChanged((card) => {
    const latents = withRole(card, "latent").map((latent) => latentCard(session, latent));
    const exact = card.refinable && exactSwitch(session);
    const data = dataPanel(session, { notices: check.notices, tables });
    const pairs = latents.length > 0 && pairPanel(session, exact || undefined);
    const [table, code] = [observationTable(session), codePanel(session)];
    const advice = card.limits.takes_priors ? " Drag the handles under a curve to state a prior." : "";
    const title = h(
      "div",
      { class: "latents-title" },
      h("h2", {}, "Latents"),
      h("p", { class: "note" }, `Medians and 90% intervals.${advice}`),
    );
    const marginals = latents.length > 0 && [
      title,
      h(
        "div",
        { class: "latents" },
        latents.map((each) => each.element),
      ),
    ];
    fill(grid, data.element, pairs && pairs.element, marginals, table.element, code.element);
    panels = [data, pairs, exact, ...latents, table, code].filter(Boolean);
  });

  function render() {
    frame = null;
    build(session.card);
    for (const panel of [check, tables, given, ...panels]) panel.update();
    element.setAttribute("aria-busy", isBusy());
    element.classList.toggle("lagging", isBusy(true) && !session.dragging);
  }

  function schedule() {
    element.setAttribute("aria-busy", true);
    frame ??= requestAnimationFrame(render);
  }

  function undo(event) {
    const isUndo = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z";
    if (isUndo && !event.target.closest("input, textarea, dialog")) session.undo();
  }

  session.addEventListener("change", schedule, { signal });
  document.addEventListener("keydown", undo, { signal });
  const isBusy = follow(session, signal);
  render();
  return element;
}
