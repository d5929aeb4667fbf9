"""The evaluations of one optimization so far, and the requests that they make. The optimizers wrap this."""

from __future__ import annotations

import threading
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from amortix.client.conditioned import Conditioned, condition, get_card, model_path
from amortix.client.exchange import Exchange, ask
from amortix.client.tokens import to_bounds, to_numbers, to_tokens
from amortix.optimize.domains import sign_of, take_domain
from amortix.spec import wire
from amortix.spec.arrays import LARGEST, Floats, whole
from amortix.spec.bounds import snap, tolerance
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput, check_keywords

# A told point stands for a pending one within this share of the bounds, since people round their settings.
ROUNDING = 0.05
MOST_FAILED = 25
# A suggestion may repeat a point that its request had no room for. It is asked for so many times at most.
TRIES = 16


class CampaignOptions(TypedDict, total=False):
    prior: Any  # on where the optimum is: a Prior or None for each input
    seed: int | None
    method: str | None
    model: str


class Campaign:
    def __init__(self, bounds: Any, goal: str, options: CampaignOptions) -> None:
        check_keywords(options, CampaignOptions, "client")
        self._sign = sign_of(goal)
        self.bounds: Floats = np.array(to_bounds(() if bounds is None else bounds))
        self.goal = goal
        self._options = options
        self.pending: list[Floats] = []
        self._told = np.empty((0, len(self.bounds) + 1))
        self._card: Card | None = None
        self._telling = threading.Lock()
        self._rng = np.random.default_rng(wire.as_seed(options.get("seed")))

    @property
    def points(self) -> Floats:
        """[evaluations, inputs], in the order they were told."""
        return self._told[:, :-1].copy()

    @property
    def values(self) -> Floats:
        """NaN where an evaluation failed."""
        return self._told[:, -1].copy()

    @property
    def best(self) -> tuple[Floats, float]:
        """The best point so far, and its value."""
        told = self._told
        if np.isnan(told[:, -1]).all():
            raise InvalidInput("no evaluation has given a finite value yet")
        *x, value = told[np.nanargmin(self._sign * told[:, -1])].tolist()
        return np.array(x), value

    def tell(self, x: Any, value: Any) -> None:
        """Record results, whether or not their points were asked for.

        Args:
            x: A point, or several.
            value: The function's value at each. None, NaN or an infinity says that the evaluation failed.
        Raises:
            InvalidInput: A point is outside the bounds, or the shapes disagree.
        Example:
            optimizer.tell([2, 200], 0.97)
        """
        places = to_numbers(x, "x")
        values = to_numbers(value, "value").ravel()
        low, high = self.bounds.T
        if places.size != len(values) * len(low) or (places.ndim > 1 and places.shape[-1] != len(low)):
            raise InvalidInput(
                f"give one value for each point of {len(low)} inputs; x has the shape {places.shape}, "
                f"and there are {len(values)} values",
                "x",
            )
        places = snap(places.reshape(len(values), len(low)), low, high)
        if len(outside := places[~((places >= low) & (places <= high)).all(1)]):
            raise InvalidInput(f"{outside[0].tolist()} is not within the bounds {self.bounds.tolist()}", "x")
        with self._telling:
            self._told = np.r_[self._told, np.c_[places, np.where(np.abs(values) <= LARGEST, values, np.nan)]]
            for place in places:
                distances = [np.abs((place - other) / (high - low)).max() for other in self.pending]
                if min(distances, default=1.0) <= ROUNDING:
                    del self.pending[int(np.argmin(distances))]

    def __repr__(self) -> str:
        failed = int(np.isnan(self.values).sum())
        told = len(self._told)
        best = "; best {1:.6g} at {0}".format(*self.best) if failed < told else ""
        return (
            f"<{type(self).__name__} to {self.goal}: {told} told, {failed} failed, {len(self.pending)} pending{best}>"
        )

    def _ask(self, n: int | None) -> Exchange[Floats]:
        card = yield from self._get_card()
        count = 1 if n is None else whole(n, "n")
        with self._telling:
            known = self._known(card)
            pending = self.pending[::-1]
            earlier = np.vstack([self.points, *pending])
        places = np.empty((0, len(self.bounds)))
        for tries_left in reversed(range(TRIES)):
            sent = pending[: max(card.limits.max_joint - count, 0)]
            new = yield from self._suggest(card, known, sent, count)
            # What the model repeats knowingly, it has no other place for.
            repeats = self._among(new, earlier) & ~self._among(new, np.vstack([known["y"][0], *sent]))
            repeats &= tries_left > 0
            places = np.concatenate([places, new[~repeats]])
            if not repeats.any():
                break
            earlier = np.concatenate([earlier, new])
            pending = [*new[repeats], *new[~repeats], *pending]
            count = int(repeats.sum())
        with self._telling:
            self.pending.extend(places.copy())
        return places[0] if n is None else places

    def _among(self, places: Floats, others: Floats) -> NDArray[np.bool_]:
        """Exactly, or as float32 holds them."""
        margins = tolerance(places, self.bounds[:, 1] - self.bounds[:, 0])[:, None]
        return np.asarray((np.abs(places[:, None] - others) <= margins).all(2).any(1))

    def _suggest(
        self, card: Card, known: dict[str, Any], pending: list[Floats], count: int, candidates: Floats | None = None
    ) -> Exchange[Floats]:
        named = dict(known)
        narrowed, domain = take_domain(card, named, {})
        request = wire.SuggestRequest(
            context=to_tokens(narrowed, None, named),
            n=count,
            candidates=None if candidates is None else candidates.tolist(),
            pending=[place.tolist() for place in pending],
            method=self._options.get("method"),
            seed=wire.next_seed(self._rng),
            **domain,
        )
        # The reply's warnings are about the posterior, and come with that.
        reply = yield from ask("POST", f"{model_path(card.reference)}/suggest", wire.SuggestReply, request)
        return np.array([each.x for each in reply.suggestions], np.float64)

    def _choose(self, candidates: Floats) -> Exchange[Floats]:
        """The most promising of these places [count, inputs]. It does not become pending."""
        card = yield from self._get_card()
        pending = self.pending[::-1][: card.limits.max_joint - 1]
        free = candidates[~self._among(candidates, np.reshape(pending, (-1, len(self.bounds))))]
        if len(free) > 1:
            free = yield from self._suggest(card, self._known(card), pending, 1, free)
        return np.asarray(free[0] if len(free) else candidates[0])

    def _condition(self) -> Exchange[Conditioned]:
        card = yield from self._get_card()
        known = self._known(card)
        card, domain = take_domain(card, known, {})
        return (yield from condition(card, None, known, domain))

    def _get_card(self) -> Exchange[Card]:
        card = self._card or (yield from get_card(self._options.get("model", "optimize")))
        if not card.takes_domain:
            raise InvalidInput(f"{card.name} does not take your own bounds; use optimize, or call suggest", "model")
        self._card = card
        return card

    def _known(self, card: Card) -> dict[str, Any]:
        """More results than the model takes are thinned: the better half stays, and some of every other rank."""
        broken = np.isnan(self._told[:, -1])
        failed = self._told[broken][-MOST_FAILED:]
        results = self._told[~broken]
        if len(results) > (room := card.limits.max_observations - len(failed)):
            others = np.linspace(room // 2, len(results) - 1, room - room // 2).astype(np.int64)
            results = results[np.argsort(self._sign * results[:, -1])[np.r_[: room // 2, others]]]
        told = np.r_[results, failed]
        prior = self._options.get("prior")
        known = {"y": (told[:, :-1], told[:, -1]), "bounds": self.bounds, "goal": self.goal}
        return known if prior is None else known | {"x_opt": prior}
