"""`epidemic` against the exact posterior of the 1978 influenza counts, and its coverage on simulated outbreaks.

python -m benchmarks.outbreaks [--cases 1500]
"""

import argparse

import numpy as np
from scipy import optimize, special, stats

import amortix
from amortix.client.exchange import ask
from amortix.spec.wire import PredictReply
from amortix.tables import format_table
from amortix_model.tasks.epidemic import epidemic, expected

LATENTS = {variable.name: variable.bounds for variable in epidemic.schema.variables if variable.role == "latent"}
LOW, HIGH = np.log(list(LATENTS.values())).T
IN_BED = np.array([token["value"] for token in epidemic.schema.example[1:]], float)
POPULATIONS = {"small": (100, 3000), "large": (1e5, 1e7)}
DAYS = {"short": (7, 21), "long": (60, 120)}


def named(logs, population):
    return dict(zip(LATENTS, np.exp(logs.T), strict=True)) | {"population": np.full(len(logs), float(population))}


def columns(parameters):
    return {name: values[:, None] for name, values in parameters.items()}


def exact_flu(draws=200_000):
    """Weighted draws by importance sampling from a heavy-tailed fit at the mode, adapted once."""

    def log_posterior(logs):
        inside = ((logs >= LOW) & (logs <= HIGH)).all(1)
        days = np.arange(len(IN_BED), dtype=float)
        found = epidemic.log_likelihood(**columns(named(logs.clip(LOW, HIGH), 763)), day=days, infected=IN_BED)
        return np.where(inside, found, -np.inf)

    centre = optimize.minimize(
        lambda logs: -log_posterior(logs[None])[0], np.log([1.5, 0.5, 2e-3, 10]), method="Nelder-Mead"
    ).x
    shape = np.diag([0.1, 0.1, 0.5, 0.7]) ** 2
    for seed in range(2):
        proposal = stats.multivariate_t(centre, shape, df=5, seed=seed)
        logs = proposal.rvs(draws)
        weights = special.softmax(log_posterior(logs) - proposal.logpdf(logs))
        centre, shape = weights @ logs, np.cov(logs.T, aweights=weights)
    return named(logs.clip(LOW, HIGH), 763), weights


def exact_scores(counts=IN_BED, population=763, particles=2000):
    """Each count's normal score in its exact distribution given those before it, by sequential Monte Carlo."""
    rng, days, scores = np.random.default_rng(0), np.arange(len(counts), dtype=float), []

    def predicted(logs, count):
        *rates, k, people = columns(named(logs.clip(LOW, HIGH), population)).values()
        return k, k / (k + expected(people, *rates, days[:count]) + 1e-9)

    logs = rng.uniform(LOW, HIGH, (20 * particles, 4))
    for seen, count in enumerate(counts, 1):
        k, p = predicted(logs, seen)
        each = stats.nbinom.logpmf(counts[:seen], k, p)
        scores.append(special.ndtri(np.mean(stats.nbinom.cdf(count, k[:, 0], p[:, -1]) - np.exp(each[:, -1]) / 2)))
        chosen = rng.choice(len(logs), particles, p=special.softmax(each[:, -1]))
        logs, old = logs[chosen], each.sum(1)[chosen]
        for _ in range(12):
            moved = logs + 0.4 * (rng.permutation(logs) - rng.permutation(logs))
            new = stats.nbinom.logpmf(counts[:seen], *predicted(moved, seen)).sum(1)
            taken = ((moved > LOW) & (moved < HIGH)).all(1) & (np.log(rng.random(particles)) < new - old)
            logs[taken], old[taken] = moved[taken], new[taken]
    return np.array(scores)


def flu(client):
    """For beta, gamma and R0: the model's mean and sd, then the exact ones."""
    post = client.model("epidemic").condition(infected=(range(len(IN_BED)), IN_BED), population=763)
    sides = []
    for draws, weights in ((post.sample(20_000, seed=0), None), exact_flu()):
        values = np.array([draws["beta"], draws["gamma"], draws["beta"] / draws["gamma"]])
        sides += [np.average(values, 1, weights), np.sqrt(np.diag(np.cov(values, aweights=weights)))]
    return dict(zip(("beta", "gamma", "R0"), np.transpose(sides), strict=True))


