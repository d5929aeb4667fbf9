"""What a user should be told about an answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from amortix.spec.cards import Card
from amortix.spec.scores import MOST_SCORE
from amortix.spec.transforms import Transform
from amortix.spec.variables import Variable
from amortix.spec.wire import Fit, Notice
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Layout, Tokens
from amortix_model.encoding.scaling import Frame
from amortix_model.network.heads import OutputHeads

# A posterior piles up when this much of it lies in the outer 2% of a range, and its prior does not explain that.
EDGE = 0.02
PILE = 0.3
TIMES_PRIOR = 3.0
# Under a declared prior the outer part starts at this score, which one simulation in 4,000 passes.
FAR_SCORE = 3.5


class Edges:
    """Where the outer parts of each latent's range begin, on the network's scale."""

    def __init__(self, codec: Codec, heads: OutputHeads) -> None:
        self._layout = layout = codec.layout
        self._heads = heads
        latents = np.array(layout.latents, np.int64)
        self._places = np.flatnonzero(layout.is_bounded[latents] & ~layout.is_categorical[latents])
        self._var = latents[self._places]
        transform = codec.transform[self._var][:, None]
        # Only the whole numbers that lie wholly in a tail count, since an outer cell reaches to the range's end.
        low, high = transform.cell(transform.to_user(np.array([[-FAR_SCORE, FAR_SCORE]]) / MOST_SCORE))
        tails = np.column_stack([low[:, 0], high[:, 1]])
        self._edges = np.where(transform.warp.is_declared, tails, [2 * EDGE - 1, 1 - 2 * EDGE])

    def piled_up(self, raw: Tokens, contexts: Sequence[Context], frame: Frame) -> Iterator[tuple[int, Notice]]:
        """Rows whose posteriors press on a bound. `raw` is [rows, latents, parameters]."""
        mixtures = self._heads.numbers(raw[:, self._places, None].astype(np.float64), 1.0)
        mixtures.mean *= np.sign(frame.spread[:, self._var, None, None])
        below, above = mixtures.tails(self._edges)
        masses = np.array([below[..., 0], above[..., 1]])
        for side, row, place in zip(*np.nonzero(masses > PILE), strict=True):
            var = self._var[place]
            edge = self._edges[place, side]
            beliefs = contexts[row].beliefs
            if not (len(contexts[row].points) and np.isnan(beliefs.known[var])):
                continue
            if masses[side, row, place] > TIMES_PRIOR * beliefs.priors[var].mass(*np.sort([side, (edge + 1) / 2])):
                own = frame.transform(row, var)
                upright = Transform(own.warp, own.centre, abs(own.spread))
                yield int(row), Notice("at_bound", _at_bound(self._layout.variables[var], upright, side, edge))


def _at_bound(variable: Variable, transform: Transform, side: int, edge: float) -> str:
    which = ("lower", "upper")[side]
    if variable.prior:
        return (
            f"the posterior of {variable.name} lies far in the {which} tail of its prior, beyond "
            f"{transform.inverse(edge):.4g}, where this model saw few simulations; the truth may lie further out"
        )
    bound = variable.bounds[side] if variable.bounds else transform.to_user(2.0 * side - 1)
    return (
        f"the posterior of {variable.name} piles up against its {which} bound, {bound:.4g}; "
        "the truth may lie beyond it, where this model cannot look"
    )


def general(card: Card, layout: Layout, context: Context, fit: Fit) -> list[Notice]:
    notices = []
    if not fit.ok:
        message = (
            f"{card.name} is unlikely to have produced these observations under these priors "
            f"(p = {fit.p_value:.1g}); do not trust this answer"
        )
        notices.append(Notice("poor_fit", message))
    if card.quality and not card.quality.calibrated:
        message = f"{card.reference} failed its calibration check, so its intervals may mislead; train it for longer"
        notices.append(Notice("uncalibrated", message))
    for var in layout.in_any_units:
        values = context.points[context.points[:, col.POINT_VAR] == var, col.POINT_VALUE]
        if not len(values) or values.min() == values.max():
            message = f"the values of {layout.variables[var].name} do not vary, so the answer's width means little"
            notices.append(Notice("constant_values", message))
    return notices


def missing(context: Context) -> list[Notice]:
    if not context.missing:
        return []
    subject = (
        "1 observation has no value and was"
        if context.missing == 1
        else f"{context.missing} observations have no value and were"
    )
    return [Notice("missing_values", f"{subject} left out")]
