"""What a runner is told of a joint draw."""

from __future__ import annotations

import numpy as np

from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.runtime.base import DrawPlan


def draw_plan(model: Model, encoded: Encoded, points: Floats) -> DrawPlan:
    layout = model.layout
    frame = model.frame([encoded])
    turn = np.arange(len(points))
    var = points[:, col.POINT_VAR].astype(np.int64)
    queries = model.codec.queries(points[None], frame, model.header([encoded]))[0]
    buffer = model.codec.tokens(points[None], frame, col.BUFFERED)[0]
    queries[:, col.STAGE] = turn
    buffer[:, col.STAGE] = turn + 1
    return DrawPlan(
        queries=queries,
        buffer=buffer,
        bounded=layout.is_bounded[var],
        labels=layout.label_counts[var],
        first_label=layout.first_label[var],
        transform=frame.transform(0, var),
        heads=model.runner.output_heads,
        given=0 if len(encoded.context.points) else int(layout.is_bounded[var].sum()),
        first=encoded.probed[None, layout.latents.index(var[0])] if layout.is_latent[var[0]] else None,
        may_lack=tuple(np.flatnonzero(layout.may_lack_number[var]).tolist()),
    )


def latent_plan(model: Model, encoded: Encoded, var: Ints) -> DrawPlan:
    return draw_plan(model, encoded, points_of(model.layout, var, np.ones(len(var))))
