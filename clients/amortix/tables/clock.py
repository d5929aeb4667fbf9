"""Dates as time since an origin."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from amortix.spec.arrays import Floats
from amortix.tables.units import TIMES


@dataclass(frozen=True)
class Clock:
    """How dates map to a covariate."""

    origin: datetime
    unit: str

    def number(self, date: datetime) -> float:
        date = date if date.tzinfo else date.replace(tzinfo=self.origin.tzinfo)
        origin = self.origin if self.origin.tzinfo else self.origin.replace(tzinfo=date.tzinfo)
        return (date - origin).total_seconds() / TIMES[self.unit][0]

    def date(self, number: float) -> datetime:
        return self.origin + timedelta(seconds=round(number * TIMES[self.unit][0]))

    def following_months(self, numbers: Floats, count: int) -> list[float]:
        """The next places by the calendar. There are none unless all these are one day of their months, or the last."""
        dates = np.array([self.date(number).replace(tzinfo=None) for number in np.unique(numbers)], "M8[s]")
        months = dates.astype("M8[M]")
        if len(dates) < 2:
            return []
        step = int(np.quantile(np.diff(months).astype(np.int64), 0.5, method="lower"))
        months = np.concatenate([months, months[-1] + step * np.arange(1, count + 1)])
        first_days, last_days = months.astype("M8[D]"), (months + 1).astype("M8[D]") - 1
        days = dates.astype("M8[D]")
        for into_month in (31, (days - first_days[: len(days)]).max()):
            places = np.minimum(first_days + into_month, last_days) + (dates[0] - days[0])
            if (places[: len(dates)] == dates).all():
                elapsed = places[len(dates) :] - np.datetime64(self.origin.replace(tzinfo=None))
                return [float(each) / TIMES[self.unit][0] for each in elapsed / np.timedelta64(1, "s")]
        return []
