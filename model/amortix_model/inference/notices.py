"""What a user should be told about an answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from amortix.spec.cards import Card
from amortix.spec.declarations import listed
from amortix.spec.priors import Joined
from amortix.spec.rows import coordinates
from amortix.spec.scores import MOST_SCORE
from amortix.spec.transforms import Transform
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Fit, Misfit, Notice, Suspect
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Floats, Ints, Layout, Tokens
from amortix_model.encoding.scaling import Frame
from amortix_model.network.heads import OutputHeads

# A posterior piles up when this much of it lies in the outer 2% of a range, and its prior does not explain that.
EDGE = 0.02
PILE = 0.3
TIMES_PRIOR = 3.0
# Under a declared prior the outer part starts at this score, which one simulation in 4,000 passes.
FAR_SCORE = 3.5
# A prior may lose this share of its mass to the model's range without a word.
MOST_CUT = 0.05
UNTAUGHT = "the network saw few cases like this one"
MOST_NAMED = 3
SIGNS = {
    "too_high": "is too high",
    "too_low": "is too low",
    "too_scattered": "varies too much",
    "too_narrow": "varies too little",
    "too_smooth": "is too smooth, with long runs above and below what was expected",
    "too_common": "is {} too often",
    "too_rare": "is {} too seldom",
    "misshapen": "has a distribution of another shape",
}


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
        ends = np.ones(len(self._var))
        self._cuts = np.array([-ends, *self._edges.T, ends])[:, None, :, None]

    def piled_up(self, raw: Tokens, contexts: Sequence[Context], frame: Frame) -> Iterator[tuple[int, Notice]]:
        """Rows whose posteriors press on a bound. `raw` is [rows, latents, parameters]."""
        mixtures = self._heads.numbers(raw[:, self._places].astype(np.float64))
        reach = 1 + 5 * mixtures.scale  # Further out, rounding would leave a component no mass within the bounds.
        mean = np.minimum(np.maximum(mixtures.mean, -reach), reach) * np.sign(frame.spread[:, self._var, None])
        # Every encoding pays for this, and it needs none of the digits that `tails` keeps.
        below = mixtures.standard_cdf((self._cuts - mean) / mixtures.scale)
        return self._pressed(mixtures.average((below[1::2] - below[::2]) / (below[3] - below[0])), contexts, frame)

    def drawn_up(self, var: Ints, z: Floats, context: Context, frame: Frame) -> list[Notice]:
        """As `piled_up`, for one context and its draws [n, var]."""
        draws = np.full((len(z), len(self._layout.variables)), np.nan)
        draws[:, var] = z
        masses = np.array([draws[:, self._var] < self._edges[:, 0], draws[:, self._var] > self._edges[:, 1]]).mean(1)
        return [notice for _, notice in self._pressed(masses[:, None], [context], frame)]

    def _pressed(self, masses: Floats, contexts: Sequence[Context], frame: Frame) -> Iterator[tuple[int, Notice]]:
        for side, row, place in zip(*np.nonzero(masses > PILE), strict=True):
            var = self._var[place]
            edge = self._edges[place, side]
            beliefs = contexts[row].beliefs
            if not (len(contexts[row].points) and np.isnan(beliefs.known[var])):
                continue
            if masses[side, row, place] > TIMES_PRIOR * beliefs.priors[var].mass(*np.sort([side, (edge + 1) / 2])):
                upright = frame.transform(row, var).upright()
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


def poor_fit(card: Card, fit: Fit) -> Notice:
    reasons = "".join(f"; {misfit.message}" for misfit in fit.misfits if not card.field)
    given = "this field" if card.field else "these observations"
    message = (
        f"{card.name} is unlikely to have produced {given} under these priors "
        f"(p = {fit.p_value:.1g}){reasons}; do not trust this answer"
    )
    return Notice("poor_fit", message)


def of_misfit(misfit: Misfit, covariates: Sequence[Covariate]) -> str:
    label = "NaN" if misfit.label is None else repr(misfit.label)
    sign = SIGNS[misfit.sign].format(label)
    seen = misfit.observations
    is_number = misfit.sign in ("too_high", "too_low") and all(each.value is not None for each in seen)
    if is_number and misfit.count <= MOST_NAMED:
        return f"{misfit.var} {sign}: {' and '.join(_of_suspect(each, misfit.var, covariates) for each in seen)}"
    place = ""
    if (where := misfit.where) and where.between:
        place = f" where {where.name} is {' to '.join(dict.fromkeys(f'{end:.6g}' for end in where.between))}"
    elif where:
        place = f" where {where.name} is {where.label!r}"
    elif len(parts := {each.var for each in seen}) > 1:
        place = f" in {listed(sorted(parts, key=lambda part: (len(part), part)))}"
    elif is_number:
        return f"{misfit.var} {sign} in {misfit.count} values, such as {_of_suspect(seen[0], misfit.var, covariates)}"
    return f"{misfit.var} {sign}{place} ({misfit.count} value{'s' * (misfit.count > 1)})"


def _of_suspect(suspect: Suspect, name: str, covariates: Sequence[Covariate]) -> str:
    x = (each if isinstance(each, str) else f"{each:.6g}" for each in coordinates(suspect.x))
    place = ", ".join(f"{covariate.name} {each}" for covariate, each in zip(covariates, x, strict=False))
    place = f" at {place}" if place else f" in {suspect.var}" * (suspect.var != name)
    expected = "" if suspect.expected is None else f" (about {float(f'{suspect.expected:.3g}'):g} was expected)"
    return f"{suspect.value:.6g}{place}{expected}"


def general(card: Card, layout: Layout, context: Context, fit: Fit) -> list[Notice]:
    notices = [] if fit.ok else [poor_fit(card, fit)]
    if card.quality and not card.quality.calibrated:
        message = f"{card.reference} failed its calibration check, so its intervals may mislead; train it for longer"
        notices.append(Notice("uncalibrated", message))
    for var in layout.in_any_units:
        values = context.points[context.points[:, col.POINT_VAR] == var, col.POINT_VALUE]
        if not len(values) or values.min() == values.max():
            message = f"the values of {layout.variables[var].name} do not vary, so the answer's width means little"
            notices.append(Notice("constant_values", message))
    return notices


def cut(layout: Layout, beliefs: Beliefs) -> list[Notice]:
    notices = []
    for var, prior in beliefs.priors.items():
        if prior.kept < 1 - MOST_CUT:
            names = listed(
                v.name for v in (prior.belief.variables if isinstance(prior, Joined) else [layout.variables[var]])
            )
            share = f"{1 - prior.kept:.0%}" if prior.kept > 0.01 else "over 99%"
            message = f"{share} of the prior on {names} lies outside the model's range, and was cut off"
            notices.append(Notice("prior_cut", message))
    return notices


def conflicting(names: Sequence[str], belief: str, p_value: float, fault: str) -> Notice:
    advice = f"do not trust this answer, since {fault}" if fault else "the answer weighs both, less exactly than usual"
    return Notice(
        "conflict",
        f"the {belief} of {listed(names)} and the data disagree (p = {p_value:.1g}); {advice}. "
        f"Leave the {belief} out to see what the data say",
    )


def untried(card: Card, unlike: str) -> Notice:
    message = (
        f"these observations are spread over {unlike} unlike any that {card.name} was trained on, so its answer may be "
        "wrong and too narrow; train on such a design too"
    )
    return Notice("untried_design", message)


def far_out(names: Sequence[str]) -> Notice:
    message = (
        f"the posterior lies far out in the declared priors, most of all that of {listed(names)}, and {UNTAUGHT}; "
        "train with priors that cover it, or refine with a likelihood"
    )
    return Notice("at_bound", message)


def untrusted(names: Sequence[str], fault: str) -> str:
    return (
        f"under the prior on {listed(names)} no answer can be trusted, since {fault}; "
        "bring the prior nearer to the declared one, or refine with a likelihood"
    )


def missing(context: Context) -> list[Notice]:
    if not context.missing:
        return []
    subject = (
        "1 observation has no value and was"
        if context.missing == 1
        else f"{context.missing} observations have no value and were"
    )
    return [Notice("missing_values", f"{subject} left out")]
