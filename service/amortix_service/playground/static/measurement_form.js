// Adds a measurement. What was not given is asked for, since a prediction entered as data would confirm itself.
import { button, field, formField } from "./controls.js";
import { h } from "./dom.js";
import { measurement, outputsInSight } from "./facts.js";
import { titled } from "./format.js";
import { hiddenHere, measure } from "./hidden.js";
import { labelled, positioned } from "./variables.js";

/** `value` is of the variable in sight, if the user gave it. Gives the new observation, unless a form must open. */
export function addMeasurement(session, x, value) {
  if (hiddenHere(session)) return measure(session, x);
  const outputs = outputsInSight(session);
  if (value !== undefined && outputs.length === 1) return session.add(measurement(outputs, x, [value]));
  openForm(session, outputs, x, value);
}

function openForm(session, outputs, x, value) {
  const { variable } = session.view;
  const places = labelled(variable, x).map((at, d) =>
    formField(variable.covariates[d], variable.covariates[d].name, at),
  );
  const values = outputs.map((each) =>
    formField(each, each.name, each.name === variable.name ? value : undefined, each.nan_is_outcome && "no value"),
  );
  const read = (fields) => fields.map((each) => each.read());
  const onsubmit = (event) => {
    event.preventDefault();
    session.add(measurement(outputs, positioned(variable, read(places)), read(values)));
    element.close();
  };
  const lacking = outputs.some((each) => each.nan_is_outcome) && " Leave a value empty if there was none.";
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, "What did you measure?"),
    h("p", { class: "note" }, "Only a real measurement tells the model anything.", lacking),
    h(
      "div",
      { class: "options" },
      places.map((each, d) => field(titled(variable.covariates[d]), each)),
      values.map((each, i) => field(titled(outputs[i]), each)),
    ),
    h(
      "div",
      { class: "toolbar end" },
      button("Cancel", () => element.close()),
      h("button", { class: "primary" }, "Add it"),
    ),
  );
  const element = h(
    "dialog",
    { class: "measurement", "aria-label": "A measurement", onclose: () => element.remove() },
    form,
  );
  document.querySelector(".model-page").append(element);
  element.showModal();
  values.find((each) => !each.value)?.focus();
}
