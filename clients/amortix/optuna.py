"""A sampler for Optuna (Akiba et al. 2019). It needs the extra [optuna]."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from amortix.client import Client
from amortix.conditioned import warn
from amortix.errors import InvalidInput
from amortix.extras import require
from amortix.optimizer import Optimizer
from amortix.wire import Notice, Prior

if TYPE_CHECKING:
    import optuna
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial
else:
    optuna = require("optuna", "optuna")

MOST_INPUTS = 4
# Rounding to whole numbers or steps can repeat a trial; so many suggestions are tried for one that does not.
TRIES = 4
# Not an attribute, so that a sampler can be pickled as Optuna's own can.
_sampling = threading.Lock()


class AmortixSampler(optuna.samplers.BaseSampler):
    """Chooses up to four numeric parameters together, from all of a study's trials.

    Categories, further parameters and the first trial go to `independent_sampler`, which is TPE unless given.
    `priors` say, by parameter, where the best value is likely to be; on a log scale, give an interval.
    """

    def __init__(
        self,
        *,
        priors: Mapping[str, Prior] | None = None,
        seed: int | None = None,
        client: Client | None = None,
        independent_sampler: optuna.samplers.BaseSampler | None = None,
        model: str = "optimize",
    ) -> None:
        self._priors, self._client, self._model = dict(priors or {}), client, model
        self._rng = np.random.default_rng(seed)
        self._independent = independent_sampler or optuna.samplers.TPESampler(seed=seed)
        # A running trial stores its parameters only as it asks for them.
        self._promised: dict[tuple[str, int], dict[str, Any]] = {}

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        self._raise_error_if_multi_objective(study)
        shared = optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))
        numbers = optuna.distributions.FloatDistribution, optuna.distributions.IntDistribution
        names = [name for name, kind in shared.items() if isinstance(kind, numbers) and not kind.single()]
        names.sort(key=lambda name: name not in self._priors)
        if others := ", ".join(names[MOST_INPUTS:]):
            sampler = type(self._independent).__name__
            warn([Notice("too_many_inputs", f"Amortix chooses {MOST_INPUTS} parameters; {sampler} chooses {others}")])
        return {name: shared[name] for name in names[:MOST_INPUTS]}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        axes = [_Axis(name, distribution) for name, distribution in search_space.items()]
        with _sampling:
            optimizer, tried = self._replay(study, trial, axes)
            for _ in range(TRIES):
                chosen = {axis.name: axis.value(x) for axis, x in zip(axes, optimizer.ask().tolist(), strict=True)}
                if chosen not in tried:
                    self._promised[study.study_name, trial.number] = chosen
                    return chosen
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._independent.before_trial(study, trial)

    def after_trial(self, study: optuna.Study, trial: FrozenTrial, state: Any, values: Any) -> None:
        self._promised.pop((study.study_name, trial.number), None)
        self._independent.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        self._rng = np.random.default_rng()
        self._independent.reseed_rng()

    def _replay(
        self, study: optuna.Study, current: FrozenTrial, axes: list[_Axis]
    ) -> tuple[Optimizer, list[dict[str, Any]]]:
        """An optimizer that knows the study's trials. Pruned ones count as failed, and running ones are pending."""
        optimizer = Optimizer(
            [axis.bounds for axis in axes],
            study.direction.name.lower(),
            client=self._client,
            prior=[axis.prior(self._priors.get(axis.name)) for axis in axes],
            seed=int(self._rng.integers(2**48)),
            model=self._model,
        )
        tried, running = [], []
        for trial in study.get_trials(deepcopy=False):
            params = self._promised.get((study.study_name, trial.number), {}) | trial.params
            if trial.number != current.number and all(axis.holds(params.get(axis.name)) for axis in axes):
                tried.append({axis.name: params[axis.name] for axis in axes})
                place = np.array([axis.place(params[axis.name]) for axis in axes])
                if trial.state.is_finished():
                    optimizer.tell(place, trial.value if trial.state == optuna.trial.TrialState.COMPLETE else None)
                else:
                    running.append(place)
        optimizer.pending += running
        return optimizer, tried


@dataclass(frozen=True)
class _Axis:
    """A parameter on its own scale, where each of its steps has a cell."""

    name: str
    kind: Any

    @property
    def bounds(self) -> tuple[float, float]:
        margin = (self.kind.step or 0) / 2
        return self.place(self.kind.low - margin), self.place(self.kind.high + margin)

    def holds(self, value: object) -> bool:
        return isinstance(value, int | float) and self.kind.low <= value <= self.kind.high

    def place(self, value: float) -> float:
        return math.log(value) if self.kind.log else value

    def value(self, place: float) -> Any:
        kind, value = self.kind, math.exp(place) if self.kind.log else place
        if kind.step:
            value = kind.low + kind.step * round((value - kind.low) / kind.step)
        return min(max(value, kind.low), kind.high)

    def prior(self, given: Prior | None) -> Prior | None:
        if given is None or not self.kind.log:
            return given
        if given.interval is None or min(given.interval) <= 0:
            raise InvalidInput("on a log scale, give a prior as an interval above 0", self.name)
        return Prior(interval=(math.log(given.interval[0]), math.log(given.interval[1])))
