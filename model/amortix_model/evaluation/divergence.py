"""How far the network's joint posterior is from the exact one, given a likelihood."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

import numpy as np

from amortix.simulate.likelihoods import Likelihood, divergence_from_exact
from amortix.spec.errors import AmortixError
from amortix.spec.space import place_of
from amortix_model.encoding import layout as col
from amortix_model.encoding.pairing import observations_of
from amortix_model.evaluation.cases import Case
from amortix_model.inference.model import Model
from amortix_model.inference.proposal import propose_from
from amortix_model.runtime.base import finish

DRAWS = 128
FEWEST_CASES = 4

log = logging.getLogger(__name__)


def mean_divergence(
    model: Model, likelihood: Likelihood, cases: Sequence[tuple[Case, int]], seconds: float
) -> float | None:
    """Over cases with their seeds, as many as there is time for. A likelihood may refuse those with partial rows."""
    if model.layout.dependence.shares:  # Parts that sum to 1 have no density.
        return None
    deadline = time.monotonic() + seconds
    found: list[float] = []
    refusal = None
    for place in np.random.default_rng(0).permutation(len(cases)).tolist():
        try:
            found.append(joint_divergence(model, likelihood, *cases[place]))
        except AmortixError as error:
            refusal = error
        if len(found) >= FEWEST_CASES and time.monotonic() > deadline:
            break
    if refusal and not found:
        log.warning("The KL from exact was not measured: %s", refusal)
    return float(np.mean(found)) if found else None


def joint_divergence(model: Model, likelihood: Likelihood, case: Case, seed: int) -> float:
    layout = model.layout
    context = case.encoded.context
    space = context.beliefs.space(layout)
    truth = list(map(place_of, space.latents, case.latents[:, col.POINT_VALUE]))
    score = likelihood.bind(layout.variables, observations_of(layout, context))
    return divergence_from_exact(space, score, *finish(propose_from(truth, model, case.encoded, DRAWS, seed)))
