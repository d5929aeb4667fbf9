// The observations as fields, a page at a time: for exact numbers, and for those who do not point.
import { button, panel, placeField, toolbar, valueField } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { outputsInSight } from "./facts.js";
import { addMeasurement } from "./measurement_form.js";
import { legalPlace } from "./variables.js";
import { placesAlong } from "./view.js";

const PAGE = 7;

export function observationTable(session) {
  let page = 0;
  let size = PAGE;
  let rows = [];
  let count = Infinity;
  const head = h("tr");
  const body = h("tbody");
  const range = h("span", { class: "note" });
  const turn = (to) => {
    page = to;
    update();
  };
  const back = button("‹", () => turn(page - 1), { "aria-label": "Earlier rows" });
  const on = button("›", () => turn(page + 1), { "aria-label": "Later rows" });
  const adder = button("Add a row", add);

  /** The observations of each row that has the variable in sight. */
  const all = () =>
    [...d3.group(session.facts.observations, (each) => each.row ?? each).values()].filter((own) =>
      own.some(({ name }) => name === session.view.variable.name),
    );

  /** After the last of a series of totals, and otherwise in the widest gap. */
  function add() {
    const { variable, axis, ranges, slice } = session.view;
    const taken = all().map(([{ x }]) => x[axis]);
    const step = variable.covers && d3.min(d3.pairs(d3.sort(taken), (a, b) => b - a));
    if (step) return addMeasurement(session, [d3.max(taken) + step]);
    const gap = (x) => d3.min(taken, (at) => Math.abs(at - x[axis])) ?? 0;
    const open = d3.greatest(placesAlong(session, 21), gap) ?? (variable.covariates.length ? slice : []);
    addMeasurement(session, legalPlace(variable, open, ranges, 100));
  }

  function remove(id, position) {
    session.remove(id);
    update();
    (body.children[Math.min(position, rows.length - 1)]?.querySelector("button") ?? adder).focus();
  }

  function row(own, position) {
    const { id, x } = own[0];
    const { covariates } = session.view.variable;
    const label = (name) => `${name}, row ${page * PAGE + position + 1}`;
    const moveTo = (d, at) =>
      session.change(id, { x: session.facts.observations.find((each) => each.id === id).x.with(d, at) });
    const places = x.map((_, d) => placeField(covariates[d], label(covariates[d].name), (at) => moveTo(d, at)));
    const values = outputsInSight(session).map((output) => {
      const cell = own.find(({ name }) => name === output.name);
      const empty = output.nan_is_outcome ? "no value" : own.length > 1 ? "missing" : "";
      return cell && valueField(output, label(output.name), (value) => session.change(cell.id, { value }), empty);
    });
    const cross = button("×", () => remove(id, position), { class: "quiet", "aria-label": label("Remove") });
    const cells = [...places, ...values, cross].map((each) => h("td", {}, each));
    return { places, values: values.filter(Boolean), element: h("tr", {}, cells) };
  }

  const build = whenChanged((variable, inputs) => {
    const names = [...variable.covariates.slice(0, inputs), ...outputsInSight(session)].map(({ name }) => name);
    fill(
      head,
      names.map((name) => h("th", { scope: "col" }, name)),
      h("td"),
    );
    rows = inSight(all()).map(row);
    fill(
      body,
      rows.map(({ element }) => element),
    );
  });

  const inSight = (table) => (size === PAGE ? table.slice(page * PAGE, (page + 1) * PAGE) : table);
  const turnTo = whenChanged((id) => {
    const position = all().findIndex((own) => own.some((each) => each.id === id));
    if (position >= 0) page = Math.floor(position / PAGE);
  });

  function update() {
    const { facts, view, answers } = session;
    const table = all();
    const culprit = answers.refusal?.culprit;
    // A row that was just added is the last.
    if (view.roomy && facts.observations.length > count) page = Infinity;
    count = facts.observations.length;
    turnTo(culprit);
    const pages = Math.max(Math.ceil(table.length / PAGE), 1);
    page = Math.max(Math.min(page, pages - 1), 0);
    const shown = inSight(table);
    build(view.variable, view.ranges.length, page, shown.map(([{ id }]) => id).join());
    shown.forEach((own, i) => {
      rows[i].places.forEach((place, d) => place.show(own[0].x[d]));
      rows[i].values.forEach((value, j) => value.show(own[j].value));
      rows[i].element.classList.toggle(
        "refused",
        own.some(({ id }) => id === culprit),
      );
      rows[i].element.classList.toggle(
        "odd",
        own.some(({ id }) => answers.verdict?.odd.has(id)),
      );
    });
    range.textContent = shown.length
      ? `${page * PAGE + 1} to ${page * PAGE + shown.length} of ${table.length}`
      : "none yet";
    back.setAttribute("aria-disabled", page === 0);
    on.setAttribute("aria-disabled", page === pages - 1);
  }

  /** Paper gets every row. */
  function print(isPrinting) {
    size = isPrinting ? Infinity : PAGE;
    turn(0);
  }

  const element = panel(
    "table-panel",
    "Observations",
    [h("h2", {}, "Observations"), toolbar(range, back, on, adder)],
    h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, head), body)),
  );
  return { element, update, print };
}
