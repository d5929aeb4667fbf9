// Buttons, switches and fields. Each that shows a value has `show(value)`.
import { h } from "./dom.js";
import { NO_NUMBER, parseNumber } from "./format.js";
import { toast } from "./toast.js";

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

export const asOptions = (texts) => texts.map((text) => [text, text]);
export const choice = (label, options, choose) => (options.length > 4 ? menu : segments)(label, options, choose);

export function toggle(label, kind, change) {
  const box = h("input", { type: "checkbox", onchange: () => change(box.checked) });
  const element = h("label", { class: `toggle ${kind}` }, box, h("span", {}, label));
  element.show = (on) => (box.checked = on);
  return element;
}

/**
 * It shows what was sent, except while it has the class "typed". Enter or leaving sends that text, and `revert`
 * drops it. `read` gives the text's value, or undefined if it has none; the field then says `advice`.
 */
export function typedField(label, change, read, advice, attributes = {}) {
  let shown;
  const write = () => element.value !== String(shown ?? "") && (element.value = shown ?? "");
  const revert = () => {
    const wasTyped = element.classList.contains("typed");
    element.classList.remove("typed");
    write();
    return wasTyped;
  };
  function send() {
    if (!element.classList.contains("typed")) return;
    const value = read(element.value.trim());
    if (value === undefined) toast(`${label} was not changed: ${advice}`);
    else if (value !== shown) change((shown = value));
    revert();
  }
  const element = h("input", {
    "aria-label": label,
    autocomplete: "off",
    oninput: () => element.classList.add("typed"),
    onblur: send,
    onkeydown: ({ key }) => (key === "Enter" ? send() : key === "Escape" && revert()),
    ...attributes,
  });
  element.revert = revert;
  element.show = (value) => {
    shown = value;
    if (!element.classList.contains("typed")) write();
  };
  return element;
}

/** A browser's own number field drops commas and line ends, and so makes one number of several. */
export function numberField(label, change, empty = "") {
  const read = (text) => (empty && !text ? null : parseNumber(text));
  return typedField(label, change, read, NO_NUMBER, { class: "number", placeholder: empty });
}

export function slider(label, change) {
  const oninput = () => change(element.valueAsNumber);
  const element = h("input", { type: "range", min: 0, max: 1, step: 0.01, "aria-label": label, oninput });
  element.show = (share) => (element.value = share);
  return element;
}

/** A number or a label, as the variable has it. With the words for being `empty`, it may be null. */
export function valueField(variable, label, change, empty = "") {
  if (!variable.labels.length) return numberField(label, change, empty);
  return menu(label, [...asOptions(variable.labels), ...(empty ? [[null, empty]] : [])], change);
}

/** A covariate's number, or its label's position. */
export const placeField = ({ labels }, label, change) =>
  labels ? menu(label, [...labels.entries()], change) : numberField(label, change);

/**
 * For a form, which cannot be sent until it holds a value that the variable or covariate takes. It has `read()`.
 * With the words for being `empty`, that may be null.
 */
export function formField({ labels = [], bounds, type }, label, start, empty = "") {
  const attributes = { "aria-label": label, required: !empty };
  if (labels.length) {
    const options = labels.map((each) => h("option", { selected: each === start }, each));
    const element = h("select", attributes, h("option", { value: "" }, empty || "choose…"), options);
    return Object.assign(element, { read: () => labels[element.selectedIndex - 1] ?? null });
  }
  const read = () => (element.value.trim() || !empty ? parseNumber(element.value.trim()) : null);
  function fault(value) {
    if (value === undefined) return NO_NUMBER;
    if (value !== null && bounds && !(bounds[0] <= value && value <= bounds[1])) return `use ${bounds.join(" to ")}.`;
    return type === "count" && value % 1 ? "use a whole number." : "";
  }
  const oninput = () => element.setCustomValidity(fault(read()));
  const element = h("input", {
    ...attributes,
    class: "number",
    autocomplete: "off",
    value: start,
    placeholder: empty,
    oninput,
  });
  return Object.assign(element, { read });
}

export const field = (label, ...controls) => h("label", { class: "field" }, h("span", {}, label), controls);

export const toolbar = (...controls) => h("div", { class: "toolbar" }, controls);

export const panel = (kind, label, header, ...content) =>
  h("section", { class: `card ${kind}`, "aria-label": label }, h("header", {}, header), content);