def forecasts(client, n=5000):
    """Each day's mean and sd of the influenza counts, on every route and exactly."""
    post = client.model("epidemic").condition(infected=(range(len(IN_BED)), IN_BED), population=763)
    parameters, weights = exact_flu(50_000)
    rng = np.random.default_rng(0)
    chosen = rng.choice(len(weights), n, p=weights)
    exact = columns({name: values[chosen] for name, values in parameters.items()})
    for day in (14, 20, 120):
        predicted = post.predict(infected=[day])
        drawn = [post.sample(n, *names, {"infected": [day]}, seed=0)["infected"] for names in ([], LATENTS)]
        drawn.append(epidemic(**exact, day=np.full((n, 1), float(day)), rng=rng))
        moments = [(predicted.mean[0], predicted.sd[0]), *((each.mean(), each.std()) for each in drawn)]
        yield [f"day {day}", *(f"{mean:.2f} +- {sd:.2f}" for mean, sd in moments)]


def scatter(client, **options):
    """Of `sir`'s y on day 14 around its regression on beta, when only those two are drawn."""
    post = client.model("sir").condition(y=([0, 2, 4, 6], [0.01, 0.03, 0.05, 0.11]))
    draws = post.sample(4000, "beta", y=[14], seed=0, **options)
    beta, y = draws["beta"], draws["y"][:, 0]
    return np.std(y - np.polyval(np.polyfit(beta, y, 3), beta))


def coverage(client, populations, lengths, cases, seed=0):
    """Each latent's share of truths inside the 90% interval, on daily series from the default prior.

    Only series that reach ten cases count as outbreaks. That choice looks at the data alone, so 90% is still right.
    """
    rng, covered = np.random.default_rng(seed), []
    queries = [{"var": name} for name in LATENTS]
    while len(covered) < cases:
        truths = named(rng.uniform(LOW, HIGH, (256, 4)), 0)
        truths["population"] = np.round(stats.loguniform.rvs(*populations, size=256, random_state=rng))
        days = np.tile(np.arange(lengths[1], dtype=float), (256, 1))
        for row, counts in enumerate(epidemic(**columns(truths), day=days, rng=rng)):
            counts = counts[: rng.integers(*lengths, endpoint=True)].tolist()
            if max(counts) >= 10 and len(covered) < cases:
                context = [{"var": "infected", "x": day, "value": count} for day, count in enumerate(counts)]
                context.append({"var": "population", "value": float(truths["population"][row])})
                body = {"context": context, "queries": queries, "quantiles": [0.05, 0.95]}
                answers = client.run(ask("POST", "/v1/models/epidemic/predict", PredictReply, body)).predictions
                covered.append([a.quantiles[0] <= truths[a.var][row] <= a.quantiles[1] for a in answers])
    return np.mean(covered, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1500, help="for each row of the coverage")
    cases = parser.parse_args().cases
    with amortix.local() as local:
        table = [
            [
                name,
                f"{mean:.3f} +- {sd:.3f}",
                f"{true:.3f} +- {spread:.3f}",
                f"{(mean - true) / spread:+.2f}",
                f"{sd / spread:.2f}",
            ]
            for name, (mean, sd, true, spread) in flu(local).items()
        ]
        print(format_table(["", "model", "exact", "error in sd", "sd ratio"], table), end="\n\n", flush=True)
        routes = ["forecast", "predict", "drawn alone", "with latents", "exact"]
        print(format_table(routes, list(forecasts(local))), end="\n\n")
        print(f"sir, y given beta: scatter {scatter(local):.3f}, exact {scatter(local, refine=True):.3f}", end="\n\n")
        table = [
            [
                f"{size}, {length}",
                *(f"{share:.1%}" for share in coverage(local, POPULATIONS[size], DAYS[length], cases)),
            ]
            for size in POPULATIONS
            for length in DAYS
        ]
        print(format_table(["90% intervals cover", *LATENTS], table))
