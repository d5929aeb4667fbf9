"""A sampler for Optuna (Akiba et al. 2019). It needs the extra [optuna]."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from amortix.api.clients import Client
from amortix.api.optimizer import Optimizer
from amortix.client.conditioned import warn
from amortix.optuna.plans import Plan, Planner, widest
from amortix.optuna.space import Axis, Point, Record, Taken
from amortix.spec.extras import require
from amortix.spec.wire import Notice, Prior, next_seed

if TYPE_CHECKING:
    import optuna
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial
else:
    optuna = require("optuna", "optuna")

# Not an attribute, so that a sampler can be pickled as Optuna's own can.
_sampling = threading.RLock()


@dataclass
class _Running:
    """What a trial has not stored yet: it stores each parameter only once it has asked for it and got it."""

    given: dict[str, Any] = field(default_factory=dict)
    kinds: dict[str, BaseDistribution] = field(default_factory=dict)
    plan: Plan = field(default_factory=lambda: Plan({}, {}))


class AmortixSampler(optuna.samplers.BaseSampler):
    """An Optuna sampler that chooses up to six numeric parameters together. Their ranges may change between trials.

    No point is repeated while untried ones remain.

    Args:
        priors: By parameter, where its best value is likely to be. On a log scale, give an interval.
        seed: The same one repeats a study.
        client: Whom to ask. The default runs here.
        independent_sampler: It gets categories, parameters that some trials lack, further ones and the first trial.
            The default is TPE.
        model: The model that suggests.
    Example:
        study = optuna.create_study(sampler=amortix.optuna.AmortixSampler(seed=0))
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
        self._priors = dict(priors or {})
        self._client = client
        self._model = model
        self._rng = np.random.default_rng(seed)
        self._independent = independent_sampler or optuna.samplers.TPESampler(seed=seed)
        self._running: dict[tuple[str, int], _Running] = {}

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Empty, since Optuna shows the range that a trial asks for only to `sample_independent`.

        There the first numeric parameter has all of them planned, and the plan holds while their ranges allow it.
        """
        self._raise_error_if_multi_objective(study)
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        self._raise_error_if_multi_objective(study)
        axis = Axis.of(param_distribution)
        with _sampling:
            running = self._running.setdefault((study.study_name, trial.number), _Running())
            running.kinds[param_name] = param_distribution
            own, others = self._records(study, trial)
            taken = Taken(others)
            number = self._planned(study, own, others, taken, param_name, axis) if axis.ordered else None
            if number is None:
                drawn = self._independent.sample_independent(study, trial, param_name, param_distribution)
                number = axis.tidy(param_distribution.to_internal_repr(drawn))
            if math.isfinite(axis.size):
                number = taken.open_value(own.point, param_name, axis.around(number))
            running.given[param_name] = value = param_distribution.to_external_repr(number)
        return value

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._independent.before_trial(study, trial)

    def after_trial(self, study: optuna.Study, trial: FrozenTrial, state: Any, values: Any) -> None:
        with _sampling:
            self._running.pop((study.study_name, trial.number), None)
        self._independent.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        self._rng = np.random.default_rng()
        self._independent.reseed_rng()

    def _records(self, study: optuna.Study, current: FrozenTrial) -> tuple[Record, list[Record]]:
        """Of this trial, and of the others."""
        # Under Hyperband, the study's own method gives the trials of one bracket only.
        trials = [each for each in optuna.Study.get_trials(study, deepcopy=False) if each.number != current.number]
        trials.append(current)
        running = [self._running.get((study.study_name, trial.number)) for trial in trials]
        kinds = {name: kind for trial in trials for name, kind in trial.distributions.items()}
        kinds |= {name: kind for each in running if each for name, kind in each.kinds.items()}
        *others, own = (
            Record.of(trial, kinds, each.given if each else {}) for trial, each in zip(trials, running, strict=True)
        )
        return own, others

    def _planned(
        self, study: optuna.Study, own: Record, others: list[Record], taken: Taken, name: str, axis: Axis
    ) -> float | None:
        """The model's value for this parameter, if it is one of the model's."""

        def is_open(point: Point) -> bool:
            return taken.is_open(own.point | point)

        def make(bounds: list[tuple[float, float]], prior: list[Prior | float | None]) -> Optimizer:
            goal = study.direction.name.lower()
            seed = next_seed(self._rng)
            return Optimizer(bounds, goal, client=self._client, prior=prior, seed=seed, model=self._model)

        running = self._running[study.study_name, own.trial.number]
        if running.plan.serves(name, axis, own.point) and is_open(running.plan.point):
            return running.plan.point[name]
        visible = {trial.number for trial in study.get_trials(deepcopy=False)}
        records = [self._as_planned(study, record) for record in others if record.trial.number in visible]
        known = own.axes | {name: axis}
        if name not in (history := self._inputs(records, known)):
            return None
        running.plan = Planner(history, known, own.point).plan(make, records, self._priors, is_open)
        return running.plan.point[name]

    def _as_planned(self, study: optuna.Study, record: Record) -> Record:
        running = None if record.finished else self._running.get((study.study_name, record.trial.number))
        return replace(record, point=running.plan.point | record.point) if running else record

    def _inputs(self, records: Sequence[Record], known: Mapping[str, Axis]) -> dict[str, list[Axis]]:
        """The numeric parameters that every complete trial has, each with its ranges so far."""
        shared = [{name for name, axis in each.axes.items() if axis.ordered} for each in records if each.complete]
        history = {
            name: [record.axes[name] for record in records if name in record.axes]
            for name in sorted(set.intersection(*shared) if shared else ())
        }
        names = [name for name, axes in history.items() if widest([*axes, known.get(name, axes[-1])]).size > 1]
        names.sort(key=lambda name: name not in self._priors)
        most = self._most_inputs
        if further := ", ".join(names[most:]):
            sampler = type(self._independent).__name__
            warn([Notice("too_many_inputs", f"Amortix chooses {most} parameters; {sampler} chooses {further}")])
        return {name: history[name] for name in names[:most]}

    @cached_property
    def _most_inputs(self) -> int:
        optimizer = Optimizer([(0, 1)], client=self._client, model=self._model)
        return len(optimizer._client.run(optimizer._get_card()).variables[0].covariates)
