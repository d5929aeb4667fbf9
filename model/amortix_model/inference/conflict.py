"""Whether known values and priors disagree with what the observations alone say.

The fit check can miss that, since a network that is told a wrong belief bends its predictions to the data all the same.
Each measure here is twice a fall in log density, which for normals is the square of a distance in SDs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from amortix.spec.scores import MOST_SCORE
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.encoding.scaling import Frame
from amortix_model.inference.answers import Answers
from amortix_model.inference.links import without_faint
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.reweighting import Reweighting, Weighed
from amortix_model.inference.rows import points_of, stack_points, staged
from amortix_model.runtime.base import stack_tokens

# A latent is named if, taken alone, its prior is this many SDs from its posterior, and not much less than any other's.
NAMED, NEARLY = 2.0, 0.7


class Tension(NamedTuple):
    p_value: float
    culprits: Ints  # the variables at fault


def screen(model: Model, encoded: Sequence[Encoded], asked: Sequence[Ints]) -> list[tuple[Tension, Tension]]:
    """In one pass: the tension of each row's known latents, and about the most that its priors can have.

    `asked` has the known ones first. One with a prior stands at the network's mean for it: if that is usual both under
    the prior and given the data alone, the two agree.
    """
    layout = model.layout
    frame = model.frame(encoded)
    witnesses, from_priors = _witnesses(model, encoded, asked, frame)
    ends = np.cumsum([len(var) for var in asked])[:-1]
    points, _, real = stack_points(layout, np.split(witnesses, ends))
    known = np.array([each.context.beliefs.known for each in encoded])
    unstated = model.reader.empty.beliefs
    beliefs = unstated.stack([unstated] * len(known)).knowing(np.where(layout.is_latent, np.nan, known))
    header = model.codec.header(beliefs, frame)
    observed = stack_tokens([each.memory.tokens[layout.header_size :] for each in encoded]).copy()
    observed[..., col.STAGE] *= observed[..., col.STAGE] >= col.PADDING_STAGE
    turn = np.arange(points.shape[1])
    buffer = staged(model.codec.tokens(points[:, :-1], frame, col.BUFFERED), turn[1:], real[:, 1:])
    queries = staged(model.codec.queries(points, frame, header), turn, real)
    raw = model.runner.score(np.concatenate([header, observed, buffer], 1), queries)
    heads = model.runner.output_heads
    answers = Answers(layout, heads, without_faint(heads, raw).astype(np.float32), points, real, frame)
    squares = np.split(_squares(answers, points[real][:, col.POINT_VALUE]), ends)

    found = []
    for row, (var, from_prior) in enumerate(zip(asked, np.split(from_priors, ends), strict=True)):
        count = int((~np.isnan(known[row, var])).sum())
        of_known = _tension(squares[row][:count], var[:count])
        found.append((of_known, _tension(squares[row][count:] + from_prior[count:], var[count:])))
    return found


def of_priors(reweighting: Reweighting, weighed: Weighed) -> Tension:
    """How far the likelihood and the prior each fall below their usual heights (Handley and Lemos 2019)."""
    default = reweighting.default.log_density
    prior = reweighting.prior
    drawn = reweighting.from_prior
    weights = weighed.weights
    network = reweighting.from_network
    likelihood = (reweighting.network_links.sum(1) - default(network)).mean()
    of_data = likelihood - weights @ (weighed.links.sum(1) - default(weighed.places))
    transform = reweighting.links.plan.transform

    def in_units(places: Floats) -> Floats:
        return np.asarray(
            -(transform.log_jacobian(transform.inverse(2 * places - 1)) * transform.warp.is_declared).sum(1)
        )

    # Beside a narrower declared prior, a vague one is highest far out. So it must fall in the user's units too.
    fall = prior.log_density(drawn).mean() - weights @ weighed.prior
    of_prior = min(fall - usual(drawn).mean() + weights @ usual(weighed.places) for usual in (default, in_units))
    total = prior.size + 2 * (of_data + of_prior)

    # Among many latents, one that is far off would be lost in the total.
    each = reweighting.network_links.mean(0) - weights @ weighed.links
    for j, own in enumerate(reweighting.links.defaults):
        each[j] += weights @ own.log_density(weighed.places[:, j]) - own.log_density(network[:, j]).mean()
    apart = np.abs(drawn.mean(0) - network.mean(0)) / np.hypot(drawn.std(0), network.std(0))
    is_named = (apart >= max(NAMED, NEARLY * apart.max())) | (apart.max() < NAMED)
    return Tension(_p_value(1 + 2 * each, total), reweighting.var[is_named])


def of_declared(model: Model, encoded: Encoded) -> Tension:
    """How far out the estimated latents lie in their declared distributions, which the simulations followed."""
    layout = model.layout
    var = np.array(layout.parameters, np.int64)
    squares = (MOST_SCORE * encoded.fit_record[len(encoded.fit_record) - len(var) :]) ** 2
    # The scores of a multivariate prior's parts are not independent. A model with a region simulated only that.
    counts = (layout.is_declared & layout.is_latent)[var] & ~np.isin(var, layout.dependence.parts)
    counts &= not model.card.focus
    return _tension(squares[counts], var[counts])


def _witnesses(model: Model, encoded: Sequence[Encoded], asked: Sequence[Ints], frame: Frame) -> tuple[Floats, Floats]:
    """Every row's latents as points, and the squares of their distances from their priors."""
    layout = model.layout
    heads = model.runner.output_heads
    var = np.concatenate(asked)
    row = np.arange(len(asked)).repeat([len(own) for own in asked])
    beliefs = Beliefs.stack([each.context.beliefs for each in encoded])
    known = beliefs.known[row, var]
    raw = np.array([each.probed for each in encoded], np.float64)[row, np.searchsorted(layout.latents, var)]
    head = heads.numbers(raw)
    z = (np.exp(head.log_weight) * head.mean.clip(-1, 1)).sum(1)
    features = beliefs.features[row, var]
    squares = ((z - features[:, 1]) / np.maximum(features[:, 0], 1e-12)) ** 2
    for j in np.flatnonzero(layout.is_categorical[var]):
        z[j] = heads.categories(raw).log_weight[j].argmax()
        squares[j] = 2 * np.log(features[j, 2:].max() / max(features[j, 2 + int(z[j])], 1e-300))
    values = np.where(layout.is_categorical[var], z, frame.transform(row, var).to_user(z))
    return points_of(layout, var, np.where(np.isnan(known), values, known)), squares


