"""A trained model, ready to answer: it encodes contexts and decodes queries against them, many at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amortix.spec.cards import Card
from amortix.spec.wire import Fit, Notice
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.encoding.reader import Reader
from amortix_model.encoding.scaling import Frame
from amortix_model.inference import notices
from amortix_model.inference.answers import Answers
from amortix_model.inference.fit import SCORE
from amortix_model.inference.humps import AnyCopula
from amortix_model.inference.rows import PASS_TOKENS, in_passes, points_of, stack_points, staged
from amortix_model.inference.table_fit import check_for
from amortix_model.network.config import NetworkConfig
from amortix_model.runtime.base import Memory, Runner

# By a context's key, the points whose marginals will be asked for.
Coming = Mapping[bytes, Floats] | None
# Up to so many of them share their context's pass. More would pad the other rows for little gain.
MOST_FORESEEN = 64


@dataclass(frozen=True, slots=True)
class Reweighted:
    """The posterior of the latents `var`, whose priors the network was not told. A `fault` is why to refuse it."""

    var: Ints
    posterior: AnyCopula
    fault: str


@dataclass(frozen=True, slots=True)
class Encoded:
    """All that is worked out once for a context."""

    context: Context
    memory: Memory
    scaling: Floats  # the context's frame, packed
    probed: Tokens  # each latent's distribution
    fit_record: Floats
    fit: Fit
    notices: list[Notice]
    foreseen: Mapping[bytes, Tokens]  # by their bytes, the points that came with the context, and their distributions
    reweighted: Reweighted | None = None
    backtests: list[float] = field(default_factory=list)  # filled in when a forecast first needs them

    @property
    def fit_score(self) -> float:
        return float(self.fit_record[SCORE])


class Model:
    def __init__(self, card: Card, runner: Runner) -> None:
        self.card = card
        self.runner = runner
        self.reference = card.reference
        # What the card's sections keep with the model.
        self.extensions: dict[str, Any] = {}
        # It sees each context that a user asks about, and may refuse it.
        self.guard: Callable[[Encoded], Encoded] = lambda encoded: encoded
        config = NetworkConfig.of(card)
        # Whether an encoding's own answers are used again. On Triton every answer takes a pass, so an outage shows.
        self.foresees = True
        self.codec = Codec(card.variables, card.scaling, config)
        self.layout = self.codec.layout
        self.reader = Reader(self.codec, card.limits)
        self.encoder = config.encoder
        self.fit_check = check_for(self.codec, card, runner, self.encoder)
        self.has_long_tables = config.long_tables
        self.predicts_from_latents = config.long_tables and bool(self.layout.trials)
        # Within a user's domain a posterior is a spike on a plateau, which a latent's own link weighs otherwise than
        # the chain does. So every answer about a latent goes along the whole chain.
        self.takes_whole_chain = self.codec.scaler.takes_domain and runner.link_cost is not None
        self.pass_tokens = PASS_TOKENS * (1 if runner.device == "cpu" else 16)
        # Every encoding also asks for the latents, to see whether any piles up. A pass needs some query.
        asked = self.layout.latents or self.layout.data[:1]
        self._probes = points_of(self.layout, asked, np.zeros(len(asked)))
        self.edges = notices.Edges(self.codec, runner.output_heads)

    def encode(self, contexts: Sequence[Context], coming: Coming = None) -> list[Encoded]:
        asked = [self._probes] * len(contexts)
        if coming and self.foresees and self.encoder == "attention":
            for row, context in enumerate(contexts):
                if 0 < len(coming.get(context.key, ())) <= MOST_FORESEEN:
                    asked[row] = np.concatenate([self._probes, coming[context.key]])
        sizes = [self.layout.header_size + len(context.points) for context in contexts]
        return in_passes(self._encode, sizes, self.pass_tokens, contexts, asked)

    def marginals(self, encoded: Sequence[Encoded], asked: Sequence[Floats]) -> Answers:
        """Each row's points, given its context alone, in one pass."""
        return self._decode(encoded, asked, in_turn=False)

    def conditionals(self, encoded: Sequence[Encoded], targets: Sequence[Floats]) -> Answers:
        """Each row's points, given its context and the points before them, in one pass."""
        return self._decode(encoded, targets, in_turn=True)

    def probed(self, encoded: Sequence[Encoded]) -> Answers:
        """Every latent of each context, as its encoding found it. It takes no pass."""
        points = self._probes[None].repeat(len(encoded), 0)
        raw = np.array([each.probed for each in encoded])
        real = np.ones(points.shape[:2], bool)
        return Answers(self.layout, self.runner.output_heads, raw, points, real, self.frame(encoded))

    def frame(self, encoded: Sequence[Encoded]) -> Frame:
        return self.codec.scaler.unpack(np.array([e.scaling for e in encoded]))

    def header(self, encoded: Sequence[Encoded]) -> Tokens:
        return np.array([e.memory.tokens[: self.layout.header_size] for e in encoded])

    def _encode(self, contexts: Sequence[Context], asked: Sequence[Floats]) -> list[Encoded]:
        """What is `asked` of each starts with the probes."""
        codec = self.codec
        points, counts, real = stack_points(self.layout, [context.points for context in contexts])
        beliefs = Beliefs.stack([context.beliefs for context in contexts])
        frame = codec.scaler.frame(points, counts, beliefs.domain)
        header = codec.header(beliefs, frame)
        tokens = staged(codec.tokens(points, frame, col.GIVEN), 0, real)
        wanted, _, is_wanted = stack_points(self.layout, asked)
        queries = staged(codec.queries(wanted, frame, header), 0, is_wanted)
        answered, memories, findings = self.fit_check.encode(queries, header, tokens, points, counts, beliefs, contexts)
        probes = len(self._probes)
        raw = answered[:, :probes]
        piled_up = list(self.edges.piled_up(raw, contexts, frame))
        records = self.fit_check.records(findings(), counts, header, raw)
        fits = self.fit_check.verdicts(records, counts)

        encoded = []
        for row, (context, scaling, fit) in enumerate(zip(contexts, frame.pack(), fits, strict=True)):
            told = notices.general(self.card, self.layout, context, fit)
            own = scaling.copy(), raw[row].copy(), records[row].copy()
            foreseen = {asked[row][probes:].tobytes(): answered[row, probes : len(asked[row])].copy()}
            encoded.append(Encoded(context, memories[row], *own, fit, told, foreseen))
        for row, notice in piled_up:
            encoded[row].notices.append(notice)
        return encoded

    def _foreseen(self, encoded: Sequence[Encoded], asked: Sequence[Floats]) -> list[Tokens] | None:
        """Each row's marginals, if its encoding gave them all: those of the points that came with it, or of latents."""
        found = []
        for each, points in zip(encoded, asked, strict=True):
            if (raw := each.foreseen.get(points.tobytes())) is None:
                var = points[:, col.POINT_VAR].astype(np.int64)
                if not self.layout.is_latent[var].all():
                    return None
                raw = each.probed[np.searchsorted(self.layout.latents, var)]
            found.append(raw)
        return found

    def _decode(self, encoded: Sequence[Encoded], asked: Sequence[Floats], in_turn: bool) -> Answers:
        codec = self.codec
        frame = self.frame(encoded)
        points, _, real = stack_points(self.layout, asked)
        foreseen = self._foreseen(encoded, asked) if self.foresees and not in_turn else None
        if foreseen:
            raw = np.empty((*real.shape, foreseen[0].shape[1]), np.float32)
            raw[real] = np.concatenate(foreseen)
        else:
            turn = np.arange(points.shape[1]) * in_turn
            queries = staged(codec.queries(points, frame, self.header(encoded)), turn, real)
            buffer = queries[:, :0]
            if in_turn:
                buffer = staged(codec.tokens(points[:, :-1], frame, col.BUFFERED), turn[1:], real[:, 1:])
            raw = self.runner.decode([e.memory for e in encoded], buffer, queries)
        answers = Answers(codec.layout, self.runner.output_heads, raw, points, real, frame)

        # Until something is observed, latents have exactly their priors.
        unobserved = [not len(e.context.points) for e in encoded]
        if any(unobserved):
            latent = self.layout.is_bounded[points[..., col.POINT_VAR].astype(np.int64)]
            exact = np.array(unobserved)[:, None] & (np.logical_and.accumulate(latent, 1) if in_turn else latent)
            rows = np.flatnonzero(exact[real])
            answers.use_priors(rows, [e.context.beliefs for e in encoded])
            if in_turn:
                answers.update_doubts(rows, points[real][rows, col.POINT_VALUE])
        if in_turn and self.layout.dependence:
            answers.follow_dependence(points[real][:, col.POINT_VALUE], [e.context.beliefs for e in encoded])
        return answers
