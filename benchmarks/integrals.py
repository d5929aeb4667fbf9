"""The evidence integrator against closed forms in five dimensions. No network is involved.

python -m benchmarks.integrals [--seeds 24]
"""

import argparse
import tracemalloc
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from amortix import latent, vector
from amortix.exact.integrate import EVIDENCE_ESS, integrate, searched
from amortix.exact.run import Aim
from amortix.exact.target import Target
from amortix.exact.volume import find_volume
from amortix.spec.space import Space
from amortix.spec.weights import log_sum
from amortix.spec.wire import Belief
from amortix.tables import format_table
from amortix_model.inference.proposal import SHARES, WIDENING

SIZE = 5
PARTS = vector(latent("x", (-1, 1)), SIZE)
SPACE = Space(PARTS, [Belief(part.name) for part in PARTS])
FIRST = np.eye(SIZE)[0]
# The shell's radius and thickness, and 8 pi^2 / 3 times the fourth moment of that normal, over the cube's volume.
RADIUS, THICKNESS = 0.5, 0.002
SHELL = np.log(8 * np.pi**2 / 3 * stats.norm(RADIUS, THICKNESS).moment(4) * THICKNESS * np.sqrt(2 * np.pi) / 2**SIZE)
PRECISE_ESS, SHELL_ESS = 100_000, 4000
BUDGET = 20_000_000


@dataclass
class Normals:
    """Equal normals that lie well inside the cube, so that as a likelihood their evidence is 2^-5.

    `folded` mirrors them into the half where the first coordinate is above 0.
    """

    centres: np.ndarray
    covariance: np.ndarray
    folded: bool = False

    def log_density(self, x):
        normal = stats.multivariate_normal(cov=self.covariance)
        images = [x, x * (1 - 2 * FIRST)] if self.folded else [x]
        each = [normal.logpdf(image - centre).reshape(len(x)) for image in images for centre in self.centres]
        logs = np.logaddexp.reduce(each) - np.log(len(self.centres))
        return np.where(x[:, 0] > 0, logs, -np.inf) if self.folded else logs

    def draw(self, count, rng):
        x = rng.multivariate_normal(np.zeros(SIZE), self.covariance, count) + rng.choice(self.centres, count)
        return np.c_[np.abs(x[:, 0]), x[:, 1:]] if self.folded else x

    def changed(self, shift=0.0, scale=1.0, folded=False):
        """`shift` is in standard deviations."""
        moved = self.centres + shift * np.sqrt(self.covariance.diagonal())
        return Normals(moved, scale**2 * self.covariance, self.folded or folded)


CASES = {
    "round": Normals(np.zeros((1, SIZE)), 0.1**2 * np.eye(SIZE)),
    "ridge": Normals(np.zeros((1, SIZE)), 0.15**2 * (0.99 + 0.01 * np.eye(SIZE))),
    "two modes": Normals(np.outer([-0.5, 0.5], FIRST), 0.08**2 * np.eye(SIZE)),
}
PILOTS = {"matched": {}, "mismatched": {"shift": 2.0, "scale": 0.4}, "half missing": {"folded": True}}


def proposal(pilot):
    """In the network's place, and mixed as it is: the pilot, a widened copy and the prior."""
    widened = pilot.changed(scale=WIDENING)

    def propose(count, rng):
        own, wide, anywhere = rng.multinomial(count, SHARES)
        x = np.concatenate([pilot.draw(own, rng), widened.draw(wide, rng), rng.uniform(-1, 1, (anywhere, SIZE))])
        logs = [pilot.log_density(x), widened.log_density(x), np.full(count, -SIZE * np.log(2))]
        return (x + 1) / 2, special.logsumexp(logs, 0, b=SHARES[:, None]) + SIZE * np.log(2)

    return propose


def target_of(log_likelihood, budget=BUDGET):
    return Target(SPACE, lambda p: log_likelihood(np.stack([p[part.name] for part in PARTS], 1)), budget)


