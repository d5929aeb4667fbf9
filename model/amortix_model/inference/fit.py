"""The fit check: could the model have produced these observations?

They are replayed through the causal buffer in order of their first covariate, and each is placed in the
distribution predicted from those before it. On the model's own data these places are independent and
uniform, under any prior. The network has seen nothing odd until the first surprise, so it is asked only
what it was trained for. Simulations turn the resulting score into a p-value, given the context's traits: a network
is more exact in some regions than in others, and its own error looks like a misfit.
"""

from __future__ import annotations

import bisect
import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from amortix.spec.cards import FitCalibration, Leeway, Limits
from amortix.spec.declarations import Encoder
from amortix.spec.wire import Fit
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Bools, Floats, Ints, Tokens
from amortix_model.encoding.row_numbers import distinct_rows
from amortix_model.inference.answers import SMALLEST_TAIL, Answers
from amortix_model.inference.contrasts import least_contrast
from amortix_model.inference.rows import staged
from amortix_model.runtime.base import Memory, Runner, stack_tokens
from amortix_model.runtime.threads import POOL, THREADS

ALARM_LEVEL = 0.01
# Where a model needs observations to start from, at most this many others are held out.
MOST_HELD_OUT = 64
# Each value of a fixed shape that is replayed reads all the columns, up to so many numbers together.
REPLAYED_NUMBERS = 2**19
# Up to so many observations in all, a pass costs little more than starting it, and their replay shares it.
SHARED_PASS = 96
# The columns of a replay's findings: the score, that of the contrasts between conditions, that of its most extreme
# value alone, and the predictions' mean log width and log mean precision. A record goes on with more traits.
SCORE, CONTRAST, EXTREME, WIDTH, PRECISION = FINDINGS = range(5)
# Just over a capped value's p-value, for each observation: two tails, in the least of three tests.
AT_CAP = 1.01 * 6 * SMALLEST_TAIL


class Replay(NamedTuple):
    """A pass for a runner, and from its distributions the findings, or the points with their answers and jitter."""

    sources: Tokens
    queries: Tokens
    scores: Callable[[Tokens], Floats]
    placed: Callable[[Tokens], tuple[Floats, Answers, Floats]]


