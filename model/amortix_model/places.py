"""A model whose simulations always had the same points knows nothing of others, nor of more at one place."""

from __future__ import annotations

from collections import Counter

import numpy as np

from amortix.errors import InvalidInput
from amortix_model import layout as col
from amortix_model.layout import Floats, Layout

# Rounding may put a covariate this share of its range away from one of its values.
CLOSE = 1e-6


def check_places(layout: Layout, observed: Floats, points: Floats, field: str) -> None:
    """`observed` are the points that the context has already."""
    both = np.concatenate([observed, points])
    placed = layout.is_placed[both[:, col.POINT_VAR].astype(np.int64)]
    for x, covariate in zip(both[:, col.POINT_X :].T, layout.covariates, strict=False):
        if covariate.values and covariate.bounds:
            values = np.array(covariate.values)
            nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, x)]
            if (off := placed & (np.abs(x - nearest) > CLOSE * (covariate.bounds[1] - covariate.bounds[0]))).any():
                raise InvalidInput(
                    f"{covariate.name} is {x[off][0]:.10g}, but this model was trained only at the values on its "
                    f"card; the nearest is {nearest[off][0]:.10g}",
                    field,
                )
            x[:] = nearest
    for (var, *x), count in Counter(map(tuple, np.delete(both, col.POINT_VALUE, 1).tolist())).items():
        variable = layout.variables[int(var)]
        if 0 < variable.repeats < count:
            where = "".join(f" at {c.name} {n:.10g}" for c, n in zip(variable.covariates, x, strict=False))
            raise InvalidInput(
                f"this model's simulations had {variable.repeats} of {variable.name}{where}, and that makes {count}; "
                "give or ask for each value once. To predict an observed value, leave it out of the context",
                field,
            )
