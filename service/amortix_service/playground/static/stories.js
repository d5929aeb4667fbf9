// What each model's opening example shows. A model that has no story of its own gets one from its card.
import { counted } from "./format.js";
import { withRole } from "./variables.js";

const STORIES = new Map([
  [
    "epidemic",
    "The example is influenza in a boarding school of 763 boys (BMJ 1:578, 1978): each dot is the number in bed that day. " +
      "Drag one and watch the rates follow, or remove the last week to see what could have been forecast.",
  ],
  [
    "regression",
    "The example is a curve that rises and levels off, with nothing to tune. The band widens where the data end. " +
      "Paste two columns from a spreadsheet, in any units, to fit your own.",
  ],
  [
    "optimize",
    "The example is a few costly evaluations of an unknown function, and where its optimum may be. " +
      "Hide a function, then keep measuring at the suggested point to find it.",
  ],
  [
    "gp1d",
    "The example is exact values of a random function. Which kernel drew it, and how wiggly is it? " +
      "Add points close together to settle that, or pin the kernel and watch the curves change.",
  ],
  [
    "bo1d",
    "The example is noisy values of a function with one lowest point, at x_opt with the value y_opt. " +
      "Drag a prior on where it lies, or hide a function and hunt for it.",
  ],
  [
    "sir",
    "The example is five readings of the infected share of a population. Remove all but the first few, and the two rates " +
      "fall onto a ridge in the joint posterior; a prior on either one then settles the other.",
  ],
  [
    "gaussian",
    "The example is the simplest case: a few numbers from a bell curve of unknown centre and width. " +
      "Add more and watch the posterior narrow, or drag a prior that disagrees with them.",
  ],
]);

/** Those with a story first, as listed here, and then the others. */
export const inOrder = (cards) =>
  d3.sort(cards, ({ name }) => (STORIES.has(name) ? [...STORIES.keys()].indexOf(name) : STORIES.size));

export function storyOf(card) {
  if (STORIES.has(card.name)) return STORIES.get(card.name);
  const [data, latents] = ["data", "latent"].map((role) => withRole(card, role).map(({ name }) => name));
  const count = card.example.filter((token) => data.includes(token.var)).length;
  const origin = card.drawn ? "drawn from the model itself" : "from its simulator";
  const opening = count
    ? `The example has ${counted(count, "observation")} ${origin}.`
    : "There are no observations yet.";
  const follower = latents.length ? "the latents" : "the predictions";
  return `${opening} Add, drag or remove values of ${listed(data)}, and watch ${follower} follow.`;
}

const listed = (names) =>
  new Intl.ListFormat("en-GB").format(names.length > 4 ? [...names.slice(0, 3), `${names.length - 3} more`] : names);
