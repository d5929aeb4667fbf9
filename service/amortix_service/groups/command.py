"""`amortix fit --by COLUMN`: each person in a file, and their group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from amortix import Across, Card, InvalidInput, Model, PoolingFailed
from amortix.client.results.plots import blank_figure
from amortix.client.tokens import find_variables
from amortix.groups.wire import usual_across
from amortix.spec.distributions import LARGEST_SHAPE
from amortix.spec.wire import Token
from amortix.table_file import Table
from amortix.table_tokens import people as people_in
from amortix_service.cli import fit_answer, fit_output
from amortix_service.cli.outputs import indented_json, save_columns
from amortix_service.cli.values import PLUS_MINUS, plain_number, unreadable


def fit_by(
    model: Model,
    table: Table,
    stated: Sequence[Token],
    by: str,
    choices: Mapping[str, Any],
    across: Sequence[str],
    strict: bool,
    *,
    level: float,
    n: int,
    seed: int,
    as_json: bool,
    draws: Path | None,
    plot: Path | None,
) -> None:
    given = [token.var for token in stated]
    pooled = _across(model.card, across, given)
    if not pooled and (draws or plot):
        raise InvalidInput("these are of a group, and nothing is pooled", "--draws and --plot")
    people = people_in(model.card, table, by, given=given, **choices)
    data_sets = {name: [*found.tokens, *stated] for name, found in people.items()}
    posteriors = model.condition_many(data_sets, level=level, errors="skip", progress=not as_json)
    for name in posteriors.errors:
        fit_answer.condition(model, people[str(name)], stated, {})  # Its refusal names the file's row.
        raise posteriors.errors[name]
    alone = {name: fit_output.as_records(summary) for name, summary in posteriors.summaries.items()}
    body: dict[str, Any] = {
        "model": model.card.reference,
        "level": level,
        "warnings": posteriors.warnings,
        "alone": alone,
    }
    if not as_json:
        print(f"Each {by} alone", posteriors, sep="\n")
    if pooled:
        try:
            drawn = posteriors.pool(pooled, strict=strict).sample(n, seed=seed)
        except PoolingFailed as error:
            raise PoolingFailed(error.message.replace("strict=False", "--no-strict"), code=error.code) from None
        summary = drawn.summary(level)
        body |= {"fit": drawn.fit, "warnings": drawn.warnings, "ess": drawn.ess, "seed": seed, "logs": drawn.logs}
        body["group"] = fit_output.as_records(summary)
        body["people"] = {name: fit_output.as_records(each) for name, each in summary.people.items()}
        if not as_json:
            names = [f"the log of {name}" if each.log else name for name, each in pooled.items()]
            print(f"\nThe group, pooling {', '.join(names)}", summary, sep="\n")
        if draws:
            save_columns(drawn.columns(), draws)
        if plot:
            drawn.plot(posteriors.summaries, blank_figure()).savefig(plot, dpi=150)
    if as_json:
        print(indented_json(body))


def _across(card: Card, texts: Sequence[str], given: Sequence[str]) -> dict[str, Across]:
    """Without any, every continuous latent that is not `given`."""
    if list(texts) == ["none"]:
        return {}
    usual = usual_across(card.variables)
    across = {}
    for text in texts or [name for name in usual if name not in given]:
        name, _, how = text.replace(" ", "").partition("=")
        first = find_variables(card, name)[0].name
        fields: dict[str, Any] = {"log": not how and first in usual and usual[first].log}
        for part in filter(None, how.split(",")):
            fields |= {"log": True} if part == "log" else _field(part)
        if name in across:
            raise InvalidInput(f"{name} is given twice", "--across")
        across[name] = Across(**fields)
    return across


def _field(text: str) -> dict[str, Any]:
    name, _, how = text.partition(":")
    loc, *scales = map(plain_number, PLUS_MINUS.split(how, 1))
    if name in ("mean", "sd") and loc is not None:
        if not scales:
            return {name: loc}
        if (scale := scales[0] or 0.0) > 0:
            family, cut = ("norm", {}) if name == "mean" else ("truncnorm", {"a": -loc / scale, "b": LARGEST_SHAPE})
            return {name: {"family": family, "parameters": {"loc": loc, "scale": scale} | cut}}
    raise unreadable(text, "log, mean:NUMBER, sd:NUMBER, or a prior such as mean:0.4+-1 or sd:0+-0.5", "--across")
