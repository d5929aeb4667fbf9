"""All that a network without attention is told, as flat arrays: the same code in training and in serving."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from amortix.spec.scores import MOST_SCORE
from amortix_model.encoding.columns import USUAL_KNEE, Columns, joined
from amortix_model.encoding.fixed_shape import FixedShape, column_variables, partners_by_place
from amortix_model.encoding.layout import Bools, Ints, Layout, NetworkSettings, Tokens
from amortix_model.encoding.observed import Observed
from amortix_model.encoding.pooled_rows import PooledRows
from amortix_model.encoding.principal_axes import PrincipalAxes, missing_block
from amortix_model.encoding.residuals import Residuals, plain_factors

# A link's guess is a row of these, and then each label's prior probability. Its mixture is set relative to CENTRE
# and SPREAD, and is multiplied by a normal with the mean READING and this PRECISION, which stands for a stated prior.
CENTRE, SPREAD, READING, PRECISION, PROBS = range(5)

# Stored with the weights, and taken from simulations before training: each data column's centre, spread and knee,
# the scale of a count's root, and a linear estimate of each latent from the columns, with its error.
CENTRES, SPREADS, KNEES, ROOTS, SLOPES, ERRORS = (
    f"scales.{name}" for name in ("centres", "spreads", "knees", "roots", "slopes", "errors")
)
# Only where the simulations fill a part of the prior: the centre and spread that each latent and setting has there.
ZOOM = "scales.zoom"
# Only with a linear start from few columns: the Cholesky factor of the inverse of their covariance.
PRECISION_ROOT = "scales.precision_root"
# Only with `partners`: the columns that each one is predicted from directly.
PARTNERS = "scales.partners"
# Only with `principal_axes`: the matrix that whitens the columns, with their means as its last row.
AXES = "scales.axes"
# Only with `residuals`: a factor model of the columns.
FACTORS = "scales.factors"

# For long tables: the matrix that whitens the rows' mean embedding, with the offsets as its last row.
# Those of several pools stand side by side.
WHITENING = "scales.whitening"
# The mean embedding of fewer rows than about this is shrunk, so that its noise is no larger.
FEW_ROWS = 32


def data_variables(layout: Layout, pooled: bool) -> Ints:
    """The variable of each column of data."""
    return np.array(layout.data) if pooled else column_variables(layout)


def default_spreads(layout: Layout, var: Ints) -> Tokens:
    """Of the default priors."""
    return np.where(layout.is_declared[var], 1 / MOST_SCORE, 3**-0.5).astype(np.float32)


def plain_scales(layout: Layout, config: NetworkSettings) -> dict[str, Tokens]:
    """Those that change nothing."""
    count = len(data_variables(layout, config.encoder == "pooled"))
    width = config.row_width
    whitening = {WHITENING: np.tile(np.eye(width + 1, width, dtype="f4"), config.pools)} if config.long_tables else {}
    partners = {PARTNERS: partners_by_place(layout)} if config.reads_partners else {}
    axes = {AXES: np.eye(count + 1, count, dtype=np.float32)} if config.reads_axes else {}
    factors = {FACTORS: plain_factors(count)} if config.reads_residuals else {}
    return {
        **whitening,
        **partners,
        **axes,
        **factors,
        CENTRES: np.zeros(count, np.float32),
        SPREADS: np.ones(count, np.float32),
        KNEES: np.full(count, USUAL_KNEE, np.float32),
        ROOTS: np.ones((3, count), np.float32),
        SLOPES: np.zeros((count, len(layout.latents)), np.float32),
        ERRORS: default_spreads(layout, np.array(layout.latents, np.int64)),
    }


class Features:
    """A link is one thing to ask for: first each latent, then each column of data.

    `priors` are [..., latents, 2 + labels], as `LatentPrior.features` gives them.
    """

    def __init__(self, layout: Layout, config: NetworkSettings, scales: Mapping[str, Tokens] | None = None) -> None:
        """Without `scales`, the columns stay as they are."""
        pooled = config.encoder == "pooled"
        scales = scales or plain_scales(layout, config)
        self._whitening = scales.get(WHITENING)
        self.hides_rows = bool(layout.trials)
        self.layout = layout
        self._slopes = scales[SLOPES]
        self._starts_linear = config.starts_linear
        root = scales.get(PRECISION_ROOT)
        self._precision = None if root is None else root.astype(np.float64) @ root.T
        self._is_linear = not pooled and bool(self._slopes.any())
        self.is_wholly_linear = root is not None and bool(self._slopes.any(0).all())
        var = data_variables(layout, pooled)
        self.data = Columns(var, layout.label_counts[var], scales[CENTRES], scales[SPREADS], scales[KNEES])
        self.observed: Observed = (
            PooledRows(layout, self.data, config)
            if pooled
            else FixedShape(layout, self.data, scales[ROOTS], scales.get(PARTNERS, np.zeros((len(var), 0), np.float32)))
        )
        self._axes = PrincipalAxes(self.data, scales[AXES]) if config.reads_axes else None
        self.residuals = Residuals(layout, self.data, scales[FACTORS]) if config.reads_residuals else None
        # The latents come first, so that a latent's column is its link.
        settings = [i for i in layout.parameters if not layout.is_latent[i]]
        var = np.array([*layout.latents, *settings], np.int64)
        self.latents = len(layout.latents)
        spreads = default_spreads(layout, var)
        self._prior_spreads = spreads[: self.latents]
        knees = np.full(len(var), USUAL_KNEE, np.float32) if ZOOM in scales else None
        centres, spreads = scales.get(ZOOM, (0 * spreads, spreads))
        self.parameters = Columns(var, layout.label_counts[var], centres, spreads, knees)
        self.parameter_of = np.zeros(len(layout.variables), np.int64)
        self.parameter_of[var] = np.arange(len(var))
        self.is_latent = np.arange(len(var)) < self.latents

        self.link_var = np.concatenate([var[: self.latents], self.data.var])
        labels = (layout.label_counts + 2 * layout.may_lack_number)[self.link_var]
        self._guesses = np.zeros((len(labels), PROBS + layout.most_labels), np.float32)
        self._guesses[self.latents :, CENTRE] = self.data.centre
        self._guesses[:, SPREAD] = np.concatenate([scales[ERRORS], self.data.spread])
        self._guesses[:, PROBS:] = (np.arange(layout.most_labels) < labels[:, None]) / np.maximum(labels, 1)[:, None]
        self.default_priors = np.zeros((self.latents, 2 + layout.prior_labels), np.float32)
        self.default_priors[:, 0] = self._prior_spreads * (labels[: self.latents] == 0)
        self.default_priors[:, 2:] = self._guesses[: self.latents, PROBS : PROBS + layout.prior_labels]

    def token(self, states: Tokens, known: Tokens, priors: Tokens) -> Tokens:
        """The encoder's input. `known` [states, parameters] has latents only where data are asked for."""
        narrowed, mean = self._narrowed(priors)
        stated = [mean / self._prior_spreads, narrowed, -0.2 * np.log1p(1e-7 - narrowed)]
        labels = 2 * (priors - self.default_priors)[..., 2:][:, self.default_priors[:, 2:] > 0]
        parts = [self.observed.features(states), self.parameters.features(known), *stated, labels]
        if self._axes:
            parts.append(self._axes.features(states))
        if self.residuals:
            parts.append(self.residuals.features(states))
        if self._starts_linear:  # As the network's first estimate has them: in the latents' own spreads.
            mean, error = self._linear_estimates(parts[0]).transpose(2, 0, 1)
            centre, spread = self.parameters.centre[: self.latents], self.parameters.spread[: self.latents]
            parts += [(mean - centre) / spread, np.log(error / spread)]
        return joined(parts)

    def needs_rows(self, known: Tokens) -> Bools:
        """[states, 1]: once every latent is known, other trials tell nothing more, and so are hidden."""
        return np.asarray(np.isnan(known).any(1, keepdims=True) | (not self.hides_rows))

    def needed(self, states: Tokens, known: Tokens) -> Tokens:
        """The states, but empty ones where the trials are hidden."""
        needs_rows = self.needs_rows(known)
        return states if needs_rows.all() else np.where(needs_rows, states, self.observed.empty[:, : states.shape[1]])

    def pooled(self, states: Tokens) -> Tokens:
        """The encoder's other input, where rows are pooled."""
        mean = self.observed.pooled(states)
        if self._whitening is None:
            return mean
        assert isinstance(self.observed, PooledRows)
        sizes = self.observed.pool_sizes(states).T[..., None]
        # A few incomplete rows among many complete ones tell little, so their pool counts by its share.
        weights = sizes / (sizes.cumsum(0) + FEW_ROWS)
        weights[0] = np.sqrt(weights[0])
        pools = zip(np.hsplit(mean, len(sizes)), np.hsplit(self._whitening, len(sizes)), weights, strict=True)
        return joined([(own @ to[:-1] + to[-1]) * weight for own, to, weight in pools])

    def token_sd(self) -> Tokens:
        """For the weights that read each feature of `token`."""
        stated = 3 * self.latents + int((self.default_priors[:, 2:] > 0).sum())
        priors = np.full(stated, 0.05 * max(stated, 1) ** -0.5)
        start = np.full(2 * self.latents * self._starts_linear, 0.01)
        axes = np.full(2 * len(self.data) * bool(self._axes), 0.3 * len(self.data) ** -0.5)
        residuals = np.full(self.residuals.size, 0.3 * self.residuals.size**-0.5) if self.residuals else axes[:0]
        return joined([self.observed.initial_sd(), self.parameters.initial_sd(0.3), priors, axes, residuals, start])

    def estimates(self, token: Tokens, states: Tokens) -> Tokens:
        """[states, latents, 2]: each linear estimate, and its error, which grows with the missing values.

        For long tables, each output's centre and spread follow.
        """
        if self._starts_linear:  # The token has them.
            usual = np.stack([self.parameters.centre, self.parameters.spread], 1, dtype=np.float32)
            estimates: Tokens = usual[None, : self.latents].repeat(len(token), 0)
        else:
            estimates = self._linear_estimates(token)
        if self._whitening is None:
            return estimates
        assert isinstance(self.observed, PooledRows)
        return np.concatenate([estimates, self.observed.usual_values(states, FEW_ROWS)], 1)

    def _linear_estimates(self, token: Tokens) -> Tokens:
        size = len(self.data)
        estimates = np.zeros((len(token), self.latents, 2), np.float32)
        estimates[..., 0] = self.parameters.centre[: self.latents]
        estimates[..., 1] = self._guesses[: self.latents, SPREAD]
        if self._is_linear:
            shifts, variances = self._linear_fit(token[:, :size], token[:, size : 2 * size])
            estimates[..., 0] = (estimates[..., 0] + shifts).clip(-1, 1)
            errors = np.sqrt(estimates[..., 1] ** 2 + variances)
            estimates[..., 1] = np.minimum(errors, self.parameters.spread[: self.latents])
        return estimates

    def _linear_fit(self, numbers: Tokens, missing: Tokens) -> tuple[Tokens, Tokens]:
        """Its value, and the variance that the missing columns add. They are taken as jointly normal with the rest."""
        shifts, variances = numbers @ self._slopes, missing @ self._slopes**2
        if self._precision is not None and len(rows := np.flatnonzero(missing.any(1))):
            lacks, block = missing_block(self._precision, missing[rows])
            observed = numbers[rows] * (1 - missing[rows])
            solved = np.linalg.solve(block, lacks * self._slopes)
            shifts[rows] = (observed[:, None] @ (self._slopes - self._precision @ solved))[:, 0]
            variances[rows] = (self._slopes * solved).sum(1).clip(min=0)
        return shifts, variances

    def told(self, known: Tokens, beside: Tokens) -> Tokens:
        """What a link is told apart from the summary: the latents known so far, and the data `beside` it."""
        return joined([self.parameters.features(known), beside])

    def told_sd(self) -> Tokens:
        first = np.zeros(1, np.int64)
        x = np.zeros((1, self.layout.x_size), np.float32)
        beside = self.observed.beside(self.observed.empty, first, first, x).shape[-1]
        return joined([self.parameters.initial_sd(0.4), np.full(beside, 0.3 * max(beside, 1) ** -0.5)])

    def guesses(self, link: Ints, owner: Ints, estimates: Tokens, priors: Tokens) -> Tokens:
        """For links of any shape. `owner` says which of the estimates and priors go with each."""
        link, owner = link + 0 * owner, owner + 0 * link
        guesses = self._guesses[link]
        if (has := link < estimates.shape[1]).any():
            guesses[has, CENTRE : SPREAD + 1] = estimates[owner[has], link[has]]
        if (priors != self.default_priors).any() and (asks := link < self.latents).any():
            narrowed, mean = self._narrowed(priors)
            reading = mean / np.maximum(narrowed, 1e-3)
            precision = narrowed / (1 + 1e-7 - narrowed) / self._prior_spreads**2
            own = (owner[asks], link[asks])
            guesses[asks, READING] = reading[own]
            guesses[asks, PRECISION] = precision[own]
            guesses[asks, PROBS : PROBS + self.layout.prior_labels] = priors[own][:, 2:]
        return np.asarray(guesses)

    def _narrowed(self, priors: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """The share of its default variance that each prior has lost, and its mean."""
        default = self.default_priors[:, 0].astype(np.float64)
        kept = (priors[..., 0] / np.where(default > 0, default, 1.0)) ** 2
        return np.where(default > 0, 1 - np.minimum(kept, 1), 0.0), priors[..., 1]
