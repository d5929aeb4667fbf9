"""`amortix fit --by COLUMN`: each person in a file, and their group."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from amortix import Across, Card, InvalidInput, Model, PoolingFailed
from amortix.client.tokens import find_variables
from amortix.spec.distributions import Distribution
from amortix.spec.extras import require
from amortix.spec.transforms import range_of
from amortix.spec.wire import Token
from amortix.table_file import Table
from amortix.table_tokens import Observations, observations
from amortix.tables.cells import is_missing, is_value, shown
from amortix_service.cli import fit_answer, fit_output

MOST_NOTES = 8
_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_PART = re.compile(rf"(mean|sd):{_NUMBER}(?:(?:\+/?-|±){_NUMBER})?")


def fit_by(
    model: Model,
    table: Table,
    stated: Sequence[Token],
    by: str,
    x: Sequence[str],
    y: Sequence[str],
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
    people = _people(model.card, table, by, x, y, given)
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
            fit_output.save_draws(drawn.columns(), draws)
        if plot:
            drawn.plot(posteriors.summaries, require("matplotlib.figure", "plot").Figure()).savefig(plot, dpi=150)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(body)).decode())


def _people(
    card: Card, table: Table, by: str, x: Sequence[str], y: Sequence[str], given: Sequence[str]
) -> dict[str, Observations]:
    notes = table.notes
    # The whole table first, which drops a row of totals and judges each column by all its cells.
    table = observations(card, table, x, y, given=[variable.name for variable in card.parameters]).table
    notes[:] = [note for note in notes if not note.startswith("the dates in")]
    column = table.column(by)
    rows: dict[str, list[int]] = {}
    for index, name in enumerate(column.texts()):
        if name and not is_missing(name):
            rows.setdefault(name, []).append(index)
        elif any(is_value(other.cells[index]) for other in table.columns):
            raise column.refusal(index, "does not say whose row this is; fill it")
    spellings: dict[str, str] = {}
    for name, own in rows.items():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            raise column.refusal(own[0], f"is all but {shown(other)}; write one person's name one way")
    people = {name: observations(card, table.select(own), x, y, given=given) for name, own in rows.items()}
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"and {len(notes) - MOST_NOTES} more like these"]
    return people


def _across(card: Card, texts: Sequence[str], given: Sequence[str]) -> dict[str, Across]:
    """Without any, every continuous latent that is not `given`."""
    if list(texts) == ["none"]:
        return {}
    latents = [v.name for v in card.variables if v.role == "latent" and v.type == "continuous" and v.name not in given]
    across = {}
    for text in texts or latents:
        name, _, how = text.replace(" ", "").partition("=")
        variable = find_variables(card, name)[0]
        # What the declared prior keeps above 0, or is uniform on the log of, varies by a factor.
        is_log = variable.scale == "log" or bool(variable.prior and (range_of(variable) or (0,))[0] >= 0)
        fields: dict[str, Any] = {"log": is_log and not how}
        for part in filter(None, how.split(",")):
            fields |= {"log": True} if part == "log" else _field(part)
        if name in across:
            raise InvalidInput(f"{name} is given twice", "--across")
        across[name] = Across(**fields)
    return across


def _field(text: str) -> dict[str, Any]:
    match = _PART.fullmatch(text)
    if not match or (match[3] and float(match[3]) <= 0):
        advice = "write log, mean:NUMBER, sd:NUMBER, or a prior such as mean:0.4+-1 or sd:0+-0.5"
        raise InvalidInput(f"{shown(text)} does not work; {advice}", "--across")
    if not match[3]:
        return {match[1]: float(match[2])}
    normal = {"loc": float(match[2]), "scale": float(match[3])}
    if match[1] == "mean":
        return {"mean": Distribution.of({"family": "norm", "parameters": normal})}
    cut = {"a": -normal["loc"] / normal["scale"], "b": 1e12}
    return {"sd": Distribution.of({"family": "truncnorm", "parameters": normal | cut})}
