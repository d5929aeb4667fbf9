"""Several simulators as one, in which a label says which of them made the data. Its posterior compares them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, overload

import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict, replace

from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_checks import UNIFORM_LIMIT
from amortix.simulate.randomness import Randomness
from amortix.simulate.simulators import Outputs, Simulator
from amortix.spec.arrays import Floats
from amortix.spec.declarations import by_name
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable, latent

LABEL = "model"
# What two declarations of the same data may differ in.
_MAY_DIFFER = ("unit", "description", "nan_is_outcome")


@overload
def one_of(*rivals: Simulator, **named: Simulator) -> Simulator: ...
@overload
def one_of(*rivals: Dataset, **named: Dataset) -> Dataset: ...
def one_of(*rivals: Any, **named: Any) -> Any:
    """Join simulators of the same data into one, to train on. Its latent `model` says which made the data.

    They are equally likely before the data. Each one's latents get its name in front of theirs.

    Args:
        rivals: Two or more simulators, or datasets, that declare the same data and settings.
        named: The same, under names of your choice.
    Returns:
        A `Simulator`, or a `Dataset` with as many simulations of each as the smallest has.
    Raises:
        InvalidInput: Their data or settings differ.
    Example:
        heads = data("heads", count=True, log=False)
        fair = amortix.simulator(heads)(lambda rng: rng.binomial(40, 0.5))
        bent = amortix.simulator(latent("p", (0, 1)), heads)(lambda p, rng: rng.binomial(40, p))
        coin = amortix.one_of(fair=fair, bent=bent)
    """
    every = [*rivals, *named.values()]
    if len(every) < 2 or not any(all(isinstance(each, kind) for each in every) for kind in (Simulator, Dataset)):
        raise InvalidInput("give two or more simulators, or else as many datasets", "one_of")
    by_label = {each.schema.name: each for each in rivals} | named
    if len(by_label) < len(every) or not all(label.isidentifier() for label in by_label):
        raise InvalidInput("each needs a name of its own; give them as one_of(first=..., second=...)", "one_of")
    _check_alike({label: each.schema for label, each in by_label.items()})
    return _Rivals(by_label) if isinstance(every[0], Simulator) else _joined(by_label)


class _Rivals(Simulator):
    def __init__(self, rivals: Mapping[str, Simulator]) -> None:
        for each in rivals.values():
            each.check_storable()
        first = next(iter(rivals.values()))
        schemas = {label: each.schema for label, each in rivals.items()}

        def function(**_: Any) -> NoReturn:
            raise InvalidInput(f"it stands for several functions; use one of those: {', '.join(rivals)}", "simulator")

        # `size` in a signature says that the data are independent rows.
        size = [inspect.Parameter("size", inspect.Parameter.KEYWORD_ONLY)] * first.open_ended
        vars(function)["__signature__"] = inspect.Signature([*size, *inspect.signature(function).parameters.values()])
        super().__init__(function, _variables(schemas), all(each.vectorized for each in rivals.values()))
        self.schema = _schema(schemas)
        self.name = self.schema.name
        self.rivals = tuple(rivals.values())
        self._columns = _columns(schemas)
        self._randomness = Randomness(self.name, *(each.function for each in self.rivals))

    def prepare(self) -> None:
        for each in self.rivals:
            each.prepare()
        super().prepare()

    def _call_all(self, rows: Floats, x: Floats, outputs: Outputs, shared: dict[str, Any]) -> None:
        for label, (rival, columns) in enumerate(zip(self.rivals, self._columns, strict=True)):
            if len(own := np.flatnonzero(rows[:, 0] == label)):
                targets = {variable: values[own] for variable, values in outputs.targets.items()}
                rival._call_all(rows[own][:, columns], x[own], Outputs(outputs.groups, targets, {}), shared)
                for variable, values in targets.items():
                    outputs.targets[variable][own] = values


def _joined(datasets: Mapping[str, Dataset]) -> Dataset:
    """A row's latents of the other simulators are drawn from their priors. Failed rows keep their share."""
    schemas = {label: each.schema for label, each in datasets.items()}
    schema = _schema(schemas).with_outcomes(schemas.values())
    count = min(map(len, datasets.values()))
    rng = np.random.default_rng(0)
    parts = []
    for label, (dataset, columns) in enumerate(zip(datasets.values(), _columns(schemas), strict=True)):
        chosen = np.sort(rng.choice(len(dataset), count, replace=False))
        parameters = Dependence(schema.parameters).from_unit(rng.random((count, len(schema.parameters))))
        parameters[:, 0] = label
        parameters[:, columns] = dataset.rows[chosen, : len(columns)]
        rows = np.hstack([parameters, dataset.rows[chosen, len(columns) :]])
        parts.append(Dataset(replace(schema, failed=int((chosen >= dataset.usable).sum())), rows))
    _check_same_designs(dict(zip(datasets, parts, strict=True)))
    return Dataset.join(parts)


