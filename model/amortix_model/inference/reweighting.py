"""Bayes' rule for any prior: the network's posterior under the default priors, times the ratio of the priors.

One latent's is a table. For several, importance sampling starts from the product of normal approximations and adapts,
weighing all its rounds together (Cornuet et al. 2012). A mixture is fitted to the result, so no draw is ever repeated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from amortix.spec.copula import Copula
from amortix.spec.normals import Normals
from amortix.spec.priors import LatentPrior, Normal, Tabulated, weighted_moments
from amortix.spec.space import MARGIN, inside
from amortix.spec.weights import log_sum, shares_of, tempered
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Bools, Floats, Ints
from amortix_model.encoding.shaped_priors import steps
from amortix_model.inference.humps import AnyCopula, valleys, without_spill
from amortix_model.inference.levels import spread_levels
from amortix_model.inference.links import Links, without_faint
from amortix_model.inference.model import Encoded, Model, Reweighted

# Draws of the network's posterior and of the prior that are weighed, and of the prior for its moments.
FROM_NETWORK, FROM_PRIOR, FOR_MOMENTS = 512, 128, 2048
ROUND, MOST_ROUNDS = 1024, 6
# A joint prior on so many latents first tries a normal answer, from these few draws. This share of them must count.
MANY, FEW_FROM_NETWORK, FEW_FROM_PRIOR, FEW_WEIGHED, NEARLY_NORMAL = 6, 96, 256, 256, 0.6
# Nor may the prior rise so many nats above its approximation.
MOST_MISSED = 2.0
# The effective draws that end the rounds, and the fewest that are accepted: so many, and so many for each latent.
ENOUGH, FEWEST = (450, 25), (100, 10)
# The fitted mixture may miss so many nats.
MOST_MISFIT = 0.5
# The far tail is where the network's posterior has this much of its mass. An answer may have this share in it.
FAR_TAIL, MOST_IN_TAIL = 1e-4, 0.15
# A prior vaguer than the declared one blows up the network's error beyond this tail. That has decided an SD which is so
# many times that of the answer without the tail, and of the network's own.
NEAR_TAIL, OVER_BULK, OVER_NETWORK = 1e-2, 1.5, 2.0
# A nearly certain count has all of its SD from the tail, under any prior.
LEAST_COUNT_SD = 0.25
# A normal that only warps a latent is this much wider than its posterior.
WARP_WIDTH = 1.5
SCORES = np.linspace(-6, 6, 25)


@dataclass(frozen=True)
class Weighed:
    """Places [n, latents], and the logs of their densities under each of the network's links and under the prior."""

    places: Floats
    links: Floats
    prior: Floats
    weights: Floats


