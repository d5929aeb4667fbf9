"""What a run takes from some first simulations: the scales of their data, and which inputs the network needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import by_variable
from amortix_model.encoding.layout import Floats, Tokens
from amortix_model.network.config import NetworkConfig
from amortix_model.simulations.simulation import learn_scaling
from amortix_model.simulations.tables import has_faint_axes, has_precise_estimates, has_varying_noise, learn_scales
from amortix_model.simulations.training_data import TrainingData
from amortix_model.training.config import TrainConfig

ROWS = 1024
POINTS = 32
# Of a dataset, a network without attention reads up to so many values, for its linear estimates.
MOST_VALUES = 2**22
NOTABLE_SHARE = 0.005


class Pilot(NamedTuple):
    scaling: dict[str, tuple[float, float]]
    scales: dict[str, Tokens]  # empty for attention
    notes: list[str]
    network: NetworkConfig


def run_pilot(training_data: TrainingData, config: TrainConfig) -> Pilot:
    limits = training_data.limits
    variables = training_data.variables
    codec = Codec(variables, {})
    data = codec.layout.data
    source = training_data.source
    rng = np.random.default_rng([config.seed, 0, 1])
    network = config.network
    if network.encoder == "attention":
        # Enough points to meet every output.
        points = max(limits.min_observations, min(limits.max_observations, POINTS), len(data))
        series = np.full(ROWS, points)
        drawn = source.draw(series, series, points, rng).points
        if len(np.unique(drawn[..., col.POINT_VAR])) < len(data):  # A design may only ever ask for an output.
            drawn = source.draw(series, series, 2 * points, rng).points
        own = by_variable(codec.layout, drawn)
        values = {i: own[i][:, col.POINT_VALUE] for i in data}
        scaling = learn_scaling(codec, values)
        return Pilot(scaling, {}, _notes(Codec(variables, scaling), values), network)

    count = min(training_data.trained_rows or ROWS, max(ROWS, MOST_VALUES // limits.max_observations))
    stored = source.table(count, POINTS, rng)
    values = {i: own.ravel() for i, (_, own, _) in zip(data, stored.schema.series(stored.rows), strict=True)}
    scaling = learn_scaling(codec, values, wide=True)
    codec = Codec(variables, scaling)
    is_focused = bool(training_data.proposal)
    # Fields ask for a linear start, and their data are estimates already.
    if network.encoder == "fixed" and not is_focused and not network.starts_linear:
        if network.linear_start is UNSET and has_precise_estimates(stored, codec, network):
            network = replace(network, linear_start=True)
        if network.principal_axes is UNSET and has_faint_axes(stored, codec, network):
            network = replace(network, principal_axes=True)
        if network.residuals is UNSET and has_varying_noise(stored, codec, network):
            network = replace(network, residuals=True)
    scales = learn_scales(stored, codec, network, is_focused, training_data.estimated)
    return Pilot(scaling, scales, _notes(codec, values), network)


def _notes(codec: Codec, simulated: Mapping[int, Floats]) -> list[str]:
    notes = []
    for i, values in simulated.items():
        variable = codec.layout.variables[i]
        if variable.labels or variable.any_units:
            continue
        distance = np.abs(codec.transform[i].forward(values[np.isfinite(values)]))
        if (share := (distance > col.LARGEST_VALUE).mean()) > NOTABLE_SHARE:
            notes.append(
                f"{share:.1%} of the values of {variable.name} are so far from the rest that the model cannot tell "
                "them apart or predict them; a log scale (log=True) would keep them."
            )
    return notes
