"""Networks without attention: what their batches teach, and what they learn, against exact answers."""

from itertools import product

import msgspec
import numpy as np
import pytest
import torch
from scipy import stats
from toy_simulators import TINY, Stop, one_thread, stop_at, weights_of

import amortix
from amortix import Covariate, Dataset, data, latent, setting, vector
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Query, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.features import PARTNERS, SLOPES
from amortix_model.evaluation import fit_calibration
from amortix_model.loading import load_model
from amortix_model.publishing.local import train_here
from amortix_model.publishing.plan import make_plan
from amortix_model.publishing.train import card_of
from amortix_model.simulations.tables import Table
from amortix_model.store import Store
from amortix_model.training import emulation, emulator
from amortix_model.training.batches import LOW, WEIGHT
from amortix_model.training.checkpoint import load_checkpoint
from amortix_model.training.run import Run

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]
SLOPE = np.array([[1.0, 0.0], [1.0, 1.0], [0.0, 2.0], [0.5, -1.0]])


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    with one_thread():
        yield


@amortix.simulator(vector(latent("w", prior=stats.norm()), 2), vector(data("x"), 4), vectorized=True)
def linear(w, rng):
    return rng.normal(SLOPE @ w, 0.7)


@amortix.simulator(
    latent("rho", (-0.95, 0.95)), data("a"), data("b"), vectorized=True, max_observations=32, max_joint=8
)
def pair(rho, size, rng):
    a = rng.normal(size=size)
    return a, rho * a + np.sqrt(1 - rho**2) * rng.normal(size=size)


@amortix.simulator(
    latent("rate", (0.1, 2)),
    latent("kind", labels=["slow", "quick"]),
    setting("dose", (10, 90)),
    data("cases", at=Covariate("day", values=[0, 1, 2, 4]), count=True),
    data("state", labels=["well", "ill"]),
)
def decay(rate, kind, dose, day, rng):
    return rng.poisson(dose * np.exp(-rate * day)), "ill" if kind == "quick" else "well"


def exact_linear(rows, x, prior_precision=(1.0, 1.0), prior_mean=(0.0, 0.0)):
    covariance = np.linalg.inv(np.diag(prior_precision) + SLOPE[rows].T @ SLOPE[rows] / 0.49)
    return covariance @ (SLOPE[rows].T @ x / 0.49 + np.multiply(prior_precision, prior_mean)), covariance


def run_of(subject, tmp_path, **settings):
    plan = make_plan(subject, {"steps": 1} | settings, tmp_path / "none")
    return Run(plan.training_data, plan.config), plan


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with amortix.local(tmp_path_factory.mktemp("chains"), device="cpu") as local:
        yield local


@pytest.fixture(scope="module")
def linear_model(client):
    return client.train(linear, steps=2400, progress=False)


X = np.array([0.8, -0.3, -1.9, 1.1])


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [1], [0, 3]])
def test_any_subset_of_a_fixed_shape_gives_the_exact_posterior(linear_model, rows):
    mean, covariance = exact_linear(rows, X[rows])
    draws = linear_model.condition({f"x[{i}]": X[i] for i in rows}).sample(8000, seed=0)["w"]
    assert draws.mean(0) == pytest.approx(mean, abs=0.25 * covariance.diagonal().min() ** 0.5)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.2 * covariance.max())


@pytest.mark.parametrize("sd", [0.3, 0.03])
def test_a_stated_prior_moves_the_other_latent_too(linear_model, sd):
    mean, covariance = exact_linear([1], X[[1]], (sd**-2, 1.0), (1.0, 0.0))
    draws = linear_model.condition({"x[1]": X[1], "w[0]": amortix.Prior(mean=1.0, sd=sd)}).sample(8000, seed=0)["w"]
    assert np.abs((draws.mean(0) - mean) / covariance.diagonal() ** 0.5).max() < 0.35
    assert draws.std(0) == pytest.approx(covariance.diagonal() ** 0.5, rel=0.2)


