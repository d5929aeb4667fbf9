"""What is observed, as a network without attention takes it: one state of a fixed length."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from amortix_model.encoding.columns import Columns
from amortix_model.encoding.layout import Ints, Tokens


class Cells(NamedTuple):
    """Values of data as a flat list. `owner` says which of several states each one joins."""

    owner: Ints
    column: Ints
    value: Tokens
    stage: Ints
    row: Ints
    x: Tokens  # [cells, covariates] on the network's scale


class Views(NamedTuple):
    """Each is one state with its cells up to a stage, as a query in this row of the data sees them."""

    owner: Ints
    stage: Ints
    row: Ints


class Observed(ABC):
    """States are [states, some], and are never changed in place."""

    columns: Columns
    empty: Tokens  # [1, some]
    # The features of a row, or 0 where no rows are pooled.
    row_size = 0

    @abstractmethod
    def column_of(self, var: Ints, x: Tokens) -> Ints:
        """For data at covariates [..., covariates] on the network's scale."""

    @abstractmethod
    def extended(self, states: Tokens, cells: Cells, views: Views, embed: Callable[[Tokens], Tokens]) -> Tokens:
        """A state for each view. `embed` is the network's pass over rows."""

    @abstractmethod
    def features(self, states: Tokens) -> Tokens:
        """The one token that the network reads, led by a number for each column."""

    @abstractmethod
    def initial_sd(self) -> Tokens:
        """For the weights that read each of `features`."""

    @abstractmethod
    def pooled(self, states: Tokens) -> Tokens:
        """The mean of the rows' embeddings."""

    @abstractmethod
    def beside(self, states: Tokens, view: Ints, column: Ints, x: Tokens) -> Tokens:
        """What a query for each `column` at `x` is told directly of the values next to it in the state `view`."""
