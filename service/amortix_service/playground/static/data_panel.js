// The card with the data: the plot that suits them, and all that edits them.
import { companionPlot } from "./companion_plot.js";
import { button, panel, toolbar } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { experiment } from "./experiment.js";
import { exampleFacts, observationsOf } from "./facts.js";
import { hiddenHere } from "./hidden.js";
import { mapPlot } from "./map_plot.js";
import { MOST_MOVABLE } from "./points.js";
import { seriesPlot } from "./series_plot.js";
import { valuesPlot } from "./values_plot.js";
import { isCategory } from "./variables.js";
import { companionsOf, plotKind } from "./view.js";
import { viewControls } from "./view_controls.js";

const [CLICK, TWICE] = matchMedia("(pointer: coarse)").matches ? ["Tap", "double-tap"] : ["Click", "double-click"];
const PLOTS = { series: seriesPlot, values: valuesPlot, map: mapPlot };

export function dataPanel(session, tables) {
  let plots;
  const controls = viewControls(session);
  const next = experiment(session);
  const stage = h("div", { class: "stage" });
  const actions = [
    button("Table…", () => tables.open(), { title: "Paste or drop a table, anywhere on this page" }),
    button("Example", () => session.replace(exampleFacts(session.wholeCard))),
    button("Clear", () => session.clear()),
  ];
  const entry = (kind, text) => h("span", {}, h("i", { class: `swatch ${kind}` }), text);
  const exactKey = entry("line exact-line", "exact");
  const key = h(
    "p",
    { class: "key" },
    entry("line", "median"),
    entry("inner", "50%"),
    entry("outer", "90% interval"),
    exactKey,
  );
  const hint = h("p", { class: "note hint" });
  const keys = h(
    "p",
    { class: "note keys" },
    "Arrows move this point, Page Up and Page Down pick another, Delete removes it.",
  );
  const element = panel(
    "data-panel",
    "Data",
    [toolbar(controls.variables || h("h2", {}, "Data and predictions"), key), toolbar(actions)],
    stage,
    controls.slices,
    h("div", { class: "under" }, h("div", { class: "hints" }, hint, keys), controls.element),
    next.element,
  );

  const choosePlots = whenChanged((kind) => {
    plots = [PLOTS[kind](session), ...companionsOf(session).map((each) => companionPlot(session, each))];
    fill(
      stage,
      plots.map((plot) => plot.element),
    );
  });
  const redraw = whenChanged(() => plots.forEach((plot) => plot.redraw()));

  function update() {
    const { facts, view, answers, dragging } = session;
    const kind = plotKind(session);
    choosePlots(kind, view.variable);
    key.hidden = kind === "map" || isCategory(view.variable);
    exactKey.hidden = !session.card.refinable;
    exactKey.classList.toggle("unseen", !answers.exact?.rows.length);
    exactKey.lastChild.data = kind === "series" ? "exact 90%" : "exact";
    const isFull = answers.band?.variable === view.variable && !answers.band.rows.length;
    hint.textContent = isFull
      ? `All that the model can predict here is observed; ${TWICE} a point to remove it.`
      : hiddenHere(session)
        ? `${CLICK} the plot to measure there.`
        : observationsOf(facts, view.variable).length > MOST_MOVABLE
          ? `${CLICK} to add a point. These are too many to drag; change them under Observations.`
          : `${CLICK} to add a point, drag to move it, ${TWICE} to remove it.`;
    controls.update();
    next.update();
    redraw(facts, view, dragging, answers.band, answers.curves, answers.exact, answers.suggestion, answers.refusal);
  }

  return { element, update };
}
