"""Whether an answer lies near a region in which simulations failed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from amortix.spec.cards import FailedRegion
from amortix.spec.priors import weighted_moments
from amortix.spec.wire import Notice
from amortix_model.encoding.layout import Floats
from amortix_model.inference import stated
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.runtime.base import finish

# The posterior has next to no mass where all simulations failed, so regions are first widened by its SD.
NEAR = 0.05


def with_failures(model: Model, encoded: Encoded) -> Encoded:
    regions = model.card.failures
    is_refused = encoded.reweighted and encoded.reweighted.fault
    if not (regions and model.layout.latents and len(encoded.context.points)) or is_refused:
        return encoded
    lost = _masses(model, encoded, regions) * [region.lost for region in regions]
    if lost.sum() < NEAR:
        return encoded
    message = (
        f"this answer lies near where simulations failed: {regions[lost.argmax()].describe(model.card.variables)}. "
        "The prior was cut there, so the model would miss a truth in that region"
    )
    return replace(encoded, notices=[*encoded.notices, Notice("near_failures", message)])


def _masses(model: Model, encoded: Encoded, regions: tuple[FailedRegion, ...]) -> Floats:
    """Of each widened region, as if the latents were independent. An unknown label may be any."""
    layout = model.layout
    named = np.array(sorted({layout.index[name] for region in regions for name in region.ranges}))
    # [variables, regions, low and high]
    ends = np.array([[region.range_of(layout.variables[var].name) for region in regions] for var in named])
    known = encoded.context.beliefs.known[named, None]
    masses = np.where(np.isnan(known), 1.0, (ends[..., 0] < known) & (known < ends[..., 1]))
    unknown = np.flatnonzero(np.isnan(known[:, 0]))
    if encoded.reweighted and len(unknown):
        answers = finish(stated.marginals(model, [encoded], [points_of(layout, named[unknown], np.ones(len(unknown)))]))
    else:
        answers = model.probed([encoded])
    for places, distributions in answers.numeric(np.searchsorted(answers.var, named[unknown])):
        sd = weighted_moments(*distributions.z_nodes())[1][:, None]
        own = np.moveaxis(ends[unknown[places]], -1, 0)
        is_open = np.isinf(own)
        low, high = np.where(is_open, own, distributions.transform.forward(np.where(is_open, 1.0, own)))
        masses[unknown[places]] = np.exp(distributions.z_log_mass(low - sd, high + sd))
    return np.asarray(masses.prod(0))
