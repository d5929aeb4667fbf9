"""Processor time to bring a data frame of trials to a model as JSON, and to simulate such rows."""

import time
import timeit

import msgspec
import numpy as np
import pandas as pd

import amortix
from amortix import Card, Covariate, data, latent
from amortix.client.exchange import _as_json
from amortix.client.frames import by_column
from amortix.client.tokens import to_tokens
from amortix.spec.wire import ConditionRequest
from amortix.tables import format_table
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.reader import Reader
from amortix_model.simulations.sources import Fresh

CUE = Covariate("cue", labels=["speed", "accuracy"])
OUTPUTS = data("rt", log=True), data("choice", labels=["right", "wrong"])


@amortix.simulator(
    latent("drift", (0.5, 4)), amortix.trials(*OUTPUTS, given=[Covariate("coherence", (0, 1)), CUE], most=10_000)
)
def race(drift, coherence, cue, rng):
    boundary = np.where(cue == "accuracy", 1.5, 1)
    right, wrong = (rng.wald(boundary / speed, boundary**2) for speed in (1 + drift * coherence, 1))
    rt = np.minimum(right, wrong)
    return np.where(rt < 1.5, rt, np.nan), np.where(rt < 1.5, wrong < right, np.nan)


def least_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=7))


def figures(size):
    rng = np.random.default_rng(0)
    schema = race.draw(20, rng).schema
    card = Card(
        name="race", variables=schema.variables, limits=schema.limits, scaling={}, network={"encoder": "pooled"}
    )
    reader = Reader(Codec(card.variables, {}, reads_rows=True), card.limits)
    design = {"coherence": rng.random(size), "cue": rng.choice(CUE.labels, size)}
    rt, choice = race(2.0, **design, rng=rng)
    frame = pd.DataFrame(design | {"rt": rt, "choice": pd.Series(choice).map({0: "right", 1: "wrong"})})

    def read():
        request = ConditionRequest(context=to_tokens(card, *by_column(card, frame, {})))
        body = _as_json(request)
        reader.context(msgspec.json.decode(body, type=ConditionRequest).context)

    tables = min(500, 200_000 // size)
    simulating = least_seconds(lambda: Fresh(race).table(tables, size, rng)) / tables
    function = least_seconds(lambda: race(2.0, **design, rng=rng))
    return [str(size), f"{1e3 * least_seconds(read):.1f}", f"{1e6 * simulating:.0f}", f"{1e6 * function:.0f}"]


if __name__ == "__main__":
    header = ["rows", "frame to context, ms", "a simulation, microseconds", "of that, the function"]
    print(format_table(header, [figures(size) for size in (16, 300, 3000, 10_000)]))