def test_known_latents_and_predictions_are_exact_too(linear_model):
    post = linear_model.condition({"x[0]": X[0], "w[0]": 0.5, "w[1]": -1.0})
    draws = post.sample(4000, "x[2]", seed=0)["x[2]"]
    assert (draws.mean(), draws.std()) == pytest.approx((-2.0, 0.7), abs=0.15)
    mean, covariance = exact_linear([0, 1, 2], X[:3])
    draws = linear_model.condition({f"x[{i}]": X[i] for i in range(3)}).sample(4000, "x[3]", seed=0)["x[3]"]
    exact = SLOPE[3] @ mean, (SLOPE[3] @ covariance @ SLOPE[3] + 0.49) ** 0.5
    assert (draws.mean(), draws.std()) == pytest.approx(exact, abs=0.15)


def test_the_fit_check_sees_values_that_are_only_odd_together(linear_model):
    assert linear_model.condition(x=X).fit.ok
    assert not linear_model.condition(x=[2.0, -2.5, 3.5, 2.0]).fit.ok


@pytest.fixture(scope="module")
def pair_model(client):
    return client.train(pair, steps=1500, progress=False, config={"batch_size": 128})


def test_pooled_rows_learn_what_only_their_pairing_says(pair_model):
    model = pair_model
    grid = np.linspace(-0.95, 0.95, 381)
    rng = np.random.default_rng(1)
    for rho in (-0.7, 0.1, 0.8):
        a, b = pair(rho=rho, size=16, rng=rng)
        weights = np.exp(stats.norm.logpdf(b, grid[:, None] * a, np.sqrt(1 - grid[:, None] ** 2)).sum(1))
        mean = np.average(grid, weights=weights)
        sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        draws = model.condition(a=a, b=b).sample(4000, seed=0)["rho"]
        assert abs(draws.mean() - mean) < 0.5 * sd
        assert 0.75 < draws.std() / sd < 1.4
    rows = model.condition(rho=0.8).sample(4000, "a", "b", seed=0)
    assert np.corrcoef(rows["a"], rows["b"])[0, 1] == pytest.approx(0.8, abs=0.08)


def test_training_and_serving_tell_the_network_the_same(tmp_path):
    """Each row of a batch is put as a request, which must get the distribution that the row is scored on."""
    run, plan = run_of(decay, tmp_path, steps=30, batch_size=32)
    run.train()
    model = load_model(card_of(run, plan.training_data, "decay"), run.weights())
    batches = run.batches
    features = batches.features
    table, _ = batches.table(32, 4, np.random.default_rng(0))
    batches.table = lambda *_: (table, 0)
    batches._priors = lambda parameters, _: np.tile(features.default_priors, (len(parameters), 1, 1))
    batch, _ = batches.build(32, 4, np.random.default_rng(0))
    with torch.no_grad():
        taught = run.learner.network.call(model.runner.network.taught, *run.learner.tensors(batch)[:-1]).numpy()

    def token(var, z, *x):
        variable = model.layout.variables[var]
        value = float(model.codec.transform[var].to_user(float(z)))
        return Token(variable.name, *x or [None], variable.labels[int(value)] if variable.labels else value)

    days = [None, 0.0, 1.0, 2.0, 4.0]
    for row, place in np.argwhere(batch.targets[..., WEIGHT] > 0):
        link = int(batch.queries[row, place, -1])
        seen = np.flatnonzero(batch.sources[row, 5:10] == 0)
        known = np.flatnonzero(batch.queries[row, place, 3:6])
        tokens = [token(features.data.var[i], table.data[row, i], days[i]) for i in seen]
        tokens += [token(features.parameters.var[i], table.parameters[row, i]) for i in known]
        [encoded] = model.encode([model.reader.context(tokens)])
        query = Query(model.layout.variables[features.link_var[link]].name, days[link - 2] if link >= 2 else None)
        points = model.reader.queries([query], encoded.context)[None]
        asked = model.codec.queries(points, model.frame([encoded]), model.header([encoded]))
        served = model.runner.decode([encoded.memory], asked[:, :0], asked)[0, 0]
        np.testing.assert_allclose(served, taught[row, place], rtol=1e-3, atol=1e-3)
        assert asked[0, 0, col.VAR] not in features.parameters.var[known]


