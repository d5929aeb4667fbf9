// Tables that are pasted, dropped or chosen. The server reads them, just as `amortix fit` does.
import { Refusal, request } from "./api.js";
import { button } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { boundsAround } from "./domain.js";
import { readTokens } from "./facts.js";
import { counted, sentence } from "./format.js";
import { tableDialog } from "./table_dialog.js";

const MOST_BYTES = 250_000;

/** It listens to the whole page until `signal` aborts. */
export function tableImport(session, signal) {
  let loaded;
  const notes = h("div", { class: "notices", role: "status" });
  const dialog = tableDialog(session.wholeCard, load);

  /** `source` is a File, or text. Nothing changes unless all of it can be read. */
  async function load(source, options = {}) {
    const { wholeCard: card, facts } = session;
    const file = source instanceof File ? source : new File([source], "table.csv");
    try {
      if (file.size > MOST_BYTES)
        throw new Refusal(413, {
          message: `a table may have ${MOST_BYTES / 1000} kB here; keep only the rows and columns that you need`,
        });
      const body = { name: file.name.slice(-200), content: await base64(file), ...options };
      const reply = await request(`playground/tables/${encodeURIComponent(`${card.name}@${card.version}`)}`, body);
      const { observations, beliefs } = readTokens(card, reply.context);
      const domain = facts.bounds && { bounds: boundsAround(observations), beliefs };
      session.replace({ observations, beliefs: new Map([...facts.beliefs, ...beliefs]), hidden: null, ...domain });
      const said = [
        `Read ${counted(observations.length, "observation")}`,
        ...reply.notes,
        ...(domain ? ["the bounds were set around them"] : []),
      ];
      loaded = { observations, text: `${said.join("; ")}.` };
      dialog.close(source, reply.columns);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      dialog.open(source, sentence(error.message));
    }
  }

  function take(source) {
    dialog.reset();
    load(source);
  }

  const isTyping = ({ target }) => target.closest?.("input, textarea, dialog");
  const contentOf = (transfer) => transfer.getData("text/plain") || transfer.files[0];
  const listen = (kind, listener) => document.addEventListener(kind, listener, { signal });
  listen(
    "paste",
    (event) => !isTyping(event) && contentOf(event.clipboardData) && take(contentOf(event.clipboardData)),
  );
  listen("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  listen("dragleave", () => document.body.classList.remove("dropping"));
  listen("drop", (event) => {
    document.body.classList.remove("dropping");
    const source = event.dataTransfer.files[0] ?? (!isTyping(event) && contentOf(event.dataTransfer));
    if (!source) return;
    event.preventDefault();
    take(source);
  });

  const show = whenChanged((text) =>
    fill(
      notes,
      text &&
        h(
          "p",
          { class: "notice plain" },
          h("span", {}, text),
          button("Change…", () => dialog.open()),
        ),
    ),
  );
  const update = () => show(loaded?.observations === session.facts.observations && loaded.text);
  return { element: dialog.element, notes, open: () => dialog.open(), update };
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
