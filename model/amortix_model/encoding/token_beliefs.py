"""What a token says of a latent or a setting: its value, or a prior."""

from __future__ import annotations

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from amortix.spec.cards import Limits
from amortix.spec.errors import InvalidInput, named
from amortix.spec.multivariate import SUM_TOLERANCE
from amortix.spec.priors import LabelWeights, LatentPrior
from amortix.spec.variables import base_name
from amortix.spec.wire import Prior, Token
from amortix_model.encoding import normal_matching, prior_matching
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.shaped_priors import read_shaped
from amortix_model.encoding.token_parts import TokenParts


def claim(stated: set[int], var: int, name: str, field: str) -> None:
    if var in stated:
        raise InvalidInput(f"{name} has a token already; give it one value or one prior, alone or joint", field)
    stated.add(var)


def believe_jointly(parts: TokenParts, base: Context, old: Beliefs, stated: set[int], token: Token) -> Beliefs:
    if not token.vars or token.prior is None or (token.var, token.x, token.value) != ("", None, UNSET):
        raise InvalidInput("give the names of some latents and a prior, and leave var, x and value out", "vars")
    with named("vars"):
        latents = [parts.index(name, base) for name in token.vars]
    for var, name in zip(latents, token.vars, strict=True):
        if not parts.layout.is_latent[var]:
            raise InvalidInput(f"{name} is no latent, so it takes no prior", "vars")
        claim(stated, var, name, "vars")
    with named("prior"):
        priors = _read_shaped(parts, latents, token.prior, old.domain)
    return Beliefs.of(parts.layout, old.known, {**old.priors, **dict(zip(latents, priors, strict=True))}, old.domain)


def believe(parts: TokenParts, limits: Limits, old: Beliefs, var: int, token: Token) -> Beliefs:
    variable = parts.layout.variables[var]
    parts.location(variable, token.x, 0, ())
    belief: LatentPrior | float
    if token.prior is None:
        belief = parts.value(var, token.value, old.domain)
    else:
        try:
            if variable.role == "setting":
                raise InvalidInput(f"{variable.name} is a setting; give its value")
            if token.value not in (UNSET, None):
                raise InvalidInput("give a value or a prior, not both")
            belief = _read_prior(parts, limits, var, token.prior, old.domain)
        except InvalidInput as error:
            raise InvalidInput(error.message, "prior", error.code) from None
    if isinstance(belief, LatentPrior):
        return Beliefs.of(parts.layout, old.known, {**old.priors, var: belief}, old.domain)
    known = old.known.copy()
    known[var] = belief + 0.0
    for shares in parts.layout.dependence.shares:
        if var in shares:
            _complete_shares(known, shares, base_name(variable.name))
    return old.knowing(known)


def _complete_shares(known: Floats, shares: list[int], name: str) -> None:
    """All but one of them settle the last."""
    unknown = [var for var in shares if np.isnan(known[var])]
    left = 1 - np.nansum(known[shares])
    if left < -SUM_TOLERANCE or (left > SUM_TOLERANCE and not unknown):
        raise InvalidInput(f"the parts of {name} must sum to 1, and these make it {1 - left:.6g}", "value")
    if len(unknown) == 1 or left <= 0:
        known[unknown] = max(left, 0.0)


def _read_prior(
    parts: TokenParts, limits: Limits, var: int, prior: Prior, domain: Floats | None
) -> LatentPrior | float:
    """A prior that leaves no doubt is a known value."""
    variable = parts.layout.variables[var]
    if prior.is_shaped:
        return _read_shaped(parts, [var], prior, domain)[0]
    if variable.labels:
        probs = prior_matching.match_labels(variable.labels, prior)
        return probs.index(1.0) if max(probs) == 1.0 else LabelWeights(np.array(probs))
    match prior:
        case Prior(mean=float() | int() as mean, sd=0, interval=None, probs=None):
            return parts.value(var, mean, domain)
    _check_takes_prior(parts, [var])
    match prior:
        case Prior(mean=float() | int() as mean, sd=float() | int() as sd, interval=None, probs=None):
            by_moments = normal_matching.match_moments if variable.prior else prior_matching.match_moments
            return by_moments(parts.transform_of(var, domain), mean, sd, limits.max_prior_strength)
        case Prior(mean=None, sd=None, interval=(low, high), probs=None):
            by_interval = normal_matching.match_interval if variable.prior else prior_matching.match_interval
            return by_interval(parts.transform_of(var, domain), low, high, limits.max_prior_strength)
    raise InvalidInput('give {"mean": m, "sd": s}, {"interval": [low, high]}, a family, a grid or draws')


def _read_shaped(parts: TokenParts, latents: list[int], prior: Prior, domain: Floats | None) -> list[LatentPrior]:
    _check_takes_prior(parts, latents)
    variables = [parts.layout.variables[var] for var in latents]
    bounds = [parts.bounds_within(var, domain) for var in latents]
    return read_shaped([replace(v, bounds=own) if own else v for v, own in zip(variables, bounds, strict=True)], prior)


def _check_takes_prior(parts: TokenParts, latents: list[int]) -> None:
    layout = parts.layout
    for var in latents:
        name = layout.variables[var].name
        if not layout.is_bounded[var]:
            raise InvalidInput(f"{name} has no bounds, so this model takes no prior on it; give its value")
        if any(var in shares for shares in layout.dependence.shares):
            raise InvalidInput(
                f"{name} is part of a multivariate prior of shares, which none can replace; give its value"
            )
        if var in layout.dependence and not set(np.flatnonzero(layout.vector == layout.vector[var])) <= set(latents):
            raise InvalidInput(
                f"{name} is part of a multivariate prior, which a prior on one part cannot replace; "
                "give its value, or one prior on all the parts"
            )