@pytest.mark.parametrize("subject", [linear, pair], ids=["fixed", "pooled"])
def test_no_row_is_told_the_value_that_it_is_scored_on(subject, tmp_path):
    batches = run_of(subject, tmp_path)[0].batches
    length = batches.lengths[0]
    table, _ = batches.table(64, length, np.random.default_rng(0))
    batches._priors = lambda parameters, _: np.tile(batches.features.default_priors, (len(parameters), 1, 1))

    def built(table):
        batches.table = lambda *_: (table, 0)
        return batches.build(64, length, np.random.default_rng(1))[0]

    batch = built(table)
    for row, place in np.argwhere(batch.targets[..., WEIGHT] > 0)[::5]:
        truth = batch.targets[row, place, LOW]
        other = built(Table(*(np.where(part == truth, part + 0.01, part) for part in table)))
        assert other.targets[row, place, LOW] != truth
        for own, changed in ((batch.sources, other.sources), (batch.rows, other.rows)):
            np.testing.assert_array_equal(own[row], changed[row])
        np.testing.assert_array_equal(batch.queries[row, place], other.queries[row, place])


def test_a_linear_estimate_is_kept_only_where_it_is_the_whole_answer(tmp_path):
    rng = np.random.default_rng(0)
    straight, bent = rng.normal(size=(2, 4000))
    x = np.c_[straight, np.tanh(2 * bent)] + rng.normal(0, [0.5, 0.1], (4000, 2))
    variables = [latent("straight", prior=stats.norm()), latent("bent", prior=stats.norm()), vector(data("x"), 2)]
    run, _ = run_of(Dataset.from_columns(variables, {"straight": straight, "bent": bent, "x": x}), tmp_path)
    assert (run.weights()[SLOPES] != 0).tolist() == [[True, False], [False, False]]


def test_an_emulator_draws_as_the_simulator_does(tmp_path):
    run, plan = run_of(decay.simulate(3000, progress=False), tmp_path)
    real, _ = run.batches.table(2700, 4, np.random.default_rng(0))
    learned = emulator.Emulator(run.batches, real, torch.device("cpu"))
    learned.train(real.take(np.arange(256)), 256, lambda progress: None)
    parameters, values = learned.draw(4000, all_usable=True)
    features = run.batches.features
    rate, kind, dose = run.batches.codec.transform[features.parameters.var].to_user(parameters).T
    state, *cases = run.batches.codec.transform[features.data.var].inverse(values.astype(float)).T
    assert np.abs(np.round(cases) - cases).max() < 1e-3
    assert (state == kind).mean() > 0.99
    expected = dose * np.exp(-rate * np.array([[0], [1], [2]]))
    scores = (cases[:3] - expected) / expected**0.5
    assert np.abs(scores.mean(1)).max() < 0.15
    assert scores.std(1) == pytest.approx(1, abs=0.15)
    assert plan.training_data.rows == 3000


def test_an_emulator_keeps_slight_noise_that_outputs_share(tmp_path):
    def signals(u, v):
        return np.array([np.sin(3 * u) + v, u * v])

    @amortix.simulator(latent("u", (-1, 1)), latent("v", (-1, 1)), vector(data("x"), 2), vectorized=True)
    def shared(u, v, rng):
        return signals(u, v) + rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], len(u)).T / 20

    run, _ = run_of(shared.simulate(3000, progress=False), tmp_path)
    real, _ = run.batches.table(2700, 4, np.random.default_rng(0))
    learned = emulator.Emulator(run.batches, real, torch.device("cpu"))
    learned.train(real.take(np.arange(256)), 800, lambda progress: None)
    parameters, values = learned.draw(4000, all_usable=True)
    transform, features = run.batches.codec.transform, run.batches.features
    expected = signals(*transform[features.parameters.var].to_user(parameters).T)
    noise = transform[features.data.var].to_user(values).T - expected
    assert noise.std(1) == pytest.approx(0.05, rel=0.15)
    assert np.corrcoef(noise)[0, 1] == pytest.approx(0.9, abs=0.05)


def test_a_run_with_an_emulator_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(emulation, "FEWEST_STEPS", 8)
    dataset = linear.simulate(150, progress=False)
    settings = TINY | {"steps": 224, "batch_size": 64}
    store = Store(tmp_path)
    train_here(dataset, settings, store, "whole", device="cpu")
    with pytest.raises(Stop):
        train_here(dataset, settings, store, "broken", device="cpu", report=stop_at(128))
    assert load_checkpoint(tmp_path / ".checkpoints" / "broken.safetensors")[0].emulated_rows
    train_here(dataset, settings, store, "broken", device="cpu")
    assert weights_of(tmp_path, "broken") == weights_of(tmp_path, "whole")


