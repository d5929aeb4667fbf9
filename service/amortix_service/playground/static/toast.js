// A few words that lie over the page for a while, and so move nothing.
const SHOWN_MILLISECONDS = 5000;
let timer;

import { orRefusal } from "./api.js";
import { sentence } from "./format.js";

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(timer);
  timer = setTimeout(() => (element.textContent = ""), SHOWN_MILLISECONDS);
}

/** A handler that does some `work`, and says why if that is refused. */
export const orToast = (failure, work) => () =>
  orRefusal(work(), ({ message }) => toast(`${failure}: ${sentence(message)}`));
