"""Priors at request time against exact posteriors: narrow ones, 20 latents, conflicts, false alarms, and their times.

python -m benchmarks.priors [accuracy] [conflicts] [times] [--cases 200] [--store DIR]
"""

import argparse
import tempfile
import time
import warnings
from collections import Counter
from functools import cache

import numpy as np
from scipy import special, stats

import amortix
from amortix import Prior, data, latent, vector
from amortix.tables import format_table
from amortix_model.tasks import SHIPPED
from amortix_model.tasks.sir import NOISE, curve

DRAWS, CELLS, LATENTS = 4000, 400, 20
DAYS = np.linspace(0, 40, 25)
MIXING = np.eye(LATENTS) + 0.3 * np.roll(np.eye(LATENTS), 1, 1)


def linear(client):
    """A model of 20 latents, whose exact posterior is normal under any normal prior."""
    if any(card.name == "linear" for card in client.models()):
        return client.model("linear")
    rng = np.random.default_rng(0)
    w = rng.normal(size=(200_000, LATENTS))
    variables = [vector(latent("w", prior=stats.norm()), LATENTS), vector(data("y"), LATENTS)]
    table = amortix.Dataset.from_columns(variables, {"w": w, "y": rng.normal(w @ MIXING.T, 0.5)})
    return client.train(table, name="linear", steps=3000, seed=0, progress=False)


@cache
def grid(name):
    """Each latent's values [CELLS, CELLS], and for `sir` the curves."""
    latents = [v for v in SHIPPED[name].schema.variables if v.role == "latent"]
    axes = np.meshgrid(*(np.linspace(*v.bounds, 2 * CELLS + 1)[1::2] for v in latents), indexing="ij")
    curves = curve(*map(np.ravel, axes), np.tile(DAYS, (CELLS**2, 1))).astype("f4") if name == "sir" else None
    return dict(zip((v.name for v in latents), axes, strict=True)), curves


def observe(name, cell, rng):
    """Data from the latents of one cell, and the log likelihood of all."""
    axes, curves = grid(name)
    if name == "sir":
        days = rng.permutation(len(DAYS))[: rng.integers(4, 26)]
        y = rng.normal(curves[cell, days], NOISE)
        return (DAYS[days], y), -0.5 * (((curves[:, days] - y) / NOISE) ** 2).sum(1).reshape(CELLS, CELLS)
    mu, log_sigma = axes.values()
    y = rng.normal(mu.flat[cell], np.exp(log_sigma.flat[cell]), 2 ** rng.integers(2, 7))
    return y, -0.5 * len(y) * ((y.var() + (y.mean() - mu) ** 2) * np.exp(-2 * log_sigma) + 2 * log_sigma)


def moments(logs, values):
    mass = special.softmax(logs)
    mean = (mass * values).sum()
    return mean, np.sqrt((mass * (values - mean) ** 2).sum())


def belief(kind, axis, mean, sd):
    """What is stated and its log density on the grid, or None if that is out of the model's reach."""
    low, high = axis.min() - np.ptp(axis) / (CELLS - 1) / 2, axis.max() + np.ptp(axis) / (CELLS - 1) / 2
    place = (mean - low) / (high - low)
    strength = place * (1 - place) * ((high - low) / sd) ** 2 - 1
    if kind == "known" and 0 < place < 1:
        value = axis.flat[np.abs(axis - mean).argmin()]
        return value, np.where(axis == value, 0.0, -np.inf)
    if kind == "scipy" and 0 < place < 1:
        return stats.norm(mean, sd), -0.5 * ((axis - mean) / sd) ** 2
    if kind == "plain" and 0 < strength < 4000 and min(place, 1 - place) * strength > 1:
        along = (axis - low) / (high - low)
        return Prior(mean, sd), (place * strength - 1) * np.log(along) + ((1 - place) * strength - 1) * np.log1p(-along)
    return None


