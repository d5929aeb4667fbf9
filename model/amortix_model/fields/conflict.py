"""Whether a field contradicts the latents' known values and priors.

A field's tokens are finer and finer corrections, so few of them say anything that a wrong belief would make surprising,
and the fit check misses it. Here each belief is held against the posterior from the field alone.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from amortix.spec.wire import Fit, Notice
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.inference.answers import Answers
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of

# A tenth of the fit check's, so that the two together raise about as many false alarms as it does alone.
CONFLICT_LEVEL = 0.001
# On the network's scale, from -1 to 1. Without it, a value on a bound would have no mass beyond it.
SLACK = 0.02
# A prior's quantiles at these normal scores stand for it.
_SCORES = np.linspace(-5, 5, 41)
_WEIGHTS = special.softmax(-(_SCORES**2) / 2)


def against_beliefs(model: Model, encoded: Encoded) -> Encoded:
    context = encoded.context
    latents = model.layout.latents
    if not encoded.fit.ok or not len(context.points) or context.stated.isdisjoint(latents):
        return encoded
    known = context.beliefs.known.copy()
    known[latents] = np.nan
    unstated = model.reader.empty.beliefs.knowing(known)
    alone = model.encode([Context.of(context.points, unstated, context.stated.difference(latents), context.inputs)])
    asked = points_of(model.layout, latents, np.zeros(len(latents)))
    found = conflict(model.marginals(alone, [asked]), context)
    return replace(encoded, fit=found[0], notices=[found[1], *encoded.notices]) if found else encoded


def conflict(alone: Answers, context: Context) -> tuple[Fit, Notice] | None:
    """`alone` holds every latent's posterior from the field alone."""
    found = {var: _p_value(alone, row, context.beliefs) for row, var in enumerate(alone.var) if var in context.stated}
    worst = min(found, key=found.__getitem__)
    if (p_value := max(len(found) * found[worst], 1e-300)) >= CONFLICT_LEVEL:
        return None
    name = alone.layout.variables[worst].name
    message = (
        f"the field contradicts the value or prior that was given for {name} (p = {p_value:.1g}); do not trust this "
        "answer. Leave it out to see what the field says"
    )
    return Fit(False, p_value), Notice("poor_fit", message)


def _p_value(alone: Answers, row: int, beliefs: Beliefs) -> float:
    var = alone.var[row]
    known = beliefs.known[var]
    if alone.layout.is_categorical[var]:
        probs = np.exp(alone.label_log_probs[row])
        as_rare = (probs <= probs[:, None]) @ probs
        stated = beliefs.label_probs(var)
        return float(stated @ as_rare[: len(stated)] if np.isnan(known) else as_rare[int(known)])
    mixture = alone.mixture(np.array([row]))
    if np.isnan(known):
        low = high = 2 * beliefs.priors[var].quantiles(special.ndtr(_SCORES))[None] - 1
    else:
        low, high = mixture.cell(np.full((1, len(_SCORES)), known))
    below, above = mixture.head.tails(high + SLACK)[0], mixture.head.tails(low - SLACK)[1]
    return float(2 * min(below[0] @ _WEIGHTS, above[0] @ _WEIGHTS))
