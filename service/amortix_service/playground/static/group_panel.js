// The group's card: who is in sight, how each latent is pooled, and each person alone and pooled.
import { choice, field, menu, panel, toolbar } from "./controls.js";
import { h, whenChanged } from "./dom.js";
import { forestPlot } from "./forest_plot.js";
import { counted } from "./format.js";
import { showPerson } from "./group.js";
import { resultPanel } from "./result_panel.js";
import { GROUP } from "./results.js";
import { numericLatents } from "./variables.js";

const WAYS = [
  ["varies", "varies over the group"],
  ["shared", "is the same for all"],
  ["separate", "is not pooled"],
];

export function groupPanel(session) {
  const { column, people, usual } = session.facts.group;
  const latents = numericLatents(session.card);
  let latent = latents.find(({ name }) => usual.has(name)) ?? latents[0];
  const person = menu(
    "In sight",
    people.map(({ name }, i) => [i, name]),
    (i) => showPerson(session, i),
  );
  const compared = choice(
    "Latent to compare",
    latents.map((each) => [each, each.name]),
    (chosen) => {
      latent = chosen;
      update();
    },
  );

  function pool(chosen) {
    const across = new Map(session.facts.group.across);
    if (chosen === "separate") across.delete(latent.name);
    else across.set(latent.name, { ...usual.get(latent.name), ...(chosen === "shared" && { sd: 0 }) });
    session.edit({ group: { ...session.facts.group, across } });
  }

  const way = menu("Pooling", WAYS, pool);
  const plot = latent && forestPlot(session, () => latent);
  const table = latent && resultPanel(session, GROUP);
  const about = h(
    "p",
    { class: "note" },
    "Medians and 90% intervals: grey alone, blue pooled. The band is the group's mean.",
  );
  const element = panel(
    "people-panel",
    "People",
    [h("h2", {}, `${counted(people.length, "data set")} by ${column}`), field("Below, not pooled", person)],
    plot && [toolbar(compared, way), about, h("div", { class: "scrolls forest-box" }, plot.element)],
  );
  const redraw = whenChanged(() => plot.redraw());

  function update() {
    const { across, inSight } = session.facts.group;
    person.show(inSight);
    if (!latent) return;
    const pooled = across.get(latent.name);
    compared.show(latent);
    way.show(!pooled ? "separate" : pooled.sd === 0 ? "shared" : "varies");
    way.disabled = !usual.has(latent.name);
    redraw(session.answers.group, latent, inSight);
    table.update();
  }

  return { element: [element, table?.element], update };
}
