"""Hamiltonian Monte Carlo around a Gaussian, whose own motion is followed exactly (Shahbaba et al. 2014).

So a posterior that is nearly Gaussian takes about four gradients for a draw, in any number of dimensions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from amortix.populations.wire import Convergence, Question
from amortix.spec.arrays import Floats
from amortix.spec.errors import PopulationFailed
from amortix.spec.extras import require
from amortix.spec.progress import Progress, Report
from amortix_model.populations.modes import Mode
from amortix_model.populations.synthetic import SyntheticLikelihood

# Draws of all chains together. The Gaussian is fitted again after each of these windows but the last.
WINDOWS = (60, 140, 60)
MOST_STEPS, LONGEST_STEP = 64, 0.6
# Chains that have not mixed go on with longer paths, for this many times the draws asked for. Ones that diverge start
# again with smaller steps: these are the shares of paths to accept.
ROUNDS = 4
ACCEPTED = (0.8, 0.95)
DIVERGENT_NATS = 1000.0
MOST_R_HAT = 1.03
LEAST_EFFECTIVE = 100
MOST_DIVERGENT = 0.01


class State(NamedTuple):
    place: Floats
    potential: float
    gradient: Floats


class Chains:
    """The Gaussian is `centre` plus standard normals times `stretch`. A path of length pi / 2 draws from it anew."""

    def __init__(
        self, potential: Callable[[Floats], tuple[float, Floats]], modes: Sequence[Mode], chains: int, seed: int
    ) -> None:
        self._potential = potential
        self._rng = np.random.default_rng([seed, 7])
        self._centre = modes[0].point
        self._stretch = linalg.inv(linalg.cholesky(modes[0].information, lower=True))
        self._shrink = linalg.inv(self._stretch)
        self._step = 0.4
        self.length = math.pi / 2
        # Around the modes in turn, so that R-hat tells if chains cannot pass from one to another.
        places = [modes[i % len(modes)].point + self._normals() @ self._stretch / 2 for i in range(chains)]
        self.states = [State(place, *potential(place)) for place in places]

    def warm_up(self, accepted: float, scale: int) -> None:
        for window, draws in enumerate(WINDOWS, 1):
            history = []
            for turn in range(max(scale * draws // len(self.states), 12)):
                chances, _ = self.advance()
                self._step *= math.exp(2 * (chances.mean() - accepted) / math.sqrt(turn + 2))
                self._step = min(self._step, LONGEST_STEP)
                history.append([(state.place, state.gradient) for state in self.states])
            if window < len(WINDOWS):
                self._refit(*np.moveaxis(np.array(history[3:]), 2, 0))

    def advance(self) -> tuple[Floats, Floats]:
        """One path for each chain. It returns the chances of accepting them, and which diverged."""
        errors = np.empty(len(self.states))
        for i, state in enumerate(self.states):
            end, errors[i] = self._path(state)
            if self._rng.exponential() > errors[i]:
                self.states[i] = end
        return np.exp(-errors.clip(min=0)), (errors > DIVERGENT_NATS).astype(np.float64)

    def _path(self, state: State) -> tuple[State, float]:
        length = self.length * self._rng.uniform(0.7, 1.3)
        steps = math.ceil(length / (self._step * self._rng.uniform(0.5, 1.3)))
        step = length / steps
        cos, sin = math.cos(step), math.sin(step)
        place, momentum = (state.place - self._centre) @ self._shrink, self._normals()
        energy = state.potential + momentum @ momentum / 2
        force = place - self._stretch @ state.gradient
        error = 0.0
        for _ in range(min(steps, MOST_STEPS)):
            momentum = momentum + step / 2 * force
            place, momentum = cos * place + sin * momentum, cos * momentum - sin * place
            there = self._centre + place @ self._stretch
            state = State(there, *self._potential(there))
            force = place - self._stretch @ state.gradient
            momentum = momentum + step / 2 * force
            if not (error := state.potential + momentum @ momentum / 2 - energy) < DIVERGENT_NATS:
                return state, math.inf
        return state, error

    def _refit(self, places: Floats, gradients: Floats) -> None:
        """From [draws, chains, unknowns]. With the gradients, a Gaussian is found exactly from a few draws."""
        spread, steepness = (
            np.einsum("dci,dcj->ij", each, each) / each[..., 0].size + 0.05 * np.eye(len(self._centre))
            for each in ((places - places.mean(0)) @ self._shrink, (gradients - gradients.mean(0)) @ self._stretch.T)
        )
        # The geometric mean of the one and the other's inverse.
        root = _power(steepness, 0.5)
        inverse = linalg.inv(root)
        self._stretch = _power(inverse @ _power(root @ spread @ root, 0.5) @ inverse, 0.5) @ self._stretch
        self._shrink = linalg.inv(self._stretch)
        covariance = self._stretch.T @ self._stretch
        self._centre = places.mean((0, 1)) - covariance @ gradients.mean((0, 1))

    def _normals(self) -> Floats:
        return self._rng.standard_normal(len(self._centre))


def _power(matrix: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * values.clip(min=1e-12) ** power @ vectors.T)


def sample(
    likelihood: SyntheticLikelihood, modes: Sequence[Mode], question: Question, report: Report
) -> tuple[Floats, Floats, Convergence]:
    """Points [chains, draws, unknowns], and which of them diverged. Raises unless the chains converged."""
    with np.errstate(all="ignore"):  # A step that is far too long gives NaN, which counts as a divergence.
        chains = Chains(likelihood.potential, modes, question.chains, question.seed)
        for attempt, accepted in enumerate(ACCEPTED, 1):
            chains.warm_up(accepted, attempt)
            points: list[list[Floats]] = []
            marks = []
            for end in range(question.draws, ROUNDS * question.draws + 1, question.draws):
                for step in range(len(points) + 1, end + 1):
                    marks.append(chains.advance()[1])
                    points.append([likelihood.coordinates.to_point(state.place)[0] for state in chains.states])
                    if step % 10 == 0:
                        report(Progress(step, end, stage="sampling"))
                draws, diverging = np.swapaxes(points, 0, 1), np.transpose(marks)
                convergence = diagnose(draws, diverging)
                if not (faults := faults_of(convergence, diverging.size)):
                    return draws, diverging, convergence
                if diverging.mean() > MOST_DIVERGENT:
                    break
                chains.length *= 1.4
            else:
                break
    cause = "the rows fit several distinct populations" if len(modes) > 1 else "the rows leave a long, bent ridge"
    raise PopulationFailed(
        f"the chains did not converge ({'; '.join(faults)}). Perhaps {cause}: narrow the priors, give the centres, "
        "spreads or assay CVs that you know, or ask for more draws",
        code="not_converged",
    )


def diagnose(draws: Floats, diverging: Floats) -> Convergence:
    stats = require("arviz_stats.base", "population").array_stats
    each = np.moveaxis(draws, -1, 0)
    with np.errstate(all="ignore"):
        sizes = [stats.ess(each, method="bulk"), stats.ess(each, method="tail", prob=(0.05, 0.95))]
        return Convergence(float(np.max(stats.rhat(each))), float(np.min(sizes)), int(diverging.sum()))


def faults_of(convergence: Convergence, count: int) -> list[str]:
    checks = {
        f"R-hat is {convergence.r_hat:.3f}, above {MOST_R_HAT}": convergence.r_hat <= MOST_R_HAT,
        f"{convergence.effective_draws:.0f} effective draws": convergence.effective_draws >= LEAST_EFFECTIVE,
        f"{convergence.divergences} of {count} draws diverged": convergence.divergences <= MOST_DIVERGENT * count,
    }
    return [fault for fault, passed in checks.items() if not passed]
