"""Simulated experiments, many at once. Every outcome is drawn beforehand, and revealed when its point is chosen."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Bools, Floats, Ints, Tokens
from amortix_model.encoding.scaling import Frame
from amortix_model.inference.answers import Answers
from amortix_model.inference.model import Model
from amortix_model.inference.rows import points_of, staged
from amortix_model.inference.scenarios import Scenarios
from amortix_model.simulations.beliefs import attach_beliefs
from amortix_model.simulations.simulation import Source

# An episode chooses from a pool of so many points, and holds up to so many more out to be predicted.
POOL = 128
TARGETS = 32


@dataclass(frozen=True)
class Episodes:
    """Arrays have a leading axis of episodes. A simulation with few points leaves some places empty."""

    model: Model
    frame: Frame
    sources: Tokens  # the context so far
    points: Floats  # with their values
    is_open: Bools  # which points can still be chosen
    goal: Floats  # the latents or the held-out points, with their true values
    counts: Bools  # which of the goal's points are real and unknown

    @staticmethod
    def start(
        model: Model, source: Source, count: int, observed: int, predicts: bool, priors: bool, rng: np.random.Generator
    ) -> Episodes:
        codec = model.codec
        layout = model.layout
        sizes = np.full(count, observed)
        drawn = source.draw(sizes, sizes, observed + POOL + TARGETS * predicts, rng)
        present = ~np.isnan(drawn.points[..., col.POINT_VALUE])
        points = np.where(np.isnan(drawn.points), 1.0, drawn.points)
        if priors:
            beliefs = attach_beliefs(codec, drawn.parameters, model.card.limits.max_prior_strength, rng)
        else:
            beliefs = Beliefs.stack([model.reader.empty.beliefs] * count)
            beliefs = replace(beliefs, known=np.where(layout.is_latent, np.nan, drawn.parameters))
        frame = codec.scaler.frame(points, sizes)
        context = staged(codec.tokens(points[:, :observed], frame, col.GIVEN), 0, present[:, :observed])
        points = points[:, observed:]
        is_open = present[:, observed:] & layout.is_placed[points[..., col.POINT_VAR].astype(np.int64)]
        if predicts:
            share = np.ceil(is_open.sum(1, keepdims=True) * TARGETS / (POOL + TARGETS))
            held_out = is_open & (is_open.cumsum(1) <= share)
            places, counts = pick(held_out, TARGETS, rng)
            goal = take(points, places)
            is_open = is_open & ~held_out
        else:
            goal = points_of(layout, layout.latents, drawn.parameters[:, layout.latents])
            counts = np.isnan(beliefs.known[:, layout.latents])
        return Episodes(
            model, frame, np.concatenate([codec.header(beliefs), context], 1), points, is_open, goal, counts
        )

    def reveal(self, places: Ints) -> Episodes:
        """Observe one point in each episode that has any left."""
        row = np.arange(len(places))
        is_open = self.is_open.copy()
        tokens = self.model.codec.tokens(take(self.points, places[:, None]), self.frame, col.GIVEN)
        sources = np.concatenate([self.sources, staged(tokens, 0, is_open[row, places, None])], 1)
        is_open[row, places] = False
        return replace(self, sources=sources, is_open=is_open)

    def queries(self, points: Floats) -> Tokens:
        return self.model.codec.queries(points, self.frame, self.sources[:, : self.model.layout.header_size])

    def encode(self, points: Floats) -> tuple[Scenarios, Floats]:
        """The contexts so far, and the log density that they give these points' values."""
        model = self.model
        raw, memories = model.runner.encode(self.sources, self.queries(points))
        answers = Answers(
            model.layout, model.runner.output_heads, raw, points, np.ones(raw.shape[:2], bool), self.frame
        )
        return Scenarios(model, memories, self.frame), log_densities(answers, points)


def pick(allowed: Bools, count: int, rng: np.random.Generator) -> tuple[Ints, Bools]:
    """So many places in each row at random, and which of them are allowed. Where too few are, they repeat."""
    places = np.argsort(rng.random(allowed.shape) - allowed, 1)[:, : max(1, min(count, allowed.sum(1).max()))]
    valid = np.take_along_axis(allowed, places, 1)
    return np.where(valid, places, places[:, :1]), valid


def take(points: Floats, places: Ints) -> Floats:
    return points[np.arange(len(points))[:, None], places]


def log_densities(answers: Answers, points: Floats) -> Floats:
    # One value that the network rules out must not outweigh all the others.
    return np.maximum(answers.log_density(points[..., col.POINT_VALUE].ravel()), -50.0).reshape(points.shape[:-1])
