"""Which of a model's latents depend on each other before any data, through a vector's multivariate prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.declarations import by_name
from amortix.spec.multivariate import Conditional, Joint, joint_of
from amortix.spec.priors import DECLARED, LatentPrior
from amortix.spec.transforms import Transform, from_unit, range_of
from amortix.spec.variables import Variable
from amortix.spec.wire import Belief


@dataclass
class GivenParts(LatentPrior):
    """The prior of a part's place, given some other parts."""

    conditional: Conditional
    transform: Transform

    def to_wire(self, name: str) -> Belief:
        """The dependence is the declaration's own."""
        return DECLARED.to_wire(name)

    def features(self) -> list[Any]:
        return DECLARED.features()

    def log_density(self, places: Floats) -> Floats:
        values = self.transform.inverse(2 * places - 1)
        return np.asarray(self.conditional.log_density(values) - self.transform.log_jacobian(values) + np.log(2))

    def cdf(self, places: Floats) -> Floats:
        return self.conditional.cdf(self.transform.inverse(2 * places - 1))

    def quantiles(self, levels: Floats) -> Floats:
        return np.asarray((self.transform.forward(self.conditional.quantiles(levels)) + 1) / 2)


class Dependence:
    """Variables go by their positions. `values` are [..., variables], with NaN throughout for one that is not given.

    It is false where all priors are independent, and `var in dependence` where that latent's is not.
    """

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables = variables
        self._groups: dict[int, tuple[Joint, list[int]]] = {}
        # The vectors whose parts sum to 1.
        self.shares: list[list[int]] = []
        for parts in by_name(variables).values():
            if (prior := parts[0].prior) and prior.is_multivariate:
                positions = [var for var, variable in enumerate(variables) if any(variable is part for part in parts)]
                self._groups |= dict.fromkeys(positions, (joint_of(prior), positions))
                self.shares += [positions] * joint_of(prior).sums_to_one
        self.parts = sorted(self._groups)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def __contains__(self, var: int) -> bool:
        return var in self._groups

    def conditional(self, var: int, values: Floats) -> Conditional:
        joint, positions = self._groups[var]
        unknown = np.isnan(np.atleast_2d(values)[0, positions])
        given = [part for part, other in enumerate(positions) if other != var and not unknown[part]]
        return joint.conditional(positions.index(var), given, values[..., [positions[part] for part in given]])

    def prior(self, var: int, values: Floats) -> GivenParts:
        return GivenParts(self.conditional(var, values), Transform.of(self._variables[var]))

    def from_unit(self, levels: Floats) -> Floats:
        """Each variable's quantile given those before it, so that uniform `levels` give draws from the prior."""
        values = np.full(levels.shape, np.nan)
        for var, variable in enumerate(self._variables):
            if var in self:
                values[:, var] = self.conditional(var, values).quantiles(levels[:, var]).clip(*range_of(variable) or ())
            else:
                values[:, var] = from_unit(variable, levels[:, var])
        return values

    def to_unit(self, var: int, values: Floats) -> Floats | None:
        """A part's CDF given those before it, in whole rows. A last share has none."""
        conditional = self.conditional(var, np.where(np.arange(values.shape[1]) < var, values, np.nan))
        joint, positions = self._groups[var]
        if joint.sums_to_one:
            # In a rounded table, the later shares tell what is left more precisely than the earlier ones.
            left = values[:, positions[positions.index(var) :]].sum(1)
            conditional = replace(conditional, scale=np.maximum(left, 1e-300))
        return conditional.cdf(values[:, var]) if conditional.family else None

    def is_fixed(self, asked: Any, unknown: Any, among: Sequence[int] | None = None) -> Any:
        """Whether each variable `asked` for is the one `unknown` [..., variables] share of a vector that sums to 1.

        The others then fix it, so it has no density. With `among`, both count places in that sorted list of variables.
        """
        fixed = np.zeros(np.shape(asked), bool)
        for parts in self.shares:
            places = parts if among is None else np.searchsorted(among, parts)
            fixed = fixed | (np.isin(asked, places) & (unknown[..., places].sum(-1) == 1))
        return fixed

    def last_shares(self, asked: Sequence[int], known: Floats) -> list[int]:
        """Those of the unknown latents `asked` for that the rest fix, when they are drawn in their declared order."""
        if not self.shares:
            return []
        var = np.arange(len(known))
        drawn_before = np.isin(var, asked) & (var < np.array(asked)[:, None])
        return list(compress(asked, self.is_fixed(asked, np.isnan(known) & ~drawn_before)))

    def fill_shares(self, values: Floats, last: Sequence[int], known: Floats) -> None:
        """In place: the `last` shares get what is left, and drawn ones that took too much give it back."""
        for parts in self.shares:
            for var in set(parts) & set(last):
                least = (range_of(self._variables[var]) or (0.0,))[0]
                values[:, var] = np.maximum(1 - np.nansum(values[:, parts], 1), least)
        self.rescale_shares(values, known)

    def rescale_shares(self, values: Floats, known: Floats) -> None:
        """In place: drawn shares [draws, variables] get what the `known` ones leave, or no more if some are missing."""
        for parts in self.shares:
            drawn = [var for var in parts if np.isnan(known[var]) and not np.isnan(values[0, var])]
            factor = (1 - np.nansum(known[parts])) / np.maximum(values[:, drawn].sum(1, keepdims=True), 1e-300)
            values[:, drawn] *= np.minimum(factor, 1) if np.isnan(values[0, parts]).any() else factor
