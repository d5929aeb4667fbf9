// One model's state: the `facts` that it is told, the `view` that is asked for, and the `answers` so far.
// Each part is replaced and never changed, so that comparing by identity says what is new.
import { cardWithin } from "./domain.js";
import { exampleFacts, ownFacts } from "./facts.js";
import { firstView, settledView } from "./view.js";

const MOST_UNDONE = 200;

export class Session extends EventTarget {
  answers = {};
  dragging = false;
  #done = [];
  #undone = [];
  #dragSaved = false;

  /** `card` is `wholeCard` within the present bounds, if the model takes any. */
  constructor(wholeCard) {
    super();
    this.wholeCard = wholeCard;
    this.#adopt({ ...exampleFacts(wholeCard), derived: [] });
  }

  get canUndo() {
    return this.#done.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  /** A whole drag is undone in one step. */
  edit(changes, view = {}) {
    if (!this.#dragSaved) this.#done = [...this.#done.slice(1 - MOST_UNDONE), this.#state()];
    this.#dragSaved = this.dragging;
    this.#undone = [];
    this.#adopt({ ...this.facts, ...changes }, view);
  }

  /** As `edit`, for other data: the axes are chosen anew, and no answer is kept. */
  replace(changes, view = {}) {
    this.edit(changes, { ranges: [], slice: [], roomy: false, epoch: Symbol(), ...view });
  }

  undo() {
    this.#travel(this.#done, this.#undone);
  }

  redo() {
    this.#travel(this.#undone, this.#done);
  }

  /** Gives the first of them. */
  add(added) {
    this.edit({ observations: [...this.facts.observations, ...added] }, { roomy: true });
    return added[0];
  }

  /** A new place is that of the whole row. */
  change(id, changes) {
    const isInRow = this.#inRowOf(id);
    const changed = (each) => ({ ...each, ...(each.id === id ? changes : { x: changes.x ?? each.x }) });
    const observations = this.facts.observations.map((each) => (isInRow(each) ? changed(each) : each));
    this.edit({ observations }, { roomy: this.dragging });
  }

  remove(id) {
    const isInRow = this.#inRowOf(id);
    const observations = this.facts.observations.filter((each) => !isInRow(each));
    if (observations.length || this.facts.hidden || this.facts.group) this.edit({ observations }, { roomy: false });
    else this.clear();
  }

  /** What comes next is the user's own data, so an example's settings, pins and priors go with its points. */
  clear() {
    const { origin, beliefs, group } = this.facts;
    const kept = origin.kind === "own" && !group && { beliefs };
    this.edit({ ...ownFacts(), ...kept }, { roomy: true });
  }

  /** `belief` is {value}, {prior}, or null for the default prior. */
  believe(name, belief) {
    const beliefs = new Map(this.facts.beliefs);
    if (belief) beliefs.set(name, belief);
    else beliefs.delete(name);
    this.edit({ beliefs });
  }

  /** During a drag the axes hold still and answers are drawn more coarsely, so its end asks once more. */
  drag(on) {
    const hasEdited = this.#dragSaved;
    this.dragging = on;
    this.#dragSaved = false;
    if (!on && (hasEdited || settledView(this, this.view).ranges !== this.view.ranges)) this.look({});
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

  #state() {
    const { ranges, whole, epoch } = this.view;
    return [this.facts, { ranges, whole, epoch, roomy: false }];
  }

  #travel(from, to) {
    if (!from.length || this.dragging) return;
    to.push(this.#state());
    this.#adopt(...from.pop());
  }

  #inRowOf(id) {
    const row = this.facts.observations.find((each) => each.id === id)?.row;
    return (each) => (row ? each.row === row : each.id === id);
  }

  #adopt(facts, view = {}) {
    if (!this.facts || String(facts.bounds) !== String(this.facts.bounds)) {
      this.card = cardWithin(this.wholeCard, facts.bounds);
      this.view = firstView(this.card);
    }
    if (view.epoch && view.epoch !== this.view.epoch) this.answers = {};
    this.facts = facts;
    this.look(view);
  }
}
