"""What the transformer's runners share: joint draws of latents along its links, on any device's graphs."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from amortix_model.arrays.namespace import NUMPY
from amortix_model.arrays.passes import Graphs
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.network.transformer import Transformer
from amortix_model.runtime.base import DrawPlan, Memory, Runner, Stepper, Steps
from amortix_model.runtime.sampling import draw_in_groups, link_group

# One draw's link, in tokens' passes against a short context.
LINK_COST = 0.2


@dataclass(frozen=True, slots=True)
class LinkedMemory(Memory):
    latents: dict[int, Tokens]  # by variable, the state after attention of each that the encoding asked for


class TransformerRunner(Runner):
    graphs: Graphs

    def __init__(self, network: Transformer) -> None:
        self.network = network
        self.output_heads = network.output_heads
        self.link_cost = LINK_COST if network.links else None

    def draw(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        """A plan's latents come first. Any data then read them from the buffer."""
        if plan.given < (count := self._linked(plan)):
            latents = replace(plan, queries=plan.queries[:count])
            drawn = yield from draw_in_groups(self, memory, latents, noise[:, :count])
            if count == len(plan.queries):
                return drawn
            noise = noise.copy()
            noise[:, :count, 0] = drawn
            plan = replace(plan, given=count)
        return (yield from self._draw_through_buffer(memory, plan, noise))

    def stepper(self, memory: Memory, plan: DrawPlan) -> Stepper:
        if self._linked(plan) == len(plan.queries):
            return LinkStepper(self, memory)
        return self._buffer_stepper(memory, plan)

    def group_size(self, memory: Memory, plan: DrawPlan) -> int:
        return link_group(self) if self._linked(plan) == len(plan.queries) else self._buffer_group(memory, plan)

    @abstractmethod
    def _draw_through_buffer(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]: ...

    @abstractmethod
    def _buffer_stepper(self, memory: Memory, plan: DrawPlan) -> Stepper: ...

    @abstractmethod
    def _buffer_group(self, memory: Memory, plan: DrawPlan) -> int: ...

    def _linked(self, plan: DrawPlan) -> int:
        """How many of its values go through links."""
        var = plan.queries[:, col.VAR].astype(np.int64)
        return int(self.network.layout.is_latent[var].sum()) if self.network.links else 0

    def _memory(self, tokens: Tokens, state: Any, queries: Tokens, states: Tokens | None) -> Memory:
        """Of one row. `states` are those of its queries, if the network has links."""
        size = tokens.nbytes + state.nbytes
        if states is None:
            return Memory(tokens, state, size)
        var = queries[:, col.VAR].astype(np.int64)
        asked = np.flatnonzero(self.network.layout.is_latent[var] & (queries[:, col.STAGE] == 0))
        kept = states[asked]
        return LinkedMemory(tokens, state, size + kept.nbytes, dict(zip(var[asked].tolist(), kept, strict=True)))


class LinkStepper:
    """For latents alone. In place of a buffer, each draw has the sum of its latents' features."""

    def __init__(self, runner: TransformerRunner, memory: Memory) -> None:
        assert runner.network.links
        assert isinstance(memory, LinkedMemory)
        self._links = runner.network.links
        self._graphs = runner.graphs
        self._states = memory.latents
        header = memory.tokens[: runner.network.layout.header_size]
        self._told = self._links.features(NUMPY, header).sum(0, keepdims=True)

    def branch(self, parents: Ints) -> None:
        self._told = self._told[parents]

    def step(self, buffered: Tokens, query: Tokens) -> Tokens:
        self._told += self._links.features(NUMPY, buffered)
        return self.ask(query)

    def ask(self, query: Tokens) -> Tokens:
        inputs = {"state": self._states[int(query[col.VAR])], "query": query, "told": self._told}
        return self._graphs.run("link", inputs)[0]
