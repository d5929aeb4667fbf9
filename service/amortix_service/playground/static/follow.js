// Keeps a session's answers up with its facts.
import { Refusal } from "./api.js";
import { askExact } from "./exact.js";
import { culpritOf } from "./facts.js";
import { lane, patientLane } from "./lane.js";
import { askCurves, askDraws, askMarginals, askPriors } from "./questions.js";
import { askSuggestion } from "./suggestion.js";

const RETRY_MILLISECONDS = 3000;
const NOTHING = { verdict: null, whyNoDraws: null, marginals: null, band: null, draws: null, curves: null };

/** Until `signal` aborts. Gives a function that says whether anything is still being asked, or only the bands. */
export function follow(session, signal) {
  let retry;
  const settle = () => session.answer({});

  /** What could not be asked is taken off the page, so that an old answer never passes for a new one. */
  const asking = (question, refused) =>
    lane(async () => {
      const { facts } = session;
      try {
        session.answer(await question(session));
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        session.answer(refused(Object.assign(error, { culprit: culpritOf(facts, error.field) })));
        if (error.passing) {
          clearTimeout(retry);
          retry = setTimeout(askAll, RETRY_MILLISECONDS);
        }
      }
    }, settle);

  const lanes = [
    asking(askMarginals, (refusal) => ({ ...NOTHING, refusal })),
    asking(askDraws, ({ message }) => ({ draws: null, whyNoDraws: message })),
    asking(askCurves, () => ({ curves: null })),
    asking(askPriors, () => ({ priors: null })),
  ];

  const patient = [askExact, askSuggestion].map((question) =>
    patientLane(async (stopped) => {
      const answers = await question(session, stopped);
      if (!stopped.aborted) session.answer(answers);
    }, settle),
  );

  function askAll() {
    if (signal.aborted) return;
    session.answer({ exact: null, exactNote: null, suggestion: null, suggestionNote: null });
    for (const run of [...lanes, ...patient]) run();
  }

  session.addEventListener("question", askAll, { signal });
  signal.addEventListener("abort", () => patient.forEach((run) => run.stop()));
  askAll();
  return (onlyBands) => (onlyBands ? [lanes[0]] : [...lanes, ...patient]).some(({ busy }) => busy);
}
