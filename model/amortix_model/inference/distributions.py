"""A head's or a prior's distribution in the user's units, many at once, in float64.

A network hedges with faint, wide components, and on a log scale their tails reach far beyond anything that it was
taught. So a value counts as no further out than two fences, in moments, quantiles and draws alike.
Where the hedges would decide the SD even so, the fences are set by the rest of the mixture, its bulk.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import special

from amortix.spec import priors
from amortix.spec.priors import NODES, TAIL, WEIGHTS, LatentPrior, Tabulated
from amortix.spec.transforms import Transform
from amortix_model.encoding.layout import Bools, Floats
from amortix_model.network.heads import MANY_COMPONENTS, OutputHeads

# A count's moments are summed exactly up to here; beyond it, rounding no longer matters.
EXACT_COUNTS = 64
# Fences change an SD by less than this factor unless the kurtosis is HEAVY, and moments then leave them out.
SLIGHT, HEAVY = 1.1, 20.0
# Quantiles this far from either end never reach a fence.
WITHIN_FENCES = 0.03
# Hedges are among a mixture's widest components, up to this weight in all, and so many times as wide as is typical.
HEDGES, WIDER = WITHIN_FENCES, 3.0
# With this weight, one that stands clear of the bulk is no hedge, but a mode or a step of a long tail.
CLAIM = 0.005
# Where hedges raise the SD by this factor, fences are so many SDs from the bulk's mean: then they cannot.
DECISIVE, BULK_SDS = 2.0, 10.0
# Every eighth node is enough to weigh hedges.
COARSE = slice(None, None, 8)

# The lowest and highest values [rows, 1], in the user's units.
Fences = tuple[Floats, Floats]


class Distributions(ABC):
    """One distribution a row, defined on the network's scale z. Values have the shape [rows, n].

    A count is a continuous number, rounded.
    """

    def __init__(self, transform: Transform, bounded: Bools) -> None:
        self.transform = transform[:, None]
        self.is_count = self.transform.warp.is_count
        self.bounded = bounded[:, None]
        # Without moments in closed form.
        self.is_curved = bool(self.transform.warp.declared) or self.transform.compression is not None

    def moments(self) -> tuple[Floats, Floats]:
        """Each row's mean and standard deviation. Either all the rows have declared priors or compressions, or none."""
        if not self.is_curved:
            return self._closed_moments()
        values, weights = self._nodes
        return priors.weighted_moments(values.clip(*self._node_fences), weights)

    def fences(self) -> Fences:
        return self._node_fences

    @cached_property
    def _node_fences(self) -> Fences:
        return self._near_bulk(priors.fences_of(*self._nodes, self.is_count))

    def _near_bulk(self, fences: Fences) -> Fences:
        """Only a network hedges."""
        return fences

    @abstractmethod
    def _closed_moments(self) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def z_nodes(self) -> tuple[Floats, Floats]:
        """Nodes [rows, n] for quadrature, and their weights."""

    @abstractmethod
    def z_log_density(self, z: Floats) -> Floats: ...

    @abstractmethod
    def z_log_mass(self, low: Floats, high: Floats) -> Floats: ...

    @abstractmethod
    def z_quantiles(self, levels: Floats) -> Floats: ...

    def quantiles(self, levels: Floats) -> Floats:
        values = np.asarray(self.transform.to_user(self.z_quantiles(levels)))
        return values if np.abs(levels - 0.5).max() <= 0.5 - WITHIN_FENCES else values.clip(*self.fences())

    def log_density(self, values: Floats) -> Floats:
        """For a count, the log of its probability."""
        warp = self.transform.warp
        with np.errstate(all="ignore"):
            z = self.transform.forward(values)
            possible = (values >= warp.lowest) & (values <= warp.highest) & (~self.bounded | (np.abs(z) <= 1 + 1e-9))
            result = z if self.is_count.all() else self.z_log_density(z) + self.transform.log_jacobian(values)
            if self.is_count.any():
                result = np.where(self.is_count, self.z_log_mass(*self.cell(values)), result)
                possible &= ~self.is_count | (values % 1 == 0)
        return np.where(possible & np.isfinite(result), result, -np.inf)

    def cell(self, values: Floats) -> tuple[Floats, Floats]:
        """The stretch of z that gives each value. A count of zero has all that lies below it."""
        if not self.is_count.any():
            z = self.transform.forward(values)
            return z, z
        low, high = self.transform.cell(values)
        return np.where(self.is_count & (values <= 0) & ~self.transform.warp.is_declared, -np.inf, low), high

    @cached_property
    def _nodes(self) -> tuple[Floats, Floats]:
        """As `z_nodes`, in the user's units."""
        z, weights = self.z_nodes()
        values = self.transform.to_user(z)
        if self.is_count.any():
            # Whole numbers are summed: each node takes those since the node before, which mostly is just its own.
            ordered = np.sort(values, 1)
            before = np.concatenate([ordered[:, :1] - 1, ordered[:, :-1]], 1)
            with np.errstate(all="ignore"):
                masses = np.exp(self.z_log_mass(self.cell(before)[1], self.cell(ordered)[1]))
            values = np.where(self.is_count, np.minimum((before + 1 + ordered) / 2, ordered), values)
            weights = np.where(self.is_count, np.nan_to_num(masses), weights)
        return values, weights

    def _round_moments(self, mean: Floats, sd: Floats, fences: Fences | None = None) -> tuple[Floats, Floats]:
        """The moments of counts, from those of the unrounded numbers and a sum over the smallest counts."""
        if not self.is_count.any():
            return mean, sd
        first = np.maximum(np.floor(mean) - EXACT_COUNTS // 2, 0.0)[:, None]
        counts = first + np.arange(EXACT_COUNTS)
        mass = np.exp(self.log_density(counts))
        rest_mean, rest_square = self._outside(counts[:, :1], counts[:, -1:], fences)
        counts = counts.clip(*fences) if fences else counts
        summed = (mass * counts).sum(1)
        summed_sd = np.sqrt((mass * (counts - summed[:, None]) ** 2).sum(1))
        whole_mean = summed + rest_mean
        whole_sd = np.sqrt(np.maximum((mass * counts**2).sum(1) + rest_square - whole_mean**2, 0.0))
        whole_sd = np.where(mass.sum(1) > 1 - 1e-13, summed_sd, whole_sd)
        counted = self.is_count[:, 0]
        return np.where(counted, whole_mean, mean), np.where(counted, whole_sd, sd)

    @abstractmethod
    def _outside(self, first: Floats, last: Floats, fences: Fences | None) -> tuple[Floats, Floats]:
        """The parts of E[v] and E[v^2] that come from below the count `first` and above `last`."""


class Mixtures(Distributions):
    """The network's answers."""

    def __init__(self, transform: Transform, bounded: Bools, heads: OutputHeads, raw: Floats) -> None:
        super().__init__(transform, bounded)
        self._raw = raw
        self._heads = heads
        self.head = heads.numbers(raw[:, None], np.where(self.bounded, 1.0, np.inf) if bounded.any() else None)

    def z_log_density(self, z: Floats) -> Floats:
        return self.head.log_density(z)

    def z_log_mass(self, low: Floats, high: Floats) -> Floats:
        return self.head.log_mass(low, high)

    def z_quantiles(self, levels: Floats) -> Floats:
        return self.head.quantiles(levels)

    def z_nodes(self, taken: slice = slice(None)) -> tuple[Floats, Floats]:
        head = self.head
        nodes = NODES[taken]
        mean, scale, log_weight = (np.tile(each[:, 0], len(nodes)) for each in (head.mean, head.scale, head.log_weight))
        levels, weights = (each.repeat(head.mean.shape[-1]) for each in (special.ndtr(nodes), WEIGHTS[taken]))
        return head.component_quantile(mean, scale, levels), weights * np.exp(log_weight)

    def fences(self) -> Fences:
        if self.is_curved:
            return super().fences()
        low, high = self.transform.to_user(np.array(self._z_ends()))
        return self._near_bulk(priors.fences_beyond(low, high, self.is_count))

    def _near_bulk(self, fences: Fences) -> Fences:
        if not self._hedges_may_decide() or not (hedges := self._hedges()).any():
            return fences
        z, weights = self.z_nodes(COARSE)
        values = self.transform.to_user(z).clip(*fences)
        in_bulk = ~np.tile(hedges, len(NODES[COARSE]))
        (_, mean), (whole, sd) = priors.weighted_moments(values, np.array([weights, weights * in_bulk]))
        sd = np.maximum(sd, self.is_count[:, 0])
        reach = np.where(whole > DECISIVE * sd, BULK_SDS * sd, np.inf)
        ends = np.array([mean - reach, mean + reach])[..., None]
        low, high = np.where(self.is_count, ends.round(), ends).clip(*fences)
        return low, high

    def _hedges_may_decide(self) -> bool:
        """A quick screen where values are linear in z. The bulk varies at least as much as its main components do."""
        head = self.head
        if self.is_curved or head.is_cut or (self.transform.warp.is_log | self.is_count).any():
            return True
        shares = np.exp(head.log_share)
        both = np.array([shares, shares * (shares > HEDGES)])
        means = (both * head.mean).sum(-1, keepdims=True) / (both.sum(-1, keepdims=True) + 1e-300)
        whole, main = (both * ((head.mean - means) ** 2 + head.scale**2)).sum(-1)
        return bool((whole > (DECISIVE / SLIGHT) ** 2 * main).any())

    def _hedges(self) -> Bools:
        """[rows, components]"""
        head = self.head
        mean, scale, weights = head.mean[:, 0], head.scale[:, 0], np.exp(head.log_weight[:, 0])
        weights /= weights.sum(1, keepdims=True)
        row = np.arange(len(scale))[:, None]
        widest = np.argsort(-scale, 1)
        is_faint = np.empty(scale.shape, bool)
        is_faint[row, widest] = weights[row, widest].cumsum(1) <= HEDGES
        is_wide = scale > WIDER * np.exp(head.average(np.log(head.scale)))
        centre = np.average(mean, 1, weights * ~is_faint, keepdims=True)
        return np.asarray(is_faint & is_wide & ((weights < CLAIM) | (np.abs(mean - centre) < scale)))

    def _closed_moments(self) -> tuple[Floats, Floats]:
        mean, sd = self._moments_within(None)
        if len(rows := np.flatnonzero(self._is_heavy())):
            heavy = self
            if len(rows) < len(mean):
                heavy = Mixtures(self.transform[rows, 0], self.bounded[rows, 0], self._heads, self._raw[rows])
            fenced = heavy._moments_within(heavy.fences())
            mean[rows], sd[rows] = np.where(sd[rows] <= SLIGHT * fenced[1], [mean[rows], sd[rows]], fenced)
        return mean, sd

    def _is_heavy(self) -> Bools:
        """A quick screen, on the network's scale and, for a log scale, on the user's."""
        head = self.head
        variance = head.scale**2
        square = (head.mean - head.average(head.mean)[..., None]) ** 2
        fourth = head.average(square * (square + 6 * variance) + 3 * variance**2)
        is_heavy = fourth > HEAVY * head.average(square + variance) ** 2
        if (is_log := self.transform.warp.is_log).any():
            rate = (self.transform.spread * is_log)[..., None]
            second, fourth = (
                np.logaddexp.reduce(head.log_share + k * rate * head.mean + (k * rate) ** 2 * variance / 2, -1)
                for k in (2, 4)
            )
            is_heavy |= fourth - 2 * second > math.log(HEAVY)
        return np.asarray(is_heavy[:, 0])

    def _z_ends(self) -> tuple[Floats, Floats]:
        """Beyond which lies about a TAIL. Of few components, each is asked by itself, which takes no search."""
        head = self.head
        if head.mean.shape[-1] > MANY_COMPONENTS:
            return head.quantiles(np.array([[TAIL]])), head.quantiles(np.array([[1 - TAIL]]))
        weights = np.exp(head.log_weight[:, 0])
        level = TAIL / np.maximum(weights / weights.sum(1, keepdims=True), TAIL)
        low, high = head.component_quantile(head.mean[:, 0], head.scale[:, 0], np.array([level, 1 - level]))
        return np.where(level < 1, low, np.inf).min(1)[:, None], np.where(level < 1, high, -np.inf).max(1)[:, None]

    def _moments_within(self, fences: Fences | None) -> tuple[Floats, Floats]:
        edge = self.head.edge
        if self.transform.warp.is_log.any():
            first, second = self._fenced_moments(-edge, edge, fences)
        elif fences:
            first, second = self.head.clipped_moments(self.transform.forward(np.array(fences)).clip(-edge, edge))
        else:
            first, second = self.head.moments()
        origin, unit = self.transform.as_affine()
        sd = unit * np.sqrt(np.maximum(second - first**2, 0.0))
        return self._round_moments((origin + unit * first)[:, 0], sd[:, 0], fences)

    def _outside(self, first: Floats, last: Floats, fences: Fences | None) -> tuple[Floats, Floats]:
        origin, unit = self.transform.as_affine()
        edge = self.head.edge
        # Whatever lies below the count 1 is a zero, which adds nothing unless a fence lifts it.
        start = np.where(fences[0] > 0 if fences else False, -np.inf, self.cell(0 * first)[1])
        low = np.hstack([start, self.cell(last)[1]]).clip(-edge, edge)
        high = np.hstack([np.maximum(self.cell(first)[0], start), edge + 0 * last]).clip(-edge, edge)
        mass = np.exp(self.z_log_mass(low, high))
        one, two = self._fenced_moments(low, high, fences)
        return (origin * mass + unit * one).sum(1), (origin**2 * mass + 2 * origin * unit * one + unit**2 * two).sum(1)

    def _fenced_moments(self, low: Floats, high: Floats, fences: Fences | None) -> tuple[Floats, Floats]:
        """As `_partial_moments`, with what lies beyond a fence counted as at it."""
        if not fences:
            return self._partial_moments(low, high)
        both = np.array(fences)
        ends = np.minimum(np.maximum(self.transform.forward(both), low), high)
        origin, unit = self.transform.as_affine()
        return self.head.with_beyond(self._partial_moments(*ends), low, high, ends, (both - origin) / unit)

    def _partial_moments(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The integrals of t and t^2 over z from low to high, with t as `Transform.as_affine` has it."""
        is_log = self.transform.warp.is_log
        if not is_log.any():
            return self.head.partial_moments(low, high)
        first, second = (self.head.partial_exponential(low, high, k * self.transform.spread * is_log) for k in (1, 2))
        if is_log.all():
            return first, second
        plain = self.head.partial_moments(low, high)
        return np.where(is_log, first, plain[0]), np.where(is_log, second, plain[1])


class Priors(Distributions):
    """One latent's prior in every row, which is the exact answer while there are no observations."""

    def __init__(self, transform: Transform, prior: LatentPrior) -> None:
        super().__init__(transform, np.ones(len(transform.centre), bool))
        self.prior = prior

    def z_log_density(self, z: Floats) -> Floats:
        return self.prior.log_density(_place(z)) - math.log(2)

    def z_log_mass(self, low: Floats, high: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.prior.mass(_place(low), _place(high))))

    def z_quantiles(self, levels: Floats) -> Floats:
        return 2 * self.prior.quantiles(levels) - 1

    def z_nodes(self) -> tuple[Floats, Floats]:
        places, weights = self.prior.nodes()
        return np.tile(2 * places - 1, (len(self.bounded), 1)), weights

    def fences(self) -> Fences:
        """None where the moments are exact."""
        if self.is_curved or isinstance(self.prior, Tabulated):
            return super().fences()
        return np.full(self.bounded.shape, -np.inf), np.full(self.bounded.shape, np.inf)

    def _closed_moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.prior.moments(self.transform[0, 0])
        return self._round_moments(np.full(len(self.bounded), mean), np.full(len(self.bounded), sd))

    def _outside(self, first: Floats, last: Floats, fences: Fences | None) -> tuple[Floats, Floats]:
        nodes, weights = np.polynomial.legendre.leggauss(64)
        mean = square = np.zeros(len(first))
        below = np.exp(self.z_log_mass(-np.inf * np.ones_like(first), self.cell(first)[0]))
        above = np.exp(self.z_log_mass(self.cell(last)[1], np.inf * np.ones_like(last)))
        for start, mass in ((0 * below, below), (1 - above, above)):
            values = self.transform.inverse(self.z_quantiles(start + mass * (nodes + 1) / 2))
            mean = mean + (mass * values) @ weights / 2
            square = square + (mass * values**2) @ weights / 2
        return mean, square


def _place(z: Floats) -> Floats:
    return np.asarray(np.clip((z + 1) / 2, 0, 1))
