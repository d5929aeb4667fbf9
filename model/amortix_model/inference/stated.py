"""How stated priors reach the other latents and the data: those latents are drawn first, and the rest given them.

A reweighted context has their posterior. In a network without attention, each one's own link applies a trained prior
by Bayes' rule, and training teaches what follows from their values far more often than what follows from priors.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from amortix.spec.errors import UntrustedPrior
from amortix.spec.priors import DECLARED, Tabulated
from amortix.spec.space import MARGIN
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.inference import backtests
from amortix_model.inference.answers import Answers
from amortix_model.inference.levels import even_levels, spread_levels
from amortix_model.inference.links import Links
from amortix_model.inference.model import Encoded, Model, Reweighted
from amortix_model.inference.plans import draw_plan, latent_plan
from amortix_model.inference.scenarios import row_cost
from amortix_model.runtime.base import DrawPlan, Steps

# A marginal averages over so many evenly spread draws of the latents before it.
DRAWS = 128
# Along a whole chain, the last latent's tail comes from rare draws of all the others.
CHAIN_DRAWS = 512

# Each draw's values of some latents, in the user's units.
Given = Mapping[int, Floats]


def with_priors(model: Model, beliefs: Beliefs) -> Ints:
    """The unknown latents whose priors are not the default."""
    differs = (beliefs.features != model.reader.empty.beliefs.features).any(1)
    differs[[var for var, prior in beliefs.priors.items() if prior.nbytes]] = True
    return np.flatnonzero(differs & np.isnan(beliefs.known))


def unstated(model: Model, context: Context) -> Beliefs:
    """Its known values, and the default priors."""
    return replace(model.reader.empty.beliefs, known=context.beliefs.known, domain=context.beliefs.domain)


def stated_latents(model: Model, encoded: Encoded) -> Ints:
    """Those that go first."""
    if encoded.reweighted:
        return encoded.reweighted.var
    if model.encoder == "attention" or not len(encoded.context.points):
        return np.zeros(0, np.int64)
    return with_priors(model, encoded.context.beliefs)


def trusted(encoded: Encoded) -> Reweighted:
    assert encoded.reweighted
    if encoded.reweighted.fault:
        raise UntrustedPrior(encoded.reweighted.fault, "context")
    return encoded.reweighted


def before(model: Model, encoded: Encoded, points: Floats) -> Ints:
    """The latents that are drawn on the way to these points."""
    first = stated_latents(model, encoded)
    return np.concatenate([first, others(model, encoded)]) if takes_all(model, encoded, points) else first


def whole_chain(model: Model, encoded: Encoded) -> Ints:
    """The unknown latents in the order of a draw, if the model answers each given those before it."""
    if not (model.takes_whole_chain and len(encoded.context.points)):
        return np.zeros(0, np.int64)
    unknown = np.flatnonzero(model.layout.is_latent & np.isnan(encoded.context.beliefs.known))
    first = stated_latents(model, encoded)
    return np.concatenate([first, unknown[~np.isin(unknown, first)]])


def leading(model: Model, encoded: Encoded, points: Floats) -> Ints:
    """The whole chain's latents before the last one among these points."""
    if not len(chain := whole_chain(model, encoded)):
        return chain
    return chain[: np.flatnonzero(np.isin(chain, points[:, col.POINT_VAR])).max(initial=0)]


def has_detour(model: Model, encoded: Encoded, points: Floats) -> bool:
    """Whether a draw of these points may pass through other latents."""
    return bool(encoded.reweighted or takes_all(model, encoded, points) or len(leading(model, encoded, points)))


def takes_all(model: Model, encoded: Encoded, points: Floats) -> bool:
    """Whether these points have data that are drawn after all the latents, asked for or not."""
    var = points[:, col.POINT_VAR].astype(np.int64)
    is_data = model.layout.is_data[var]
    if not is_data.any() or model.encoder != "attention":
        # Given all the latents, trials are independent, so no row's error passes on to the next.
        return bool(is_data.any()) and model.predicts_from_latents
    # Attention learned to predict data from all or none.
    has_latents = np.isnan(encoded.context.beliefs.known[var[~is_data]]).any()
    return bool(encoded.reweighted or (has_latents and model.card.architecture == "amortix"))


