// A card with one table of results, and the buttons that take it away.
import { referenceOf, Refusal } from "./api.js";
import { button, panel, toolbar } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { asCsv, asCells, copy, save } from "./export.js";
import { counted, number, sentence } from "./format.js";
import { orToast, toast } from "./toast.js";

/** `kind` is one of those in results.js, and `control` goes above its table. */
export function resultPanel(session, kind, control) {
  const name = kind.title.toLowerCase();
  const box = h("div", { class: "scrolls results", tabindex: 0 });

  const exporting = (words, make, send) =>
    button(
      words,
      orToast("Nothing was exported", async () => send(await make(session))),
    );
  const withModel = async () => {
    const { columns, rows } = await kind.table(session);
    const model = referenceOf(session.card);
    return { columns: [...columns, "model"], rows: rows.map((row) => [...row, model]) };
  };
  const draw = () => {
    toast("Drawing…");
    return kind.draws(session);
  };
  const saveDraws = (table) => {
    save(asCsv(table), `${name} draws`, "csv");
    toast(`Saved ${counted(table.rows.length, "joint draw")} of ${counted(table.columns.length, "value")}.`);
  };
  const actions = [
    exporting("Copy", withModel, (table) => copy(asCells(table), "The table is copied; paste it into a spreadsheet.")),
    exporting("CSV", withModel, (table) => save(asCsv(table), name, "csv")),
    exporting("Draws", draw, saveDraws),
  ];

  const show = whenChanged((table) =>
    fill(box, table instanceof Refusal ? h("p", { class: "empty" }, sentence(table.message)) : table && grid(table)),
  );
  const element = panel(
    `result-panel ${name}-panel`,
    kind.title,
    [toolbar(h("h2", {}, kind.title), control), toolbar(actions)],
    box,
  );
  return { element, update: () => show(kind.shows(session.answers)) };
}

function grid({ columns, rows, trailing }) {
  const shown = (cells) => cells.slice(0, cells.length - trailing);
  const [first, sd] = ["mean", "sd"].map((name) => columns.lastIndexOf(name));
  // Places are shown as they are, and figures with the digits that their spread calls for.
  const text = (cell, c, row) =>
    typeof cell !== "number"
      ? cell
      : number(cell, Math.min(Math.abs(cell) / (c < first ? 1e7 : 100), row[sd] / 10 || Infinity));
  const line = (row) =>
    h(
      "tr",
      {},
      shown(row).map((cell, c) => h("td", {}, text(cell, c, row))),
    );
  const head = h(
    "tr",
    {},
    shown(columns).map((name) => h("th", { scope: "col", title: name }, name)),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}
