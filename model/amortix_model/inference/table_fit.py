"""The fit check of a table as a whole, which costs less than a replay and sees the shape of a distribution.

Each value is placed in its distribution given its row's conditions and earlier values, at the table's likely latents.
Smooth tests (Neyman 1937) then ask whether the places are uniform, and independent of all that else is in the row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from amortix.spec.cards import Card
from amortix.spec.declarations import Encoder
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.columns import Columns
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.inference.answers import Answers
from amortix_model.inference.fit import EXTREME, SCORE, FitCheck, seeded_by
from amortix_model.runtime.base import Memory, Runner
from amortix_model.runtime.chain import ChainRunner, Contexts

# Up to so many values are replayed. It ends a range of sizes, so each check has a calibration of its own.
LONGEST_REPLAY = 27
DEGREE = 6
# The network's own error in a mean of these polynomials, which no number of rows averages out.
TOLERANCE = 0.025
# With that error, up to these shares of the scores lie so far out.
FAR_SHARES = {3.0: 4e-3, 3.7: 6e-4, 4.5: 1e-4}
# A drift counts only below this p-value, so that otherwise the order of the rows changes nothing.
DRIFT_DEGREE, DRIFT_LEVEL = 3, 1e-3
# In nats. A flat posterior's mode may lie at a bound, where the network is least exact.
MEAN_BONUS = 0.5


def check_for(codec: Codec, card: Card, runner: Runner, encoder: Encoder) -> FitCheck:
    kind = TableCheck if card.network.get("long_tables") else FitCheck
    return kind(codec, card.limits, runner, card.fit_calibration, encoder)


class TableCheck(FitCheck):
    """Short tables are replayed."""

    runner: ChainRunner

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
        raw, memories = self.runner.encode(np.concatenate([header, tokens], 1), queries)
        is_long = counts > LONGEST_REPLAY
        short = np.s_[:, :LONGEST_REPLAY]
        findings = self.scores(
            self.replay(header, tokens[short], points[short], counts * ~is_long, beliefs), len(counts)
        )
        if rows := np.flatnonzero(is_long).tolist():
            for row, known in zip(rows, self.likely_parameters([memories[row] for row in rows]), strict=True):
                findings[row, [SCORE, EXTREME]] = self._scores(memories[row], contexts[row], known[None])
        return raw, memories, lambda: findings

    def within_rows(self, memory: Memory) -> tuple[Tokens, Tokens, tuple[Ints, Ints]]:
        """As the runner's, at latents that fit well. Those alone decide a row, whatever the table's size and gaps."""
        return self.runner.within_rows(memory, self.likely_parameters([memory]))

    def likely_parameters(self, memories: Sequence[Memory]) -> Tokens:
        """Each unknown latent in turn takes its mean given those before, or its mode where the mean is unlikely."""
        layout = self.codec.layout
        contexts = Contexts.of(memories)
        known = contexts.known
        for column in np.flatnonzero(np.isnan(known).any(0)).tolist():
            var = layout.latents[column]
            values = self._likely_values(self.runner.of_latent(contexts, column).astype(np.float64), var)
            unknown = np.isnan(known)
            is_fixed = layout.dependence.is_fixed(np.full(len(known), column), unknown, layout.latents)
            for row in np.flatnonzero(is_fixed & unknown[:, column]):
                values[row] = self.codec.transform[var].forward(self._last_share(known[[row]], var))
            np.copyto(known[:, column], values, where=unknown[:, column])
        return known

    def _likely_values(self, raw: Floats, var: int) -> Floats:
        layout, heads = self.codec.layout, self.runner.output_heads
        if count := layout.label_counts[var]:
            return np.asarray(heads.categories(raw).log_weight[:, :count].argmax(1), np.float64)
        head = heads.numbers(raw[:, None], 1.0)
        peaks = head.mean.clip(-1, 1)
        peaks = np.column_stack([peaks[:, 0], head.average(peaks)])
        peaks = self.codec.transform[var].rounded(peaks) if layout.is_count[var] else peaks
        densities = head.log_density(peaks)
        densities[:, -1] += MEAN_BONUS
        return np.asarray(peaks[np.arange(len(peaks)), densities.argmax(1)])

    def _last_share(self, known: Tokens, var: int) -> Floats:
        """In the user's units: what the other shares of its vector leave."""
        parameters = self.runner.features.parameters.var
        values = np.full((1, len(self.codec.layout.variables)), np.nan)
        values[:, parameters] = self.codec.transform[parameters].to_user(known.astype(np.float64))
        self.codec.layout.dependence.fill_shares(values, [var], values[0].copy())
        return np.asarray(values[0, var])

    def _scores(self, memory: Memory, context: Context, known: Tokens) -> tuple[float, float]:
        """Each roughly minus the log of a p-value: that of all tests, and that of those which get no leeway."""
        points = context.points[None]
        runner = self.runner
        count = points.shape[1]
        raw, table, (row, column) = runner.within_rows(memory, known)
        frame = self.codec.scaler.frame(points, np.array([count]))
        answers = Answers(runner.layout, runner.output_heads, raw[None], points, np.ones((1, count), bool), frame)
        jitter = seeded_by(memory.tokens[runner.layout.header_size :]).random((count,))
        z = np.full((len(table), len(runner.features.data)), np.nan)
        z[row, column] = answers.normal_scores(points[0, :, col.POINT_VALUE], jitter)
        score = surprise(z, _conditions(runner.features.observed.columns, table, z.shape[1]))
        extreme = _as_score(_log_outlier(z))
        if context.arrival:
            turns = np.empty(len(table))
            turns[row] = context.turns
            extreme = max(extreme, drift(z, turns))
        return max(score, extreme), extreme


