"""Whether the most probable population can be believed at all, before time is spent on sampling."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from amortix.populations.estimates import residuals_among
from amortix.populations.parameters import MANY_OUTSIDE
from amortix.populations.report import misfit, worst_rows
from amortix.populations.rows import describe
from amortix.populations.wire import Residual
from amortix.spec.arrays import Floats
from amortix.spec.errors import PopulationFailed
from amortix.spec.wire import Fit, Notice
from amortix_model.populations.likelihood import Frozen
from amortix_model.populations.modes import Mode
from amortix_model.populations.summary_statistics import FLOOR

POOR_FIT = 0.01
# A misfit this many times the one that a thousandth of resampled studies reach is no bad luck.
HOPELESS = 1.5
# An emulator whose error is more than this share of the patients' spread cannot tell that spread from its own.
COARSEST = 0.5
STRAY_Z = 5.0
# Shares of viable patients at which a fit warns, and at which it fails.
SOME_VIABLE, FEW_VIABLE = 0.2, 0.05


def residuals_of(frozen: Frozen, mode: Mode) -> list[Residual]:
    forward = frozen.forward
    # A row that is fitted for itself also allows for its rounding and the emulator's error.
    by_row, _ = frozen.by_row
    fitted = zip(forward.facts, (by_row.differences(mode.point) / by_row.sds).tolist(), strict=True)
    scores = {id(fact.row): z for fact, z in fitted if " CI " not in fact.row.statistic}
    plain = residuals_among(frozen.resampler.printed(frozen.patients), forward.rows)
    return [replace(each, z=scores.get(id(each.row), each.z)) for each in plain]


def judge_range(frozen: Frozen, point: Floats, residuals: list[Residual]) -> None:
    """A few wrong rows can drive a population out of its bounds, and then wider ones are no cure."""
    unknowns = frozen.forward.unknowns
    best = unknowns.expand(point[None])
    try:
        frozen.forward.variation.judge_range(best["centres"], best["spreads"], unknowns.minor)
    except PopulationFailed as error:
        if not (strays := sorted((r for r in residuals if abs(r.z) > STRAY_Z), key=lambda r: -abs(r.z))):
            raise
        raise PopulationFailed(f"{error.message}. Even so, {worst_rows(strays)}", code=error.code) from None


def judge_fit(frozen: Frozen, mode: Mode, residuals: list[Residual], layer: bool) -> tuple[Fit, list[Notice]]:
    """The whole misfit and the worst row's, against those of resampled studies that are fitted in the same way."""
    whitening = frozen.likelihood.whitening
    jacobian = mode.jacobian
    differences = frozen.differences()
    truths = np.random.default_rng(0).standard_normal((len(differences), len(mode.point)))
    at_prior = differences @ whitening.T - truths @ jacobian.T
    found = -np.linalg.solve(mode.information, jacobian.T @ at_prior.T).T
    left = np.vstack([whitening @ frozen.likelihood.differences(mode.point), at_prior + found @ jacobian.T])
    whole = (left**2).sum(1) + (np.vstack([mode.point, found]) ** 2).sum(1)
    # Each row against all the others, which shows a slip that its own spread would hide.
    worst = ((left @ whitening) ** 2 / (whitening**2).sum(0)).max(1)
    p_value = min(1.0, *(2 * float((scores >= scores[0]).mean()) for scores in (whole, worst)))
    by_row, _ = frozen.by_row
    alone = (by_row.residuals(mode.point) @ by_row.whitening) ** 2 / (by_row.whitening**2).sum(0)
    of_row = {id(residual.row): residual for residual in residuals}
    suspects = dict.fromkeys(id(frozen.forward.facts[i].row) for i in np.argsort(-alone))
    message = misfit([of_row[each] for each in suspects], layer)
    if whole[0] > HOPELESS * np.quantile(whole[1:], 0.999):
        # Far beyond the bounds the mode may never settle, and swing back inside from where the studies were resampled.
        judge_range(frozen, frozen.point, residuals)
        raise PopulationFailed(message, code="poor_fit")
    fit = Fit(p_value >= POOR_FIT, p_value)
    return fit, [] if fit.ok else [Notice("poor_fit", f"Do not trust this answer: {message}.")]


def judge_viability(frozen: Frozen) -> tuple[float, list[Notice]]:
    share = frozen.patients.viable
    message = (
        f"only {share:.0%} of this population's patients are viable, so its centres and spreads say little of them"
    )
    cure = "check the table's units, or make the simulator work for more"
    if share < FEW_VIABLE:
        raise PopulationFailed(f"{message}; {cure}", code="few_viable")
    return share, [Notice("few_viable", f"O{message[1:]}; {cure}.")] * (share < SOME_VIABLE)


def judge_emulator(frozen: Frozen) -> list[Notice]:
    forward = frozen.forward
    notices = []
    if (np.abs(frozen.patients.inputs[len(forward.emulator.selected) :]) > 1.9).mean(1).max(initial=0) > MANY_OUTSIDE:
        cause = "the minor parameters together take these patients beyond all that was simulated"
        raise PopulationFailed(f"{cause}; centre their bounds on their priors", code="outside_pool")
    too_low = (frozen.values <= FLOOR).mean(1) > 0.01
    for cell in forward.cells:
        if cell.statistic.needs_positive and too_low[cell.series]:
            cause = (
                f"row {cell.row.row} ({describe(cell.row)}) needs values above 0, and some of these patients' are not"
            )
            raise PopulationFailed(f"{cause}, as far as the emulator can tell; delete it", code="coarse_emulator")

    cure = "give more simulations and emulator steps, or narrower bounds"
    if (coarsest := frozen.coarseness.max()) > COARSEST:
        name, time = forward.pool.outputs[forward.output[frozen.coarseness.argmax()]]
        raise PopulationFailed(
            f"the emulator's error in {name}{'' if time is None else f' at {time:g}'} is {coarsest:.0%} of its spread "
            f"between patients; {cure}. A noisy simulator needs a pool from amortix.sobol_pool",
            code="coarse_emulator",
        )
    if (count := int((frozen.by_row[1] > 0.5).sum())) > 0:
        share = f"{count} of the {len(forward.rows)} rows"
        notices.append(Notice("coarse_emulator", f"The emulator limits the precision of {share}; {cure}."))
    return notices
