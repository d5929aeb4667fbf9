"""How each parameter varies between patients, and what is believed of that beforehand."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from amortix.populations.rows import statistic_of
from amortix.populations.wire import LAST_SCORE, Normal, Question, Scale
from amortix.schema import Schema
from amortix.spec.arrays import Floats
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput, PopulationFailed
from amortix.spec.scores import special
from amortix.spec.variables import Bounds, Variable
from amortix.spec.wire import Notice, Prior
from amortix.tables.cells import shown

Z95 = NormalDist().inv_cdf(0.975)
# The share of patients beyond a parameter's bounds at which a fit warns, and at which it fails.
SOME_OUTSIDE, MANY_OUTSIDE = 0.01, 0.05
# The log of an assay's CV where nothing is said of it: 15%, and nine times in ten from 3% to 78%.
UNKNOWN_CV = Normal(math.log(0.15), 1.0)


class Parameter(Struct, frozen=True, kw_only=True):
    """On its scale, a patient's value is normal, with the mean `centre` and the SD exp(`log_spread`).

    Without a `log_spread`, all patients have the same value.
    """

    name: str
    unit: str = ""
    bounds: Bounds
    scale: Scale
    centre: Normal
    log_spread: Normal | None = None

    @property
    def limits(self) -> Bounds:
        """Of the logit."""
        return (0.0, 1.0) if self.bounds[0] >= 0 and self.bounds[1] <= 1 else self.bounds

    def to_scale(self, values: Floats | Sequence[float] | float) -> Floats:
        low, high = self.limits
        given = np.asarray(values, np.float64)
        with np.errstate(all="ignore"):
            return np.asarray(np.log(given if self.scale == "log" else (given - low) / (high - given)))

    def from_scale(self, values: Floats | float) -> Floats:
        low, high = self.limits
        return np.asarray(np.exp(values) if self.scale == "log" else low + (high - low) * (1 + np.tanh(values / 2)) / 2)

    def share_outside(self, centres: Floats, spreads: Floats) -> float:
        """On average over these populations."""
        below, above = (self.to_scale(self.bounds)[:, None] - centres) / np.maximum(spreads, 1e-12)
        return float(np.mean(special().ndtr(below) + special().ndtr(-above)))


class Variation(Struct, frozen=True):
    """All of a simulator's latents, in its order, and the correlation between patients' values on their scales."""

    parameters: list[Parameter]
    correlation: list[list[float]]

    @property
    def factor(self) -> Floats:
        return np.asarray(np.linalg.cholesky(np.array(self.correlation)), np.float64)

    def patients(self, centres: Floats, spreads: Floats, normals: Floats) -> Floats:
        """In the user's units. Parameters are on the last axis of each array, and centres on their scales."""
        scaled = centres + spreads * (normals @ self.factor.T)
        return np.stack([p.from_scale(scaled[..., i]) for i, p in enumerate(self.parameters)], -1)

    def judge_range(self, centres: Floats, spreads: Floats, minor: Collection[str] = ()) -> list[Notice]:
        """Nothing is known of the simulator beyond its bounds. The arrays are [draws, parameters].

        `minor` parameters do little within theirs, so they only get a warning.
        """
        notices = []
        strays = []
        for parameter, centre, spread in zip(self.parameters, centres.T, spreads.T, strict=True):
            typical = parameter.share_outside(np.median(centre), np.median(spread))
            possible = parameter.share_outside(centre, spread)
            low, high = parameter.bounds
            message = (
                f"about {max(typical, possible):.0%} of the patients have {parameter.name} outside {low:g} to "
                f"{high:g}, where nothing was simulated; widen its bounds, or check the table's units"
            )
            if parameter.name in minor:
                strays += [parameter.name] * (typical > MANY_OUTSIDE)
            elif typical > MANY_OUTSIDE:
                raise PopulationFailed(message, code="outside_pool")
            elif typical > SOME_OUTSIDE or possible > MANY_OUTSIDE:
                notices.append(Notice("at_bound", f"{message[0].upper()}{message[1:]}."))
        cause = f"The priors put over {MANY_OUTSIDE:.0%} of the patients outside the bounds of {', '.join(strays[:12])}"
        more = f" and {len(strays) - 12} more" * (len(strays) > 12)
        return notices + [Notice("at_bound", f"{cause}{more}, which were taken to do as little there.")] * bool(strays)


