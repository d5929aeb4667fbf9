"""Numbers, ranges and priors as they are typed on a command line."""

from __future__ import annotations

import re

from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Prior
from amortix.tables.cells import as_text, date_readings, number_readings, shown
from amortix.tables.clock import Clock

PLUS_MINUS = re.compile(r"\+/?-|±")


def plain_number(text: str) -> float | None:
    """With a decimal point, since commas separate values."""
    return None if "," in text else number_readings(text.strip()).get("point")


def number(text: str, field: str, clock: Clock | None = None) -> float:
    """With a `clock`, it may be a date."""
    if (found := plain_number(text)) is not None:
        return found
    if clock and len(dates := set(date_readings(text.strip()).values())) == 1:
        return clock.number(dates.pop())
    date = f", or a date such as {as_text(clock.origin)}" if clock else ""
    raise unreadable(text.strip(), f"a number such as 1200.5{date}", field)


def span(text: str, field: str, clock: Clock | None = None) -> tuple[float, float]:
    low, dots, high = text.partition("..")
    if not dots or high.startswith("."):
        raise unreadable(text, "LOW..HIGH, as in 0.5..2", field)
    return number(low, field, clock), number(high, field, clock)


def prior(text: str, field: str, forms: str) -> Prior:
    """MEAN+-SD or LOW..HIGH. `forms` are all that this option takes."""
    if len(parts := PLUS_MINUS.split(text)) == 2:
        return Prior(mean=number(parts[0], field), sd=number(parts[1], field))
    if ".." in text:
        return Prior(interval=span(text, field))
    raise unreadable(text, forms, field)


def unreadable(text: str, form: str, field: str) -> InvalidInput:
    return InvalidInput(f"{shown(text)} does not work; write {form}", field)
