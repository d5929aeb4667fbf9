"""Where a group's posterior cannot be trusted, and for whom."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from amortix.spec.declarations import some_of
from amortix.spec.errors import PoolingFailed
from amortix.spec.wire import Fit, Notice
from amortix_model.encoding.layout import Floats
from amortix_model.groups.population import Normals, Population
from amortix_model.groups.sampler import Weighted
from amortix_model.inference.fit import ALARM_LEVEL
from amortix_model.inference.notices import PILE

# The fit check takes a person for a draw from the declared prior, so off its middle this share of a group may fail.
FAILING_SHARE = 0.05
# So much of a group may lie beyond FAR_SCORE of a declared prior, and PILE of one person beyond FARTHEST_SCORE.
RARE_SHARE = 0.05
FARTHEST_SCORE = 4.0
# The chance that people who agree are said not to.
DISAGREEMENT_LEVEL = 0.001
# In nats for each person and shared value: less than this may be the network's own error.
TOLERATED_LOSS = 0.25
WORST_MISFIT = 0.25
WORST_MOVE = 0.3
FEWEST_EFFECTIVE = 200
# A mean or an SD beyond this score of its prior is about to meet the end of its table.
LAST_SCORE = 5.0
LOST_MASS = 0.05
# In a person's own SDs. A good network's bias is a third of this.
NARROWEST = 0.1
NOT_STRICT = "with strict=False they are pooled all the same"


class Finding(NamedTuple):
    """Of one person, where the group puts them."""

    rare: Floats  # for each latent, the share of draws beyond FAR_SCORE
    farthest: Floats
    loss: float  # of log likelihood, against their own posterior
    spread: float  # the variance of the log likelihood under their own posterior
    misfit: float
    precision: Floats  # of their own posterior, for each latent


def of_fits(fits: Mapping[str, Fit], strict: bool) -> tuple[Fit, list[Notice]]:
    """One person in a hundred fails the fit check by chance, so the group fails for a worse or a commoner misfit."""
    failed = sorted((name for name, fit in fits.items() if not fit.ok), key=lambda name: fits[name].p_value)
    least = min(fit.p_value for fit in fits.values())
    commoner = special.bdtrc(len(failed) - 1, len(fits), FAILING_SHARE)
    p_value = float(min(1, len(fits) * least, commoner))
    fit = Fit(p_value >= ALARM_LEVEL, p_value)
    message = f"the fit check failed for {some_of(failed, len(fits))}, down to p = {least:.1g}"
    if fit.ok:
        return fit, [Notice("chance_misfit", f"{message}, which among so many may be chance")] if failed else []
    advice = "the model and its declared priors are unlikely to produce those data, so leave them out or mend it"
    return fit, [_objection("poor_fit", f"{message}; {advice}", strict)]


def of_people(population: Population, findings: Mapping[str, Finding], strict: bool) -> list[Notice]:
    names = np.array(list(findings), object)
    rare, farthest, loss, spread, misfit, _ = map(np.array, zip(*findings.values(), strict=True))
    for j, pooled in enumerate(population.pooled):
        if rare[:, j].mean() > RARE_SHARE or farthest[:, j].max() > PILE:
            whom = some_of(names[np.argsort(-rare[:, j])][: (rare[:, j] > RARE_SHARE).sum()], len(names))
            raise PoolingFailed(
                f"the group takes {pooled.variable.name} far into the tails of its declared prior, "
                f"{pooled.variable.prior}, for {whom}; the model saw few simulations there, so train it on a prior "
                "that covers the group, or narrow the priors in Across",
                code="outside_training",
            )
    notices = _disagreement(population, names, loss, spread, strict)
    if misfit.max() > WORST_MISFIT:
        raise PoolingFailed(
            f"the likelihood is too irregular to pool for {some_of(names[misfit > WORST_MISFIT], len(names))}; "
            "pool fewer latents, or choose ones that the data tell apart"
        )
    return notices


def of_group(population: Population, drawn: Weighted, moved: float) -> None:
    weights = drawn.weights
    for name, scores in zip(population.unknown, drawn.scores, strict=True):
        if weights @ (np.abs(scores) > LAST_SCORE) > PILE:
            raise PoolingFailed(f"the data put {name} where its prior has next to no mass; widen that prior")
    if drawn.ess < FEWEST_EFFECTIVE or moved > WORST_MOVE:
        cause = "it still moved when the people's likelihoods were last refitted"
        if drawn.ess < FEWEST_EFFECTIVE:
            cause = f"only {drawn.ess:.0f} of {len(weights)} draws were effective"
        raise PoolingFailed(f"the group's posterior was not found: {cause}; pool fewer latents, or narrow their priors")


def of_bias(population: Population, normals: Normals, findings: Iterable[Finding], strict: bool) -> list[Notice]:
    """One network reads all the people, so its error stays while the interval of a mean narrows."""
    notices = []
    precisions = [finding.precision for finding in findings]
    # What a mean is sharper than all the people together, it owes to its prior.
    narrowed = np.maximum(normals.mean.std(1) * np.sqrt(np.mean(precisions, 0)), len(precisions) ** -0.5)
    for pooled, width in zip(population.pooled, narrowed, strict=True):
        if not isinstance(pooled.across.mean, float) and width < NARROWEST:
            message = (
                f"the group's mean of {pooled.variable.name} is {1 / width:.0f} times as sharp as a person's value, "
                "and any bias of the network is magnified as much, so its interval cannot be trusted; "
                "state the simulator's likelihood, or pool fewer people"
            )
            notices.append(_objection("magnified_bias", message, strict))
    return notices


def of_cuts(population: Population, normals: Normals) -> list[Notice]:
    notices = []
    for pooled, share in zip(population.pooled, -np.expm1(normals.log_kept()).mean(1), strict=True):
        if share > LOST_MASS:
            message = f"the bounds of {pooled.variable.name} cut {share:.0%} off the group's normal distribution"
            notices.append(Notice("group_cut", f"{message}; its mean and SD are those before the cut"))
    return notices


def _disagreement(
    population: Population, names: np.ndarray, loss: Floats, spread: Floats, strict: bool
) -> list[Notice]:
    """Twice a person's loss is about chi-squared less its mean, as in Cochran's Q. Heavy tails allow more."""
    size = len(population.pooled)
    spread = np.maximum(spread, size / 2)
    allowed = (special.chdtri(size, DISAGREEMENT_LEVEL / len(names)) - size) * np.sqrt(spread / (2 * size))
    shared = [pooled.variable.name for pooled in population.pooled if pooled.is_shared]
    freedom = 2 * spread.sum() * max(len(shared), 1) / size
    by_chance = (special.chdtri(freedom, DISAGREEMENT_LEVEL) - freedom) / 2
    apart = (loss > allowed).sum()
    if not apart and loss.sum() < max(by_chance, TOLERATED_LOSS * len(names) * max(len(shared), 1)):
        return []
    whom = some_of(names[np.argsort(-loss)][: apart or 3], len(names))
    if shared:
        message = f"the data sets disagree on one value of {' and '.join(shared)}, most of all {whom}; give sd a prior"
    else:
        message = (
            f"the group's distribution is too narrow or too far off for {whom}; widen its priors or leave them out"
        )
    return [_objection("people_disagree", message, strict)]


def _objection(code: str, message: str, strict: bool) -> Notice:
    if strict:
        # The code of a warning about one data set is not that of an error.
        raise PoolingFailed(f"{message} ({NOT_STRICT})", code="people_misfit" if code == "poor_fit" else code)
    return Notice(code, message)
