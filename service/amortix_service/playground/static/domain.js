// A model such as `optimize` searches the user's own bounds. Given those, its card reads like any other.
import { padded } from "./ranges.js";
import { covariatesOf } from "./variables.js";

export const hasDomain = (card) => card.variables.some(({ optimum_of: subject, bounds }) => subject && !bounds);

/** Round bounds about these observations. */
export function boundsAround(observations) {
  const columns = d3.transpose(observations.map(({ x }) => x)).map((xs) => d3.extent(xs));
  const bounds = columns.map(([low, high]) => d3.nice(...(low < high ? [low, high] : padded([low, high], 0)), 2));
  return bounds.length ? bounds : [[0, 1]];
}

/** With only the inputs in use, and with the bounds on them and on the optimum's place. */
export function cardWithin(card, bounds) {
  if (!bounds) return card;
  const all = covariatesOf(card);
  const covariates = bounds.map((ends, d) => ({ ...all[d], bounds: ends, optional: false }));
  const variables = card.variables.flatMap((variable) => {
    if (variable.covariates.length) return { ...variable, covariates };
    const d = all.findIndex(({ name }) => name === variable.optimum_of);
    return d < 0 ? variable : d < bounds.length ? { ...variable, bounds: bounds[d] } : [];
  });
  return { ...card, variables };
}
