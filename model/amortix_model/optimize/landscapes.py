"""The functions that `optimize` is trained on, and the ways in which their evaluations fail."""

from __future__ import annotations

import numpy as np

from amortix_model.chances import Chances
from amortix_model.encoding.layout import Bools, Floats, Ints
from amortix_model.optimize.planted import FREEDOM, KERNEL_SHARES, Process

WAVES = 48
# A minimum this far out may lie at the foot of a slope, as it does where the bounds cut a function short.
EDGE = 0.95
PROBES = 8
DECOYS = 5
# Rough ground on a bowl; wells in a plain; and a bowl alone, which is any smooth minimum from close by.
KIND_SHARES = (0.54, 0.24, 0.22)


class Landscapes(Chances):
    """One function a row on [-1, 1] in each `used` input. It is 0 at `x_opt` [rows, inputs], and nowhere less.

    Minima are smooth or creased, lie in bowls, wells and curved valleys, and have rivals that are nearly as deep.
    Values level off or span orders of magnitude, with anything from no noise to much.
    """

    def __init__(self, x_opt: Floats, used: Bools, rng: np.random.Generator) -> None:
        super().__init__(len(used), rng)
        self.x_opt = x_opt
        self.used = used
        width = used.shape[1]
        inputs = used.sum(1, keepdims=True)
        is_rough, is_well, is_bowl = np.eye(3)[rng.choice(3, self.rows, p=KIND_SHARES)].T[..., None]

        # Inputs differ in how much they matter, and some hardly do.
        stretch = np.exp(self.sometimes(0.85, self.size(0.2, 1.0)) * self.normal(width))
        stretch *= np.where(rng.random(used.shape) < self.sometimes(0.12, 0.4), self.size(3.0, 50.0), 1.0)
        stretch /= np.sqrt(inputs / (used / stretch**2).sum(1, keepdims=True))
        # Space itself is uneven: finer towards one end of an input, and curved.
        self.skew = self.sometimes(0.5, self.size(0.15, 1.2) * self.normal(width), 1e-3).astype(np.float32)
        curved = self.sometimes(0.35, self.size(0.15, 2.0) / inputs)[..., None] * self.normal(width, width)
        self.curve = (curved * (1 - np.eye(width)) * used[:, None]).astype(np.float32)

        smooth = rng.choice([FREEDOM[0], FREEDOM[3]], (self.rows, 1), p=[0.7, 0.3])
        freedom = self.sometimes(0.8, smooth, rng.choice(FREEDOM, (self.rows, 1), p=KERNEL_SHARES))
        level = self.sometimes(0.65, 1.0) > 0
        lengths = np.where(used, self.size(0.06, 1.1) * inputs**0.6 * stretch, np.inf)
        self.process = Process.draw(lengths, freedom[:, 0], inputs[:, 0], level[:, 0], WAVES, rng)
        self.rounding = ~level * self.sometimes(0.7, self.size(0.05, 1.5))
        self.relief = self.sometimes(0.25 + 0.75 * is_well, self.size(0.01, 0.5), 1.0)
        self.relief *= self.sometimes(is_rough + 0.25 * is_well, 1.0)

        turn = self.sometimes(0.55, self.size(0.15, 1.5))[..., None] * self.normal(width, width)
        axes = (np.eye(width) + turn) * used[:, None] / np.sqrt(1 + np.square(turn[:, :1]).mean(2, keepdims=True))
        self.axes = (axes / stretch[..., None]).astype(np.float32)
        radius = self.size(0.1, 0.6) * inputs**0.5
        self.bowl = np.where(is_well, (radius * np.exp(0.3 * self.normal(1))) ** -2, self.size(0.01, 1.5) / inputs**0.5)
        self.power = self.sometimes(
            0.25 - 0.15 * is_well, rng.uniform(0.35, 1.0, level.shape), self.sometimes(0.06, 2.0, 1.0)
        )
        self.slopes = (np.abs(x_opt) > EDGE) * np.sign(x_opt) * self.sometimes(0.8, self.size(0.1, 3.0))
        self.is_well = is_well > 0
        self.tails = self.sometimes(0.9 * (radius > 0.2 * inputs**0.7), 30.0, self.size(0.6, 3.0)).astype(np.float32)

        ripple = self.sometimes((0.25 + 0.25 / inputs) * (1 - 0.6 * is_well), self.size(0.01, 0.7))
        self.ripple = (ripple * used / inputs**0.5).astype(np.float32)[..., None]
        self.pitch = (self.size(4.0, 100.0) / stretch**0.5).astype(np.float32)[:, None]
        self.swell = self.sometimes(0.5, 0.7 * self.normal(width) / inputs**0.5).astype(np.float32)[..., None]

        # Decoys are wells that take away some share of the value.
        count = self.sometimes(0.85 * is_well + 0.2 * is_rough + 0.1 * is_bowl, DECOYS * rng.random(level.shape))
        self.depths = (rng.uniform(0.05, 1, (self.rows, DECOYS)) ** 0.6 * (np.arange(DECOYS) < count))[:, None]
        radii = (radius * stretch)[..., None] * np.exp(0.3 * (self.normal(1, DECOYS) + self.normal(width, DECOYS)))
        self.sharpness = used[..., None] / radii**2
        self.centres = rng.uniform(-1, 1, radii.shape)

        typical = self._terrain(rng.uniform(-1, 1, (self.rows, PROBES, width)) * used[:, None]).mean(1, keepdims=True)
        steep = self.sometimes(0.25, rng.uniform(3.0, 12.0, level.shape), rng.uniform(1.2, 3.0, level.shape))
        self.bend = self.sometimes(
            0.25 * (1 - is_well), steep, self.sometimes(0.3 * (1 - is_well), -self.size(0.1, 4.0), 1.0)
        )
        self.knee = typical * self.size(0.1, 1.0) * np.maximum(-self.bend, 1)
        self.typical = np.minimum(self._bent(typical / 2), typical / 2)
        self.noise = self.typical * self.sometimes(0.7, self.size(1e-4, 2e-3), self.size(0.003, 0.5))
        self.relative_noise = self.sometimes(0.07, self.size(0.01, 0.4))
        self.resolution = self.typical * self.sometimes(0.03, self.size(0.01, 0.3), 1e-9)

    def observe(self, x: Floats) -> Floats:
        exact = self._bent(self._terrain(x))
        noisy = exact + np.hypot(self.noise, self.relative_noise * exact) * self.normal(x.shape[1])
        return np.asarray(np.round(noisy / self.resolution) * self.resolution)

    def _terrain(self, x: Floats) -> Floats:
        offset = (x - self.x_opt[:, None]).astype(np.float32)
        slopes = np.maximum(-offset * np.sign(self.slopes[:, None]), 0) @ np.abs(self.slopes[..., None])
        offset = np.expm1(np.minimum(offset * self.skew[:, None], 3)) / self.skew[:, None]
        offset += np.square(offset) @ self.curve
        turned = offset @ self.axes
        bowl = self.bowl * (np.einsum("rpi,rpi->rp", turned, turned) ** self.power + slopes[..., 0])
        bowl = np.where(self.is_well, 1 - _well(bowl, self.tails), bowl)
        folded = np.hypot(self.process.rise(offset), self.rounding) - self.rounding
        ripples = (1 - np.cos(offset * self.pitch)) @ self.ripple * np.exp(np.clip(offset @ self.swell, -2, 2))
        pull = self.sharpness * self.centres
        squares = np.square(x) @ self.sharpness - 2 * x @ pull + (pull * self.centres).sum(1, keepdims=True)
        left = (1 - self.depths * _well(squares.astype(np.float32), self.tails[..., None])).prod(-1)
        return np.asarray((self.relief * folded + bowl + ripples[..., 0]) * left)

    def _bent(self, values: Floats) -> Floats:
        """A rising curve through 0: straight for a bend of 1, steepening above that, and levelling off below 0."""
        return np.asarray(self.knee * np.expm1(self.bend * np.log1p(values / self.knee)) / self.bend)


