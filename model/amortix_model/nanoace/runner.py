"""The runner of a nanoACE network. It has no buffer, so whatever reads one gets a context encoded anew."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Tokens
from amortix_model.nanoace.network import Network
from amortix_model.nanoace.translation import Translator
from amortix_model.network.heads import OutputHeads
from amortix_model.runtime.base import DrawPlan, Memory, Steps, source_counts, stack_tokens
from amortix_model.runtime.sampling import DecodingStepper, draw_in_groups

# A pass encodes about this many tokens, which bounds its memory and how long a draw keeps others waiting.
PASS_TOKENS = 256


class NanoRunner:
    device = "cpu"
    link_cost: float | None = None
    takes_threads = False

    def __init__(self, network: Network, translator: Translator, components: int) -> None:
        self.network = network
        self.translator = translator
        self.output_heads = OutputHeads(components, translator.layout.most_labels)

    def encode(self, sources: Tokens, queries: Tokens) -> tuple[Tokens, list[Memory]]:
        states, visible = self._encode(sources, 0)
        memories = []
        for row, count in enumerate(source_counts(sources)):
            tokens = sources[row, :count].copy()
            state = states[row, visible[row]]
            memories.append(Memory(tokens, state, tokens.nbytes + state.nbytes))
        return self._decode(states, visible, queries), memories

    def score(self, sources: Tokens, queries: Tokens) -> Tokens:
        return self._by_stage(sources, queries, ())

    def decode(self, memories: Sequence[Memory], buffer: Tokens, queries: Tokens) -> Tokens:
        if not buffer.shape[1]:
            return self._decode(*_stack_states(memories), queries)
        sources = np.concatenate([stack_tokens([memory.tokens for memory in memories]), buffer], 1)
        return self._by_stage(sources, queries, memories)

    def draw(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        return draw_in_groups(self, memory, plan, noise, self.group_size(memory, plan))

    def stepper(self, memory: Memory, plan: DrawPlan) -> DecodingStepper:
        return DecodingStepper(self, memory, plan)

    def group_size(self, memory: Memory, plan: DrawPlan) -> int:
        # One value alone needs no encoding.
        return 4096 if len(plan.queries) == 1 else max(PASS_TOKENS // (len(memory.state) + len(plan.queries)), 1)

    def _by_stage(self, sources: Tokens, queries: Tokens, memories: Sequence[Memory]) -> Tokens:
        """One encoding for each row and stage, except for stage 0 where there are memories of it."""
        stages = queries[..., col.STAGE]
        distributions = np.ones((*stages.shape, self.output_heads.size), np.float32)
        for stage in np.unique(stages[stages < col.PADDING_STAGE]).tolist():
            now = stages == stage
            asking, places = np.flatnonzero(now.any(1)), np.flatnonzero(now.any(0))
            step = max(1, PASS_TOKENS // int((sources[asking, :, col.STAGE] <= stage).sum(1).max()))
            for rows in np.split(asking, range(step, len(asking), step)):
                if memories and not stage:
                    encoded = _stack_states([memories[row] for row in rows])
                else:
                    encoded = self._encode(sources[rows], stage)
                block = np.ix_(rows, places)
                answers = self._decode(*encoded, queries[block])
                distributions[block] = np.where(now[block][..., None], answers, distributions[block])
        return distributions

    def _encode(self, sources: Tokens, stage: float) -> tuple[Tokens, Bools]:
        context, visible = self.translator.context(sources, stage)
        return self.network.encode(context, visible), visible

    def _decode(self, states: Tokens, visible: Bools, queries: Tokens) -> Tokens:
        raw = self.network.decode(states, visible, self.translator.queries(queries))
        return self.translator.distributions(queries, *raw)


def _stack_states(memories: Sequence[Memory]) -> tuple[Tokens, Bools]:
    counts = np.array([len(memory.state) for memory in memories])
    visible = np.arange(counts.max()) < counts[:, None]
    states = np.zeros((*visible.shape, memories[0].state.shape[1]), np.float32)
    states[visible] = np.concatenate([memory.state for memory in memories])
    return states, visible
