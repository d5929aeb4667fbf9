"""Exploration by surprisal against draws from the prior, at an equal number of true simulations, on paired seeds.

    python examples/gray_scott.py --models models
    python -m benchmarks.exploration models

Each seed has its own few known trajectories and its own world model, from which both arms start. The example's
tokenizer is the yardstick for all.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import spatial, stats

from amortix.fields.features import features_of
from amortix.fields.simulators import draw_parameters
from amortix_model.fields.checks import compare
from amortix_model.fields.config import to_field_config
from amortix_model.fields.exploration import Candidates, Explorer
from amortix_model.fields.pipeline import Pipeline
from amortix_model.fields.serving import load_observer
from amortix_model.fields.workspace import Workspace
from amortix_service.engine.catalog import ModelRegistry
from examples.gray_scott import gray_scott

SETTINGS = {
    "simulations": 300,
    "world": {"periodic": True, "steps": 500},
    "exploration": {"rounds": 2, "candidates": 250, "simulations": 25, "steps": 80},
}
HELD_OUT = 300


class FromThePrior(Explorer):
    def most_surprising(self, rng):
        count = self.config.simulations
        parameters = draw_parameters(gray_scott.variables, count, rng)
        return Candidates(np.zeros(count, int), parameters, np.stack([gray_scott.initial(rng) for _ in range(count)]))


def outcome(start, seed, held_out, held_features):
    explorer, tokenizer, rounds = start, start.tokenizer, []
    for _ in range(start.config.rounds):
        explorer, told = explorer.advance(seed)
        rounds.append(told)
    known, held, count = tokenizer.tokenize(explorer.features), tokenizer.tokenize(held_features), len(start.known)
    behaviour, categories = known.features[:, tokenizer.later_features], tokenizer.categories(known)
    shares = np.bincount(categories[:count], minlength=categories.max() + 1) / count
    gaps = spatial.KDTree(behaviour).query(held.features[:, tokenizer.later_features])[0]
    return {
        "surprisal of the results, nats": np.mean([told.surprisal for told in rounds]),
        "new pairs of tokens": sum(told.new_pairs for told in rounds),
        "distance from what was known": spatial.KDTree(behaviour[:count]).query(behaviour[count:])[0].mean(),
        "share in categories under 10%": (shares[categories[count:]] < 0.1).mean(),
        "share where the rollout was wrong": sum(told.disagreed for told in rounds) / (len(categories) - count),
        "held-out distance to the known": gaps.mean(),
        "held-out rollout RMSE": compare(explorer.world, tokenizer, held_out).rmse,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", type=Path, help="The folder that the example trained into.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13, 14, 15])
    arguments = parser.parse_args()
    registry, pairs = ModelRegistry(arguments.models), []
    tokenizer = load_observer(registry.store_of("gray_scott"), registry.card("gray_scott")).tokenizer
    true = gray_scott.simulate(HELD_OUT, seed=2, workers=0, progress=False)
    held_out = list(zip(true.parameters, true.fields, strict=True)), features_of(true.recordings)
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            config = to_field_config(SETTINGS, {"seed": seed})
            pipeline = Pipeline(gray_scott, config, Workspace(Path(folder, "run")), "cpu", 0)
            truth = pipeline.truth()
            start = pipeline.explorer(truth, tokenizer, pipeline.world(truth, config.world))
            pairs.append([outcome(arm, seed, *held_out) for arm in (start, FromThePrior(**vars(start)))])
        print(f"seed {seed}:", *(np.round(list(arm.values()), 3).tolist() for arm in pairs[-1]), flush=True)
    print(f"\n{'':36}{'surprisal':>10}{'prior':>10}  difference, with its 95% interval")
    for name in pairs[0][0]:
        guided, blind = np.array([[arm[name] for arm in pair] for pair in pairs]).T
        margin = stats.sem(guided - blind) * stats.t.ppf(0.975, len(pairs) - 1)
        print(f"{name:36}{guided.mean():10.3f}{blind.mean():10.3f}  {(guided - blind).mean():+.3f} +- {margin:.3f}")


if __name__ == "__main__":
    main()
