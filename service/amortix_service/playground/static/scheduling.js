// One kind of request, with at most one under way. Each gives a function that asks again, with a `busy` flag.

const PAUSE_MILLISECONDS = 250;

/**
 * For quick work, whose every answer is worth showing while a drag goes on. Changes made meanwhile go together.
 * `delay()` is how many milliseconds to let other kinds go first.
 */
export function coalesced(work, settled, delay) {
  let again = false;
  async function run() {
    again = true;
    if (run.busy) return;
    run.busy = true;
    try {
      while (again) {
        if (delay()) await new Promise((resolve) => setTimeout(resolve, delay()));
        again = false;
        await work();
      }
    } finally {
      run.busy = false;
      settled();
    }
  }
  return run;
}

/** For slow work: it waits for a pause in the changes, and the next change stops it, on the server too. */
export function debounced(work, settled) {
  let timer, controller;
  function run() {
    run.stop();
    const { signal } = (controller = new AbortController());
    run.busy = true;
    timer = setTimeout(async () => {
      try {
        await work(signal);
      } catch (error) {
        if (!signal.aborted) throw error;
      } finally {
        if (!signal.aborted) {
          run.busy = false;
          settled();
        }
      }
    }, PAUSE_MILLISECONDS);
  }
  run.stop = () => {
    clearTimeout(timer);
    controller?.abort();
  };
  return run;
}
