// Numbers and names for people to read.

/** With digits enough to tell apart numbers that are `resolution` apart. */
export function number(value, resolution = Math.abs(value) / 100) {
  if (Math.abs(value) <= resolution / 100) return "0";
  const size = Math.abs(value);
  const needed = Math.floor(Math.log10(size)) - Math.floor(Math.log10(resolution || size / 100)) + 1;
  const digits = Math.min(Math.max(needed, 2), 12);
  return d3.format(size < 1e-4 || size >= 1e9 ? `.${digits - 1}~e` : `${size >= 1e4 ? "," : ""}.${digits}~r`)(value);
}

export const valueText = (value) => (typeof value === "string" ? value : number(value, Math.abs(value) / 1000));
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const counted = (count, noun) => `${d3.format(",")(count)} ${noun}${count === 1 ? "" : "s"}`;
export const titled = ({ name, unit }) => (unit ? `${name} (${unit})` : name);
export const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);
export const sentence = (text) => (/[.!?]$/.test(text) ? text : `${text}.`);

/** Such as "day = 3, depth = 0.5". */
export const placeText = (variable, x) =>
  x.map((each, d) => `${variable.covariates[d].name} = ${number(each, Math.abs(each) / 1e7)}`).join(", ");

/** Rounded to a power of ten near `resolution`, so that a dragged value reads well in a request. */
export function rounded(value, resolution) {
  const power = Math.floor(Math.log10(resolution));
  return Number.isFinite(power) ? Number(`${Math.round(value / 10 ** power)}e${power}`) : value;
}
