"""Draws of each centre and spread of a population, and how they were checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from amortix.client.results import interval_levels
from amortix.populations.parameters import Variation
from amortix.populations.wire import Findings, Normal, Residual, Row
from amortix.spec.arrays import Floats

# The data said nothing of a quantity that keeps this share of its prior's SD, and moved by less than this many.
UNNARROWED = 0.85
UNMOVED = 0.5


@dataclass(frozen=True)
class Quantity:
    """A centre, a spread, or a readout's assay noise or discrepancy, with a central interval.

    `moved` is how far the data took it from its prior's mean, in prior SDs, and `left` the share of the prior's SD
    that remains. Both are None if it was given.
    """

    median: float
    low: float
    high: float
    moved: float | None
    left: float | None

    @property
    def uninformed(self) -> bool:
        return self.moved is not None and abs(self.moved) < UNMOVED and (self.left or 0) > UNNARROWED


class Record(Struct, frozen=True, kw_only=True):
    format_version: int = 1
    simulator: str
    variation: Variation
    findings: Findings


class Estimates:
    """What the tables and the figure read of a `Population`."""

    def __init__(self, record: Record, arrays: Mapping[str, Floats]) -> None:
        self.record = record
        self.arrays = dict(arrays)
        findings = record.findings
        self.parameters = record.variation.parameters
        self.residuals = findings.residuals
        self.fit = findings.fit
        self.convergence = findings.convergence
        self.warnings = findings.warnings
        self.notes = findings.notes

    @property
    def draws(self) -> dict[str, Floats]:
        """[chains, draws] under names such as `ka_centre`, which is the median patient's value, and `ka_spread`."""
        return {name: values for name, values, _, _ in self._quantities()}

    @property
    def uninformed(self) -> list[str]:
        """What the data said nothing about: its draws are the prior's."""
        return [name for name, quantity in self.summary().items() if quantity.uninformed]

    def summary(self, level: float = 0.9) -> dict[str, Quantity]:
        """Each of `draws`, with its median, its interval, and how far the data moved and narrowed it.

        Args:
            level: The probability of the central intervals.

        Returns:
            A `Quantity` for each name, such as `ka_centre`, `ka_spread` and `conc_assay_cv`.

        Raises:
            InvalidInput: `level` is not between 0 and 1.

        Example:
            population.summary(0.95)["ka_centre"].median
        """
        low, high = interval_levels(level)
        found = {}
        for name, values, scaled, prior in self._quantities():
            moved = left = None
            if prior and prior.sd:
                moved, left = float(scaled.mean() - prior.mean) / prior.sd, float(scaled.std()) / prior.sd
            median, start, end = np.quantile(values, [0.5, low, high]).tolist()
            found[name] = Quantity(median, start, end, moved, left)
        return found

    def shown_parameters(self, most: int) -> list[int]:
        """All of a few. Of many, those that the data said most about, in their declared order."""
        if len(self.parameters) <= most:
            return list(range(len(self.parameters)))
        quantities = list(self.summary().values())
        left = [2 if each.uninformed or each.left is None else min(each.left, 1) for each in quantities]
        least = np.reshape(left[: 2 * len(self.parameters)], (-1, 2)).min(1)
        return sorted(np.argsort(least, kind="stable")[: np.clip((least < 2).sum(), 1, most)].tolist())

    def _quantities(self) -> Iterator[tuple[str, Floats, Floats, Normal | None]]:
        """Each with its draws in the user's units, the same on its prior's scale, and that prior."""
        for i, parameter in enumerate(self.parameters):
            centre, spread = self.arrays["centres"][..., i], self.arrays["spreads"][..., i]
            yield quantity_name(parameter.name, "centre"), parameter.from_scale(centre), centre, parameter.centre
            logs = np.log(spread) if parameter.log_spread else spread
            yield quantity_name(parameter.name, "spread"), spread, logs, parameter.log_spread
        for i, (readout, prior) in enumerate((self.record.findings.assay or {}).items()):
            cvs = self.arrays["assay_cvs"][..., i]
            scale = (self.record.findings.assay_scales or {}).get(readout)
            yield quantity_name(readout, "assay_sd" if scale else "assay_cv"), cvs * (scale or 1), np.log(cvs), prior
        if priors := self.record.findings.discrepancy:
            for i, readout in enumerate(dict.fromkeys(residual.row.readout for residual in self.residuals)):
                offset, width = self.arrays["offsets"][..., i], self.arrays["widths"][..., i]
                yield quantity_name(readout, "offset"), offset, offset, Normal(0, priors[0])
                yield quantity_name(readout, "width"), width, np.log(width), Normal(0, priors[1])


def residuals_among(studies: Floats, rows: Sequence[Row]) -> list[Residual]:
    """Each printed value against what these [studies, rows] print."""
    mean = studies.mean(0)
    scores = (np.array([row.value for row in rows]) - mean) / (studies.std(0) + 1e-300)
    numbers = np.vstack([mean, np.quantile(studies, [0.05, 0.95], axis=0), scores.clip(-1e6, 1e6)]).T.tolist()
    return [Residual(row, *each) for row, each in zip(rows, numbers, strict=True)]


def quantity_name(name: str, what: str) -> str:
    """A name that a variable can have: `w[0]` gives `w_0_centre`."""
    return f"{name.replace('[', '_').rstrip(']')}_{what}"