def _variables(schemas: Mapping[str, Schema]) -> list[Variable]:
    own = [
        replace(variable, name=f"{label}_{variable.name}")
        for label, schema in schemas.items()
        for variable in schema.variables
        if variable.role == "latent"
    ]
    shared = [variable for variable in next(iter(schemas.values())).variables if variable.role != "latent"]
    return [latent(LABEL, labels=list(schemas), description="Which simulator made the data"), *own, *shared]


def _schema(schemas: Mapping[str, Schema]) -> Schema:
    first = next(iter(schemas.values()))
    description = f"Which of {', '.join(schemas)} made the data."
    name = "_or_".join(schemas)
    return replace(first, name=name, description=description, variables=tuple(_variables(schemas)), example=UNSET)


def _columns(schemas: Mapping[str, Schema]) -> list[list[int]]:
    """Where each one's latents and settings lie in a row of all."""
    names = [variable.name for variable in _variables(schemas) if variable.role != "data"]
    return [
        [names.index(f"{label}_{v.name}" if v.role == "latent" else v.name) for v in schema.parameters]
        for label, schema in schemas.items()
    ]


def _check_alike(schemas: Mapping[str, Schema]) -> None:
    (label, first), *others = ((label, _shared(schema)) for label, schema in schemas.items())
    for other, own in others:
        if differing := [key for key in first | own if first.get(key) != own.get(key)]:
            what = differing[0]
            raise InvalidInput(
                f"{label} and {other} must declare the same data and settings, but differ in {what}: "
                f"{first.get(what)!s:.200} against {own.get(what)!s:.200}",
                "one_of",
            )
    if focused := [label for label, schema in schemas.items() if schema.is_focused]:
        raise InvalidInput("its latents fill only a part of its prior, so it would be favoured", focused[0])


def _shared(schema: Schema) -> dict[str, object]:
    variables = sorted((v for v in schema.variables if v.role != "latent"), key=lambda v: v.role)
    each = {
        f"the {key} of {v.name}": value for v in variables for key, value in asdict(v).items() if key not in _MAY_DIFFER
    }
    names = ", ".join(by_name(variables))
    return {"their names": names, **each, "their points": schema.points, "their limits": schema.limits}


def _check_same_designs(datasets: Mapping[str, Dataset]) -> None:
    """Otherwise the network would tell the simulators apart by their settings or places, and not by their data."""
    (label, first), *others = ((label, _designs(each)) for label, each in datasets.items())
    for other, own in others:
        for name in first:
            if _distance([first[name], own[name]]) > UNIFORM_LIMIT:
                raise InvalidInput(f"{label} and {other} were simulated at other values of it; draw it alike", name)


def _designs(dataset: Dataset) -> dict[str, Floats]:
    """A number for each simulation: its settings, and the sum of each covariate."""
    schema = dataset.schema
    found = {
        v.name: column for v, column in zip(schema.parameters, dataset.rows.T, strict=False) if v.role == "setting"
    }
    for variable, _, x in schema.series(dataset.rows):
        found |= {c.name: np.nansum(x[..., d], 1) for d, c in enumerate(variable.covariates)}
    return {name: np.sort(values.astype(np.float32)).astype(np.float64) for name, values in found.items()}


def _distance(samples: Sequence[Floats]) -> float:
    """Kolmogorov and Smirnov's, of two sorted samples of one size, in its standard units."""
    one, other = (np.searchsorted(sample, np.concatenate(samples), "right") for sample in samples)
    return float(np.abs(one - other).max() / np.sqrt(2 * len(samples[0])))
