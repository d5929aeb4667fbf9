"""What `amortix fit` is told on its command line: values, priors, rows, bounds and places to predict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from amortix import Card, Covariate, InvalidInput, Posterior, Prior, Variable
from amortix.client.priors import as_prior
from amortix.client.results.observed import Observed
from amortix.spec.arrays import Floats
from amortix.spec.declarations import covariates_of
from amortix.spec.distributions import MULTIVARIATE
from amortix.spec.errors import named
from amortix.spec.rows import places_array
from amortix.spec.wire import Token, Value
from amortix.table_file import Table
from amortix.table_tokens import Observations, label_of
from amortix.tables.cells import is_value, number_readings, shown
from amortix.tables.clock import Clock
from amortix.tables.layout import name_key
from amortix_service.cli import fit_priors, values

MOST_PLACES = 1000
# Unless told where, an output that the file lacks is estimated at up to so many of the observed days.
ESTIMATED_PLACES = 28


def stated(card: Card, known: Sequence[str], priors: Sequence[str], **reading: Any) -> list[Token]:
    """`reading` has the options for a prior's file."""
    tokens = []
    for text in known:
        variable, value = _assignment(card, text, "--set")
        given = (
            (label_of(variable, value) or value) if variable.labels else values.number(value, f"--set {variable.name}")
        )
        tokens.append(Token(variable.name, value=given))
    for text in priors:
        tokens += _prior_tokens(card, text.strip(), reading)
    names = [name for token in tokens for name in token.names]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput("this is given twice; use one --set or one --prior", twice)
    return tokens


def rows_where(table: Table, conditions: Sequence[str]) -> Table:
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise values.unreadable(condition, "COLUMN=VALUE", "--where")
        column = table.column(name)
        number = number_readings(value.strip()).get("point")
        texts = column.texts()
        for i, text in enumerate(texts):
            # A group is often named on its first row alone, and the other rows would be lost.
            if text is None and any(is_value(other.cells[i]) for other in table.columns):
                raise column.refusal(i, "does not say whether --where takes its row; fill it")
        chosen = [
            i
            for i, text in enumerate(texts)
            if (text or "").casefold() == value.strip().casefold()
            or (number is not None and set(number_readings(column.cells[i]).values()) == {number})
        ]
        if not chosen:
            present = ", ".join(shown(text or "") for text in list(dict.fromkeys(texts))[:12])
            raise table.refusal(f"no row has {shown(value)} in {shown(column.name)}, which holds {present}")
        table = table.select(chosen)
    return table


def domain(card: Card, found: Observations, bounds: Sequence[str], goal: str | None) -> dict[str, Any]:
    """For a model that searches the user's own bounds."""
    if not card.takes_domain:
        if bounds or goal:
            raise InvalidInput(
                f"{card.name} takes neither; they are for a model that searches your own bounds", "--bounds and --goal"
            )
        return {}
    if len(bounds) != len(found.x):
        columns = ", ".join(shown(column.name) for column in found.x.values())
        raise InvalidInput(f"give --bounds LOW..HIGH once for each input, in this order: {columns}", card.name)
    clocks = [found.clocks.get(name) for name in found.x]
    return {
        "bounds": [values.span(text, "--bounds", clock) for text, clock in zip(bounds, clocks, strict=True)],
        "goal": goal or "minimize",
    }


def places(posterior: Posterior, found: Observations, steps: int, at: Sequence[str]) -> dict[str, Floats | None]:
    """By data variable, the places [points, inputs] to predict, or None for one that has no covariates."""
    data = [Observed.of(v, posterior.tokens) for v in posterior.card.variables if v.name in found.y]
    if at and not found.x:
        raise InvalidInput("these observations have no places; --forecast 1 predicts the next one", "--at")
    if steps and found.x and posterior.card.takes_table:
        raise InvalidInput(f"trials have no next step; give their {','.join(found.x)} with --at", "--forecast")
    if steps and len(found.x) > 1:
        raise InvalidInput("several inputs have no next step; say where, as in --at 1.5,20", "--forecast")
    clocks = [found.clocks.get(name) for name in found.x]
    covariates = covariates_of(posterior.card.variables)
    chosen = [place for text in at for place in _places(text, clocks, covariates)]
    if len(chosen) > MOST_PLACES:
        raise InvalidInput(f"ask for at most {MOST_PLACES} places", "--at")
    wanted: dict[str, Floats | None] = {}
    if days := sorted({x for seen in data if seen.has_calendar for x in seen.x[:, 0]}):
        some = [(day,) for day in days[:: -math.ceil(len(days) / ESTIMATED_PLACES)][::-1]]
        lacking = [v.name for v in posterior.card.variables if v.covariates and v.name not in found.y]
        wanted |= dict.fromkeys(lacking, places_array(list(dict.fromkeys(chosen or some))))
    for seen in data:
        following = seen.following(steps).tolist() if steps and seen.inputs == 1 else []
        if following and clocks and clocks[0] and not covariates[0].values:
            following = clocks[0].following_months(seen.x[:, 0], steps) or following
        if not seen.variable.covariates:
            wanted |= {seen.variable.name: None} if steps else {}
        elif len(following) < steps:
            cause = "is the spacing unknown" if not seen.variable.covariates[0].values else "has the model too few"
            raise InvalidInput(f"past the last {seen.variable.name} {cause}; say where with --at", "--forecast")
        elif following or chosen:
            wanted[seen.variable.name] = places_array(list(dict.fromkeys([*((x,) for x in following), *chosen])))
    return wanted


