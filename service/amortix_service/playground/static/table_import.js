// Tables that are pasted, dropped or chosen. The server reads them, just as `amortix fit` does.
import { modelHash, referenceOf, Refusal, request } from "./api.js";
import { hasDomain } from "./domain.js";
import { counted } from "./format.js";
import { groupFacts } from "./group.js";
import { tableDialog } from "./table_dialog.js";
import { neededSettings } from "./variables.js";

const MOST_BYTES = 250_000;
const CONFIRMED = { counts: "you confirmed what is counted", together: "you confirmed that it is one data set" };
// A table on its way to another model's page.
let handedOver;

/** It listens to the whole page until `signal` aborts. */
export function tableImport(session, signal) {
  const card = session.wholeCard;
  const dialog = tableDialog(card, {
    read: (source, options) => read(card, source, options),
    use: (reading) => session.replace(factsOf(card, reading)),
    handOver(model, source) {
      handedOver = source;
      location.hash = modelHash(model);
    },
  });

  /** Only a table that leaves nothing to assume or to ask is used at once. */
  async function take(source) {
    document.querySelector("dialog.measurement")?.close();
    const reading = { source, options: {}, reply: await read(card, source, {}) };
    const { problem, notes, used } = reading.reply;
    const lacksSettings = neededSettings(card).some(({ name }) => !used.has(name));
    if (signal.aborted) return;
    if (problem || notes.length || lacksSettings || hasDomain(card) || dialog.element.open) dialog.open(reading);
    else session.replace(factsOf(card, reading));
  }

  /** Text for a field is left to it, unless that is several cells. */
  function tableIn({ target }, transfer) {
    const text = transfer.getData("text/plain");
    if (target.closest?.("textarea") && text) return null;
    if (!target.closest?.("input:not([type])")) return text.trim() ? text : transfer.files[0];
    return /[\t\n\r]/.test(text.trim()) ? text : !text && transfer.files[0];
  }

  function offer(event, source) {
    if (!source) return;
    event.preventDefault();
    take(source);
  }

  const listen = (kind, listener) => document.addEventListener(kind, listener, { signal });
  listen("paste", (event) => offer(event, tableIn(event, event.clipboardData)));
  listen("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  listen("dragleave", () => document.body.classList.remove("dropping"));
  listen("drop", (event) => {
    document.body.classList.remove("dropping");
    offer(event, event.dataTransfer.files[0] ?? tableIn(event, event.dataTransfer));
  });
  if (handedOver) take(handedOver);
  handedOver = null;
  return dialog;
}

/** `source` is a File, or text. What cannot be read at all has a `problem` like any other. */
async function read(card, source, options) {
  const file = source instanceof File ? source : new File([source], "table.csv");
  try {
    if (file.size > MOST_BYTES) {
      const message = `a table may have ${MOST_BYTES / 1000} kB here; keep only the rows and columns that you need`;
      throw new Refusal(413, { message });
    }
    const body = { name: file.name.slice(-200), content: await base64(file), ...options };
    const reply = await request(`playground/tables/${encodeURIComponent(referenceOf(card))}`, body);
    return { ...reply, used: new Map(Object.entries(reply.used)) };
  } catch (problem) {
    if (!(problem instanceof Refusal)) throw problem;
    return { problem, sheets: [], columns: [], preview: [], used: new Map(), notes: [], data_sets: [] };
  }
}

/** `only` is the one data set that was chosen, `settings` are those that were typed, and `domain` the bounds and goal. */
function factsOf(card, reading) {
  const { source, options, reply, only, settings = [], domain } = reading;
  const sets = reply.data_sets.filter(({ name }) => only === undefined || name === only);
  const groups = only === undefined ? counted(sets.length, "data set") : `only '${only}'`;
  const used = [...reply.used].map(([name, column]) => `${name} from '${column}'`).join(", ");
  const text = [
    `Your table${source instanceof File ? ` ${source.name}` : ""}, of ${counted(reply.rows, "row")}: ${used}`,
    options.sheet && `the sheet '${options.sheet}'`,
    options.by && `${groups} in '${options.by}'`,
    ...reply.notes.filter((note) => !note.startsWith("took ")),
    ...(options.confirm ?? []).map((what) => CONFIRMED[what]),
  ];
  const origin = { text: `${text.filter(Boolean).join("; ")}.`, reading };
  const pooling = { column: options.by, across: domain ? {} : reply.across };
  const shared = settings.filter(([, value]) => value !== null).map(([name, value]) => [name, { value }]);
  return { ...groupFacts(card, sets, shared, pooling, origin), ...domain };
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve(
        reader.result
          .split(";base64,")
          .at(-1)
          .replace(/^data:$/, ""),
      );
    reader.onerror = () => reject(new Refusal(0, { message: `${file.name} cannot be opened` }));
    reader.readAsDataURL(file);
  });
}