def values(model: Model, encoded: Encoded, var: Ints, levels: Floats) -> dict[int, Floats]:
    """Draws of a reweighted context's latents, which `var` starts with, from uniform numbers [n, 3 + their count]."""
    reweighted = trusted(encoded)
    count = len(reweighted.var)
    places = reweighted.posterior.at_levels(levels[:, : count + 1]).clip(MARGIN, 1 - MARGIN)
    # A step through attention is dear, and after just one latent many draws can share it.
    is_shared = count == 1 and model.runner.link_cost is None and len(encoded.context.points)
    if is_shared and len(var) > 1 and model.layout.is_bounded[var[1]]:
        links = Links.of(model, encoded, var[:2])
        _, raw = links.distributions(places)
        places = np.column_stack([places, links.drawn(1, raw.astype(np.float64), levels[:, -2:])])
    return in_units(model, encoded, var[: places.shape[1]], places)


def in_units(model: Model, encoded: Encoded, var: Ints, places: Floats) -> dict[int, Floats]:
    labels = model.layout.label_counts[var]
    numbers = model.frame([encoded]).transform(0, var).to_user(2 * places - 1)
    return dict(zip(var.tolist(), np.where(labels, np.floor(places * labels), numbers).T, strict=True))


def as_values(model: Model, encoded: Encoded, var: Ints, z: Floats) -> Floats:
    """Draws on the network's scale, as points hold them."""
    return np.where(model.layout.is_categorical[var], z, model.frame([encoded]).transform(0, var).to_user(z))


def give(model: Model, context: Context, plan: DrawPlan, var: Ints, noise: Floats, given: Given) -> None:
    """Put the values that the network does not draw in the place of their noise: those `given`, or the prior's."""
    layout = model.layout
    table = np.tile(context.beliefs.known, (len(noise) if layout.dependence else 0, 1))
    for j, own in enumerate(var[: plan.given].tolist()):
        if own in given or own in layout.dependence:
            drawn = given[own] if own in given else layout.dependence.conditional(own, table).quantiles(noise[:, j, 0])
            noise[:, j, 0] = plan.transform[j].forward(drawn)
            if layout.dependence:
                table[:, own] = drawn
        else:
            # One toss for all the parts of a vector says whether their priors hold.
            doubted = noise[:, np.argmax(layout.vector[var] == layout.vector[own]), 1] < layout.doubt[own]
            default = DECLARED.quantiles(noise[:, j, 0]) if layout.is_declared[own] else noise[:, j, 0]
            places = context.beliefs.priors[own].quantiles(noise[:, j, 0])
            stated = np.floor(places * plan.labels[j]) if plan.labels[j] else 2 * places - 1
            noise[:, j, 0] = np.where(doubted, 2 * default - 1, stated)
        if plan.is_count[j]:
            noise[:, j, 0] = plan.transform[j].rounded(noise[:, j, 0])


def spread(model: Model, encoded: Encoded, var: Ints, count: int, given: Given | None = None) -> Steps[Floats]:
    """Evenly spread draws [count, var] on the network's scale. The stated latents come first, then any `given`."""
    plan = latent_plan(model, encoded, var)
    if encoded.reweighted:
        size = len(encoded.reweighted.var)
        levels = spread_levels(count, 1 + 2 * len(var) - size)
        given = given or values(model, encoded, var[:size], levels)
        noise = np.zeros((count, len(var), 2))
        noise[:, size:] = levels[:, 1 + size :].reshape(count, -1, 2)
    else:
        given = given or {}
        noise = even_levels(count, 2 * len(var), np.random.default_rng(0)).reshape(count, -1, 2).clip(1e-9, 1 - 1e-9)
    plan = replace(plan, given=max(plan.given, len(given)))
    give(model, encoded.context, plan, var, noise, given)
    return noise[..., 0] if plan.given == len(var) else (yield from model.runner.draw(encoded.memory, plan, noise))


