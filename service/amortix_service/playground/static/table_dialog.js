// The form for a table: its text or file, and how to read it where that is in doubt.
import { button, field } from "./controls.js";
import { h } from "./dom.js";
import { withRole } from "./variables.js";

const READINGS = [
  [
    "decimal",
    "Decimal mark",
    [
      ["point", "1.5"],
      ["comma", "1,5"],
    ],
  ],
  [
    "dates",
    "Dates",
    [
      ["dmy", "day first"],
      ["mdy", "month first"],
      ["ymd", "year first"],
    ],
  ],
  [
    "encoding",
    "File encoding",
    [
      ["cp1252", "Western Windows"],
      ["utf-16", "UTF-16"],
    ],
  ],
];

/** `load(source, options)` is called with a File or the text. */
export function tableDialog(card, load) {
  let file = null;
  const data = withRole(card, "data");
  const covariates = data.find((each) => each.covariates.length)?.covariates ?? [];
  const heading = [...covariates.filter(({ optional }) => !optional), data[0]].map(({ name }) => name).join(",");
  const text = h("textarea", {
    rows: 8,
    "aria-label": "The table",
    spellcheck: "false",
    placeholder: `${heading}\n…`,
    oninput: () => use(text.value),
  });
  const picker = h("input", { type: "file", hidden: true, onchange: () => picker.files[0] && submit(picker.files[0]) });
  const [problem, chosen] = [h("p", { class: "problem", role: "alert" }), h("span", { class: "note" })];
  const names = h("datalist", { id: "column-names" });
  const columnFields = (variables) =>
    variables.map(({ name }) => [name, h("input", { list: names.id, placeholder: "automatic" })]);
  const columns = { x: columnFields(covariates), y: columnFields(data) };
  const readings = READINGS.map(([name, label, options]) => {
    const select = h(
      "select",
      {},
      [["", "automatic"], ...options].map(([value, words]) => h("option", { value }, words)),
    );
    return { name, label, select };
  });

  function use(source) {
    file = source instanceof File ? source : null;
    text.value = file ? "" : source;
    chosen.textContent = file?.name ?? "";
  }

  function submit(source) {
    const picks = (axis) =>
      columns[axis].filter(([, { value }]) => value).map(([name, { value }]) => `${name}=${value}`);
    const told = readings.filter(({ name, select }) => select.value && (name !== "encoding" || source instanceof File));
    load(source, {
      x: picks("x"),
      y: picks("y"),
      ...Object.fromEntries(told.map(({ name, select }) => [name, select.value])),
    });
    picker.value = "";
  }

  const onsubmit = (event) => {
    event.preventDefault();
    submit(file ?? text.value);
  };
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "table-title" }, "Read a table"),
    h(
      "p",
      { class: "note" },
      "Paste cells from a spreadsheet, or choose a CSV or .xlsx file. It replaces the observations.",
    ),
    text,
    h(
      "div",
      { class: "toolbar" },
      button("Choose a file…", () => picker.click()),
      chosen,
      picker,
    ),
    problem,
    h(
      "div",
      { class: "options" },
      [...columns.x, ...columns.y].map(([name, input]) => field(`Column for ${name}`, input)),
      readings.map(({ label, select }) => field(label, select)),
    ),
    names,
    h(
      "div",
      { class: "toolbar end" },
      button("Cancel", () => element.close()),
      h("button", { class: "primary" }, "Read it"),
    ),
  );
  const element = h("dialog", { "aria-labelledby": "table-title" }, form);

  return {
    element,
    reset: () => form.reset(),
    open(source, message = "") {
      if (source !== undefined) use(source);
      problem.textContent = message;
      if (!element.open) element.showModal();
    },
    close(source, headers) {
      use(source);
      names.replaceChildren(...headers.map((value) => h("option", { value })));
      element.close();
    },
  };
}
