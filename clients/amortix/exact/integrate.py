"""The posterior and its evidence: from the network's proposal if that works, else from a search, else an error."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from amortix.errors import RefinementFailed
from amortix.exact.mixture import Mixture
from amortix.exact.target import Target
from amortix.exact.volume import CYCLE, Volume, find_volume
from amortix.exact.weights import Tally, resample
from amortix.schema import Floats
from amortix.wire import FEWEST_EFFECTIVE, MOST_PROPOSED, EvidenceReply, Fit, Method, Notice

# Independent places from one fixed distribution, and their log densities under it.
Propose = Callable[[int, np.random.Generator], tuple[Floats, Floats]]

WORST_K = 0.7
EVIDENCE_ESS, EVALUATIONS = 4000, 2_000_000
BATCH, FIRST_BATCH = MOST_PROPOSED, 1024
# With fewer evaluations than this left, nothing is held back for another try.
RESERVE = 6 * CYCLE
ATTEMPTS = 4


@dataclass(frozen=True)
class Posterior:
    """`places` and `log_weights` are a pool of weighted draws. `volume` is what the search found, if there was one."""

    places: Floats
    log_weights: Floats
    log_evidence: float
    standard_error: float
    ess: float
    pareto_k: float
    evaluations: int
    method: Method
    volume: Volume | None = None

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return resample(self.places, self.log_weights, count, rng)

    def proof(self) -> dict[str, Any]:
        return {"ess": self.ess, "pareto_k": self.pareto_k, "evaluations": self.evaluations, "method": self.method}

    def evidence(self, seed: int, model: str, fit: Fit, warnings: list[Notice]) -> EvidenceReply:
        estimate: dict[str, Any] = {"log_evidence": self.log_evidence, "standard_error": self.standard_error}
        return EvidenceReply(seed=seed, model=model, fit=fit, warnings=warnings, **estimate, **self.proof())

    def notices(self, wanted: int) -> list[Notice]:
        if self.method == "direct" or self.ess >= wanted:
            return []
        message = f"the budget of evaluations ran out at {self.ess:.0f} effective draws, short of {wanted}"
        return [Notice("few_effective_draws", message)]


def ess_for_draws(count: int) -> int:
    return min(max(count, 1000), 20_000)


def integrate(target: Target, propose: Propose | None, ess: int, rng: np.random.Generator, search: bool) -> Posterior:
    """Goes on until there are `ess` effective draws. With `search`, it does not take the network's word for where
    the mass is."""
    if not target.space.size:
        return _direct(target)
    run = _Run(target, ess, rng)
    if propose:
        # Beyond this many draws from the network, a search is likely to be quicker.
        allowance = FIRST_BATCH if search else 20_000 + 5 * ess
        last = not search and target.left < allowance + RESERVE
        run.sample(propose, target.left if last else allowance, FIRST_BATCH, last)
        if not search and run.sound and (last or run.tally.ess >= ess):
            return run.posterior("network")
        if target.left < 2 * FIRST_BATCH:
            raise run.failure()
    volume = find_volume(target, target.left // 2, rng)
    # Whatever the network found stays covered, in case the search lost it.
    mixture = Mixture.around(volume, target.space, rng).joined(*run.tally.pool(), rng)
    run.sample(mixture.propose, min(BATCH, target.left // 4), BATCH)
    for attempts_left in range(ATTEMPTS, 0, -1):
        # The last run's draws shape the mixture, so they count no further.
        pilot = run.tally.pool()
        mixture = mixture.joined(*pilot, rng).balanced(*pilot)
        last = attempts_left == 1 or target.left < RESERVE
        run.sample(mixture.propose, target.left if last else min(target.left // 2, 150 * ess + BATCH), BATCH, last)
        if run.sound and (last or run.tally.ess >= ess):
            return run.posterior("adaptive_volume", volume)
        if target.left < 2 * FIRST_BATCH:
            break
    raise run.failure()


class _Run:
    """Draws from one frozen proposal at a time."""

    def __init__(self, target: Target, ess: int, rng: np.random.Generator) -> None:
        self.target, self.wanted, self.rng = target, ess, rng
        self.tally, self.k = self._tally(), math.inf

    def sample(self, propose: Propose, allowance: int, first: int, last: bool = False) -> None:
        """It gives up early if the allowance would not bring enough: all that is wanted, or at last the fewest."""
        self.tally = tally = self._tally()
        enough = FEWEST_EFFECTIVE if last else self.wanted
        allowance, count = min(allowance, self.target.left), first
        while count := min(count, allowance - tally.count):
            places, log_proposal = propose(count, self.rng)
            logs = self.target.log_density(places)
            possible = logs > -np.inf
            logs[possible] -= log_proposal[possible]
            tally.add(places, logs, self.rng)
            cost = tally.count / max(tally.ess, 1.0)
            if tally.ess >= self.wanted or cost * enough > allowance:
                break
            count = min(BATCH, tally.count, max(256, math.ceil(1.05 * cost * self.wanted) - tally.count))
        self.k = tally.pareto_k() if tally.count >= FEWEST_EFFECTIVE else math.inf

    @property
    def sound(self) -> bool:
        return self.k <= WORST_K and self.tally.ess >= FEWEST_EFFECTIVE

    def posterior(self, method: Method, volume: Volume | None = None) -> Posterior:
        tally = self.tally
        figures = tally.log_mean, tally.standard_error, tally.ess, self.k, self.target.evaluations
        return Posterior(*tally.pool(), *figures, method, volume)

    def failure(self) -> RefinementFailed:
        found = (
            f"the last try gave {self.tally.ess:.0f} effective draws and a Pareto k of {self.k:.2f}, where "
            f"{FEWEST_EFFECTIVE} and at most {WORST_K} are needed"
            if self.tally.ess
            else "no latents were found under which the observations are possible"
        )
        return RefinementFailed(
            f"no exact answer after {self.target.evaluations} of at most {self.target.budget} evaluations of the "
            f"likelihood: {found}. Check the observations, state priors or known latents, or allow more evaluations"
        )

    def _tally(self) -> Tally:
        return Tally(self.target.space.size, max(BATCH, min(3 * self.wanted, 200_000)), self.target.budget)


def _direct(target: Target) -> Posterior:
    """With every latent known, the evidence is the likelihood."""
    places = np.empty((1, 0))
    if (log_likelihood := float(target.log_density(places)[0])) == -math.inf:
        raise RefinementFailed("these observations are impossible under the known latents; check both")
    return Posterior(places, np.zeros(1), log_likelihood, 0.0, 1.0, 0.0, 1, "direct")
