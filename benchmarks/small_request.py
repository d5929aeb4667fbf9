"""1,000 draws given new data through `amortix.local()`, beside the flow of sbi's NPE. It needs the extra [bench].

python -m benchmarks.small_request

Speed does not depend on the weights, so the models train for a few steps. The two take turns, with cold caches,
and the times are the processor's.
"""

import tempfile
import time
import warnings

import numpy as np
import torch
from sbi.neural_nets import posterior_nn
from scipy import stats

import amortix
from amortix import data, latent, vector
from amortix.tables import format_table

SIMULATIONS, DRAWS, TURNS = 2000, 1000, 40
# The latents, their prior, and the values in a simulation.
SIZES = [(2, None, 2), (2, stats.lognorm(0.5), 10), (5, None, 8), (10, stats.norm(), 10)]


def medians(draws, observations):
    waits = []
    larger_than_caches = np.zeros(2**23)
    for x in observations:
        for draw in draws:
            larger_than_caches += 1
            start = time.process_time()
            draw(x)
            waits.append(time.process_time() - start)
    return 1000 * np.median(np.reshape(waits, (-1, len(draws))), 0)


def row(client, latents, prior, values):
    rng = np.random.default_rng(0)
    theta = (prior or stats.uniform()).rvs((SIMULATIONS, latents), random_state=rng)
    x = rng.normal(theta @ rng.normal(size=(latents, values)))
    variables = [vector(latent("theta", prior=prior) if prior else latent("theta", (0, 1)), latents)]
    dataset = amortix.Dataset.from_columns([*variables, vector(data("x"), values)], {"theta": theta, "x": x})
    model = client.train(dataset, steps=50, force=True, progress=False)
    flow = posterior_nn("nsf")(torch.tensor(theta).float(), torch.tensor(x).float())
    with torch.no_grad():
        ours, theirs = medians(
            [
                lambda each: model.condition(x=each).sample(DRAWS),
                lambda each: flow.sample((DRAWS,), torch.tensor(each).float()[None]),
            ],
            x[:TURNS],
        )
    kind = prior.dist.name if prior else "uniform"
    return [kind, str(latents), str(values), f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, amortix.local(folder, device="cpu") as local:
        rows = [row(local, *size) for size in SIZES]
    print(format_table(["prior", "latents", "values", "Amortix (ms)", "NPE (ms)", "share"], rows))
