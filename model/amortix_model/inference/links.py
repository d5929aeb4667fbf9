"""The network's density of some latents' places, a link of their chain at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from amortix.spec.priors import DECLARED, UNIFORM, LatentPrior
from amortix.spec.space import MARGIN, count_stretch, log_density_within
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.plans import latent_plan
from amortix_model.network.heads import Mixture, OutputHeads
from amortix_model.runtime.base import DrawPlan, Memory, Runner

# Values of the first latent that are within this share of their SD take the next step together.
TOGETHER = 0.05
# A network hedges with faint, wide components, which a far prior would blow up. Those under this weight fade out.
FAINT = 0.01


def without_faint(heads: OutputHeads, raw: Tokens) -> Floats:
    kept = raw.astype(np.float64)
    logs = heads.numbers(kept).log_weight
    logs -= np.log1p(FAINT**4 * np.exp(-4 * logs.clip(-50, 0)))
    return kept


def on_scale(plan: DrawPlan, j: int, places: Floats) -> Floats:
    """As the network is told them: a label's position, or z."""
    if plan.labels[j]:
        return np.asarray(np.floor(places * plan.labels[j]))
    return np.asarray(plan.transform[j].rounded(2 * places - 1) if plan.is_count[j] else 2 * places - 1)


@dataclass(frozen=True)
class Links:
    """Places are [n, latents]. Within a label's or a whole number's stretch, they follow the default prior."""

    runner: Runner
    memory: Memory
    plan: DrawPlan
    defaults: Sequence[LatentPrior]
    together: float = TOGETHER

    @staticmethod
    def of(model: Model, encoded: Encoded, var: Ints) -> Links:
        plan = latent_plan(model, encoded, var)
        defaults = [DECLARED if declared else UNIFORM for declared in model.layout.is_declared[var]]
        return Links(model.runner, encoded.memory, plan, defaults)

    def distributions(self, places: Floats) -> Iterator[Tokens]:
        """Each latent's, given the places before it. The caller may fill those in as it goes."""
        plan = self.plan
        assert plan.first is not None
        yield plan.first
        if len(plan.queries) > 1:
            stepper = self.runner.stepper(self.memory, plan)
            z = on_scale(plan, 0, places[:, 0])
            near = z if plan.labels[0] or plan.is_count[0] else np.round(z / (self.together * z.std() + 1e-12))
            _, group = np.unique(near, return_inverse=True)
            stepper.branch(np.zeros(group.max() + 1, np.int64))
            yield stepper.step(plan.buffered(0, np.bincount(group, z) / np.bincount(group)), plan.queries[1])[group]
        for j in range(2, len(plan.queries)):
            if j == 2:
                stepper.branch(group)
            yield stepper.step(plan.buffered(j - 1, on_scale(plan, j - 1, places[:, j - 1])), plan.queries[j])

    def log_densities(self, places: Floats) -> Floats:
        """[n, latents]"""
        each = enumerate(self.distributions(places))
        return np.column_stack(
            [self.log_density(j, without_faint(self.plan.heads, raw), places[:, j]) for j, raw in each]
        )

    def draw(self, levels: Floats) -> tuple[Floats, Floats, tuple[Floats, Floats]]:
        """Places and their `log_densities`, from uniform numbers [n, latents, 2], and each link's mean and variance."""

        places, logs, means, variances = np.zeros((4, *levels.shape[:2]))
        for j, own in enumerate(self.distributions(places)):
            raw = without_faint(self.plan.heads, own)
            places[:, j] = means[:, j] = self.drawn(j, raw, levels[:, j])
            logs[:, j] = self.log_density(j, raw, places[:, j])
            if not self.plan.labels[j]:
                first, second = self.plan.heads.numbers(raw).moments()
                means[:, j], variances[:, j] = (first + 1) / 2, (second - first**2) / 4
        return places, logs, (means, variances)

    def drawn(self, j: int, raw: Floats, levels: Floats) -> Floats:
        plan = self.plan
        raw = np.broadcast_to(raw, (len(levels), raw.shape[1]))
        if count := plan.labels[j]:
            return np.asarray((plan.heads.categories(raw).draw(*levels.T) + levels[:, 1]) / count)
        places = (plan.heads.numbers(raw, 1.0).draw(*levels.T) + 1) / 2
        # The last digits of a level are as good as a new one.
        return self.spread(j, places, 1000 * levels[:, 1] % 1)

    def spread(self, j: int, places: Floats, levels: Floats) -> Floats:
        """The network learned only each count's total, so a count's place is drawn afresh within its stretch."""
        if self.plan.is_count[j]:
            start, end = map(self.defaults[j].cdf, count_stretch(self.plan.transform[j], places))
            places = self.defaults[j].quantiles(start + (end - start) * levels)
        return np.asarray(places.clip(MARGIN, 1 - MARGIN))

    def log_density(self, j: int, raw: Floats, places: Floats) -> Floats:
        plan = self.plan
        if count := plan.labels[j]:
            logs = plan.heads.categories(raw).log_weight
            return np.asarray(
                logs[np.arange(len(places)) % len(raw), (places * count).astype(np.int64)] + np.log(count)
            )
        return self.number_log_density(j, plan.heads.numbers(raw, 1.0), places)

    def log_densities_within(self, places: Floats) -> Floats:
        """[n, latents]: the part of `log_densities` that the default prior gives within a whole number's stretch."""
        logs = np.zeros(places.shape)
        for j in np.flatnonzero(self.plan.is_count).tolist():
            stretch = count_stretch(self.plan.transform[j], places[:, j])
            logs[:, j] = log_density_within(self.defaults[j], stretch, places[:, j])
        return logs

    def number_log_density(self, j: int, head: Mixture, places: Floats) -> Floats:
        if not self.plan.is_count[j]:
            return np.asarray(head.log_density(2 * places - 1) + np.log(2))
        stretch = count_stretch(self.plan.transform[j], places)
        return np.asarray(head.log_mass(*2 * stretch - 1) + log_density_within(self.defaults[j], stretch, places))