def case(name, kind, conflicts, rng):
    """One belief is 2.5 to 7 SDs from what the data say, or else about the truth. Half the time there is a second."""
    axes, _ = grid(name)
    while True:
        cell = rng.integers(CELLS**2)
        y, logs = observe(name, cell, rng)
        stated = {}
        for turn, var in enumerate(rng.permutation(list(axes))[: 1 + (kind != "known" and rng.random() < 0.5)][::-1]):
            centre, width = moments(logs, axes[var])
            sd = 0.0 if kind == "known" else max(width * 4 ** rng.uniform(-1, 1), np.ptp(axes[var]) / 150)
            mean = axes[var].flat[cell] + sd * rng.normal()
            if conflicts and not turn:
                mean = centre + rng.choice([-1, 1]) * rng.uniform(2.5, 7) * np.hypot(sd, width)
            stated[var] = belief(kind, axes[var], mean, sd or 1.0)
        if all(stated.values()):
            return {"y": y} | {var: own[0] for var, own in stated.items()}, logs + sum(o[1] for o in stated.values())


def judge(client, name, given, logs):
    """The largest error of a mean in exact SDs, and what the user was told."""
    post = client.model(name).condition(given)
    told = [notice.message for notice in post.warnings if notice.code in ("conflict", "poor_fit")]
    try:
        found = post.predict(*grid(name)[0])
    except amortix.UntrustedPrior:
        return np.nan, "refused"
    exact = {var: moments(logs, axis) for var, axis in grid(name)[0].items() if not isinstance(given.get(var), float)}
    error = max(abs(found[var].mean.item() - mean) / sd for var, (mean, sd) in exact.items())
    return error, "unflagged" if not told else "distrusted" if any("trust" in each for each in told) else "flagged"


def conflicts(client, cases):
    rows = [["", "belief", "cases", "refused", "flagged", "of those: not to be trusted", "right", "wrong, unflagged"]]
    for conflicting in (True, False):
        counts = {kind: Counter() for kind in ("plain", "scipy", "known")}
        for i in range(cases):
            name, kind = ("gaussian", "sir")[i % 2], list(counts)[i % 3]
            error, told = judge(client, name, *case(name, kind, conflicting, np.random.default_rng([i, conflicting])))
            counts[kind].update(
                [
                    "cases",
                    told,
                    *["right"] * bool(error <= 0.5),
                    *["missed"] * bool(error > 0.5 and told == "unflagged"),
                ]
            )
        for kind, n in counts.items():
            numbers = n["cases"], n["refused"], n["flagged"] + n["distrusted"], n["distrusted"], n["right"], n["missed"]
            rows.append(["conflict" if conflicting else "no conflict", kind, *map(str, numbers)])
    print(format_table(rows[0], rows[1:]))


def c2st(exact, draws):
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    points = (np.concatenate([exact, draws]) - exact.mean(0)) / exact.std(0)
    classifier = MLPClassifier((64, 64), early_stopping=True, learning_rate_init=0.005, random_state=0)
    folds = KFold(2, shuffle=True, random_state=0)
    return cross_val_score(classifier, points, np.arange(len(points)) < len(exact), cv=folds).mean()


def timed(call):
    start = time.perf_counter()
    return call(), f"{1000 * (time.perf_counter() - start):.0f}"