def marginals(model: Model, encoded: Sequence[Encoded], asked: Sequence[Floats]) -> Steps[Answers]:
    """As `Model.marginals`, with each answer the marginal of the joint draws."""
    answers = model.marginals(encoded, asked)
    layout = model.layout
    for owner, each in enumerate(encoded):
        if (factors := backtests.stretches(model, each, asked[owner])) is not None:
            backtests.widen(answers, owner, factors)
        stated = stated_latents(model, each)
        if len(leading(model, each, asked[owner])) >= max(len(stated), 1):
            yield from _along_chain(model, each, answers, owner)
        if not len(stated) and not model.predicts_from_latents:
            continue
        own = np.flatnonzero(answers.owner == owner)
        follows = layout.is_latent & np.isnan(each.context.beliefs.known) & bool(len(stated))
        follows &= bool(len(each.context.points))
        follows[whole_chain(model, each)] = False
        follows[stated[:1]] = False
        if each.reweighted or (model.predicts_from_latents and len(stated) + len(others(model, each))):
            follows |= layout.is_data
        if each.reweighted:
            follows[stated] = False
            for j, var in enumerate(trusted(each).var):
                if len(rows := own[answers.var[own] == var]):
                    answers.use_places(rows, marginal(each.reweighted, j))
        if (chosen := follows[answers.var[own]]).any():
            points, copies = np.unique(asked[owner][chosen], axis=0, return_inverse=True)
            drawn = before(model, each, points)
            z = yield from spread(model, each, drawn, DRAWS)
            raw = yield from given_draws(model, each, drawn, z, points)
            answers.use_average(own[chosen], raw[:, copies.ravel()].astype(np.float64))
    return answers


def _along_chain(model: Model, encoded: Encoded, answers: Answers, owner: int) -> Steps[None]:
    """Answer each unstated latent but the first with its link, averaged over draws of those before it."""
    chain = whole_chain(model, encoded)
    z = yield from spread(model, encoded, chain, CHAIN_DRAWS)
    plan = latent_plan(model, encoded, chain)
    stepper = model.runner.stepper(encoded.memory, plan)
    stepper.branch(np.zeros(len(z), np.int64))
    for j in range(1, len(chain)):
        raw = stepper.step(plan.buffered(j - 1, z[:, j - 1]), plan.queries[j]).astype(np.float64)
        rows = np.flatnonzero((answers.owner == owner) & (answers.var == chain[j]))
        if len(rows) and j >= len(stated_latents(model, encoded)):
            answers.use_average(rows, raw[:, None].repeat(len(rows), 1))


def marginal(reweighted: Reweighted, j: int) -> Tabulated:
    own = reweighted.posterior.part([j])
    [warp] = own.warps
    if len(reweighted.var) == 1 and isinstance(warp, Tabulated):
        return warp
    seeds = np.r_[warp.places if isinstance(warp, Tabulated) else [], own.seeds(0)]
    return Tabulated.of(seeds, lambda places: own.log_density(places[:, None]))[0]


def others(model: Model, encoded: Encoded) -> Ints:
    """The unknown latents that are not stated, but for a last share, which the others fix."""
    known = encoded.context.beliefs.known
    if encoded.context.beliefs.domain is not None:  # It may leave some latents out.
        return np.zeros(0, np.int64)
    unknown = np.flatnonzero(model.layout.is_latent & np.isnan(known))
    fixed = model.layout.dependence.last_shares(unknown.tolist(), known)
    return unknown[~np.isin(unknown, [*stated_latents(model, encoded), *fixed])]


def given_draws(model: Model, encoded: Encoded, drawn: Ints, z: Floats, points: Floats) -> Steps[Tokens]:
    """[draws, points, parameters], given each draw of the latents `drawn`, or for a latent those stated before it."""
    stated = stated_latents(model, encoded)
    plan = latent_plan(model, encoded, drawn)
    buffer = np.stack([plan.buffered(j, column) for j, column in enumerate(z.T)], 1)
    queries = draw_plan(model, encoded, points).queries
    var = points[:, col.POINT_VAR].astype(np.int64)
    turn = np.where(np.isin(var, stated), np.searchsorted(stated, var), len(stated))
    queries[:, col.STAGE] = np.where(model.layout.is_data[var], len(drawn), turn)
    remembered = len(encoded.memory.tokens) * (model.encoder == "attention")
    step = max(1, int(4 * model.pass_tokens / row_cost(remembered, len(drawn), len(points))))
    parts = []
    for rows in np.split(buffer, range(step, len(z), step)):
        parts.append(model.runner.decode([encoded.memory] * len(rows), rows, np.tile(queries, (len(rows), 1, 1))))
        yield
    return np.concatenate(parts)
