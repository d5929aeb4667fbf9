"""The network's joint posterior, a widened copy of it and the prior, mixed: draws and their density in one walk."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from amortix.spec.errors import InvalidInput
from amortix.spec.space import MARGIN
from amortix.spec.weights import log_sum
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.inference.links import Links, on_scale
from amortix_model.inference.model import Encoded, Model
from amortix_model.network.heads import Categorical
from amortix_model.runtime.base import Steps

NETWORK, WIDENED, PRIOR = range(3)
SHARES = np.array([0.7, 0.25, 0.05])
# The widened copy multiplies each scale by this, and divides log weights by it.
WIDENING = 2.0


def propose(model: Model, encoded: Encoded, count: int, seed: int) -> Steps[tuple[Floats, Floats]]:
    """Places [count, unknown latents] in the prior's unit cube, and their log densities there."""
    places, log_density, _ = yield from propose_from(None, model, encoded, count, seed)
    return places, log_density


def propose_from(
    first: Sequence[float] | None, model: Model, encoded: Encoded, count: int, seed: int
) -> Steps[tuple[Floats, Floats, Floats]]:
    """As `propose`, with the network's own log densities too. `first` takes the place of the first draw."""
    space = encoded.context.beliefs.space(model.layout)
    rng = np.random.default_rng(seed)
    places = space.draw(count, rng)
    if first is not None:
        if len(first) != space.size:
            raise InvalidInput(f"give a place for each of the {space.size} unknown latents", "first")
        places[0] = first
    if not space.size or not len(encoded.context.points):
        return places, space.log_density(places), space.log_density(places)
    var = np.array([model.layout.index[latent.name] for latent in space.latents])
    stated = encoded.reweighted.var if encoded.reweighted else var[:0]
    order = np.argsort(~np.isin(var, stated), kind="stable")
    places = places[:, order]
    links = Links.of(model, encoded, var[order])
    plan = links.plan
    sources = rng.choice(len(SHARES), count, p=SHARES)
    if first is not None:
        sources[0] = PRIOR  # whose places stay as they are
    noise = rng.uniform(1e-12, 1 - 1e-12, (count, space.size, 3))
    logs = np.zeros((len(SHARES), count))
    if encoded.reweighted:
        copies = [encoded.reweighted.posterior.widened(factor) for factor in (1.0, WIDENING)]
        for source, copy in enumerate(copies):
            levels = rng.random(((sources == source).sum(), 1 + len(stated)))
            places[sources == source, : len(stated)] = copy.at_levels(levels).clip(MARGIN, 1 - MARGIN)
        logs[:PRIOR] = [copy.log_density(places[:, : len(stated)]) for copy in copies]
    assert plan.first is not None
    group = model.runner.group_size(encoded.memory, plan)
    for rows in (slice(start, start + group) for start in range(0, count, group)):
        own = places[rows]
        raw = plan.first
        stepper = model.runner.stepper(encoded.memory, plan)
        stepper.branch(np.zeros(len(own), np.int64))
        for j in range(space.size if len(stated) < space.size else 0):
            if j:
                raw = stepper.step(plan.buffered(j - 1, on_scale(plan, j - 1, own[:, j - 1])), plan.queries[j])
            if j >= len(stated):
                step = _label if plan.labels[j] else _number
                logs[:PRIOR, rows] += step(links, j, raw.astype(np.float64), own[:, j], sources[rows], noise[rows, j])
            yield
    places = places[:, order.argsort()]
    logs[PRIOR] = space.log_density(places)
    return places, log_sum(logs + np.log(SHARES)[:, None]), logs[NETWORK]


def _label(links: Links, j: int, raw: Floats, places: Floats, sources: Ints, noise: Floats) -> Floats:
    """Draws the places that are not the prior's, in place, and gives their log densities [2, rows]."""
    count = int(links.plan.labels[j])
    row = np.arange(len(places))
    log_probs = _both_weights(links.plan.heads.categories(raw).log_weight[:, :count])
    chosen = Categorical(log_probs[np.minimum(sources, WIDENED), row % len(raw)]).choose(noise[:, 0])
    places[:] = np.where(sources == PRIOR, places, (chosen + noise[:, 1]) / count)
    return np.asarray(log_probs[:, row % len(raw), (places * count).astype(np.int64)] + np.log(count))


def _number(links: Links, j: int, raw: Floats, places: Floats, sources: Ints, noise: Floats) -> Floats:
    """As `_label`, for a mixture."""
    heads = links.plan.heads
    network = heads.numbers(raw)
    scales = network.scale * np.array([1.0, WIDENING])[:, None, None]
    both = heads.mixture(_both_weights(network.log_weight), network.mean, scales, 1.0)
    copy = np.minimum(sources, WIDENED)
    row = np.arange(len(places)) % len(raw)
    own = heads.mixture(both.log_weight[copy, row], both.mean[row], both.scale[copy, row], 1.0)
    mean, scale = own.component(noise[:, 0])
    # Levels count from the nearer bound, which is part of what a seed repeats.
    z = own.component_draw(mean, scale, np.where(mean < 0, noise[:, 1], 1 - noise[:, 1]))
    places[:] = np.where(sources == PRIOR, places.clip(MARGIN, 1 - MARGIN), links.spread(j, (z + 1) / 2, noise[:, 2]))
    return links.number_log_density(j, both, places)


def _both_weights(logits: Floats) -> Floats:
    return np.asarray(special.log_softmax(logits / np.array([1.0, WIDENING])[:, None, None], -1))
