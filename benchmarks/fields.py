"""The noisy Gray-Scott model beside least squares on the true simulator, and on fields that its simulator never makes.

python examples/gray_scott.py --models models
python -m benchmarks.fields models
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize

import amortix
from examples.gray_scott import camera, gray_scott

# Training used the seed 0.
SEED = 1
# From a recording and a generator.
SPOILED = {
    "none: true recordings": lambda field, _: field,
    "white noise": lambda field, rng: rng.random(field.shape),
    "noise of sd 0.001 added": lambda field, rng: rng.normal(field, 0.001),
    "noise of sd 0.01 added": lambda field, rng: rng.normal(field, 0.01),
    "noise of sd 0.05 added": lambda field, rng: rng.normal(field, 0.05),
    "in percent": lambda field, _: 100 * field,
    "a gain of 1.02": lambda field, _: 1.02 * field,
    "a gain of 1.1": lambda field, _: 1.1 * field,
    "channels swapped": lambda field, _: field[:, ::-1],
    "played backwards": lambda field, _: field[::-1],
}
OTHER_PHYSICS = {
    "frames 20% closer": {"frame_time": 20.0},
    "frames 50% closer": {"frame_time": 12.5},
    "v diffuses 10% slower": {"diffusion": (0.16, 0.072)},
    "v diffuses 50% faster": {"diffusion": (0.16, 0.12)},
    "feed 0.08, past its bound": {"feed": 0.08},
    "v diffuses 20% faster down": {
        "more": lambda u, v: [0 * u, 0.016 * (np.roll(v, 1, 0) + np.roll(v, -1, 0) - 2 * v)]
    },
    "a drift of 0.1 cells a frame": {"more": lambda *both: 0.002 * (np.roll(both, 1, 2) - np.roll(both, -1, 2))},
    "a source of v, 0.0002": {"more": lambda u, v: [0 * u, 0 * v + 0.0002]},
    "a second reaction, 0.005 u v": {"more": lambda u, v: [-0.005 * u * v, 0.005 * u * v]},
}


def answers(model, fields):
    """Each field's [mean, 5%, 95%] of each latent, and its verdict. Even a refused field is answered."""
    found = []
    verdicts = []
    for field in fields:
        with warnings.catch_warnings(action="ignore"):
            behaviour = model.tokenize(field, strict=False)
            posterior = model.condition(behaviour.tokens)
            prediction = posterior.predict()
        warned = any(notice.code != "at_bound" for notice in (*behaviour.warnings, *posterior.warnings))
        found.append([prediction.mean, *prediction.interval(0.9)])
        verdicts.append(("warned" if warned else "silent") if behaviour.familiar else "refused")
    return np.array(found), np.array(verdicts)


def covered(found, truths):
    return (found[:, 1] <= truths) & (truths <= found[:, 2])


def least_squares(simulator, truth, recording):
    """The simulator runs from the recorded first frame. The search starts beside the truth, which only helps it."""
    start = np.squeeze(recording[0])
    scale = np.array([np.ptp(variable.bounds) for variable in simulator.variables])

    def residuals(z):
        return np.ravel(simulator(*(truth + (z - 1) * scale), start)) - recording.ravel()

    fit = optimize.least_squares(residuals, np.full(len(truth), 1.001), diff_step=1e-6, max_nfev=6, xtol=1e-5)
    return truth + (fit.x - 1) * scale


def beside_least_squares(model, simulator, true, fitted):
    began = time.process_time()
    found, verdicts = answers(model, true.recordings)
    answered = time.process_time()
    fits = np.array([least_squares(simulator, true.parameters[i], true.recordings[i]) for i in range(fitted)])
    print(f"A posterior takes {(answered - began) / len(true) * 1e3:.0f} ms of CPU", end="; ")
    print(f"least squares {(time.process_time() - answered) / fitted * 1e3:.0f} ms")
    print(
        f"Of {len(true)}: {np.mean(verdicts == 'refused'):.1%} refused, {np.mean(verdicts == 'warned'):.1%} warned of"
    )
    print(
        f"{'':10}{'90% cover':>10}{'RMSE':>10}   on the first {fitted}: RMSE, of least squares, ratio; of median errors"
    )
    for i, variable in enumerate(simulator.variables):
        errors = np.abs(found[:, 0, i] - true.parameters[:, i])
        theirs = np.abs(fits[:, i] - true.parameters[:fitted, i])
        every, own, other = (np.sqrt(np.mean(each**2)) for each in (errors, errors[:fitted], theirs))
        print(
            f"{variable.name:10}{covered(found, true.parameters)[:, i].mean():10.1%}{every:10.2e}{own:12.2e}"
            f"{other:10.2e}{own / other:7.2f}{np.median(errors[:fitted]) / np.median(theirs):7.2f}"
        )


def foreign_fields(true, count):
    """Each kind's name, recordings and true parameters."""
    rng = np.random.default_rng(0)
    for name, spoil in SPOILED.items():
        yield name, (spoil(field, rng) for field in true.recordings[:count]), true.parameters[:count]
    for name, change in OTHER_PHYSICS.items():
        rows = [{"feed": feed, "kill": kill} | change for feed, kill in true.parameters[:count]]
        fields = (camera(gray_scott(**row, initial=f[0]), rng) for row, f in zip(rows, true.fields, strict=False))
        yield name, fields, np.array([[row["feed"], row["kill"]] for row in rows])


def foreign_table(model, kinds):
    print(f"\n{'field':32}refused  warned  silent   flagged or else covered: each latent, all at once")
    for name, fields, truths in kinds:
        found, verdicts = answers(model, fields)
        safe = covered(found, truths) | (verdicts != "silent")[:, None]
        counts = "".join(f"{np.sum(verdicts == verdict):7} " for verdict in ("refused", "warned", "silent"))
        print(f"{name:32}{counts}{''.join(f'{each:5}' for each in safe.sum(0))}{safe.all(1).sum():8}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", type=Path, help="The folder that the example trained into.")
    parser.add_argument("--trajectories", type=int, default=500)
    parser.add_argument("--fitted", type=int, default=100, help="How many of them least squares is run on.")
    parser.add_argument("--foreign", type=int, default=100, help="How many fields of each foreign kind.")
    arguments = parser.parse_args()
    true = gray_scott.simulate(arguments.trajectories, seed=SEED, workers=0, progress=False)
    with amortix.local(arguments.models, "cpu") as client:
        model = client.model("gray_scott")
        beside_least_squares(model, gray_scott, true, arguments.fitted)
        foreign_table(model, foreign_fields(true, arguments.foreign))


if __name__ == "__main__":
    main()