def evidence(log_likelihood, propose, ess, seed, budget=BUDGET):
    """Without a proposal, by the search alone."""
    target = target_of(log_likelihood, budget)
    rng = np.random.default_rng(seed)
    return integrate(target, propose, Aim(ess), rng, search=False) if propose else searched(target, [], Aim(ess), rng)


def closed_form(case, pilot, ess, seed):
    """The error in nats, and the result."""
    found = evidence(CASES[case].log_density, proposal(CASES[case].changed(**PILOTS[pilot])), ess, seed)
    return found.log_evidence + SIZE * np.log(2), found


def narrow_mode(wide, narrow, seed):
    """As `closed_form`, for two equal modes of these SDs. The pilot knows only the first."""
    known, other = (Normals(at * FIRST[None], sd**2 * np.eye(SIZE)) for at, sd in ((-0.3, wide), (0.6, narrow)))
    found = evidence(lambda x: np.logaddexp(known.log_density(x), other.log_density(x)), proposal(known), 1000, seed)
    return found.log_evidence + (SIZE - 1) * np.log(2), found


def on_shell(x):
    return -0.5 * ((np.linalg.norm(x, axis=1) - RADIUS) / THICKNESS) ** 2


def shell(seed, ess=SHELL_ESS):
    return evidence(on_shell, None, ess, seed)


def shell_by_volume(seed):
    """The log integral by adaptive volume alone, from the search that `shell` starts with."""
    target = target_of(on_shell)
    volume = find_volume(target, target.left // 2, np.random.default_rng(seed))
    return volume.log_volume + log_sum(volume.logs) - np.log(len(volume.logs))


def shell_memory(ess):
    """Peak bytes, and evaluations."""
    tracemalloc.start()
    try:
        found = shell(0, ess)
        return tracemalloc.get_traced_memory()[1], found.evaluations
    finally:
        tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=24)
    seeds, table = range(parser.parse_args().seeds), []
    for case in CASES:
        for pilot in PILOTS:
            precise = [closed_form(case, pilot, PRECISE_ESS, seed) for seed in seeds[:3]]
            usual = [closed_form(case, pilot, EVIDENCE_ESS, seed) for seed in seeds]
            row = [f"{max(abs(error) for error, _ in runs):.4f}" for runs in (precise, usual)]
            row.append(str(sum(abs(error) < 2 * found.standard_error for error, found in usual)))
            table.append([f"{case}, {pilot}", *row, str(sum(found.method != "network" for _, found in usual))])
    header = ["", f"worst error, ess {PRECISE_ESS}", f"ess {EVIDENCE_ESS}", "within 2 se", "searched"]
    print(format_table(header, table), end="\n\n", flush=True)

    for sds in ((0.02, 0.02), (0.04, 0.02), (0.08, 0.02), (0.16, 0.02)):
        hits = sum(abs(narrow_mode(*sds, seed)[0]) < 0.2 for seed in range(10))
        print(f"modes with SDs {sds}: the second is found in {hits} of 10 runs", flush=True)

    runs = [shell(seed) for seed in seeds]
    errors = np.array([[run.log_evidence for run in runs], [shell_by_volume(seed) for seed in seeds]]) - SHELL
    table = [
        [name, f"{e.mean():+.4f} +- {stats.sem(e):.4f}", f"{np.abs(e).mean():.4f}", f"{np.abs(e).max():.4f}"]
        for name, e in zip(("frozen mixture", "adaptive volume alone"), errors, strict=True)
    ]
    print(format_table([f"thin shell, ln Z = {SHELL:.4f}", "bias", "mean |error|", "worst"], table))
    reported = np.array([run.standard_error for run in runs])
    print(f"standard error {reported.mean():.4f}; {(np.abs(errors[0]) < 2 * reported).sum()} of {len(runs)} within two")
    print(
        f"{np.mean([run.evaluations for run in runs]):.0f} evaluations; k at most {max(r.pareto_k for r in runs):.2f}"
    )
    for peak, evaluations in map(shell_memory, (1000, 10_000, 100_000)):
        print(f"peak memory at {evaluations} evaluations: {peak / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
