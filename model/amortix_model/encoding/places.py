"""A model whose simulations always had the same points knows nothing of others, nor of more at one place."""

from __future__ import annotations

import numpy as np

from amortix.spec.bounds import tolerance
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Covariate
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Layout
from amortix_model.encoding.row_numbers import ranks

# Rounding may put a covariate this share of its range away from one of its values.
CLOSE = 1e-6


def trained_values(covariate: Covariate, x: Floats, field: str) -> Floats:
    """The covariate's own values, which `x` must equal but for rounding."""
    low, high = covariate.bounds or (0.0, 0.0)
    nearest = covariate.nearest(x)
    if (off := np.abs(x - nearest) > np.maximum(CLOSE * (high - low), tolerance(nearest, high - low))).any():
        raise InvalidInput(
            f"{covariate.name} is {x[off][0]:.10g}, but this model was trained only at the values on its "
            f"card; the nearest is {nearest[off][0]:.10g}",
            field,
        )
    return nearest


def check_places(layout: Layout, observed: Floats, points: Floats, field: str) -> None:
    """`observed` are the points that the context has already.

    A network that reads rows gets `points` moved onto the trained values, so that rounding parts no row.
    """
    both = np.concatenate([observed, points])
    placed = layout.is_placed[both[:, col.POINT_VAR].astype(np.int64)]
    for x, covariate in zip(both[:, col.POINT_X :].T, layout.covariates, strict=False):
        if covariate.values:
            x[placed] = trained_values(covariate, x[placed], field)
    if layout.reads_rows:
        points[:] = both[len(observed) :]
    if layout.trials:
        return
    cell = ranks([both[:, col.POINT_VAR], *both[:, col.POINT_X :].T])
    if cell.max(initial=-1) + 1 == len(cell):
        return
    _, firsts, counts = np.unique(cell, return_index=True, return_counts=True)
    for first, count in sorted(zip(firsts[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True)):
        variable = layout.variables[int(both[first, col.POINT_VAR])]
        x = both[first, col.POINT_X :]
        most = variable.repeats_at(x[None])[0]
        if 0 < most < count:
            where = "".join(f" at {c.name} {n:.10g}" for c, n in zip(variable.covariates, x, strict=False))
            raise InvalidInput(
                f"this model's simulations had {most} of {variable.name}{where}, and that makes {count}; "
                "give or ask for each value once. To predict an observed value, leave it out of the context, "
                "or draw a new data set with replicates()",
                field,
            )
