"""Gray-Scott reaction-diffusion on a periodic 32 x 32 grid: from the simulator to a posterior from a noisy recording.

    python examples/gray_scott.py [--models DIR] [--report DIR]

The equations, and the plane of feed and kill rates, are those of Pearson (1993), "Complex patterns in a simple system".
It needs the extra [fields], and goes on where it was if it is interrupted.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from rkstiff.etd4 import ETD4
from scipy import fft

import amortix

SIZE, FRAMES, FRAME_TIME, STEPS_A_FRAME = 32, 33, 25.0, 5
DIFFUSION, NOISE = (0.16, 0.08), 0.01
SQUARED_WAVES = (2 * np.pi) ** 2 * (fft.fftfreq(SIZE)[:, None] ** 2 + fft.rfftfreq(SIZE) ** 2)

CONFIG = {
    "simulations": 3000,
    "rollouts": 500,
    "world": {"periodic": True, "steps": 1000},
    "exploration": {"rounds": 1, "candidates": 200, "simulations": 20, "steps": 50},
    "posterior": {"steps": 4000},
}


def drops(rng):
    """Two to six drops of the catalyst v, of random size and strength, in a bath of u."""
    places, amount = np.mgrid[:SIZE, :SIZE], np.zeros((SIZE, SIZE))
    for _ in range(rng.integers(2, 7)):
        offset = (places - SIZE * rng.random((2, 1, 1)) + SIZE / 2) % SIZE - SIZE / 2
        amount += np.exp(-(offset**2).sum(0) / (2 * rng.uniform(2, 4) ** 2))
    amount = np.tanh(1.5 * amount)
    return np.stack([1 - rng.uniform(0.45, 0.7) * amount, rng.uniform(0.24, 0.36) * amount])


def camera(field, rng):
    return rng.normal(field, NOISE)


@amortix.field_simulator(
    amortix.latent("feed", (0.02, 0.06)), amortix.latent("kill", (0.054, 0.066)), initial=drops, noise=camera
)
def gray_scott(feed, kill, initial, diffusion=DIFFUSION, frame_time=FRAME_TIME, more=None):
    """Two chemicals that react and diffuse: they die out, fill the dish, or form spots, stripes, holes or chaos.

    `more` gives further rates of change of u and v, for recordings of other physics.
    """

    def reaction(spectra):
        u, v = fft.irfft2(spectra.reshape(2, SIZE, -1))
        converted = fft.rfft2(u * v * v).ravel()
        change = np.concatenate([-converted, converted])
        change[0] += feed * SIZE**2
        return change + fft.rfft2(more(u, v)).ravel() if more else change

    linear = [-diffusion[0] * SQUARED_WAVES - feed, -diffusion[1] * SQUARED_WAVES - feed - kill]
    solver, spectra = ETD4(np.ravel(linear), reaction), [fft.rfft2(initial).ravel()]
    for _ in range((FRAMES - 1) * STEPS_A_FRAME):
        spectra.append(solver.step(spectra[-1], frame_time / STEPS_A_FRAME))
    return fft.irfft2(np.reshape(spectra[::STEPS_A_FRAME], (FRAMES, 2, SIZE, -1)))


def ask_about_new_recordings(model):
    """One interval in ten is expected to miss."""
    rng = np.random.default_rng(2027)
    for feed, kill in [(0.035, 0.06), (0.03, 0.062), (0.05, 0.056), (0.024, 0.056), (0.055, 0.062)]:
        print(f"\nA new recording, with feed = {feed} and kill = {kill}:")
        print(model.condition(field=camera(gray_scott(feed, kill, drops(rng)), rng)).summary())


def main():
    from amortix_model.fields.report import write_report
    from amortix_model.store import Store

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", type=Path, default=Path("models"))
    parser.add_argument("--report", type=Path, default=Path("gray-scott-report"))
    arguments = parser.parse_args()

    with amortix.local(arguments.models) as client:
        model = client.train(gray_scott, config=CONFIG)
        print(f"The report is {write_report(Store(arguments.models), model.card, arguments.report)}")

        ask_about_new_recordings(model)
    print(f"{time.process_time() / 60:.1f} minutes of CPU time in this process")


if __name__ == "__main__":
    main()
