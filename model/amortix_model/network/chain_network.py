"""The network without attention: one token is summarized, and each link of a chain reads the summary.

A link's state is the summary, plus an embedding of what is asked, plus one of the latents known so far. So any order
and any subset take the same pass. `encoding/features.py` makes the inputs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from amortix_model.arrays.namespace import Array, Namespace
from amortix_model.arrays.passes import Parameters, Pass, Shape, Weight, dense, dense_weights
from amortix_model.encoding import features as guess
from amortix_model.encoding.features import Features
from amortix_model.encoding.layout import Bools, Floats, Tokens
from amortix_model.network.config import NetworkConfig
from amortix_model.network.constants import HIDDEN_LOGIT
from amortix_model.network.heads import OutputHeads
from amortix_model.network.residual import residual, residual_weights

LINK_BLOCKS = ROW_BLOCKS = 2
# In a training batch, rows this far apart ask for the same links, so that each head is one product.
GROUPS = 4
# Beyond so many columns of data, neighbours share a head.
MOST_DATA_HEADS = 64
USUAL_FEATURES = 96
# A latent's components keep some mass within its bounds: they are at most so wide, and so many scales outside.
WIDEST, FARTHEST = 4.0, 3.0
# An optimizer's step would move an estimate by many of its SDs.
ESTIMATE_GAIN = 0.3
FREQUENCIES = "row.frequencies"


@dataclass(frozen=True)
class Shapes:
    """`token_sd` and `told_sd` have an entry for each feature. The first `latents` links have bounds.

    A link is told the values of `told_columns`, then which are known. The first `estimable` may have a first estimate.
    """

    token_sd: Tokens
    told_sd: Tokens
    links: int
    labels: int
    latents: int = 0
    doubted: Bools | bool = False  # the latents whose stated priors may be wrong
    row_size: int = 0
    told_columns: int = 0
    estimable: int = 0

    @staticmethod
    def of(features: Features) -> Shapes:
        layout = features.layout
        return Shapes(
            features.token_sd(),
            features.told_sd(),
            len(features.link_var),
            layout.most_labels,
            features.latents,
            layout.doubt[layout.latents] > 0,
            features.observed.row_size,
            len(features.parameters),
            features.latents,
        )


class ChainNetwork:
    def __init__(self, shapes: Shapes, config: NetworkConfig) -> None:
        self.shapes = shapes
        self.config = config
        self.output_heads = OutputHeads.of(config, shapes.labels)
        width = config.width
        count = config.components
        row_blocks = ROW_BLOCKS if shapes.row_size and not config.long_tables else 0
        names = [f"blocks.{block}" for block in range(config.layers + LINK_BLOCKS + row_blocks)]
        has_estimate = config.long_tables or config.first_estimate is True or config.starts_linear
        # So many links have a first estimate, which the summary ends with: their means, then their log SDs.
        self._estimated = shapes.estimable * has_estimate
        self._encoder = names[: config.layers]
        self._decoder = names[config.layers : config.layers + LINK_BLOCKS]
        self._row_blocks = names[config.layers + LINK_BLOCKS :]

        columns = shapes.links - shapes.latents
        shared = np.arange(columns) * min(columns, MOST_DATA_HEADS) // columns
        self._head = np.concatenate([np.arange(shapes.latents), shapes.latents + shared])
        # For each link: the bound of its means and its largest scale, then which components follow a stated prior.
        self._traits: Floats = np.ones((shapes.links, 1, 2 + count))
        self._traits[:, 0, :2] = 1e6
        self._traits[: shapes.latents, 0, :2] = 1.0, WIDEST
        self._traits[: shapes.latents, 0, 2::2] = ~np.asarray(shapes.doubted)[..., None]

        # An optimizer moves each weight alike, so a wide token's embedding would leap at each step.
        self._gain = min(1.0, USUAL_FEATURES / len(shapes.token_sd)) ** 0.75 if len(shapes.token_sd) else 1.0
        heads = int(self._head[-1]) + 1
        bias = np.zeros(self.output_heads.size)
        bias[count : 2 * count] = np.linspace(-1.0, 1.0, count + 2)[1:-1]
        bias[2 * count : 3 * count] = -0.2
        self.weights = {
            "embedding.weight": Weight((width, len(shapes.token_sd)), sd=shapes.token_sd / self._gain),
            "embedding.bias": Weight((width,), sd=0.3),
            "asked": Weight((shapes.links, 1, width), sd=0.3),
            "told.weight": Weight((width, len(shapes.told_sd)), sd=shapes.told_sd),
            "head.weight": Weight((heads, width, len(bias))),
            "head.bias": Weight((heads, 1, len(bias)), mean=bias),
        }
        if row_blocks:
            self.weights |= dense_weights("row", shapes.row_size, width)
        elif shapes.row_size:
            self.weights[FREQUENCIES] = Weight((shapes.row_size, config.row_width), sd=1.0)
        if shapes.row_size:
            self.weights |= dense_weights("pool", config.pools * config.row_width, width, False)
        if self._estimated:
            self.weights |= dense_weights("estimate", width, 2 * self._estimated, gain=0.0)
            self.weights |= dense_weights("deviation", self._estimated, width, False, gain=0.5)
        for name in names:
            self.weights |= residual_weights(name, width, config.hidden)

    @property
    def passes(self) -> dict[str, Pass]:
        """In `link`, an axis with a name of its own has the length 1 where all links or draws share that input."""
        shapes = self.shapes
        width = self.config.width + 2 * self._estimated
        row_width = self.config.row_width
        told = len(shapes.told_sd)
        guessed = guess.PROBS + shapes.labels
        outputs = self.output_heads.size
        context: dict[str, Shape] = {"token": ("states", len(shapes.token_sd))}
        linked = {
            "summary": ("links", "summaries", width),
            "told": ("links", "draws", told),
            "guesses": ("links", "guessed", guessed),
            "asked": ("links",),
        }
        passes = {}
        if shapes.row_size:
            context["pooled"] = ("states", self.config.pools * row_width)
            passes["embed"] = Pass(
                self.embed, {"rows": ("rows", shapes.row_size)}, {"rows_out": ("rows", row_width)}, ["rows"]
            )
        padded = ["links", "summaries", "draws", "guessed"]
        link = Pass(self.link, linked, {"distributions": ("links", "draws", outputs)}, padded)
        return passes | {
            "summarize": Pass(self.summarize, context, {"summary": ("states", width)}, ["states"]),
            "link": link,
            "plain_link": replace(link, function=partial(self.link, stated=False)),
        }

    def embed(self, xp: Namespace, w: Parameters, rows: Array) -> list[Array]:
        if self.config.long_tables:
            return [waves(xp, w[FREQUENCIES], rows)]
        return [_through(xp, w, self._row_blocks, dense(xp, w, "row", rows))]

    def summarize(self, xp: Namespace, w: Parameters, token: Array, pooled: Array = None) -> list[Array]:
        states = xp.linear(token, w["embedding.weight"] * self._gain, w["embedding.bias"])
        if pooled is not None:
            states = states + dense(xp, w, "pool", pooled)
        states = _through(xp, w, self._encoder, states)
        if count := self._estimated:
            estimate = ESTIMATE_GAIN * dense(xp, w, "estimate", states)
            if self.config.starts_linear:
                start = token[:, len(self.shapes.token_sd) - 2 * count :]
                estimate = start + xp.concat([estimate[:, :count] * xp.exp(start[:, count:]), estimate[:, count:]], -1)
            states = xp.concat([states, estimate], -1)
        return [states]

    def link(
        self,
        xp: Namespace,
        w: Parameters,
        summary: Array,
        told: Array,
        guesses: Array,
        asked: Array,
        stated: bool = True,
    ) -> list[Array]:
        """Where no prior on a number is `stated`, Bayes' rule has nothing to do."""
        if self._estimated:
            summary, guesses = self._relative(xp, w, summary, told, guesses, asked)
        states = _through(xp, w, self._decoder, summary + xp.take(w["asked"], asked) + dense(xp, w, "told", told))
        head = xp.take(xp.constant(self._head), asked)
        raw = states @ xp.take(w["head.weight"], head) + xp.take(w["head.bias"], head)
        return [self._distributions(xp, raw, guesses, xp.take(xp.constant(self._traits), asked), stated)]

    def taught(self, xp: Namespace, w: Parameters, sources: Array, rows: Array, queries: Array) -> Array:
        """A training batch. A query is what its link is told, its guess, and which link it is."""
        pooled = rows if self.shapes.row_size else None
        if self.shapes.row_size and rows.ndim == 3:
            present = rows[..., :1]
            pooled = xp.sum(self.embed(xp, w, rows)[0] * present, 1) / xp.clip(xp.sum(present, 1), min=1.0)
        [summary] = self.summarize(xp, w, sources, pooled)
        states, links, size = queries.shape
        each = states // GROUPS
        width = summary.shape[1]
        summary = xp.broadcast_to(summary[:, None], (states, links, width))
        summary = xp.permute(xp.reshape(summary, (each, GROUPS * links, width)), (1, 0, 2))
        queries = xp.permute(xp.reshape(queries, (each, GROUPS * links, size)), (1, 0, 2))
        told = len(self.shapes.told_sd)
        [answers] = self.link(xp, w, summary, queries[..., :told], queries[..., told:-1], queries[:, 0, -1])
        return xp.reshape(xp.permute(answers, (1, 0, 2)), (states, links, self.output_heads.size))

    def _relative(
        self, xp: Namespace, w: Parameters, summary: Array, told: Array, guesses: Array, asked: Array
    ) -> tuple[Array, Array]:
        """Known values are read, and the asked one is drawn, in SDs of the first estimate, however narrow that is."""
        count = self._estimated
        states, mean, log_sd = xp.split(summary, [self.config.width, count, count], -1)
        log_sd = xp.clip(log_sd, -9.0, 1.0)
        is_known = told[..., self.shapes.told_columns : self.shapes.told_columns + count]
        deviation = xp.asinh((told[..., :count] - mean) * xp.exp(-log_sd) / 2) * is_known
        own = xp.one_hot(asked[:, None, None], count)
        centre, spread = (guesses[..., column, None] for column in (guess.CENTRE, guess.SPREAD))
        centre = centre + spread * xp.sum(own * mean, -1, keepdims=True)
        spread = spread * xp.exp(xp.sum(own * log_sd, -1, keepdims=True))
        rest = guesses[..., guess.READING :] + 0 * centre
        return states + dense(xp, w, "deviation", deviation), xp.concat([centre, spread, rest], -1)

    def _distributions(self, xp: Namespace, raw: Array, guesses: Array, traits: Array, stated: bool) -> Array:
        count = self.config.components
        logits, shift, log_scale = (raw[..., part * count : (part + 1) * count] for part in range(3))
        centre, spread, reading, precision = (guesses[..., column, None] for column in range(guess.PROBS))
        mean = centre + shift * spread
        scale = xp.minimum(xp.exp(xp.clip(log_scale, -9.0, 7.0)) * spread, traits[..., 1:2])
        if self.shapes.latents and stated:
            # Bayes' rule for normals, so that the network need learn only what a stated prior does beyond that.
            precision = precision * traits[..., 2:]
            kept = 1 / (1 + precision * scale * scale)
            offset = mean - reading
            pull = precision * kept * offset
            logits = logits + 0.5 * (xp.log(kept) - pull * offset)
            mean = mean - pull * scale * scale
            scale = scale * xp.sqrt(kept)
        if self.shapes.latents:
            reach = traits[..., :1] + FARTHEST * scale
            mean = xp.maximum(xp.minimum(mean, reach), -reach)
        parts = [xp.log_softmax(logits), mean, scale]
        if self.shapes.labels:
            prior = guesses[..., guess.PROBS :]
            log_prior = xp.where(prior > 0, xp.log(xp.clip(prior, min=1e-37)), HIDDEN_LOGIT)
            parts.append(xp.log_softmax(raw[..., 3 * count :] + log_prior))
        return xp.concat(parts, -1)


def waves(xp: Namespace, frequencies: Array, rows: Array) -> Array:
    """A long table's rows as Fourier features (Rahimi and Recht 2007). A row that holds nothing gives zeros."""
    return xp.sin(rows @ frequencies)


def _through(xp: Namespace, w: Parameters, blocks: list[str], states: Array) -> Array:
    for name in blocks:
        states = residual(xp, w, name, states)
    return states
