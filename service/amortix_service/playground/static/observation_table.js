// The observations as fields, a page at a time: for exact numbers, and for those who do not point.
import { button, numberField, valueField } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { observationsOf } from "./facts.js";
import { hiddenHere, measure } from "./hidden.js";
import { likelyValue } from "./likely.js";
import { legalX } from "./variables.js";
import { placesAlong } from "./view.js";

const PAGE = 7;

export function observationTable(session) {
  let [page, rows] = [0, []];
  const [head, body, range] = [h("tr"), h("tbody"), h("span", { class: "note" })];
  const all = () => observationsOf(session.facts, session.view.variable);
  const turn = (to) => {
    page = to;
    update();
  };
  const back = button("‹", () => turn(page - 1), { "aria-label": "Earlier rows" });
  const on = button("›", () => turn(page + 1), { "aria-label": "Later rows" });
  const adder = button("Add a row", add);

  /** In the widest gap, at what is predicted there. */
  function add() {
    const { variable, axis, ranges, slice } = session.view;
    const gap = (x) => d3.min(all(), (each) => Math.abs(each.x[axis] - x[axis])) ?? 0;
    const open = d3.greatest(placesAlong(session, 21), gap) ?? (variable.covariates.length ? slice : []);
    const x = open.map((at, d) => legalX(variable.covariates[d], at, (ranges[d][1] - ranges[d][0]) / 100));
    if (hiddenHere(session)) measure(session, x);
    else session.add({ name: variable.name, x, value: likelyValue(session, x) });
    turn(Infinity);
    body.lastChild?.querySelector("input, select").focus();
  }

  function remove(id, position) {
    session.remove(id);
    update();
    (body.children[Math.min(position, rows.length - 1)]?.querySelector("button") ?? adder).focus();
  }

  function row({ id, x }, position) {
    const { variable } = session.view;
    const label = (name) => `${name}, row ${page * PAGE + position + 1}`;
    const moveTo = (d, at) =>
      session.change(id, {
        x: all()
          .find((each) => each.id === id)
          .x.with(d, at),
      });
    const places = x.map((_, d) => numberField(label(variable.covariates[d].name), (at) => moveTo(d, at)));
    const value = valueField(variable, label(variable.name), (to) => session.change(id, { value: to }));
    const cross = button("×", () => remove(id, position), { class: "quiet", "aria-label": label("Remove") });
    return {
      places,
      value,
      element: h(
        "tr",
        {},
        [...places, value, cross].map((each) => h("td", {}, each)),
      ),
    };
  }

  const build = whenChanged((variable, inputs) => {
    const names = [...variable.covariates.slice(0, inputs), variable].map(({ name }) => name);
    fill(
      head,
      names.map((name) => h("th", { scope: "col" }, name)),
      h("td"),
    );
    rows = all()
      .slice(page * PAGE, (page + 1) * PAGE)
      .map(row);
    fill(
      body,
      rows.map(({ element }) => element),
    );
  });

  const turnToCulprit = whenChanged((culprit) => {
    const position = all().findIndex(({ id }) => id === culprit);
    if (position >= 0) page = Math.floor(position / PAGE);
  });

  function update() {
    const [observations, culprit] = [all(), session.answers.refusal?.culprit];
    turnToCulprit(culprit);
    const pages = Math.max(Math.ceil(observations.length / PAGE), 1);
    page = Math.max(Math.min(page, pages - 1), 0);
    const shown = observations.slice(page * PAGE, (page + 1) * PAGE);
    build(session.view.variable, session.view.ranges.length, page, shown.map(({ id }) => id).join());
    shown.forEach(({ id, x, value }, i) => {
      rows[i].places.forEach((place, d) => place.show(x[d]));
      rows[i].value.show(value);
      rows[i].element.classList.toggle("refused", id === culprit);
    });
    range.textContent = shown.length
      ? `${page * PAGE + 1} to ${page * PAGE + shown.length} of ${observations.length}`
      : "none yet";
    back.hidden = on.hidden = pages === 1;
    back.setAttribute("aria-disabled", page === 0);
    on.setAttribute("aria-disabled", page === pages - 1);
  }

  const element = h(
    "section",
    { class: "card table-panel", "aria-label": "Observations" },
    h("header", {}, h("h2", {}, "Observations"), h("div", { class: "toolbar" }, range, back, on, adder)),
    h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, head), body)),
  );
  return { element, update };
}
