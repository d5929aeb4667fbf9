"""The fit check's false alarms on each model's own data, and how often it catches data of another kind.

python -m benchmarks.fit_check [MODEL ...] [--cases 3000] [--recalibrate]
"""

import argparse
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from scipy import special

from amortix.spec.wire import Token
from amortix.tables import format_table
from amortix_model.evaluation.cases import simulate_cases
from amortix_model.evaluation.fit_calibration import calibrate_fit
from amortix_model.inference.fit import ALARM_LEVEL, surprise
from amortix_model.optimize.domain import x_opt
from amortix_model.simulations.sources import Fresh
from amortix_model.tasks import SHIPPED
from amortix_model.tasks.gp1d import KERNELS, cholesky
from amortix_service.engine.catalog import ModelRegistry
from benchmarks.outbreaks import HIGH, LOW, columns, named

# Populations and dispersions of `epidemic`, over 120 days.
CORNERS = [(1e7, 900), (1e6, 500), (1e4, 900), (1e7, 2.5), (1e3, 10)]


def tokens(name, x, values):
    return [{"var": name, "x": float(a), "value": float(b)} for a, b in zip(x, values, strict=True)]


def two_waves(rng):
    """Sixty daily Poisson counts with two bell-shaped waves."""
    days, (first, second) = np.arange(60), rng.uniform([12, 38], [18, 46])
    waves = 400 * np.exp(-0.5 * ((days - first) / 4) ** 2) + rng.uniform(200, 600) * np.exp(
        -0.5 * ((days - second) / 5) ** 2
    )
    return [{"var": "population", "value": 5000}, *tokens("infected", days, rng.poisson(5 + waves))]


def long_outbreak(population, dispersion, rng):
    """120 days of `epidemic` itself."""
    logs, days = np.r_[rng.uniform(LOW, HIGH)[:3], np.log(dispersion)], np.arange(120.0)
    [counts] = SHIPPED["epidemic"](**columns(named(logs[None], population)), day=days[None], rng=rng)
    return [{"var": "population", "value": population}, *tokens("infected", days, counts)]


