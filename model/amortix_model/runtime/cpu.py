"""The transformer's runner on ONNX graphs, in this process or on Triton."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from amortix_model.arrays.passes import Graphs
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.network.transformer import Transformer
from amortix_model.runtime.base import DrawPlan, Memory, Steps, source_counts, stack_tokens
from amortix_model.runtime.links import TransformerRunner
from amortix_model.runtime.sampling import BUFFER_GROUP, DecodingStepper, draw_in_groups

# A group of draws keeps about this much in its buffers, to stay near the processor's cache.
GROUP_BYTES = 6 * 2**20
SMALLEST_GROUP = 8


class CpuRunner(TransformerRunner):
    device = "cpu"
    takes_threads = True

    def __init__(self, network: Transformer, graphs: Graphs) -> None:
        super().__init__(network)
        self.graphs = graphs

    def encode(self, sources: Tokens, queries: Tokens) -> tuple[Tokens, list[Memory]]:
        distributions, states, *linked = self.graphs.run("encode", {"sources": sources, "queries": queries})
        memories = []
        for row, count in enumerate(source_counts(sources)):
            tokens, state = sources[row, :count].copy(), states[row, :, :, :count].copy()
            memories.append(self._memory(tokens, state, queries[row], linked[0][row] if linked else None))
        return distributions, memories

    def score(self, sources: Tokens, queries: Tokens) -> Tokens:
        return self.graphs.run("score", {"sources": sources, "queries": queries})[0]

    def decode(self, memories: Sequence[Memory], buffer: Tokens, queries: Tokens) -> Tokens:
        if len(memories) == 1:
            past, states = memories[0].tokens[None], memories[0].state[:, None]
        else:
            past = stack_tokens([memory.tokens for memory in memories])
            shape = (self.network.parts, len(past), self.network.config.heads, past.shape[1], self.network.head_size)
            states = np.zeros(shape, np.float32)
            for row, memory in enumerate(memories):
                states[:, row, :, : len(memory.tokens)] = memory.state
        inputs = {f"past{i}": state for i, state in enumerate(states)} | {"past": past, "queries": queries}
        if buffer.shape[1]:
            inputs["sources"] = buffer
        return self.graphs.run("extend" if buffer.shape[1] else "decode", inputs)[0]

    def _draw_through_buffer(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        return draw_in_groups(self, memory, plan, noise, SMALLEST_GROUP)

    def _buffer_stepper(self, memory: Memory, plan: DrawPlan) -> CpuStepper:
        return CpuStepper(self, memory, plan)

    def _buffer_group(self, memory: Memory, plan: DrawPlan) -> int:
        each = 4 * self.network.parts * self.network.config.width * len(plan.queries)
        return min(max(GROUP_BYTES // each, SMALLEST_GROUP), BUFFER_GROUP)


class CpuStepper:
    """Its draws share one copy of the context, which `decode` would copy for each."""

    def __init__(self, runner: CpuRunner, memory: Memory, plan: DrawPlan) -> None:
        parts, heads, self._length, size = memory.state.shape
        self.first = DecodingStepper(runner, memory, plan).first
        self._graphs = runner.graphs
        self._seen = np.concatenate([memory.tokens, plan.buffer])[None]
        self._values = _value_or_label(self._seen) if runner.network.reads_values else None
        self._shared = {f"past{i}": state for i, state in enumerate(memory.state)}
        self._buffers = [np.zeros((heads, 1, 0, size), np.float32)] * parts

    def branch(self, parents: Ints) -> None:
        self._buffers = [buffer.take(parents, 1) for buffer in self._buffers]
        if self._values is not None:
            self._values = self._values[parents]

    def step(self, buffered: Tokens, query: Tokens) -> Tokens:
        self._length += 1
        tokens = np.empty((len(buffered), 2, len(query)), np.float32)
        tokens[:, 0] = buffered
        tokens[:, 1] = query
        inputs = {f"buffer{i}": buffer for i, buffer in enumerate(self._buffers)} | self._shared
        inputs |= {"tokens": tokens, "seen": self._seen[:, : self._length]}
        if self._values is not None:
            self._values[:, self._length - 1] = _value_or_label(buffered)
            inputs["values"] = np.ascontiguousarray(self._values[:, : self._length])
        distributions, *self._buffers = self._graphs.run("step", inputs)
        return np.asarray(distributions[:, 0])


def _value_or_label(tokens: Tokens) -> Tokens:
    return np.asarray(tokens[..., col.VALUE] + tokens[..., col.LABEL])
