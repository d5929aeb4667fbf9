"""The prior, cut to where a posterior has mass (Deistler et al. 2022), but with soft edges.

Inside the region simulations follow the prior, so a posterior that lies there needs no correction. Beyond it they thin
out, so a posterior that wants to leave can show it. Points are normal scores, under which the prior is standard normal.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy import optimize, spatial, special, stats

from amortix.simulate.dataset_checks import UNIFORM_LIMIT
from amortix.spec.cards import RegionCard
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput
from amortix.spec.normals import Normals
from amortix.spec.scores import LOG_ROOT_TWO_PI
from amortix.spec.transforms import to_unit
from amortix.spec.variables import Variable
from amortix.spec.weights import systematic
from amortix_model.encoding.layout import Bools, Floats

# The mixture stands for the posterior that data with so many times less information would give: twice the number of
# latents, within these. With many latents most simulations lie beyond the edge, so a network takes the mixture for its
# prior, and that narrows an SD by the share 1 / (2 * temperature).
TEMPERATURES = 8, 16
# The edge lies beyond all but this share of the posterior's draws, by so many nats of likelihood.
LEFT_OUT, MARGIN = 0.002, 2.0
# A draw counts unless its density is some nats below what all but this share of the draws have.
SPARSE_SHARE = 0.2
# Draws within so many nats of the edge around a posterior's bulk are its tail, and no other mode.
FAR = 8
# Over this share of draws that lie so far may be a mode. They are wide already, so they are hardly tempered.
FEWEST_STRAYS, STRAY_TEMPERATURE, STRAYS_LEFT_OUT = 0.005, 2, 0.2
# The dense ones among them, by the distance to this nearest one, are a mode if they grow a region by less than this.
NEIGHBOURS, DENSE_GROWTH = 6, 1.5
# A region grows up to so many times to take them in. Past that, they get so many simulations for each of its own.
MOST_GROWTH, SCOUTS = 5, 0.5
# A region is widened until this share of its proposals is accepted, so that drawing takes bounded time.
LEAST_ACCEPTED = 0.02
PROPOSALS = 20_000
FARTHEST_LEVEL = 1e-9
# A table's latents may differ so much from the region's own, by the Kolmogorov-Smirnov distance and beyond chance.
MOST_DISTANCE = 0.1

_NO_REGION = "this is no region that a round gave for these variables"


class Region:
    def __init__(self, card: RegionCard) -> None:
        self.card = card
        spreads = np.array(card.spreads)
        self._mixture = Normals(np.array(card.shares), np.array(card.centres), spreads @ spreads.mT)
        try:
            self._size = self._mixture.roots.shape[1]
        except np.linalg.LinAlgError:
            raise InvalidInput(_NO_REGION, "focus") from None

    @staticmethod
    def whole(size: int) -> Region:
        """The prior itself."""
        return Region(RegionCard([1.0], [[0.0] * size], [np.eye(size).tolist()], 1.0, 1.0))

    @staticmethod
    def around(draws: Floats, rng: np.random.Generator) -> Region:
        draws = _credible(draws, rng)
        clusters = Normals.around(draws.T, np.zeros(len(draws)), rng)
        # Equal, since an early network can be far off about a mode's weight.
        shares = [1 / len(clusters.means)] * len(clusters.means)
        for temperature in _temperature(draws) * 4.0 ** np.arange(20):
            mixture = shares, clusters.means.tolist(), _tempered(clusters, temperature)
            depths = Region(RegionCard(*mixture, 0.0, 1.0)).depth(draws)
            height = float(MARGIN / temperature - np.quantile(depths, LEFT_OUT))
            region = Region(RegionCard(*mixture, height, 1.0))._measured(rng)
            if region._is_quick():
                return region
        return Region.whole(draws.shape[1])

    def with_strays(self, draws: Floats, is_last: bool, rng: np.random.Generator) -> Region:
        """Also where the draws lie that it left out, since only simulations tell a network's hedge from a mode.

        A mode that few simulations have hit is at first faint, wide and out of place, just as a hedge is.
        """
        logs = _log_densities(draws, rng)
        bulk = Region.around(draws[logs > np.quantile(logs, SPARSE_SHARE)], rng)
        depths = self.depth(draws)
        strays = draws[(depths < 0) & (np.minimum(depths, bulk.depth(draws)) < -FAR)]
        if len(strays) < max(FEWEST_STRAYS * len(draws), 2 * draws.shape[1]):
            return self
        theirs = _around_strays(strays, rng)
        if covering := self._covering(strays, theirs, MOST_GROWTH, rng):
            return covering
        # A few of a hedge's draws among a narrow mode's make it seem too wide to take in.
        reaches = spatial.KDTree(strays).query(strays, [NEIGHBOURS])[0][:, 0]
        dense = strays[reaches <= np.quantile(reaches, 1 - SPARSE_SHARE)]
        [apart] = rng.spawn(1)
        if covering := self._covering(dense, _around_strays(dense, apart), DENSE_GROWTH, apart):
            return covering
        return self if is_last else self._joined(theirs, np.log(SCOUTS * self.card.mass), rng)

    def depth(self, scores: Floats) -> Floats:
        """The log of the mixture's height over the prior's density, which is positive inside."""
        log_prior = -(scores**2 / 2 + LOG_ROOT_TWO_PI).sum(1)
        return np.asarray(self.card.log_height + self._mixture.log_density(scores.T) - log_prior)

    def share_outside(self, draws: Floats) -> float:
        return float((self.depth(draws) < 0).mean())

    def check_source_of(self, scores: Floats, parameters: Sequence[Variable], rng: np.random.Generator) -> None:
        """Simulations from anywhere else would teach a wrong prior."""
        if self._size != len(parameters):
            raise InvalidInput(_NO_REGION, "focus")
        own = scores_of(parameters, Dependence(parameters).from_unit(levels_of(self.draw(PROPOSALS, rng))), rng)
        distance = stats.ks_2samp(own, scores, method="asymp").statistic.max()
        if distance > MOST_DISTANCE + UNIFORM_LIMIT / len(scores) ** 0.5:
            raise InvalidInput("these simulations were not made at the levels that the last round gave", "dataset")

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        found = np.zeros((0, self._size))
        while len(found) < count:
            scores, chances = self._propose(rng)
            if not chances.mean() > LEAST_ACCEPTED / 2:
                raise InvalidInput(_NO_REGION, "focus")
            found = np.concatenate([found, scores[rng.random(PROPOSALS) < chances]])
        return found[:count]

    def refill(self, earlier: Region, scores: Floats, count: int, rng: np.random.Generator) -> tuple[Bools, Floats]:
        """Which of the `earlier` region's draws to keep, and `count` new ones, so that together they are this one's.

        As many are kept as can be: the new ones go only where the old ones fall short.
        """

        def supply(points: Floats) -> Floats:
            """How many of this region's draws would be as dense at each point as the old ones are."""
            logs = np.minimum(earlier.depth(points), 0) - np.minimum(self.depth(points), 0)
            return np.asarray(len(scores) * self.card.mass / earlier.card.mass * np.exp(logs.clip(-50, 50)))

        new = self.draw(max(PROPOSALS, 2 * (count + len(scores))), rng)
        there = supply(new)
        total = optimize.brentq(
            lambda n: np.maximum(n - there, 0).mean() - count, count / 2, 2 * (count + there.mean())
        )
        # Each has the chance 1 - there / total, and exactly `count` are taken.
        chosen = systematic(np.maximum(1 - there / total, 0), count, rng)
        return rng.random(len(scores)) * supply(scores) < total, new[chosen]

    def _covering(self, strays: Floats, theirs: RegionCard, growth: float, rng: np.random.Generator) -> Region | None:
        region = self._joined(theirs, -np.quantile(Region(theirs).depth(strays), STRAYS_LEFT_OUT), rng)
        return region if region.card.mass < growth * self.card.mass and region._is_quick() else None

    def _joined(self, theirs: RegionCard, height: float, rng: np.random.Generator) -> Region:
        card = self.card
        logs = np.append(card.log_height + np.log(card.shares), height + np.log(theirs.shares))
        mixture = special.softmax(logs).tolist(), card.centres + theirs.centres, card.spreads + theirs.spreads
        return Region(RegionCard(*mixture, float(special.logsumexp(logs)), 1.0))._measured(rng)

    def _measured(self, rng: np.random.Generator) -> Region:
        """With its share of the prior's mass."""
        mass = self._propose(rng)[1].mean() * np.exp(min(self.card.log_height, 0))
        return Region(replace(self.card, mass=float(mass)))

    def _is_quick(self) -> bool:
        return bool(self.card.mass >= LEAST_ACCEPTED * np.exp(min(self.card.log_height, 0)))

    def _propose(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws from the mixture or the prior, whichever wastes fewer, and their chances of being accepted."""
        if self.card.log_height >= 0:
            scores = rng.standard_normal((PROPOSALS, self._size))
            return scores, np.exp(np.minimum(self.depth(scores), 0))
        scores = self._mixture.draw(PROPOSALS, rng).T
        return scores, np.exp(-np.maximum(self.depth(scores), 0))


def _around_strays(strays: Floats, rng: np.random.Generator) -> RegionCard:
    clusters = Normals.around(strays.T, np.zeros(len(strays)), rng)
    return RegionCard(
        clusters.weights.tolist(), clusters.means.tolist(), _tempered(clusters, STRAY_TEMPERATURE), 0.0, 1.0
    )


def _temperature(draws: Floats) -> float:
    return float(np.clip(2 * draws.shape[1], *TEMPERATURES))


def _tempered(clusters: Normals, temperature: float) -> list[list[list[float]]]:
    """Their spreads. Only the likelihood is tempered, so what the data leave open stays as wide as the prior."""
    variances, axes = np.linalg.eigh(clusters.covariances)
    wider = temperature * variances / (1 + (temperature - 1) * variances) + 1e-12
    return list(np.linalg.cholesky(axes * wider[:, None] @ axes.swapaxes(1, 2)).tolist())


def _log_densities(draws: Floats, rng: np.random.Generator) -> Floats:
    return Normals.around(draws.T, np.zeros(len(draws)), rng).log_density(draws.T)


def _credible(draws: Floats, rng: np.random.Generator) -> Floats:
    """A young network hedges with a few draws all over the prior. Those are sparse, where a small mode is dense."""
    logs = _log_densities(draws, rng)
    # A normal's log density has the variance d / 2.
    return np.asarray(draws[logs > np.quantile(logs, SPARSE_SHARE) - MARGIN - (draws.shape[1] / 2) ** 0.5])


def scores_of(parameters: Sequence[Variable], values: Floats, rng: np.random.Generator) -> Floats:
    """Counts and labels are spread over their cells, and a share that the others fix is noise."""
    dependence = Dependence(parameters)
    levels = rng.random(values.shape)
    for i, variable in enumerate(parameters):
        own = dependence.to_unit(i, values) if i in dependence else to_unit(variable, values[:, i], rng)
        if own is not None:
            levels[:, i] = own
    return np.asarray(special.ndtri(levels.clip(FARTHEST_LEVEL, 1 - FARTHEST_LEVEL)))


def levels_of(scores: Floats) -> Floats:
    """The prior's quantiles, as a simulator takes them."""
    return np.asarray(special.ndtr(scores).clip(FARTHEST_LEVEL, 1 - FARTHEST_LEVEL))
