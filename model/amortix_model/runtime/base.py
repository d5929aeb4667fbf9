"""What inference needs of a runner."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix.spec.transforms import Transform
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Ints, Tokens
from amortix_model.network.heads import OutputHeads

T = TypeVar("T")
# Long work yields between its steps, so that a scheduler can serve others meanwhile.
Steps = Generator[None, None, T]


class DeviceLost(RuntimeError):
    """A sticky CUDA error: every later call on the device fails too, until the process is restarted."""


def finish(steps: Steps[T], check: Callable[[], None] = lambda: None) -> T:
    while True:
        check()
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result


@dataclass(frozen=True, slots=True)
class Memory:
    """An encoded context: its tokens, and the runner's keys and values for them."""

    tokens: Tokens  # [sources, columns]
    state: Any
    size: int  # in bytes


@dataclass(frozen=True)
class DrawPlan:
    """The values of a joint draw, in the order they are drawn. Each array has one entry for each."""

    queries: Tokens
    buffer: Tokens  # as they enter the buffer, before a value is filled in
    bounded: Bools
    labels: Ints  # how many; 0 for a number
    first_label: Ints
    transform: Transform
    heads: OutputHeads
    given: int  # the first so many are drawn by the caller, and come as the noise's first number
    first: Tokens | None = None  # the first value's distribution [1, parameters], if the encoding gave it
    may_lack: tuple[int, ...] = ()  # the numbers that can be NO_VALUE

    @property
    def is_count(self) -> Any:
        return self.transform.warp.is_count

    def buffered(self, j: int, values: Floats) -> Tokens:
        """Drawn values number `j`, on the network's scale, as they enter the buffer."""
        tokens = self.buffer[j : j + 1].repeat(len(values), 0)
        if self.labels[j]:
            tokens[:, col.LABEL] = self.first_label[j] + values
        else:
            tokens[:, col.VALUE] = np.minimum(np.maximum(values, -col.LARGEST_VALUE), col.LARGEST_VALUE)
            if j in self.may_lack:
                tokens[values == NO_VALUE, col.VALUE] = NO_VALUE
        return tokens


class Stepper(Protocol):
    """Draws in progress against one context, each with its own buffer. It starts as one draw, with nothing buffered."""

    def ask(self, query: Tokens) -> Tokens:
        """The distribution [1, parameters] for the plan's first query, before any branch or step."""

    def branch(self, parents: Ints) -> None:
        """Go on with a copy of these draws' buffers."""

    def step(self, buffered: Tokens, query: Tokens) -> Tokens:
        """Add one token [draws, columns] to each buffer, and give each draw's distribution for the next query."""


class Runner(Protocol):
    """Distributions are rows as `output_heads` describes them. Padding has the stage PADDING_STAGE."""

    output_heads: OutputHeads
    device: str
    takes_threads: bool  # whether two passes may run at once
    link_cost: float | None  # of one drawn latent, in tokens; None if it takes a step through attention

    def encode(self, sources: Tokens, queries: Tokens) -> tuple[Tokens, list[Memory]]:
        """The distributions [rows, queries, parameters], and a memory of each row's sources."""

    def score(self, sources: Tokens, queries: Tokens) -> Tokens:
        """As `encode`, with nothing kept."""

    def decode(self, memories: Sequence[Memory], buffer: Tokens, queries: Tokens) -> Tokens:
        """Distributions given each row's memory and buffer, which may be empty."""

    def draw(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        """Joint draws [n, values] on the network's scale, from uniform noise [n, values, 2]."""

    def stepper(self, memory: Memory, plan: DrawPlan) -> Stepper:
        """For a caller that chooses or scores the values itself. The plan has latents alone, or gives all of them."""

    def group_size(self, memory: Memory, plan: DrawPlan) -> int:
        """The most draws that should take a step together."""


def pad(tokens: Tokens, rows: int, length: int) -> Tokens:
    """Padding is finite and hidden from every real token."""
    padded = np.zeros((rows, length, tokens.shape[2]), np.float32)
    padded[..., col.STAGE] = col.PADDING_STAGE
    padded[: tokens.shape[0], : tokens.shape[1]] = tokens
    return padded


def stack_tokens(rows: Sequence[Tokens]) -> Tokens:
    """Rows of unequal length as one array, with padding that nothing reads."""
    stacked = pad(rows[0][None, :0], len(rows), max(map(len, rows)))
    for target, row in zip(stacked, rows, strict=True):
        target[: len(row)] = row
    return stacked


def source_counts(sources: Tokens) -> list[int]:
    counts: list[int] = (sources[..., col.STAGE] < col.PADDING_STAGE).sum(1).tolist()
    return counts
