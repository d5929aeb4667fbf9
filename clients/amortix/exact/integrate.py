"""The posterior and its evidence: from the network's proposal if that works, else from a search, else an error."""

from __future__ import annotations

import math

import numpy as np

from amortix.exact.mixture import Mixture
from amortix.exact.peaks import missed_peaks
from amortix.exact.run import BATCH, FIRST_BATCH, Aim, Propose, Run
from amortix.exact.target import Target
from amortix.exact.volume import CYCLE, find_volume
from amortix.exact.weighted import Weighted
from amortix.spec.errors import RefinementFailed
from amortix.spec.normals import Normals

EVIDENCE_ESS = 4000
EVALUATIONS = 2_000_000
ATTEMPTS = 8
# With fewer evaluations than this left, nothing is held back for another try.
RESERVE = 6 * CYCLE
AUDIT = 3072
# An audit's evidence may exceed the network's by three standard errors, and by this many nats at most.
LARGEST_EXCESS, SLIGHT_EXCESS = 0.3, 0.05


def aim_for(ess: int | None, draws: int = 0) -> Aim:
    """Without draws, it is the evidence that is wanted."""
    return Aim(ess or (min(max(draws, 1000), 20_000) if draws else EVIDENCE_ESS), draws)


def integrate(target: Target, propose: Propose, aim: Aim, rng: np.random.Generator, search: bool) -> Weighted:
    """With `search`, the network's draws are only a hint."""
    if not target.space.size:
        return _direct(target)
    if search and target.has_likelihood:
        network = Run(target, aim, rng).sample(propose, min(FIRST_BATCH, target.left // 4))
        return searched(target, [network], aim, rng, _peaks(network))
    # Beyond this many draws from the network, a search is likely to be quicker.
    allowance = 20_000 + 5 * aim.ess
    if last := target.left < allowance + RESERVE:
        allowance = target.left - min(AUDIT, target.left // 3) * (target.left >= 2 * FIRST_BATCH)
    runs = [network := Run(target, aim, rng).sample(propose, allowance, FIRST_BATCH, last)]
    peaks = _peaks(network)
    if not network.answers(last):
        problem = network.shortfall
    elif audit := _missed_mass(network, peaks):
        runs.append(audit)
        problem = "a second estimate found mass that the network missed"
    else:
        return network.result("network")
    if target.left < 2 * FIRST_BATCH:
        raise _failure(target, problem)
    return searched(target, runs, aim, rng, peaks)


def _peaks(network: Run) -> Normals | None:
    """With a generator of its own, so that a seed's answer changes only where a peak is found."""
    has_room = network.target.has_likelihood and network.target.left > RESERVE
    return missed_peaks(network, network.rng.spawn(1)[0]) if has_room else None


def _missed_mass(network: Run, peaks: Normals | None) -> Run | None:
    """A small search and a second estimate, if that finds more than the network did.

    Weights cannot tell of mass where no draw fell, and this often can.
    """
    target = network.target
    rng = network.rng
    third = min(max(AUDIT, network.tally.count // 4), target.left) // 3
    if not target.has_likelihood or third < 200:
        return None
    mixture = Mixture.around(find_volume(target, 2 * third, rng, min(third // 2, CYCLE)), target.space, peaks, rng)
    guide = network
    # A slight excess may be the edge of something larger, so a second try follows the first one's draws.
    for count in (third, 2 * third):
        mixture = mixture.joined(*guide.tally.pool(), rng).leaning_on_last()
        guide = Run(target, Aim(count), rng).sample(mixture.propose, count, last=True)
        excess = guide.tally.log_mean - network.tally.log_mean if guide.tally.ess else -math.inf
        if excess < SLIGHT_EXCESS:
            break
        if excess > min(3 * math.hypot(guide.tally.standard_error, network.tally.standard_error), LARGEST_EXCESS):
            return guide
    return None


def searched(
    target: Target, hints: list[Run], aim: Aim, rng: np.random.Generator, peaks: Normals | None = None
) -> Weighted:
    volume = find_volume(target, target.left // 2, rng, min(CYCLE, max(target.left // 16, 256)))
    mixture = Mixture.around(volume, target.space, peaks, rng)
    # Whatever was found before stays covered, in case the search lost it.
    for hint in hints:
        mixture = mixture.joined(*hint.tally.pool(), rng)
    run = Run(target, aim, rng).sample(mixture.propose, min(BATCH, target.left // 4))
    for attempts_left in range(ATTEMPTS, 0, -1):
        # The last run's draws shape the mixture, so they count no further.
        pilot = run.tally.pool()
        mixture = mixture.joined(*pilot, rng).balanced(*pilot)
        last = attempts_left == 1 or target.left < RESERVE
        allowance = target.left if last else min(target.left // 2, 150 * aim.ess + BATCH)
        run = Run(target, aim, rng).sample(mixture.propose, allowance, min(BATCH, max(allowance // 4, 256)), last)
        if run.answers(last):
            return run.result("adaptive_volume")
        if target.left < 2 * FIRST_BATCH:
            break
    raise _failure(target, run.shortfall)


def _direct(target: Target) -> Weighted:
    """With every latent known, the evidence is the likelihood."""
    places = np.empty((1, 0))
    if (log_likelihood := float(target.log_density(places)[0])) == -math.inf:
        raise RefinementFailed("these observations are impossible under the known latents; check both")
    return Weighted(places, np.zeros(1), log_likelihood, 0.0, 1.0, 0.0, target.evaluations, "direct")


def _failure(target: Target, problem: str) -> RefinementFailed:
    more = ", or allow more evaluations" if target.left < target.budget / 2 else ""
    return RefinementFailed(
        f"no exact answer after {target.evaluations} of at most {target.budget} evaluations of the likelihood: "
        f"{problem}. Check the observations, or narrow the search with priors or known latents{more}"
    )
