"""Many data sets in one call. Several are in flight at once, so that the server answers them in batches."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from amortix.client.conditioned import Conditioned, muted
from amortix.client.exchange import Exchange, Run, RunAsync
from amortix.client.frames import columns_named, is_frame
from amortix.client.results import Summary, interval_levels
from amortix.client.tokens import Given, split
from amortix.spec.arrays import is_missing
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput, restated
from amortix.spec.progress import counting_bar

DataSets = Mapping[Any, Given] | Iterable[Given]
By = str | Sequence[str] | None
Errors = Literal["raise", "skip"]
Outcome = tuple[Conditioned, Summary] | InvalidInput
IN_FLIGHT = 16
# Where a refusal has the row of a table.
_ROW = re.compile(r"(rows\.\S+\[| at position )(\d+)(?=\]$| is not a number$)")


@dataclass
class Batch:
    """Data sets, each of which `condition` stores. With `by`, they are the parts of one data frame."""

    condition: Callable[[Given, Mapping[str, Any]], Exchange[Conditioned]]
    data_sets: DataSets
    shared: Mapping[str, Any]
    level: float
    errors: Errors
    by: By = None

    def __post_init__(self) -> None:
        interval_levels(self.level)
        if self.errors not in ("raise", "skip"):
            raise InvalidInput(f"{self.errors!r:.80} does not work; use 'raise' or 'skip'", "errors")
        self._rows: dict[Hashable, list[int]] = {}
        if self.by is not None or is_frame(self.data_sets):
            self._rows = _rows_by(self.data_sets, self.by)
            parts: Any = getattr(self.data_sets, "iloc", self.data_sets)
            self.data_sets = {name: parts[own] for name, own in self._rows.items()}
        pairs = self.data_sets.items() if isinstance(self.data_sets, Mapping) else enumerate(self.data_sets)
        self._named: dict[Hashable, Given] = dict(pairs)
        self._outcomes: dict[Hashable, Outcome] = {}
        for name, given in self._named.items():
            if not (isinstance(given, Mapping | list) or is_frame(given)):
                advice = "give each data set as a dictionary, such as {'y': (x, values)}, or as a data frame"
                raise InvalidInput(advice, f"data set {name!r}")

    def on_threads(self, run: Run, progress: bool) -> dict[Hashable, Outcome]:
        with counting_bar(len(self._named), progress) as advance, ThreadPoolExecutor(IN_FLIGHT) as pool:
            try:
                for _ in pool.map(run, map(self._answer, self._named)):
                    advance()
            finally:
                pool.shutdown(cancel_futures=True)
        return self._in_order()

    async def on_tasks(self, run: RunAsync, progress: bool) -> dict[Hashable, Outcome]:
        waiting = iter(self._named)

        async def work() -> None:
            for name in waiting:
                await run(self._answer(name))
                advance()

        with counting_bar(len(self._named), progress) as advance:
            workers = [asyncio.create_task(work()) for _ in range(IN_FLIGHT)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
        return self._in_order()

    def _answer(self, name: Hashable) -> Exchange[None]:
        tokens, own = split(self._named[name], {})
        try:
            with muted():
                state = yield from self.condition(tokens, {**self.shared, **own})
                self._outcomes[name] = state, (yield from state.summary(self.level))
        except InvalidInput as refusal:
            error = _in_frame(refusal, self._rows[name]) if self._rows else refusal
            if self.errors == "raise":
                place = ", ".join(filter(None, [f"data set {name!r}", error.field]))
                raise restated(error, place) from None
            self._outcomes[name] = error

    def _in_order(self) -> dict[Hashable, Outcome]:
        """That of the data sets, whichever was answered first."""
        return {name: self._outcomes[name] for name in self._named}


def _in_frame(error: InvalidInput, rows: Sequence[int]) -> InvalidInput:
    """With a row counted in the whole data frame, since the user never saw its parts."""

    def counted(text: str) -> str:
        return _ROW.sub(lambda row: f"{row[1]}{rows[int(row[2])]}" if int(row[2]) < len(rows) else row[0], text)

    return restated(error, error.field and counted(error.field), counted(error.message))


def _rows_by(frame: Any, by: By) -> dict[Hashable, list[int]]:
    """Each data set's positions, in the order of their first rows. By several columns, a name is a tuple."""
    if not is_frame(frame) or by is None:
        raise InvalidInput('give a data frame and its column that names the data sets, as in by="subject"', "by")
    names: list[Any] = list(by) if isinstance(by, list | tuple) else [by]
    columns = columns_named(frame, names)
    if not names or len(columns) < len(names):
        raise InvalidInput(f"{by!r:.80} does not work; the columns are {listed(map(str, frame.columns))}", "by")
    rows: dict[tuple[Any, ...], list[int]] = {}
    for row, key in enumerate(zip(*(column.to_list() for column in columns.values()), strict=True)):
        rows.setdefault(key, []).append(row)
    for key, own in rows.items():
        if any(map(is_missing, key)):
            raise InvalidInput(f"the row at position {own[0]} names no data set; fill it or drop the row", "by")
    return {key if len(names) > 1 else key[0]: own for key, own in rows.items()}
