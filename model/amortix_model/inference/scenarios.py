"""Questions about what would be known after values that have not been observed, through the causal buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.encoding.scaling import Frame
from amortix_model.inference.answers import Answers
from amortix_model.inference.model import Encoded, Model
from amortix_model.runtime.base import Memory, Steps

# Reading this many remembered tokens doubles the cost of a query.
DOUBLING_TOKENS = 64


@dataclass(frozen=True)
class Scenarios:
    """Encoded contexts: one for each outcome of a request's pending points, or for each episode of a batch.

    Points are [scenarios, rows, n, columns]. Each row has a buffer of its own, which holds its `supposed` points.
    """

    model: Model
    memories: Sequence[Memory]
    frame: Frame

    @staticmethod
    def of(model: Model, encoded: Sequence[Encoded]) -> Scenarios:
        return Scenarios(model, [each.memory for each in encoded], model.frame(encoded))

    def distributions(self, supposed: Floats, asked: Floats) -> Steps[Tokens]:
        """[scenarios * rows, asked, parameters], in passes that are short enough to let others through."""
        owner = self._owners(asked)
        model = self.model
        depth = supposed.shape[2]
        frame = self.frame[owner]
        header = np.array([memory.tokens[: model.layout.header_size] for memory in self.memories])[owner]
        buffer = model.codec.tokens(supposed.reshape(len(owner), *supposed.shape[2:]), frame, col.BUFFERED)
        queries = model.codec.queries(asked.reshape(len(owner), *asked.shape[2:]), frame, header)
        buffer[..., col.STAGE] = 1 + np.arange(depth)
        queries[..., col.STAGE] = depth
        step = max(1, int(model.pass_tokens / row_cost(len(self.memories[0].tokens), depth, asked.shape[2])))
        parts = []
        for rows in (slice(start, start + step) for start in range(0, len(owner), step)):
            parts.append(model.runner.decode([self.memories[i] for i in owner[rows]], buffer[rows], queries[rows]))
            yield
        return np.concatenate(parts)

    def answers(self, supposed: Floats, asked: Floats) -> Steps[Answers]:
        raw = yield from self.distributions(supposed, asked)
        points = asked.reshape(*raw.shape[:2], -1)
        frame = self.frame[self._owners(asked)]
        return Answers(
            self.model.layout, self.model.runner.output_heads, raw, points, np.ones(raw.shape[:2], bool), frame
        )

    def draw(self, points: Floats, levels: Floats, after: Floats | None = None) -> Steps[Floats]:
        """The points with values, each drawn given those before it in its row, at its uniform level.

        `after` are points that have their values already; they come first, and are returned too.
        """
        supposed = points[:, :, :0] if after is None else after
        for j in range(points.shape[2]):
            point = points[:, :, j : j + 1].copy()
            level = np.clip(levels[:, :, j].reshape(-1, 1), 1e-6, 1 - 1e-6)
            answers = yield from self.answers(supposed, point)
            values = (np.exp(answers.label_log_probs).cumsum(1) < level).sum(1).astype(np.float64)
            # NaN as an outcome lies above every number.
            lacking = self.model.layout.may_lack_number[answers.var]
            if lacking.any():
                level[lacking] /= np.exp(answers.label_log_probs[lacking, :1]).clip(1e-30)
            for rows, numbers in answers.numeric(np.arange(len(level))):
                values[rows] = numbers.quantiles(level[rows].clip(max=1 - 1e-6))[:, 0]
            values[level[:, 0] > 1] = NO_VALUE
            point[..., col.POINT_VALUE] = values.reshape(point.shape[:3])
            supposed = np.concatenate([supposed, point], 2)
        return supposed

    def _owners(self, points: Floats) -> Ints:
        return np.arange(len(self.memories)).repeat(points.shape[1])


def row_cost(remembered: int, supposed: int, asked: int) -> float:
    """In tokens of a short context."""
    return (supposed + asked) * (1 + (remembered + supposed) / DOUBLING_TOKENS) + remembered / 8