class Failures(Chances):
    """Evaluations that give a penalty: beyond some planes, or by accident. `observed` is the size of each context.

    None fails after a context that holds no failure. Otherwise every prediction would have a tail of penalties.
    """

    def __init__(self, landscapes: Landscapes, observed: Ints, rng: np.random.Generator) -> None:
        super().__init__(len(observed), rng)
        self.landscapes = landscapes
        self.observed = observed[:, None]
        used = landscapes.used
        steepness = self.sometimes(0.13, self.size(0.7, 10.0) / used.sum(1, keepdims=True) ** 0.5)
        self.planes = (steepness * used)[..., None] * self.normal(used.shape[1], 3)
        self.planes[..., 1:] *= self.sometimes(0.4, 1.0)[..., None]
        self.accidents = self.sometimes(0.06, self.size(0.02, 0.6))
        powers = self.sometimes(
            0.3, self.size(0.3, 1.0), self.sometimes(0.85, self.size(1.0, 12.0), self.size(12.0, 100.0))
        )
        self.penalty = landscapes.typical * 10**powers
        self.scatter = self.sometimes(0.3, self.size(0.01, 0.5)) * powers
        self.done = 0
        self.has_failed = np.zeros((self.rows, 1), bool)

    def observe(self, x: Floats) -> Floats:
        values = self.landscapes.observe(x)
        beyond = (x - self.landscapes.x_opt[:, None]) @ self.planes > 1
        fails = beyond[..., 0] | beyond[..., 1] | beyond[..., 2] | (self.rng.random(values.shape) < self.accidents)
        in_context = self.done + np.arange(x.shape[1]) < self.observed
        self.done += x.shape[1]
        self.has_failed |= (fails & in_context).any(1, keepdims=True)
        penalties = self.penalty * np.exp(self.scatter * self.rng.uniform(-1, 1, values.shape))
        return np.where(fails & self.has_failed, penalties, values)


def _well(squares: np.ndarray, tails: np.ndarray) -> Floats:
    """1 at its centre, and 0 far from it. It is Gaussian for large `tails`."""
    return np.asarray(np.exp(-tails * np.log1p(squares / tails)))
