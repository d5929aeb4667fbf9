"""The family of functions and noise that `regression` is trained on."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from amortix_model.chances import Chances
from amortix_model.encoding.layout import Floats

WAVES = 96
HARMONICS = 8
# In steps of a regular series.
COMMON_PERIODS = (2, 3, 4, 4, 5, 6, 7, 7, 7, 12, 12, 12, 24, 24, 48, 52)


class RandomFunctions(Chances):
    """One function for each row of x [rows, points, inputs], where the data span about [-1, 1]."""

    def __init__(self, x: Floats, rng: np.random.Generator) -> None:
        super().__init__(len(x), rng)
        self.x = x
        self.points, self.inputs = x.shape[1:]
        used = (x != 0).any(1)
        # Every function depends on one leading input; each of the others may not matter at all.
        self.lead = np.argmax(used * rng.random(used.shape), 1)
        self.matters = used & ((rng.random(used.shape) < 0.75) | (np.arange(self.inputs) == self.lead[:, None]))
        self.dimensions = np.maximum(self.matters.sum(1, keepdims=True), 1)
        self.time = x[np.arange(self.rows), :, self.lead]

    def observe(self) -> Floats:
        envelope = self.sometimes(0.2, self.window(), 1.0)
        # In a seasonal series, the trend is more often plain, and the noise small.
        seasonal = self.chance(np.where(np.any(self.x[..., 1:], axis=(1, 2)), 0.1, 0.42)[:, None]).astype(np.float64)
        smooth = self.only(0.8 - 0.35 * seasonal, lambda some: some.smooth())
        steepness = self.size(0.2, 4.0) * self.sometimes(0.2 * seasonal, 3.0, 1.0)
        trend = self.sometimes(0.5 + 0.2 * seasonal, self.trend() * steepness)
        seasons = self.only(seasonal, lambda some: some.season(some.x[..., 0]))
        seasons += self.only(0.25 * seasonal, lambda some: some.season(some.x[..., 0]) * some.size(0.15, 1.0))
        # They may grow with the level, and seldom stop.
        growth = 1 + self.rng.uniform(0.1, 0.9, (self.rows, 1)) * trend / (np.abs(trend).max(1, keepdims=True) + 1e-9)
        seasons *= self.sometimes(0.25, growth, 1.0) * self.sometimes(0.3, envelope, 1.0)
        signal = (
            smooth * envelope * self.sometimes(0.5 * seasonal, self.size(0.03, 0.5), self.size(0.2, 1.5))
            + self.only(0.15 + 0.1 * seasonal, lambda some: some.smooth(finer=5.0) * some.size(0.02, 0.4))
            + trend
            + seasons * self.size(0.2, 2.5)
            + self.only(np.where(self.lead[:, None], 0.1, 0), lambda some: some.season(some.time) * some.size(0.05, 1))
            + self.sometimes(0.12, self.step() * self.size(0.3, 3.0))
            + self.sometimes(0.04, self.step() * self.size(0.3, 3.0))
        )
        signal = (signal - signal.mean(1, keepdims=True)) / (signal.std(1, keepdims=True) + 1e-9)
        y = self.bend(signal, 0.15) + self.noise(signal, envelope) * self.sometimes(0.6 * seasonal, 0.3, 1.0)
        y = self.bend(y, 0.12)
        resolution = self.size(0.02, 0.7)
        return self.sometimes(0.04, np.round(y / resolution) * resolution, y)

    def smooth(self, finer: float = 1.0) -> Floats:
        """A Gaussian process by random Fourier features: RBF or Matern, joint or additive in the inputs."""
        rng = self.rng
        shape = (self.rows, self.inputs, WAVES)
        length = self.size(0.06, 2.0) * self.dimensions**1.1 * np.exp(rng.normal(0, 0.5, shape[:2])) / finer
        freedom = rng.choice([1.0, 3.0, 5.0, 200.0], (self.rows, 1, 1), p=[0.12, 0.23, 0.25, 0.4])
        frequency = rng.normal(size=shape) * np.sqrt(freedom / rng.chisquare(freedom, (self.rows, 1, WAVES)))
        own_input = np.arange(WAVES) % self.inputs == np.arange(self.inputs)[:, None]
        additive = self.chance(0.35 * (self.dimensions > 1))[..., None]
        frequency *= np.where(additive, 2.0 * own_input, 1.0) * (self.matters / length)[..., None]
        warp = self.sometimes(0.25, rng.normal(0, 0.7, (self.rows, 1)), 1e-3)[..., None]
        angle = (np.expm1(warp * self.x) / warp).astype(np.float32) @ frequency.astype(np.float32)
        angle += rng.uniform(0, 2 * np.pi, (self.rows, 1, WAVES)).astype(np.float32)
        weights = rng.normal(0, np.sqrt(2 / WAVES), (self.rows, WAVES, 1)).astype(np.float32)
        return np.asarray((np.cos(angle, out=angle) @ weights)[..., 0], np.float64)

    def trend(self) -> Floats:
        line = self.direction()
        curved = line + self.rng.normal(0, 0.5, (self.rows, 1)) * line * self.direction()
        saturating = -np.exp(-self.size(0.5, 4.0) * np.maximum(self.time + 1, -0.3)) * self.sign() * 2
        return self.sometimes(0.15, saturating + 0.3 * line * (self.dimensions > 1), self.sometimes(0.4, curved, line))

    def season(self, time: Floats) -> Floats:
        """Of any shape. Its amplitude may grow or wander, and its phase may drift."""
        rng = self.rng
        cycles = self.size(1.5, max(5.0, self.points / 5))
        # On a grid, most periods are a whole number of steps. The first points, which are the context's, show it.
        grids = np.arange(1, 1.1 * self.points)
        places = (time[:, :12, None] + 1) / 2 * grids
        on_grid = (np.abs(places - np.round(places)) < 1e-7).sum(1)
        span = grids[on_grid.argmax(1), None]
        common = rng.choice(COMMON_PERIODS, (self.rows, 1))
        steps = self.sometimes(0.6 * (span > 1.5 * common), common, np.round(span / cycles).clip(2))
        cycles = self.sometimes(0.7 * ((on_grid.max(1)[:, None] > 4) & (span > 5)), span / steps, cycles)
        drift = self.sometimes(0.15, self.wobble(time, cycles) * self.size(0.1, 2.0))
        angle = (np.pi * cycles * time + drift + rng.uniform(0, 2 * np.pi, (self.rows, 1))).astype(np.float32)

        orders = np.arange(HARMONICS)
        decay = self.sometimes(0.75, rng.uniform(0, 1, (self.rows, 1)) ** 1.5)
        heights = decay**orders * np.exp(rng.normal(0, 0.5, (self.rows, HARMONICS)))
        phases = rng.uniform(0, 2 * np.pi, (self.rows, 1, HARMONICS)).astype(np.float32)
        waves = np.sin(angle[..., None] * (orders + 1).astype(np.float32) + phases)
        pulse = np.exp(self.size(1.0, 30.0) * (np.cos(angle) - 1))
        square = np.tanh(self.size(2.0, 50.0) * (np.cos(angle) - rng.uniform(-0.7, 0.7, (self.rows, 1))))
        turned = angle / (2 * np.pi) % 1
        crest = rng.uniform(0.01, 0.5, (self.rows, 1))
        saw = np.minimum(turned / crest, (1 - turned) / (1 - crest))
        sharp = self.sometimes(0.35, pulse, self.sometimes(0.5, square, saw)) * self.sign()
        wave = self.sometimes(0.25, sharp, (waves @ heights[..., None].astype(np.float32))[..., 0])
        wave = (wave - wave.mean(1, keepdims=True)) / (wave.std(1, keepdims=True) + 1e-3)
        growth = self.sometimes(0.2, rng.normal(0, 0.5, (self.rows, 1))) * time
        return np.asarray(
            wave * np.exp(growth + self.sometimes(0.15, self.wobble(time, cycles) * self.size(0.05, 0.6)))
        )

    def wobble(self, time: Floats, cycles: Floats) -> Floats:
        """Of variance 1, and slower than the cycles."""
        rates = self.rng.normal(size=(self.rows, 1, 6)) * (cycles * self.size(0.1, 0.8))[..., None]
        angle = time[..., None] * rates + self.rng.uniform(0, 2 * np.pi, rates.shape)
        return np.asarray(np.sin(angle.astype(np.float32)) @ np.full(6, 3**-0.5, np.float32))

    def step(self) -> Floats:
        past = self.time - self.rng.uniform(-1.2, 1.2, (self.rows, 1))
        return self.sign() * self.sometimes(0.3, np.maximum(past, 0), expit(past / self.size(1e-3, 0.2)))

    def window(self) -> Floats:
        """Between 0 and 1: a stretch where something happens, with quiet on one side or both."""
        past = (self.time - self.rng.uniform(-0.8, 0.8, (self.rows, 1))) * self.sign()
        fading = self.sometimes(0.6, np.exp(-np.abs(past) / self.size(0.2, 2.0)), 1.0)
        return np.asarray(expit(past / self.size(0.01, 0.2)) * fading)

    def noise(self, signal: Floats, envelope: Floats) -> Floats:
        rng = self.rng
        shape = signal.shape
        level = self.sometimes(0.05, 0.0, self.sometimes(0.6, self.size(0.1, 2.0), self.size(0.01, 0.3)))
        drift = np.sin(self.size(0.5, 4.0) * self.time + rng.uniform(0, 2 * np.pi, (self.rows, 1)))
        log_width = self.sometimes(0.4, np.tanh(signal / 2) * 2 * self.sign(), drift)
        width = self.sometimes(0.35, np.exp(log_width * rng.uniform(0.2, 1.2, (self.rows, 1))), 1.0)
        window = self.sometimes(0.1, self.window(), envelope)
        width = width * self.sometimes(0.6, window + self.size(0.02, 0.4), 1.0)
        noise = rng.normal(size=shape)
        freedom = self.size(2.5, 10.0)
        noise = self.sometimes(0.2, noise * np.sqrt(freedom / rng.chisquare(freedom, shape)), noise)
        noise = self.sometimes(0.07, (rng.exponential(size=shape) - 1 + 0.3 * noise) * self.sign(), noise)
        outliers = (rng.random(shape) < self.size(0.005, 0.08)) * rng.normal(size=shape) * self.size(1.0, 6.0)
        return level * width * noise + self.sometimes(0.1, outliers)

    def bend(self, y: Floats, probability: float) -> Floats:
        """Skew, a floor or saturation."""
        sign = self.sometimes(0.8, 1.0, -1.0)
        rate = self.size(0.2, 1.0)
        skewed = sign * np.expm1(np.clip(sign * rate * y, -20, 4)) / rate
        floored = sign * np.logaddexp(0, 4 * sign * y) / 4
        return self.sometimes(probability, self.sometimes(0.6, skewed, self.sometimes(0.5, floored, np.tanh(y))), y)

    def direction(self) -> Floats:
        slopes = self.rng.normal(size=self.matters.shape) * self.matters / np.sqrt(self.dimensions)
        return np.asarray((self.x @ slopes[..., None])[..., 0])

    def only(self, probability: Floats, term: Callable[[RandomFunctions], Floats]) -> Floats:
        """A costly term, made only for the rows that get it."""
        rows = self.chance(probability)[:, 0]
        some = copy.copy(self)
        some.rows = int(rows.sum())
        for name in ("x", "matters", "dimensions", "time"):
            setattr(some, name, getattr(self, name)[rows])
        values = np.zeros((self.rows, self.points))
        values[rows] = term(some)
        return values

    def sign(self) -> Floats:
        return self.sometimes(0.5, 1.0, -1.0)