def changed_reporting(rng):
    """A long, precise outbreak whose counts are halved while it lasts."""
    context = []
    while len(context) < 100 or context[80]["value"] < 1000:
        context = long_outbreak(1e6, 500, rng)
    return context[:71] + [token | {"value": token["value"] // 2} for token in context[71:]]


def noisy_repeats(rng):
    """A smooth curve measured three times at six places, with noise of 0.1."""
    x = rng.uniform(-1, 1, 6).repeat(3)
    return tokens("y", x, 0.5 * np.sin(3 * x) + rng.normal(0, 0.1, len(x)))


def false_alarms(model, cases):
    """Under the default prior, with a stated prior, and with a known latent."""
    rng, limits, layout = np.random.default_rng(99), model.card.limits, model.layout
    sizes = np.exp(rng.uniform(np.log(limits.min_observations + 1), np.log(limits.max_observations + 1), cases))
    alarms = [[], [], []]
    for batch in simulate_cases(model, Fresh(SHIPPED[model.card.name], selective=False), sizes.astype(int), rng):
        for case in batch.cases:
            beliefs = case.encoded.context.beliefs
            stated = (beliefs.features != model.reader.empty.beliefs.features).any()
            # The parts of x_opt that are not in use are known to be 0, though nobody said so.
            unused = int((beliefs.known[x_opt(layout)] == 0).sum())
            alarms[2 if len(case.latents) + unused < len(layout.latents) else int(stated)].append(
                not case.encoded.fit.ok
            )
    return [f"{np.mean(group):.1%}" if group else "" for group in alarms]


def by_region(model, cases):
    """On the longer half of the sizes, where each parameter is in its lowest fifth, and in its highest."""
    rng, most = np.random.default_rng(98), model.card.limits.max_observations
    truths, alarms = [], []
    source = Fresh(SHIPPED[model.card.name], selective=False)
    for batch in simulate_cases(model, source, rng.integers(most // 2, most + 1, cases), rng):
        for case in batch.cases:
            truths.append(case.truth)
            alarms.append(not case.encoded.fit.ok)
    for var in model.layout.parameters:
        values = np.array(truths)[:, var]
        ends = values <= np.quantile(values, 0.2), values >= np.quantile(values, 0.8)
        yield [model.layout.variables[var].name, *(f"{np.mean(alarms, where=end):.1%}" for end in ends)]


def beside_exact(model, designs=60, each=300):
    """gp1d's false alarms in each fifth of the output scales, and those of the same score on exact predictions."""
    rng, kernels, found = np.random.default_rng(5), np.array(list(KERNELS)), []
    low, high = np.transpose([variable.bounds for variable in model.layout.variables[2:]])

    def factors(places, x):
        scales = low + (high - low) * places[:, 1:]
        return cholesky(kernels[(len(kernels) * places[:, :1]).astype(int)], scales[:, :1], scales[:, 1:], x)

    grid = np.reshape(np.meshgrid(*((np.arange(n) + 0.5) / n for n in (len(kernels), 16, 10))), (3, -1)).T
    for size in rng.integers(16, 33, designs):
        x, truths = np.sort(rng.uniform(-1, 1, size)), rng.random((each, 3))
        curves = (factors(truths, x) @ rng.normal(size=(each, size, 1)))[..., 0]
        roots = factors(grid, x)
        white = np.linalg.solve(roots, curves.T[None])
        logs = -(white**2) / 2 - np.log(roots.diagonal(0, 1, 2))[..., None]
        levels = (special.softmax(logs.cumsum(1) - logs, 0) * special.ndtr(white)).sum(0)
        scores = surprise(special.ndtri(levels.T.clip(1e-15, 1 - 1e-15)), np.full(each, size))
        found.append([truths[:, 2], scores, alarms_of(model, [tokens("y", x, curve) for curve in curves])])
    scales, scores, alarms = np.hstack(found)
    for name, own in (("gp1d", alarms), ("exact", scores > np.quantile(scores, 1 - ALARM_LEVEL))):
        yield [name, *(f"{own[(5 * scales).astype(int) == fifth].mean():.1%}" for fifth in range(5))]


def alarms_of(model, contexts):
    read = [model.reader.context(msgspec.convert(context, list[Token])) for context in contexts]
    return [not each.fit.ok for each in model.encode(read)]


def failed(model, make, cases):
    return f"{np.mean(alarms_of(model, [make(np.random.default_rng(seed)) for seed in range(cases)])):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SHIPPED))
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--recalibrate", action="store_true", help="calibrate afresh, as publishing does")
    options = parser.parse_args()
    registry = ModelRegistry(Path("no-models"))
    models = {name: registry.load(registry.card(name), "cpu") for name in options.models}
    for name, model in models.items() if options.recalibrate else ():
        model.fit_check.calibration = calibrate_fit(model, Fresh(SHIPPED[name], selective=False), 4000)
    rows = [[name, *false_alarms(model, options.cases)] for name, model in models.items()]
    print(format_table(["false alarms", "default prior", "stated prior", "known latent"], rows), end="\n\n")
    rows = [[name, *row] for name, m in models.items() if m.layout.latents for row in by_region(m, options.cases)]
    print(format_table(["by region", "", "lowest fifth", "highest fifth"], rows), end="\n\n")
    if "gp1d" in models:
        print(format_table(["by fifth of output scale", *"12345"], list(beside_exact(models["gp1d"]))), end="\n\n")
    for corner in CORNERS if "epidemic" in models else ():
        share = failed(models["epidemic"], partial(long_outbreak, *corner), options.cases // 8)
        print(f"epidemic fails {share} of its own 120 days with population {corner[0]:g} and dispersion {corner[1]}")
    for name, misfit in (("epidemic", two_waves), ("epidemic", changed_reporting), ("gp1d", noisy_repeats)):
        if name in models:
            print(f"{name} catches {failed(models[name], misfit, 200)} of {misfit.__name__.replace('_', ' ')}")
