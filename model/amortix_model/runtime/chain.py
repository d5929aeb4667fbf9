"""The runner of a network without attention, on whatever runs its passes: ONNX Runtime, Triton or a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from amortix_model.arrays.passes import Graphs
from amortix_model.encoding import layout as col
from amortix_model.encoding.columns import values_of
from amortix_model.encoding.features import PRECISION, Features
from amortix_model.encoding.layout import Bools, Floats, Ints, Tokens
from amortix_model.encoding.observed import Cells, Views
from amortix_model.encoding.pooled_rows import PooledRows
from amortix_model.network.chain_network import ChainNetwork
from amortix_model.runtime.base import DrawPlan, Memory, Steps, source_counts
from amortix_model.runtime.sampling import draw_in_groups, link_group

# A group's states hold up to so many numbers.
GROUP_NUMBERS = 2**20
# In tokens of work, at a width of 32.
LINK_COST = 0.15
# Above every stage.
NEVER = 2**30


class Contexts(NamedTuple):
    """Each array has a leading axis of contexts."""

    states: Tokens
    known: Tokens  # latents and settings
    priors: Tokens
    # What the latents' links read, once it has been worked out.
    summary: Tokens
    estimates: Tokens

    @staticmethod
    def of(memories: Sequence[Memory]) -> Contexts:
        return Contexts(*map(np.concatenate, zip(*(memory.state for memory in memories), strict=True)))

    def take(self, index: Ints | slice) -> Contexts:
        return Contexts(*(array[index] for array in self))


class ChainRunner:
    """Buffered data join the context's state, so a joint draw asks just what a longer context would."""

    def __init__(self, network: ChainNetwork, features: Features, graphs: Graphs, device: str = "cpu") -> None:
        self.network = network
        self.features = features
        self.graphs = graphs
        self.device = device
        self.takes_threads = device == "cpu"
        self.output_heads = network.output_heads
        self.layout = features.layout
        self.link_cost: float | None = LINK_COST * (network.config.width / 32) ** 2
        # The header's blank token has the number after the last variable's.
        self._is_data = np.append(self.layout.is_data, False)
        self._closing = np.zeros((1, 1, self.layout.token_size), np.float32)
        self._closing[..., [col.VAR, col.STAGE]] = features.link_var[0], col.PADDING_STAGE / 2

    def encode(self, sources: Tokens, queries: Tokens) -> tuple[Tokens, list[Memory]]:
        """The sources may have stages, and a memory then holds them all."""
        stages = sources[..., col.STAGE]
        last = stages.max(1, where=stages < col.PADDING_STAGE, initial=0, keepdims=True)
        # A memory is what one more query sees, which comes after every source and is in no row.
        asked = np.concatenate([self._closing.repeat(len(sources), 0), queries], 1)
        stages = asked[..., col.STAGE]
        np.minimum(stages, last, out=stages, where=stages < col.PADDING_STAGE)
        distributions, seen, views = self._answer(self._headers(sources), sources[:, self.layout.header_size :], asked)
        memories = []
        for row, count in enumerate(source_counts(sources)):
            tokens = sources[row, :count].copy()
            own = seen.take(views[row, :1])
            memories.append(Memory(tokens, own, tokens.nbytes + sum(array.nbytes for array in own)))
        return distributions[:, 1:], memories

    def score(self, sources: Tokens, queries: Tokens) -> Tokens:
        return self._answer(self._headers(sources), sources[:, self.layout.header_size :], queries)[0]

    def decode(self, memories: Sequence[Memory], buffer: Tokens, queries: Tokens) -> Tokens:
        return self._answer(Contexts.of(memories), buffer, queries)[0]

    def draw(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        return draw_in_groups(self, memory, plan, noise)

    def group_size(self, memory: Memory, plan: DrawPlan) -> int:
        if plan.bounded.all():
            return link_group(self)
        return min(max(GROUP_NUMBERS // int(memory.state.states.size), 16), link_group(self))

    def stepper(self, memory: Memory, plan: DrawPlan) -> ChainStepper:
        return ChainStepper(self, memory.state, plan)

    def extended(self, states: Tokens, tokens: Tokens, views: Views) -> Tokens:
        """With the data among `tokens` [states, some, columns]."""
        return self.features.observed.extended(states, self._cells(tokens), views, self._embed)

    def within_rows(self, memory: Memory, known: Tokens) -> tuple[Tokens, Tokens, tuple[Ints, Ints]]:
        """For pooled rows: each value's distribution, given the `known` parameters and what comes before it in its row.

        Then the context as a table, and each value's place in that.
        """
        features = self.features
        observed = features.observed
        assert isinstance(observed, PooledRows)
        cells = self._cells(memory.tokens[None])
        table, row, _ = observed.table(cells)
        priors = memory.state.priors
        summary, estimates = self.summarized(memory.state.states, known, priors)
        distributions = np.empty((observed.outputs, len(table), self.output_heads.size), np.float32)
        earlier = table.copy("F")
        for column in reversed(range(observed.outputs)):
            earlier[:, column] = np.nan
            link = np.array([features.latents + column])
            guesses = features.guesses(link, 0 * link, estimates, priors)[None]
            told = features.told(known.repeat(len(table), 0), observed.columns.features(earlier))
            for start in range(0, len(table), link_group(self)):
                some = slice(start, start + link_group(self))
                distributions[column, some] = self.linked(summary[None], told[None, some], guesses, link)[0]
        return distributions[cells.column, row], table, (row, cells.column)

    def of_latent(self, contexts: Contexts, column: int) -> Tokens:
        """A latent's distribution in each context."""
        states, known, priors, summary, estimates = contexts
        link, every = np.array([column]), np.arange(len(known))
        told = self.features.told(known, self.beside(states, every, link, self._closing[0]))
        guesses = self.features.guesses(link, every, estimates, priors)
        return np.asarray(self.linked(summary[None], told[None], guesses[None], link)[0])

    def summarized(self, states: Tokens, known: Tokens, priors: Tokens) -> tuple[Tokens, Tokens]:
        """The summaries, and the latents' linear estimates."""
        states = self.features.needed(states, known)
        inputs = {"token": self.features.token(states, known, priors)}
        if self.features.observed.row_size:
            inputs["pooled"] = self.features.pooled(states)
        return self.graphs.run("summarize", inputs)[0], self.features.estimates(inputs["token"], states)

    def links(self, queries: Tokens) -> Ints:
        var = queries[:, col.VAR].astype(np.int64)
        if not (is_data := self._is_data[var]).any():
            return self.features.parameter_of[var]
        return np.where(is_data, self.features.latents + self._columns(queries), self.features.parameter_of[var])

    def beside(self, states: Tokens, view: Ints, link: Ints, queries: Tokens) -> Tokens:
        """Zeros for a latent."""
        column = link - self.features.latents
        beside = self.features.observed.beside(states, view, np.maximum(column, 0), queries[..., col.X :])
        return np.asarray(beside * (column >= 0)[..., None])

    def linked(self, summary: Tokens, told: Tokens, guesses: Tokens, link: Ints) -> Tokens:
        inputs = {"summary": summary, "told": told, "guesses": guesses, "asked": link.astype(np.float32)}
        return self.graphs.run("link" if np.count_nonzero(guesses[..., PRECISION]) else "plain_link", inputs)[0]

    def _cells(self, tokens: Tokens) -> Cells:
        chosen = self._are_data(tokens)
        own = tokens[chosen]
        stage, row = own[:, [col.STAGE, col.ROW]].astype(np.int64).T
        return Cells(
            np.nonzero(chosen)[0], self._columns(own), values_of(self.layout, own), stage, row, own[:, col.X :]
        )

    def _embed(self, rows: Tokens) -> Tokens:
        return self.graphs.run("embed", {"rows": rows})[0]

    def _columns(self, tokens: Tokens) -> Ints:
        return self.features.observed.column_of(tokens[:, col.VAR].astype(np.int64), tokens[:, col.X :])

    def _headers(self, sources: Tokens) -> Contexts:
        """With no data, and nothing worked out."""
        features = self.features
        header = sources[:, self.layout.slot[features.parameters.var]]
        is_given = header[..., col.ROLE] == col.GIVEN
        known = np.where(is_given, values_of(self.layout, header), np.float32(np.nan))
        stated = header[:, : features.latents]
        priors = np.concatenate([stated[..., col.SPREAD : col.X], stated[..., self.layout.probs :]], -1)
        priors = np.where(is_given[:, : features.latents, None], features.default_priors, priors)
        return Contexts(features.observed.empty.repeat(len(sources), 0), known, priors, known[:, :0], known[:, :0])

    def _answer(self, contexts: Contexts, buffer: Tokens, queries: Tokens) -> tuple[Tokens, Contexts, Ints]:
        """The distributions, what the queries see, and which of those each one does."""
        features = self.features
        real = queries[..., col.STAGE] < col.PADDING_STAGE
        distributions = np.ones((*real.shape, self.output_heads.size), np.float32)
        views = np.zeros(real.shape, np.int64)
        if not real.any():
            return distributions, contexts, views
        owner = np.nonzero(real)[0]
        asked = queries[real]
        link = self.links(asked)
        stage, row = asked[:, [col.STAGE, col.ROW]].astype(np.int64).T
        known = self._known(contexts.known, buffer, owner, stage)

        is_data = link >= features.latents
        if contexts.summary.size and not is_data.any() and not self._are_data(buffer).any():
            view = owner
            seen = contexts
        else:
            # Queries that see the same share a summary.
            _, first, view = np.unique((owner * NEVER + stage) * 2 + is_data, return_index=True, return_inverse=True)
            states = self.extended(contexts.states, buffer, Views(owner[first], stage[first], row[first]))
            priors = contexts.priors[owner[first]]
            read = np.where(features.is_latent & ~is_data[first, None], np.float32(np.nan), known[first])
            seen = Contexts(states, known[first], priors, *self.summarized(states, read, priors))
        told = features.told(known, self.beside(seen.states, view, link, asked))
        guesses = features.guesses(link, view, seen.estimates, seen.priors)
        distributions[real] = self.linked(seen.summary[view, None], told[:, None], guesses[:, None], link)[:, 0]
        views[real] = view
        return distributions, seen, views

    def _are_data(self, tokens: Tokens) -> Bools:
        is_data: Bools = self._is_data[tokens[..., col.VAR].astype(np.int64)]
        return is_data & (tokens[..., col.STAGE] < col.PADDING_STAGE)

    def _known(self, known: Tokens, buffer: Tokens, owner: Ints, stage: Ints) -> Tokens:
        """The latents and settings that each query sees."""
        var = buffer[..., col.VAR].astype(np.int64)
        chosen = self.layout.is_latent[var] & (buffer[..., col.STAGE] < col.PADDING_STAGE)
        if not chosen.any():
            return known[owner]
        values = known.copy()
        stages = np.zeros(known.shape)
        place = np.nonzero(chosen)[0], self.features.parameter_of[var[chosen]]
        values[place] = values_of(self.layout, buffer[chosen])
        stages[place] = buffer[chosen][:, col.STAGE]
        return np.where(stages[owner] <= stage[:, None], values[owner], np.float32(np.nan))


class ChainStepper:
    """Draws that have taken only latents so far share one state and one summary."""

    def __init__(self, runner: ChainRunner, context: Contexts, plan: DrawPlan) -> None:
        self._runner = runner
        self._context = context
        self._known = context.known.copy()
        self._states = context.states
        # Drawn data whose row is not finished, and so has not joined the states.
        self._pending = np.zeros((1, 0, runner.layout.token_size), np.float32)
        # The summaries that the last link for data read. Independent trials share them, and their guesses.
        self._summary: Tokens | None = None
        self._links = runner.links(plan.queries)
        shared = np.zeros(1, np.int64)
        self._guesses = runner.features.guesses(self._links, shared, context.estimates, context.priors)
        beside = runner.beside(context.states, shared, self._links[:1], plan.queries[0])
        self._told = runner.features.told(self._known, 0 * beside)

    def branch(self, parents: Ints) -> None:
        self._known = self._known[parents]
        self._told = self._told[parents]
        self._summary = None
        self._pending = self._pending[parents]
        if len(self._states) > 1:
            self._states = self._states[parents]

    def step(self, buffered: Tokens, query: Tokens) -> Tokens:
        runner = self._runner
        features = runner.features
        var = int(buffered[0, col.VAR])
        if runner.layout.is_latent[var]:
            column = features.parameter_of[var]
            self._known[:, column] = values_of(runner.layout, buffered)
            features.parameters.fill(self._told, column, self._known[:, column])
            self._summary = None
        else:
            self._pending = np.concatenate([self._pending, buffered[:, None]], 1)
        return self.ask(query)

    def ask(self, query: Tokens) -> Tokens:
        runner = self._runner
        turn = int(query[col.STAGE])
        link = self._links[turn : turn + 1]
        summary = self._context.summary
        guesses = self._guesses[None, turn]
        if link[0] >= runner.features.latents:
            is_independent = not runner.features.needs_rows(self._known[:1]).all()
            if is_independent:
                self._pending = self._pending[
                    :, (self._pending[0, :, col.ROW] == query[col.ROW]) & (query[col.ROW] > 0)
                ]
            states = self._seen_by(query)
            every = np.arange(len(states))
            if not is_independent or self._summary is None:
                priors = self._context.priors.repeat(len(states), 0)
                self._summary, estimates = runner.summarized(states, self._known, priors)
                self._guesses_of = cache(lambda own: runner.features.guesses(np.array([own]), every, estimates, priors))
            summary = self._summary
            if runner.network.config.long_tables:
                guesses = self._guesses_of(int(link[0]))
            beside = runner.beside(states, every, link, query)
            self._told[:, self._told.shape[1] - beside.shape[1] :] = beside
        return np.asarray(runner.linked(summary[None], self._told[None], guesses[None], link)[0])

    def _seen_by(self, query: Tokens) -> Tokens:
        every = np.arange(len(self._known))
        stage, row = query[[col.STAGE, col.ROW]].astype(np.int64)
        before = np.broadcast_to(self._states, (len(every), self._states.shape[1]))
        states = self._runner.extended(before, self._pending, Views(every, 0 * every + stage, 0 * every + row))
        is_unfinished = row and (self._pending[0, :, col.ROW] == row).any()
        if not (is_unfinished and self._runner.features.observed.row_size):
            self._states = states
            self._pending = self._pending[:, :0]
        return states
