// The handles under a marginal: the two ends of a prior's 95% interval and the bar between them, or a pin.
import { dragIn, part, set } from "./chart.js";
import { rounded, valueText } from "./format.js";
import { FLAT, towards } from "./intervals.js";
import { ARROWS } from "./points.js";
import { clamp } from "./ranges.js";
import { isCount, legal, placeOf, valueAt } from "./variables.js";

/** Which ends of the interval each handle moves. */
const MOVES = new Map([
  ["bar", [1, 1]],
  ["low", [1, 0]],
  ["high", [0, 1]],
]);
const NAMES = new Map([
  ["bar", "prior's centre"],
  ["low", "prior's lower end"],
  ["high", "prior's upper end"],
  ["pin", "known value"],
]);

export function intervalBelief(latent, places) {
  const resolution = (place) =>
    Math.abs(valueAt(latent, place + Math.min(place, 1 - place, 0.2) / 200) - valueAt(latent, place));
  return { prior: { interval: places.map((place) => rounded(valueAt(latent, place), resolution(place))) } };
}

function pinBelief(latent, place) {
  const at = clamp(place, [0, 1]);
  return { value: legal(latent, valueAt(latent, at), valueAt(latent, at + 0.002) - valueAt(latent, at)) };
}

/** Gives a function that draws those of a latent, whose bounds are in sight along the scale `x`, at the height `y`. */
export function beliefHandles(svg, session) {
  let x, latent;
  const belief = () => session.facts.beliefs.get(latent.name);
  const place = (value) => clamp(placeOf(latent, value) || 0, [0, 1]);
  const places = (kind) => (kind === "pin" ? [place(belief().value)] : (belief()?.prior.interval?.map(place) ?? FLAT));

  function move(kind, from, by) {
    if (kind === "pin") return session.believe(latent.name, pinBelief(latent, from[0] + by));
    const to = towards(
      from,
      from.map((end, side) => end + by * MOVES.get(kind)[side]),
      session.card.limits.max_prior_strength,
    );
    if (to) session.believe(latent.name, intervalBelief(latent, to));
  }

  const drag = dragIn(svg, session)
    .subject((event, kind) => ({ x: event.x, y: event.y, from: places(kind) }))
    .on("start", function () {
      this.focus({ preventScroll: true });
    })
    .on("drag", (event, kind) =>
      move(kind, event.subject.from, (event.x - event.subject.x) / (x.range()[1] - x.range()[0])),
    );

  function press(event, kind) {
    if (!ARROWS.has(event.key)) return;
    event.preventDefault();
    const [right, down] = ARROWS.get(event.key);
    const from = places(kind);
    const nextCount = kind === "pin" && isCount(latent) ? Math.abs(place(belief().value + right - down) - from[0]) : 0;
    move(kind, from, (right - down) * Math.max(event.shiftKey ? 0.1 : 0.02, nextCount));
  }

  function enter(selection) {
    const handle = selection.append("g").call(drag).on("keydown", press);
    set(handle, {
      class: (kind) => `handle ${kind}`,
      role: "slider",
      tabindex: 0,
      "aria-label": (kind) => `${latent.name}: ${NAMES.get(kind)}`,
    });
    handle.append("rect").attr("class", "reach");
    handle.append("rect").attr("class", "grip");
    return handle;
  }

  return (shown, scale, y, takesPrior) => {
    latent = shown;
    x = scale;
    const isPinned = "value" in (belief() ?? {});
    const kinds = isPinned ? ["pin"] : takesPrior ? ["low", "bar", "high"] : [];
    const ends = (kind) => places(kind).filter((_, side) => kind === "pin" || MOVES.get(kind)[side]);
    const pixels = (kind) => d3.extent(ends(kind), (each) => x(valueAt(latent, each)));
    const value = (kind) => valueAt(latent, d3.mean(ends(kind)));
    const layer = part(svg, "g", belief() ? "handles stated" : "handles");
    const handle = layer.selectChildren().data(kinds, String).join(enter);
    set(handle, {
      "aria-valuenow": value,
      "aria-valuetext": (kind) => valueText(value(kind)),
      "aria-valuemin": latent.bounds[0],
      "aria-valuemax": latent.bounds[1],
    });
    // An end's reach lies outward, so that the bar of a narrow prior can still be taken.
    const box = (selection, [before, after], height) =>
      set(selection, {
        x: (kind) => pixels(kind)[0] - before(kind),
        width: (kind) => Math.max(pixels(kind)[1] - pixels(kind)[0] + before(kind) + after(kind), 0),
        y: (kind) => y - height(kind) / 2,
        height,
      });
    const grip = (kind) => (kind === "bar" ? -5 : 6);
    const reach = (outward) => (kind) => (kind === outward || kind === "pin" ? 18 : kind === "bar" ? -3 : 3);
    box(handle.select(".reach"), [reach("low"), reach("high")], () => 30);
    box(handle.select(".grip"), [grip, grip], (kind) => (kind === "bar" ? 4 : 12)).attr("rx", (kind) =>
      kind === "bar" ? 0 : 6,
    );
  };
}
