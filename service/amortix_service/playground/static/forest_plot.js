// One latent for each person of a group, alone and pooled.
import { axis, caption, chart, part, parts, set } from "./chart.js";
import { shortened, titled } from "./format.js";
import { showPerson } from "./group.js";
import { padded } from "./ranges.js";
import { scaleFor, unwarp, warp } from "./variables.js";

const [ROW, LEFT, BOTTOM] = [22, 96, 40];

export function forestPlot(session, chosen) {
  const names = session.facts.group.people.map(({ name }) => name);
  const plot = chart("forest", "Each person, alone and pooled", draw);
  plot.element.style.minHeight = `${ROW * names.length + BOTTOM + 24}px`;

  function draw({ svg, width, height }) {
    const latent = chosen();
    const { people = [], hyper = [] } = session.answers.group ?? {};
    const summaries = (kind) =>
      people.flatMap((person) => (person[kind] ? [[person.name, person[kind].get(latent)]] : []));
    const ends = [...summaries("alone"), ...summaries("pooled")].flatMap(([, { low, high }]) => [low, high]);
    const range = ends.length
      ? padded(
          d3.extent(ends, (end) => warp(latent, end)),
          0.05,
        )
      : [0, 1];
    const x = scaleFor(latent)
      .domain(range.map((end) => unwarp(latent, end)))
      .range([LEFT, width - 12]);
    const y = d3.scalePoint(names, [24, height - BOTTOM]).padding(0.5);
    axis(svg.attr("visibility", ends.length ? null : "hidden"), x, "bottom", height - BOTTOM, {
      grid: height - BOTTOM - 24,
    });
    caption(svg, "across", shortened(titled(latent), 40), width - 12, height - 4, "end");

    const means = hyper.filter((each) => each.latent === latent && each.kind === "mean");
    const at = ({ log, summary }, end) =>
      d3.median([...x.range(), x(log ? Math.exp(summary[end]) : summary[end]) || 0]);
    set(parts(part(svg, "g", "outer band"), "rect", means), {
      x: (mean) => at(mean, "low"),
      width: (mean) => at(mean, "high") - at(mean, "low"),
      y: 24,
      height: height - BOTTOM - 24,
    });
    for (const [kind, shift] of Object.entries({ alone: -3, pooled: 3 })) {
      const stroke = ([name, { low, median, high }]) =>
        `M${x(low)},${y(name) + shift}H${x(high)}M${x(median)},${y(name) + shift - 3}v6`;
      part(svg, "path", kind).attr("d", summaries(kind).map(stroke).join(""));
    }
    const misfits = new Set(people.filter(({ fit }) => !fit.ok).map(({ name }) => name));
    const inSight = names[session.facts.group.inSight];
    set(parts(part(svg, "g", "names"), "text", names), {
      class: (name) => `caption ${name === inSight ? "in-sight" : ""} ${misfits.has(name) ? "misfit" : ""}`,
      x: LEFT - 8,
      y: (name) => y(name) + 4,
      "text-anchor": "end",
    })
      .text((name) => shortened(name, 12))
      .on("click", (_, name) => showPerson(session, names.indexOf(name)));
  }

  return plot;
}
