"""How far the network's joint posterior is from the exact one, given a likelihood."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from amortix.simulate.likelihoods import Likelihood
from amortix.spec.errors import AmortixError, InvalidInput
from amortix.spec.priors import Contaminated
from amortix.spec.weights import divergence
from amortix_model.encoding import layout as col
from amortix_model.encoding.pairing import observations_of
from amortix_model.evaluation.cases import Case
from amortix_model.inference.distributions import Priors
from amortix_model.inference.joint import joint_log_density, sample
from amortix_model.inference.model import Model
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
    """KL(exact || network) in nats, by importance sampling from the network.

    The true latents are one of the draws, so mass that the network misses counts too. The estimate
    cannot exceed log(DRAWS).
    """
    layout = model.layout
    context = case.encoded.context
    score = likelihood.bind(layout.variables, observations_of(layout, context))
    var = case.latents[:, col.POINT_VAR].astype(np.int64)
    draws = finish(sample(model, case.encoded, case.latents, DRAWS, seed))
    draws[0] = case.latents[:, col.POINT_VALUE]
    targets = case.latents[None].repeat(DRAWS, 0)
    targets[..., col.POINT_VALUE] = draws
    log_proposal = joint_log_density(model, [case.encoded] * DRAWS, list(targets))

    parameters = np.tile(context.beliefs.known, (DRAWS, 1))
    parameters[:, var] = draws
    named = {layout.variables[i].name: parameters[:, i] for i in layout.parameters}
    log_target = score(named)
    given = np.tile(context.beliefs.known, (DRAWS, 1))
    # Each part of a vector tells whether to believe the priors on its later parts.
    doubts: dict[int, Any] = {}
    for i, values in zip(var, draws.T, strict=True):
        if i in layout.dependence:
            log_target += layout.dependence.conditional(i, given).log_density(values)
            given[:, i] = values
        elif layout.is_categorical[i]:
            log_target += np.log(context.beliefs.label_probs(i)[values.astype(np.int64)])
        else:
            prior = Contaminated(context.beliefs.priors[i], doubts.get(layout.vector[i], layout.doubt[i]))
            log_target += (logs := Priors(model.codec.transform[[i]], prior).log_density(values[None])[0])
            if layout.doubt[i]:
                default = Priors(model.codec.transform[[i]], prior.fallback).log_density(values[None])[0]
                doubts[layout.vector[i]] = np.minimum(prior.doubt * np.exp(default - logs), 1)
    if not log_target[0] > -np.inf or not (log_target < np.inf).all():
        raise InvalidInput("it gave NaN, or took a simulation to be impossible under its own latents", "likelihood")
    return divergence(log_target, log_proposal, log_proposal)
