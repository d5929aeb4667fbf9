"""How much data say about a latent: the KL of its posterior from the prior in force, over bins of equal prior mass.

Bins see a shift or a second mode as they see a narrowing, and smooth over the ripples of a mixture.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import UNSET
from scipy import special

from amortix.spec.cards import Card
from amortix.spec.priors import Contaminated, Joined, LatentPrior
from amortix.spec.wire import Marginal
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.inference import stated
from amortix_model.inference.answers import Answers
from amortix_model.inference.beliefs import imagined
from amortix_model.inference.model import Encoded, Model

BINS = 16
# In nats. A normal has this much if it is 14% narrower than its prior, or shifted by a fifth of an SD.
LEAST_INFORMATION = 0.02
# Where no held-out data told the model anything, more is put down to its error: this, and so many times their mean.
MOST_ERROR, TIMES_USUAL = 0.1, 6.0


def uninformed(card: Card, marginals: Sequence[Marginal]) -> list[str]:
    """The latents among these whose `information` is too little to tell from none."""
    recovery = card.quality.recovery if card.quality else None
    cut = {name for region in card.failures or () for name in region.ranges}

    def least(name: str) -> float:
        if not (recovery and (latent := recovery.latents.get(name)) and latent.verdict == "not learned"):
            return LEAST_INFORMATION
        # Failed simulations move a posterior off its prior, whatever the data are.
        return np.inf if name in cut else MOST_ERROR + TIMES_USUAL * latent.information

    found = (m.var for m in marginals if m.information is not UNSET and m.information < least(m.var))
    return list(dict.fromkeys(found))


def information(model: Model, encoded: Encoded, answers: Answers, rows: Ints) -> dict[int, float]:
    """Of the unknown latents among these rows of the answers, which are all of the one context."""
    layout = model.layout
    context = encoded.context
    var = answers.var[rows]
    has_prior = np.array([layout.variables[each].has_default_prior for each in var], bool)
    rows = rows[layout.is_latent[var] & has_prior & np.isnan(context.beliefs.known[var])]
    if not len(context.points):
        return dict.fromkeys(rows.tolist(), 0.0)
    priors = _priors(model, context, np.unique(answers.var[rows]).tolist())
    found = {}
    for row in rows[layout.is_categorical[answers.var[rows]]].tolist():
        count = layout.label_counts[answers.var[row]]
        before = np.diff(priors[answers.var[row]].cdf(np.linspace(0, 1, count + 1)))
        found[row] = float(binned_divergence(np.exp(answers.label_log_probs[row, :count]), before))
    levels = np.arange(1, BINS) / BINS
    for places, distributions in answers.numeric(rows):
        own = [priors[each] for each in answers.var[rows[places]].tolist()]
        edges = 2 * np.array([prior.quantiles(levels) for prior in own]) - 1
        if distributions.is_count.any():
            edges = np.sort(np.hstack(distributions.transform.cell(distributions.transform.to_user(edges))))
        edges = np.pad(edges.clip(-1, 1), ((0, 0), (1, 1)), constant_values=(-1, 1))
        masses = np.array([np.diff(prior.cdf((each + 1) / 2)) for prior, each in zip(own, edges, strict=True)])
        after = np.exp(distributions.z_log_mass(edges[:, :-1], edges[:, 1:]))
        found.update(zip(rows[places].tolist(), binned_divergence(after, masses).tolist(), strict=True))
    return found


def _priors(model: Model, context: Context, latents: Sequence[int]) -> dict[int, LatentPrior]:
    """Each one's marginal before any data."""
    layout = model.layout
    beliefs = context.beliefs
    priors = {}
    for var in latents:
        prior = layout.dependence.prior(var, beliefs.known) if var in layout.dependence else beliefs.priors[var]
        priors[var] = Contaminated(prior, layout.doubt[var]) if layout.doubt[var] else prior
    if any(isinstance(prior, Joined) for prior in beliefs.priors.values()):
        joint = imagined(model, replace(context, points=context.points[:0], loose=b"")).reweighted
        assert joint
        priors |= {var: stated.marginal(joint, j) for j, var in enumerate(joint.var.tolist())}
    return priors


def binned_divergence(after: Floats, before: Floats) -> Floats:
    """The KL between two sets of masses, over the last axis."""
    return np.asarray(special.rel_entr(after, before.clip(min=1e-9)).sum(-1).clip(min=0))
