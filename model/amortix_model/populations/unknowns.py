"""What is inferred: the centres and spreads of the emulator's inputs, assay CVs, and any discrepancy.

A blend of minor parameters varies between patients as one parameter would, with priors that follow from theirs. So the
work grows with what the simulator responds to, and not with the number of its parameters.
"""

from __future__ import annotations

import numpy as np

from amortix.populations.inputs import FARTHEST_INPUT, InputScale
from amortix.populations.network import Array, Pull
from amortix.populations.parameters import Variation, assay_priors, assay_scales, centre_correlation, centre_quantiles
from amortix.populations.wire import LAST_SCORE, Normal, Question
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix_model.populations.emulator import Emulator
from amortix_model.populations.pool import Pool

# A spread or a CV of exp(-30) is none.
NONE = Normal(-30, 0)
PRIOR_DRAWS = 2048


class Unknowns:
    """A point has independent standard normals under the prior. Its values are the inputs' centres, their log spreads,
    each readout's log CV, and then any log offsets and log widths.

    `factor` correlates a patient's inputs, and `log_sds` is the prior SD of each coordinate that is a log spread or CV.
    """

    def __init__(self, pool: Pool, emulator: Emulator, variation: Variation, question: Question) -> None:
        self._selected = selected = emulator.selected
        self._parameters = parameters = variation.parameters
        self._scale = InputScale([parameters[i] for i in selected], pool.logs[selected])
        self.readouts = list(dict.fromkeys(row.readout for row in question.rows))
        noisy = {name for (name, _), has in zip(pool.outputs, emulator.noisy, strict=True) if has}
        exact = {name: pool.values_of(name) for name in self.readouts if name not in noisy}
        self.assay = assay_priors(question, exact)
        self.assay_scales = assay_scales(question, exact)
        self.noiseless = [name for name in self.readouts if name not in noisy and name not in self.assay]
        self.minor = [p.name for i, p in enumerate(parameters) if i not in selected]
        self._centres = np.array([(p.centre.mean, p.centre.sd) for p in parameters]).T
        self._spreads = np.array([(prior.mean, prior.sd) for p in parameters for prior in [p.log_spread or NONE]]).T
        self._shapes = {i: q for i, p in enumerate(parameters) if (q := centre_quantiles(p, question)) is not None}
        self._correlation = centre_correlation([p.name for p in parameters], question)

        levels, slopes, deviations = self._linearized(InputScale(parameters, pool.logs))
        picked, blends = np.split(emulator.projection, [len(selected)])
        self._loadings = np.vstack([picked * (self._centres[1] > 0), blends * slopes])
        centre_sds, centre_factor = _factored(self._loadings, self._correlation)
        spread_sds, self.factor = _factored(np.vstack([picked, blends * deviations]), np.array(variation.correlation))
        self._loadings /= np.maximum(centre_sds, 1e-300)[:, None]
        # A sum of log-normal variances is nearly log-normal, with the same two moments (Fenton 1960).
        variances = np.maximum(spread_sds[len(selected) :] ** 2, 1e-26)
        shares = (blends * deviations) ** 2 / variances[:, None]
        doubt = np.log1p(shares**2 @ np.expm1(4 * self._spreads[1].clip(max=3) ** 2))
        rest = [self.assay.get(name, NONE) for name in self.readouts]
        rest += [Normal(0, sd) for sd in question.discrepancy or () for _ in self.readouts]
        self._means, self._sds = np.hstack(
            [
                self._centres[:, selected],
                [blends @ levels, centre_sds[len(selected) :]],
                self._spreads[:, selected],
                [np.log(variances) / 2 - doubt / 4, np.sqrt(doubt) / 2],
                np.transpose([(prior.mean, prior.sd) for prior in rest]),
            ]
        )
        self.inputs = count = len(self.factor)
        free = self._sds > 0
        self._mixing = np.eye(len(free))
        self._mixing[:count, :count] = centre_factor.T
        self._mixing = self._mixing[free]
        self.size = len(self._mixing)
        places = np.arange(len(free))
        self.log_sds = np.where((count <= places) & (places < 2 * count + len(self.readouts)), self._sds, 0)[free]
        if not self.size:
            raise InvalidInput("all that the readouts depend on is known, so there is nothing to infer", "centres")

    def values(self, points: Floats) -> tuple[list[Floats], Pull]:
        """Centres, log spreads, log CVs and the discrepancy. Only one point's can be pulled."""
        scores = points @ self._mixing
        values = self._means + self._sds * scores
        slopes = np.broadcast_to(self._sds, values.shape).copy()
        for place, i in enumerate(self._selected if self._shapes else ()):
            if i in self._shapes:
                values[..., place], slopes[..., place] = _shaped(self._shapes[i], scores[..., place])
        one, two, three = self.inputs, 2 * self.inputs, 2 * self.inputs + len(self.readouts)
        parts = [values[..., :one], values[..., one:two], values[..., two:three], values[..., three:]]
        return parts, lambda gradient: self._mixing @ (gradient * slopes)

    def to_inputs(self, places: Array) -> tuple[Array, Array]:
        """From patients' [inputs, members] on their scales to the emulator's, with the slopes."""
        inputs, slopes = places.copy(), np.ones_like(places)
        count = len(self._selected)
        inputs[:count], slopes[:count] = self._scale(places[:count])
        return inputs.clip(-FARTHEST_INPUT, FARTHEST_INPUT), slopes * (np.abs(inputs) < FARTHEST_INPUT)

    def expand(self, points: Floats, rng: np.random.Generator | None = None) -> dict[str, Floats]:
        """Every parameter's, as a result holds them. What a point leaves open is drawn, or else is the likeliest."""
        shape = (2, *points.shape[:-1], len(self._parameters))
        scores, normals = rng.standard_normal(shape) if rng else np.zeros(shape)
        scores = scores @ np.linalg.cholesky(self._correlation).T
        crossed = self._loadings @ self._correlation
        gaps = (points @ self._mixing)[..., : self.inputs] - scores @ self._loadings.T
        scores += gaps @ np.linalg.pinv(crossed @ self._loadings.T, 1e-9, hermitian=True) @ crossed
        centres, log_spreads = self._from_prior(scores, normals)
        (own_centres, own_spreads, log_cvs, layer), _ = self.values(points)
        centres[..., self._selected] = own_centres[..., : len(self._selected)]
        log_spreads[..., self._selected] = own_spreads[..., : len(self._selected)]
        found = {"centres": centres, "spreads": np.exp(log_spreads) * [bool(p.log_spread) for p in self._parameters]}
        if self.assay:
            found["assay_cvs"] = np.exp(log_cvs[..., [self.readouts.index(name) for name in self.assay]])
        offsets, widths = np.split(layer, 2, -1)
        return found | ({"offsets": offsets, "widths": np.exp(widths)} if layer.size else {})

    def _from_prior(self, scores: Floats, normals: Floats) -> tuple[Floats, Floats]:
        centres = self._centres[0] + self._centres[1] * scores
        for i, quantiles in self._shapes.items():
            centres[..., i] = _shaped(quantiles, scores[..., i])[0]
        return centres, self._spreads[0] + self._spreads[1] * normals

    def _linearized(self, scale: InputScale) -> tuple[Floats, Floats, Floats]:
        """Under the priors, where each latent lies in the pool, and its SD there: of its centre, and about that."""
        half = np.random.default_rng(0).standard_normal((3, PRIOR_DRAWS // 2, 1))
        scores, normals, patients = np.hstack([half, -half]) / np.sqrt((half**2).mean(1, keepdims=True))
        centres, log_spreads = self._from_prior(scores.repeat(len(self._parameters), 1), normals)
        middle, above, below = (
            scale((centres + side * np.exp(log_spreads) * patients).T)[0].clip(-FARTHEST_INPUT, FARTHEST_INPUT)
            for side in (0, 1, -1)
        )
        slopes = middle.std(1) * (self._centres[1] > 0)
        return (above + below).mean(1) / 2, slopes, np.sqrt(((above - below) ** 2).mean(1)) / 2


def _factored(loadings: Floats, correlation: Floats) -> tuple[Floats, Floats]:
    """The SDs of these combinations of standard normals, and the Cholesky factor of their correlation."""
    covariance = loadings @ correlation @ loadings.T
    sds = np.sqrt(np.diag(covariance))
    scaled = covariance / np.maximum(np.outer(sds, sds), 1e-300)
    np.fill_diagonal(scaled, 1 + 1e-9)
    return sds, np.asarray(np.linalg.cholesky(scaled), np.float64)


def _shaped(quantiles: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """The values at these normal scores, and their slopes."""
    step = 2 * LAST_SCORE / (len(quantiles) - 1)
    places = (scores + LAST_SCORE) / step
    below = np.clip(np.nan_to_num(places), 0, len(quantiles) - 2).astype(int)
    rise = quantiles[below + 1] - quantiles[below]
    return quantiles[below] + rise * (places - below), rise / step
