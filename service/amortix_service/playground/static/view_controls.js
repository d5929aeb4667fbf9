// The switches that choose what is in sight: the variable, the axis, the slice and the layers.
import { choice, field, placeField, segments, slider, toggle, toolbar } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { valueText } from "./format.js";
import { isLogShown } from "./value_axis.js";
import { withRole } from "./variables.js";
import { boundsOf, canMap, hasCurves, plotKind, secondAxis } from "./view.js";

/** `element` goes above the plot, and `slices` below it. */
export function viewControls(session) {
  const data = withRole(session.card, "data");
  const variables = choice(
    "Variable",
    data.map((each) => [each, each.name]),
    (variable) => session.look({ variable, log: null }),
  );
  const switchFor = (label, name) => toggle(label, name, (on) => session.look({ [name]: on }));
  const curves = switchFor("Joint curves", "curves");
  const log = switchFor("Log axis", "log");
  const whole = toggle("Whole range", "whole", (on) => session.look({ whole: on, ranges: [] }));
  const shape = segments(
    "Plot",
    [
      [true, "Map"],
      [false, "Slice"],
    ],
    (map) => session.look({ map }),
  );
  const slices = h("div", { class: "toolbar slices" });
  let showSlices;

  const build = whenChanged((variable, inputs, kind, axis) => {
    const covariates = variable.covariates.slice(0, inputs);
    const focused = slices.contains(document.activeElement) && document.activeElement.textContent;
    const axes = choice(
      "Across",
      covariates.map(({ name }, d) => [d, name]),
      (chosen) => session.look({ axis: chosen }),
    );
    const held = d3
      .range(covariates.length)
      .filter((d) => d !== axis && !(kind === "map" && d === secondAxis(session.view)));
    const range = (d) => d3.scaleLinear(session.view.ranges[d]);
    const hold = (d, at) => session.look({ slice: session.view.slice.with(d, at) });
    const sliders = held.map((d) =>
      covariates[d].labels
        ? placeField(covariates[d], `at ${covariates[d].name}`, (at) => hold(d, at))
        : slider(covariates[d].name, (share) => hold(d, range(d)(share))),
    );
    const figures = held.map(() => h("span", { class: "figure" }));
    const holds = held.map((d, i) => field(`at ${covariates[d].name}`, sliders[i], figures[i]));
    fill(
      slices,
      covariates.length > 1 && [
        canMap(session) && shape,
        h("div", { class: "field" }, h("span", {}, "across"), axes),
        holds,
      ],
    );
    [...slices.querySelectorAll("button, select")].find(({ textContent }) => textContent === focused)?.focus();
    axes.show(axis);
    showSlices = ({ slice }) =>
      held.forEach((d, i) => {
        sliders[i].show(covariates[d].labels ? slice[d] : range(d).invert(slice[d]));
        figures[i].textContent = covariates[d].labels ? "" : valueText(slice[d]);
      });
  });

  function update() {
    const { view } = session;
    const kind = plotKind(session);
    const isPart = (range, d) => String(range) !== String(boundsOf(session, d));
    variables.show(view.variable);
    shape.show(view.map);
    curves.show(view.curves);
    log.show(isLogShown(view));
    whole.show(view.whole);
    curves.hidden = !hasCurves(session);
    log.hidden = kind === "map" || view.variable.scale !== "log";
    whole.hidden = kind === "values";
    whole.classList.toggle("unseen", !(view.whole || view.ranges.some(isPart)));
    build(view.variable, view.ranges.length, kind, view.axis);
    showSlices(view);
  }

  return {
    variables: data.length > 1 && variables,
    element: toolbar(curves, log, whole),
    slices,
    update,
  };
}
