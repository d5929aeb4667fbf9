"""A population as tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from amortix.client.results import display
from amortix.populations.estimates import Estimates
from amortix.populations.rows import describe
from amortix.populations.wire import Residual
from amortix.tables import format_table

RESIDUALS_SHOWN, PARAMETERS_SHOWN, NAMES_SHOWN = 5, 48, 12


def as_text(population: Estimates, level: float = 0.9, residuals: int | None = RESIDUALS_SHOWN) -> str:
    warnings = display.warning_lines(population.warnings)
    tables = [format_table(*grid) for grid in _grids(population, level, residuals)]
    return "\n\n".join(filter(None, ["\n".join(warnings), *tables, "\n".join(_last_words(population))]))


def as_html(population: Estimates) -> str:
    footer = " ".join(_last_words(population))
    return display.html(_grids(population, 0.9, RESIDUALS_SHOWN), footer, population.warnings)


def as_plain(population: Estimates, level: float) -> dict[str, Any]:
    """For JSON."""
    summary = {"level": level, "summary": population.summary(level), "uninformed": population.uninformed}
    return dict(msgspec.to_builtins(summary) | msgspec.to_builtins(population.record.findings))


def verdicts(population: Estimates) -> list[str]:
    findings = population.record.findings
    lines = [display.verdict(findings.model or population.record.simulator, findings.fit) + "."]
    if chains := findings.convergence:
        lines.append(
            f"Converged: R-hat {chains.r_hat:.3f}, {chains.effective_draws:.0f} effective draws, "
            f"{chains.divergences} divergences."
        )
    if findings.emulator_error is not None:
        lines.append(f"The emulator's error is up to {findings.emulator_error:.1%} of a readout's spread.")
    if findings.noiseless:
        names = ", ".join(findings.noiseless)
        lines.append(f"No noise was modelled for {names}, so any assay error counts as spread between patients.")
    if findings.viable:
        lines.append(
            f"{findings.viable:.0%} of the patients are viable. Centres and spreads are those before the others are "
            "weighted out; patients() gives viable ones."
        )
    if findings.minor:
        lines.append(
            f"{len(findings.minor)} of the {len(population.parameters)} parameters do little or nothing to the "
            "readouts alone. Their spreads stay at their priors, and what they do together is allowed for."
        )
    if findings.discrepancy:
        lines.append("The discrepancy layer is ON: each readout has an offset and a width that patients do not carry.")
    if uninformed := population.uninformed:
        names = ", ".join(uninformed) if len(uninformed) <= NAMES_SHOWN else f"{len(uninformed)} quantities"
        lines.append(f"The data said nothing about {names}: their draws are the prior's.")
    return lines


def _last_words(population: Estimates) -> list[str]:
    return [*verdicts(population), *(f"Note: {note}." for note in population.notes)]


def _grids(population: Estimates, level: float, residuals: int | None) -> list[display.Grid]:
    units = [unit for p in population.parameters for unit in (p.unit, f"SD of {p.scale}")]
    chosen = population.shown_parameters(PARAMETERS_SHOWN)
    rows = []
    for i, (name, each) in enumerate(population.summary(level).items()):
        numbers = [f"{each.low:.3g} to {each.high:.3g}", f"{each.moved or 0:+.1f}", f"{each.left or 0:.0%}"]
        if i < len(units) and i // 2 not in chosen:
            continue
        unit = units[i] if i < len(units) else {"width": "factor", "offset": "log"}.get(name.rpartition("_")[2], "")
        rows.append([name, unit, f"{each.median:.3g}", *(["given", "", ""] if each.moved is None else numbers)])
    shown = population.residuals
    if residuals is not None and len(shown) > residuals:
        shown = sorted(shown, key=lambda residual: -abs(residual.z))[:residuals]
    misses = [
        [str(r.row.row), describe(r.row), f"{r.row.value:.4g}", f"{r.predicted:.4g}", f"{r.z:+.1f}"] for r in shown
    ]
    title = "residuals" if shown is population.residuals else "largest residuals"
    return [
        (["", "", "median", f"{100 * level:g}% interval", "moved (prior SDs)", "prior SD left"], rows, 2),
        (["row", title, "printed", "predicted", "z"], misses, 2),
    ]


def misfit(suspects: Sequence[Residual], layer: bool = False) -> str:
    """The likeliest culprits come first."""
    # Such a slip drags the spreads along, so that it is other rows that stand out.
    widths = ", that no SD and SE are mixed up," * any(r.row.statistic in ("SD", "SE") for r in suspects)
    last = "" if layer else ", or allow for the simulator's faults with the discrepancy layer"
    checks = f"Check the rows, their units{widths} and the priors{last}"
    return f"no population within the priors fits these rows: {worst_rows(suspects)}. {checks}"


def worst_rows(suspects: Sequence[Residual]) -> str:
    return "; ".join(
        f"row {r.row.row} ({describe(r.row)}) prints {r.row.value:.4g} for a predicted {r.predicted:.4g}"
        for r in suspects[:3]
    )
