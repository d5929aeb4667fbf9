"""Latents that data cannot inform, the time of each diagnostic call, and simulators' probabilities beside exact ones.

python -m benchmarks.diagnosis [--steps 1500] [--only learning|comparing] [--models FOLDER]
"""

import argparse
import io
import tempfile
import time
import warnings

import msgspec
import numpy as np
from matplotlib.figure import Figure
from scipy import special, stats

import amortix
from amortix import Covariate, data, latent, trials, vector
from amortix.simulate.dry_run import dry_run
from amortix.tables import format_table

X, NOISE, TOSSES, DATA_SETS = np.linspace(-1, 1, 10), 0.5, 40, 300


def readings(count):
    """Each latent is read twice, and the last one never."""

    @amortix.simulator(
        vector(latent("w", prior=stats.norm(0, 1)), count), vector(data("y"), 2 * count - 2), vectorized=True
    )
    def read(w, rng):
        return rng.normal(w[:-1].repeat(2, 0), NOISE)

    @read.likelihood
    def _(w, y):
        return stats.norm.logpdf(np.array(y), w[:-1].repeat(2, 0)[..., 0], NOISE).sum(0)

    return read


def polynomial(terms):
    @amortix.simulator(
        vector(latent("w", prior=stats.norm(0, 1)), terms), data("y", at=Covariate("x", values=X)), vectorized=True
    )
    def curve(w, x, rng):
        return rng.normal(sum(w[k] * x**k for k in range(terms)), NOISE)

    powers = X[:, None] ** np.arange(terms)
    return curve, stats.multivariate_normal(0 * X, powers @ powers.T + NOISE**2 * np.eye(len(X))).logpdf


@amortix.simulator(latent("rate", prior=stats.gamma(2)), trials(data("y", count=True), most=40), vectorized=True)
def poisson(rate, size, rng):
    return rng.poisson(rate, size)


@amortix.simulator(latent("p", prior=stats.beta(4, 6)), trials(data("y", count=True), most=40), vectorized=True)
def geometric(p, size, rng):
    return rng.geometric(p, size) - 1


def poisson_evidence(y):
    return special.gammaln(2 + y.sum()) - (2 + y.sum()) * np.log(1 + len(y)) - special.gammaln(y + 1).sum()


def geometric_evidence(y):
    return special.betaln(4 + len(y), 6 + y.sum()) - special.betaln(4, 6)


def comparisons():
    """Each rival with its exact log evidence, and data that none of them makes."""
    curves = {name: polynomial(terms) for terms, name in enumerate(["level", "line", "parabola"], 1)}
    yield "Nested polynomials", curves, 3 * np.sin(6 * X)
    counts = {"poisson": (poisson, poisson_evidence), "geometric": (geometric, geometric_evidence)}
    yield "1 to 40 counts", counts, np.tile([0, 0, 0, 12], 10)
    heads = data("y", count=True, log=False)
    coins = {
        "fair": (amortix.simulator(heads)(lambda rng: rng.binomial(TOSSES, 0.5)), stats.binom(TOSSES, 0.5).logpmf),
        "bent": (
            amortix.simulator(latent("p", (0, 1)), heads)(lambda p, rng: rng.binomial(TOSSES, p)),
            lambda y: -np.log(TOSSES + 1),
        ),
    }
    yield (
        "Coins, from datasets",
        {name: (each.simulate(10_000, progress=False), exact) for name, (each, exact) in coins.items()},
        50,
    )


def trained(subject, name, share=1.0):
    if name in [card.name for card in client.models()]:
        return client.model(name)
    steps = round(share * arguments.steps)
    return client.train(subject, name=name, steps=steps, seed=0, workers=0, force=True, progress=False)


def milliseconds(call, repeats=5):
    call()
    start = time.process_time()
    for _ in range(repeats):
        call()
    return f"{1000 * (time.process_time() - start) / repeats:.2f}"


