"""The user's own bounds and goal, which a model such as `optimize` takes as part of its context."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from amortix.client.conditioned import Domain
from amortix.client.tokens import to_bounds
from amortix.spec import errors
from amortix.spec.bounds import same_bounds
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import SuggestRequest

_SIGNS = {"minimize": 1.0, "maximize": -1.0}


def sign_of(goal: object) -> float:
    """What a value is multiplied by, so that less is better."""
    if not isinstance(goal, str) or goal not in _SIGNS:
        raise InvalidInput('use "minimize" or "maximize"', "goal")
    return _SIGNS[goal]


def take_domain(card: Card, named: dict[str, Any], before: Domain) -> tuple[Card, Domain]:
    """The card for the bounds, and the domain. Both `bounds` and `goal` are removed from `named`."""
    if not card.takes_domain:
        return card, before
    bounds = to_bounds(named.pop("bounds", before.get("bounds")))
    goal = named.pop("goal", before.get("goal", "minimize"))
    most = len(card.variables[0].covariates)
    if not bounds or len(bounds) > most:
        raise InvalidInput(f"give bounds for 1 to {most} inputs, such as bounds=[(0, 1), (-5, 5)]", "bounds")
    sign_of(goal)
    with errors.named("bounds"):
        return _within(card, bounds), Domain(bounds=bounds, goal=goal)


def in_domain(request: SuggestRequest, domain: Domain) -> SuggestRequest:
    """A request may repeat its posterior's goal, and its bounds but for rounding. It cannot change them."""
    if not domain:
        return request
    if request.goal in tuple(_SIGNS) and request.goal != domain["goal"]:
        raise InvalidInput(f"this posterior is to {domain['goal']}; call condition(goal={request.goal!r})", "goal")
    if request.bounds is None:
        return request
    if not same_bounds(request.bounds, domain["bounds"]):
        raise InvalidInput("this posterior has other bounds; call condition(bounds=...), or give candidates", "bounds")
    return replace(request, bounds=domain["bounds"])


def _within(card: Card, bounds: list[tuple[float, float]]) -> Card:
    """With the user's bounds on its covariates, and without the inputs that have none."""
    data, *latents = card.variables
    covariates = [replace(c, bounds=ends, optional=False) for c, ends in zip(data.covariates, bounds, strict=False)]
    unused = {covariate.name for covariate in data.covariates[len(bounds) :]}
    kept = (latent for latent in latents if latent.optimum_of not in unused)
    return replace(card, variables=(replace(data, covariates=tuple(covariates)), *kept))
