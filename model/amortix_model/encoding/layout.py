"""How one model's variables are numbered, and what each column of a point or a token holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats as Floats
from amortix.spec.declarations import most_trials
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput
from amortix.spec.rows import paired_groups, row_groups
from amortix.spec.variables import Covariate, Variable, base_name

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Tokens = NDArray[np.float32]

# A point is a float64 row in user units: variable, value (a label's position), its data's row, then covariates.
# Values that belong together have the same row, a whole number from 1. Latents, settings and padding have 0, and
# so has all data of a model with one data variable, where every value is a row of its own.
POINT_VAR, POINT_VALUE, POINT_ROW, POINT_X = range(4)

# A token is a float32 row on the network's scale. After X come the probabilities of categorical priors.
# STAGE is the whole attention mask: a token reads the sources whose stage is no later than its own.
# The context has stage 0, and the buffer 1, 2, 3 and so on.
VAR, ROLE, LABEL, STAGE, PLACED, ROW, SPREAD, VALUE, X = range(9)

# With `cycles`, a token ends with the context's classical fit at its place: the value, each of two cycles' part of it,
# log(1 + leverage), and the first cycle's cosine and sine. Then come the logs of the noise's SD, of each cycle's gain
# in evidence and of its frequency, times LOG_SCALE.
FITTED, CYCLE, LEVERAGE, PHASE, NOISE, CYCLE_COLUMNS = 0, 1, 3, 4, 6, 11
LOG_SCALE = 0.3

GIVEN, PRIOR, QUERY, BUFFERED = ROLES = range(4)

PADDING_STAGE = 1e6
LARGEST_VALUE = 50.0


class NetworkSettings(Protocol):
    """What the encoding follows of a network's settings."""

    @property
    def rows(self) -> bool: ...

    @property
    def reads_cycles(self) -> bool: ...

    @property
    def encoder(self) -> str: ...

    @property
    def row_width(self) -> int: ...

    @property
    def long_tables(self) -> bool: ...

    @property
    def starts_linear(self) -> bool: ...

    @property
    def reads_partners(self) -> bool: ...

    @property
    def reads_axes(self) -> bool: ...

    @property
    def reads_residuals(self) -> bool: ...

    @property
    def reads_patterns(self) -> bool: ...

    @property
    def pools(self) -> int: ...


class Layout:
    """Every row starts with a header: one blank token, then one token for each latent and setting."""

    def __init__(self, variables: Sequence[Variable], network: NetworkSettings | None = None) -> None:
        self.cycles = bool(network and network.reads_cycles)
        self.reads_rows = bool(network and network.rows)
        self.long_tables = bool(network and network.long_tables)
        self.variables = tuple(variables)
        self.index = {variable.name: i for i, variable in enumerate(variables)}
        if len(self.index) != len(variables):
            raise InvalidInput("two variables have the same name", "variables")
        self.data = [i for i, v in enumerate(variables) if v.role == "data"]
        self.latents = [i for i, v in enumerate(variables) if v.role == "latent"]
        self.parameters = [i for i, v in enumerate(variables) if v.role != "data"]
        self.in_any_units = [i for i in self.data if variables[i].any_units]
        if not self.data:
            raise InvalidInput("declare at least one data variable", "variables")
        self.numbers_rows = len(self.data) > 1
        if network and network.reads_patterns and not self.numbers_rows:
            raise InvalidInput("only rows of several outputs have these; leave this out", "network.missing_patterns")
        # Whether a row's values go through the buffer one directly after another.
        self.by_row = self.reads_rows and self.numbers_rows
        self.row_groups = [[self.index[v.name] for v in group] for group in row_groups(variables)]
        self.row_group = np.arange(len(variables))
        for group in self.row_groups:
            self.row_group[group] = group[0]
        self.paired = [[self.index[v.name] for v in group] for group in paired_groups(variables)]
        self.is_paired = np.isin(np.arange(len(variables)), [var for group in self.paired for var in group])
        self.slot = np.zeros(len(variables), np.int64)
        self.slot[self.parameters] = 1 + np.arange(len(self.parameters))
        self.header_size = 1 + len(self.parameters)

        shared = {v.covariates for v in variables if v.covariates}
        if len(shared) > 1:
            raise InvalidInput("data that have covariates must all have the same ones", "variables")
        self.covariates: tuple[Covariate, ...] = shared.pop() if shared else ()
        self.x_size = max(1, len(self.covariates))
        self.point_size = POINT_X + self.x_size

        self.is_data = np.array([v.role == "data" for v in variables])
        self.is_latent = np.array([v.role == "latent" for v in variables])
        self.is_count = np.array([v.type == "count" for v in variables])
        # Whose distributions are cut to their range. A scaler may free a latent of that.
        self.is_bounded = self.is_latent.copy()
        self.is_placed = np.array([bool(v.covariates) for v in variables])
        self.trials = most_trials(variables)
        self.has_calendar = any(c.span for c in self.covariates)
        # Each variable of totals, with the setting that is their period.
        self.covers = {i: self.index[v.covers] for i, v in enumerate(variables) if v.covers}
        self.is_categorical = np.array([bool(v.labels) for v in variables])
        # A point with that outcome has NO_VALUE. To the network it is a category's last label. A number's head
        # chooses between two labels, a value and none, and its mixture is given a value.
        self.nan_is_outcome = np.array([bool(v.nan_is_outcome) for v in variables])
        self.may_lack_number = self.nan_is_outcome & ~self.is_categorical
        self.label_counts = np.array([len(v.labels) for v in variables]) + (self.nan_is_outcome & self.is_categorical)
        # Data that are neither counts nor labels, and always have a value.
        self.is_plain = self.is_data & ~(self.is_count | self.is_categorical | self.nan_is_outcome)
        # Labels are numbered from 1 across all variables; 0 means none.
        self.first_label = 1 + np.cumsum(self.label_counts) - self.label_counts
        self.most_labels = int((self.label_counts + 2 * self.may_lack_number).max())
        self.probs = X + self.x_size
        self.prior_labels = int((self.label_counts * self.is_latent).max())
        self.cycle_start = self.probs + self.prior_labels
        self.token_size = self.cycle_start + CYCLE_COLUMNS * self.cycles
        if self.cycles and (len(variables) > 1 or self.most_labels or self.is_count[0] or not self.covariates):
            raise InvalidInput("cycles need a model of one continuous variable with covariates", "network.cycles")

        self.is_declared = np.array([bool(v.prior) for v in variables])
        self.dependence = Dependence(self.variables)
        # The share of a stated prior that stays default. A vector's parts share their fate, and the first one's number.
        self.doubt = np.array([1 - v.trust for v in variables])
        firsts: dict[str, int] = {}
        self.vector = np.array([firsts.setdefault(base_name(v.name), i) for i, v in enumerate(variables)])

    def positions(self, var: Ints, values: Floats) -> Floats:
        """The values, with a category's NO_VALUE as its last label."""
        return np.minimum(values, np.where(self.is_categorical, self.label_counts - 1, np.inf)[var])