def test_an_emulator_whose_rows_are_unlike_real_ones_changes_no_weight(tmp_path, monkeypatch):
    dataset = linear.simulate(150, progress=False)
    settings = TINY | {"steps": 224, "batch_size": 64}
    store = Store(tmp_path)
    train_here(dataset, settings, store, "without", device="cpu")

    def blurred(*arguments, draw=emulator.Emulator.draw):
        table = draw(*arguments)
        return table._replace(data=np.roll(table.data, 1, 0))

    monkeypatch.setattr(emulation, "FEWEST_STEPS", 8)
    monkeypatch.setattr(emulator.Emulator, "draw", blurred)
    with pytest.raises(Stop):
        train_here(dataset, settings, store, "with", device="cpu", report=stop_at(128))
    assert load_checkpoint(tmp_path / ".checkpoints" / "with.safetensors")[0].emulator_steps
    train_here(dataset, settings, store, "with", device="cpu")
    assert weights_of(tmp_path, "with") == weights_of(tmp_path, "without")


def test_heavy_tails_are_answered_and_not_refused(client):
    @amortix.simulator(latent("centre", (-3, 3)), vector(data("x"), 3), vectorized=True)
    def cauchy(centre, rng):
        return centre + rng.standard_cauchy((3, len(centre)))

    model = client.train(cauchy, steps=900, progress=False)
    grid = np.linspace(-3, 3, 601)
    for x in ([1.0, 1.4, 900.0], [-400.0, -1.0, -2.0]):
        weights = stats.cauchy.pdf(np.subtract.outer(grid, x)).prod(1)
        assert model.condition(x=x).sample(4000, seed=0)["centre"].mean() == pytest.approx(
            np.average(grid, weights=weights), abs=0.3
        )


@pytest.mark.parametrize(
    ("outputs", "takes_size", "encoder", "most"),
    [
        ([data("y")], False, "fixed", 1),
        ([vector(data("y"), 4096)], False, "fixed", 4096),
        ([data("y", at=Covariate("t", values=range(4096)))], False, "fixed", 4096),
        ([data("y", at=Covariate("t", values=range(4097)))], False, "attention", 512),
        ([data("y", at=Covariate("t", values=[1, 1, 2]))], False, "attention", 3),
        ([data("y", at=Covariate("t", (0, 1)))], False, "attention", 32),
        ([data("y"), data("z")], True, "pooled", 64),
    ],
)
def test_the_declaration_decides_the_encoder(outputs, takes_size, encoder, most):
    function = (lambda m, size: 0) if takes_size else (lambda **named: 0)
    schema = amortix.simulator(latent("m", (0, 1)), *outputs)(function).schema
    assert (schema.encoder, schema.limits.max_observations) == (encoder, most)
    assert msgspec.json.decode(msgspec.json.encode(schema), type=type(schema)).encoder == encoder


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ([vector(data("y"), 4097)], "4096 data variables"),
        ([vector(latent("w", (0, 1)), 513), data("y")], "512 latents and settings"),
        ([vector(data("y", at=Covariate("t", values=[1, 1, 2])), 130)], "only data of a fixed shape"),
    ],
)
def test_too_large_a_declaration_is_refused(variables, cause):
    with pytest.raises(InvalidInput, match=cause):
        amortix.simulator(*variables)(lambda **named: 0)


def test_more_latents_can_be_simulated_than_a_network_takes(tmp_path):
    wide = amortix.simulator(vector(latent("w", (0, 1)), 129), data("y"))(lambda w: w.sum())
    with amortix.local(tmp_path) as client, pytest.raises(InvalidInput, match="128 latents and settings"):
        client.train(wide, name="wide", steps=1)


def test_the_fit_check_reads_more_rows_than_a_joint_draw_takes(pair_model):
    a, b = pair(rho=0.9, size=16, rng=np.random.default_rng(2))
    assert pair_model.card.limits.max_joint < 32
    assert pair_model.condition(a=a, b=b).fit.ok
    for row in range(16):
        assert not pair_model.condition(a=np.where(np.arange(16) == row, 7.0, a), b=b).fit.ok


def test_few_held_out_rows_do_not_make_the_fit_check_jumpy():
    """Exact scores are exponential. The greatest of 30 would be exceeded 3% of the time, and often far more."""
    rng = np.random.default_rng(0)
    limits = [fit_calibration._quantiles(rng.exponential(size=30).repeat(10), 30)[-2] for _ in range(200)]
    assert fit_calibration.LEVELS[-2] == 0.01
    assert stats.expon.sf(limits).max() <= 0.0101