def learning(count):
    simulator = readings(count)
    model = trained(simulator, f"readings-{count}", 1 / 3)
    data_sets = simulator.simulate(50, seed=1, progress=False)["y"]
    named = [name for y in data_sets for name in model.condition(y=y).summary().uninformed]
    idle = f"w[{count - 1}]"
    times = named.count(idle)
    print(f"{count} latents, of which the data cannot inform {idle}. diagnose names {model.diagnose().uninformed}.")
    print(f"In 50 data sets, uninformed names it {times} times and others {len(named) - times} times.\n")
    return model


def timed(count):
    """The times do not depend on what a model has learned."""
    simulator = readings(count)
    model = trained(simulator, f"readings-{count}", 1 / 30)
    post = model.condition(y=simulator.simulate(1, progress=False)["y"][0])
    rival = amortix.simulator(vector(data("y"), 2 * count - 2))(lambda rng: rng.normal(size=2 * count - 2))
    calls = {
        "diagnose(), printed": lambda: str(model.diagnose()),
        "diagnose().plot(), saved": lambda: model.diagnose().plot(figure=Figure()).savefig(io.BytesIO()),
        "diagnose(simulator), with the KL": lambda: model.diagnose(simulator),
        "summary(), with uninformed": post.summary,
        "predict(), without": post.predict,
        "one_of()": lambda: amortix.one_of(first=simulator, second=rival),
        "checks before training": lambda: dry_run(simulator),
    }
    kilobytes = f"{len(msgspec.json.encode(model.card.quality.recovery)) / 1000:.1f}"
    return {
        f"{name}, ms": milliseconds(call, 1 if "()." in name or "KL" in name else 10) for name, call in calls.items()
    } | {"recovery on the card, kB": kilobytes}


def compare(title, rivals, odd):
    subject = amortix.one_of(**{name: each for name, (each, _) in rivals.items()})
    model = trained(subject, "-".join(rivals), 1 / 3 if isinstance(subject, amortix.Dataset) else 1)
    rng = np.random.default_rng(1)

    def told(y):
        return model.condition(y=(X, y) if len(rivals) == 3 else y)

    made = subject if isinstance(subject, amortix.Dataset) else subject.simulate(DATA_SETS, seed=1, progress=False)
    found, exact, alarms = [], [], 0
    for y in rng.permutation(made["y"])[:DATA_SETS]:
        y = y[: rng.integers(1, 41)] if model.card.takes_table else y
        post = told(y)
        alarms += not post.fit.ok
        found.append(list(post.summary()["model"].probs.values()))
        exact.append(special.softmax([evidence(y) for _, evidence in rivals.values()]))
    found, exact = np.array(found), np.array(exact)
    errors = np.abs(found - exact).max(1)
    shown = exact[:, 0].argsort()[np.linspace(0.05 * DATA_SETS, 0.95 * DATA_SETS, 7).astype(int)]
    rows = [[f"{p:.3f}" for pair in zip(found[i], exact[i], strict=True) for p in pair] for i in shown]
    print(f"\n{title}\n{format_table([each for name in rivals for each in (name, 'exact')], rows, 0)}")
    print(f"A data set's largest error: mean {errors.mean():.3f}, 95% below {np.quantile(errors, 0.95):.3f}.")
    print(f"False alarms: {alarms} of {DATA_SETS}. Where none fits: {[each.code for each in told(odd).warnings]}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500, help="Of the longest trainings.")
    parser.add_argument("--only", choices=["learning", "comparing"])
    parser.add_argument("--models", help="A folder to keep the models in, and to take them from.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", amortix.AmortixWarning)
    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder, "cpu") as client:
        if arguments.only != "comparing":
            print(learning(3).diagnose(), end="\n\n")
            learning(20)
            small, large = timed(3), timed(100)
            print(format_table(["", "3 latents", "100 latents"], [[name, small[name], large[name]] for name in small]))
        for comparison in comparisons() if arguments.only != "learning" else ():
            compare(*comparison)
