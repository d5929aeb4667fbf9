"""What a user knows, in one canonical form, whatever order it came in."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from amortix.spec.priors import LatentPrior
from amortix.spec.space import Space
from amortix.spec.wire import Belief
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout

Places = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, slots=True)
class Beliefs:
    """Known values and priors. The arrays, and the priors' parameters, may have a leading axis of rows."""

    known: Floats  # [variables], NaN where unknown
    priors: Mapping[int, LatentPrior]  # of every latent
    features: Floats  # [variables, 2 + labels]: the priors as the network is told them
    domain: Floats | None = None  # the user's bounds and goal, as the model's scaler keeps them

    @staticmethod
    def of(layout: Layout, known: Floats, priors: Mapping[int, LatentPrior], domain: Floats | None = None) -> Beliefs:
        features = np.zeros((*known.shape, 2 + layout.prior_labels))
        for var, prior in priors.items():
            for column, values in enumerate(prior.features()):
                features[..., var, column] = values
        return Beliefs(known, priors, features, domain)

    @staticmethod
    def stack(rows: Sequence[Beliefs]) -> Beliefs:
        """For the network, which needs no more of the priors than their features."""
        domain = None if rows[0].domain is None else np.array([row.domain for row in rows])
        return Beliefs(np.array([row.known for row in rows]), {}, np.array([row.features for row in rows]), domain)

    def row(self, i: int) -> Beliefs:
        priors = {var: type(prior)(*(each[i] for each in vars(prior).values())) for var, prior in self.priors.items()}
        return Beliefs(self.known[i], priors, self.features[i])

    def knowing(self, known: Floats) -> Beliefs:
        return Beliefs(known, self.priors, self.features, self.domain)

    def space(self, layout: Layout, unknown: Iterable[int] | None = None) -> Space:
        """The prior on these latents, or on all that are unknown."""
        return Space(layout.variables, self.to_wire(layout, unknown))

    def to_wire(self, layout: Layout, unknown: Iterable[int] | None = None) -> list[Belief]:
        """Every known value, and the priors of these latents, or of all."""
        unknown = layout.latents if unknown is None else unknown
        beliefs = {var: self.priors[var].to_wire(layout.variables[var].name) for var in unknown}
        for var in np.flatnonzero(~np.isnan(self.known)).tolist():
            beliefs[var] = Belief(layout.variables[var].name, value=float(self.known[var]))
        return [beliefs[var] for var in sorted(beliefs)]

    @property
    def shaped_bytes(self) -> int:
        """Above 0 if some prior is of a kind that no network was trained on."""
        return sum(prior.nbytes for prior in self.priors.values())

    def label_probs(self, var: int) -> Floats:
        return np.asarray(self.features[var, 2:])

    @property
    def arrays(self) -> tuple[Floats, ...]:
        return self.known, self.features, *(() if self.domain is None else (self.domain,))


@dataclass(frozen=True, slots=True)
class Context:
    points: Floats  # [observations, columns], sorted by covariates, variable, value and row
    beliefs: Beliefs
    stated: frozenset[int]  # the latents and settings that have a token
    inputs: int  # how many covariates the observations give; 0 if none gives any
    missing: int
    key: bytes  # equal for contexts that have the same answers
    failed: Places = ()  # where observations are missing, for a model whose scaler keeps that
    loose: bytes = b""  # a flag for each point that came without a row, so that later tokens may pair with it
    arrival: bytes = b""  # each point's row in the order given, where the fit check looks for a drift

    @staticmethod
    def of(
        points: Floats,
        beliefs: Beliefs,
        stated: frozenset[int],
        inputs: int,
        missing: int = 0,
        failed: Places = (),
        loose: Bools | None = None,
        turns: Ints | None = None,
    ) -> Context:
        order = canonical_order(points)
        points = points[order] + 0.0  # Adding zero turns -0.0 into 0.0.
        key = hashlib.sha256(b"".join(array.tobytes() for array in (*beliefs.arrays, points)))
        priors = [prior.to_wire("") for prior in beliefs.priors.values()]
        key.update(msgspec.msgpack.encode([len(points), priors]))
        key.update(arrival := b"" if turns is None or not len(turns) else turns[order].astype("<i4").tobytes())
        flags = loose[order].tobytes() if loose is not None and loose.any() else b""
        return Context(points, beliefs, stated, inputs, missing, key.digest(), tuple(sorted(failed)), flags, arrival)

    @property
    def turns(self) -> Ints:
        return np.frombuffer(self.arrival, "<i4").astype(np.int64)

    @property
    def is_loose(self) -> Bools:
        return np.frombuffer(self.loose, bool) if self.loose else np.zeros(len(self.points), bool)


def by_variable(layout: Layout, points: Floats) -> list[Floats]:
    """For each variable, its points among these [..., columns], in the order that they have."""
    points = points.reshape(-1, layout.point_size)
    var = points[:, col.POINT_VAR].astype(np.int64)
    ends = np.bincount(var, minlength=len(layout.variables)).cumsum()
    return np.split(points[np.argsort(var, kind="stable")], ends[:-1])


def canonical_order(points: Floats) -> Ints:
    # lexsort's last key is the first to count: x1, x2, ..., then the variable, the value and the row.
    columns = points.T
    x = columns[col.POINT_X :][::-1]
    return np.lexsort((columns[col.POINT_ROW], columns[col.POINT_VALUE], columns[col.POINT_VAR], *x))
