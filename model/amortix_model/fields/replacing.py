"""A model of fields against the version that it would replace. Each reads the same fields in its own way."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from amortix.fields.streams import streamed_rows
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.errors import AmortixError
from amortix_model.evaluation.head_to_head import Question, compare
from amortix_model.fields.observer import context_of
from amortix_model.fields.serving import load_observer
from amortix_model.fields.truth import Truth
from amortix_model.inference.model import Model
from amortix_model.inference.rows import points_of
from amortix_model.publishing.replacing import current_model, fingerprints, model_of, seen_part, unseen_by
from amortix_model.store import Store
from amortix_model.training.run import Trained


def compared(store: Store, card: Card, arrays: Mapping[str, np.ndarray], truth: Truth, rows: Floats) -> Trained:
    """The card with its comparison, and the arrays with the fingerprints of the trajectories that were trained on."""
    prints = fingerprints(np.column_stack([truth.trajectories.parameters[: len(truth.features)], truth.features]))
    arrays = {**arrays, **seen_part(prints[truth.training])}
    if not (current := current_model(store, card)):
        return card, arrays
    try:
        theirs = load_observer(store, current.card)
    except AmortixError:
        return card, arrays
    new = model_of(card, arrays)
    chosen, margin = unseen_by(store, current.card, prints, truth.test)
    their_data = theirs.data_of(streamed_rows(truth.trajectories.recordings, chosen.tolist()))
    asked = _questions(new, rows[chosen])
    also_asked = _questions(current, np.column_stack([truth.trajectories.parameters[chosen], their_data]))
    return replace(card, comparison=compare(new, asked, current, also_asked, margin)), arrays


def _questions(model: Model, rows: Floats) -> list[Question]:
    """The latents, given a whole field."""
    questions = []
    latents = list(model.layout.latents)
    for number, row in enumerate(rows):
        targets = points_of(model.layout, latents, row[latents])
        questions.append(Question(number, model.reader.context(context_of(model.card.variables, row)), targets))
    return questions
