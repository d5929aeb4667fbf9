"""What `amortix fit` prints and saves. Nothing of how the file was written shows in the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from amortix.api.overview import plot_posterior
from amortix.client.results import Estimate, rounded
from amortix.client.results.display import warning_lines
from amortix.client.results.estimates import interval_titles
from amortix.client.results.observed import Observed
from amortix.client.results.plots import blank_figure
from amortix.client.results.suspects import cells_of
from amortix.table_tokens import Observations
from amortix.tables import format_table
from amortix.tables.cells import as_text as cell_text
from amortix_service.cli.fit_answer import Answer
from amortix_service.cli.outputs import indented_json

MOST_ROWS = 12
_NUMBERS = ("mean", "sd", "low", "median", "high")


def as_text(answer: Answer, found: Observations, chosen: Sequence[str]) -> str:
    """`chosen` are the columns as the user typed them, which say more than names such as x1 and y."""
    parts = warning_lines([notice for notice in answer.warnings if notice not in answer.summary.warnings])
    parts.append(repr(answer.summary).replace("This model has no latents; use predict.\n", ""))
    for misfit, rows in zip(answer.summary.fit.misfits, _misfit_rows(answer, found), strict=True):
        shown = ", ".join(map(str, rows[:MOST_ROWS])) + " and more" * (max(len(rows), misfit.count) > MOST_ROWS)
        parts.append(f"See row{'s' * (len(rows) != 1)} {shown}: {misfit.message}.")
    count = _count(answer)
    parts.append(f"{count} observation{'s' * (count != 1)}.")
    tokens = answer.posterior.tokens
    for v in answer.posterior.card.variables:
        if v.covers and all(token.var != v.covers for token in tokens):
            spacing = Observed.of(v, tokens).spacing
            parts.append(
                f"Their spacing gave {v.covers}={spacing:g}. A period ends on its row's {v.covariates[0].name}."
            )
    if answer.refine and answer.draws is not None:
        parts.append(f"Refined: {answer.draws.proof}.")
    if records := _predictions(answer, found):
        own_units = [v for v in answer.posterior.card.variables if v.any_units]
        vague = {name for v in own_units for name in (v.name, *(c.name for c in v.covariates))} - found.clocks.keys()
        columns = [(name, column) for name, column in (found.x | found.y).items() if name in vague]
        titles = {name: text for name, column in columns for text in chosen if found.table.find(text) is column}
        heading = "Estimates" if answer.wanted.keys() - found.y.keys() else "Forecast"
        parts += ["", heading if answer.wanted else "Fitted values"]
        for kind in ("mean", "probability"):
            if alike := [record for record in records if kind in record]:
                parts.append(_table(alike, answer.summary.level, titles))
    return "\n".join(parts)


def as_json(answer: Answer, found: Observations) -> str:
    summary = answer.summary
    draws = answer.draws
    body = {
        "model": summary.model,
        "observations": _count(answer),
        "fit": summary.fit,
        "warnings": answer.warnings,
        "level": summary.level,
        "summary": as_records(summary),
        "uninformed": summary.uninformed,
        "predictions": _predictions(answer, found),
        "seed": answer.seed,
    }
    if summary.fit.misfits:
        body["misfit_rows"] = _misfit_rows(answer, found)
    if answer.refine and draws is not None:
        body["refined"] = {name: getattr(draws, name) for name in ("ess", "pareto_k", "evaluations", "method")}
    return indented_json(body)


def as_records(summary: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: {"probs": e.probs} if e.probs else e.records()[0] for name, e in summary.items()}


def save_figure(answer: Answer, found: Observations, path: Path) -> None:
    reach = {name: x[:, 0] for name, x in answer.wanted.items() if x is not None and x.shape[1] == 1}
    reach = {} if answer.posterior.card.takes_table else reach
    figure = plot_posterior(answer.posterior, reach, answer.seed, answer.refine, blank_figure())
    labels = {name: column.name for name, column in (found.x | found.y).items() if column.header}
    labels |= {name: f"{clock.unit} since {cell_text(clock.origin)}" for name, clock in found.clocks.items()}
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if label := labels.get(axis.get_label_text().partition(" (")[0]):
                axis.set_label_text(label, parse_math=False)
    figure.savefig(path, dpi=150)


def _misfit_rows(answer: Answer, found: Observations) -> list[list[int]]:
    """For each misfit, the rows of the file as a spreadsheet numbers them."""
    rows = []
    for misfit in answer.summary.fit.misfits:
        cells = cells_of(answer.posterior.card, found.tokens, misfit)
        places = [found.cells[c.token][1] if c.row is None else found.paired_rows[c.token][c.row] for c in cells]
        rows.append(sorted({found.y[cell.var].rows[place] for cell, place in zip(cells, places, strict=True)}))
    return rows


def _count(answer: Answer) -> int:
    posterior = answer.posterior
    return sum(len(Observed.of(v, posterior.tokens).values) for v in posterior.card.data)


def _predictions(answer: Answer, found: Observations) -> list[dict[str, Any]]:
    """Each record with the date of a covariate that was given as dates, beside its number."""
    records = [] if answer.prediction is None else answer.prediction.records(answer.summary.level)
    for record in records:
        for name, clock in found.clocks.items():
            if name in record:
                key = "date" if len(found.clocks) == 1 and "date" not in found.x else f"{name}_date"
                record[key] = cell_text(clock.date(record[name]))
    return records


def _table(records: list[dict[str, Any]], level: float, titles: Mapping[str, str]) -> str:
    low, high = interval_titles(level)
    keys = list(dict.fromkeys(key for record in records for key in record))
    texts = [key for key in keys if any(isinstance(record.get(key), str) for record in records)]
    numbers = [key for key in keys if key not in texts]
    numbers.sort(key=lambda key: key in (*_NUMBERS, "probability", "p_nan"))

    def cell(record: dict[str, Any], key: str) -> str:
        value = record.get(key, "")
        if isinstance(value, str):
            return titles.get(value, value) if key == "variable" else value
        if key in _NUMBERS:
            return rounded(value, record["sd"])
        return f"{value:.1%}" if key in ("probability", "p_nan") else f"{value:.10g}"

    header = [{"variable": "", "low": low, "high": high, **titles}.get(key, key) for key in texts + numbers]
    return format_table(header, [[cell(record, key) for key in texts + numbers] for record in records], len(texts))
