"""A simulator, a table of summaries and the options of a fit, checked against each other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import msgspec
import numpy as np
from msgspec.structs import replace

from amortix.client.conditioned import warn
from amortix.populations.centre_priors import take_joint
from amortix.populations.parameters import variation_of
from amortix.populations.pool import sobol_pool
from amortix.populations.question import checked_question, implausible
from amortix.populations.result import Population
from amortix.populations.rows import checked, numbers_of
from amortix.populations.summaries import to_rows
from amortix.populations.wire import Question, Scale, to_question
from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import as_floats
from amortix.spec.declarations import by_name, listed
from amortix.spec.errors import InvalidInput, check_keywords
from amortix.spec.job_wire import DatasetInfo
from amortix.spec.variables import Variable
from amortix.spec.wire import Prior

# A simulator, a pool of its simulations, or one that was uploaded.
Subject = Simulator | Dataset | DatasetInfo

USUAL_DISCREPANCY = (0.3, 0.2)
_ASKED = ("chains", "draws", "emulator_steps", "seed")
AssayCV = float | Prior | Literal["unknown"]


class Options(TypedDict, total=False):
    """`Client.population` describes them."""

    settings: Mapping[str, float | str]
    centres: Any
    spreads: Mapping[str, float | Prior]
    scales: Mapping[str, Scale]
    correlations: Any
    assay_cv: AssayCV | Mapping[str, AssayCV]
    plausible: Mapping[str, tuple[float | None, float | None]]
    discrepancy: bool | tuple[float, float]
    simulations: int
    workers: int
    emulator_steps: int
    chains: int
    draws: int
    seed: int
    model: str
    progress: bool


class Study:
    def __init__(self, subject: Subject, schema: Schema, summaries: Any, options: Options) -> None:
        check_keywords(options, Options)
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        if "simulations" in given and not isinstance(subject, Simulator):
            raise InvalidInput("a pool has the simulations that it has; leave this out", "simulations")
        if not isinstance(settings := given.get("settings", {}), Mapping):
            raise InvalidInput("give values by name, such as {'dose': 5}", "settings")
        self.subject = subject
        self.schema = schema
        self._options = given
        self.model: str = given.get("model", "")
        self.progress: bool = given.get("progress", True)
        rows, self.notes = to_rows(summaries, schema, settings)
        layer = given.get("discrepancy", False)
        if not isinstance(cvs := given.get("assay_cv", {}), Mapping):
            cvs = dict.fromkeys((v.name for v in schema.data), cvs)
        asked = {key: given[key] for key in _ASKED if key in given} | {
            "rows": checked(rows, schema),
            "spreads": _by_part(given.get("spreads", {}), schema.parameters),
            "scales": _by_part(given.get("scales", {}), schema.parameters),
            "assay_cv": _by_part(cvs, schema.data),
            "plausible": _by_part(given.get("plausible", {}), schema.data),
            "correlations": _pairs(given.get("correlations", {}), schema),
            "discrepancy": (USUAL_DISCREPANCY if layer else None) if isinstance(layer, bool | np.bool_) else layer,
        }
        # The scales come first, since a prior of any shape is put on its parameter's.
        scaled = variation_of(schema, _question({"rows": [], "scales": asked["scales"]})).parameters
        centres, asked["joint_centres"] = take_joint(given.get("centres", {}), scaled, self.notes)
        self.question = checked_question(_question(asked | {"centres": _by_part(centres, schema.parameters)}), schema)
        self.variation = variation_of(schema, self.question)
        if beyond := implausible(self.question):
            cause = f"a value outside its plausible range was put down to assay noise (row {numbers_of(beyond)})"
            self.notes.append(f"{cause}; if a patient really had it, widen the range")

    def pool(self) -> Dataset | None:
        """None if it is on a server."""
        if not isinstance(self.subject, Simulator):
            return self.subject if isinstance(self.subject, Dataset) else None
        count = self._options.get("simulations")
        workers = self._options.get("workers")
        # A table of untimed readouts alone leaves the time open.
        times = {row.time for row in self.question.rows if row.time is not None}
        times = times or {covariate.bounds[1] for covariate in self.schema.covariates if covariate.bounds}
        return sobol_pool(self.subject, times, count, seed=self.question.seed, workers=workers, progress=self.progress)

    def deliver(self, population: Population) -> Population:
        """With the notes on the table, and its warnings told."""
        findings = replace(population.record.findings, notes=list(self.notes))
        warn(population.warnings)
        return Population(replace(population.record, findings=findings), population.arrays)


def _question(asked: Mapping[str, Any]) -> Question:
    return to_question(msgspec.to_builtins(asked, enc_hook=_plain))


def _by_part(given: Any, variables: list[Variable]) -> Any:
    """A vector's name stands for those of its parts that are not named themselves."""
    if not hasattr(given, "items"):
        return given
    parts = {name: [v.name for v in group] for name, group in by_name(variables).items()}
    whole = {part: value for name, value in given.items() for part in parts.get(name, ())}
    return whole | {name: value for name, value in given.items() if name not in parts}


def _plain(given: Any) -> Any:
    if isinstance(given, np.generic | np.ndarray):
        return given.tolist()
    if hasattr(given, "items"):
        return dict(given.items())
    raise InvalidInput(f"{given!r:.80} does not work here; use numbers, names and amortix.Prior", "options")


def _pairs(given: Any, schema: Schema) -> list[Any]:
    if isinstance(given, Mapping) and all(isinstance(pair, tuple) for pair in given):
        return [(*pair, value) for pair, value in given.items()]
    names = [v.name for v in schema.parameters if v.role == "latent"]
    down, across = (given.index, given.columns) if hasattr(given, "columns") else (names, names)
    try:
        matrix = as_floats(given).reshape(len(down), len(across))
    except (TypeError, ValueError):
        cause = f"give a matrix for {listed(names)} in that order, or a dict such as {{('a', 'b'): 0.3}}"
        raise InvalidInput(cause, "correlations") from None
    down, across = list(down), list(across)
    # Zeros are left out, and so is what only mirrors another entry, so that a large matrix fits in a job.
    mirrored = np.tril(matrix == matrix.T, -1) if down == across else np.zeros(matrix.shape, bool)
    is_usual = (matrix == 0) & (mirrored | mirrored.T)
    return [(down[i], across[j], matrix[i, j]) for i, j in np.argwhere(~mirrored & ~is_usual)]
