"""For a fixed study design: an ordinary task whose data are the rows, and whose latents are centres and spreads."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import msgspec
import numpy as np

from amortix.client.conditioned import get_card, store_context
from amortix.client.exchange import Exchange
from amortix.client.results import Draws
from amortix.populations.cohorts import Cohorts
from amortix.populations.estimates import Record, quantity_name, residuals_among
from amortix.populations.parameters import Z95, assay_priors, assay_scales
from amortix.populations.pool import at_times, exact_readouts
from amortix.populations.report import misfit
from amortix.populations.result import Population
from amortix.populations.rows import arm_of, describe, refuse, statistic_of
from amortix.populations.study import Options, Study
from amortix.populations.wire import Findings, Normal, Row
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.declarations import MOST_VARIABLES
from amortix.spec.errors import InvalidInput, PopulationFailed
from amortix.spec.variables import Variable, data, latent
from amortix.spec.wire import Notice, Prior, Token

# A latent's bounds are this many of its prior's SDs from the mean, where a Beta on them is close to that normal.
REACH = 3.0
TRIAL_STUDIES, CHECK_STUDIES = 500, 200
# A row this many SDs from the simulated studies' fails the fit, whatever the model's own check says.
HOPELESS_Z = 10.0


def population_task(simulator: Simulator, summaries: Any, /, **options: Unpack[Options]) -> Simulator:
    """Make a task of one study design, so that a model that is trained once answers every table of that design.

    Args:
        simulator: Of one patient. Training runs whole cohorts on it, so it should be fast.
        summaries: A table with the design's cohorts, readouts and statistics. Its values are not used.
        **options: As for `Client.population`, which must later be given the same. An unknown assay CV is allowed for
            but not reported. There are no `discrepancy` and no joint or shaped priors.

    Returns:
        A simulator whose data are the rows, and whose latents are the centres and spreads, within 3 prior SDs.

    Raises:
        InvalidInput: A row or an option is wrong, or rows and latents together number over 128.

    Example:
        client.train(amortix.population_task(bolus, summaries), name="bolus-study", minutes=5)
        population = client.population(bolus, new_summaries, model="bolus-study")
    """
    if not isinstance(simulator, Simulator):
        raise InvalidInput("give a function marked with @amortix.simulator(...)", "simulator")
    design = Design(Study(simulator, simulator.schema, summaries, options))
    latents = list(design.latents())
    rng = np.random.default_rng(0)
    if len(latents) + len(design.rows) > MOST_VARIABLES:
        cause = f"a model takes up to {MOST_VARIABLES} rows, centres and spreads in all; fit without a model"
        raise InvalidInput(cause, "summaries", "over_limit")
    trial = {each.variable.name: each.value(rng.uniform(-REACH, REACH, TRIAL_STUDIES)) for each in latents}
    logs = np.count_nonzero(design.printed(trial, rng) <= 0, axis=0) == 0

    def studies(rng: np.random.Generator, **given: Any) -> Floats:
        printed = design.printed(given, rng)
        return np.where(logs & (printed <= 0), np.nan, printed).T

    studies.__name__ = f"{simulator.name}_population"
    studies.__doc__ = f"The population of {simulator.name} from {len(design.rows)} summaries (design {design.key})."
    units = {v.name: v.unit for v in simulator.schema.data}
    rows = [
        data(f"row[{i}]", log=bool(log), unit=unit, description=_label(row))
        for i, (row, log) in enumerate(zip(design.rows, logs, strict=True))
        for unit in ["%" if statistic_of(row).is_relative else units[row.readout]]
    ]
    return Simulator(studies, [*(each.variable for each in latents), *rows], vectorized=True)


@dataclass(frozen=True)
class Latent:
    """`part` is 0 for a centre and 1 for a spread. The prior is on the log of the variable, or on a logit."""

    part: int
    parameter: int
    prior: Normal
    variable: Variable

    def value(self, sds: Any) -> Floats:
        scaled = self.prior.mean + self.prior.sd * np.asarray(sds)
        return np.asarray(np.exp(scaled) if self.variable.scale == "log" else scaled)


class Design:
    """The rows in an order of their own, so that a table's order does not matter.

    Without `assayed`, a readout has no assay noise unless that is asked for.
    """

    def __init__(self, study: Study, assayed: bool = True) -> None:
        if not isinstance(study.subject, Simulator):
            raise InvalidInput("the amortized route runs whole cohorts, so it needs the simulator, not a pool", "model")
        if study.question.discrepancy:
            raise InvalidInput("the amortized route has no discrepancy layer; fit without a model", "discrepancy")
        if study.question.joint_centres:
            raise InvalidInput("the amortized route takes no distributions or draws; fit without a model", "centres")
        self.variation = study.variation
        self.rows = sorted(study.question.rows, key=lambda r: (r.cohort, r.readout, r.time or 0, statistic_of(r)))
        timed = at_times(study.subject, {row.time for row in self.rows if row.time is not None})
        readouts = {row.readout for row in self.rows}
        exact = {name: values for name, values in exact_readouts(timed).items() if name in readouts}
        assay = dict(sorted(assay_priors(study.question, exact if assayed else {}).items()))
        scales = assay_scales(study.question, exact if assayed else {})
        self.noiseless = sorted(exact.keys() - assay.keys())
        self._cohorts = Cohorts(timed, self.variation, self.rows, assay, scales, study.question.plausible)
        # Rounded, so that machines whose logarithms differ in the last digit agree.
        plain = msgspec.json.Decoder(float_hook=lambda text: round(float(text), 9) + 0.0)
        stated = [timed.name, plain.decode(msgspec.json.encode(self.variation)), list(map(_label, self.rows))]
        if assay or study.question.plausible:
            stated.append(plain.decode(msgspec.json.encode([assay, study.question.plausible], order="sorted")))
        self.key = hashlib.sha256(msgspec.json.encode(stated)).hexdigest()[:12]

    def latents(self) -> Iterator[Latent]:
        for i, p in enumerate(self.variation.parameters):
            for part, prior in enumerate((p.centre, p.log_spread)):
                if prior and prior.sd:
                    log = bool(part) or p.scale == "log"
                    name = quantity_name(p.name, "spread" if part else "centre" if log else "centre_logit")
                    low, high = prior.mean - REACH * prior.sd, prior.mean + REACH * prior.sd
                    bounds = (math.exp(low), math.exp(high)) if log else (low, high)
                    yield Latent(part, i, prior, latent(name, bounds, log=log, unit=p.unit * (log and not part)))

    def populations(self, given: Mapping[str, Floats]) -> Floats:
        """Centres on their scales and spreads, [2, draws, parameters], from the latents' values."""
        latents = list(self.latents())
        known = [(p.centre.mean, math.exp(p.log_spread.mean) if p.log_spread else 0) for p in self.variation.parameters]
        both = np.array(known).T[:, None].repeat(len(given[latents[0].variable.name]), 1)
        for each in latents:
            values = given[each.variable.name]
            both[each.part, :, each.parameter] = values if each.part or each.variable.scale != "log" else np.log(values)
        return both

    def printed(self, given: Mapping[str, Floats], rng: np.random.Generator) -> Floats:
        centres, spreads = self.populations(given)
        return self._cohorts.printed(centres, spreads, rng)


