"""Two moons (Greenberg et al., ICML 2019): a posterior of two thin crescents, which only joint draws can show.

python examples/two_moons.py [--plot moons.png]
"""

import argparse
import tempfile
import time

import numpy as np

import amortix
from amortix import data, latent, vector

STEPS = 1500
RADIUS, THICKNESS = 0.1, 0.01


@amortix.simulator(vector(latent("theta", (-1, 1)), 2), vector(data("x"), 2), vectorized=True)
def two_moons(theta, rng):
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, theta[0].shape), rng.normal(RADIUS, THICKNESS, theta[0].shape)
    return centre(theta) + radius * np.array([np.cos(angle), np.sin(angle)])


def centre(theta):
    return np.array([0.25 - np.abs(theta[0] + theta[1]) / 2**0.5, (theta[1] - theta[0]) / 2**0.5])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--plot", help="Save the draws as a picture; this needs the extra [plot].")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, amortix.local(folder) as client:
        model = client.train(two_moons, steps=arguments.steps)
        print("calibrated:", model.card.quality.calibrated)
        theta = model.condition(x=[0, 0]).sample(4000, seed=0)["theta"].T

    # Exact draws put the observation on the half circle around their centre.
    across, along = -centre(theta)
    on_crescent = (np.abs(np.hypot(across, along) - RADIUS) < 3 * THICKNESS) & (across > 0)
    upper = theta.sum(0) > 0
    print(f"on the upper crescent: {np.mean(on_crescent & upper):.1%}; the lower: {np.mean(on_crescent & ~upper):.1%}")
    print("exact draws: 49.9% on each")
    print(f"processor time: {time.process_time():.0f} s")
    if arguments.plot:
        from matplotlib.figure import Figure

        figure = Figure((4.5, 4.5), layout="constrained")
        axes = figure.add_subplot(xlabel="theta[0]", ylabel="theta[1]", xlim=(-0.5, 0.5), ylim=(-0.5, 0.5))
        axes.scatter(*theta, s=2)
        figure.savefig(arguments.plot, dpi=120)


if __name__ == "__main__":
    main()
