// Keeps a session's answers up with its facts.
import { Refusal } from "./api.js";
import { askDerived } from "./derived.js";
import { askExact } from "./exact.js";
import { culpritOf, unsetSettings } from "./facts.js";
import { listed } from "./format.js";
import { askGroup } from "./group.js";
import { askCurves, askDraws, askMarginals, askPriors } from "./questions.js";
import { askTables } from "./results.js";
import { coalesced, debounced } from "./scheduling.js";
import { askSuggestion } from "./suggestion.js";

const RETRY_MILLISECONDS = 3000;
const NOTHING = { verdict: null, whyNoDraws: null, marginals: null, band: null, draws: null, curves: null };
const NOTHING_SLOW = { exact: null, exactNote: null, suggestion: null, suggestionNote: null, tables: null };

/** Until `signal` aborts. Gives a function that says what is still being asked: the `bands`, anything `quick`, or `any`. */
export function follow(session, signal) {
  let retry;
  const settle = () => session.answer({});

  /** What could not be asked is taken off the page, so that an old answer never passes for a new one. */
  const asking = (question, refused, dragDelay = 0) =>
    coalesced(
      async () => {
        const { card, facts, view } = session;
        const answer = (answers) => view.epoch === session.view.epoch && session.answer(answers);
        try {
          checkSettings(session);
          answer(await question(session));
        } catch (error) {
          if (!(error instanceof Refusal)) throw error;
          answer(refused(Object.assign(error, { culprit: culpritOf(card, facts, error.field) })));
          if (error.passing) {
            clearTimeout(retry);
            retry = setTimeout(askAll, RETRY_MILLISECONDS);
          }
        }
      },
      settle,
      () => session.dragging && dragDelay,
    );

  // During a drag, the bands and estimates come first, and the dearer plots follow a few times a second.
  const quick = [
    asking(askMarginals, (refusal) => ({ ...NOTHING, refusal })),
    asking(askDraws, ({ message }) => ({ draws: null, whyNoDraws: message }), 200),
    asking(askCurves, () => ({ curves: null }), 400),
    asking(askPriors, () => ({ priors: null })),
    asking(askDerived, () => ({ derived: null }), 400),
  ];

  const slow = [askTables, askExact, askSuggestion, askGroup].map((question) =>
    debounced(async (stopped) => {
      const answers = unsetSettings(session).length ? { group: null } : await question(session, stopped);
      if (!stopped.aborted) session.answer(answers);
    }, settle),
  );

  function askAll() {
    if (signal.aborted) return;
    session.answer(NOTHING_SLOW);
    for (const run of [...quick, ...slow]) run();
  }

  session.addEventListener("question", askAll, { signal });
  signal.addEventListener("abort", () => slow.forEach((run) => run.stop()));
  askAll();
  const isBusy = (some) => some.some(({ busy }) => busy);
  return () => ({ bands: quick[0].busy, quick: isBusy(quick), any: isBusy([...quick, ...slow]) });
}

function checkSettings(session) {
  const names = unsetSettings(session).map(({ name }) => name);
  if (names.length) throw new Refusal(422, { code: "unset", message: `give the ${listed(names)} of your data` });
}