def _squares(answers: Answers, values: Floats) -> Floats:
    layout = answers.layout
    squares = np.zeros(len(values))
    is_discrete = (layout.is_count | layout.is_categorical)[answers.var]
    if is_discrete.any():
        # A label's score is low for a rare one, and high for the likeliest.
        labelled = layout.is_categorical[answers.var]
        scores = answers.normal_scores(values, np.where(labelled, 0.75, 0.5))
        squares = np.where(labelled, special.ndtri(special.ndtr(scores) / 2), scores) ** 2
    if len(rows := np.flatnonzero(~is_discrete)):
        mixture = answers.mixture(rows)
        head = mixture.head
        z = np.column_stack([mixture.transform.forward(values[rows, None]), head.mean[:, 0].clip(-1, 1)])
        # What a declared prior makes rare is no disagreement with the data.
        logs = head.log_density(z) + layout.is_declared[answers.var[rows], None] * (MOST_SCORE * z) ** 2 / 2
        squares[rows] = 2 * ((np.exp(head.log_weight[:, 0]) * logs[:, 1:]).sum(1) - logs[:, 0])
    return np.asarray(squares.clip(0))


def _tension(squares: Floats, var: Ints) -> Tension:
    return Tension(_p_value(squares, squares.sum()), var[squares >= NEARLY**2 * squares.max(initial=0)])


def _p_value(each: Floats, total: float) -> float:
    if not len(each):
        return 1.0
    together, singly = special.chdtrc([len(each), 1], np.clip([total, each.max()], 0, None))
    return float(max(min(together, len(each) * singly), 1e-300))
