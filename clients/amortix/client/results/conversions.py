"""Answers for pandas and ArviZ. The fit check and the warnings go along, as `attrs`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amortix.client.results.arrays import DrawArrays, values_array
from amortix.client.results.base import Result
from amortix.spec.declarations import by_name
from amortix.spec.extras import require
from amortix.spec.rows import observations_of, places_array, tokens_by_name
from amortix.spec.wire import Token


def data_frame(content: Any, index: Sequence[str] = (), result: Result | None = None) -> Any:
    frame = require("pandas", "notebook").DataFrame(content)
    if index:
        frame = frame.reindex(columns=list(dict.fromkeys([*index, *frame]))).set_index(list(index))
    frame.attrs.update(_attributes(result) if result is not None else {})
    return frame


def inference_data(draws: DrawArrays, observed: Sequence[Token] = ()) -> Any:
    """One chain of independent draws. Settings and known latents are constants, which ArviZ cannot summarize."""
    xarray = require("xarray", "notebook")
    groups: dict[str, dict[str, Any]] = {}
    names = set(draws)
    for name, parts in by_name(draws.card.variables).items():
        drawn = [part.name for part in parts if part.name in names]
        for each in [name] if len(drawn) == len(parts) else drawn:
            values = draws[each]
            is_data = parts[0].role == "data"
            dims = [f"{name}_point"] * (is_data and draws[drawn[0]].ndim > 1) + [f"{name}_part"] * (each not in drawn)
            if not is_data and draws.n > 1 and not parts[0].labels and (values == values[0]).all():
                groups.setdefault("constant_data", {})[each] = xarray.DataArray(values[0], dims=dims)
                continue
            coords = {"chain": [0], "draw": np.arange(draws.n), **_places(draws, name, draws.x.get(drawn[0]))}
            array = xarray.DataArray(values[None], coords, ["chain", "draw", *dims])
            groups.setdefault("posterior_predictive" if is_data else "posterior", {})[each] = array
    mentions = tokens_by_name(observed)
    for variable in draws.card.variables:
        tokens = list(observations_of(variable, mentions.get(variable.name, ())))
        if tokens and variable.role == "data":
            x = places_array([token.x for token in tokens]) if variable.covariates else None
            values = values_array(variable, [token.value for token in tokens])
            array = xarray.DataArray(values, _places(draws, variable.name, x), [f"{variable.name}_point"])
            groups.setdefault("observed_data", {})[variable.name] = array
    return for_arviz(groups, draws, draws.seed)


def for_arviz(groups: Mapping[str, Mapping[str, Any]], result: Result, seed: int) -> Any:
    """From each of ArviZ's groups' arrays by name."""
    arviz, xarray = require("arviz", "notebook"), require("xarray", "notebook")
    attrs = {**_attributes(result), "fit_ok": int(result.fit.ok), "seed": seed, "inference_library": "amortix"}
    datasets = {group: xarray.Dataset(arrays, attrs=attrs) for group, arrays in groups.items() if arrays}
    # ArviZ 1.0 replaced its own container with xarray's.
    return (
        arviz.InferenceData(**datasets) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(datasets)
    )


def _places(draws: DrawArrays, name: str, x: Any) -> Mapping[str, Any]:
    """Each covariate as a coordinate. They carry the variable's name, since each variable has places of its own."""
    if x is None:
        return {}
    covariates = next(v.covariates for v in draws.card.variables if v.covariates)
    columns = [np.array(column) for column in x.reshape(len(x), -1).T.tolist()]
    return {f"{name}_{c.name}": (f"{name}_point", column) for c, column in zip(covariates, columns, strict=False)}


def _attributes(result: Result) -> dict[str, Any]:
    warnings = "\n".join(notice.message for notice in result.warnings)
    return {"model": result.model, "fit_ok": result.fit.ok, "fit_p_value": result.fit.p_value, "warnings": warnings}
