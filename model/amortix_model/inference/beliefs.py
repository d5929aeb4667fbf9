"""Encodes contexts for a user: their priors are applied by the network or by Bayes' rule, and held against the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Fit, Notice
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.encoding.shaped_priors import MOST_JOINT
from amortix_model.inference import conflict, notices, stated
from amortix_model.inference.conflict import Tension
from amortix_model.inference.failures import with_failures
from amortix_model.inference.fit import ALARM_LEVEL
from amortix_model.inference.misfits import explained, is_table
from amortix_model.inference.model import Coming, Encoded, Model
from amortix_model.inference.reweighting import Reweighting
from amortix_model.inference.rows import in_passes
from amortix_model.inference.tried_designs import untried_design
from amortix_model.runtime.base import finish

# The network learned priors mostly from cases that agree with them. Where the p-value may be below a level, Bayes' rule
# checks its answer, and replaces it if a mean is so many SDs off. Attention errs sooner, so it has the stricter level
# for as many priors as are quick to check.
STRAINED_LEVEL, STRICTER_LEVEL, QUICK_PRIORS, MOST_OFF = 0.02, 0.1, 2, 0.25
# So many draws tell that, and whether a posterior piles up.
DRAWS = 64
# A conflict counts for this much in the fit check, so that the two together raise few more false alarms.
SHARE_OF_ALARMS = 0.25
# The p-value of a design unlike all that were tried, and that below which a posterior lies too far out in its prior.
UNTRIED, FAR_OUT = 1e-3, ALARM_LEVEL * SHARE_OF_ALARMS
NO_TENSION = Tension(1.0, np.zeros(0, np.int64))


def encode(model: Model, contexts: Sequence[Context], coming: Coming = None) -> list[Encoded]:
    return [_if_untaught(model, with_failures(model, each)) for each in _under_priors(model, contexts, coming)]


def _under_priors(model: Model, contexts: Sequence[Context], coming: Coming) -> list[Encoded]:
    if not any(context.stated.intersection(model.layout.latents) for context in contexts):
        return _explained(model, contexts, coming)
    is_shaped = [_needs_reweighting(model, context) for context in contexts]
    encoded = _explained(
        model, [_unstated(model, c) if shaped else c for c, shaped in zip(contexts, is_shaped, strict=True)], coming
    )
    asked = [_checked(model, each.context) for each in encoded]
    rows = [row for row, var in enumerate(asked) if len(var)]
    sizes = [len(encoded[row].memory.tokens) + len(asked[row]) for row in rows]
    columns = [encoded[row] for row in rows], [asked[row] for row in rows]
    found = in_passes(partial(conflict.screen, model), sizes, model.pass_tokens, *columns)
    screened = dict(zip(rows, found, strict=True))
    strained = [row for row in screened if not is_shaped[row] and _is_strained(model, contexts[row], screened[row][1])]
    bases = dict(zip(strained, _explained(model, [_unstated(model, contexts[row]) for row in strained]), strict=True))
    for row, context in enumerate(contexts):
        of_known, of_priors = screened.get(row, (NO_TENSION, NO_TENSION))
        if is_shaped[row]:
            encoded[row] = _reweighted(model, encoded[row], context)
        elif row in bases:
            encoded[row] = _reweighted(model, bases[row], context, encoded[row])
        elif of_priors.p_value < ALARM_LEVEL:
            encoded[row] = _flagged(model, encoded[row], of_priors, "prior", notices.UNTAUGHT)
        if of_known.p_value < ALARM_LEVEL:
            encoded[row] = _flagged(model, encoded[row], of_known, "value", notices.UNTAUGHT)
    return encoded


def imagined(model: Model, context: Context) -> Encoded:
    """Reweighted, and never refused: for a context that was accepted, with values that a search supposes."""
    [base] = model.encode([_unstated(model, context)])
    reweighted, _ = Reweighting(model, base, context.beliefs, stated.with_priors(model, context.beliefs)).run()
    return replace(base, context=context, reweighted=replace(reweighted, fault=""))


def _explained(model: Model, contexts: Sequence[Context], coming: Coming = None) -> list[Encoded]:
    return [explained(model, each) for each in model.encode(contexts, coming)]


def _needs_reweighting(model: Model, context: Context) -> bool:
    """Whether it has a prior that the network cannot be told."""
    beliefs = context.beliefs
    return beliefs.shaped_bytes > 0 if model.card.limits.takes_priors else len(stated.with_priors(model, beliefs)) > 0


def _unstated(model: Model, context: Context) -> Context:
    return replace(context, beliefs=stated.unstated(model, context))


def _checked(model: Model, context: Context) -> Ints:
    """The known latents, and then those with priors. Data may overrule a doubted prior, so that is no conflict."""
    layout = model.layout
    var = np.flatnonzero(layout.is_latent & ~np.isnan(context.beliefs.known))
    var = np.concatenate([var, stated.with_priors(model, context.beliefs)])
    var = var[layout.is_bounded[var] & (layout.doubt[var] == 0)]
    # The last of some shares follows from the others.
    last = [parts[-1] for parts in layout.dependence.shares]
    return np.array([each for each in var if each not in last and len(context.points)], np.int64)


def _is_strained(model: Model, context: Context, tension: Tension) -> bool:
    """Whether Bayes' rule should check the network's answer, and can."""
    if tension.p_value >= STRICTER_LEVEL:
        return False
    count = len(stated.with_priors(model, context.beliefs))
    is_quick = model.encoder == "attention" and count <= QUICK_PRIORS
    return is_quick or (tension.p_value < STRAINED_LEVEL and count <= MOST_JOINT)


def _reweighted(model: Model, base: Encoded, context: Context, told: Encoded | None = None) -> Encoded:
    """`told` is the network's own answer, where it takes these priors."""
    if len(var := stated.with_priors(model, context.beliefs)) > MOST_JOINT:
        message = f"{len(var)} latents have priors; beside a family, a grid or draws, up to {MOST_JOINT} may"
        raise InvalidInput(message, "context", "over_limit")
    reweighting = Reweighting(model, base, context.beliefs, var)
    reweighted, weighed = reweighting.run()
    tension = conflict.of_priors(reweighting, weighed) if len(context.points) else NO_TENSION
    conflicts = tension.p_value < ALARM_LEVEL
    refusal = reweighted.fault and notices.untrusted(reweighting.names, reweighted.fault)
    if told and refusal and not conflicts:
        return told
    kept = [notice for notice in base.notices if notice.code != "at_bound"] + notices.cut(model.layout, context.beliefs)
    # A prior that the network takes is never refused.
    encoded = replace(
        base, context=context, reweighted=replace(reweighted, fault="" if told else refusal), notices=kept
    )
    if len(context.points) and (told or not refusal):
        var = np.concatenate([reweighted.var, stated.others(model, encoded)])
        drawn = finish(stated.spread(model, encoded, var, DRAWS))
        if told and not conflicts and _agrees(model, told, var, drawn):
            return told
        kept += model.edges.drawn_up(var, drawn, context, model.frame([base]))
    if conflicts:
        return _flagged(model, encoded, tension, "prior", reweighted.fault)
    return replace(encoded, notices=[Notice("untrusted_prior", refusal), *kept]) if refusal else encoded


