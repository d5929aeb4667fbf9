"""Tokenizing for a served model, without torch."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np
import safetensors.numpy
from msgspec import UNSET, UnsetType

from amortix.fields.features import family_sizes, features_of
from amortix.fields.reader import Reader
from amortix.fields.schema import FIELD, as_field
from amortix.fields.wire import UNUSUAL, Behaviour, ReaderWeights, TokenizeRequest, field_card
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.errors import BadModel, InvalidInput, UnfamiliarField
from amortix.spec.wire import Notice
from amortix_model.fields.observer import Observer, context_of
from amortix_model.fields.section import OBSERVER, READER, TOKENIZER
from amortix_model.fields.tokenizer import FARTHEST, Tokenizer
from amortix_model.inference.model import Model
from amortix_model.store import Store

CHANCE = "That may be chance; if your other recordings get this warning too, the simulator does not describe them"

_observers: WeakKeyDictionary[Model, Observer] = WeakKeyDictionary()


def behaviour_of(model: Model, store: Store, request: TokenizeRequest) -> Behaviour:
    """Any field at all has data, and they look like any others. Only what they leave out shows that it is foreign."""
    card = model.card
    described = field_card(card)
    observer = _observer_of(model, store)
    features, readings = _given(card, observer, request)
    tokenized = observer.tokenizer.tokenize(features)
    novelty = float(observer.tokenizer.novelty(tokenized)[0])
    unlike = f"this field is unlike those that {card.reference} learned from"
    refusals = []
    cautions = []
    if novelty > described.threshold:
        refusals.append(f"its novelty is {novelty:.3g}, where 99% of true ones stay within {described.threshold:.3g}")
    elif novelty > described.caution:
        cautions.append(f"is more unusual than 95% of those that {card.reference} learned from (novelty {novelty:.3g})")
    misfit: float | UnsetType = UNSET
    if described.reader is not UNSET:
        misfit = float(observer.misfit(tokenized, readings)[0])
        if misfit > described.reader.threshold:
            refusals.append(
                f"no parameters explain how it changes from frame to frame: its misfit is {misfit:.3g}, "
                f"where 98% of true ones stay within {described.reader.caution:.3g}"
            )
        elif misfit > described.reader.caution:
            cautions.append(
                f"follows the simulator's dynamics less closely than 98% of true ones (misfit {misfit:.3g})"
            )
    notices = [Notice(UNUSUAL, f"this field {', and '.join(cautions)}. {CHANCE}")] if cautions else []
    if refusals:
        problem = f"{unlike}: {'; and '.join(refusals)}"
        if request.strict:
            raise UnfamiliarField(
                f"{problem}. Check its units, the order of its channels, the time between its frames and its noise "
                "against the simulator's, and whether that lacks a source, a drift or a dependence on direction. "
                "To get its tokens all the same, tokenize it with strict set to false",
                FIELD,
            )
        notices = [Notice("poor_fit", f"{problem}; do not trust an answer from these tokens")]
    return Behaviour(
        model=card.reference,
        tokens=context_of([v for v in card.variables if v.role == "data"], observer.data(tokenized, readings)[0]),
        codes=tokenized.tokens[0].tolist(),
        category=int(observer.tokenizer.categories(tokenized)[0]),
        reconstruction_error=float(tokenized.errors[0]),
        novelty=novelty,
        threshold=described.threshold,
        misfit=misfit,
        familiar=not refusals,
        warnings=notices,
    )


def reader_of(model: Model, store: Store) -> ReaderWeights:
    if not (reader := _observer_of(model, store).reader):
        raise InvalidInput(f"{model.card.reference} reads a field by its features alone, and has no reader", "model")
    return ReaderWeights(model.card.reference, weights_of(reader))


def weights_of(reader: Reader) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in reader.arrays.items()})


def load_observer(store: Store, card: Card) -> Observer:
    described = field_card(card)
    size = 0 if described.reader is UNSET else described.reader.size
    parts = [store.part(card, part) for part in (TOKENIZER, READER, OBSERVER)[: 3 if size else 1]]
    try:
        tokenizer = Tokenizer(parts[0])
        observer = (
            Observer(tokenizer, Reader(described.shape, parts[1]), parts[2]) if size else Observer(tokenizer, None, {})
        )
        with np.errstate(all="ignore"):
            tokenized = tokenizer.tokenize(np.zeros((1, sum(family_sizes(described.shape[1])))))
            trials = [tokenizer.novelty(tokenized), observer.misfit(tokenized, np.zeros((1, size))) if size else 0.0]
        wanted = [(v.name, v.labels) for v in card.variables if v.role == "data"]
        finite = all(np.isfinite(array).all() for array in (*trials, *(a for part in parts for a in part.values())))
        if finite and wanted == [(v.name, v.labels) for v in observer.variables()]:
            return observer
    except (KeyError, ValueError, IndexError, TypeError, InvalidInput):
        pass
    raise BadModel(f"the tokenizer of {card.reference}, or its reader, is not the one that its card describes")


def _observer_of(model: Model, store: Store) -> Observer:
    if model not in _observers:
        _observers[model] = load_observer(store, model.card)
    return _observers[model]


def _given(card: Card, observer: Observer, request: TokenizeRequest) -> tuple[Floats, Floats]:
    """The features and the reading, each as one row."""
    described = field_card(card)
    if (request.field is None) == (request.features is None) or (request.field and request.reading):
        raise InvalidInput("give a field, or its features and its reading, and not both", FIELD)
    if request.field is not None:
        fields = as_field(request.field, described.shape)[None]
        return features_of(fields), observer.readings(fields)
    features = _row(request.features, sum(family_sizes(described.shape[1])), "features")
    reading = _row(request.reading, 0 if described.reader is UNSET else described.reader.size, "reading")
    return features, np.clip(reading, -FARTHEST, FARTHEST)


def _row(given: list[float] | None, count: int, name: str) -> Floats:
    row = np.array([given or []], np.float64)
    if row.size != count or not np.isfinite(row).all():
        raise InvalidInput(f"give {count} finite numbers, as a current SDK computes them, or the field itself", name)
    return row
