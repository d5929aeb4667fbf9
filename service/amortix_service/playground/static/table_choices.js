// The menus that say how a table is read.
import { asOptions, field, menu } from "./controls.js";
import { covariatesOf, withRole } from "./variables.js";

const READINGS = [
  ["time_unit", "Unit of the times", asOptions(["seconds", "minutes", "hours", "days", "weeks", "months", "years"])],
  ["layout", "Laid out in", asOptions(["columns", "rows"])],
  ["decimal", "Decimal mark", Object.entries({ point: "1.5", comma: "1,5" })],
  ["dates", "Dates", Object.entries({ dmy: "day first", mdy: "month first", ymd: "year first" })],
  ["encoding", "File encoding", Object.entries({ cp1252: "Western Windows", "utf-16": "UTF-16" })],
];
// The option that settles each kind of doubt.
const CURES = new Map([
  ["unclear_unit", "time_unit"],
  ["ambiguous_numbers", "decimal"],
  ["ambiguous_dates", "dates"],
  ["wrong_encoding", "encoding"],
]);
// Another sheet or layout has other columns.
const NO_COLUMNS = { x: undefined, y: undefined, by: undefined, confirm: undefined, time_unit: undefined };

/** `choose` is called with the options that change. */
export function tableChoices(card, { source, options, reply }, choose) {
  const data = withRole(card, "data");
  const axes = { x: covariatesOf(card), y: data };
  const picked = [...(options.x ?? []), ...(options.y ?? [])].map((pair) => pair.split(/=(.*)/s));
  const columns = new Map([...reply.used, ...picked]);

  function labelledMenu(label, choices, now, change, isDoubted = false) {
    const control = menu(label, choices, change);
    control.show(now);
    control.setAttribute("aria-invalid", isDoubted);
    return field(label, control);
  }

  /** What was matched by itself stays as it is shown, unless its column is now taken. */
  function pick(name, column) {
    const all = new Map([...columns].filter(([, other]) => other !== column)).set(name, column);
    const pairs = (declared) =>
      declared.flatMap((each) => (all.get(each.name) ? `${each.name}=${all.get(each.name)}` : []));
    const isTime = axes.x.some((each) => each.name === name);
    choose({ x: pairs(axes.x), y: pairs(axes.y), confirm: undefined, ...(isTime && { time_unit: undefined }) });
  }

  const names = (none) => [[undefined, none], ...asOptions(reply.columns)];
  const columnMenu = ({ name, optional, role }) => {
    const isNeeded = !optional && !(role && data.length > 1);
    const isDoubted = isNeeded && !columns.has(name) && reply.problem?.code === "unclear_columns";
    const choices = names(isNeeded ? "choose…" : "none");
    return labelledMenu(`Column for ${name}`, choices, columns.get(name), (column) => pick(name, column), isDoubted);
  };
  const readingMenu = ([name, label, choices]) => {
    const change = (value) => choose({ ...(name === "layout" && NO_COLUMNS), [name]: value });
    const isDoubted = CURES.get(reply.problem?.code) === name;
    const isOfUse = { encoding: source instanceof File, time_unit: isDoubted || Boolean(options[name]) }[name] ?? true;
    return isOfUse && labelledMenu(label, [[undefined, "automatic"], ...choices], options[name], change, isDoubted);
  };
  return [
    reply.sheets.length > 1 &&
      labelledMenu("Sheet", asOptions(reply.sheets), reply.sheets[0], (sheet) => choose({ ...NO_COLUMNS, sheet })),
    reply.columns.length > 0 && [
      [...axes.x, ...axes.y].map(columnMenu),
      labelledMenu("Column of groups", names("none"), options.by, (by) => choose({ by })),
    ],
    READINGS.map(readingMenu),
  ];
}
