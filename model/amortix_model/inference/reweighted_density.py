"""Joint densities that are averaged over the latents that a draw takes on its way, but the targets leave out.

A reweighted context's is that of its own latents, times the rest's.
"""

from __future__ import annotations

import numpy as np

from amortix.spec.errors import UntrustedPrior
from amortix.spec.space import MARGIN, stretch_of
from amortix.spec.weights import effective_size, log_sum
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.inference import stated
from amortix_model.inference.humps import AnyCopula
from amortix_model.inference.levels import spread_levels
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import passes, points_of
from amortix_model.runtime.base import finish

# With fewer effective draws of the latents than these, an average takes eight times as many, or is refused.
ENOUGH_EFFECTIVE, FEWEST_EFFECTIVE = 16, 4


def log_density(model: Model, encoded: Encoded, targets: Floats) -> float:
    """`targets` are in the order of a joint draw."""
    reweighted = stated.trusted(encoded)
    var = targets[:, col.POINT_VAR].astype(np.int64)
    fixed = int(np.isin(var, reweighted.var).sum())
    order = np.argsort(~np.isin(reweighted.var, var), kind="stable")
    posterior = reweighted.posterior.part(order.tolist())
    total, places = _of_own(model, encoded, posterior.part(range(fixed)), targets[:fixed]) if fixed else (0.0, [])
    if fixed == len(var) or total == -np.inf:
        return total

    named = var[model.layout.is_latent[var]].tolist()
    drawn = np.array(list(dict.fromkeys([*reweighted.var, *named, *stated.before(model, encoded, targets)])))
    for count in (stated.DRAWS, 8 * stated.DRAWS) if len(drawn) > len(named) else (1,):
        free = posterior.at_levels(spread_levels(count, len(order) + 1, 1), places)
        given = stated.in_units(model, encoded, reweighted.var[order], free)
        rest, effective = _average(model, encoded, drawn, count, given, targets, fixed)
        if effective >= ENOUGH_EFFECTIVE:
            break
    if effective < FEWEST_EFFECTIVE:
        raise UntrustedPrior(
            f"under this prior, the joint density of these targets would rest on {effective:.0f} of {count} draws of "
            "the latents; give fewer targets, or give the latents too",
            "targets",
        )
    return total + rest


def over_hidden(model: Model, encoded: Encoded, targets: Floats) -> float | None:
    """Without reweighting. None where the network's own chain must do: none is hidden, or the targets pin them down."""
    var = targets[:, col.POINT_VAR].astype(np.int64)
    named = var[model.layout.is_latent[var]].tolist()
    drawn = np.array(list(dict.fromkeys([*named, *stated.before(model, encoded, targets)])))
    if len(drawn) == len(named) or (named and len(stated.stated_latents(model, encoded))):
        return None
    density, effective = _average(model, encoded, drawn, stated.DRAWS, {}, targets, 0)
    return density if effective >= ENOUGH_EFFECTIVE else None


def _average(
    model: Model, encoded: Encoded, drawn: Ints, count: int, given: stated.Given, targets: Floats, skipped: int
) -> tuple[float, float]:
    """The log density of all but the first few targets, and the effective number of draws."""
    latents = targets[model.layout.is_latent[targets[:, col.POINT_VAR].astype(np.int64)]]
    named = latents[:, col.POINT_VAR].astype(np.int64).tolist()
    given = {**given, **dict(zip(named, latents[:, col.POINT_VALUE, None].repeat(count, 1), strict=True))}
    z = finish(stated.spread(model, encoded, drawn, count, given))
    each = _in_turn(model, encoded, drawn, z, targets[len(latents) :])
    logs = each[:, : len(drawn)][:, np.isin(drawn, named[skipped:])].sum(1) + each[:, len(drawn) :].sum(1)
    effective = effective_size(logs) if count > 1 and logs.max() > -np.inf else np.inf
    return float(log_sum(logs) - np.log(count)), effective


def _of_own(model: Model, encoded: Encoded, posterior: AnyCopula, targets: Floats) -> tuple[float, list[float]]:
    """The log density of reweighted latents, and their places. A label or a count has the mass of its stretch."""
    var = targets[:, col.POINT_VAR].astype(np.int64)
    values = targets[:, col.POINT_VALUE]
    transform = model.frame([encoded]).transform(0, var)
    labels = model.layout.label_counts[var]
    of_labels = np.array([values, values + 1]) / np.maximum(labels, 1)
    start, end = np.where(labels, of_labels, stretch_of(transform, values))
    places = (start + (end - start) * spread_levels(stated.DRAWS, len(var))).clip(MARGIN, 1 - MARGIN)
    with np.errstate(divide="ignore"):
        slopes = np.where(end > start, np.log(end - start), transform.log_jacobian(values) - np.log(2))
    log_mean = log_sum(posterior.log_density(places)) - np.log(len(places))
    return float(log_mean + slopes.sum()), places.mean(0).tolist()


def _in_turn(model: Model, encoded: Encoded, var: Ints, z: Floats, data: Floats) -> Floats:
    """[draws, var + data]: the network's log density of each value, given those before it."""
    layout = model.layout
    values = stated.as_values(model, encoded, var, z)
    rows = np.concatenate([points_of(layout, var, values), np.tile(data, (len(z), 1, 1))], 1)
    logs = np.empty(rows.shape[:2])
    for group in passes([2 * rows.shape[1] + len(encoded.memory.tokens) // 8] * len(z), 4 * model.pass_tokens):
        answers = model.conditionals([encoded] * len(group), list(rows[group]))
        logs[group] = answers.log_density(rows[group, :, col.POINT_VALUE].ravel()).reshape(len(group), -1)
    return logs
