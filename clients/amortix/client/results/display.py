"""Tables for notebooks. Every name, label and message is escaped here, and nowhere else."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from amortix.spec.cards import Card
from amortix.spec.declarations import most_trials
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Fit, Notice

Rows = Sequence[Sequence[str]]
# A header, its rows, and how many of the first columns hold text.
Grid = tuple[Sequence[str], Rows, int]

MOST_ROWS = 60


def verdict(model: str, fit: Fit) -> str:
    return f"{model}: fit check {'passed' if fit.ok else 'FAILED'} (p = {fit.p_value:.2g})"


def warning_lines(warnings: Sequence[Notice]) -> list[str]:
    return [f"WARNING: {notice.message}" for notice in warnings]


def html(grids: Sequence[Grid], footer: str, warnings: Sequence[Notice] = ()) -> str:
    """Warnings come first. The classes keep Jupyter from reading a $ as the start of a formula."""
    style = "border-left:4px solid #d55e00;padding:2px 8px;margin:4px 0"
    parts = [f'<p style="{style}"><b>Warning:</b> {escape(notice.message)}</p>' for notice in warnings]
    parts += [_table(*grid) for grid in grids if grid[1]]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<p><small>{escape(footer)}</small></p></div>'


def shortened(rows: Rows) -> Rows:
    return rows if len(rows) <= MOST_ROWS else [*rows[:10], ["..."] * len(rows[0]), *rows[-10:]]


def card_html(card: Card) -> str:
    rows = [
        [v.name, v.role, _values(v), ", ".join(f"{c.name} ({_values(c)})" for c in v.covariates), v.description]
        for v in card.variables
    ]
    limits = f"{card.limits.min_observations} to {card.limits.max_observations} observations"
    if most := most_trials(card.variables):
        limits = f"up to {most} trials"
    elif card.field:
        limits = f"a field of shape {card.field.shape}"
    return html([(["", "role", "values", "at", ""], rows, 5)], f"{card.reference}: {card.description} Takes {limits}.")


def _values(each: Variable | Covariate) -> str:
    if each.labels:
        return ", ".join(each.labels)
    prior = isinstance(each, Variable) and each.prior
    span = f"{each.bounds[0]:g} to {each.bounds[1]:g}" if each.bounds else str(prior or "any")
    return f"{span} {each.unit}".strip()


def _table(header: Sequence[str], rows: Rows, text_columns: int) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if i < text_columns else "right" for i in range(len(cells)))
        inner = (f'<{tag} style="text-align:{side}">{escape(c)}</{tag}>' for side, c in zip(sides, cells, strict=True))
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(line(row, "td") for row in shortened(rows))
    return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