class Reweighting:
    """Of the latents `var`, which have these `beliefs`. `base` is encoded with their default priors."""

    def __init__(self, model: Model, base: Encoded, beliefs: Beliefs, var: Ints) -> None:
        layout = model.layout
        self.var = var
        self.names = [layout.variables[each].name for each in var]
        self.prior = beliefs.space(layout, var)
        self.default = base.context.beliefs.space(layout, var)
        self.links = Links.of(model, base, var)
        self.is_observed = len(base.context.points) > 0
        self._marginals = without_faint(self.links.plan.heads, base.probed[np.searchsorted(layout.latents, var)])
        self._is_declared = layout.is_declared[var]
        self._is_dependent = bool(layout.dependence)

    def run(self) -> tuple[Reweighted, Weighed]:
        size = len(self.var)
        if len(self.prior.joined) == size >= MANY and self.is_observed and (found := self._as_normal()):
            return Reweighted(self.var, found[0], self._far_tail(found[1])), found[1]
        self._draw(FROM_NETWORK, FOR_MOMENTS)
        tables = [self._table(j) for j in range(size)]
        posterior: AnyCopula
        if size == 1 or not (self.is_observed or self.prior.joined or self._has_doubt()):
            posterior = Copula(tables, Normals.standard(size))
            places = posterior.at_levels(spread_levels(ROUND, size + 1)).clip(MARGIN, 1 - MARGIN)
            weighed = Weighed(places, self._links_at(places), self.prior.log_density(places), np.full(ROUND, 1 / ROUND))
            fault = ""
        else:
            posterior, weighed, fault = self._adapt(tables)
        return Reweighted(self.var, posterior, self._far_tail(weighed) or fault), weighed

    def _draw(self, from_network: int, from_prior: int) -> None:
        rng = np.random.default_rng(0)
        self.from_prior = self.prior.draw(from_prior, rng)
        if self.is_observed:
            levels = spread_levels(from_network, 2 * len(self.var)).reshape(from_network, -1, 2)
            self.from_network, self.network_links, self._link_moments = self.links.draw(levels)
        else:
            self.from_network = self.default.draw(from_network, rng)
            self.network_links = self._links_at(self.from_network)

    def _as_normal(self) -> tuple[Copula, Weighed] | None:
        """The network's normal, times the ratio of the priors to second order, if weights then find little to mend."""
        size = len(self.var)
        self._draw(max(FEW_FROM_NETWORK, 4 * size + 1), FEW_FROM_PRIOR)
        network = _normal_of_chain(self.from_network, *self._link_moments)
        [mean], [covariance] = network.means, network.covariances
        centre = self.from_prior.mean(0)
        step = np.minimum(self.from_prior.std(0), np.sqrt(covariance.diagonal())) / 2
        moves = np.r_[np.zeros((1, size)), np.diag(step)]
        ratio = self._log_ratio((centre + moves[:, None] + moves).reshape(-1, size)).reshape(size + 1, -1)
        if not np.isfinite(ratio).all():
            return None
        curvature = (ratio[1:, 1:] - ratio[:1, 1:] - ratio[1:, :1] + ratio[0, 0]) / np.outer(step, step)
        slope = (ratio[0, 1:] - ratio[0, 0]) / step - step * curvature.diagonal() / 2
        precision = np.linalg.inv(covariance) - curvature
        offsets = self.from_prior - centre
        # Weights cannot show a hump or a heavy tail that no draw comes near, but the prior's own draws do.
        missed = self._log_ratio(self.from_prior) - ratio[0, 0] - ((slope + offsets @ curvature / 2) * offsets).sum(1)
        if not missed.max() < MOST_MISSED or np.linalg.eigvalsh(precision)[0] <= 0:
            return None
        centre += np.linalg.solve(precision, slope + np.linalg.solve(covariance, mean - centre))
        proposal = Normals(np.ones(1), centre[None], np.linalg.inv(precision)[None])
        places = centre + special.ndtri(spread_levels(FEW_WEIGHED, size + 1)[:, 1:]) @ proposal.roots[0].T
        if not inside(places).all():
            return None
        links = self._links_at(places)
        weights = shares_of(links.sum(1) + self._log_ratio(places) - proposal.log_density(places.T))
        if not NEARLY_NORMAL * FEW_WEIGHED * (weights @ weights) < 1:
            return None
        weighed = Weighed(places, links, self.prior.log_density(places), weights)
        # Part of what so few weights say is chance, so they count for half.
        warps = list(map(_warp, centre, np.sqrt(proposal.covariances[0].diagonal())))
        return Copula.fit(warps, places, weights + 1 / FEW_WEIGHED), weighed

    def _log_ratio(self, places: Floats) -> Floats:
        return self.prior.log_density(places) - self.default.log_density(places)

    def _adapt(self, tables: list[Tabulated]) -> tuple[AnyCopula, Weighed, str]:
        size = len(tables)
        enough, fewest = (base + each * size for base, each in (ENOUGH, FEWEST))
        places = np.concatenate([self.from_network, self.from_prior[:FROM_PRIOR]])
        links = np.concatenate([self.network_links, self._links_at(places[FROM_NETWORK:])])
        posterior = self._start(tables)
        proposals = []
        for turn in range(MOST_ROUNDS):
            proposals.append(posterior.widened(1 + 0.8 / size))
            new = proposals[-1].at_levels(spread_levels(ROUND, size + 1, turn)).clip(MARGIN, 1 - MARGIN)
            places = np.concatenate([places, new])
            links = np.concatenate([links, self._links_at(new)])
            prior = self.prior.log_density(places)
            default = self.default.log_density(places)
            network = links.sum(1) if self.is_observed else default
            sources = [network + math.log(FROM_NETWORK), prior + math.log(FROM_PRIOR)]
            sources += [proposal.log_density(places) + math.log(ROUND) for proposal in proposals]
            target = network + prior - default
            drawn = np.logaddexp.reduce(sources)
            logs = np.nan_to_num(target - drawn, nan=-np.inf, neginf=-1e300)
            weights = shares_of(logs)
            flat = shares_of(tempered(logs, fewest))
            mean = flat @ places
            warps = self._warps(tables, mean, np.sqrt(flat @ (places - mean) ** 2))
            posterior = Copula.fit(warps, places[flat > 1e-8], flat[flat > 1e-8])
            if (effective := 1 / (weights @ weights)) >= enough:
                break
        held = weights > 1e-8
        weighed = Weighed(places[held], links[held], prior[held], weights[held])
        if not effective >= fewest:
            return posterior, weighed, f"only {effective:.0f} of {len(logs)} weighted draws count, and {fewest} must"
        target -= log_sum(logs)
        fitted = without_spill(posterior, list(map(self._cuts, range(size), tables)), places, weights, target, drawn)
        if fitted and weights[held] @ (target[held] - fitted.log_density(places[held])) < MOST_MISFIT:
            return fitted, weighed, ""
        return posterior, weighed, "the posterior has a shape too intricate to follow"

    def _cuts(self, j: int, table: Tabulated) -> Floats:
        """The places between a latent's labels or humps."""
        if count := int(self.links.plan.labels[j]):
            return np.arange(1, count) / count
        return np.zeros(0) if j in self.prior.joined else valleys(table)

    def _table(self, j: int) -> Tabulated:
        """A latent's posterior if only its own prior were stated."""
        links = self.links
        own = self.prior.priors[j]
        default = links.defaults[j]
        trust = self.prior.latents[j].trust
        raw = self._marginals[j : j + 1]
        head = links.plan.heads.numbers(raw[0])

        def log_density(places: Floats) -> Floats:
            usual = default.log_density(places)
            prior = np.logaddexp(np.log(trust) + own.log_density(places), np.log1p(-trust) + usual)
            return np.asarray(prior + links.log_density(j, raw, places) - usual if self.is_observed else prior)

        seeds = [
            own.places if isinstance(own, Tabulated) else own.quantiles(special.ndtr(SCORES)),
            (head.mean + head.scale * SCORES[:, None] + 1).ravel() / 2,
            steps(links.plan.transform[j], int(links.plan.labels[j])),
        ]
        return Tabulated.of(np.concatenate(seeds), log_density)[0]

    def _start(self, tables: list[Tabulated]) -> Copula:
        """The tables, joined by what the correlations of the network and of the prior add to their precision."""
        mean, sd = _moments(tables)
        precision = np.eye(len(sd))
        pull = np.zeros(len(sd))
        sources = [(1, self.from_network), (1, self.from_prior)] if self.is_observed else [(1, self.from_prior)]
        if self._is_dependent and self.is_observed:
            sources.append((-1, self.default.draw(FOR_MOMENTS, np.random.default_rng(0))))
        for sign, places in sources:
            covariance = np.cov(((places - mean) / sd).T) + 1e-12 * np.eye(len(sd))
            added = sign * (np.linalg.inv(covariance) - np.diag(1 / covariance.diagonal()))
            precision += added
            pull += added @ ((places.mean(0) - mean) / sd)
        values, axes = np.linalg.eigh(precision)
        covariance = axes / values.clip(0.5 / len(sd)) @ axes.T
        centre = (mean + sd * (covariance @ pull)).clip(0, 1)
        warps = self._warps(tables, centre, sd * np.sqrt(covariance.diagonal()))
        middle, width = _moments(warps)
        covariance *= np.outer(sd / width, sd / width)
        return Copula(warps, Normals(np.ones(1), ((centre - middle) / width).clip(-5, 5)[None], covariance[None]))

    def _warps(self, tables: list[Tabulated], mean: Floats, sd: Floats) -> list[LatentPrior]:
        """Under a joint prior they are normals, which leave a thin ridge straight."""
        return [_warp(mean[j], sd[j]) if j in self.prior.joined else table for j, table in enumerate(tables)]

    def _links_at(self, places: Floats) -> Floats:
        return self.links.log_densities(places) if self.is_observed else np.zeros(places.shape)

    def _has_doubt(self) -> bool:
        return any(latent.trust < 1 for latent in self.prior.latents)

    def _far_tail(self, weighed: Weighed) -> str:
        if weighed.weights @ self._in_tail(weighed, FAR_TAIL) < MOST_IN_TAIL and not self._is_blown_up(weighed):
            return ""
        return "the answer would rest on the far tail of the network's density, which training hardly shapes"

    def _in_tail(self, weighed: Weighed, tail: float) -> Bools:
        """A whole number goes by its probability. Where a place lies within its stretch means nothing."""
        within = self.links.log_densities_within
        falls = self.network_links.mean(0) - weighed.links
        squares = 1 + 2 * (falls - self.is_observed * (within(self.from_network).mean(0) - within(weighed.places)))
        size = len(self.var)
        is_far = squares.sum(1) > special.chdtri(size, tail)
        return np.asarray(is_far | (squares.max(1) > special.chdtri(1, tail / size)))

    def _is_blown_up(self, weighed: Weighed) -> bool:
        if not (self.is_observed and self._is_declared.any()):
            return False
        answer, network = (
            self.links.plan.transform.to_user(2 * places - 1).T for places in (weighed.places, self.from_network)
        )
        in_bulk = weighed.weights * ~self._in_tail(weighed, NEAR_TAIL) + 1e-300
        whole, bulk = (weighted_moments(answer, weights)[1] for weights in (weighed.weights, in_bulk))
        usual = np.maximum(network.std(1), LEAST_COUNT_SD * self.links.plan.is_count)
        return bool((self._is_declared & (whole > OVER_BULK * bulk) & (whole > OVER_NETWORK * usual)).any())