def test_a_quick_simulator_with_a_costly_declaration_gets_no_pool(tmp_path, monkeypatch):
    monkeypatch.setattr("amortix_model.publishing.plan._seconds_a_draw", lambda simulator, count: 0.005 / count + 1e-5)
    assert make_plan(decay, {"minutes": 1}, tmp_path / "run").config.simulations is None


@amortix.simulator(vector(latent("w", prior=stats.norm()), 2), vector(data("x"), 4), vectorized=True)
def precise(w, rng):
    return rng.normal(SLOPE @ w, 0.01)


def test_precise_linear_data_give_the_exact_posterior_with_values_missing(client):
    model = client.train(precise, steps=300, progress=False)
    x = SLOPE @ [0.8, -1.1] + [0.01, -0.01, 0.0, 0.01]
    for rows in ([0, 1, 2, 3], [0, 1, 3], [1, 2, 3]):
        covariance = np.linalg.inv(np.eye(2) + SLOPE[rows].T @ SLOPE[rows] / 0.01**2)
        sds = np.sqrt(covariance.diagonal())
        draws = model.condition({f"x[{i}]": x[i] for i in rows}).sample(4000, seed=0)["w"]
        assert np.abs((draws.mean(0) - covariance @ SLOPE[rows].T @ x[rows] / 0.01**2) / sds).max() < 0.4
        assert draws.std(0) == pytest.approx(sds, rel=0.2)


def test_a_wide_posterior_takes_no_linear_start(tmp_path):
    @amortix.simulator(latent("mu", prior=stats.norm()), vector(data("x"), 2))
    def noisy(mu, rng):
        return rng.normal(mu, 1, 2)

    assert not run_of(noisy, tmp_path)[0].record.config.network.starts_linear


def test_outputs_on_a_grid_keep_the_noise_that_they_share(client):
    t = Covariate("t", values=range(8))

    @amortix.simulator(latent("mu", (-3, 3)), data("a", at=t), data("b", at=t))
    def gauges(mu, t, rng):
        e, f = rng.normal(size=(2, len(t)))
        return mu + e, mu + 0.7 * e + 0.51**0.5 * f

    draws = client.train(gauges, steps=500, progress=False).condition(mu=0).sample(4000, seed=0, a=[2, 5], b=[2, 5])
    found = np.corrcoef(draws["a"].T, draws["b"].T)[:2, 2:]
    assert found.diagonal() == pytest.approx(0.7, abs=0.15)
    assert found[::-1].diagonal().max() < 0.35


def test_the_parts_of_a_vector_that_share_noise_are_partners(tmp_path):
    @amortix.simulator(latent("mu", (-3, 3)), vector(data("x"), 6))
    def halves(mu, rng):
        e, f = rng.normal(size=(2, 3))
        return mu + np.r_[e, f - e]

    assert run_of(halves, tmp_path)[0].weights()[PARTNERS][:, 0].tolist() == [3, 4, 5, 0, 1, 2]


def test_a_prior_far_vaguer_than_the_declared_one_gives_a_sane_answer_or_none(client):
    @amortix.simulator(latent("mu", prior=stats.t(2)), latent("sd", prior=stats.lognorm(0.5)), data("y"))
    def located(mu, sd, rng):
        return rng.normal(mu, sd)

    model = client.train(located, steps=400, progress=False)
    mu, sd = np.linspace(-30, 30, 1201), stats.lognorm(0.5).ppf(np.linspace(0.001, 0.999, 200))
    for y, width in product((0.5, 6.0), (2, 30, 100)):
        post = model.condition(y=y, mu=stats.norm(0, width))
        if width == 2 or all(notice.code != "untrusted_prior" for notice in post.warnings):
            weights = stats.norm.pdf(y, mu[:, None], sd).sum(1) * stats.norm.pdf(mu, 0, width)
            exact_sd = np.cov(mu, aweights=weights, ddof=0) ** 0.5
            assert post.summary()["mu"].mean == pytest.approx(np.average(mu, weights=weights), abs=0.5 * exact_sd)
            assert post.summary()["mu"].sd == pytest.approx(exact_sd, rel=0.4)
