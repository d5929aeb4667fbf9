"""The transformer's runner on ONNX graphs, in this process or on Triton."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from amortix_model.arrays.namespace import NUMPY
from amortix_model.arrays.passes import HostGraphs
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.network.transformer import Transformer
from amortix_model.runtime.base import DrawPlan, Memory, Steps, source_counts, stack_tokens
from amortix_model.runtime.links import TransformerRunner
from amortix_model.runtime.sampling import BUFFER_GROUP, DecodingStepper, draw_in_groups

# A group of draws keeps about this much in its buffers, to stay near the processor's cache.
GROUP_BYTES = 6 * 2**20
SMALLEST_GROUP = 8
# Buffers grow by room for so many steps. Empty room is read too, and growing takes a copy.
ROOM = 16


class CpuRunner(TransformerRunner):
    device = "cpu"
    takes_threads = True
    graphs: HostGraphs

    def __init__(self, network: Transformer, graphs: HostGraphs) -> None:
        super().__init__(network)
        self.graphs = graphs
        self.passes = network.passes

    def encode(self, sources: Tokens, queries: Tokens) -> tuple[Tokens, list[Memory]]:
        distributions, states, *linked = self.graphs.run("encode", {"sources": sources, "queries": queries})
        memories = []
        for row, count in enumerate(source_counts(sources)):
            tokens, state = sources[row, :count].copy(), states[row, :, :count].copy()
            memories.append(self._memory(tokens, state, queries[row], linked[0][row] if linked else None))
        return distributions, memories

    def score(self, sources: Tokens, queries: Tokens) -> Tokens:
        return self.graphs.run("score" + self._kind(queries), {"sources": sources, "queries": queries})[0]

    def decode(self, memories: Sequence[Memory], buffer: Tokens, queries: Tokens) -> Tokens:
        # Each row needs a copy of its memory, and many at once would be fresh pages far from the processor's cache.
        if len(memories) > (step := max(1, GROUP_BYTES // max(memory.size for memory in memories))):
            parts = (slice(at, at + step) for at in range(0, len(memories), step))
            return np.concatenate([self.decode(memories[rows], buffer[rows], queries[rows]) for rows in parts])
        if len(memories) == 1:
            past, states = memories[0].tokens[None], memories[0].state[:, None]
        else:
            past = stack_tokens([memory.tokens for memory in memories])
            states = np.zeros((self.network.parts, *past.shape[:2], self.network.config.width), np.float32)
            for row, memory in enumerate(memories):
                states[:, row, : len(memory.tokens)] = memory.state
        inputs = {f"past{i}": state for i, state in enumerate(states)} | {"past": past, "queries": queries}
        if buffer.shape[1]:
            inputs["sources"] = buffer
        return self.graphs.run("extend" if buffer.shape[1] else "decode" + self._kind(queries), inputs)[0]

    def _kind(self, queries: Tokens) -> str:
        """The end of a pass's name."""
        var = queries[..., col.VAR][queries[..., col.STAGE] < col.PADDING_STAGE].astype(np.int64)
        return "" if np.count_nonzero(self.network.layout.is_latent.take(var, mode="clip")) else "_data"

    def _draw_through_buffer(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        return draw_in_groups(self, memory, plan, noise, SMALLEST_GROUP)

    def _buffer_stepper(self, memory: Memory, plan: DrawPlan) -> CpuStepper:
        return CpuStepper(self, memory, plan)

    def _buffer_group(self, memory: Memory, plan: DrawPlan) -> int:
        each = 4 * self.network.parts * self.network.config.width * len(plan.queries)
        return min(max(GROUP_BYTES // each, SMALLEST_GROUP), BUFFER_GROUP)


class CpuStepper:
    """Its draws share one copy of the context, which `decode` would copy for each. Steps work in place."""

    def __init__(self, runner: CpuRunner, memory: Memory, plan: DrawPlan) -> None:
        network = runner.network
        shape = (network.parts, -1, network.config.heads, network.head_size)
        self.ask = DecodingStepper(runner, memory, plan).ask
        self._runner = runner
        self._plan = plan
        self._context = len(memory.tokens)
        self._seen = np.concatenate([memory.tokens, plan.buffer[: len(plan.queries) - 1]])[None]
        self._values = _value_or_label(self._seen[:, : self._context])
        self._past = memory.state.reshape(shape).transpose(0, 2, 1, 3).copy()
        self._buffers = self._past[:, :, None, :0]  # [parts, heads, draws, room, size]
        self._taken = 0
        self._run: Callable[[], None] | None = None

    def branch(self, parents: Ints) -> None:
        self._buffers = self._buffers.take(parents, 2)
        self._values = self._values.take(parents, 0)
        self._run = None

    def step(self, buffered: Tokens, query: Tokens) -> Tokens:
        if self._taken == self._buffers.shape[3]:
            self._make_room()
        self._run = self._run or self._bind()
        inputs = self._inputs
        inputs["tokens"][:, 0] = buffered
        inputs["tokens"][:, 1] = query
        inputs["slots"][..., 2] = self._taken
        self._values[:, self._context + self._taken] = _value_or_label(buffered)
        for name, shared in self._ahead.items():
            inputs[name][0] = shared[self._taken % ROOM]
        self._run()
        self._taken += 1
        return self._distributions[:, 0].copy()

    def _make_room(self) -> None:
        start = self._context + self._taken
        seen = self._seen[:, : start + ROOM]
        coming = seen[:, start:]
        count = coming.shape[1]
        queries = self._plan.queries[None, self._taken + 1 : self._taken + 1 + count]
        inputs = {"buffer": coming, "queries": queries, "seen": seen}
        names = self._runner.passes["ahead"].outputs
        self._ahead = dict(zip(names, self._runner.graphs.run("ahead", inputs), strict=True))
        self._buffers = NUMPY.pad(self._buffers, count, 3)
        self._values = NUMPY.pad(self._values, count, 1)
        self._run = None

    def _bind(self) -> Callable[[], None]:
        _, heads, draws, _, _ = self._buffers.shape
        slots = np.zeros((draws, 1, heads, 3), np.float32)
        slots[..., 0] = np.arange(heads)
        slots[..., 1] = np.arange(draws)[:, None, None]
        inputs = {"tokens": np.empty((draws, 2, self._seen.shape[2]), np.float32), "slots": slots}
        inputs["seen"] = self._seen[:, : self._values.shape[1]]
        inputs |= {name: shared[:1].copy() for name, shared in self._ahead.items()}
        if self._runner.network.reads_values:
            inputs["values"] = self._values
        for part, (past, buffer) in enumerate(zip(self._past, self._buffers, strict=True)):
            inputs |= {f"past{part}": past, f"buffer{part}": buffer}
        self._inputs = inputs
        self._distributions = np.empty((draws, 1, self._runner.output_heads.size), np.float32)
        return self._runner.graphs.bound("step", inputs, [self._distributions, *self._buffers])


def _value_or_label(tokens: Tokens) -> Tokens:
    return np.asarray(tokens[..., col.VALUE] + tokens[..., col.LABEL])
