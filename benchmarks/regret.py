"""One optimizer's run on one function: the regret after each evaluation, and the time each suggestion took."""

import json
import time
from dataclasses import dataclass

import numpy as np

EVALUATIONS = 50


@dataclass(frozen=True)
class Runs:
    regret: np.ndarray  # [seeds, evaluations]
    seconds: np.ndarray  # of this process's CPU time, on all its threads


def trace(optimizer, objective, seed, evaluations=EVALUATIONS):
    values, seconds, since = [], [], time.process_time()

    def watched(x):
        nonlocal since
        seconds.append(time.process_time() - since)
        values.append(objective(x))
        since = time.process_time()
        return values[-1]

    optimizer(watched, objective.bounds, evaluations, seed)
    return (np.minimum.accumulate(values) - objective.minimum).tolist(), seconds


def run(optimizer, objective, seeds, kept=None, evaluations=EVALUATIONS):
    """With `kept`, a folder, runs that are there already are read and not repeated."""
    traces = []
    for seed in range(seeds):
        path = kept and kept / f"{seed}.json"
        if path and path.exists():
            traces.append(json.loads(path.read_text()))
            continue
        traces.append(trace(optimizer, objective, seed, evaluations))
        if path:
            kept.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(traces[-1]))
    return Runs(*np.transpose(traces, (1, 0, 2)))