def _warp(mean: float, sd: float) -> LatentPrior:
    normal = Normal(mean, WARP_WIDTH * sd + 1e-9)
    if min(mean, 1 - mean) > 5 * normal.sd:
        return normal
    places = np.unique(np.r_[0.0, 1.0, (normal.mean + normal.sd * np.linspace(-7, 7, 141)).clip(0, 1)])
    return Tabulated(places, normal.log_density(places) - np.log(normal.mass(*places[[0, -1]])))


def _normal_of_chain(draws: Floats, means: Floats, variances: Floats) -> Normals:
    """One normal, from draws [n, dimensions] and each value's moments given those before, which add no noise."""
    size = draws.shape[1]
    centred = draws - draws.mean(0)
    root = np.linalg.inv(np.linalg.cholesky(centred.T @ centred / len(draws) + 1e-18 * np.eye(size)))
    # Whitened in their order, so that one product regresses each mean on just the earlier values.
    explained = np.tril(means.T @ centred @ root.T / len(draws), -1)
    slopes = explained @ root
    left = variances.mean(0) + (means.var(0) - (explained**2).sum(1)).clip(0)
    spread = np.linalg.inv(np.eye(size) - slopes)
    mean = spread @ (means.mean(0) - slopes @ draws.mean(0))
    return Normals(np.ones(1), mean[None], (spread * left @ spread.T)[None])


def _moments(priors: Sequence[LatentPrior]) -> tuple[Floats, Floats]:
    """Of their places."""
    sd, mean = np.array([prior.features() for prior in priors]).T
    return (mean + 1) / 2, sd / 2 + 1e-12
