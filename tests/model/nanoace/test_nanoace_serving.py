"""Imported models with random weights, against the network written again in torch and cut by hand."""

import subprocess
import sys

import msgspec
import numpy as np
import pytest
from nanoace_files import VARIABLES, Reference, write_manifest, write_pt
from processes import call_amortix, cold_server, http_client
from random_models import mixtures_of
from scipy import special, stats

from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Prior, Query, Token
from amortix_model.encoding.context import Beliefs
from amortix_model.evaluation.cases import simulate_cases
from amortix_model.inference import joint
from amortix_model.inference.distributions import Mixtures
from amortix_model.inference.predict import Question, predict
from amortix_model.loading import load_model
from amortix_model.nanoace.importing import import_checkpoint, make_card, read_checkpoint
from amortix_model.nanoace.runner import PASS_TOKENS
from amortix_model.nanoace.tasks import BASE_TASKS
from amortix_model.nanoace.translation import cut
from amortix_model.network.heads import OutputHeads
from amortix_model.runtime.base import finish
from amortix_model.runtime.threads import THREADS
from amortix_model.simulations.sources import Fresh
from amortix_model.store import Store

KERNELS = ["rbf", "matern12", "matern32", "periodic"]
# What nanoACE maps to [-1, 1].
X_RANGE = {"gaussian": (-1, 1), "sir": (0, 40), "gp1d": (-1, 1), "bo1d": (-1, 1)}
Y_RANGE = {"gaussian": (-1, 1), "sir": (0, 0.4), "gp1d": (-1, 1), "bo1d": (-1, 2)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    loaded = {}
    for name, task in BASE_TASKS.items():
        checkpoint = read_checkpoint(write_pt(tmp_path_factory.mktemp(name) / "a.pt", name), task)
        loaded[name] = load_model(make_card(checkpoint, task, name), checkpoint.weights)
    return loaded


def observations(task, count, seed=0):
    rng = np.random.default_rng(seed)
    x = [None] * count if task == "gaussian" else rng.uniform(*X_RANGE[task], count).tolist()
    return [Token("y", at, rng.uniform(*Y_RANGE[task])) for at in x]


def bounds(task, name):
    return (-1.0, 0.0) if name == "y_opt" else VARIABLES[task][name]


def latent_values(task, place=0.3):
    latents = list(VARIABLES[task])[1:]
    return [Token(n, value="matern32" if n == "kernel" else np.interp(place, (0, 1), bounds(task, n))) for n in latents]


def expected_log_density(task, context, target):
    """In user units, by the rules of nanoACE's own scripts."""
    ranges, reference = VARIABLES[task] | {"y": Y_RANGE[task]}, Reference(task)

    def unit(value, low, high):
        return 2 * (value - low) / (high - low) - 1

    def translate(token):
        if token.var == "y":
            return {"x": unit(token.x or 0, *X_RANGE[task]), "value": unit(token.value, *ranges["y"])}
        if token.var == "kernel":
            return {"value": KERNELS.index(token.value)}
        mean, sd = (token.prior.mean, token.prior.sd) if token.prior else (token.value, 0.0)
        return {"prior": (unit(mean, *ranges[token.var]), 2 * sd / np.ptp(ranges[token.var]))}

    for name in VARIABLES[task].keys() - {token.var for token in context} if task != "gp1d" else ():
        uniform = Prior(mean=np.mean(bounds(task, name)), sd=np.ptp(bounds(task, name)) / 12**0.5)
        context = [*context, Token(name, prior=uniform)]
    tokens = [{"name": token.var} | translate(token) for token in context]
    (weights, means, scales), probs = reference(tokens, target.var, translate(target).get("x", 0))
    if target.var == "kernel":
        return np.log(probs[KERNELS.index(target.value)])
    low, high = ranges[target.var]
    normals = stats.norm(low + (means + 1) * (high - low) / 2, scales * (high - low) / 2)
    start, end = bounds(task, target.var) or (-np.inf, np.inf)
    return np.log(weights @ normals.pdf(target.value) / (weights @ (normals.cdf(end) - normals.cdf(start))))


def encode(model, *contexts):
    return model.encode([model.reader.context(tokens) for tokens in contexts])


@pytest.mark.parametrize("task", VARIABLES)
def test_densities_in_user_units_whatever_else_is_in_the_batch(models, task):
    model, latents = models[task], latent_values(task)
    last = latents[-1].var
    belief = [] if task == "gp1d" else [Token(last, prior=Prior(latents[-1].value, np.ptp(bounds(task, last)) / 10))]
    contexts = [observations(task, 4), observations(task, 9, 1) + belief, observations(task, 6, 2) + latents[-1:]]
    targets = [latents + observations(task, 3, 3), latents, latents[:-1] + observations(task, 5, 4)]
    encoded = encode(model, *contexts)
    points = [model.reader.targets(row, e.context) for row, e in zip(targets, encoded, strict=True)]
    results = joint.log_prob(model, encoded, points)
    for context, row, listed, (together, singly) in zip(contexts, targets, points, results, strict=True):
        assert singly == pytest.approx([expected_log_density(task, context, target) for target in row], abs=2e-4)
        chain = 0.0
        for target in (row[i] for i in joint.joint_order(model.layout, listed)):
            chain += expected_log_density(task, context, target)
            context = [*(token for token in context if token.var == "y" or token.var != target.var), target]
        assert together == pytest.approx(chain, abs=5e-4)


@pytest.mark.parametrize("task", ["gp1d", "bo1d"])
def test_each_draw_follows_from_those_before_it(models, task):
    model, n = models[task], 60
    (encoded,) = encode(model, observations(task, 5))
    queries = [Query(name) for name in list(VARIABLES[task])[1:]] + [Query("y", x) for x in (-0.5, 0.1, 0.7)]
    points = model.reader.queries(queries, encoded.context)
    draws = finish(joint.sample(model, encoded, points, n, 7))
    targets = points[None].repeat(n, 0)
    targets[..., 1] = draws
    order = joint.joint_order(model.layout, points)
    answers = model.conditionals([encoded] * n, list(targets[:, order]))

    # With the same noise, each value is the same quantile of one component of its conditional.
    levels = np.random.default_rng(7).uniform(1e-12, 1 - 1e-12, (n, len(points), 2))[..., 1].ravel()
    z = answers.transform.forward(draws[:, order].ravel())
    normals = stats.norm(mixtures_of(answers)[:, 1], mixtures_of(answers)[:, 2])
    edge = np.where(model.layout.is_latent[answers.var], 1, np.inf)[:, None]
    places = (normals.cdf(z[:, None]) - normals.cdf(-edge)) / (normals.cdf(edge) - normals.cdf(-edge))
    places = np.where(normals.mean() < -edge, 1 - places, places)  # These are drawn from the other end.
    assert np.abs(places - levels[:, None]).min(1)[~model.layout.is_categorical[answers.var]].max() < 1e-4


def test_draws_come_in_small_slices_and_predictions_encode_nothing(models, monkeypatch):
    model = models["gp1d"]
    (encoded,) = encode(model, observations("gp1d", 20))
    passes, real = [], model.runner.network.encode
    monkeypatch.setattr(model.runner.network, "encode", lambda t, seen: passes.append(seen.size) or real(t, seen))
    question = Question.read(model, encoded.context, [Query("y", x) for x in np.linspace(-1, 1, 8)])
    predict(model, [encoded], [question])
    assert not passes
    total = 0
    for _ in joint.sample(model, encoded, question.points, 100, 0):
        assert sum(passes) <= THREADS * PASS_TOKENS
        total += sum(passes)
        passes.clear()
    assert total == 100 * sum(range(21, 28))


@pytest.mark.parametrize("mean", [1.2, 1.7, -3.0, 40.0])
def test_a_mixture_that_lies_outside_the_bounds_is_still_a_distribution(models, mean):
    logits, means, scales = cut(np.zeros((1, 2)), np.array([[mean, 2 * mean]]), np.full((1, 2), 0.1))
    parameters = np.hstack([special.log_softmax(logits, 1), means, scales]).astype(np.float32).astype(float)
    mixture = Mixtures(models["bo1d"].codec.transform[[1]], np.array([True]), OutputHeads(2, 0), parameters)
    exact = stats.truncnorm((-1 - mean) / 0.1, (1 - mean) / 0.1, mean, 0.1)
    levels, edge = np.array([0.05, 0.5, 0.95]), np.sign(mean)
    assert edge - mixture.quantiles(levels[None])[0] == pytest.approx(edge - exact.ppf(levels), rel=0.08)


@pytest.mark.parametrize(
    ("task", "count", "extra", "message"),
    [
        ("gaussian", 1, [], "takes 2 to 16"),
        ("sir", 13, [], "takes 4 to 12"),
        ("gp1d", 0, [], "takes 1 to 20"),
        ("bo1d", 21, [], "takes 1 to 20"),
        ("gaussian", 3, [Token("mu", prior=Prior(mean=0.0, sd=0.04))], "use an sd from 0.0474"),
        ("bo1d", 3, [Token("y_opt", value=0.5)], "from -1 to 0"),
    ],
)
def test_what_it_was_not_trained_for_is_refused(models, task, count, extra, message):
    with pytest.raises(InvalidInput, match=message):
        models[task].reader.context(observations(task, count) + extra)


def test_a_certain_prior_is_a_known_value_even_without_priors(models):
    read, seen = models["gp1d"].reader.context, observations("gp1d", 3)
    priors = [Token("kernel", prior=Prior(probs={"rbf": 2})), Token("log_lengthscale", prior=Prior(mean=-1.0, sd=0))]
    assert (
        read(seen + priors).key == read([*seen, Token("kernel", value="rbf"), Token("log_lengthscale", value=-1)]).key
    )


def test_a_model_without_priors_is_evaluated_without_them(models):
    source, rng = Fresh(BASE_TASKS["gp1d"].simulated), np.random.default_rng(0)
    (batch,) = simulate_cases(models["gp1d"], source, np.full(40, 2), rng)
    beliefs = Beliefs.stack([case.encoded.context.beliefs for case in batch.cases])
    assert (beliefs.features == models["gp1d"].reader.empty.beliefs.features).all()
    assert (beliefs.features[:, models["gp1d"].layout.index["kernel"], 2:] == 0.25).all()
    assert np.isfinite(beliefs.known).any()


def test_serving_imports_no_torch(tmp_path):
    import_checkpoint(write_pt(tmp_path / "a.pt", "bo1d"), "bo1d", "nano", Store(tmp_path), simulations=50)
    script = (
        "import sys, pathlib; from amortix_service.engine.catalog import ModelRegistry, warm_up;"
        "s = ModelRegistry(pathlib.Path(sys.argv[1]));"
        "warm_up(s.load(s.card('nano'), 'cpu')); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_from_the_command_line_to_every_route(tmp_path):
    exported, folder = write_manifest(tmp_path / "exported", "sir"), tmp_path / "models"
    done = call_amortix("import", exported, "--task", "sir", "--name", "nano", "--models", folder, "--simulations", 100)
    assert done.returncode == 0, done.stderr
    assert "NOT CALIBRATED" in done.stdout
    assert "nano@1, for 4 to 12 observations" in done.stderr

    seen, beta = observations("sir", 6), Token("beta", value=0.4)
    with cold_server("--models", folder) as server, http_client(server.url) as http:

        def post(route, **body):
            return http.post(f"/v1/models/nano/{route}", json=msgspec.to_builtins(body)).json()

        card = http.get("/v1/models/nano").json()
        assert (card["architecture"], card["limits"]["max_observations"]) == ("nanoace", 12)
        assert card["fit_calibration"]["sizes"][-1] == 12
        stored = post("condition", context=seen[:4])
        assert "uncalibrated" in [warning["code"] for warning in stored["warnings"]]
        extended = {"context_id": stored["context_id"], "context": seen[4:]}
        expected = pytest.approx([expected_log_density("sir", seen, beta)], abs=2e-4)
        assert post("log_prob", **extended, targets=[beta])["marginals"] == expected
        (answer,) = post("predict", **extended, queries=[{"var": "beta", "at": [0.4]}])["predictions"]
        assert answer["log_density"] == expected
        asked = {"queries": [{"var": "beta"}, {"var": "y", "x": 9}], "n": 300, "seed": 1}
        draws = post("sample", **extended, **asked)["draws"]
        assert draws == post("sample", context=seen[::-1], **asked)["draws"]
        assert np.mean(draws[0]) == pytest.approx(answer["mean"], abs=4 * answer["sd"] / 300**0.5)
        too_many = [{"var": "y", "x": day} for day in range(26)]
        assert "up to 25" in post("sample", context=seen, queries=too_many, n=1)["error"]["message"]
