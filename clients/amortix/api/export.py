"""A posterior with all the groups that ArviZ's checks and comparisons read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from amortix.client import replicating
from amortix.client.conditioned import Conditioned, warn
from amortix.client.exchange import Exchange, blocking
from amortix.client.results import Draws, conversions
from amortix.client.results.observed import observations
from amortix.client.results.plots import positions
from amortix.client.simulated import OwnSimulator, parameters_of, values_of
from amortix.exact.pointwise import are_rows, pointwise
from amortix.exact.refining import LocalLikelihood, Refine, as_likelihood
from amortix.exact.results import RefinedDraws
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput, RefinementFailed
from amortix.spec.extras import require

How = Refine | LocalLikelihood | bool | None


def refinement(
    card: Card, refine: How, simulator: OwnSimulator | None, likelihood: LocalLikelihood | None, is_whole: bool
) -> Refine | LocalLikelihood | bool:
    """Leaving one out takes the draws as exact, so a whole export refines them by the likelihood that it holds."""
    if refine is not None:
        return refine
    return is_whole and (_own_likelihood(refine, simulator, likelihood) or card.refinable)


def _own_likelihood(
    refine: How, simulator: OwnSimulator | None, likelihood: LocalLikelihood | None
) -> LocalLikelihood | None:
    stated = simulator.log_likelihood if isinstance(simulator, Simulator) else None
    return likelihood or Refine.of(refine).likelihood or stated


def export(
    state: Conditioned,
    draws: Draws,
    simulator: OwnSimulator | None,
    likelihood: LocalLikelihood | None,
    refine: How,
    checks: bool,
    were_given: bool,
) -> Exchange[Any]:
    """A group that this model cannot give is left out, and the attribute `left_out` says why.

    The data among draws that `were_given` are forecasts as a rule, which ArviZ keeps apart from replicates.
    """
    require("arviz", "notebook")
    if list(draws.tokens) != state.tokens or draws.model != state.card.reference:
        raise InvalidInput("these draws are of another posterior; call to_arviz on that one", "draws")
    groups = conversions.groups_of(draws)
    latents = [v.name for v in state.card.latents]
    left_out = []
    if checks and (draws.changed or not latents or not set(latents) <= set(draws)):
        left_out.append("prior, replicates and log_likelihood: they need draws of every latent, with nothing changed")
    elif checks:
        chosen = _own_likelihood(refine, simulator, likelihood)
        if were_given and "posterior_predictive" in groups:
            groups["predictions"] = groups.pop("posterior_predictive")
        steps = {
            "prior_predictive": _predictive(state, draws, simulator, groups, is_prior=True),
            "posterior_predictive": _predictive(state, draws, simulator, groups, is_prior=False),
            "log_likelihood": _log_likelihood(state, draws, chosen, groups),
        }
        for name, step in steps.items():
            try:
                yield from step if name not in groups else ()
            except (InvalidInput, RefinementFailed) as error:
                # A function that was given for this very group must not fail unseen.
                is_own = simulator and error.field in ("simulator", *state.card.named)
                if likelihood if name == "log_likelihood" else is_own:
                    raise
                left_out.append(f"{name}: {error.message}")
    if "log_likelihood" in groups and refine is None and not isinstance(draws, RefinedDraws):
        message = "loo and compare take draws as exact, and these are the network's; draw them with refine=True"
        warn([wire.Notice("approximate_draws", message)])
    return conversions.for_arviz(groups, draws, draws.seed, "\n".join(left_out))


def _predictive(
    state: Conditioned, draws: Draws, simulator: OwnSimulator | None, groups: conversions.Groups, is_prior: bool
) -> Exchange[None]:
    count = replicating.affordable(state.card, state.tokens, simulator)
    count = draws.n if count == replicating.MOST else count
    if is_prior:
        draws = yield from replicating.prior_draws(state, draws.n, (draws.seed + 2) % 2**wire.SEED_BITS)
        groups["prior"] = conversions.groups_of(draws, observed=False).get("posterior", {})
    chosen = [i for i, query in enumerate(draws.queries) if query.var in {v.name for v in state.card.parameters}]
    reply = replace(draws.reply, draws=[draws.reply.draws[i][:count] for i in chosen])
    latents = Draws(state.card, [draws.queries[i] for i in chosen], reply, state.tokens)
    replicates = yield from replicating.replicates(state, latents, simulator, is_prior)
    drawn = conversions.groups_of(replicates, observed=False)["posterior_predictive"]
    groups["prior_predictive" if is_prior else "posterior_predictive"] = drawn


def _log_likelihood(
    state: Conditioned, draws: Draws, likelihood: LocalLikelihood | None, groups: conversions.Groups
) -> Exchange[None]:
    card = state.card
    if likelihood is None and not card.refinable:
        raise InvalidInput("the server has no likelihood of this model; give likelihood=function")
    reply = yield from state.ask("log_likelihood", wire.LikelihoodRequest(), wire.LikelihoodReply, quiet=True)
    series = reply.observations
    if not (count := sum(len(each.values) for each in series)):
        raise InvalidInput("nothing was observed")
    if likelihood is None:
        step = max(1, min(replicating.PIECE_DRAWS, replicating.PIECE_VALUES // (count + len(card.variables))))
        pieces = []
        for start in range(0, draws.n, step):
            given = replicating.given_latents(state, draws, slice(start, start + step))
            request = wire.LikelihoodRequest(n=min(step, draws.n - start), given=given)
            reply = yield from state.ask("log_likelihood", request, wire.LikelihoodReply, quiet=True)
            pieces.append(np.nan_to_num(np.array(reply.log_likelihood, np.float64), nan=-np.inf))
        logs = np.concatenate(pieces)
    else:
        _, parameters = parameters_of(card.parameters, draws, values_of(state.tokens, card))
        logs = yield from blocking(pointwise, as_likelihood(likelihood), card.variables, series, parameters)
    groups["log_likelihood"] = _as_observed(state, series, logs, groups["observed_data"])


def _as_observed(state: Conditioned, series: Sequence[wire.Series], logs: Floats, observed: Any) -> dict[str, Any]:
    """In the caller's order and with its coordinates, where each observation has one term."""
    xarray = require("xarray", "notebook")
    seen = observations(state.card, state.tokens)
    name = next(iter(observed))
    is_aligned = are_rows(state.card.variables, series) and all(len(each.values) == logs.shape[1] for each in seen)
    if is_aligned:
        x = [positions(c, column) for c, column in zip(seen[0].variable.covariates, seen[0].x.T, strict=False)]
        own = np.array([*x, *(positions(each.variable, each.values) for each in seen)], np.float64)
        theirs = np.array([*zip(*series[0].x, strict=True), *(each.values for each in series)], np.float64)
        logs = logs[:, np.lexsort(theirs[::-1])[np.lexsort(own[::-1]).argsort()]]
    coords = {"chain": [0], "draw": np.arange(len(logs))}
    if (is_aligned or len(observed) == 1) and observed[name].shape == logs.shape[1:]:
        dims = observed[name].dims
        coords |= dict(observed[name].coords)
    else:
        dims = ("row",)
    return {
        name if len(observed) == 1 else "row_log_likelihood": xarray.DataArray(
            logs[None], coords, ["chain", "draw", *dims]
        )
    }
