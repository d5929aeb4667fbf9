"""Joint draws and joint densities, through the causal buffer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import NO_VALUE
from amortix.spec.errors import InvalidInput
from amortix.spec.priors import fences_beyond
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import canonical_order
from amortix_model.encoding.layout import Floats, Ints, Layout
from amortix_model.encoding.pairing import check_network_can_draw
from amortix_model.encoding.row_numbers import canonical_rows
from amortix_model.inference import backtests, reweighted_density, stated
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.plans import draw_plan
from amortix_model.inference.rows import in_passes, points_of
from amortix_model.runtime.base import Steps, finish

# Around the network's passes, a step handles so many values. One from a prior costs PRIOR_COST times as much.
STEP_VALUES = 2**15
PRIOR_COST = 32
# So many draws tell by themselves whether any may lie beyond a fence.
FEWEST_SCREENED = 16


def check_joint_size(model: Model, points: Floats, field: str) -> None:
    count = int(model.layout.is_data[points[:, col.POINT_VAR].astype(np.int64)].sum())
    most = model.card.limits.max_joint
    if count > most:
        raise InvalidInput(f"{count} data values are too many to take jointly; this model takes up to {most}", field)
    check_network_can_draw(model.layout, points, field)


def joint_order(layout: Layout, points: Floats, first: Ints | Sequence[int] = ()) -> Ints:
    """Latents as declared but for those that go `first`, then data in a fixed scramble like those of training.

    The order that they came in does not matter. For a network that reads rows it is the rows that are scrambled, and
    a row's values keep their declared order.
    """
    var = points[:, col.POINT_VAR].astype(np.int64)
    ranked = canonical_order(points)
    if len(first):
        ranked = ranked[np.argsort(~np.isin(var[ranked], first), kind="stable")]
    latent = layout.is_latent[var[ranked]]
    data = ranked[~latent]
    if not layout.by_row or not len(data):
        return np.concatenate([ranked[latent], data[_scramble(len(data))]])
    row = canonical_rows(points[data])
    turn = _scramble(int(row.max()) + 1).argsort()[row]
    return np.concatenate([ranked[latent], data[np.argsort(turn, kind="stable")]])


def order_of(model: Model, encoded: Encoded, points: Floats) -> Ints:
    return joint_order(model.layout, points, stated.stated_latents(model, encoded))


def log_prob(model: Model, encoded: Sequence[Encoded], targets: Sequence[Floats]) -> list[tuple[float, Floats]]:
    """Each row's joint log density, and the marginal ones."""
    sizes = [2 * len(points) + len(e.memory.tokens) // 8 for e, points in zip(encoded, targets, strict=True)]
    return in_passes(partial(_log_prob, model), sizes, model.pass_tokens, encoded, targets)


def _log_prob(model: Model, encoded: Sequence[Encoded], targets: Sequence[Floats]) -> Iterator[tuple[float, Floats]]:
    singly = finish(stated.marginals(model, encoded, targets)).log_density(np.concatenate(targets)[:, col.POINT_VALUE])
    parts = np.split(singly, np.cumsum([len(points) for points in targets])[:-1])
    together = joint_log_density(model, encoded, targets).tolist()
    for each, points, density, marginals in zip(encoded, targets, together, parts, strict=True):
        if wider := backtests.widening(model, each, points):
            narrow = points.copy()
            narrow[:, col.POINT_VALUE] = wider.forward(points[:, col.POINT_VALUE])
            density = float(joint_log_density(model, [each], [narrow])[0] - np.log(wider.spread).sum())
        elif stated.has_detour(model, each, points):
            ordered = points[order_of(model, each, points)]
            if len(ordered) == 1:
                density = float(marginals[0])
            elif each.reweighted:
                density = reweighted_density.log_density(model, each, ordered)
            elif (averaged := reweighted_density.over_hidden(model, each, ordered)) is not None:
                density = averaged
        yield density, marginals


def joint_log_density(model: Model, encoded: Sequence[Encoded], targets: Sequence[Floats]) -> Floats:
    """In one pass."""
    ordered = [points[order_of(model, each, points)] for each, points in zip(encoded, targets, strict=True)]
    answers = model.conditionals(encoded, ordered)
    each = answers.log_density(np.concatenate(ordered)[:, col.POINT_VALUE])
    return np.bincount(answers.owner, each).astype(np.float64)


def sample(
    model: Model, encoded: Encoded, points: Floats, n: int, seed: int, latents: Floats | None = None
) -> Steps[Floats]:
    """Joint draws [n, points] in user units; a label is its position. `latents` [n, variables] fixes each draw's."""
    layout = model.layout
    context = encoded.context
    draws = np.empty((n, len(points)), order="F")
    given = {} if latents is None else {own: latents[:, own] for own in layout.latents}
    is_reweighted = latents is None and encoded.reweighted is not None
    if latents is None and stated.has_detour(model, encoded, points):
        hidden = np.concatenate([stated.before(model, encoded, points), stated.leading(model, encoded, points)])
        points = np.concatenate([points, points_of(layout, hidden, np.ones(len(hidden)))])
    var = points[:, col.POINT_VAR].astype(np.int64)
    # A latent asked for twice is drawn once; data asked for twice are two measurements.
    places: dict[int, int] = {}
    first = np.array([places.setdefault(own, j) if layout.is_latent[own] else j for j, own in enumerate(var.tolist())])
    wanted = np.flatnonzero((first == np.arange(len(var))) & np.isnan(context.beliefs.known[var]))
    # What the other shares fix, the network never learned to draw.
    fixed = layout.dependence.last_shares(var[wanted].tolist(), context.beliefs.known) if latents is None else []
    if fixed:
        wanted = wanted[~np.isin(var[wanted], fixed)]
    if len(wanted):
        wanted = wanted[order_of(model, encoded, points[wanted])]
        plan = draw_plan(model, encoded, points[wanted])
        rng = np.random.default_rng(seed)
        if is_reweighted:
            given = yield from _reweighted_values(model, encoded, var[wanted], n, rng)
        if given:
            plan = replace(plan, given=max(plan.given, int(np.isin(var[wanted], list(given)).sum())))
        noise = np.empty((n, len(wanted), 2))
        for rows in _blocks(n, len(wanted) + PRIOR_COST * max(plan.given - len(given), 0)):
            if rows.start:
                yield
            noise[rows] = rng.uniform(1e-12, 1 - 1e-12, noise[rows].shape)
            stated.give(model, context, plan, var[wanted], noise[rows], {own: given[own][rows] for own in given})
        z = noise[..., 0] if plan.given == len(wanted) else (yield from model.runner.draw(encoded.memory, plan, noise))
    for rows in _blocks(n, len(var)):
        if rows.start:
            yield
        block = context.beliefs.known[var, None].repeat(len(draws[rows]), 1).T
        if len(wanted):
            block[:, wanted] = np.where(z[rows] == NO_VALUE, NO_VALUE, plan.transform.to_user(z[rows]))
        if layout.dependence.shares and latents is None:
            values = np.tile(context.beliefs.known, (len(block), 1))
            values[:, var[wanted]] = block[:, wanted]
            layout.dependence.fill_shares(values, fixed, context.beliefs.known)
            block = np.where(layout.is_latent[var], values[:, var], block)
        draws[rows] = block[:, first[: draws.shape[1]]]
    if wider := backtests.widening(model, encoded, points):
        draws[:] = wider.inverse(draws)
    if latents is None:
        yield from _hold_within_fences(model, encoded, points[: draws.shape[1]], draws)
    return draws


def _hold_within_fences(model: Model, encoded: Encoded, points: Floats, draws: Floats) -> Steps[None]:
    """Those of the marginals, so that a prediction's moments are its draws'. Only columns that stray are asked for."""
    layout = model.layout
    var = points[:, col.POINT_VAR].astype(np.int64)
    # The parts of a multivariate prior keep to its constraints.
    may_stray = np.isnan(encoded.context.beliefs.known[var]) & ~layout.is_categorical[var]
    may_stray &= ~np.isin(var, layout.dependence.parts) if layout.dependence else True
    if len(draws) >= FEWEST_SCREENED:
        # These two lie in the bulk, and so their fences within the real ones.
        ranked = np.sort(draws[: 4 * FEWEST_SCREENED], 0)
        inner = ranked[[len(ranked) // 8, -1 - len(ranked) // 8]]
        with np.errstate(invalid="ignore"):
            low, high = fences_beyond(*inner)
        may_stray &= ~((low <= draws.min(0)) & (draws.max(0) <= high) & (high < NO_VALUE))
    if len(chosen := np.flatnonzero(may_stray)):
        answers = yield from stated.marginals(model, [encoded], [points[chosen]])
        for places, distributions in answers.numeric(np.arange(len(chosen))):
            own = draws[:, chosen[places]]
            draws[:, chosen[places]] = np.where(own == NO_VALUE, own, own.T.clip(*distributions.fences()).T)


def as_columns(layout: Layout, points: Floats, draws: Floats) -> Steps[list[NDArray[Any]]]:
    """For each query, its draws as labels, whole numbers or floats, and None for an outcome of NaN."""
    columns = []
    for var, column in zip(points[:, col.POINT_VAR].astype(np.int64), draws.T, strict=True):
        if labels := layout.variables[var].labels:
            columns.append(np.array([*labels, None], object)[np.minimum(column, len(labels)).astype(np.int64)])
        else:
            numbers = np.minimum(column, 2**62).astype(np.int64) if layout.is_count[var] else column
            columns.append(
                np.where(column == NO_VALUE, np.array(None), numbers) if layout.nan_is_outcome[var] else numbers
            )
        if len(column) > 1000 or not len(columns) % 64:
            yield
    return columns


def _blocks(rows: int, values_each: int) -> Iterator[slice]:
    step = max(1, STEP_VALUES // values_each)
    return (slice(start, start + step) for start in range(0, rows, step))


def _reweighted_values(
    model: Model, encoded: Encoded, var: Ints, n: int, rng: np.random.Generator
) -> Steps[dict[int, Floats]]:
    size = len(stated.stated_latents(model, encoded))
    parts = []
    for rows in _blocks(n, 2 * size):
        parts.append(stated.values(model, encoded, var, rng.uniform(1e-12, 1 - 1e-12, (len(range(n)[rows]), size + 3))))
        yield
    return {own: np.concatenate([part[own] for part in parts]) for own in parts[0]}


@lru_cache(maxsize=256)
def _scramble(count: int) -> Ints:
    # The legacy generator, because NumPy promises that its stream will never change.
    return np.random.RandomState(count).permutation(count)
