"""Mutual information between a value that was supposed and one that was asked for, from the network's answers."""

from __future__ import annotations

import numpy as np

from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.inference.levels import even_levels
from amortix_model.inference.scenarios import Scenarios
from amortix_model.network.heads import Mixture

# A number is known to within one of so many bins, whose edges are quantiles of EDGE_DRAWS draws.
BINS = 24
EDGE_DRAWS = 96
_EDGE_NOISE = even_levels(EDGE_DRAWS, 3, np.random.default_rng(0)).T


def slices(count: int) -> Floats:
    """The ends of so many slices of probability, which are thinner in the tails."""
    return np.asarray(np.sin(np.pi / 2 * np.arange(count + 1) / count) ** 2)


def information(scenarios: Scenarios, scenario: int, raw: Tokens, weights: Floats, var: Ints) -> Floats:
    """[groups, asked], from distributions [groups, suppositions, asked, parameters] and the suppositions' weights.

    It is how much less entropy the distributions have than their own mixture. So it is never negative, and an
    error that the network makes under every supposition does not pass for information.
    """
    weights = (weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)).astype(np.float32)
    masses = bin_masses(scenarios, scenario, raw, var)
    gain = _entropy((masses * weights).sum(2)) - (weights * _entropy(masses)).sum(1)
    return np.asarray(np.maximum(gain, 0.0), np.float64)


def between(first: Tokens, second: Tokens) -> Floats:
    """[n, m], from the masses [bins, draws, n] and [bins, draws, m] of values that are independent given a draw."""
    both = np.tensordot(first, second, (1, 1)).swapaxes(1, 2) / first.shape[1]
    gain = _entropy(first.mean(1))[:, None] + _entropy(second.mean(1)) - _entropy(both).sum(0)
    return np.asarray(np.maximum(gain, 0.0), np.float64)


def bin_masses(scenarios: Scenarios, scenario: int, raw: Tokens, var: Ints) -> Tokens:
    """[bins, groups, suppositions, asked]. A label has a bin of its own, and so has NaN as an outcome."""
    layout = scenarios.model.layout
    labels = np.exp(np.moveaxis(scenarios.model.runner.output_heads.categories(raw).log_weight, -1, 0))
    lacking = layout.may_lack_number[var]
    masses = np.zeros((max(BINS + int(lacking.any()), len(labels)), *raw.shape[:3]), np.float32)
    labelled = layout.is_categorical[var]
    masses[: len(labels), ..., labelled] = labels[..., labelled]
    if not labelled.all():
        masses[:BINS, ..., ~labelled] = _of_numbers(scenarios, scenario, raw[:, :, ~labelled], var[~labelled])
    if lacking.any():
        masses[..., lacking] *= labels[0][..., lacking]
        masses[BINS][..., lacking] = labels[1][..., lacking]
    return masses


def _of_numbers(scenarios: Scenarios, scenario: int, mixtures: Tokens, var: Ints) -> Tokens:
    # Components first, so that sums over them add whole arrays.
    head = scenarios.model.runner.output_heads.numbers(mixtures)
    weight, mean, scale = (np.moveaxis(part, -1, 0).copy() for part in (np.exp(head.log_weight), head.mean, head.scale))
    end = np.where(scenarios.model.layout.is_latent[var], 1.0, 1e4).astype(np.float32)
    start, stop = head.rough_cdf((-end - mean) / scale), head.rough_cdf((end - mean) / scale)
    edges = _between_counts(scenarios, scenario, var, _edges(head, weight, mean, scale, start, stop))
    edges = np.clip(edges, -end, end)[:, :, None]
    below = np.zeros((BINS - 1, *weight.shape[1:]), np.float32)
    for share, centre, width, cut in zip(weight / np.maximum(stop - start, 1e-6), mean, scale, start, strict=True):
        below += share * (head.rough_cdf((edges - centre) / width) - cut)
    return np.diff(below, axis=0, prepend=np.float32(0), append=np.float32(1))


def _edges(head: Mixture, weight: Tokens, mean: Tokens, scale: Tokens, start: Tokens, stop: Tokens) -> Tokens:
    """[edges, groups, asked]: quantiles of all of a group's distributions together."""
    row = (_EDGE_NOISE[0] * weight.shape[2]).astype(np.int64)
    component = (weight.cumsum(0)[:-1, :, row] < _EDGE_NOISE[1, :, None]).sum(0)
    chosen = component, np.arange(weight.shape[1])[:, None, None], row[:, None], np.arange(weight.shape[3])
    level = np.clip(start[chosen] + (stop - start)[chosen] * _EDGE_NOISE[2, :, None], 1e-6, 1 - 1e-6)
    values = np.sort(mean[chosen] + scale[chosen] * head.standard_quantile(level), 1)
    return np.asarray(values[:, (EDGE_DRAWS * slices(BINS)[1:-1]).astype(np.int64)].swapaxes(0, 1), np.float32)


def _between_counts(scenarios: Scenarios, scenario: int, var: Ints, edges: Tokens) -> Tokens:
    """An edge inside a count's cell would credit the count with more detail than rounding leaves it."""
    transform = scenarios.frame.transform(scenario, var)
    if not transform.warp.is_count.any():
        return edges
    boundaries = np.maximum(np.floor(transform.inverse(edges)), 0.0) + 0.5
    return np.where(transform.warp.is_count, transform.forward(boundaries), edges).astype("f4")


def _entropy(masses: Tokens) -> Tokens:
    return np.asarray(-(masses * np.log(np.maximum(masses, 1e-12))).sum(0))
