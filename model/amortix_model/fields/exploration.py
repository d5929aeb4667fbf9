"""Exploration: perturb what is known, roll out cheaply, and run the true simulator where the tokens surprise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from amortix.fields.features import features_of
from amortix.fields.schema import Fields, is_usable
from amortix.fields.simulators import FieldSimulator
from amortix.simulate.parallel import in_order
from amortix.spec.arrays import Floats
from amortix.spec.dependence import Dependence
from amortix.spec.progress import Report, ignore
from amortix.spec.transforms import from_unit, to_unit
from amortix_model.encoding.layout import Ints
from amortix_model.fields.checks import compare, recorded
from amortix_model.fields.config import Budget, ExplorationConfig
from amortix_model.fields.study import Round
from amortix_model.fields.surprisal import Surprisal
from amortix_model.fields.tokenizer import Tokenized, Tokenizer
from amortix_model.fields.truth import Example
from amortix_model.fields.workspace import Workspace, digest
from amortix_model.fields.world import World
from amortix_model.fields.world_training import WorldRun

# A rollout disagrees with the truth if its category is wrong, or its error is above this quantile of held-out ones.
USUAL_ERROR = 0.75
FINE_TUNING_RATE = 0.1
STREAM = 14


@dataclass(frozen=True)
class Candidates:
    """`parents` are places among the known examples."""

    parents: Ints
    parameters: Floats
    initial: Fields


@dataclass(frozen=True)
class Explorer:
    """What is known so far. Nothing that exploration finds is a draw from the prior, so no posterior learns from it."""

    simulator: FieldSimulator
    tokenizer: Tokenizer
    world: World
    known: Sequence[Example]
    features: Floats  # of the known examples
    validation: Sequence[Example]
    config: ExplorationConfig
    workspace: Workspace
    workers: int = 0

    def perturbed(self, count: int, rng: np.random.Generator) -> Candidates:
        """Initial states are blends of known ones, so they keep to whatever bounds those do."""
        parents, others = rng.integers(len(self.known), size=(2, count))
        columns = []
        for i, variable in enumerate(self.world.schema.variables):
            unit = to_unit(variable, np.array([self.known[row][0][i] for row in parents]), rng)
            # Reflected at the ends of the range.
            unit = np.abs((unit + self.config.reach * rng.standard_normal(count) + 1) % 2 - 1)
            columns.append(from_unit(variable, np.minimum(unit, 1 - 1e-12)))
        parameters = np.column_stack(columns)
        Dependence(self.world.schema.variables).rescale_shares(parameters, np.full(len(columns), np.nan))
        own, other = (np.stack([self.known[row][1][:1][0] for row in rows]) for rows in (parents, others))
        share = self.config.blend * rng.random((count, 1, 1, 1), np.float32)
        return Candidates(parents, parameters, own + share * (other - own))

    def most_surprising(self, rng: np.random.Generator) -> Candidates:
        """One at a time, each counted as known before the next is chosen, so that they do not all find one thing."""
        candidates = self.perturbed(self.config.candidates, rng)
        surprisal = self.surprisal()
        rollouts = self.world.rollouts(candidates.parameters, candidates.initial)
        features = [features_of(recorded(fields, self.simulator.record, rng)) for _, fields in rollouts]
        tokens = self.tokenizer.tokenize(np.concatenate(features)).tokens
        chosen = list[int]()
        for _ in range(self.config.simulations):
            scores = surprisal.of(tokens)
            scores[chosen] = -np.inf
            chosen.append(int(scores.argmax()))
            surprisal.learn(tokens[chosen[-1:]])
        return Candidates(candidates.parents[chosen], candidates.parameters[chosen], candidates.initial[chosen])

    def surprisal(self) -> Surprisal:
        return Surprisal(self.tokenizer, self.tokenizer.tokenize(self.features).tokens)

    def advance(self, seed: int, report: Report = ignore) -> tuple[Explorer, Round]:
        """One round. The fine-tuned world model is kept unless it is worse on the validation trajectories."""
        rng = np.random.default_rng([seed, len(self.known), STREAM])
        candidates = self.most_surprising(rng)
        fields = self._verified(candidates, seed)
        usable = np.flatnonzero([is_usable(field) for field in fields])
        found = [(candidates.parameters[row], fields[row]) for row in usable]
        before = compare(self.world, self.tokenizer, self.validation)
        told = Round(simulations=len(fields), failed=len(fields) - len(found), rmse_before=before.rmse)
        if not found:
            return self, told
        features = np.concatenate([features_of(self.simulator.record(field, rng)[None]) for _, field in found])
        guessed = compare(self.world, self.tokenizer, found, self.simulator.record)
        true = self.tokenizer.tokenize(features)
        categories = self.tokenizer.categories
        disagree = categories(guessed.predicted) != categories(true)
        disagree |= guessed.rollout.mean(1) > np.quantile(before.rollout.mean(1), USUAL_ERROR)
        self._describe(told, candidates.parents[usable], true, guessed.predicted)
        told.parameters = candidates.parameters[usable].tolist()
        told.disagreed = int(disagree.sum())
        world = self.world
        if disagree.any():
            tuned = self._fine_tuned([found[row] for row in np.flatnonzero(disagree)], seed, report)
            told.rmse_after = compare(tuned, self.tokenizer, self.validation).rmse
            told.kept = told.rmse_after <= told.rmse_before
            world = tuned if told.kept else world
        known = [*self.known, *found]
        features = np.concatenate([self.features, features])
        return replace(self, world=world, known=known, features=features), told

    def _verified(self, candidates: Candidates, seed: int) -> Fields:
        def run() -> dict[str, np.ndarray]:
            work = partial(_simulate, self.simulator, (seed, len(self.known)))
            inputs = enumerate(zip(candidates.parameters, candidates.initial, strict=True))
            return {"fields": np.concatenate(list(in_order(work, inputs, self.workers if self.workers > 1 else 0)))}

        path = self.workspace.path("verified", self.features, candidates.parameters, candidates.initial, seed)
        return self.workspace.kept(path, run)["fields"]

    def _fine_tuned(self, focus: Sequence[Example], seed: int, report: Report) -> World:
        world = self.world.copy()
        budget = Budget(steps=self.config.steps, learning_rate=FINE_TUNING_RATE * world.config.learning_rate)
        weights = digest(*world.arrays().values())
        examples = digest(self.features, *(field[:] for _, field in focus))
        path = self.workspace.path("tuned", weights, examples, world.config, budget, seed)
        WorldRun(world, self.known, budget, seed + len(self.known), path, focus).train(report)
        return world

    def _describe(self, told: Round, parents: Ints, true: Tokenized, predicted: Tokenized) -> None:
        tokenizer = self.tokenizer
        surprisal = self.surprisal()
        earlier = tokenizer.tokenize(self.features[parents])
        told.expected_surprisal = float(surprisal.of(predicted.tokens).mean())
        told.surprisal = float(surprisal.of(true.tokens).mean())
        told.new_pairs = surprisal.new_pairs(true.tokens)
        told.transitions = np.column_stack([tokenizer.categories(earlier), tokenizer.categories(true)]).tolist()
        told.tokens_before, told.tokens_after = earlier.tokens.tolist(), true.tokens.tolist()


def _simulate(simulator: FieldSimulator, seed: tuple[int, int], item: tuple[int, tuple[Floats, Fields]]) -> Fields:
    row, (parameters, initial) = item
    return simulator.run(parameters[None], initial[None], np.random.default_rng([*seed, STREAM, row]))
