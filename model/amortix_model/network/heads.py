"""The distributions that a network puts out, on its own scale. Written once, for NumPy and for torch.

A distribution is one row: K log weights, K means and K scales of a mixture, then each label's log probability.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from amortix.spec.arrays import Floats
from amortix.spec.scores import LOG_ROOT_TWO_PI
from amortix.spec.weights import log_sum
from amortix_model.network.config import NetworkConfig

# A NumPy array, or a tensor where the head was given torch's backend.
Array = Any

# A larger mixture is an average over draws: dear to work out, and not precise to begin with.
MANY_COMPONENTS = 256


@dataclass(frozen=True)
class Backend:
    """NumPy with scipy.special, or torch with torch.special."""

    xp: Any = np
    special: Any = special


NUMPY = Backend()


class Head(ABC):
    """Parameters are on the last axis, and values broadcast against the other axes."""

    def __init__(self, log_weight: Array, backend: Backend = NUMPY) -> None:
        self.log_weight = log_weight
        self.xp = backend.xp
        self.special = backend.special

    @abstractmethod
    def log_density(self, z: Floats) -> Floats: ...

    @abstractmethod
    def draw(self, pick: Array, level: Array) -> Array:
        """One value for each row, from two uniform numbers."""

    def choose(self, pick: Array) -> Array:
        """Which component or label each row's uniform number falls on."""
        if self.xp is np:
            # On many rows, this is three times as quick as NumPy's cumsum.
            cumulative = np.exp(self.log_weight.T.copy())
            for before, row in pairwise(cumulative):
                row += before
        else:
            cumulative = self.xp.exp(self.log_weight).cumsum(-1).movedim(-1, 0)
        # The last is never compared, so the result is a valid index whatever stands in for the number.
        return (cumulative[:-1] < pick * cumulative[-1]).sum(0)

    def _take(self, parameter: Array, index: Array) -> Array:
        """NumPy takes rows on one axis, or one row for all, and torch rows on any number."""
        if self.xp is np:
            return parameter[np.arange(len(parameter)), index]
        return parameter.gather(-1, index[..., None])[..., 0]


class Categorical(Head):
    """A value is a label's position."""

    def log_density(self, z: Array) -> Array:
        return self._take(self.log_weight, self.xp.asarray(z, dtype=self.xp.int64))

    def draw(self, pick: Array, level: Array) -> Array:
        return self.xp.asarray(self.choose(pick), dtype=pick.dtype)

    def rank(self, z: Floats, jitter: Floats) -> Floats:
        """The probability of rarer labels, and the share `jitter` of the label's own. A surprise lands in the tail."""
        probs = np.exp(self.log_weight)
        label = z[:, None].astype(np.int64)
        own = np.take_along_axis(probs, label, 1)
        before = (probs < own) | ((probs == own) & (np.arange(probs.shape[1]) < label))
        return np.asarray((probs * before).sum(1) + jitter * own[:, 0])