def _agrees(model: Model, told: Encoded, var: Ints, drawn: Floats) -> bool:
    """Whether the network's own means are those of these draws [n, var]."""
    heads = model.runner.output_heads
    raw = told.probed[np.searchsorted(model.layout.latents, var)].astype(np.float64)
    positions = np.exp(heads.categories(raw).log_weight) @ np.arange(heads.labels)
    means = np.where(model.layout.is_categorical[var], positions, heads.numbers(raw, 1.0).moments()[0])
    # Draws of a label or a count may all be the same.
    least = 0.1 * (model.layout.is_categorical | model.layout.is_count)[var]
    return bool((np.abs(means - drawn.mean(0)) <= MOST_OFF * np.maximum(drawn.std(0), least)).all())


def _flagged(model: Model, encoded: Encoded, tension: Tension, belief: str, fault: str) -> Encoded:
    names = [model.layout.variables[var].name for var in tension.culprits]
    return _doubted(model, encoded, tension.p_value, notices.conflicting(names, belief, tension.p_value, fault), fault)


def _if_untaught(model: Model, encoded: Encoded) -> Encoded:
    """The network's predictions may fit where it saw too few simulations to know the posterior."""
    if unlike := untried_design(model.card, model.layout, encoded.context.points):
        encoded = _doubted(model, encoded, UNTRIED, notices.untried(model.card, unlike))
    # Among few rows a posterior is wide, and the network's error small beside it.
    if is_table(model, encoded) and (tension := conflict.of_declared(model, encoded)).p_value < FAR_OUT:
        names = [model.layout.variables[var].name for var in tension.culprits]
        encoded = _doubted(model, encoded, tension.p_value, notices.far_out(names))
    return encoded


def _doubted(model: Model, encoded: Encoded, p_value: float, why: Notice, fault: str = notices.UNTAUGHT) -> Encoded:
    p_value = min(p_value / SHARE_OF_ALARMS, encoded.fit.p_value)
    fit = Fit(p_value >= ALARM_LEVEL, p_value, encoded.fit.misfits)
    told = [why]
    if fault and not fit.ok and all(notice.code != "poor_fit" for notice in encoded.notices):
        told.append(notices.poor_fit(model.card, fit))
    return replace(encoded, fit=fit, notices=told + encoded.notices)
