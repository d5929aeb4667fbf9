"""Draws of whatever was asked for, given each draw's latents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from amortix.spec.bounds import snap
from amortix.spec.errors import InvalidInput
from amortix.spec.transforms import range_of
from amortix.spec.wire import Notice, Value
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Bools, Floats, Layout
from amortix_model.encoding.token_parts import EXACT_WHOLE
from amortix_model.inference import joint
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.runtime.base import Steps


def caveats(layout: Layout, points: Floats) -> list[Notice]:
    """Of what `by_network` draws."""
    message = "the data are drawn by the network, given each draw's latents, so they are approximate"
    return [Notice("approximate_predictions", message)] if is_data(layout, points).any() else []


def parameters_of(layout: Layout, table: Floats) -> dict[str, Floats]:
    return {layout.variables[var].name: table[:, var] for var in layout.parameters}


def table_of(layout: Layout, parameters: Mapping[str, Floats], count: int) -> Floats:
    """[draws, variables], with NaN for data."""
    table = np.full((count, len(layout.variables)), np.nan)
    for name, values in parameters.items():
        table[:, layout.index[name]] = values
    return table


def read_given(model: Model, context: Context, given: Mapping[str, Sequence[Value]], count: int) -> Floats:
    """A request's `given`, as such a table."""
    layout = model.layout
    table = np.tile(context.beliefs.known, (count, 1))
    unknown = {layout.variables[var].name: var for var in layout.latents if np.isnan(table[0, var])}
    if given.keys() != unknown.keys() or any(len(values) != count for values in given.values()):
        raise InvalidInput(f"give n = {count} values for each unknown latent: {', '.join(unknown) or 'none'}", "given")
    for name, var in unknown.items():
        labels = layout.variables[var].labels
        low, high = range_of(layout.variables[var]) or (0.0, np.inf)
        positions: dict[Value, int] = {label: position for position, label in enumerate(labels)}
        table[:, var] = [positions.get(v, np.nan) if labels or isinstance(v, str) else v for v in given[name]]
        rounded = ~layout.is_count[var] | (table[:, var] >= EXACT_WHOLE)
        table[rounded, var] = snap(table[rounded, var], low, high)
        legal = (low <= table[:, var]) & (table[:, var] <= high)
        if not legal.all() or (layout.is_count[var] and (table[:, var] % 1).any()):
            wanted = ", ".join(labels) or f"{'whole ' * int(layout.is_count[var])}numbers from {low:.6g} to {high:.6g}"
            raise InvalidInput(f"some of these do not work for {name}; use {wanted}", f"given.{name}")
    return table


def is_data(layout: Layout, points: Floats) -> Bools:
    return np.isin(points[:, col.POINT_VAR], layout.data)


def by_network(model: Model, encoded: Encoded, points: Floats, table: Floats, seed: int) -> Steps[Floats]:
    """Draws [rows of the table, points]. The latents enter the buffer, and the data are drawn after them."""
    draws = table[:, points[:, col.POINT_VAR].astype(np.int64)]
    data = is_data(model.layout, points)
    if data.any():
        latents = points_of(model.layout, model.layout.latents, np.ones(len(model.layout.latents)))
        both = yield from joint.sample(model, encoded, np.concatenate([latents, points[data]]), len(table), seed, table)
        draws[:, data] = both[:, len(latents) :]
    return draws


def by_forecast(
    forecast: Callable[[Mapping[str, Floats], Floats], Floats], layout: Layout, points: Floats, table: Floats
) -> Floats:
    """As `by_network`, from `forecast(parameters, places)` of the process itself."""
    draws = table[:, points[:, col.POINT_VAR].astype(np.int64)]
    data = is_data(layout, points)
    if data.any():
        draws[:, data] = forecast(parameters_of(layout, table), points[data, col.POINT_X :])
    return draws