def _assignment(card: Card, text: str, option: str) -> tuple[Variable, str]:
    name, equals, value = text.partition("=")
    options = [v for v in card.variables if v.role == "latent" or (v.role == "setting" and option == "--set")]
    exact = [v for v in options if v.name == name.strip()]
    matches = exact or [v for v in options if name_key(v.name) == name_key(name)]
    if not equals or len(matches) != 1:
        advice = f"write NAME=... with one of {', '.join(v.name for v in options)}" if options else "leave it out"
        raise InvalidInput(f"{shown(text)} does not work for {card.name}; {advice}", option)
    return matches[0], value.strip()


def _prior_tokens(card: Card, text: str, reading: dict[str, Any]) -> list[Token]:
    left, equals, value = text.partition("=")
    if not equals and fit_priors.is_file(text):
        left, value = "", text
    names = [name.strip() for name in left.split(",")] if left or equals or not value else []
    parts = [v.name for name in names for v in card.named.get(name, ())]
    parts = parts if all(name in card.named for name in names) else names
    variables = [_assignment(card, f"{name}{equals}{value}", "--prior")[0] for name in parts]
    field = f"--prior {left}".strip()
    if fit_priors.is_file(value := value.strip()):
        names, prior = fit_priors.of_file(card, variables, value, reading)
        return [Token(prior=prior, vars=names)]
    if not variables[0].labels and (family := fit_priors.of_call(value, field)):
        with named(field):
            prior = as_prior(family)
        if prior.family in MULTIVARIATE:
            return [Token(prior=prior, vars=[v.name for v in variables])]
        return [Token(v.name, prior=prior) for v in variables]
    return [Token(v.name, prior=_prior(v, value)) for v in variables]


def _prior(variable: Variable, text: str) -> Prior:
    field = f"--prior {variable.name}"
    if variable.labels:
        pairs = [part.rpartition(":") for part in text.split(",")]
        probs = {
            label_of(variable, label.strip()) or label: values.number(weight, field)
            for label, _, weight in pairs
            if label
        }
        if len(probs) < len(pairs):
            example = ",".join(f"{label}:1" for label in variable.labels[:2])
            raise InvalidInput(f"{shown(text)} does not work; give each label one weight, as in {example}", field)
        return Prior(probs=probs)
    forms = "MEAN+-SD, a 95% interval as LOW..HIGH, a family as in t(3,0,1), or a CSV file"
    return values.prior(text, field, forms)


def _places(text: str, clocks: Sequence[Clock | None], covariates: Sequence[Covariate]) -> list[tuple[Value, ...]]:
    if len(clocks) == 1 and not covariates[0].labels and ".." in text:
        ends, colon, size = text.partition(":")
        first, last = values.span(ends, "--at", clocks[0])
        step = values.number(size, "--at") if colon else 1.0
        if step <= 0 or not 0 <= (last - first) / step < MOST_PLACES:
            raise InvalidInput(f"{shown(text)} must go upwards, in fewer than {MOST_PLACES} steps", "--at")
        return [(float(f"{first + step * i:.14g}"),) for i in range(math.floor((last - first) / step + 1e-9) + 1)]
    if len(parts := text.split(",")) != len(clocks):
        names = ",".join(c.name for c in covariates[: len(clocks)])
        repeated = " ".join(f"--at {part.strip()[:40]}" for part in parts[:2])
        advice = f"repeat --at for each place, as in {repeated}"
        if len(clocks) > 1:
            advice = f"give {names}, with commas between, and repeat --at for each place"
        raise InvalidInput(f"{shown(text)} does not work; {advice}", "--at")
    given = zip(map(str.strip, parts), clocks, covariates, strict=False)
    return [
        tuple(
            (label_of(c, part) or part) if c.labels else values.number(part, "--at", clock) for part, clock, c in given
        )
    ]
