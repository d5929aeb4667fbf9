"""What every result has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from amortix.client.results.display import warning_lines
from amortix.spec.declarations import listed
from amortix.spec.wire import Answer

T = TypeVar("T")


class Result:
    """It names its `model`, and carries the `fit` check and the `warnings`."""

    def __init__(self, answer: Answer) -> None:
        self.model = answer.model
        self.fit = answer.fit
        self.warnings = answer.warnings

    def _with_warnings(self, text: str) -> str:
        return "\n".join([*warning_lines(self.warnings), text])


class ByName(Mapping[str, T]):
    """A name that it lacks is refused with those that it has."""

    _members: dict[str, T]
    _verb: str

    def __getitem__(self, name: str) -> T:
        if name not in self._members:
            raise absent(name, self._members, self._verb)
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def absent(name: object, present: Iterable[str], verb: str) -> KeyError:
    return KeyError(f"{name!r} was not {verb}; pick a variable by name: {listed(dict.fromkeys(present))}")
