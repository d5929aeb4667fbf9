"""Answers for pandas and ArviZ. The fit check and the warnings go along, as `attrs`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amortix.client.results.arrays import DrawArrays, values_array
from amortix.client.results.base import Result
from amortix.client.results.observed import observations
from amortix.client.results.plots import positions
from amortix.spec.declarations import by_name
from amortix.spec.extras import require
from amortix.spec.variables import Variable, base_name

# ArviZ's groups, each with its arrays by name.
Groups = dict[str, dict[str, Any]]


def data_frame(content: Any, index: Sequence[str] = (), result: Result | None = None) -> Any:
    frame = require("pandas", "notebook").DataFrame(content)
    if index:
        frame = frame.reindex(columns=list(dict.fromkeys([*index, *frame]))).set_index(list(index))
    frame.attrs.update(_attributes(result) if result is not None else {})
    return frame


def groups_of(draws: DrawArrays, observed: bool = True) -> Groups:
    """One chain of independent draws. Settings and known latents are constants, which ArviZ cannot summarize."""
    groups: Groups = {}
    names = set(draws)
    for name, parts in by_name(draws.card.variables).items():
        drawn = [part.name for part in parts if part.name in names]
        for each in [name] if len(drawn) == len(parts) else drawn:
            values = draws[each]
            is_data = parts[0].role == "data"
            dims = [f"{name}_point"] * (is_data and draws[drawn[0]].ndim > 1) + [f"{name}_part"] * (each not in drawn)
            x = draws.x.get(drawn[0])
            if not is_data and draws.n > 1 and not parts[0].labels and (values == values[0]).all():
                groups.setdefault("constant_data", {})[each] = _array(parts[0], values[0], dims, x)
                continue
            array = _array(parts[0], values[None], ["chain", "draw", *dims], x)
            groups.setdefault("posterior_predictive" if is_data else "posterior", {})[each] = array
            if parts[0].labels and not is_data:
                wide = array.expand_dims({f"{name}_label": list(parts[0].labels)}, -1)
                groups["posterior"][f"{each}_is"] = (wide == wide[f"{name}_label"]).astype(np.int64)
    seen = {each.variable.name: each for each in observations(draws.card, draws.tokens)} if observed else {}
    for name, parts in by_name([each.variable for each in seen.values()]).items():
        own = [seen[part.name] for part in parts if len(seen[part.name].values)]
        is_vector = len(own) == len(parts) and parts[0].name != name
        is_vector = is_vector and all(np.array_equal(each.x, own[0].x) for each in own)
        for each, some in {name: own}.items() if is_vector else [(one.variable.name, [one]) for one in own]:
            values = np.stack([values_array(one.variable, one.values.tolist()) for one in some], -1)
            is_single = is_vector and parts[0].repeats == 1 and not parts[0].covariates
            dims = [f"{name}_point"] * (not is_single) + [f"{name}_part"] * is_vector
            values = values[0] if is_single else values if is_vector else values[:, 0]
            groups.setdefault("observed_data", {})[each] = _array(parts[0], values, dims, some[0].x)
    return groups


def _array(variable: Variable, values: Any, dims: Sequence[str], x: Any) -> Any:
    """Covariates are coordinates that carry the variable's name, since each variable has places of its own.

    ArviZ plots only numbers, so a label of data is its position among the attribute `labels`.
    """
    name = base_name(variable.name)
    coords: dict[str, Any] = {dim: np.arange(size) for dim, size in zip(dims, np.shape(values), strict=True)}
    if x is not None and variable.covariates:
        columns = [np.array(column) for column in x.reshape(len(x), -1).T.tolist()]
        pairs = zip(variable.covariates, columns, strict=False)
        coords |= {f"{name}_{covariate.name}": (f"{name}_point", column) for covariate, column in pairs}
    is_coded = variable.role == "data" and bool(variable.labels)
    attrs = {"labels": list(variable.labels)} if is_coded else {}
    xarray = require("xarray", "notebook")
    return xarray.DataArray(positions(variable, values) if is_coded else values, coords, dims, attrs=attrs)


def for_arviz(groups: Mapping[str, Mapping[str, Any]], result: Result, seed: int, left_out: str = "") -> Any:
    """From each of ArviZ's groups' arrays by name."""
    arviz = require("arviz", "notebook")
    xarray = require("xarray", "notebook")
    attrs = {**_attributes(result), "fit_ok": int(result.fit.ok), "seed": seed, "inference_library": "amortix"}
    attrs |= {"left_out": left_out} if left_out else {}
    datasets = {group: xarray.Dataset(arrays, attrs=attrs) for group, arrays in groups.items() if arrays}
    for group in datasets.keys() & {"posterior", "prior"}:
        # ArviZ does arithmetic on every variable, and leaves coordinates alone.
        texts = [name for name, array in groups[group].items() if array.dtype.kind == "U"]
        datasets[group] = datasets[group].set_coords(texts)
    # ArviZ 1.0 replaced its own container with xarray's.
    return (
        arviz.InferenceData(**datasets) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(datasets)
    )


def _attributes(result: Result) -> dict[str, Any]:
    warnings = "\n".join(notice.message for notice in result.warnings)
    return {"model": result.model, "fit_ok": result.fit.ok, "fit_p_value": result.fit.p_value, "warnings": warnings}
