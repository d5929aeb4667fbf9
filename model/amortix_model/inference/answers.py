"""The network's answers to a flat list of queries, of any mix of variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from amortix.spec.arrays import NO_VALUE
from amortix.spec.priors import Contaminated, LatentPrior
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout, Tokens
from amortix_model.encoding.scaling import Frame
from amortix_model.inference.distributions import Distributions, Mixtures, Priors
from amortix_model.inference.merging import merged
from amortix_model.network.heads import Categorical, OutputHeads

# Labels whose log probability is below this were ruled out, not just found unlikely.
RULED_OUT = -1e8
# That tail holds this share of the rarer of a number and NaN, so a rare NaN is extreme too.
ABOVE_NAN = 0.1
LARGEST_SCORE = 7.0
SMALLEST_TAIL = float(special.ndtr(-LARGEST_SCORE))


class Answers:
    """From a runner's distributions [rows, queries, parameters] for these points, of which some are `real`."""

    def __init__(
        self, layout: Layout, heads: OutputHeads, raw: Tokens, points: Floats, real: Bools, frame: Frame
    ) -> None:
        self.layout = layout
        self.owner: Ints = np.nonzero(real)[0]  # the row that each query came from
        self.var: Ints = points[real][:, col.POINT_VAR].astype(np.int64)
        self._heads = heads
        self._raw = raw[real].astype(np.float64)
        transform = frame.transform(self.owner, self.var)
        self._mirrored = mirrored = transform.spread < 0
        if np.count_nonzero(mirrored):
            heads.numbers(self._raw).mean[mirrored] *= -1
            transform = transform.upright()
        self.transform = transform
        # Where the answer is a latent's prior: its place in `_priors`, or else -1.
        self._prior_of = np.full(len(self.var), -1)
        self._priors: list[LatentPrior] = []
        # The queries whose answer is a larger mixture than the network's.
        self._averages: dict[int, Floats] = {}
        # Where earlier values leave only one that is possible.
        self._fixed = np.zeros(len(self.var), bool)

    @cached_property
    def label_log_probs(self) -> Floats:
        labels: Floats = self._heads.categories(self._raw).log_weight
        if labels.shape[1]:
            labels = np.where(labels < RULED_OUT, -np.inf, labels)
            labels[~(self.layout.is_categorical | self.layout.nan_is_outcome)[self.var]] = 0.0
            labels = labels - np.log(np.exp(labels).sum(1, keepdims=True))
        return labels

    def use_average(self, rows: Ints, raw: Floats) -> None:
        """Answer these queries with the average of several distributions each: [several, rows, parameters]."""
        count = self._heads.components
        labelled = self.layout.is_categorical[self.var[rows]]
        if (own := labelled | self.layout.nan_is_outcome[self.var[rows]]).any():
            probs = np.exp(self._heads.categories(raw[:, own]).log_weight).mean(0)
            with np.errstate(divide="ignore"):
                self.label_log_probs[rows[own]] = np.log(probs / probs.sum(1, keepdims=True))
        numbers = self._heads.numbers(raw)
        numbers.mean[:, self._mirrored[rows]] *= -1
        if (own := self.layout.may_lack_number[self.var[rows]]).any():
            numbers.log_weight[:, own] += self._heads.categories(raw[:, own]).log_weight[..., :1]
        parts = raw[..., : 3 * count].reshape(len(raw), len(rows), 3, count)
        for row, joined in zip(rows[~labelled].tolist(), parts.transpose(1, 2, 0, 3)[~labelled], strict=True):
            self._averages[row] = merged(*joined.reshape(3, -1))

    def use_priors(self, rows: Ints, beliefs: Sequence[Beliefs]) -> None:
        """Answer these queries from the priors of their owners."""
        keys = self.owner[rows] * len(self.layout.variables) + self.var[rows]
        for key in np.unique(keys).tolist():
            owner, var = divmod(key, len(self.layout.variables))
            same = rows[keys == key]
            if self.layout.is_categorical[var]:
                probs = beliefs[owner].label_probs(var)
                with np.errstate(divide="ignore"):
                    self.label_log_probs[same, : len(probs)] = np.log(probs)
            elif var in self.layout.dependence:
                self._use_prior(same, self.layout.dependence.prior(var, beliefs[owner].known))
            else:
                prior = beliefs[owner].priors[var]
                doubt = self.layout.doubt[var]
                self._use_prior(same, Contaminated(prior, doubt) if doubt else prior)

    def use_places(self, rows: Ints, places: LatentPrior) -> None:
        """Answer these queries of one latent with this distribution of its place."""
        if count := self.layout.label_counts[self.var[rows[0]]]:
            with np.errstate(divide="ignore"):
                self.label_log_probs[rows, :count] = np.log(np.diff(places.cdf(np.linspace(0, 1, count + 1))))
        else:
            self._use_prior(rows, places)

    def _use_prior(self, rows: Ints, prior: LatentPrior) -> None:
        self._prior_of[rows] = len(self._priors)
        self._priors.append(prior)

    def follow_dependence(self, values: Floats, beliefs: Sequence[Beliefs]) -> None:
        """Of all the queries, taken in turn: a part's prior is given the parts before it, and a last share is fixed."""
        dependence = self.layout.dependence
        given = np.array([each.known for each in beliefs])
        for row in np.flatnonzero(np.isin(self.var, dependence.parts)):
            owner = self.owner[row]
            var = int(self.var[row])
            is_prior = self._prior_of[row] >= 0
            if is_prior or dependence.is_fixed(var, np.isnan(given[owner])):
                prior = dependence.prior(var, given[owner])
                self._use_prior(np.array([row]), prior)
                self._fixed[row] = not prior.conditional.family
            given[owner, var] = values[row]

    def update_doubts(self, rows: Ints, values: Floats) -> None:
        """Of priors taken in turn: each part of a vector tells whether to believe the priors on its later parts."""
        vector = self.layout.vector[self.var[rows]]
        places = np.clip((self.transform[rows].forward(values) + 1) / 2, 0, 1)
        for turn in np.flatnonzero(self.layout.doubt[self.var[rows]]):
            prior = self._priors[self._prior_of[rows[turn]]]
            assert isinstance(prior, Contaminated)
            place = places[turn, None]
            doubt = min(prior.doubt / np.exp(prior.log_density(place) - prior.fallback.log_density(place))[0], 1.0)
            later = (np.arange(len(rows)) > turn) & (vector == vector[turn])
            for sibling in self._prior_of[rows[later & (self.owner[rows] == self.owner[rows[turn]])]]:
                stated = self._priors[sibling]
                assert isinstance(stated, Contaminated)
                self._priors[sibling] = Contaminated(stated.stated, doubt)

    def numeric(self, rows: Ints) -> Iterator[tuple[Ints, Distributions]]:
        """The distributions of the numbers among `rows`, each with its places in `rows`."""
        prior_of = self._prior_of[rows]
        mixed = ~self.layout.is_categorical[self.var[rows]] & (prior_of < 0)
        declared = self.layout.is_declared[self.var[rows]]
        if self.transform.compression is not None:  # Their moments take a quadrature too.
            declared = self.transform.compression[rows, 0] > 0
        kinds = [mixed & ~declared, mixed & declared]
        if self._averages:
            sizes = np.array([len(self._averages.get(row, ())) for row in rows.tolist()])
            kinds = [kind & (sizes == size) for kind in kinds for size in np.unique(sizes)]
        for chosen in kinds:
            if len(places := np.flatnonzero(chosen)):
                yield places, self.mixture(rows[places])
        for number, prior in enumerate(self._priors):
            if len(places := np.flatnonzero(prior_of == number)):
                yield places, Priors(self.transform[rows[places]], prior)

    def mixture(self, rows: Ints) -> Mixtures:
        """Of queries that are all averages, or else the network's own."""
        heads = self._heads
        raw = self._raw[rows]
        if self._averages and all(row in self._averages for row in rows.tolist()):
            raw = np.array([self._averages[row] for row in rows.tolist()])
            heads = replace(heads, components=raw.shape[1] // 3, labels=0)
        return Mixtures(self.transform[rows], self.layout.is_bounded[self.var[rows]], heads, raw)

    def log_density(self, values: Floats) -> Floats:
        """Of one value for each query."""
        return self.log_densities(values[:, None], np.arange(len(self.var)))[:, 0]

    def log_densities(self, values: Floats, rows: Ints) -> Floats:
        """Of values [rows, n] of these queries."""
        var = self.var[rows]
        result = np.empty(values.shape)
        labelled = self.layout.is_categorical[var]
        values = self.layout.positions(var[:, None], values)
        result[labelled] = self.label_log_probs[rows[labelled, None], values[labelled].astype(np.int64)]
        lacks = values == NO_VALUE
        for places, distributions in self.numeric(rows):
            result[places] = distributions.log_density(np.where(lacks, 1.0, values)[places])
        if len(own := np.flatnonzero(self.layout.may_lack_number[var])):
            outcome = self.label_log_probs[rows[own, None], 1 * lacks[own]]
            result[own] = np.where(lacks[own], 0.0, result[own]) + outcome
        return result

    def p_nan(self, row: int) -> float:
        """Of a query whose outcome can be NaN."""
        return float(np.exp(self.label_log_probs[row, len(self.layout.variables[self.var[row]].labels) or 1]))

    def normal_scores(self, values: Floats, jitter: Floats) -> Floats:
        """Where each value falls in the network's distribution, as a number that is standard normal if the
        value came from it. Uniform `jitter` spreads a count or a label over its share of the probability."""
        if self.layout.is_plain[self.var].all() and not self._averages:  # As in most fit checks.
            return _score(*self._heads.numbers(self._raw).tails(self.transform.forward(values)))
        below, above = np.empty((2, len(values)))
        labelled = self.layout.is_categorical[self.var]
        values = self.layout.positions(self.var, values)
        lacks = values == NO_VALUE
        values[lacks] = 1.0
        if len(rows := np.flatnonzero(~labelled)):
            mixture = self.mixture(rows)
            low, high = mixture.cell(values[rows, None])
            lower, upper = mixture.head.tails(np.concatenate([low, high], 1) if mixture.is_count.any() else high)
            below[rows] = lower[:, 0] + jitter[rows] * (lower[:, -1] - lower[:, 0])
            above[rows] = upper[:, 0] + jitter[rows] * (upper[:, -1] - upper[:, 0])
        if len(rows := np.flatnonzero(self.layout.may_lack_number[self.var])):
            # NaN lies above the numbers, but for their far upper tail: a stray value must still be extreme.
            some, none = np.exp(self.label_log_probs[rows, :2]).T
            tail = ABOVE_NAN * np.minimum(some, none)
            is_far = some * above[rows] < tail
            below[rows] = np.where(lacks[rows], some - tail + jitter[rows] * none, some * below[rows] + none * is_far)
            above[rows] = np.where(lacks[rows], tail + (1 - jitter[rows]) * none, some * above[rows] + none * ~is_far)
        if len(rows := np.flatnonzero(labelled)):
            below[rows] = Categorical(self.label_log_probs[rows]).rank(values[rows], jitter[rows])
            above[rows] = 1 - below[rows]
        below[self._fixed] = jitter[self._fixed]
        above[self._fixed] = 1 - jitter[self._fixed]
        return _score(below, above)


def _score(below: Floats, above: Floats) -> Floats:
    nearer = special.ndtri(np.minimum(below, above).clip(SMALLEST_TAIL, 0.5))
    return np.asarray(np.where(below < above, nearer, -nearer))