class Mixture(Head):
    """Shifted and scaled copies of one symmetric distribution, which a subclass describes.

    Each is cut to within `edge` of zero: 1 for a latent and infinity for data, or None if no row has bounds.
    """

    def __init__(self, log_weight: Array, mean: Array, scale: Array, edge: Array, backend: Backend = NUMPY) -> None:
        super().__init__(log_weight, backend)
        self.mean = mean
        self.scale = scale
        self.is_cut = edge is not None
        self.edge: Array = np.inf if edge is None else edge
        self._log_share: Floats | None = None

    @abstractmethod
    def standard_log_density(self, t: Array) -> Array: ...

    @abstractmethod
    def standard_cdf(self, t: Array) -> Array: ...

    @abstractmethod
    def standard_log_cdf(self, t: Array) -> Array: ...

    @abstractmethod
    def standard_quantile(self, level: Array) -> Array: ...

    @abstractmethod
    def partial_moments(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The integrals of z and z^2 from low to high."""

    @abstractmethod
    def partial_exponential(self, low: Floats, high: Floats, rate: Floats) -> Floats:
        """The integral of exp(rate * z) from low to high."""

    def rough_cdf(self, t: Array) -> Array:
        """As `standard_cdf`, for scores that need only three digits."""
        return self.standard_cdf(t)

    def standard_log_mass(self, a: Floats, b: Floats) -> Floats:
        return log_mass_between(self.standard_log_cdf, a, b)

    @property
    def log_share(self) -> Floats:
        """Each component's log weight, less the log of its mass within the bounds."""
        if self._log_share is None:
            logs = self.log_weight - np.log(np.exp(self.log_weight).sum(-1, keepdims=True))
            if self.is_cut:
                low, high = self._standard(-self.edge), self._standard(self.edge)
                # Most components lose nothing that float64 would show.
                cut = np.minimum(-low, high) < -self.standard_quantile(1e-17)
                lost = np.zeros(cut.shape, low.dtype)
                lost[cut] = self.standard_log_mass(low[cut], high[cut])
                logs = logs - lost
            self._log_share = logs
        return self._log_share

    def log_density(self, z: Floats) -> Floats:
        return _log_sum(self.log_share + self.standard_log_density(self._standard(z)) - np.log(self.scale))

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        if self.is_cut:
            low, high = _within(low, self.edge), _within(high, self.edge)
        return _log_sum(self.log_share + self.standard_log_mass(self._standard(low), self._standard(high)))

    def tails(self, z: Floats) -> tuple[Floats, Floats]:
        """The mass below z and above it, each precise where it is small."""
        share = np.exp(self.log_share)
        t = self._standard(_within(z, self.edge) if self.is_cut else z)
        nearer = self.standard_cdf(-np.abs(t))
        is_left = t < 0
        further = 1 - nearer
        below, above = np.where(is_left, nearer, further), np.where(is_left, further, nearer)
        if self.is_cut:
            # At a bound, rounding could leave less than no mass.
            below = np.maximum(below - self.standard_cdf(self._standard(-self.edge)), 0.0)
            above = np.maximum(above - self.standard_cdf(-self._standard(self.edge)), 0.0)
        return (share * below).sum(-1), (share * above).sum(-1)

    def quantiles(self, levels: Floats) -> Floats:
        """Newton's method on the standard score of the CDF, kept inside a shrinking bracket."""
        share = np.exp(self.log_share)
        score = self.standard_quantile(levels)
        each = self.mean + self.scale * score[..., None]
        bounded = np.isfinite(self.edge)
        low, high = np.where(bounded, -1.0, each.min(-1)), np.where(bounded, 1.0, each.max(-1))
        z = np.clip((share * each).sum(-1) / share.sum(-1), low, high)
        precision = 1e-9
        if share.shape[-1] > MANY_COMPONENTS:
            first, second = self.moments()
            z = np.clip(first + np.sqrt(np.maximum(second - first**2, 0.0)) * score, low, high)
            precision = 2e-3
        settled = np.zeros(z.shape, bool)
        last_move = high - low
        with np.errstate(all="ignore"):
            for _ in range(100):
                below, above = self.tails(z)
                reached = np.where(below < above, self.standard_quantile(below), -self.standard_quantile(above))
                settled |= (np.abs(reached - score) < precision) | (high - low < 1e-14)
                if settled.all():
                    break
                low, high = np.where(reached > score, low, z), np.where(reached > score, z, high)
                ratio = self.standard_log_density(self._standard(z)) - self.standard_log_density(reached[..., None])
                newton = z - (reached - score) / (share / self.scale * np.exp(ratio)).sum(-1)
                trusted = (newton > low) & (newton < high) & (np.abs(newton - z) < 0.7 * last_move)
                moved = np.where(settled, z, np.where(trusted, newton, (low + high) / 2))
                z, last_move = moved, np.abs(moved - z)
        return np.asarray(z)

    def average(self, each: Floats) -> Floats:
        """Of a number for each component, by their weights."""
        weights = np.exp(self.log_weight)
        return np.asarray((weights * each).sum(-1) / weights.sum(-1))

    def moments(self) -> tuple[Floats, Floats]:
        """The means of z and z^2."""
        return self.partial_moments(-self.edge, self.edge)

    def clipped_moments(self, ends: Floats) -> tuple[Floats, Floats]:
        """As `moments`, with what lies beyond the two `ends` counted as at them."""
        return self.with_beyond(self.partial_moments(*ends), -self.edge, self.edge, ends, ends)

    def with_beyond(
        self, between: tuple[Floats, Floats], low: Floats, high: Floats, ends: Floats, values: Floats
    ) -> tuple[Floats, Floats]:
        """Two moments `between` the `ends`, plus those of the rest from low to high, which has the two `values`."""
        low, start, end, high = np.broadcast_arrays(low, *ends, high)
        beyond = np.exp(self.log_mass(np.array([low, end]), np.array([start, high])))
        return between[0] + (beyond * values).sum(0), between[1] + (beyond * values**2).sum(0)

    def draw(self, pick: Array, level: Array) -> Array:
        return self.component_draw(*self.component(pick), level)

    def component(self, pick: Array) -> tuple[Array, Array]:
        """The mean and scale of the component that each row's uniform number falls on."""
        chosen = self.choose(pick)
        return self.xp.asarray(self._take(self.mean, chosen), dtype=pick.dtype), self._take(self.scale, chosen)

    def component_quantile(self, mean: Floats, scale: Floats, level: Floats) -> Floats:
        if self.is_cut:
            level = np.where(mean < -self.edge, 1 - level, level)
        return np.asarray(self.component_draw(mean, scale, level))

    def component_draw(self, mean: Array, scale: Array, level: Array) -> Array:
        """From a uniform number, which counts from the upper bound where the mean is below the bounds."""
        if not self.is_cut:
            return mean + scale * self.standard_quantile(level)
        # Mirrored where the mean is below the bounds, so that the CDF is taken in its precise, lower tail.
        side = self.xp.where(mean < -self.edge, -1.0, 1.0)
        mirrored = side * mean
        low = self.standard_cdf((-self.edge - mirrored) / scale)
        high = self.standard_cdf((self.edge - mirrored) / scale)
        z = side * (mirrored + scale * self.standard_quantile(low + level * (high - low)))
        return z.clip(-self.edge, self.edge)

    def log_likelihood(self, low: Array, width: Array) -> Array:
        """For training, in float32 and with finite gradients: the log density at `low` where `width` is 0, else the
        log mass of the cell that starts there. A `width` of None is 0 throughout, and quicker."""
        start = (low[..., None] - self.mean) / self.scale
        if width is None:
            each = self.standard_log_density(start) - self.xp.log(self.scale)
        else:
            each = self._cell_log_mass(start, width[..., None])
        inside = self.standard_cdf((1 - self.mean) / self.scale) - self.standard_cdf((-1 - self.mean) / self.scale)
        log_inside = self.xp.log(self.xp.where(self.edge[..., None] == 1, inside, 1.0))
        return self.special.logsumexp(self.log_weight + each - log_inside, -1)

    def _cell_log_mass(self, start: Array, width: Array) -> Array:
        xp = self.xp
        span = width / self.scale
        middle = start + span / 2
        density = self.standard_log_density(middle) - xp.log(self.scale) + xp.log(xp.where(width > 0, width, 1.0))
        # Mirrored into the lower tail, where the CDF keeps its precision.
        upper = xp.where(middle > 0, -start, start + span).clip(min=-100.0)
        log_upper = self.standard_log_cdf(upper)
        log_lower = self.standard_log_cdf((upper - span.clip(min=0.02)).clip(min=-200.0))
        cell = log_upper + xp.log(-xp.expm1((log_lower - log_upper).clip(max=-1e-12)))
        return xp.where(span > 0.02, cell, density)

    def _standard(self, z: Floats | float) -> Floats:
        return np.asarray((np.asarray(z)[..., None] - self.mean) / self.scale)


class NormalMixture(Mixture):
    def standard_log_density(self, t: Array) -> Array:
        return -0.5 * t**2 - LOG_ROOT_TWO_PI

    def standard_cdf(self, t: Array) -> Array:
        return self.special.ndtr(t)

    def standard_log_cdf(self, t: Array) -> Array:
        return self.special.log_ndtr(t)

    def standard_quantile(self, level: Array) -> Array:
        return self.special.ndtri(level)

    def rough_cdf(self, t: Array) -> Array:
        """To within 0.0002, and much quicker than the exact one."""
        return 0.5 + 0.5 * self.xp.tanh(t * (0.7978846 + 0.0356774 * t * t))

    def moments(self) -> tuple[Floats, Floats]:
        if self.is_cut:
            return super().moments()
        share = np.exp(self.log_share)
        return (share * self.mean).sum(-1), (share * (self.mean**2 + self.scale**2)).sum(-1)

    def clipped_moments(self, ends: Floats) -> tuple[Floats, Floats]:
        """Where nothing is cut, no share is large, and logs are not needed."""
        if self.is_cut:
            return super().clipped_moments(ends)
        share = np.exp(self.log_share)
        t = self._standard(ends)
        t[1] *= -1  # Mirrored, the upper end is a lower one too.
        beyond = self.standard_cdf(t)
        one = t * beyond + np.exp(self.standard_log_density(t))
        two = t * one - beyond
        return self._unscaled(share, share * (one[0] - one[1]), share * (1 + two[0] + two[1]))

    def partial_moments(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        a, b = self._finite_ends(low, high)
        mass = np.exp(self.log_share + self.standard_log_mass(a, b))
        at_a, at_b = (np.exp(self.log_share + self.standard_log_density(end)) for end in (a, b))
        return self._unscaled(mass, at_a - at_b, mass + a * at_a - b * at_b)

    def _unscaled(self, mass: Floats, one: Floats, two: Floats) -> tuple[Floats, Floats]:
        """The integrals of z and z^2, from each component's of 1, t and t^2 on its standard scale."""
        first = (self.mean * mass + self.scale * one).sum(-1)
        return first, (self.mean**2 * mass + 2 * self.mean * self.scale * one + self.scale**2 * two).sum(-1)

    def partial_exponential(self, low: Floats, high: Floats, rate: Floats) -> Floats:
        a, b = self._finite_ends(low, high)
        rate = rate[..., None]
        shift = rate * self.scale
        logs = self.log_share + rate * self.mean + shift**2 / 2 + self.standard_log_mass(a - shift, b - shift)
        return np.asarray(np.exp(np.minimum(logs, 600.0)).sum(-1))

    def _finite_ends(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return _within(self._standard(low), 1e4), _within(self._standard(high), 1e4)


@dataclass(frozen=True)
class OutputHeads:
    """Which heads a network has, and where their parameters lie in a row of its output."""

    components: int
    labels: int
    mixture: type[Mixture] = NormalMixture

    @staticmethod
    def of(config: NetworkConfig, labels: int) -> OutputHeads:
        return OutputHeads(config.components, labels)

    @property
    def size(self) -> int:
        return 3 * self.components + self.labels

    def numbers(self, raw: Array, edge: Array = None, backend: Backend = NUMPY) -> Mixture:
        k = self.components
        return self.mixture(raw[..., :k], raw[..., k : 2 * k], raw[..., 2 * k : 3 * k], edge, backend)

    def categories(self, raw: Array, backend: Backend = NUMPY) -> Categorical:
        return Categorical(raw[..., 3 * self.components :], backend)


def log_mass_between(log_cdf: Any, a: Floats, b: Floats) -> Floats:
    """Of a symmetric distribution, mirrored into the lower tail, where its CDF keeps its precision."""
    mirrored = a > 0
    upper, lower = log_cdf(np.where(mirrored, -a, b)), log_cdf(np.where(mirrored, -b, a))
    with np.errstate(all="ignore"):
        return np.where(b > a, upper + np.log(-np.expm1(lower - upper)), -np.inf)


def _within(x: Floats, edge: Array) -> Floats:
    """On a few numbers, this takes a third of the time of `np.clip`."""
    return np.asarray(np.minimum(np.maximum(x, -edge), edge))


def _log_sum(logs: Floats) -> Floats:
    if logs.size < 512:
        return np.asarray(np.logaddexp.reduce(logs, -1))
    # NumPy is quicker with the short axis first.
    return log_sum(np.moveaxis(logs, -1, 0).copy())
