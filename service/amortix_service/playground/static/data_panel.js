// The card with the data: the plot that suits them, and all that edits them.
import { button } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { experiment } from "./experiment.js";
import { exampleFacts } from "./facts.js";
import { hiddenHere } from "./hidden.js";
import { mapPlot } from "./map_plot.js";
import { seriesPlot } from "./series_plot.js";
import { valuesPlot } from "./values_plot.js";
import { isCategory } from "./variables.js";
import { plotKind } from "./view.js";
import { viewControls } from "./view_controls.js";

const [CLICK, TWICE] = matchMedia("(pointer: coarse)").matches ? ["Tap", "double-tap"] : ["Click", "double-click"];
const PLOTS = { series: seriesPlot, values: valuesPlot, map: mapPlot };

export function dataPanel(session, { notices, tables }) {
  let plot;
  const [controls, next, stage] = [viewControls(session), experiment(session), h("div", { class: "stage" })];
  const undo = button("Undo", () => session.undo());
  const actions = [
    button("Table…", tables.open, { title: "Paste or drop a table, anywhere on this page" }),
    button("Example", () => session.replace(exampleFacts(session.wholeCard))),
    button("Clear", () => session.edit({ observations: [] })),
    undo,
  ];
  const entry = (kind, text) => h("span", {}, h("i", { class: `swatch ${kind}` }), text);
  const exactKey = entry("line", "exact");
  const key = h("p", { class: "key" }, entry("inner", "50%"), entry("outer", "90%"), exactKey);
  const hint = h("p", { class: "note hint" });
  const keys = h(
    "p",
    { class: "note keys" },
    "Arrows move this point, Page Up and Page Down pick another, Delete removes it.",
  );
  const element = h(
    "section",
    { class: "card data-panel", "aria-label": "Data" },
    h(
      "header",
      {},
      h("div", { class: "toolbar" }, controls.variables || h("h2", {}, "Data and predictions"), key),
      h("div", { class: "toolbar" }, actions),
    ),
    stage,
    controls.slices,
    h("div", { class: "under" }, hint, keys, controls.element),
    notices,
    tables.notes,
    next.element,
  );

  const choosePlot = whenChanged((kind) => fill(stage, (plot = PLOTS[kind](session)).element));
  const redraw = whenChanged(() => plot.redraw());

  function update() {
    const { facts, view, answers, dragging } = session;
    const kind = plotKind(session);
    choosePlot(kind);
    undo.setAttribute("aria-disabled", !session.canUndo);
    key.hidden = kind === "map" || isCategory(view.variable);
    exactKey.hidden = !answers.exact?.rows.length;
    exactKey.lastChild.data = kind === "series" ? "exact 90%" : "exact";
    const isFull = answers.band?.variable === view.variable && !answers.band.rows.length;
    hint.textContent = isFull
      ? `All that the model can predict here is observed; ${TWICE} a point to remove it.`
      : hiddenHere(session)
        ? `${CLICK} the plot to measure there.`
        : `${CLICK} to add a point, drag to move it, ${TWICE} to remove it.`;
    controls.update();
    next.update();
    redraw(facts, view, dragging, answers.band, answers.curves, answers.exact, answers.suggestion, answers.refusal);
  }

  return { element, update };
}
