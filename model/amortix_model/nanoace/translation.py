"""Amortix's tokens as nanoACE's, and nanoACE's outputs as Amortix's distributions."""

from __future__ import annotations

import numpy as np
from scipy import special

from amortix.spec.errors import BadModel
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Layout, Tokens
from amortix_model.nanoace import network as nano
from amortix_model.nanoace.config import Config
from amortix_model.network.heads import log_mass_between

# A normal whose mean is more scales than this outside the bounds has too little inside them to compute with.
FARTHEST = 6.0


class Translator:
    def __init__(self, layout: Layout, config: Config, takes_priors: bool) -> None:
        self.layout = layout
        self.min_scale = config.sizes.min_scale
        self.takes_priors = takes_priors
        self._number = np.array([config.order.index(variable.name) for variable in layout.variables])
        # nanoACE's value is shift + stretch * ours.
        self._shift, self._stretch = np.zeros(len(self._number)), np.ones(len(self._number))
        for name, (start, end) in config.ranges.items():
            var = layout.index[name]
            low, high = layout.variables[var].bounds or (0.0, 1.0)
            self._shift[var] = (low + high - start - end) / (end - start)
            self._stretch[var] = (high - low) / (end - start)

    def context(self, sources: Tokens, stage: float = 0) -> tuple[Tokens, Bools]:
        """The context that a query of this stage has, with each row's real tokens first, and which those are."""
        var = sources[..., col.VAR]
        is_prior = sources[..., col.ROLE] == col.PRIOR
        visible = (sources[..., col.STAGE] <= stage) & (var < len(self._number))
        if self.takes_priors:
            # Once a latent is drawn, its value takes the place of its prior.
            for latent in self.layout.latents:
                own = visible & (var == latent)
                visible &= ~(own & is_prior & (own & ~is_prior).any(1, keepdims=True))
        else:
            visible &= ~is_prior
        chosen = np.arange(len(sources))[:, None], np.argsort(~visible, 1, kind="stable")[:, : visible.sum(1).max()]
        visible = visible[chosen]
        return self._with_values(sources[chosen] * visible[..., None]), visible

    def queries(self, queries: Tokens) -> Tokens:
        var = queries[..., col.VAR].astype(np.int64)
        tokens = np.zeros((*var.shape, len(nano.COLUMNS)), np.float32)
        tokens[..., nano.VAR] = self._number[var]
        tokens[..., nano.MODE] = nano.QUERY_MODE
        tokens[..., nano.IS_DATA] = ~self.layout.is_latent[var]
        tokens[..., nano.X] = queries[..., col.X]
        return tokens

    def distributions(self, queries: Tokens, continuous: Tokens, discrete: Tokens) -> Tokens:
        if not (np.isfinite(continuous).all() and np.isfinite(discrete).all()):
            raise BadModel("the network's outputs are not finite; its training may have diverged")
        var = queries[..., col.VAR].astype(np.int64)
        shift, stretch = self._shift[var, None], self._stretch[var, None]
        logits, mean, raw_scale = np.split(continuous.astype(np.float64), 3, -1)
        mean = (mean - shift) / stretch
        scale = (np.logaddexp(0.0, raw_scale) + self.min_scale) / stretch
        if (bounded := self.layout.is_latent[var]).any():
            logits[bounded], mean[bounded], scale[bounded] = cut(logits[bounded], mean[bounded], scale[bounded])
        parts = [special.log_softmax(logits, -1), mean, scale]
        if self.layout.most_labels:
            parts.append(special.log_softmax(discrete, -1))
        return np.concatenate(parts, -1, dtype=np.float32)

    def _with_values(self, sources: Tokens) -> Tokens:
        tokens = self.queries(sources)
        var = sources[..., col.VAR].astype(np.int64)
        numeric = ~self.layout.is_categorical[var]
        # A known number is a prior of no spread.
        tokens[..., nano.MODE] = np.where(numeric & self.layout.is_latent[var], nano.PRIOR_MODE, nano.VALUE_MODE)
        tokens[..., nano.LABEL] = sources[..., col.LABEL]
        tokens[..., nano.HAS_NUMBER] = numeric
        tokens[..., nano.NUMBER] = self._shift[var] + self._stretch[var] * sources[..., col.VALUE]
        tokens[..., nano.SD] = self._stretch[var] * sources[..., col.SPREAD]
        return tokens


def cut(logits: Floats, mean: Floats, scale: Floats) -> tuple[Floats, Floats, Floats]:
    """A mixture cut to [-1, 1] as a whole, as a mixture of normals that are each cut to it.

    Each weight takes on the share of its normal that lies inside. Of a normal far outside, only a tail is left
    that falls off exponentially, so a nearer one that falls off as fast stands in for it.
    """
    logits = np.maximum(logits + log_mass_between(special.log_ndtr, (-1 - mean) / scale, (1 - mean) / scale), -1e30)
    beyond = (np.abs(mean) - 1) / scale
    far = beyond > FARTHEST
    scale = np.where(far, np.maximum(scale * FARTHEST / np.maximum(beyond, FARTHEST), 1e-6), scale)
    return logits, np.where(far, np.sign(mean) * (1 + FARTHEST * scale), mean), scale