def variation_of(schema: Schema, question: Question) -> Variation:
    latents = [v for v in schema.parameters if v.role == "latent"]
    names = [v.name for v in latents]
    if not latents:
        raise InvalidInput("a population needs a latent, which varies between patients", "variables")
    joint = [name for prior in question.joint_centres for name in prior.names]
    named = {"centres": [*question.centres, *joint], "spreads": [*question.spreads], "scales": [*question.scales]}
    named["correlations"] = [name for entry in question.correlations for name in entry[:2]]
    for field, given in named.items():
        for name in given:
            if name not in names:
                cause = f"the pool never varied {shown(name)} between patients; its latents are {listed(names)}"
                raise InvalidInput(cause, field, "not_varied")
    if twice := [name for name in joint if named["centres"].count(name) > 1]:
        raise InvalidInput(f"{twice[0]} has two priors; keep one", "centres")
    centre_correlation(names, question)
    parameters = [_parameter(latent, question) for latent in latents]
    if not question.discrepancy and not any(
        prior and prior.sd for p in parameters for prior in (p.centre, p.log_spread)
    ):
        raise InvalidInput("every centre and spread is known, so there is nothing to infer", "centres")
    return Variation(parameters, _correlation(names, question.correlations, "correlations"))


def centre_correlation(names: Sequence[str], question: Question) -> Floats:
    """Between the normal scores of the centres' priors."""
    pairs = []
    for prior in question.joint_centres:
        if {len(prior.quantiles), len(prior.correlation), *map(len, prior.correlation)} != {len(prior.names)}:
            raise InvalidInput("give quantiles and a line of correlations for each name", "joint_centres")
        lines = zip(prior.names, prior.correlation, strict=True)
        pairs += [(first, *each) for first, line in lines for each in zip(prior.names, line, strict=True)]
    return np.array(_correlation(names, pairs, "centres"))


def centre_quantiles(parameter: Parameter, question: Question) -> Floats | None:
    """On its scale, if its prior is among the joint ones."""
    for prior in question.joint_centres:
        if parameter.name in prior.names:
            quantiles = parameter.to_scale(prior.quantiles[prior.names.index(parameter.name)])
            if not (np.isfinite(quantiles).all() and (np.diff(quantiles) > 0).all()):
                raise InvalidInput(f"its quantiles must rise, and lie {_domain(parameter)}", parameter.name)
            return quantiles
    return None


def assay_priors(question: Question, exact: Collection[str]) -> dict[str, Normal]:
    """Of log CVs, for the table's readouts that get assay noise. Those in `exact` do unless the question says no."""
    found = {}
    for name in dict.fromkeys(row.readout for row in question.rows):
        if (given := question.assay_cv.get(name, "unknown" if name in exact else 0)) == "unknown":
            found[name] = UNKNOWN_CV
        elif prior := _log_belief(given, f"assay_cv[{name}]"):
            if prior.mean > 0:
                raise InvalidInput("a CV is a share up to 1, such as 0.15 for 15%", f"assay_cv[{name}]")
            found[name] = prior
    return found


def assay_scales(question: Question, exact: Mapping[str, Floats]) -> dict[str, float]:
    """A CV means nothing for a readout that can be negative. Its unknown noise is added, with an SD of CV x scale.

    `exact` has readouts' [simulations, times] across all bounds, where default priors put about three spreads in an SD.
    """
    positive = {row.readout for row in question.rows if statistic_of(row).needs_positive}
    return {
        name: float(np.mean(np.diff(np.quantile(values, special().ndtr([-1, 1]), axis=0), axis=0)) / 2 or values.std())
        for name, values in exact.items()
        if name not in positive and question.assay_cv.get(name, "unknown") == "unknown"
        if values.min() < -1e-6 * np.abs(values).max()  # By more than a solver's error.
    }


