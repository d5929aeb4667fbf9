"""Models with random weights. What must hold by construction must hold for these too."""

import msgspec
import numpy as np

from amortix import Card, Covariate, Limits, data, latent, setting
from amortix.spec.wire import Prior, Query, Token
from amortix_model.encoding.layout import Layout
from amortix_model.network.config import NetworkConfig
from amortix_model.network.transformer import Transformer

WHERE = [Covariate("time", (0, 10)), Covariate("depth", (-5, 5))]
EVERY_KIND = (
    data("level", (-50, 50), at=WHERE),
    data("mass", (1e-3, 1e3), at=WHERE, log=True),
    data("cases", (0, 10_000), at=WHERE, count=True),
    data("defects", (0, 200), count=True, log=False),
    data("colour", at=WHERE, labels=["red", "green", "blue", "grey"]),
    setting("dose", (1, 100), log=True),
    latent("regime", labels=["calm", "wild", "odd"]),
    latent("shift", (-2, 6)),
    latent("rate", (0.01, 20), log=True),
    latent("units", (1, 300), count=True, log=True),
    latent("parts", (0, 6), count=True),
)
SCALING = {"level": (3.0, 8.0), "mass": (0.5, 0.7), "cases": (2.0, 0.8), "defects": (20.0, 9.0)}
LATENTS = [Query(name) for name in ("regime", "shift", "rate", "units", "parts")]
QUERIES = [*LATENTS, *(Query(name, [4.0, 1.0]) for name in ("level", "mass", "cases", "colour")), Query("defects")]


def random_card_and_weights(variables=EVERY_KIND, scaling=SCALING, seed=0, name="random", **options):
    config = NetworkConfig(32, 3, heads=2, hidden=48, components=3, x_octaves=2, value_octaves=2, **options)
    rng = np.random.default_rng(seed)
    declared = Transformer(Layout(variables, config), config).weights
    weights = {
        key: (rng.normal(size=weight.shape) * 0.6 / np.sqrt(weight.shape[-1])).astype(np.float32)
        for key, weight in sorted(declared.items(), key=lambda item: item[0].startswith("blocks"))
    }
    limits, network = Limits(max_observations=512, max_joint=128), msgspec.to_builtins(config)
    return Card(name=name, version="1", variables=variables, limits=limits, scaling=scaling, network=network), weights


def random_tokens(count, seed=0):
    rng = np.random.default_rng(seed)
    values = {
        "level": lambda: float(rng.normal(3, 8)),
        "mass": lambda: float(rng.lognormal(0.5, 0.7)),
        "cases": lambda: float(rng.poisson(6)),
        "colour": lambda: str(rng.choice(["red", "green", "blue", "grey"])),
    }
    tokens = [Token("dose", value=10.0), Token("shift", prior=Prior(mean=1.0, sd=1.0))]
    for name in rng.choice(list(values), count).tolist():
        tokens.append(Token(name, [rng.uniform(0, 10), rng.uniform(-5, 5)], values[name]()))
    return tokens


def encode(model, *contexts):
    return model.encode([model.reader.context(tokens) for tokens in contexts])


def mixtures_of(answers):
    """[queries, 3, components]: log weights, means and scales."""
    head = answers.mixture(np.arange(len(answers.var))).head
    return np.concatenate([head.log_weight, head.mean, head.scale], 1)
