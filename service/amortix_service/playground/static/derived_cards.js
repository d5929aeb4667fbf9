// The form for a derived quantity, and a card for each.
import { axis, chart, clipped } from "./chart.js";
import { button, panel } from "./controls.js";
import { drawDensity, tallest } from "./density_plot.js";
import { derivedIn, faultOf, stillDerived } from "./derived.js";
import { fill, h, whenChanged } from "./dom.js";
import { figures } from "./figures.js";
import { percent, sentence } from "./format.js";
import { padded } from "./ranges.js";
import { smoothed } from "./smoothing.js";
import { numericLatents } from "./variables.js";

/** `form` goes with the latents' heading, and `element` after their cards. */
export function derivedCards(session) {
  let cards = [];
  const texts = () => stillDerived(session.card, session.facts.derived);
  const [first, second] = numericLatents(session.card).map(({ name }) => name);
  const input = h("input", {
    "aria-label": "Derived quantity",
    placeholder: second ? `ratio = ${first} / ${second}` : `twice = 2 * ${first}`,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    required: true,
    oninput: () => input.setCustomValidity(""),
  });
  input.revert = () => {
    const wasTyped = input.value !== "";
    input.value = "";
    return wasTyped;
  };

  function onsubmit(event) {
    event.preventDefault();
    const derived = [...texts(), input.value];
    const fault = faultOf(session.card, derived);
    input.setCustomValidity(fault && sentence(fault));
    if (!input.reportValidity()) return;
    input.value = "";
    session.edit({ derived });
  }

  const element = h("div", { class: "derived" });
  const build = whenChanged(() => {
    const remove = ({ text }) => session.edit({ derived: texts().filter((other) => other !== text) });
    cards = derivedIn(session).map((quantity) => derivedCard(session, quantity, remove));
    fill(
      element,
      cards.map((card) => card.element),
    );
  });

  function update() {
    build(session.facts.derived);
    cards.forEach((card) => card.show(session.answers.derived, session.answers.refusal));
  }

  const form = first && h("form", { class: "toolbar derive", onsubmit }, input, h("button", {}, "Derive"));
  return { form, element, update };
}

function derivedCard(session, quantity, remove) {
  const { name, description } = quantity;
  const answer = () => (session.answers.refusal ? undefined : session.answers.derived?.get(name));
  const isYesOrNo = (draws) => /[<>]/.test(description) && draws.every((value) => value === 0 || value === 1);
  const estimate = h("p", { class: "estimate" });
  const plot = chart("density", `The posterior of ${name}`, ({ svg, width, height }) => {
    const { draws = [], low = 0, high = 0 } = answer() ?? {};
    const range = padded([low, high], 0.5);
    const density = high > low && !isYesOrNo(draws) ? smoothed(quantity, draws, range) : [];
    const x = d3.scaleLinear(range, [10, width - 10]);
    const y = d3.scaleLinear([0, tallest(density)], [height - 30, 6]);
    axis(svg.attr("visibility", density.length ? null : "hidden"), x, "bottom", height - 23, { spacing: 60 });
    drawDensity(clipped(svg, x, y), quantity, x, y, density);
  });
  const show = whenChanged(() => {
    const { fault, draws, mean } = answer() ?? {};
    const chance = draws && isYesOrNo(draws) && ["probability ", h("strong", {}, percent(mean))];
    fill(estimate, fault ? h("span", { class: "problem" }, sentence(fault)) : chance || figures(quantity, answer()));
    plot.redraw();
  });
  const cross = button("×", () => remove(quantity), { class: "quiet", "aria-label": `Remove ${name}` });
  const element = panel(
    "latent",
    name,
    [h("h3", { title: name }, name), cross],
    h("p", { class: "note about", title: description }, description),
    h("div", { class: "estimates" }, estimate),
    plot.element,
  );
  return { element, show };
}