def ask_model(study: Study) -> Exchange[tuple[Design, Draws]]:
    design = Design(study)
    card = yield from get_card(study.model)
    if f"(design {design.key})" not in card.description:
        design = Design(study, assayed=False)  # As earlier releases trained them.
    _check_card(card, design)
    tokens = [Token(f"row[{i}]", value=row.value) for i, row in enumerate(design.rows)]
    for each in design.latents():
        low, high = each.value([-Z95, Z95]).tolist()
        tokens.append(Token(each.variable.name, prior=Prior(interval=(low, high))))
    try:
        conditioned = yield from store_context(card, tokens, {})
    except InvalidInput as error:
        for i, row in enumerate(design.rows):
            if error.field == f"context[{i}].value":
                refuse([(row.row, f"the model was not trained for this value ({error.message})")])
        raise
    count = study.question.chains * study.question.draws
    return design, (yield from conditioned.sample(count, (), {}, study.question.seed))


def population_from(study: Study, design: Design, draws: Draws) -> Population:
    """The residuals are against studies that the simulator runs on some of the draws."""
    rng = np.random.default_rng(study.question.seed)
    centres, spreads = design.populations(draws)
    warnings = design.variation.judge_range(centres, spreads)
    printed = design.printed({name: values[:CHECK_STUDIES] for name, values in draws.items()}, rng)
    if np.isnan(printed).any(1).mean() > 0.5:
        raise PopulationFailed("the simulator fails in most studies of this population", code="outside_pool")
    residuals = sorted(residuals_among(printed[~np.isnan(printed).any(1)], design.rows), key=lambda r: r.row.row)
    warnings += [notice for notice in draws.warnings if notice.code != "poor_fit"]
    suspects = sorted(residuals, key=lambda residual: -abs(residual.z))
    if abs(suspects[0].z) > HOPELESS_Z:
        raise PopulationFailed(misfit(suspects), code="poor_fit")
    if not draws.fit.ok:
        warnings.append(Notice("poor_fit", f"Do not trust this answer: {misfit(suspects)}."))
    findings = Findings(
        residuals=residuals, fit=draws.fit, warnings=warnings, noiseless=design.noiseless, model=draws.model
    )
    record = Record(simulator=study.schema.name, variation=design.variation, findings=findings)
    return Population(record, {"centres": centres[None], "spreads": spreads[None]})


def _label(row: Row) -> str:
    facts = [f"n = {row.n}", *(f"{name} = {value}" for name, value in arm_of(row))]
    facts += [f"type {row.type}"] * (statistic_of(row).type != 7) + [f"patients {row.patients}"] * bool(row.patients)
    facts += [f"{row.shared} shared"] * (row.shared is not None)
    return f"{describe(row)} ({', '.join(facts)})"


def _check_card(card: Card, design: Design) -> None:
    """A model would answer a table of another design without a doubt, and wrongly."""
    if f"(design {design.key})" in card.description:
        return
    if "(design " not in card.description:
        raise InvalidInput(f"{card.reference} was not trained on an amortix.population_task", "model")
    trained = {v.description for v in card.variables if v.role == "data"}
    again = "train one for this table"
    refuse((r.row, f"{card.reference} has no {_label(r)}; {again}") for r in design.rows if _label(r) not in trained)
    if missing := trained - set(map(_label, design.rows)):
        raise InvalidInput(f"the table lacks {min(missing)}, which {card.reference} has; {again}", "summaries")
    cause = f"{card.reference} was trained for another simulator, or other centres, spreads, scales or correlations"
    raise InvalidInput(f"{cause}, or another assay_cv or plausible; give the options that its task had", "model")
