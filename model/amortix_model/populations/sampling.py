"""Hamiltonian Monte Carlo around a Gaussian, whose own motion is followed exactly (Shahbaba et al. 2014).

The chains move on a cheap stand-in, and the true posterior accepts or rejects where they end. So a draw takes one
prediction of the rows, however long its paths.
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
from amortix_model.populations.interpolant import Interpolant
from amortix_model.populations.modes import Mode
from amortix_model.populations.synthetic import SyntheticLikelihood

# Draws of all chains together. The Gaussian and the stand-in are fitted again after each of these windows but the last.
WINDOWS = (80, 140, 180, 50)
MOST_STEPS, LONGEST_STEP, LONGEST_RIDGE, MOST_PATHS = 64, 0.6, 3.0, 3
# The step is set so that this share of paths is accepted at the first try. A second try has steps so much finer.
ACCEPTED, FINER = 0.75, 4
# A path that failed is tried again with its chance of failing to this power, so seldom if it was mere bad luck.
RELUCTANCE = 8
# Where less than this share of the stand-in's moves hold, the chains go by the true gradient.
LEAST_HELD = 0.2
# A chain that has not moved in so many draws is where the stand-in is far too high.
STUCK = 8
# Chains that have not mixed go on for up to this many times the draws asked for.
ROUNDS = 4
DIVERGENT_NATS = 1000.0
MOST_R_HAT = 1.03
LEAST_EFFECTIVE = 100
MOST_DIVERGENT = 0.01


Potential = Callable[[Floats], tuple[float, Floats]]


class State(NamedTuple):
    place: Floats
    potential: float
    gradient: Floats


class Chains:
    """The Gaussian is `centre` plus standard normals times `stretch`. A path of length pi / 2 draws from it anew."""

    def __init__(
        self, potential: Potential, modes: Sequence[Mode], chains: int, seed: int, stand_in: Interpolant | None = None
    ) -> None:
        self._true = potential
        self._stand_in = stand_in
        self._rng = np.random.default_rng([seed, 7])
        self._centre = modes[0].point
        self._stretch = modes[0].stretch
        self._shrink = linalg.inv(self._stretch)
        self._step = 0.4
        self._ridge = 1.0
        # Around the modes in turn, so that R-hat tells if chains cannot pass from one to another.
        self.places = [modes[i % len(modes)].point + self._normals() @ self._stretch / 2 for i in range(chains)]
        self._start()

    def warm_up(self) -> None:
        for window, draws in enumerate(WINDOWS, 1):
            history, held = [], []
            for turn in range(max(draws // len(self.places), 12)):
                chances, holds, _ = self.advance()
                self._step *= math.exp(2 * (chances.mean() - ACCEPTED) / math.sqrt(turn + 2))
                self._step = min(self._step, LONGEST_STEP)
                history.append([(state.place, state.gradient) for state in self._states])
                held.append(holds)
            places, gradients = np.moveaxis(np.array(history[3:]), 2, 0)
            if window == len(WINDOWS) - 1 and np.mean(held) < LEAST_HELD:
                self._stand_in = None
            if window < len(WINDOWS):
                self._refit(places, gradients)
                self.learn(places)

    def learn(self, places: Floats) -> None:
        """A bent ridge is far longer than the Gaussian that fits across it, and short paths would only wander on it."""
        ratios = places.std((0, 1)) / np.linalg.norm(self._stretch, axis=0)
        self._ridge = float(np.clip(ratios.max(), 1, LONGEST_RIDGE))
        if self._stand_in:
            self._stand_in.refit()
        self._start()

    def advance(self) -> tuple[Floats, Floats, Floats]:
        """One draw of each chain. It returns the chances of their paths and of holding, and which diverged."""
        found = []
        for i, end in enumerate(self._states):
            chances, diverged = [], False
            for _ in range(min(math.ceil(2 * self._ridge - 1), MOST_PATHS) if self._stand_in else 1):
                end, chance, failed = self._move(end)
                chances.append(chance)
                diverged |= failed
            error = self._error(end.place)
            if self._rng.random() < (holds := _chance(error - self._errors[i])):
                self.places[i], self._states[i], self._errors[i] = end.place, end, error
            found.append((sum(chances) / len(chances), holds, diverged))
        first, second, third = np.transpose(found)
        return first, second, third

    def _start(self) -> None:
        self._potential = self._stand_in.potential if self._stand_in else self._true
        self._states = [State(place, *self._potential(place)) for place in self.places]
        self._errors = list(map(self._error, self.places))

    def _error(self, place: Floats) -> float:
        return self._stand_in.error(place) if self._stand_in else 0.0

    def _move(self, state: State) -> tuple[State, float, bool]:
        """A path that fails badly is tried again more finely, so that no chain sticks where the posterior is stiff.

        That is delayed rejection (Turok, Modi and Carpenter 2024): the way back must fail at its first try too.
        """
        # Of many lengths, since one of pi or more would take the other directions back to where they were.
        length = math.pi / 2 * (self._rng.uniform(0.7, 1.3) + (self._ridge - 1) * self._rng.uniform(0, 2))
        steps = math.ceil(length / (self._step * self._rng.uniform(0.6, 1.3)))
        step, steps = length / steps, min(steps, MOST_STEPS)
        momentum = self._normals()
        end, _, error = self._path(state, momentum, step, steps)
        chance = _chance(error)
        if self._rng.random() < chance:
            return end, chance, False
        if self._rng.random() >= (1 - chance) ** RELUCTANCE:
            return state, chance, False
        end, momentum, error = self._path(state, momentum, step / FINER, FINER * steps)
        if error == math.inf:
            return state, chance, True
        back = _chance(self._path(end, -momentum, step, steps)[2])
        odds = np.exp(-error) * ((1 - back) / (1 - chance)) ** (1 + RELUCTANCE)
        return end if self._rng.random() < odds else state, chance, False

    def _path(self, state: State, momentum: Floats, step: float, steps: int) -> tuple[State, Floats, float]:
        """Where it ends, with what momentum, and the error in its energy."""
        cos, sin = math.cos(step), math.sin(step)
        place = (state.place - self._centre) @ self._shrink
        energy = state.potential + momentum @ momentum / 2
        force = place - self._stretch @ state.gradient
        error = 0.0
        for _ in range(steps):
            momentum = momentum + step / 2 * force
            place, momentum = cos * place + sin * momentum, cos * momentum - sin * place
            there = self._centre + place @ self._stretch
            state = State(there, *self._potential(there))
            force = place - self._stretch @ state.gradient
            momentum = momentum + step / 2 * force
            if not (error := float(state.potential + momentum @ momentum / 2 - energy)) < DIVERGENT_NATS:
                return state, momentum, math.inf
        return state, momentum, error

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


def _chance(error: float) -> float:
    return 0.0 if math.isnan(error) else math.exp(-max(error, 0))


def _power(matrix: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * values.clip(min=1e-12) ** power @ vectors.T)


def sample(
    likelihood: SyntheticLikelihood, modes: Sequence[Mode], question: Question, report: Report
) -> tuple[Floats, Floats, Convergence]:
    """Points [chains, draws, unknowns], and which of them diverged. Raises unless the chains converged."""
    places: list[list[Floats]] = []
    marks = []
    with np.errstate(all="ignore"):  # A step that is far too long gives NaN, which counts as a divergence.
        stand_in = Interpolant(likelihood, modes, question.seed)
        chains = Chains(likelihood.potential, modes, question.chains, question.seed, stand_in)
        chains.warm_up()
        for end in range(question.draws, ROUNDS * question.draws + 1, question.draws):
            for step in range(len(places) + 1, end + 1):
                marks.append(chains.advance()[2])
                places.append(list(chains.places))
                if step % 10 == 0:
                    report(Progress(step, end, stage="sampling"))
                # Ever more seldom, so that the draws are not biased by it, or where the stand-in has a chain stuck.
                stuck = step % STUCK == 0 and np.equal(places[-1], places[-STUCK]).all(1).any()
                if stuck or (step >= 64 and step.bit_count() == 1):
                    chains.learn(np.array(places))
            # The measures go by ranks, which places and points share.
            draws, diverging = np.swapaxes(places, 0, 1), np.transpose(marks)
            convergence = diagnose(draws, diverging)
            if not (faults := faults_of(convergence, diverging.size)):
                points = [[likelihood.coordinates.to_point(place)[0] for place in chain] for chain in draws]
                return np.array(points), diverging, convergence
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
