"""The methods of experiment design side by side, on the same episodes with the same candidates."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import get_args

import numpy as np

from amortix.spec.cards import Card, DesignComparison, DesignMethod, DesignResult, Estimate
from amortix.spec.progress import Progress, Report, ignore
from amortix.tables import format_table
from amortix_model.design import scores as design_scores
from amortix_model.design.episodes import POOL, Episodes, pick, take
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats
from amortix_model.evaluation.intervals import mean_with_margin
from amortix_model.inference.model import Model
from amortix_model.runtime.base import finish
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.sources import Fresh
from amortix_model.simulations.training_data import TrainingData
from amortix_model.tasks.scattered import Scattered

# Each step offers so many candidates, and information gain supposes fewer values than it does for a request.
OFFERED = 32
OUTCOMES = 8
DRAWS = 16
# These episodes share a goal.
BATCH = 25


def compare(
    model: Model, training_data: TrainingData, episodes: int, steps: int, seed: int = 0, report: Report = ignore
) -> DesignComparison:
    """`episodes` with latent goals, each a random subset of the latents, and as many with the goal to predict."""
    # A held-out row counts once, or the intervals would be too narrow.
    episodes = min(episodes, training_data.held_out or episodes)
    observed = max(1, model.card.limits.min_observations)
    steps = max(1, min(steps, model.card.limits.max_observations - observed))
    methods = ["random", *(method for method in get_args(DesignMethod) if model.card.policy or method != "policy")]
    goals = [False] * bool(model.layout.latents) + [True]
    results = {}
    for turn, predicts in enumerate(goals):
        source = _source(training_data)
        curves = []
        for done in range(0, episodes, BATCH):
            report(Progress(turn * episodes + done, len(goals) * episodes, stage="comparing"))
            rng = np.random.default_rng([seed, predicts, done, 2])
            batch = Episodes.start(model, source, min(BATCH, episodes - done), observed, predicts, False, rng)
            if not predicts:
                subset = some_of(np.ones((1, batch.goal.shape[1]), bool), rng)[0]
                batch = replace(batch, goal=batch.goal[:, subset], counts=batch.counts[:, subset])
            shared = int(rng.integers(2**32))
            curves.append([_play(batch, method, predicts, steps, shared) for method in methods])
        results[predicts] = _summary(dict(zip(methods, np.concatenate(curves, 1), strict=True)))
    return DesignComparison(episodes, steps, seed, results.get(False, {}), results[True])


def some_of(allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A subset of each row that is not empty, unless nothing is allowed. Each size is as likely as another."""
    ranks = (rng.random(allowed.shape) - allowed).argsort(1).argsort(1)
    return np.asarray(ranks < np.ceil(rng.random((len(allowed), 1)) * allowed.sum(1, keepdims=True)))


def report(card: Card) -> str:
    return table(card.policy.comparison) if card.policy and card.policy.comparison else ""


def table(comparison: DesignComparison) -> str:
    rows = []
    for goal, results in (("latents", comparison.latents), ("predict", comparison.predict)):
        for method, result in results.items():
            estimates = (result.above_random, result.finally_above_random, result.below_best)
            cells = (f"{each.mean:.3f} +- {each.margin:.3f}" for each in estimates)
            rows.append([goal, method, f"{result.log_density:.3f}", *cells])
    header = ["goal", "method", "mean", "above random", "at the last step", "below the best"]
    return (
        f"Log density of the goal's true values on {comparison.episodes} paired episodes of {comparison.steps} steps "
        f"for each goal, with 95% intervals:\n{format_table(header, rows, 2)}"
    )


def _source(training_data: TrainingData) -> Source:
    """A task's training rows are at times on a coarse grid, where choosing at random would waste its turns."""
    task = copy.copy(training_data.task)
    if task is None or not isinstance(task.design, Scattered) or not task.design.bounds:
        return training_data.unseen()
    low, high = task.design.bounds
    task.design = lambda observed, points, rng: rng.uniform(low, high, (len(observed), points))
    return Fresh(task)


def _play(episodes: Episodes, method: str, predicts: bool, steps: int, seed: int) -> Floats:
    """[episodes, steps]: the mean log density of the goal after each step."""
    offers = np.random.default_rng([seed, 0])
    rng = np.random.default_rng([seed, 1])
    # A method knows where predictions are wanted, but not at which points they will be judged.
    region = take(episodes.points, pick(episodes.is_open, POOL, offers)[0])
    region = take(region, region[..., col.POINT_X].argsort(1))
    goal = region if predicts else episodes.goal
    curve = []
    scenarios, _ = episodes.encode(episodes.goal)
    for _ in range(steps):
        places, _ = pick(episodes.is_open, OFFERED, offers)
        candidates = take(episodes.points, places)
        scores = np.zeros(places.shape)
        if method == "information_gain" and predicts:
            scores = finish(design_scores.gain_on_predictions(scenarios, goal, candidates, DRAWS, rng))
        elif method == "information_gain":
            scores = finish(design_scores.gain_on_latents(scenarios, goal, candidates, OUTCOMES))
        elif method == "uncertainty":
            scores = finish(design_scores.uncertainty(scenarios, candidates))
        elif method == "policy":
            scores = finish(design_scores.policy(scenarios, goal, candidates))
        episodes = episodes.reveal(places[np.arange(len(places)), scores.argmax(1)])
        scenarios, densities = episodes.encode(episodes.goal)
        curve.append((densities * episodes.counts).sum(1) / np.maximum(episodes.counts.sum(1), 1))
    return np.stack(curve, 1)


def _summary(curves: dict[str, Floats]) -> dict[str, DesignResult]:
    """The best comes first."""
    ranked = sorted(curves, key=lambda method: -curves[method].mean())
    random, best = curves["random"], curves[ranked[0]]
    return {
        method: DesignResult(
            log_density=round(float(curves[method].mean()), 4),
            above_random=_estimate((curves[method] - random).mean(1)),
            finally_above_random=_estimate((curves[method] - random)[:, -1]),
            below_best=_estimate((best - curves[method]).mean(1)),
        )
        for method in ranked
    }


def _estimate(differences: Floats) -> Estimate:
    found = mean_with_margin(differences)
    return Estimate(round(found.mean, 4), round(found.margin, 4))