def _parameter(latent: Variable, question: Question) -> Parameter:
    name = latent.name
    if latent.prior:
        cause = "a population sets how its latents vary, and its emulator needs their ranges"
        raise InvalidInput(f"{cause}; declare this one with bounds in place of its prior", name)
    if latent.type != "continuous" or latent.bounds is None:
        raise InvalidInput("only a continuous latent has a centre and a spread; make this one a setting", name)
    low, high = latent.bounds
    scale = question.scales.get(name, "log" if latent.scale == "log" or (low > 0 and high > 1) else "logit")
    if scale == "log" and low <= 0:
        raise InvalidInput(f"a log scale needs bounds above 0, and {name} starts at {low:g}", "scales")
    blank = Parameter(name=name, bounds=latent.bounds, scale=scale, centre=Normal(0, 0))
    # A bound that is one of the logit's own limits lies infinitely far away.
    near = low + (high - low) * np.array([0.01, 0.99])
    ends = blank.to_scale(latent.bounds)
    start, end = np.where(np.isfinite(ends), ends, blank.to_scale(near)).tolist()
    centre = Normal((start + end) / 2, (end - start) / 6)
    spread: Normal | None = Normal(math.log(min((end - start) / 12, 0.5)), 0.7)
    if (quantiles := centre_quantiles(blank, question)) is not None:
        levels = special().ndtri((np.arange(1000) + 0.5) / 1000)
        draws = np.interp(levels, np.linspace(-LAST_SCORE, LAST_SCORE, len(quantiles)), quantiles)
        centre = Normal(float(draws.mean()), float(draws.std()))
    elif name in question.centres:
        centre = _belief(question.centres[name], blank, f"centres[{name}]")
    if not low <= float(blank.from_scale(centre.mean)) * (1 + math.copysign(1e-12, low)) or centre.mean > ends[1]:
        raise InvalidInput(f"this lies outside the bounds, {low:g} to {high:g}", f"centres[{name}]")
    if (given := question.spreads.get(name)) is not None:
        spread = _log_belief(given, f"spreads[{name}]")
        if spread and spread.mean > math.log(end - start):
            cause = f"a spread is an SD on the {scale} scale, such as 0.3 for about 30%; this one exceeds the bounds"
            raise InvalidInput(cause, f"spreads[{name}]")
    return Parameter(name=name, unit=latent.unit, bounds=latent.bounds, scale=scale, centre=centre, log_spread=spread)


def _log_belief(given: float | Prior | str, field: str) -> Normal | None:
    """Of what is positive, or else known to be 0."""
    assert not isinstance(given, str)
    positive = Parameter(name=field, bounds=(0, math.inf), scale="log", centre=Normal(0, 0))
    return None if given in (0, Prior(0, 0)) else _belief(given, positive, field)


def _domain(parameter: Parameter) -> str:
    return "above 0" if parameter.scale == "log" else "between {:g} and {:g}".format(*parameter.limits)


def _belief(given: float | Prior, parameter: Parameter, field: str) -> Normal:
    prior = given if isinstance(given, Prior) else Prior(given, 0.0)
    mean = sd = math.nan
    if prior.interval and (prior.mean, prior.sd, prior.probs) == (None, None, None):
        low, high = parameter.to_scale(prior.interval).tolist()
        mean, sd = (low + high) / 2, (high - low) / (2 * Z95) or math.nan
    elif prior.mean is not None and prior.sd is not None and (prior.interval, prior.probs) == (None, None):
        mean = float(parameter.to_scale(prior.mean))
        low, high = parameter.limits
        if math.isfinite(mean) and prior.sd >= 0 and parameter.scale == "log":
            sd = math.sqrt(2 * math.log(math.hypot(1, prior.sd / prior.mean)))
            mean -= sd**2 / 2
        elif math.isfinite(mean):
            sd = prior.sd * (1 / (prior.mean - low) + 1 / (high - prior.mean))
    if not (math.isfinite(mean) and 0 <= sd < 10):
        where = _domain(parameter)
        raise InvalidInput(f"give a number, a mean and an sd, or a 95% interval from low to high, {where}", field)
    return Normal(mean, sd)


def _correlation(names: Sequence[str], pairs: Sequence[tuple[str, str, float]], field: str) -> list[list[float]]:
    places = {name: i for i, name in enumerate(names)}
    matrix = np.where(np.eye(len(names)), 1.0, np.nan)
    for first, second, value in pairs:
        i, j = places[first], places[second]
        if not abs(value) <= 1 or abs(matrix[i, j] - value) > 1e-9:
            cause = f"{value:g} for {first} and {second} does not work; a correlation lies between -1 and 1"
            raise InvalidInput(f"{cause}, is the same both ways, and is 1 for a parameter with itself", field)
        matrix[i, j] = matrix[j, i] = value
    matrix = np.nan_to_num(matrix)
    if np.linalg.eigvalsh(matrix)[0] < 1e-6:
        raise InvalidInput("nothing can have all these correlations at once; weaken them", field)
    return [list(line) for line in matrix.tolist()]
