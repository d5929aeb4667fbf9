"""Networks without attention, with random weights and scales."""

import msgspec
import numpy as np
from scipy import stats

from amortix import Card, Covariate, Limits, data, latent, setting
from amortix.spec.wire import Prior, Query, Token
from amortix_model.encoding.layout import Layout
from amortix_model.network.building import network_for, stored_shapes
from amortix_model.network.config import NetworkConfig

PARAMETERS = (
    setting("dose", (1, 100), log=True),
    latent("regime", labels=["calm", "wild", "odd"]),
    latent("shift", (-2, 6)),
    latent("rate", prior=stats.lognorm(0.5), trust=0.9),
    latent("parts", (0, 6), count=True),
)
DAYS = [0.0, 1.0, 2.0, 4.0, 8.0]
COLOURS = ["red", "green", "blue", "grey"]
SCALING = {"level": (3.0, 8.0), "cases": (2.0, 0.8)}
LATENTS = [Query(variable.name) for variable in PARAMETERS[1:]]
BELIEFS = [Token("dose", value=10.0), Token("shift", prior=Prior(mean=1.0, sd=1.0))]
DAY = Covariate("day", values=DAYS)
DATA = {
    "fixed": [
        msgspec.structs.replace(variable, repeats=1)
        for variable in (data("level", at=DAY), data("cases", at=DAY, count=True), data("colour", labels=COLOURS))
    ],
    "pooled": [data("level"), data("cases", count=True), data("colour", labels=COLOURS)],
}
OBSERVED = {
    "fixed": [Token("level", 1.0, 4.5), Token("level", 8.0, -2.0), Token("cases", 1.0, 7.0)],
    "pooled": [Token(rows={"level": [4.5, None, -2.0], "cases": [7.0, 0.0, 3.0], "colour": ["red", "blue", None]})],
}
ASKED = {
    "fixed": [Query("level", 2.0), Query("cases", 2.0), Query("cases", 8.0), Query("level", 0.0), Query("colour")],
    "pooled": [Query(name) for name in ("level", "cases", "colour", "level", "cases", "level")],
}


def random_chain(encoder, components=3, variables=None):
    variables = variables or (*PARAMETERS, *DATA[encoder])
    config = NetworkConfig(16, 2, hidden=24, components=components, rows=True, encoder=encoder)
    layout = Layout(variables, config)
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(size=shape) * 0.4 / np.sqrt(max(shape[-2:]))
        for name, shape in stored_shapes(layout, network_for(layout, config)).items()
    }
    weights |= {
        name: 0.3 + np.abs(weights[name])
        for name in ("scales.spreads", "scales.knees", "scales.errors", "scales.roots")
    }
    card = Card(
        name=encoder,
        version="1",
        variables=variables,
        limits=Limits(11 if encoder == "fixed" else 512, max_joint=11),
        scaling=SCALING,
        network=msgspec.to_builtins(config),
    )
    return card, {name: array.astype(np.float32) for name, array in weights.items()}
