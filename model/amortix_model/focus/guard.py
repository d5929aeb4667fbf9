"""A focused model answers only where its simulations followed the prior, and refuses the rest."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np

from amortix.simulate.dataset import Dataset
from amortix.simulate.simulators import Simulator
from amortix.spec.errors import InvalidInput, OutOfFocus
from amortix.spec.wire import Notice, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.focus.region import Region, levels_of, scores_of
from amortix_model.inference.joint import sample
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.plugins import Section
from amortix_model.runtime.base import finish

CHECKED_DRAWS = 1000
# The edge is so soft that with this share of a normal posterior beyond it, the mean is off by under 0.1 SD.
MOST_OUTSIDE = 0.1
# In normal scores. A known value or a setting is simulated about so far to either side.
KNOWN_SPREAD = 0.01


def posterior_scores(model: Model, encoded: Encoded, count: int) -> Floats:
    """Draws of the latents and settings, the same each time."""
    layout = model.layout
    rng = np.random.default_rng(0)
    asked = points_of(layout, layout.parameters, np.ones(len(layout.parameters)))
    scores = scores_of(model.card.parameters, finish(sample(model, encoded, asked, count, 0)), rng)
    is_known = ~np.isnan(encoded.context.beliefs.known[layout.parameters])
    return np.asarray(scores + is_known * rng.normal(0, KNOWN_SPREAD, scores.shape))


def share_outside(model: Model, encoded: Encoded, region: Region) -> float:
    return region.share_outside(posterior_scores(model, encoded, CHECKED_DRAWS))


class Guard:
    def __init__(self, model: Model) -> None:
        assert model.card.focus
        self._model = model
        self._region = Region(model.card.focus.region)
        self._observed = _observations(model.reader.context(msgspec.convert(model.card.focus.context, list[Token])))

    def __call__(self, encoded: Encoded) -> Encoded:
        focused = f"{self._model.reference} was focused on"
        cure = "train a model with this focus, or with none"
        observed = _observations(encoded.context)
        # Less data can bring back a mode that the region lacks, and nothing inside the region would show it.
        if observed.total() < self._observed.total():
            counts = f"{self._observed.total()} observations, and {observed.total()} may allow latents"
            raise OutOfFocus(f"{focused} {counts} that it never simulated; give them all at once, or {cure}", "context")
        is_other = not observed >= self._observed
        if is_other and not encoded.fit.ok:
            cause = f"its simulations are unlike these (p = {encoded.fit.p_value:.1g})"
            raise OutOfFocus(f"{focused} other data, and {cause}; {cure}", "context")
        if (outside := share_outside(self._model, encoded, self._region)) > MOST_OUTSIDE:
            other = "other data" if is_other else "these data with other priors, known values or settings"
            cause = f"{outside:.0%} of this posterior lies outside the region that it simulated"
            raise OutOfFocus(f"{focused} {other}, and {cause}; {cure}", "context")
        if not is_other:
            return encoded
        message = f"{focused} other data. These fit its region, but a mode outside that would be missed"
        return replace(encoded, notices=[*encoded.notices, Notice("other_data", message)])

    def simulate(self, simulator: object, count: int, seed: int) -> Dataset:
        """Simulations to measure the model on."""
        if not isinstance(simulator, Simulator):
            raise InvalidInput("a focused model is measured within its region, which takes its simulator", "task")
        rng = np.random.default_rng(seed)
        return Dataset.of(*simulator.run(count, rng, places=levels_of(self._region.draw(count, rng))))


def _observations(context: Context) -> Counter[bytes]:
    """In single precision, which mostly survives their being written as text."""
    return Counter(point.tobytes() for point in np.delete(context.points, col.POINT_ROW, 1).astype(np.float32))


def _attach(model: Model, weights: object) -> None:
    guard = Guard(model)
    model.guard = guard
    model.extensions["simulate"] = guard.simulate


SECTION = Section(_attach)
