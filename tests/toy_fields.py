"""A field that is quick to simulate and to learn: heat that spreads and leaks away, solved exactly."""

import numpy as np

import amortix

SIZE, FRAMES, NOISE = 8, 7, 0.003
SQUARED_WAVES = (2 * np.pi) ** 2 * (np.fft.fftfreq(SIZE)[:, None] ** 2 + np.fft.rfftfreq(SIZE) ** 2)
SPREAD, LEAK = amortix.latent("spread", (0.05, 0.5), log=True), amortix.latent("leak", (0.02, 0.3))

TOKENIZER = {"steps": 60, "tokens": (2, 3, 3), "codes": 8, "dimensions": 5, "width": 16, "batch_size": 64}
WORLD = {"steps": 400, "width": 8, "depth": 1, "periodic": True, "learning_rate": 0.01}
NETWORK = {"width": 32, "layers": 2, "hidden": 32, "components": 3}
SMALL = {
    "simulations": 800,
    "rollouts": 250,
    "reader": {"steps": 300, "width": 16, "batch_size": 8},
    "tokenizer": TOKENIZER | {"categories": 4},
    "world": WORLD,
    "exploration": {"rounds": 1, "candidates": 100, "simulations": 10, "steps": 10},
    "posterior": {"steps": 400, "batch_size": 64, "network": NETWORK},
}
# For where it matters only that everything runs.
LEAST = {
    "tokenizer": TOKENIZER | {"steps": 10, "tokens": (1, 1, 1)},
    "reader": {"steps": 2, "width": 4},
    "world": WORLD | {"steps": 2},
    "posterior": {"steps": 16, "batch_size": 16, "network": NETWORK},
}


def hot_spot(rng):
    offset = (np.mgrid[:SIZE, :SIZE] - rng.integers(SIZE, size=(2, 1, 1)) + SIZE / 2) % SIZE - SIZE / 2
    return rng.uniform(0.9, 1.1) * np.exp(-(offset**2).sum(0) / (2 * rng.uniform(1.1, 1.3) ** 2))


@amortix.field_simulator(SPREAD, LEAK, initial=hot_spot)
def heat(spread, leak, initial):
    """Heat on a small plate."""
    decay = np.exp(-np.arange(FRAMES)[:, None, None] * (spread * SQUARED_WAVES + leak))
    return np.fft.irfft2(np.fft.rfft2(initial) * decay)


def camera(field, rng):
    return rng.normal(field, NOISE)


noisy_heat = amortix.field_simulator(SPREAD, LEAK, initial=hot_spot, noise=camera)(heat.function)
