// The current request, to copy.
import { button, panel, segments, toolbar } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { copy } from "./export.js";
import { asCurl, asPython } from "./snippets.js";

// Only for colour: strings in double quotes, numbers and comments.
const PIECES = /("(?:[^"\\\n]|\\.)*"|(?<![\w.:@/-])-?\d[\d.]*(?:e[+-]?\d+)?|# .*)/;
// More than this is slow to colour.
const LONGEST_COLOURED = 20_000;
let write = asPython;

export function codePanel(session) {
  const code = h("code");
  const choose = (chosen) => {
    write = chosen;
    update();
  };
  const languages = segments(
    "Language",
    [
      [asPython, "Python"],
      [asCurl, "curl"],
    ],
    choose,
  );
  const copier = button("Copy", () => copy(code.textContent, "The code is copied."));
  const kind = (piece) => ({ '"': "string", "#": "comment" })[piece[0]] ?? "numeral";
  const show = whenChanged(() => {
    languages.show(write);
    const text = write(session);
    const pieces = text.length > LONGEST_COLOURED ? [text] : text.split(PIECES);
    fill(
      code,
      pieces.map((piece, i) => (i % 2 ? h("span", { class: kind(piece) }, piece) : piece)),
    );
  });

  function update() {
    if (!session.dragging) show(session.facts, session.view, write);
  }

  const element = panel(
    "code-panel",
    "This request",
    [h("h2", {}, "This request"), toolbar(languages, copier)],
    h("pre", { tabindex: 0 }, code),
  );
  return { element, update };
}
