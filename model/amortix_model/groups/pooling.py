"""The group's posterior, from each person's likelihood.

Each round draws the group under the people's surrogates, draws the people given that, and refits the surrogates to
their true likelihoods at those points. It ends when that no longer moves the group.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.weights import resample
from amortix.spec.wire import Notice
from amortix_model.encoding.layout import Floats
from amortix_model.groups import checks
from amortix_model.groups.conditional import Conditional
from amortix_model.groups.population import Normals, Population
from amortix_model.groups.sampler import Sampler, has_humps
from amortix_model.groups.surrogate import Evidence, Surrogate, fit
from amortix_model.inference.notices import FAR_SCORE
from amortix_model.runtime.base import Steps

MOST_ROUNDS = 6
# A round that moves the group less than this, in posterior SDs for each unknown, is the last.
SETTLED = 0.1
# A person's own draws count so much beside a round's, and keep the fit smooth and whole. They also bend it where the
# group lies, alike for everyone and by up to N^1.5 times their share, so in a large group they count less.
OWN_SHARE, MOST_BENDING = 0.2, 2.0
# No point's weight is more than e to this power times the usual one.
HEAVIEST = 2.5
# So many people are searched for separate humps, which can give the group several modes.
WITNESSES = 8
# People are drawn for so many draws of the group at a time.
BLOCK = 2048


class Person(Protocol):
    """Values are [pooled latents, many], in the user's units."""

    def draw(self, count: int, rng: np.random.Generator) -> Steps[Floats]:
        """From this person's own posterior."""

    def log_likelihood(self, values: Floats) -> Steps[Floats]:
        """But for a constant, with the other latents integrated out."""


@dataclass(frozen=True)
class Pooling:
    normals: Normals
    surrogates: list[Surrogate]
    ess: float
    notices: list[Notice]

    def draw(self, person: int, rng: np.random.Generator) -> Steps[Floats]:
        """That person's point for each draw of the group."""
        points = np.empty_like(self.normals.mean)
        count = len(points[0])
        for block in np.array_split(np.arange(count), -(-count // BLOCK)):
            points[:, block] = Conditional(self.surrogates[person], self.normals.take(block)).draw(rng)
            yield
        return points


def points_a_round(latents: int) -> int:
    return max(500, 100 * latents)


def pool(
    population: Population,
    people: Mapping[str, Person],
    n: int,
    strict: bool,
    rng: np.random.Generator,
    is_exact: bool = False,
) -> Steps[Pooling]:
    """`n` draws of the group, or `PoolingFailed`. Unless each likelihood `is_exact`, all may share a bias."""
    count = points_a_round(len(population.pooled))
    own_share = min(OWN_SHARE, MOST_BENDING / len(people) ** 1.5)
    members = []
    for name, person in people.items():
        own = yield from _own_evidence(population, name, person, count, rng)
        members.append(_Member(person, own, (yield from fit(own, own, None, rng))))

    irregular = sorted(members, key=lambda member: -len(member.surrogate.heights))[:WITNESSES]
    sampler = Sampler(population.size, any(has_humps(member.own.points, rng) for member in irregular), rng)
    likelihood = partial(_log_likelihood, population, members)
    batch = yield from sampler.search(likelihood)
    for _ in range(MOST_ROUNDS):
        before = yield from sampler.adapt(likelihood, batch)
        normals = population.normals(before.scores).take(resample(before.weights, count, rng))
        for member in members:
            yield from member.refit(population, normals, own_share, rng)
        batch = before._replace(log_likelihood=(yield from likelihood(before.scores)))
        change = batch.log_likelihood - before.log_likelihood
        variance = before.weights @ (change - before.weights @ change) ** 2
        moved = float(np.sqrt(variance / max(population.size, 1)))
        if moved < SETTLED and max(member.surprise for member in members) < checks.WORST_MISFIT:
            break

    findings = {name: member.finding(population) for name, member in zip(people, members, strict=True)}
    notices = checks.of_people(population, findings, strict)
    drawn = yield from sampler.run(likelihood, batch, max(n, checks.FEWEST_EFFECTIVE * 2))
    checks.of_group(population, drawn, moved)
    chosen = resample(drawn.weights, n, rng)
    ess = min(drawn.ess, n**2 / (np.bincount(chosen) ** 2).sum())
    every = population.normals(drawn.scores)
    normals = every.take(resample(drawn.weights, BLOCK, rng))
    notices += [] if is_exact else checks.of_bias(population, normals, findings.values(), strict)
    notices += checks.of_cuts(population, normals)
    if ess < n / 2:
        notices.append(Notice("low_ess", f"the group's {n} draws are worth only {ess:.0f} independent ones"))
    return Pooling(every.take(chosen), [member.surrogate for member in members], float(ess), notices)


@dataclass
class _Member:
    person: Person
    own: Evidence
    surrogate: Surrogate
    latest: Evidence | None = None
    surprise: float = 0.0  # the misfit at the latest points, before they were fitted

    def refit(
        self, population: Population, normals: Normals, own_share: float, rng: np.random.Generator
    ) -> Steps[None]:
        points = Conditional(self.surrogate, normals).draw(rng)
        logs = yield from self.person.log_likelihood(population.values(points))
        # Where it had no training, the network's density over the prior's can be anything.
        untrained = population.is_beyond(points, checks.FARTHEST_SCORE).any(0)
        logs = np.where(untrained, np.minimum(logs, self.own.logs.max()), logs)
        fitted = self.surrogate.logs(points)
        fresh = Evidence(points, logs, -np.maximum(fitted, logs - HEAVIEST) - np.log(len(logs)))
        self.surprise = fresh.misfit(fitted)
        parts = [self.own, fresh, *([self.latest] if self.latest else [])]
        evidence = Evidence.joined(parts, [own_share, 1.0, 0.5][: len(parts)])
        self.surrogate = yield from fit(self.own, evidence, self.surrogate, rng)
        self.latest = fresh

    def finding(self, population: Population) -> checks.Finding:
        assert self.latest is not None
        points, logs, _ = self.latest
        return checks.Finding(
            rare=population.is_beyond(points, FAR_SCORE).mean(1),
            farthest=population.is_beyond(points, checks.FARTHEST_SCORE).mean(1),
            loss=float(self.own.logs.mean() - logs.mean()),
            spread=float(self.own.logs.var()),
            misfit=self.latest.misfit(self.surrogate.logs(points)),
            precision=1 / self.own.points.var(1),
        )


def _own_evidence(
    population: Population, name: str, person: Person, count: int, rng: np.random.Generator
) -> Steps[Evidence]:
    values = yield from person.draw(count, rng)
    points = population.points(values)
    has_log = np.isfinite(points)
    if has_log.all(0).mean() < 0.1:
        latent = population.pooled[has_log.mean(1).argmin()].variable.name
        raise InvalidInput(f"the data set {name!r} puts {latent} below 0, where it has no log", f"across.{latent}.log")
    kept = np.resize(np.flatnonzero(has_log.all(0)), count)
    logs = yield from person.log_likelihood(values[:, kept])
    return Evidence(points[:, kept], logs, -logs - np.log(count))


def _log_likelihood(population: Population, members: Sequence[_Member], scores: Floats) -> Steps[Floats]:
    normals = population.normals(scores)
    total = -len(members) * normals.log_kept().sum(0)
    for member in members:
        total += Conditional(member.surrogate, normals).log_marginal()
        yield
    return np.asarray(np.nan_to_num(total, nan=-1e100).clip(-1e100, 1e100))