class FitCheck:
    def __init__(
        self,
        codec: Codec,
        limits: Limits,
        runner: Runner,
        calibration: FitCalibration | None,
        encoder: Encoder = "attention",
    ) -> None:
        self.codec = codec
        self.limits = limits
        self.runner = runner
        self.calibration = calibration
        self.encoder = encoder
        layout = codec.layout
        # Where the observations set the scale, a few of them are needed to start from.
        self._fewest = codec.scaler.fewest_observations or limits.min_observations
        self._most_replayed = {
            "attention": limits.max_joint,
            "fixed": max(limits.max_joint, REPLAYED_NUMBERS // limits.max_observations),
            "pooled": limits.max_observations,
        }[encoder]
        # Along a series' one covariate, a stretch that is off shows as neighbours that agree.
        self.has_conditions = any(layout.trials or covariate.labels for covariate in layout.covariates)
        self._discrete = bool((layout.is_count | layout.is_categorical | layout.nan_is_outcome)[layout.data].any())

    def encode(
        self,
        queries: Tokens,
        header: Tokens,
        tokens: Tokens,
        points: Floats,
        counts: Ints,
        beliefs: Beliefs,
        contexts: Sequence[Context],
    ) -> tuple[Tokens, list[Memory], Callable[[], Floats]]:
        """The runner's encoding with the check beside it, for rows of sorted points, which `tokens` repeat.

        Gives the queries' distributions, the memories, and a wait for the findings.
        """
        runner = self.runner
        rows, asked, _ = queries.shape
        sources = np.concatenate([header, tokens], 1)
        replay = self.replay(header, tokens, points, counts, beliefs)
        # A fixed shape's state is the same in whatever order its values came, so the replay is the encoding too.
        if replay and self.encoder == "fixed" and not self.codec.scaler.from_context:
            queries[..., col.STAGE] = replay.sources.shape[1]
            raw, memories = runner.encode(replay.sources, np.concatenate([queries, replay.queries], 1))
            return raw[:, :asked], memories, partial(replay.scores, raw[:, asked:])
        # Without attention, another thread would only await the interpreter.
        if replay and runner.takes_threads and self.encoder == "attention":
            if rows * tokens.shape[1] <= SHARED_PASS:
                both = np.concatenate([sources, replay.sources]), stack_tokens([*queries, *replay.queries])
                raw, memories = runner.encode(*both)
                return (
                    raw[:rows, :asked],
                    memories[:rows],
                    partial(replay.scores, raw[rows:, : replay.queries.shape[1]]),
                )
            if THREADS > 1:
                scored = POOL.submit(runner.score, replay.sources, replay.queries)
                return *runner.encode(sources, queries), lambda: replay.scores(scored.result())
        return *runner.encode(sources, queries), partial(self.scores, replay, rows)

    def scores(self, replay: Replay | None, rows: int) -> Floats:
        """Findings for each row. A score is about minus a p-value's log."""
        if replay:
            return replay.scores(self.runner.score(replay.sources, replay.queries))
        return np.zeros((rows, len(FINDINGS)))

    def replay(self, header: Tokens, tokens: Tokens, points: Floats, counts: Ints, beliefs: Beliefs) -> Replay | None:
        """None if nothing can be held out."""
        codec = self.codec
        place = np.arange(points.shape[1])
        row = np.arange(len(points))[:, None]
        held = self.held_out(counts)
        if not held.any():
            return None
        order, jitter, anchors = self._arrange(tokens, points, counts, counts - held)
        held = counts - anchors
        if not held.any():
            return None
        points = points[row, order]
        frame = codec.scaler.frame(points, anchors, beliefs.domain)
        if codec.scaler.takes_domain:
            header = codec.header(beliefs, frame)
        body = codec.tokens(points, frame, col.BUFFERED) if codec.scaler.from_context else tokens[row, order]
        body[..., col.ROLE] = np.where(place < anchors[:, None], col.GIVEN, col.BUFFERED)
        body = staged(body, np.maximum(place + 1 - anchors[:, None], 0), place < counts[:, None])

        turn = np.arange(held.max())
        real = turn < held[:, None]
        asked = points[row, np.minimum(anchors[:, None] + turn, place[-1])]
        queries = staged(codec.queries(asked, frame, header), turn, real)
        if codec.scaler.from_context:
            reach = codec.scaler.farthest
            for part in (body, queries):
                part[..., col.X : codec.layout.probs] = np.clip(part[..., col.X : codec.layout.probs], -reach, reach)

        def placed(raw: Tokens) -> tuple[Floats, Answers, Floats]:
            answers = Answers(codec.layout, self.runner.output_heads, raw, asked, real, frame)
            return asked[real], answers, jitter[:, : len(turn)][real]

        def scores(raw: Tokens) -> Floats:
            points, answers, spread = placed(raw)
            z = np.zeros(real.shape)
            z[real] = answers.normal_scores(points[:, col.POINT_VALUE], spread)
            contrast = np.zeros(len(z))
            if self.has_conditions:
                contrast = _as_score(least_contrast(codec.layout, z, asked, real))
            if len(codec.layout.data) > 1:
                z = z[row, np.argsort(np.where(real, asked[..., col.POINT_VAR], np.inf), 1, kind="stable")]
            head = self.runner.output_heads.numbers(raw)
            numeric = real & ~codec.layout.is_categorical[asked[..., col.POINT_VAR].astype(np.int64)]
            widths = np.where(numeric, head.average(np.log(head.scale)), 0.0)
            shares = numeric / np.maximum(numeric.sum(1, keepdims=True), 1)
            precision = np.log1p((shares * np.exp(-2 * widths)).sum(1))
            return np.column_stack(
                [surprise(z, held), contrast, _as_score(_outlier(z, held)), (shares * widths).sum(1), precision]
            )

        return Replay(np.concatenate([header, body], 1), queries, scores, placed)

    def held_out(self, counts: Ints) -> Ints:
        if least := self._fewest:
            return np.clip(np.minimum(counts // 2, counts - least), 0, min(MOST_HELD_OUT, self.limits.max_joint))
        return np.minimum(counts, self._most_replayed)

    def records(self, findings: Floats, counts: Ints, header: Tokens, probed: Tokens) -> Floats:
        """The findings, and where else each context lies: its size, its settings and its estimated latents."""
        layout = self.codec.layout
        values = header[..., col.VALUE].copy()
        if layout.latents:
            slots = layout.slot[layout.latents]
            head = self.runner.output_heads.numbers(probed)
            estimated = (header[:, slots, col.ROLE] == col.PRIOR) & ~layout.is_categorical[layout.latents]
            values[:, slots] = np.where(estimated, head.average(head.mean), values[:, slots])
        return np.column_stack([findings, np.log1p(counts), values[:, 1:]])

    def verdicts(self, records: Floats, counts: Ints) -> list[Fit]:
        scores = records[:, SCORE]
        if (table := self.calibration) and table.leeway:
            scores = adjusted(records, SCORE, leeway_at(table.leeway, records))
        if table and table.contrast_leeway:
            scores = np.maximum(scores, adjusted(records, CONTRAST, leeway_at(table.contrast_leeway, records)))
        return list(map(self._verdict, scores.tolist(), records[:, EXTREME].tolist(), counts.tolist()))

    def of_extreme(self, z: Floats, observations: int) -> float:
        """The p-value that a replay of so many observations would get for the furthest of these normal scores."""
        score = float(_as_score(_outlier(z[None], np.array([observations])))[0])
        return self._verdict(score, score, observations).p_value

    def _verdict(self, score: float, extreme: float, observations: int) -> Fit:
        p_value = math.exp(-score)
        if (table := self.calibration) and score:
            scores = table.scores[min(bisect.bisect_left(table.sizes, observations), len(table.sizes) - 1)]
            at = bisect.bisect_left(scores, score)
            if at == len(scores):
                p_value = table.levels[-1] * math.exp(scores[-1] - score)
            else:
                low, level = (scores[at - 1], table.levels[at - 1]) if at else (0.0, 1.0)
                p_value = level * (table.levels[at] / level) ** ((score - low) / (scores[at] - low))
            # Normal scores are capped, so a coarse network's calibration could excuse a value however far out.
            if math.exp(-extreme) < AT_CAP * observations:
                p_value = min(p_value, table.levels[-1])
        return Fit(p_value >= ALARM_LEVEL, p_value)

    def _arrange(self, tokens: Tokens, points: Floats, counts: Ints, anchors: Ints) -> tuple[Ints, Floats, Ints]:
        """An order with the anchors first. Where chance is needed, the context itself is the seed.

        For a network that reads rows, a row's values stay together, and the anchors grow to end with a row.
        """
        x = points[..., col.POINT_X]
        jitter = np.zeros(points.shape[:2])
        later: Bools = np.arange(1, points.shape[1]) < counts[:, None]
        by_chance = ((x[:, 1:] == x[:, :-1]) & later).any(1) | (anchors > 0) | self._discrete
        orders = np.arange(points.shape[1])[None].repeat(len(points), 0)
        anchors = anchors.copy()
        for row in np.flatnonzero(by_chance):
            count = counts[row]
            rng = seeded_by(tokens[row, :count, : self.codec.layout.cycle_start])
            order = rng.permutation(count)
            jitter[row, :count] = rng.random(count)
            if self.codec.layout.by_row:
                numbers = distinct_rows(points[row, :count])
                turn = order[numbers]
                order = np.argsort(turn, kind="stable")
                if anchors[row]:
                    anchors[row] = (turn <= turn[order[anchors[row] - 1]]).sum()
            if self.codec.scaler.takes_outliers:
                # Nothing foretells a first outlier, and it is no misfit.
                order = order[np.argsort(order != tokens[row, :count, col.VALUE].argmax(), kind="stable")]
            start = anchors[row]
            if not self._fewest:
                order[start:] = order[start:][np.argsort(x[row, order[start:]], kind="stable")]
            orders[row, :count] = order
        return orders, jitter, anchors


def adjusted(records: Floats, column: int, leeways: Floats) -> Floats:
    """One extreme value gets no leeway. A network's own error is small, and tells only as it adds up."""
    return np.asarray(np.maximum(records[:, column] / leeways, records[:, EXTREME]))


def leeway_at(leeway: Leeway, records: Floats) -> Floats:
    if not leeway.weights:
        return np.ones(len(records))
    logs = records[:, WIDTH:].clip(leeway.low, leeway.high) @ np.transpose(leeway.weights) + leeway.biases
    return np.asarray(1 + np.exp(np.minimum(logs, leeway.most)).sum(1))


def seeded_by(tokens: Tokens) -> np.random.Generator:
    """They are scaled and rounded, so that a change of units draws the same numbers."""
    seed = tokens[:, np.arange(tokens.shape[1]) != col.ROW].round(3) + 0.0
    return np.random.default_rng(int.from_bytes(hashlib.sha256(seed.tobytes()).digest()[:8], "little"))


def surprise(z: Floats, counts: Ints) -> Floats:
    """The strongest of four kinds of evidence against standard normal scores [rows, n], padded with zeros:
    one is extreme, they are too wide, they lean one way, or neighbours agree."""
    n = np.maximum(counts, 1)
    squares = (z * z).sum(1)
    wide = special.chdtrc(n, squares)
    leaning = 2 * special.ndtr(-np.abs(z.sum(1)) / np.sqrt(n))
    # A correlation, so that width is not counted twice: a plain sum of products has far heavier tails than a normal.
    correlation = (z[:, 1:] * z[:, :-1]).sum(1) / np.maximum(squares, n)
    runs = special.ndtr(-correlation * np.sqrt(n + 3))
    least = np.minimum(np.minimum(_outlier(z, counts), wide), np.minimum(leaning, runs))
    return np.where(counts > 0, _as_score(least), 0.0)


def _outlier(z: Floats, counts: Ints) -> Floats:
    return np.asarray(np.maximum(counts, 1) * 2 * special.ndtr(-np.abs(z).max(1)))


def _as_score(least: Floats) -> Floats:
    """On independent scores the least of the four p-values is below p about 3p of the time."""
    return np.asarray(-np.log(-np.expm1(3 * np.log1p(-least.clip(1e-300, 1 - 1e-9)))))
