"""Pyro's NUTS, from the mode, with the Gauss-Newton information there as the metric."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from amortix.errors import PopulationFailed
from amortix.extras import require
from amortix.populations.wire import Convergence, Question
from amortix.progress import Progress, Report
from amortix.schema import Floats
from amortix_model.population.likelihood import Likelihood
from amortix_model.population.modes import Mode

# Only the step size is tuned.
WARM_UP, TREE_DEPTH = 60, 7
# The share of steps accepted, and the multiple of the draws asked for. The second is for chains that the first fails.
ATTEMPTS = ((0.8, 1), (0.92, 3))
MOST_R_HAT, LEAST_EFFECTIVE, MOST_DIVERGENT = 1.03, 100, 0.01


def sample(
    likelihood: Likelihood, modes: Sequence[Mode], question: Question, report: Report
) -> tuple[Floats, Floats, Convergence]:
    """Draws [chains, draws, unknowns], and which of them diverged. Raises unless the chains converged."""
    pyro = require("pyro", "population")
    best = modes[0]
    # In these coordinates the metric is the identity.
    root = linalg.cholesky(best.information)
    stretch = linalg.inv(root).T
    centre, axes = torch.tensor(best.point).float(), torch.tensor(stretch).float()

    def potential(state: dict[str, Tensor]) -> Tensor:
        point = torch.addmm(centre, state["u"][None], axes)
        both = torch.cat([likelihood.residuals(point)[0], point[0]])
        return (both.dot(both) / 2).float()

    with torch.random.fork_rng([]), pyro.validation_enabled(False):
        torch.default_generator.manual_seed(question.seed)
        for accepted, multiple in ATTEMPTS:
            count, chains = multiple * question.draws, []
            for chain in range(question.chains):
                # Around the modes in turn, so that R-hat tells if chains cannot pass from one to another.
                start = torch.tensor(root @ (modes[chain % len(modes)].point - best.point)).float()
                kernel = pyro.infer.NUTS(
                    potential_fn=potential,
                    step_size=0.5,
                    adapt_mass_matrix=False,
                    target_accept_prob=accepted,
                    max_tree_depth=TREE_DEPTH,
                )
                done = Progress(chain * count, question.chains * count, stage="sampling")
                chains.append(_run(kernel, start + torch.randn(len(start)) / 2, count, done, report))
            steps, diverging = map(np.array, zip(*chains, strict=True))
            draws = best.point + steps @ stretch
            convergence = diagnose(draws, diverging)
            if not (faults := faults_of(convergence, diverging.size)):
                return draws, diverging, convergence
    cause = "the rows fit several distinct populations" if len(modes) > 1 else "the rows leave a long, bent ridge"
    raise PopulationFailed(
        f"the chains did not converge ({'; '.join(faults)}). Perhaps {cause}: narrow the priors, give the centres or "
        "spreads that you know, or ask for more draws",
        code="not_converged",
    )


def diagnose(draws: Floats, diverging: Floats) -> Convergence:
    stats, each = require("arviz_stats.base", "population").array_stats, np.moveaxis(draws, -1, 0)
    with np.errstate(all="ignore"):
        sizes = [stats.ess(each, method="bulk"), stats.ess(each, method="tail", prob=(0.05, 0.95))]
        return Convergence(float(np.max(stats.rhat(each))), float(np.min(sizes)), int(diverging.sum()))


def faults_of(convergence: Convergence, count: int) -> list[str]:
    checks = {
        f"R-hat is {convergence.r_hat:.3f}, above {MOST_R_HAT}": convergence.r_hat <= MOST_R_HAT,
        f"{convergence.effective_draws:.0f} effective draws": convergence.effective_draws >= LEAST_EFFECTIVE,
        f"{convergence.divergences} of {count} draws diverged": convergence.divergences <= MOST_DIVERGENT * count,
    }
    return [fault for fault, passed in checks.items() if not passed]


def _run(kernel: Any, start: Tensor, count: int, before: Progress, report: Report) -> tuple[Floats, Floats]:
    state = kernel.initial_params = {"u": start}
    kernel.setup(WARM_UP)
    draws, diverging = np.empty((count, len(start))), np.zeros(count)
    for step in range(-WARM_UP, count):
        state = kernel.sample(state)
        if step >= 0:
            draws[step] = state["u"].detach().numpy()
            if (step + 1) % 20 == 0:
                report(Progress(before.step + step + 1, before.total_steps, stage="sampling"))
    diverging[kernel.diagnostics()["divergences"]] = 1
    return draws, diverging
