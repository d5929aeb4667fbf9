"""An ordinary model whose data are what was read in a field. It is chosen and judged on true recordings alone."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from msgspec.structs import replace as changed
from scipy import stats

from amortix.simulate.dataset import Dataset
from amortix.spec.arrays import Floats
from amortix.spec.progress import Report
from amortix.spec.transforms import from_unit
from amortix_model.evaluation.quality import is_calibrated
from amortix_model.fields.config import FieldConfig
from amortix_model.fields.observer import context_of
from amortix_model.fields.study import Interval
from amortix_model.fields.truth import Truth
from amortix_model.fields.workspace import Workspace, digest
from amortix_model.fields.world import standard_parameters
from amortix_model.inference.model import Model
from amortix_model.inference.rows import points_of
from amortix_model.publishing.defaults import suited_config
from amortix_model.publishing.train import describe, finish_run
from amortix_model.simulations.sources import AllBut, InTurn
from amortix_model.simulations.training_data import TrainingData
from amortix_model.training.run import Trained

# A field always gives all of its data. Fewer are seen only by the fit check.
SETTINGS = {"whole_share": 0.95}
# Without this, a link could not tell how far a known latent is from its estimate, and no two would be correlated.
NETWORK = {"linear_start": True}
LEVEL = 0.9
# Of each true row, up to so many rows in all. They also keep rollouts from drowning the true ones.
COPIES, MOST_COPIED = 16, 200_000
GROUP_ROWS, MOST_GROUPS = 75, 6
# As a share of the error's variance. Copies that differ by less are learned by heart, and give too narrow intervals.
LEAST_NOISE = 0.5
# An SD follows its estimate so closely that, left exact, it would give away the estimate without the noise.
LOG_SD_NOISE = 0.1
STREAM = 18


def train_posterior(
    truth: Truth,
    true: Dataset,
    rollouts: Floats | None,
    config: FieldConfig,
    name: str,
    workspace: Workspace,
    device: str,
    report: Report,
) -> Trained:
    """`true` has a row for each usable trajectory. `rollouts` are more such rows, with parameters from the prior."""
    table = true.schema
    more = true.rows[:0] if rollouts is None else rollouts
    rows = np.concatenate([as_if_held_out(truth, true.rows, np.random.default_rng([config.seed, STREAM])), more])
    validation = partial(InTurn, true, truth.validation)
    training_data = TrainingData(
        table.name,
        table.description,
        table.variables,
        table.limits,
        AllBut(Dataset(table, rows), truth.test[:0]),
        validation,
        validation,
        [{"var": t.var, "value": t.value} for t in context_of(table.variables, true.rows[truth.test[0]])],
        origin=digest(truth.origin, rows),
        rows=len(true) + len(more),
        held_out=len(truth.validation),
        failed=truth.trajectories.schema.failed,
        estimated=True,
    )
    network = NETWORK | config.posterior.get("network", {})
    settings = suited_config(true, True, SETTINGS | {"seed": config.seed} | config.posterior | {"network": network})
    run = finish_run(
        training_data, settings, workspace.path("posterior", training_data.origin, settings), device, 0, report
    )
    card, weights = describe(run, replace(training_data, unseen=partial(InTurn, true, truth.test)), name, report)
    assert card.quality is not None
    # Nobody asks for a field's data, and those of rollouts are meant to differ. So the verdict is on the parameters.
    judged = [scores for var, scores in card.quality.variables.items() if var not in {v.name for v in table.data}]
    calibrated = all(map(is_calibrated, [*judged, *filter(None, [card.quality.joint])]))
    return changed(card, quality=changed(card.quality, calibrated=calibrated)), weights


def as_if_held_out(truth: Truth, rows: Floats, rng: np.random.Generator) -> Floats:
    """Copies of the training rows. The reader errs less on those, so their estimates get the noise that they lack."""
    variables = truth.trajectories.schema.variables
    targets = standard_parameters(variables, rows[:, : len(variables)])
    estimates, log_sds = (
        slice(start, start + targets.shape[1]) for start in len(variables) + np.array([0, 1]) * targets.shape[1]
    )
    errors = (rows[:, estimates] - targets) / np.exp(rows[:, log_sds])
    lacking = np.zeros(errors.shape)
    groups = int(np.clip(len(truth.validation) // GROUP_ROWS, 1, MOST_GROUPS))
    for column, own_log_sds in enumerate(rows[:, log_sds].T):
        # Hard recordings are learned by heart far more than easy ones, so each is compared with its like.
        group = np.searchsorted(np.quantile(own_log_sds[truth.validation], np.arange(1, groups) / groups), own_log_sds)
        counts, sums = (
            [np.bincount(group[own], weights[own], groups) for own in (truth.training, truth.validation)]
            for weights in (np.ones(len(rows)), np.abs(errors[:, column]))
        )
        # Variances from mean absolute errors, which a few far ones sway less.
        seen, unseen = np.pi / 2 * (np.array(sums) / np.maximum(counts, 1)) ** 2
        lacking[:, column] = np.sqrt(np.maximum(unseen - seen, LEAST_NOISE * unseen))[group] * np.exp(own_log_sds)
    chosen = np.tile(truth.training, int(np.clip(MOST_COPIED // len(truth.training), 1, COPIES)))
    copies = rows[chosen]
    # Normal, and correlated as the held-out errors are.
    scores = stats.norm.ppf(stats.rankdata(errors[truth.validation], axis=0) / (len(truth.validation) + 1))
    mixing = np.linalg.qr(scores, "r")
    noise = rng.standard_normal((len(chosen), len(mixing))) @ mixing / np.linalg.norm(mixing, axis=0).clip(min=1e-12)
    copies[:, estimates] += lacking[chosen] * noise
    copies[:, log_sds] += rng.normal(0, LOG_SD_NOISE, noise.shape)
    return copies


def intervals(model: Model, rows: Floats) -> dict[str, Interval]:
    """As a user meets them: from a whole field, under the default prior."""
    ends = np.array([1 - LEVEL, 1 + LEVEL]) / 2
    found = {}
    encoded = model.encode([model.reader.context(context_of(model.card.variables, row)) for row in rows])
    for var in model.layout.latents:
        if (variable := model.layout.variables[var]).labels:
            continue
        query = points_of(model.layout, var, np.zeros(1))
        low, high = model.marginals(encoded, [query] * len(rows)).mixture(np.arange(len(rows))).quantiles(ends).T
        covered = (low <= rows[:, var]) & (rows[:, var] <= high)
        prior = np.ptp(from_unit(variable, ends))
        found[variable.name] = Interval(float(covered.mean()), float((high - low).mean() / (prior or 1)))
    return found
