// The form for a table: its text or file, a preview, how to read it, and what else the model must be told.
import { button, toolbar } from "./controls.js";
import { fill, h } from "./dom.js";
import { counted, sentence } from "./format.js";
import { tableChoices } from "./table_choices.js";
import { tableGivens } from "./table_givens.js";
import { withRole } from "./variables.js";

/** A reading is a `source`, the `options` that it was read with, and the server's `reply`. */
export function tableDialog(card, { read, use, handOver }) {
  let reading, pending, givens;
  const [first] = withRole(card, "data");
  const heading = [...first.covariates.filter(({ optional }) => !optional), first].map(({ name }) => name).join(",");
  const text = h("textarea", {
    rows: 3,
    "aria-label": "The table",
    spellcheck: "false",
    placeholder: `${heading}\n…`,
    oninput: () => start(text.value),
  });
  const picker = h("input", { type: "file", hidden: true, onchange: () => picker.files[0] && start(picker.files[0]) });
  const chosen = h("span", { class: "note" });
  const notes = h("p", { class: "note" });
  const preview = h("div", { class: "scrolls preview" });
  const choices = h("div", { class: "options" });
  const doubt = h("div", { class: "doubt" });
  const asked = h("div", { class: "options" });

  /** Another table keeps none of the last one's choices. */
  function start(source) {
    reading = { source, options: {} };
    givens = tableGivens(card);
    picker.value = "";
    showSource(source);
    choose({});
  }

  /** Only the newest choice is read, so the server has one table at a time. */
  function choose(changes) {
    const wanted = (reading = { source: reading.source, options: { ...reading.options, ...changes } });
    form.setAttribute("aria-busy", true);
    pending = Promise.resolve(pending).then(async () => {
      if (wanted === reading) wanted.reply = wanted.source ? await read(wanted.source, wanted.options) : undefined;
      if (wanted === reading) show();
    });
  }

  function showSource(source) {
    const isFile = source instanceof File;
    if (text.value !== source) text.value = isFile ? "" : source;
    chosen.textContent = isFile ? source.name : "";
  }

  function show() {
    const { reply } = reading;
    const focused = document.activeElement?.getAttribute("aria-label");
    fill(preview, reply?.columns.length > 0 && previewOf(reading));
    fill(choices, reply && tableChoices(card, reading, choose));
    fill(
      doubt,
      reply?.problem && [h("p", { class: "problem", role: "alert" }, sentence(reply.problem.message)), cures()],
    );
    fill(asked, reply && !reply.problem && givens.fields(reading));
    notes.textContent = reply?.rows ? `${[counted(reply.rows, "row"), ...reply.notes].join("; ")}.` : "";
    user.setAttribute("aria-disabled", !reply || Boolean(reply.problem));
    form.setAttribute("aria-busy", false);
    const again = [...form.elements].find((each) => focused && each.getAttribute("aria-label") === focused);
    if (!element.contains(document.activeElement)) (again ?? asked.querySelector(":invalid") ?? user).focus();
  }

  function cures() {
    const { source, options, reply } = reading;
    const confirm = (words, what) => button(words, () => choose({ confirm: [...(options.confirm ?? []), what] }));
    if (reply.problem.code === "other_counts")
      return [
        reply.instead.map((model) =>
          button(`Read it with ${model}`, () => handOver(model, source), { class: "accent" }),
        ),
        confirm(`It is what ${card.name} takes`, "counts"),
      ];
    if (reply.problem.code !== "several_data_sets" || !reply.group || options.by) return null;
    const apart = button("Keep them apart", () => choose({ by: reply.group }), { class: "accent" });
    return [apart, !options.confirm?.includes("together") && confirm("They are one data set", "together")];
  }

  async function onsubmit(event) {
    event.preventDefault();
    await pending;
    if (!reading.reply || reading.reply.problem || !form.reportValidity()) return;
    use({ ...reading, ...givens.read() });
    element.close();
  }

  const user = h("button", { class: "primary" }, "Use these data");
  const about =
    "Paste cells from a spreadsheet, or choose a CSV or .xlsx file. It replaces the observations, settings, pins and priors.";
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "table-title" }, "Read a table"),
    h("p", { class: "note" }, about),
    text,
    toolbar(
      button("Choose a file…", () => picker.click()),
      chosen,
      picker,
    ),
    preview,
    notes,
    doubt,
    choices,
    asked,
    h(
      "div",
      { class: "toolbar end" },
      button("Cancel", () => element.close()),
      user,
    ),
  );
  const element = h("dialog", { class: "wide", "aria-labelledby": "table-title" }, form);

  /** Empty, or on a reading that is to be settled or changed. */
  function open(earlier = { source: "", options: {} }) {
    reading = earlier;
    givens = tableGivens(card, earlier);
    showSource(reading.source);
    show();
    if (!element.open) element.showModal();
    (form.querySelector(":invalid, [aria-invalid=true]") ?? (reading.source ? user : text)).focus();
  }

  return { element, open };
}

function previewOf({ options, reply }) {
  const uses = new Map([...reply.used].map(([name, column]) => [column, name])).set(options.by, "groups");
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell, i) => h(tag, { class: uses.has(reply.columns[i]) && "used" }, cell)),
    );
  const roles = reply.columns.map((column) => (uses.has(column) ? `as ${uses.get(column)}` : "not used"));
  return h(
    "table",
    { "aria-label": "Preview" },
    h("thead", {}, line("th", reply.columns), line("td", roles)),
    h(
      "tbody",
      {},
      reply.preview.map((cells) => line("td", cells)),
    ),
  );
}
