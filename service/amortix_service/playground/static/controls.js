// Buttons, switches and fields. Each that shows a value has `show(value)`.
import { h } from "./dom.js";

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

/** One choice among `options`, each [value, label]. */
export function segments(label, options, choose) {
  const buttons = options.map(([value, text]) => button(text, () => choose(value)));
  const element = h("div", { class: "segments", role: "group", "aria-label": label }, buttons);
  element.show = (chosen) => buttons.forEach((each, i) => each.setAttribute("aria-pressed", options[i][0] === chosen));
  return element;
}

/** As `segments`, for long lists. */
export function menu(label, options, choose) {
  const onchange = () => choose(options[element.selectedIndex][0]);
  const element = h(
    "select",
    { "aria-label": label, onchange },
    options.map(([, text]) => h("option", {}, text)),
  );
  element.show = (chosen) => (element.selectedIndex = options.findIndex(([value]) => value === chosen));
  return element;
}

export const choice = (label, options, choose) => (options.length > 4 ? menu : segments)(label, options, choose);

export function toggle(label, kind, change) {
  const box = h("input", { type: "checkbox", onchange: () => change(box.checked) });
  const element = h("label", { class: `toggle ${kind}` }, box, h("span", {}, label));
  element.show = (on) => (box.checked = on);
  return element;
}

/** Text that is no number changes nothing. */
export function numberField(label, change) {
  let shown;
  const restore = () => (element.value = String(Number(shown.toPrecision(10))));
  const onchange = () => (Number.isFinite(element.valueAsNumber) ? change(element.valueAsNumber) : restore());
  const element = h("input", { type: "number", step: "any", "aria-label": label, onchange });
  element.show = (value) => {
    if (value === shown) return;
    shown = value;
    restore();
  };
  return element;
}

export function slider(label, change) {
  const oninput = () => change(element.valueAsNumber);
  const element = h("input", { type: "range", min: 0, max: 1, step: 0.01, "aria-label": label, oninput });
  element.show = (share) => (element.value = share);
  return element;
}

/** A number or a label, as the variable has it. */
export function valueField(variable, label, change) {
  if (!variable.labels.length) return numberField(label, change);
  return menu(
    label,
    variable.labels.map((each) => [each, each]),
    change,
  );
}

export const field = (label, ...controls) => h("label", { class: "field" }, h("span", {}, label), controls);
