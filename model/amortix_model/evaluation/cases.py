"""Held-out simulations as contexts, each with the truth behind it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix.spec.cards import Limits
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.simulations.beliefs import attach_beliefs
from amortix_model.simulations.simulation import PointSource

HELD_OUT_POINTS = 4
ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Case:
    encoded: Encoded
    latents: Floats  # the unknown latents, as points with their true values
    future: Floats  # observations that the context does not hold

    @property
    def truth(self) -> Floats:
        """By variable, with NaN for data."""
        values = self.encoded.context.beliefs.known.copy()
        values[self.latents[:, col.POINT_VAR].astype(np.int64)] = self.latents[:, col.POINT_VALUE]
        return values


@dataclass(frozen=True)
class Cases:
    cases: list[Case]
    dropped: int


def case_sizes(model: Model, limits: Limits, count: int, rng: np.random.Generator) -> Ints:
    """Every size within the limits, small ones more often."""
    least = max(limits.min_observations, 1)
    if model.layout.trials:
        return np.rint(least * (limits.max_observations / least) ** rng.random(count)).astype(np.int64)
    sizes = least + ((limits.max_observations - least + 1) * rng.random(count) ** 2).astype(np.int64)
    if all(variable.repeats for variable in model.card.variables if variable.role == "data") and model.layout.latents:
        sizes[::2] = limits.max_observations  # Who always measures the same points mostly brings all of them.
    return sizes


def simulate_cases(
    model: Model, source: PointSource, sizes: Ints, rng: np.random.Generator, limits: Limits | None = None
) -> Iterator[Cases]:
    """Contexts of these sizes, with priors and known latents as in training, a few at a time."""
    limits = limits or model.card.limits
    layout = model.layout
    sizes = np.sort(sizes)
    inputs = len(layout.covariates)
    for start in range(0, len(sizes), ROWS_AT_ONCE):
        wanted = sizes[start : start + ROWS_AT_ONCE]
        drawn = source.draw(wanted, wanted, int(wanted[-1]) + HELD_OUT_POINTS, rng, layout.by_row)
        beliefs = attach_beliefs(model.codec, drawn.parameters, limits.max_prior_strength, rng)
        values = drawn.points[..., col.POINT_VALUE]
        is_outcome = layout.nan_is_outcome[drawn.points[..., col.POINT_VAR].astype(np.int64)]
        present = np.isfinite(values) | ((values == NO_VALUE) & is_outcome)
        contexts = []
        truths = []
        for row, size in enumerate(wanted):
            points = drawn.points[row][present[row]]
            own = beliefs.row(row) if limits.takes_priors else model.reader.empty.beliefs.knowing(beliefs.known[row])
            contexts.append(Context.of(points[:size], own, frozenset(layout.parameters), inputs))
            unknown = [var for var in layout.latents if np.isnan(own.known[var])]
            latents = points_of(layout, unknown, drawn.parameters[row, unknown])
            truths.append((latents, points[size : size + HELD_OUT_POINTS]))
        yield Cases([Case(e, *truth) for e, truth in zip(model.encode(contexts), truths, strict=True)], drawn.dropped)
