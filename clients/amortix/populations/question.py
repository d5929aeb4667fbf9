"""Whether a question makes sense for a simulator. The SDK and a worker both ask."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from amortix.populations.parameters import assay_priors
from amortix.populations.restated import restate
from amortix.populations.rows import checked, refuse, statistic_of
from amortix.populations.statistics import LOCATIONS
from amortix.populations.wire import Question, Row
from amortix.schema import Schema
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput
from amortix.tables.cells import shown


def checked_question(question: Question, schema: Schema) -> Question:
    """With its rows in the simulator's spellings. It refuses all that can be without a pool."""
    question = replace(question, rows=checked(question.rows, schema))
    restate(question.rows)
    names = [v.name for v in schema.data if not v.labels]
    for field in ("assay_cv", "plausible"):
        if unknown := getattr(question, field).keys() - {v.name for v in schema.data}:
            raise InvalidInput(f"there is no readout {shown(min(unknown))}; use {listed(names)}", field)
    for name, ends in question.plausible.items():
        stated = [end for end in ends if end is not None]
        if name not in names or not np.isfinite(stated).all() or (np.diff(stated) <= 0).any():
            raise InvalidInput("give a number's range as (low, high), with None for an open end", f"plausible[{name}]")
    cause = "lies outside the plausible range, which no patient leaves; widen that, or check the units"
    refuse((row.row, f"the {row.statistic} {cause}") for row in implausible(question) if row.statistic in LOCATIONS)
    assay_priors(question, ())
    return question


def implausible(question: Question) -> list[Row]:
    """The rows that put patients beyond a plausible range, where only assay noise can take them."""
    return [
        row
        for row in question.rows
        for low, high in [question.plausible.get(row.readout, (None, None))]
        if not (statistic := statistic_of(row)).is_width and statistic.kind != "ci"
        if (low is not None and row.value < low) or (high is not None and row.value > high)
    ]