def accuracy(client):
    rng = np.random.default_rng(0)
    rows = [["prior", "C2ST", "ms"]]
    days = DAYS[[2, 4, 6, 8]]
    y = rng.normal(curve(np.array([0.42]), np.array([0.17]), days[None])[0], NOISE)
    post = client.model("sir").condition(y=(days, y))
    sd = post.sample(DRAWS, seed=0).to_pandas().std().to_numpy() / 100
    joint = stats.multivariate_normal([0.42, 0.17], np.outer(sd, sd) * [[1, 0.8], [0.8, 1]])
    narrow = stats.norm(0.17, sd[1])
    for label, stated, pool in [
        (
            "one latent, 100 times narrower",
            {"gamma": narrow},
            np.c_[rng.uniform(0.1, 0.8, 200_000), narrow.rvs(200_000, rng)],
        ),
        ("two latents, 100 times narrower", {("beta", "gamma"): joint}, joint.rvs(50_000, rng)),
    ]:
        logs = -0.5 * (((curve(*pool.T, np.tile(days, (len(pool), 1))) - y) / NOISE) ** 2).sum(1)
        exact = pool[rng.random(len(pool)) < np.exp(logs - logs.max())][:DRAWS]
        draws, wait = timed(lambda stated=stated: post.condition(stated).sample(DRAWS, seed=0))
        rows.append([label, f"{c2st(exact, draws.to_pandas().to_numpy()):.3f}", wait])

    model = linear(client)
    lags = np.abs(np.subtract.outer(range(LATENTS), range(LATENTS)))
    for label, covariance in [
        ("20 latents, the declared prior", np.eye(LATENTS)),
        ("20 latents, neighbours correlated 0.9", 0.5 * 0.9**lags),
        ("20 latents, all correlated 0.5", 0.15 * (1 + (lags == 0))),
        ("20 latents, correlated and 100 times narrower", 0.004**2 * 0.9**lags),
    ]:
        prior = stats.multivariate_normal(rng.normal(0, 0.5, LATENTS) * ("declared" not in label), covariance)
        y = rng.normal(MIXING @ prior.rvs(1, rng), 0.5)
        spread = np.linalg.inv(np.linalg.inv(covariance) + 4 * MIXING.T @ MIXING)
        exact = rng.multivariate_normal(
            spread @ (np.linalg.solve(covariance, prior.mean) + 4 * y @ MIXING), spread, DRAWS
        )
        post = model.condition(y=y)
        stated = {} if "declared" in label else {"w": prior}
        draws, wait = timed(lambda post=post, stated=stated: post.condition(stated).sample(DRAWS, seed=0))
        rows.append([label, f"{c2st(exact, draws['w']):.3f}", wait])
    print(format_table(rows[0], rows[1:]))


def times(client):
    """Medians over new data. After `condition`, each route finds the context encoded."""
    rng = np.random.default_rng(0)
    points = np.linspace(0.04, 0.4, 300)
    joint = stats.multivariate_normal([0.45, 0.15], [[0.0064, -0.0032], [-0.0032, 0.0025]])
    kinds = {
        "none": {},
        "mean and sd": {"gamma": Prior(0.17, 0.05)},
        "scipy.stats": {"gamma": stats.t(2, 0.2, 0.01)},
        "grid": {"gamma": Prior(grid=points, density=np.sin(30 * points) ** 2)},
        "multivariate": {("beta", "gamma"): joint},
        "10,000 draws": {("beta", "gamma"): Prior(draws=joint.rvs(10_000, rng))},
    }
    routes = {
        "4,000 draws": lambda post: post.sample(DRAWS),
        "summary": lambda post: post.summary(),
        "predict 10": lambda post: post.predict(y=DAYS[10:20]),
        "log_prob": lambda post: post.log_prob(beta=0.42, gamma=0.17),
        "suggest": lambda post: post.suggest(goal=["beta"], candidates=DAYS),
        "refine": lambda post: post.sample(1000, refine=True),
        "evidence": lambda post: post.evidence(),
    }
    rows = [["ms on sir", "condition", *routes]]
    for label, stated in kinds.items():
        waits = []
        for _ in range(3):
            y = rng.normal([0.02, 0.05, 0.1, 0.16], NOISE)
            post, wait = timed(
                lambda y=y, stated=stated: client.model("sir").condition(stated, y=(DAYS[[2, 4, 6, 8]], y))
            )
            waits.append([wait, *(timed(lambda route=route, post=post: route(post))[1] for route in routes.values())])
        rows.append([label, *(f"{each:.0f}" for each in np.median(np.array(waits, float), 0))])
    print(format_table(rows[0], rows[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "conflicts", "times"])
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--store", help="keeps the model of 20 latents for the next run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, amortix.local(options.store or folder) as client:
        for part in options.parts:
            {"accuracy": accuracy, "conflicts": lambda client: conflicts(client, options.cases), "times": times}[part](
                client
            )


if __name__ == "__main__":
    main()
