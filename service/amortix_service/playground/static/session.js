// One model's state: the `facts` that it is told, the `view` that is asked for, and the `answers` so far.
// Each part is replaced and never changed, so that comparing by identity says what is new.
import { cardWithin } from "./domain.js";
import { exampleFacts, observation } from "./facts.js";
import { firstView, settledView } from "./view.js";

const MOST_UNDONE = 200;

export class Session extends EventTarget {
  answers = {};
  dragging = false;
  #history = [];
  #dragSaved = false;

  /** `card` is `wholeCard` within the present bounds, if the model takes any. */
  constructor(wholeCard) {
    super();
    this.wholeCard = wholeCard;
    this.#adopt(exampleFacts(wholeCard));
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  /** A whole drag is undone in one step. */
  edit(changes) {
    if (!this.#dragSaved) this.#history = [...this.#history.slice(1 - MOST_UNDONE), this.facts];
    this.#dragSaved = this.dragging;
    this.#adopt({ ...this.facts, ...changes });
  }

  /** As `edit`, with the axes chosen anew. */
  replace(changes) {
    this.view = { ...this.view, ranges: [], slice: [], epoch: this.view.epoch + 1 };
    this.edit(changes);
  }

  undo() {
    if (this.canUndo) this.#adopt(this.#history.pop());
  }

  add({ name, x, value }) {
    const added = observation(name, x, value);
    this.edit({ observations: [...this.facts.observations, added] });
    return added;
  }

  change(id, changes) {
    this.edit({
      observations: this.facts.observations.map((each) => (each.id === id ? { ...each, ...changes } : each)),
    });
  }

  remove(id) {
    this.edit({ observations: this.facts.observations.filter((each) => each.id !== id) });
  }

  /** `belief` is {value}, {prior}, or null for the default prior. */
  believe(name, belief) {
    const beliefs = new Map(this.facts.beliefs);
    if (belief) beliefs.set(name, belief);
    else beliefs.delete(name);
    this.edit({ beliefs });
  }

  /** Axes hold still during a drag. */
  drag(on) {
    [this.dragging, this.#dragSaved] = [on, false];
    if (!on && settledView(this, this.view).ranges !== this.view.ranges) this.look({});
    else this.answer({});
  }

  look(changes) {
    this.view = settledView(this, { ...this.view, ...changes });
    this.dispatchEvent(new Event("question"));
    this.answer({});
  }

  answer(changes) {
    this.answers = { ...this.answers, ...changes };
    this.dispatchEvent(new Event("change"));
  }

  #adopt(facts) {
    if (!this.facts || String(facts.bounds) !== String(this.facts.bounds)) {
      this.card = cardWithin(this.wholeCard, facts.bounds);
      [this.view, this.answers] = [firstView(this.card), {}];
    }
    this.facts = facts;
    this.look({});
  }
}
