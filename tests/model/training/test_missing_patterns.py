"""Long tables whose rows lack some outputs, against a correlation's exact posterior."""

import numpy as np
import pytest
from scipy import stats
from toy_simulators import one_thread

import amortix
from amortix import Covariate, InvalidInput, data, latent, vector
from amortix.spec.wire import Token
from amortix_model.encoding.features import Features
from amortix_model.encoding.layout import Layout
from amortix_model.encoding.observed import Cells, Views
from amortix_model.loading import load_model
from amortix_model.network.config import NetworkConfig
from amortix_model.simulations.masks import with_gaps
from amortix_model.store import Store

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]
ROWS = 400
GRID = np.linspace(-0.9, 0.9, 2001)


@amortix.simulator(latent("rho", (-0.9, 0.9)), amortix.trials(data("a"), data("b"), most=ROWS), vectorized=True)
def pair(rho, size, rng):
    a = rng.normal(size=size)
    return a, rho * a + np.sqrt(1 - rho**2) * rng.normal(size=size)


def tables(count=20):
    rng = np.random.default_rng(0)
    return [pair.function(rho, ROWS, rng) for rho in np.linspace(-0.8, 0.8, count)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with one_thread(), amortix.local(tmp_path_factory.mktemp("models"), device="cpu") as client:
        yield client.train(pair, steps=700, config={"batch_size": 256}, progress=False)


@pytest.mark.parametrize(
    "lacks",
    [lambda row: row < 0, lambda row: row == 7, lambda row: row % 10 > 0],
    ids=["complete", "one gap", "a tenth paired"],
)
def test_the_pairs_decide_the_correlation_among_any_number_of_lone_values(model, lacks):
    paired = ~lacks(np.arange(ROWS))
    errors, widths = [], []
    for a, b in tables():
        logs = stats.norm.logpdf(b[paired, None], GRID * a[paired, None], np.sqrt(1 - GRID**2)).sum(0)
        weights = np.exp(logs - logs.max())
        mean = np.average(GRID, weights=weights)
        sd = np.average((GRID - mean) ** 2, weights=weights) ** 0.5
        found = model.condition(a=a, b=np.where(paired, b, np.nan)).summary()["rho"]
        errors.append(abs(found.mean - mean) / sd)
        widths.append(found.sd / sd)
    assert np.median(errors) < 0.6
    assert np.median(widths) == pytest.approx(1, abs=0.35)


def test_outputs_that_never_share_a_row_leave_the_prior(model):
    is_odd = np.arange(ROWS) % 2 > 0
    for a, b in tables(5):
        found = model.condition(a=np.where(is_odd, a, np.nan), b=np.where(is_odd, np.nan, b)).summary()["rho"]
        assert (found.mean, found.sd) == pytest.approx((0, GRID.std()), abs=0.12)


def test_the_fit_check_passes_a_lone_column_and_fails_a_stray_value_or_a_wide_column(model):
    assert sum(not model.condition(b=b).fit.ok for _, b in tables()) <= 1
    assert not any(model.condition(a=np.r_[10, a[1:]], b=b).fit.ok for a, b in tables(5))
    assert not any(model.condition(a=a, b=1.6 * b).fit.ok for a, b in tables(5))


def test_a_table_s_columns_are_refused_in_two_calls_but_other_rows_are_not(model):
    [(a, b)] = tables(1)
    first = model.condition(a=a[:50])
    with pytest.raises(InvalidInput, match="which values of a and b belong together"):
        first.condition(b=b[:50])
    apart = first.condition(a=[None] * 50, b=b[:50]).summary()["rho"]
    assert apart.sd == pytest.approx(first.condition(b=b[:49]).summary()["rho"].sd, rel=0.05)


def test_columns_may_be_arrays_beside_lists(model):
    [(a, b)] = tables(1)
    assert model.condition(a=a, b=b.tolist()).summary()["rho"] == model.condition(a=a, b=b).summary()["rho"]


@pytest.mark.parametrize("outputs", [2, 3, 7])
def test_training_and_serving_pool_the_same(outputs):
    config = NetworkConfig(8, 2, rows=True, encoder="pooled", long_tables=True, missing_patterns=True)
    observed = Features(Layout([data(f"y{i}") for i in range(outputs)], config), config).observed
    rng = np.random.default_rng(0)
    whole = (rng.normal(size=(40, 30, 1)) + rng.normal(size=(40, 30, outputs))).astype("f4")
    table = with_gaps(whole, outputs, np.full((40, 1), 30), rng)
    frequencies = rng.normal(size=(observed.row_size, config.row_width)).astype("f4")
    states, rows = observed.of_table(table)
    trained = np.hstack([states, (observed.in_pools(table) @ np.sin(rows @ frequencies)).reshape(40, -1)])

    owner, row, column = np.nonzero(~np.isnan(table))
    cells = Cells(owner, column, table[owner, row, column], 0 * owner, 1 + row, np.zeros((len(owner), 1), "f4"))
    views = Views(np.arange(40), np.zeros(40, int), np.zeros(40, int))
    served = observed.extended(observed.empty.repeat(40, 0), cells, views, lambda own: np.sin(own @ frequencies))
    np.testing.assert_allclose(observed.features(served), observed.features(trained), atol=2e-3)
    np.testing.assert_allclose(observed.pooled(served), observed.pooled(trained), atol=1e-3)
    assert observed.pool_sizes(served)[:, 0].tolist() == (~np.isnan(table).any(2)).sum(1).tolist()


def test_an_output_that_is_recorded_under_some_conditions_alone_is_not_biased(tmp_path):
    @amortix.simulator(
        latent("level", prior=stats.norm()),
        amortix.trials(data("y"), data("other"), given=[Covariate("dose", (0, 1))], most=200),
        vectorized=True,
    )
    def rising(level, dose, rng):
        return rng.normal(level + 2 * dose), rng.normal(0 * dose)

    rng = np.random.default_rng(0)
    errors = []
    with one_thread(), amortix.local(tmp_path, device="cpu") as client:
        model = client.train(rising, steps=800, config={"batch_size": 256}, progress=False)
        for level in np.linspace(-1, 1, 20):
            dose = rng.random(200)
            y, other = rising.function(level, dose, rng)
            seen = dose < 0.5
            found = model.condition(y=np.where(seen, y, np.nan), other=other, dose=dose).summary()["level"]
            precision = 1 + seen.sum()
            errors.append((found.mean - (y - 2 * dose)[seen].sum() / precision) * precision**0.5)
    # Taking the recorded rows for a random half would be 5 SDs off.
    assert abs(np.mean(errors)) < 0.7


def test_whether_a_cell_is_missing_in_training_does_not_depend_on_its_value():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(40_000, 6, 3)).astype("f4")
    hidden = np.isnan(with_gaps(whole, 2, np.full((len(whole), 1), 6), rng))[..., :2]
    for power in (1, 2):
        assert (whole[..., :2][hidden] ** power).mean() == pytest.approx(power - 1, abs=0.025)


def test_the_fit_check_takes_latents_that_the_simulator_could(tmp_path):
    @amortix.simulator(
        vector(latent("share", prior=stats.dirichlet([2, 2, 2])), 3),
        latent("count", prior=stats.poisson(3)),
        latent("side", labels=["left", "right"]),
        amortix.trials(data("y"), most=200),
    )
    def mixed(share, count, side, size, rng):
        return rng.normal(rng.choice(3, size, p=share / share.sum()) + count * (side == "left"))

    with amortix.local(tmp_path, device="cpu") as client:
        client.train(mixed, steps=20, progress=False)
    store = Store(tmp_path)
    model = load_model(store.card("mixed", "1"), store.weights("mixed", "1"))
    [encoded] = model.encode([model.reader.context([Token(rows={"y": np.linspace(0, 3, 50).tolist()})])])
    likely = model.fit_check.likely_parameters([encoded.memory]).astype(float)
    transform = model.codec.transform[model.layout.latents]
    *shares, _, side = transform.to_user(likely)[0]
    assert sum(shares) == pytest.approx(1, abs=1e-3)
    assert likely[0, 3] == pytest.approx(transform[3].rounded(likely[0, 3]))
    assert side in (0, 1)
