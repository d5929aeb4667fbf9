// Observations that can be added, moved and removed, by pointer, touch or keyboard, on any plot.
import { dots, dragIn, part, set } from "./chart.js";
import { placeText, valueText } from "./format.js";
import { hiddenHere } from "./hidden.js";
import { addMeasurement } from "./measurement_form.js";

export const ARROWS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);
// More are drawn as one path, but for those that are marked.
export const MOST_MOVABLE = 400;
const DOUBLE_CLICK_MILLISECONDS = 450;

/**
 * Gives a function that draws the observations by a `mapping`, which has the plot's `x` and `y` scales,
 * `locate(observation)` for its pixel, `read(pixel, observation?)` for {x, value}, and maybe `opacity(observation)`.
 */
export function points(svg, session) {
  let mapping, drawn, shown, current, lastClick;
  let refocus = false;
  const inside = (pixel) => [mapping.x, mapping.y].map((scale, d) => d3.median([...scale.range(), pixel[d]]));
  const isMovable = () => !hiddenHere(session);

  function add(event) {
    const { x, value } = mapping.read(inside(d3.pointer(event, svg.node())));
    current = addMeasurement(session, x, value)?.id;
  }

  /** Points' reaches overlap, and a finger is wide, so the one that was hit may not be the one that was meant. */
  function nearest(event) {
    const pixelOf = (each) => inside(mapping.locate(each));
    const each = d3.least(shown, (other) => Math.hypot(pixelOf(other)[0] - event.x, pixelOf(other)[1] - event.y));
    const [x, y] = pixelOf(each);
    return { id: each.id, x, y, each };
  }

  /** An outcome of NaN stays one. */
  const readAt = (pixel, each) => ({
    ...mapping.read(inside(pixel), each),
    ...(each.value === null && { value: null }),
  });

  const focus = () =>
    svg
      .selectAll(".point")
      .filter(({ id }) => id === current)
      .node()
      ?.focus({ preventScroll: true });

  const drag = dragIn(svg, session)
    .subject(nearest)
    .on("start", ({ subject }) => {
      current = subject.id;
      focus();
    })
    .on("drag", ({ subject, x, y }) => {
      subject.moved ||= Math.hypot(x - subject.x, y - subject.y) > 2;
      if (subject.moved && isMovable()) session.change(subject.id, readAt([x, y], subject.each));
    })
    .on("end", ({ subject }) => {
      const again = lastClick?.id === subject.id && performance.now() - lastClick.time < DOUBLE_CLICK_MILLISECONDS;
      lastClick = subject.moved ? null : { id: subject.id, time: performance.now() };
      if (again && !subject.moved) session.remove(subject.id);
    });

  function press(event, { id }) {
    const each = session.facts.observations.find((other) => other.id === id);
    const neighbour = (step) => shown.at((shown.findIndex((other) => other.id === id) + step) % shown.length).id;
    if (!each) return;
    if (ARROWS.has(event.key)) {
      if (isMovable()) nudge(each, ARROWS.get(event.key), event.shiftKey ? 20 : 4);
    } else if (["Delete", "Backspace"].includes(event.key)) {
      current = neighbour(1);
      refocus = true;
      session.remove(id);
    } else if (["PageDown", "PageUp"].includes(event.key)) {
      current = neighbour(event.key === "PageDown" ? 1 : -1);
      refocus = true;
      draw(drawn, mapping);
    } else return;
    event.preventDefault();
  }

  /** As far as it takes to reach the next count, label or fixed place. */
  function nudge(each, direction, step) {
    const from = mapping.locate(each);
    const at = (distance) =>
      readAt(
        from.map((pixel, d) => pixel + distance * direction[d]),
        each,
      );
    const start = at(0);
    for (let distance = step; distance < 1000; distance += step) {
      const { x, value } = at(distance);
      const moved = {
        x: x.map((to, d) => (to === start.x[d] ? each.x[d] : to)),
        value: value === start.value ? each.value : value,
      };
      if (moved.value !== each.value || moved.x.some((to, d) => to !== each.x[d]))
        return session.change(each.id, moved);
    }
  }

  function enter(selection) {
    const point = selection.append("g").attr("role", "button").call(drag).on("keydown", press);
    point.append("circle").attr("class", "reach").attr("r", 14);
    point.append("circle").attr("class", "dot");
    point.append("title");
    return point;
  }

  function draw(all, given) {
    const { refusal, verdict } = session.answers;
    const markOf = ({ id }) => (id === refusal?.culprit ? "refused" : verdict?.odd.has(id) ? "odd" : "");
    const isCrowd = all.length > MOST_MOVABLE;
    const observations = isCrowd ? all.filter(markOf) : all;
    mapping = given;
    drawn = all;
    shown = d3.sort(observations, (each) => given.locate(each)[0]);
    const [[left, right], [top, bottom]] = [mapping.x, mapping.y].map((scale) => d3.extent(scale.range()));
    const box = { x: left, y: top, width: Math.max(right - left, 0), height: Math.max(bottom - top, 0) };
    set(part(svg, "rect", "surface"), box).on("click", add);
    for (const kind of ["far", "near"]) {
      const crowd = isCrowd ? all.filter((each) => (mapping.opacity?.(each) < 0.5 ? "far" : "near") === kind) : [];
      part(svg, "path", `${kind} crowd`).attr("d", dots(crowd.map((each) => inside(mapping.locate(each)))) || null);
    }
    if (!shown.some(({ id }) => id === current)) current = shown[0]?.id;
    const { variable } = session.view;
    const text = ({ x, value }) =>
      `${variable.name} ${valueText(value)}${x.length ? ` at ${placeText(variable, x)}` : ""}`;
    const point = part(svg, "g", "points")
      .selectChildren()
      .data(observations, ({ id }) => id)
      .join(enter);
    set(point, {
      class: (each) => `point ${markOf(each)} ${each.value === null ? "valueless" : ""}`,
      transform: (each) => `translate(${inside(mapping.locate(each).map((pixel) => pixel || 0))})`,
      opacity: (each) => (markOf(each) ? null : mapping.opacity?.(each)),
      tabindex: ({ id }) => (id === current ? 0 : -1),
    });
    point.select(".dot").attr("r", observations.length > 60 ? 3 : 5);
    point.select("title").text(text);
    if (refocus) focus();
    refocus = false;
  }

  return draw;
}
