// Training jobs, with their loss curves.
import { modelHash, Refusal, request } from "./api.js";
import { axis, caption, chart, leftRoom, part } from "./chart.js";
import { button, toolbar } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { counted, number, sentence } from "./format.js";
import { orToast } from "./toast.js";

const POLL_MILLISECONDS = 2000;
const KINDS = new Map([
  ["succeeded", "good"],
  ["failed", "bad"],
  ["running", "active"],
]);

/** It asks again while it is in sight, until `signal` aborts. `published` is called when a job has a new model. */
export function jobsPage(signal, published) {
  const list = h("div", { class: "jobs" });
  const message = h("p", { class: "card message", hidden: true });
  const cards = new Map();
  const arrange = whenChanged(() =>
    fill(
      list,
      [...cards.values()].map(({ element }) => element),
    ),
  );
  const announce = whenChanged(published);

  function say(text) {
    message.hidden = !text;
    fill(
      message,
      text.split("`").map((piece, i) => (i % 2 ? h("code", {}, piece) : piece)),
    );
  }

  async function poll() {
    if (signal.aborted) return;
    try {
      if (!document.hidden) show(await request("v1/jobs"));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      say(sentence(error.message[0].toUpperCase() + error.message.slice(1)));
      if (!error.passing || error.code === "no_redis") return;
    }
    setTimeout(poll, POLL_MILLISECONDS);
  }

  function show({ jobs, workers }) {
    const known = new Map(cards);
    cards.clear();
    for (const job of jobs) cards.set(job.id, known.get(job.id) ?? jobCard(job.id));
    for (const job of jobs) cards.get(job.id).update(job);
    arrange([...cards.keys()].join());
    announce(
      jobs
        .map(({ result }) => result?.model)
        .filter(Boolean)
        .join(),
    );
    const none = !jobs.length && "No jobs yet. `amortix.connect(url).train(simulator)` starts one.";
    const idle = workers === 0 && "No worker is running, so jobs wait. `amortix worker` starts one.";
    say([none, idle].filter(Boolean).join(" "));
  }

  poll();
  const about = "Models that workers are training for you, the newest first. Each gets its own page when it is done.";
  return [
    h("header", { class: "intro" }, h("div", {}, h("h1", {}, "Training jobs"), h("p", {}, about))),
    message,
    list,
  ];
}

function jobCard(id) {
  let losses = [];
  const head = h("header");
  const status = h("p", { class: "note" });
  const outcome = h("p", { class: "outcome" });
  const bar = h("progress", { "aria-label": "Progress" });
  const plot = chart("losses", "The loss by training step", ({ svg, width, height }) => {
    const y = d3
      .scaleLinear(
        d3.extent(losses, ([, loss]) => loss),
        [height - 36, 20],
      )
      .nice();
    const x = d3.scaleLinear([0, Math.max(bar.max, d3.max(losses, ([step]) => step) ?? 1)], [leftRoom(y), width - 16]);
    axis(svg, y, "left", x.range()[0], { grid: x.range()[1] - x.range()[0], spacing: 36 });
    axis(svg, x, "bottom", y.range()[0], { whole: true });
    caption(svg, "up", "loss", 0, 10, "start");
    caption(svg, "across", "step", width - 16, height - 2, "end");
    part(svg, "path", "median").attr(
      "d",
      d3.line(
        ([step]) => x(step),
        ([, loss]) => y(loss),
      )(losses),
    );
  });

  const cancel = orToast("The job was not cancelled", async () => {
    if (!confirm("Cancel this job? What it has trained so far is lost.")) return;
    update(await request(`v1/jobs/${encodeURIComponent(id)}`, undefined, undefined, "DELETE"));
  });

  const showOutcome = whenChanged((state, name, model, text) => {
    const chip = h("p", { class: `chip ${KINDS.get(state) ?? ""}` }, state);
    const canceller = ["queued", "running"].includes(state) && button("Cancel", cancel);
    fill(head, h("h2", {}, name), toolbar(canceller, chip));
    fill(outcome, model && h("a", { href: modelHash(model) }, `Open ${model}`), text);
  });

  function update({ request: { name }, state, created, progress, result, error, losses: curve }) {
    const verdicts = Object.entries(result?.verdicts ?? {}).map(([latent, verdict]) => `${latent}: ${verdict}`);
    const doubt =
      (verdicts.length ? ` ${verdicts.join("; ")}.` : "") +
      (result?.calibrated === false ? " It failed its calibration check; train it for longer." : "") +
      (result?.comparison?.worse ? " It is clearly worse than the version before it." : "") +
      (result?.advice ? ` ${sentence(result.advice)}` : "");
    showOutcome(state, name, result?.model, error ? sentence(error.message) : doubt);
    const words = [
      new Date(1000 * created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
      state === "queued" && "waiting for a worker",
      state === "running" && `${progress?.stage ?? "starting"} ${progress?.part ?? ""}`.trim(),
      progress?.total_steps > 1 && `${d3.format(",")(progress.step)} of ${counted(progress.total_steps, "step")}`,
      Number.isFinite(progress?.loss) && `loss ${number(progress.loss, 0.001)}`,
      state === "running" &&
        progress?.seconds_left > 0 &&
        `${counted(Math.ceil(progress.seconds_left / 60), "minute")} left`,
    ];
    status.textContent = words.filter(Boolean).join(" · ");
    Object.assign(bar, { max: progress?.total_steps || 1, value: progress?.step ?? 0, hidden: state !== "running" });
    losses = curve;
    plot.element.hidden = !losses.length;
    plot.redraw();
  }

  const identity = h("p", { class: "note" }, "id ", h("code", {}, id));
  return { element: h("section", { class: "card job" }, head, identity, status, bar, plot.element, outcome), update };
}
