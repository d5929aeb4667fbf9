// A plot as a file that looks the same without this page's styles.
import { pageName, save } from "./export.js";

const [MARGIN, TITLE, SHARPNESS] = [14, 22, 2];
const STYLES = `fill fill-opacity stroke stroke-opacity stroke-width stroke-dasharray stroke-linecap stroke-linejoin
  font-family font-size font-weight text-anchor paint-order visibility`.split(/\s+/);
// What is only there to be pointed at.
const CONTROLS = "title, .reach, .surface, .handles, .readout, .pen";

export function saveSvg(svg, label) {
  const text = new XMLSerializer().serializeToString(standalone(svg, label));
  // XML has no way to write most control characters.
  save(new Blob([text.replace(/[^\t\n\P{Cc}]/gu, "")], { type: "image/svg+xml" }), label, "svg");
}

/** It is painted here, since the page's policy lets no image be loaded from memory. */
export function savePng(svg, label) {
  const picture = standalone(svg, label);
  const canvas = document.createElement("canvas");
  for (const side of ["width", "height"]) canvas[side] = SHARPNESS * picture[side].baseVal.value;
  const context = canvas.getContext("2d");
  context.scale(SHARPNESS, SHARPNESS);
  for (const child of picture.children) paint(context, child);
  canvas.toBlob((blob) => save(blob, label, "png"));
}

function standalone(svg, label) {
  const plot = svg.cloneNode(true);
  for (const [original, copy] of d3.zip([...svg.querySelectorAll("*")], [...plot.querySelectorAll("*")])) {
    const style = getComputedStyle(original);
    for (const name of STYLES) copy.setAttribute(name, style.getPropertyValue(name));
    if (original.matches(CONTROLS) || style.display === "none" || style.visibility === "hidden") copy.remove();
    copy.removeAttribute("style");
  }
  const card = getComputedStyle(svg.closest(".card"));
  const [width, height] = [svg.clientWidth + 2 * MARGIN, svg.clientHeight + 2 * MARGIN + TITLE];
  const picture = d3.create("svg").attr("width", width).attr("height", height).attr("viewBox", [0, 0, width, height]);
  picture.append("rect").attr("width", width).attr("height", height).attr("fill", card.backgroundColor);
  const title = picture
    .append("text")
    .attr("x", MARGIN)
    .attr("y", MARGIN + 8)
    .attr("fill", card.color);
  title
    .attr("font-family", card.fontFamily)
    .attr("font-size", "12px")
    .attr("font-weight", 600)
    .text(`${pageName()}: ${label}`);
  picture
    .append("g")
    .attr("transform", `translate(${MARGIN},${MARGIN + TITLE})`)
    .node()
    .append(...plot.children);
  return picture.node();
}

function paint(context, node) {
  const word = (name) => node.getAttribute(name);
  const size = (name) => parseFloat(node.getAttribute(name)) || 0;
  const shape = new Path2D(word("d") ?? "");
  context.save();
  context.transform(...d3.permute(node.transform.baseVal.consolidate()?.matrix ?? new DOMMatrix(), "abcdef"));
  context.globalAlpha *= Number(word("opacity") ?? 1);
  if (node.matches("rect, svg")) shape.roundRect(...["x", "y", "width", "height", "rx"].map(size));
  if (node.matches("circle")) shape.arc(size("cx"), size("cy"), size("r"), 0, 2 * Math.PI);
  if (node.matches("line")) shape.addPath(new Path2D(`M${["x1", "y1", "x2", "y2"].map(size)}`));
  if (node.matches("svg")) context.clip(shape);
  context.font = `${word("font-weight")} ${word("font-size")} ${word("font-family")}`;
  context.textAlign = word("text-anchor") === "middle" ? "center" : (word("text-anchor") ?? "start");
  Object.assign(context, {
    lineWidth: size("stroke-width"),
    lineCap: word("stroke-linecap") ?? "butt",
    lineJoin: "round",
  });
  context.setLineDash((word("stroke-dasharray")?.match(/[\d.]+/g) ?? []).map(Number));
  const { globalAlpha: alpha } = context;
  for (const way of node.matches("g, svg") ? [] : node.matches("text") ? ["stroke", "fill"] : ["fill", "stroke"]) {
    if ((word(way) ?? "none") === "none") continue;
    Object.assign(context, { [`${way}Style`]: word(way), globalAlpha: alpha * Number(word(`${way}-opacity`) ?? 1) });
    if (node.matches("text"))
      context[`${way}Text`](node.textContent, size("x"), size("y") + size("dy") * size("font-size"));
    else context[way](shape);
  }
  for (const child of node.children) paint(context, child);
  context.restore();
}
