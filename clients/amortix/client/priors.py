"""SciPy's distributions, grids and draws as the tokens of priors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import msgspec
import numpy as np

from amortix.client.frames import is_frame
from amortix.client.results.arrays import DrawArrays
from amortix.spec.arrays import as_builtins
from amortix.spec.cards import Card
from amortix.spec.distributions import TOO_SLOW, Distribution
from amortix.spec.errors import InvalidInput, named
from amortix.spec.multivariate import split
from amortix.spec.scores import special
from amortix.spec.variables import Variable
from amortix.spec.wire import Prior, Token

KERNEL_DRAWS = 10_000

Find = Callable[[str], list[Variable]]


def take_priors(card: Card, find: Find, given: Any, by_name: dict[Any, Any]) -> list[Token]:
    """The tokens of a prior that is `given` alone, and of those among `by_name`, which are removed from there."""
    tokens = [_of_draws(card, find, given)] if isinstance(given, Prior) else []
    for key in [key for key, value in by_name.items() if isinstance(key, tuple) or is_prior(value)]:
        value = by_name.pop(key)
        names = [v.name for name in (key if isinstance(key, tuple) else [key]) for v in find(name)]
        with named(", ".join(map(str, key)) if isinstance(key, tuple) else key):
            tokens += _tokens(card, find, names, value, isinstance(key, tuple))
    return tokens


def is_prior(value: Any) -> bool:
    if isinstance(value, Prior):
        return value.is_shaped
    if isinstance(value, Mapping):
        return not value.keys().isdisjoint(("family", "grid", "draws"))
    return isinstance(value, Distribution) or hasattr(type(value), "logpdf") or hasattr(type(value), "logpmf")


def as_prior(given: Any) -> Prior:
    """A `Prior` or its JSON, with lists for its arrays, or a distribution of scipy.stats."""
    if not isinstance(given, Prior | Mapping):
        return _of_scipy(given)
    weights = given.probs if isinstance(given, Prior) else given.get("probs")
    if isinstance(weights, Mapping) and any(isinstance(key, Number) for key in weights):
        raise InvalidInput("probs are by label, as text; for a count, give scipy.stats.rv_discrete(values=(k, p))")
    try:
        return msgspec.convert(as_builtins(given), Prior)
    except (msgspec.ValidationError, TypeError) as error:
        raise InvalidInput(f"this is no prior: {error}") from None


def _tokens(card: Card, find: Find, names: list[str], value: Any, together: bool) -> list[Token]:
    if isinstance(value, Prior) and (isinstance(value.draws, Mapping) or is_frame(value.draws)):
        columns = _columns(card, find, value.draws)
        value = msgspec.structs.replace(value, draws={name: columns[name] for name in names if name in columns})
    if isinstance(value, Prior) and getattr(value.draws, "shape", ())[1:] == (len(names),):
        # A list for each draw would keep the garbage collector busy for longer than the answer takes.
        value = msgspec.structs.replace(value, draws=dict(zip(names, np.asarray(value.draws).T.tolist(), strict=True)))
    if hasattr(value, "xk") and (others := [name for name in names if find(name)[0].type != "count"]):
        raise InvalidInput(f"rv_discrete is for a count, and {others[0]} is none; use a continuous family or a grid")
    prior = as_prior(value)
    if len(names) == 1:
        return [Token(names[0], prior=prior)]
    family = Distribution(prior.family, prior.parameters or {}) if prior.family else None
    if together or prior.draws is not None or (family and family.is_multivariate):
        return [Token(prior=prior, vars=names)]
    # Each part of a vector gets its own.
    priors = [as_prior(each) for each in split(family, len(names))] if family else [prior] * len(names)
    return [Token(name, prior=each) for name, each in zip(names, priors, strict=True)]


def _of_draws(card: Card, find: Find, prior: Prior) -> Token:
    if not (isinstance(prior.draws, Mapping) or is_frame(prior.draws)):
        raise InvalidInput("say which latent this prior is of, as in name=prior, or give draws by name", "context")
    columns = _columns(card, find, prior.draws)
    with named("draws"):
        if not columns:
            raise InvalidInput(f"none of these is a latent of {card.name}")
        return Token(prior=as_prior(msgspec.structs.replace(prior, draws=columns)), vars=list(columns))


def _columns(card: Card, find: Find, draws: Any) -> dict[str, Any]:
    """By each part's name. What else an earlier study's draws or a data frame hold is left out."""
    is_whole = isinstance(draws, DrawArrays) or is_frame(draws)
    columns: dict[str, Any] = {}
    for name in draws.columns if is_frame(draws) else draws:
        if is_whole and (name not in card.named or find(name)[0].role != "latent"):
            continue
        parts = find(name)
        values = np.asarray(draws[name])
        if values.shape[1:] != ((len(parts),) if parts[0].name != name else ()) or not values.ndim:
            raise InvalidInput(f"these have the shape {values.shape}; give one row for each draw", name)
        columns.update(zip((v.name for v in parts), values.reshape(len(values), len(parts)).T, strict=True))
    return columns


def _of_scipy(law: Any) -> Prior:
    try:
        family = Distribution.of(law)
    except InvalidInput:
        if hasattr(law, "resample"):  # A kernel density estimate.
            return Prior(draws=law.resample(KERNEL_DRAWS, 0).T.tolist())
        if hasattr(law, "xk") and not (law.xk % 1).any():  # Listed whole numbers, with none between them.
            counts = np.unique(law.xk[:, None] + [-1, 0, 1])
            return Prior(grid=counts.tolist(), density=law.pmf(counts).tolist())
        # Histograms, mixtures and users' own classes have no JSON, so they go as a grid.
        quantiles = getattr(law, "icdf", None) or getattr(law, "ppf", None)
        is_unfrozen = hasattr(law, "freeze") and not hasattr(law, "_histogram")
        is_slow = getattr(getattr(law, "dist", None), "name", "") in TOO_SLOW
        if quantiles is None or is_unfrozen or is_slow or not hasattr(law, "pdf"):
            raise
        points = quantiles(special().ndtr(np.linspace(-7, 7, 1001)))
        grid = np.unique(np.r_[points, np.linspace(points[0], points[-1], 1001)])
        return Prior(grid=grid.tolist(), density=law.pdf(grid).tolist())
    return Prior(family=family.family, parameters=family.parameters)
