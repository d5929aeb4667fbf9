"""Before a version is published, it is compared with the one that it would replace.

A version that learned from a fixed dataset keeps a fingerprint of each row that it was trained on, so that it is later
judged on other rows.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from amortix.spec.cards import Card, Limits
from amortix.spec.errors import AmortixError, BadModel
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.evaluation.cases import case_sizes, simulate_cases
from amortix_model.evaluation.head_to_head import (
    HELD_OUT,
    PERHAPS_TRAINED_ON,
    Margin,
    Question,
    compare,
    same_variables,
)
from amortix_model.inference.model import Model
from amortix_model.loading import load_model
from amortix_model.runtime.base import Runner
from amortix_model.simulations.sources import AllBut, InTurn, Rows, in_blocks, usable_in
from amortix_model.simulations.training_data import FEWEST_HELD_OUT, TrainingData, held_out_rows
from amortix_model.store import SEEN, Store, as_part, parts_with_weights

FEWEST_CASES = FEWEST_HELD_OUT
MOST_CASES = 600
MOST_REPEATS = 10
# Keeps these simulations apart from those of training and evaluation.
STREAM = 21

log = logging.getLogger(__name__)


def compared(store: Store, card: Card, weights: Mapping[str, np.ndarray], training_data: TrainingData) -> Card:
    """The card with its comparison, if the name has a current version that answers the same questions."""
    card = replace(card, comparison=None)
    if not (current := current_model(store, card)) or not (limits := _shared(card.limits, current.card.limits)):
        return card
    source = training_data.unseen()
    count = MOST_CASES
    margin = HELD_OUT
    if rows := _rows_of(training_data):
        held_out = held_out_rows(rows.count + training_data.held_out)
        told = current.card.training
        chosen = held_out[:MOST_CASES]
        if (
            told
            and told.dataset_rows
            and (told.origin, told.dataset_rows) != (training_data.origin, training_data.rows)
        ):
            chosen, margin = unseen_by(store, current.card, _fingerprints_of(rows.rows), held_out)
        source = InTurn(rows.rows, chosen)
        count = len(chosen)
    new = model_of(card, weights)
    rng = np.random.default_rng([0, 0, STREAM])
    # A small dataset's rows are each asked about several times, with other parts of them as the context.
    sizes = case_sizes(new, limits, count * min(MOST_REPEATS, MOST_CASES // count), rng)
    cases = (case for batch in simulate_cases(new, source, sizes, rng, limits) for case in batch.cases)
    questions = [
        Question(number % count, case.encoded.context, targets)
        for number, case in enumerate(cases)
        if len(targets := np.concatenate([case.latents, case.future[:1]]))
    ]
    if len({question.simulation for question in questions}) < 2:
        return card
    return replace(card, comparison=compare(new, questions, current, questions, margin))


def current_model(store: Store, card: Card) -> Model | None:
    """One that cannot be served is no reason to hold another back."""
    if store.has(card.name):
        try:
            current = store.card(card.name, store.current(card.name))
            # A focused version answers other questions than any other does.
            if same_variables(card, current) and not current.focus:
                return load_model(current, store.weights(current.name, current.version))
        except AmortixError as error:
            log.warning("The new version of %s is compared with nothing: %s", card.name, error)
    return None


def model_of(card: Card, weights: Mapping[str, np.ndarray], runner: Runner | None = None) -> Model:
    """Just as it will be stored."""
    parts = parts_with_weights(card)
    read = [key for key in weights if "/" not in key or key.partition("/")[0] in parts]
    return load_model(card, {key: weights[key].astype(np.float32) for key in read}, runner=runner)


def unseen_by(store: Store, current: Card, prints: np.ndarray, held_out: Ints) -> tuple[Ints, Margin]:
    """The rows to compare on, given each usable row's fingerprint and those that the new version held out."""
    with suppress(BadModel, KeyError):  # It has no fingerprints.
        unseen = np.flatnonzero(~np.isin(prints, store.part(current, SEEN)["rows"]))
        by_both = held_out[np.isin(held_out, unseen)]
        # Rows that only the new version was trained on flatter that one, so they cannot hold back an equal.
        others = np.random.default_rng(0).permutation(np.setdiff1d(unseen, held_out))
        if len(chosen := np.concatenate([by_both, others[: max(0, FEWEST_CASES - len(by_both))]])) >= FEWEST_CASES:
            return chosen[:MOST_CASES], HELD_OUT
    return held_out[:MOST_CASES], PERHAPS_TRAINED_ON


def seen_in(training_data: TrainingData) -> dict[str, np.ndarray]:
    """The part to publish with a model that was trained on this."""
    if not (rows := _rows_of(training_data)):
        return {}
    return seen_part(np.delete(_fingerprints_of(rows.rows), held_out_rows(rows.count + training_data.held_out)))


def seen_part(prints: np.ndarray) -> dict[str, np.ndarray]:
    return as_part(SEEN, {"rows": np.unique(prints)})


def fingerprints(rows: Floats) -> np.ndarray:
    """32 bits for each row. Of single precision, which mostly survives a table's being written as text."""
    with np.errstate(over="ignore"):
        bits = np.where(np.isnan(rows), np.inf, rows + 0.0).astype("<f4").view("<u4").astype(np.uint64)
    # Each number is mixed with its column by multiplications that overflow.
    mixed = (bits + (np.arange(1, rows.shape[1] + 1, dtype=np.uint64) << 32)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed.sum(1, dtype=np.uint64) >> 32, "<u4")


def _fingerprints_of(rows: Rows) -> np.ndarray:
    return np.concatenate(list(map(fingerprints, in_blocks(rows, usable_in(rows)))))


def _rows_of(training_data: TrainingData) -> AllBut | None:
    return training_data.source if isinstance(training_data.source, AllBut) else None


def _shared(one: Limits, other: Limits) -> Limits | None:
    """What both were trained for."""
    least, most = max(one.min_observations, other.min_observations), min(one.max_observations, other.max_observations)
    if least > most:
        return None
    return Limits(
        max_observations=most,
        min_observations=least,
        max_prior_strength=min(one.max_prior_strength, other.max_prior_strength),
        takes_priors=one.takes_priors and other.takes_priors,
    )