def drift(z: Floats, turns: Floats) -> float:
    """Whether the scores' centre or spread changes along the rows. 0 unless that is alarming by itself."""
    present = ~np.isnan(z)
    own = _scored(z, 2)
    along = _polynomials((turns + 0.5) / (turns.max() + 1), DRIFT_DEGREE)
    counts = present.sum(0).clip(1)[:, None]
    deviations = np.tensordot(along, own - present[..., None] * own.sum(0) / counts, (0, 0)) / counts
    largest = np.abs(deviations / np.hypot(counts**-0.5, TOLERANCE)).max()
    score = -math.log(2 * deviations.size) - special.log_ndtr(-largest)
    return float(score) if score > -math.log(DRIFT_LEVEL) else 0.0


def _scored(z: Floats, degree: int) -> Floats:
    return np.nan_to_num(_polynomials(special.ndtr(z), degree))


def _polynomials(shares: Floats, degree: int) -> Floats:
    """Orthonormal on uniform shares, from the first degree up."""
    values = np.polynomial.legendre.legvander(2 * shares - 1, degree)[..., 1:]
    return np.asarray(values * np.sqrt(2 * np.arange(degree) + 3))


def surprise(z: Floats, conditions: Floats) -> float:
    """Of standard normal scores [rows, outputs], NaN where missing: some are extreme, or a polynomial's mean is off."""
    present = ~np.isnan(z)
    polynomials = _scored(z, DEGREE)
    deviations = []
    for output, seen in enumerate(present.T):
        if not (count := seen.sum()):
            continue
        own = polynomials[seen, output]
        others = np.hstack([conditions, polynomials[:, :output, :2].reshape(len(z), -1)])[seen]
        others = others[:, others.std(0) > 1e-6]
        others = (others - others.mean(0)) / others.std(0)
        means = [own.mean(0), (np.mean(z[seen, output] ** 2) - 1) / 2**0.5, others.T @ own[:, :2] / count]
        deviations += [np.ravel(each) / math.hypot(count**-0.5, TOLERANCE) for each in means]
    smooth = np.abs(np.concatenate(deviations))
    far = (np.abs(z[present])[:, None] > list(FAR_SHARES)).sum(0)
    expected = present.sum() * np.array(list(FAR_SHARES.values()))
    log_p = min(
        math.log(2 * len(smooth)) + special.log_ndtr(-smooth.max()),
        _log_outlier(z),
        math.log(len(FAR_SHARES) * special.gammainc(far.clip(min=1e-9), expected).min() + 1e-300),
    )
    return _as_score(log_p)


def _log_outlier(z: Floats) -> float:
    return float(math.log(2 * (~np.isnan(z)).sum()) + special.log_ndtr(-np.nanmax(np.abs(z))))


def _as_score(log_p: float) -> float:
    """Of the least of three p-values."""
    return float(-np.log(-np.expm1(-3 * np.exp(max(log_p, -690.0)))))


def _conditions(columns: Columns, table: Tokens, outputs: int) -> Floats:
    """Each number, its square and its cube, and each label."""
    given = np.where(np.arange(len(columns)) < outputs, np.nan, table)
    numbers = columns.numbers(given)[:, outputs:].astype(np.float64)
    numbers -= numbers.mean(0)
    return np.hstack([numbers, numbers**2, numbers * numbers**2, columns.one_hot(given)])
