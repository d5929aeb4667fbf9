"""The example on a model's card."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np

from amortix.spec.declarations import most_trials
from amortix.spec.rows import join_rows, paired_groups
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Layout
from amortix_model.encoding.token_parts import as_value
from amortix_model.network.config import NetworkConfig
from amortix_model.simulations.training_data import TrainingData

EXAMPLE_POINTS = 12


def example_of(training_data: TrainingData, network: NetworkConfig) -> list[dict[str, Any]]:
    """One simulation as tokens, for whoever wants to try the model."""
    limits = training_data.limits
    variables = training_data.variables
    size = np.array([np.clip(EXAMPLE_POINTS, limits.min_observations, limits.max_observations)])
    if most_trials(variables) or any(v.nan_is_outcome for v in variables):
        return list(msgspec.to_builtins(_example_table(training_data, int(size[0]))))
    by_row = Layout(variables, network).by_row
    drawn = training_data.unseen().draw(size, size, int(size[0]), np.random.default_rng(0), by_row)
    settings = [[i, drawn.parameters[0, i], 0] for i, v in enumerate(variables) if v.role == "setting"]
    groups = paired_groups(variables)
    paired = {v.name for group in groups for v in group}
    first_at: dict[tuple[float, ...], str] = {}
    tokens = []
    rows: dict[float, dict[str, Token]] = {}
    for var, value, row, *x in [*settings, *sorted(drawn.points[0].tolist(), key=lambda point: point[col.POINT_X])]:
        variable = variables[int(var)]
        place = (x if len(x) > 1 else x[0]) if variable.covariates else None
        token = Token(variable.name, place, as_value(variable, value))
        if variable.name in paired and network.rows:
            rows.setdefault(row, {})[variable.name] = token
        # A network that cannot read rows does not answer for paired outputs at one place.
        elif variable.name not in paired or first_at.setdefault(tuple(x), variable.name) == variable.name:
            tokens.append(token)
    for group in groups:
        names = {v.name for v in group}
        own = [(cells, next(iter(cells.values())).x) for cells in rows.values() if cells.keys() <= names]
        columns = {v.name: [cells.get(v.name, Token(v.name, x, None)) for cells, x in own] for v in group}
        tokens += [token for token in join_rows(group, columns) if token.value is not None]
    return list(msgspec.to_builtins(tokens))


def _example_table(training_data: TrainingData, observations: int) -> list[Token]:
    stored = training_data.unseen().table(1, observations, np.random.default_rng(0))
    schema = stored.schema
    table = schema.table(stored.rows)[0, : -(-observations // len(schema.data))]
    columns: list[Variable | Covariate] = [*schema.data, *schema.covariates]
    rows = {each.name: [as_value(each, value) for value in own] for each, own in zip(columns, table.T, strict=True)}
    settings = [(v, value) for v, value in zip(schema.parameters, stored.rows[0], strict=False) if v.role == "setting"]
    return [*(Token(v.name, value=as_value(v, value)) for v, value in settings), Token(rows=rows)]
