// What a model must always be given: its settings, or the bounds to search in.
import { field, menu, numberField, toolbar, valueField } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { ownFacts, unsetSettings } from "./facts.js";
import { titled } from "./format.js";
import { FROM_SPACING, isPeriod, withRole } from "./variables.js";

export function givens(session) {
  const settings = withRole(session.card, "setting").map((setting) => {
    const state = (value) => session.believe(setting.name, value === null ? null : { value });
    const control = valueField(setting, setting.name, state, isPeriod(session.card, setting) && FROM_SPACING);
    return { setting, control };
  });
  const domain = session.facts.bounds && boundsFields(session);
  const fields = settings.map(({ setting, control }) => field(titled(setting), control));

  function update() {
    for (const { setting, control } of settings) {
      const belief = session.facts.beliefs.get(setting.name);
      control.show(belief?.value ?? null);
      control.setAttribute(
        "aria-invalid",
        unsetSettings(session).includes(setting) || session.answers.refusal?.culprit === setting.name,
      );
    }
    domain?.update();
  }

  return { element: h("div", { class: "toolbar givens" }, fields, domain?.element), update };
}

function boundsFields(session) {
  let ends = [];
  const { covariates } = withRole(session.wholeCard, "data")[0];
  const anew = (count) => session.replace({ bounds: d3.range(count).map(() => [0, 1]), ...ownFacts() });
  const inputs = menu(
    "Inputs",
    covariates.map((_, d) => [d + 1, String(d + 1)]),
    anew,
  );
  const list = toolbar();

  function move(d, side, end) {
    const { bounds } = session.facts;
    const moved = bounds[d].with(side, end);
    // An end that passes the other takes it along, so that both can be typed in either order.
    if (moved[0] >= moved[1]) moved[1 - side] = end + (side ? -1 : 1) * (bounds[d][1] - bounds[d][0]);
    session.replace({ bounds: bounds.with(d, moved), hidden: null });
  }

  const build = whenChanged((count) => {
    ends = d3
      .range(count)
      .map((d) =>
        ["from", "to"].map((word, side) => numberField(`${covariates[d].name} ${word}`, (end) => move(d, side, end))),
      );
    fill(
      list,
      ends.map(([low, high], d) =>
        h("div", { class: "field short" }, h("span", {}, covariates[d].name), low, "to", high),
      ),
    );
  });

  function update() {
    const { bounds } = session.facts;
    inputs.show(bounds.length);
    build(bounds.length);
    ends.forEach((pair, d) => pair.forEach((end, side) => end.show(bounds[d][side])));
  }

  return { element: [field("inputs", inputs), list], update };
}
