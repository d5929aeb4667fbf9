// Asks for an API key.
import { hasKey, setKey } from "./api.js";
import { button, toolbar } from "./controls.js";
import { h } from "./dom.js";

/** `done` is called once the key has changed. */
export function keyForm(wasRefused, done) {
  const rules = {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A key is printable ASCII, without spaces.",
  };
  const input = h("input", { ...rules, autocomplete: "off", "aria-label": "API key" });
  const use = (key) => {
    setKey(key);
    done();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    use(input.value.trim());
  };
  requestAnimationFrame(() => input.focus());
  return h(
    "form",
    { class: "card key-form", onsubmit },
    h("h1", {}, "This server needs an API key"),
    h("p", {}, "Ask whoever runs it for one. It is kept in this tab only, and sent only to this server."),
    wasRefused && hasKey() && h("p", { class: "problem", role: "alert" }, "The server does not know that key."),
    toolbar(input, h("button", { class: "primary" }, "Use this key")),
    hasKey() && !wasRefused && button("Forget the present key", () => use("")),
  );
}
