"""What the shipped tasks use of `amortix.simulator`, on simulators of a user's own."""

from functools import partial

import msgspec
import numpy as np
import pytest
from scipy import stats
from toy_simulators import TINY, one_thread

import amortix
from amortix import Covariate, InvalidInput, RefinementFailed, TrainingFailed, data, latent, simulator, vector
from amortix.simulate.dataset_file import encode
from amortix.spec.wire import Series
from amortix_model.encoding.layout import POINT_VALUE, POINT_VAR, POINT_X
from amortix_model.publishing import plan
from amortix_model.simulations import sources
from amortix_model.simulations.sources import Fresh
from amortix_model.simulations.training_data import fingerprint

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]

MU = latent("mu", (-1, 1))
X = Covariate("x", (-1, 1))
Y = data("y", at=X)
NOISE = 0.3
BRIEF = {"steps": 2, "config": TINY, "progress": False, "workers": 0}


def level(mu, x, rng):
    return rng.normal(mu + 0 * x, NOISE)


def probed(mu, experiment, rng):
    return experiment(lambda x: level(mu, x, rng))


def evenly(observed, points, rng):
    """The context spans the range, and the rest lie anywhere."""
    place = np.arange(points)
    even = 2 * place / np.maximum(observed[:, None] - 1, 1) - 1
    return np.where(place < observed[:, None], even, rng.uniform(-1, 1, even.shape))


def follow(measure, observed, points, rng):
    """Each place is the last value that it was shown."""
    x = np.zeros((len(observed), 1))
    for _ in range(points):
        y = measure(x)
        x = np.where(np.isnan(y), x, y.clip(-1, 1))


def if_high(y):
    return np.where(np.nansum(y, 1) > 0.5, 1.0, 0.05)


def declare(function=level, variables=(MU, Y), **options):
    return simulator(*variables, **{"vectorized": True, "max_observations": 8, "max_joint": 4} | options)(function)


def draw(declared, observed=2, rows=4000, points=6, **more):
    sizes = np.full(rows, observed)
    return Fresh(declared, **more).draw(sizes, sizes, points, np.random.default_rng(0))


def posterior_ranks(drawn, observed):
    """Of the true mu, under the exact posterior that knows nothing of designs or selection."""
    mean = drawn.points[:, :observed, POINT_VALUE].mean(1)
    sd = NOISE / np.sqrt(observed)
    return stats.truncnorm.cdf(drawn.parameters[:, 0], (-1 - mean) / sd, (1 - mean) / sd, mean, sd)


@pytest.fixture
def local(tmp_path):
    with one_thread(), amortix.local(tmp_path, "cpu") as client:
        yield client


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_design_places_the_context(vectorized):
    drawn = draw(declare(design=evenly, vectorized=vectorized), 3, 500)
    np.testing.assert_array_equal(drawn.points[:, :3, POINT_X], np.tile([-1, 0, 1], (500, 1)))
    assert stats.kstest(posterior_ranks(drawn, 3), "uniform").pvalue > 1e-3


def test_a_layout_that_the_design_never_makes_fails_the_fit_check(local):
    model = local.train(declare(design=evenly), **BRIEF)
    for x, is_tried in [([-1, 1], True), ([-1, -0.3, 0.4, 1], True), ([0.5, 0.7, 0.9], False), ([-0.1, 0, 0.1], False)]:
        post = model.condition(y=(x, np.zeros(len(x))))
        assert ("untried_design" not in [notice.code for notice in post.warnings]) == is_tried
        assert is_tried or not post.fit.ok


def test_several_outputs_come_together_apart_and_alone_at_the_design():
    both = declare(lambda mu, x: (x + mu, x - mu), (MU, Y, data("z", at=X)), design=evenly)
    drawn = draw(both, 6, 400, 8)
    var, value, row, x = np.moveaxis(drawn.points, -1, 0)
    np.testing.assert_allclose(value, x + np.where(var == 1, 1, -1) * drawn.parameters[:, :1])
    assert (x[:, [0, 5]] == [-1, 1]).all()
    together = (x[:, :6] == [-1, -1, 0, 0, 1, 1]).all(1)
    assert 0.4 < together.mean() < 0.6
    assert (var[together, :6] == [1, 2] * 3).all()
    assert (row[together, :6] == [1, 1, 2, 2, 3, 3]).all()
    assert 0.05 < (var[:, :6] == var[:, :1]).all(1).mean() < 0.25


def smoothing(observed, points, rng):
    """The context has y alone, at places that suit the setting. The same places are then asked for z."""
    wide = rng.random(len(observed)) < 0.2
    is_later = np.arange(points) >= observed[:, None]
    places = np.arange(points) % np.maximum(observed, 1)[:, None] * np.where(wide, 0.1, 0.01)[:, None]
    return {"places": places, "outputs": 1 * is_later, "spacing": np.where(wide, "wide", "close")}


def told_apart(mu, spacing, x):
    return x + mu, (spacing == "wide") + 0 * x


SMOOTHED = (MU, Y, data("z", at=X), amortix.setting("spacing", labels=["close", "wide"]))


def test_a_design_chooses_settings_and_outputs(local):
    declared = declare(told_apart, SMOOTHED, design=smoothing)
    sizes = np.full(400, 3)
    drawn = Fresh(declared).draw(sizes, sizes, 6, np.random.default_rng(0), by_row=True)
    var, value, row, x = np.moveaxis(drawn.points, -1, 0)
    wide = drawn.parameters[:, 3]
    assert (var == [1, 1, 1, 2, 2, 2]).all()
    assert (row == [1, 2, 3, 1, 2, 3]).all()
    assert 0.1 < wide.mean() < 0.3
    np.testing.assert_allclose(x[:, 1], 0.01 + 0.09 * wide)
    np.testing.assert_allclose(value[:, [1, 4]], np.c_[x[:, 1] + drawn.parameters[:, 0], wide])
    assert local.train(declared, **BRIEF).card.scaling.keys() == {"y", "z"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"mu": 0}, "may have outputs, spacing"), ({"outputs": 2}, "from 0 to 1"), ({"spacing": "wide"}, "for each draw")],
)
def test_a_design_may_choose_nothing_else(change, cause):
    with pytest.raises(InvalidInput, match=cause):
        draw(declare(told_apart, SMOOTHED, design=lambda *given: smoothing(*given) | change))


def test_an_adaptive_design_follows_the_context_alone_and_changes_no_posterior():
    drawn = draw(declare(probed, adaptive_design=follow))
    y, x = drawn.points[..., POINT_VALUE], drawn.points[..., POINT_X]
    np.testing.assert_array_equal(x[:, 1:], y[:, [0, 1, 1, 1, 1]].clip(-1, 1))
    assert stats.kstest(posterior_ranks(drawn, 2), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("more", [{}, {"design": evenly}, {"function": probed, "adaptive_design": follow}])
def test_selection_changes_which_contexts_are_met_and_no_posterior_or_forecast(more):
    choosy = declare(keep_probability=if_high, **more)
    drawn, every = draw(choosy), draw(choosy, selective=False)
    high, usual = ((each.points[:, :2, POINT_VALUE].sum(1) > 0.5).mean() for each in (drawn, every))
    assert high == pytest.approx(usual / (usual + 0.05 * (1 - usual)), abs=0.02)
    assert stats.kstest(posterior_ranks(drawn, 2), "uniform").pvalue > 1e-3
    later = drawn.points[:, 2:, POINT_VALUE] - drawn.parameters[:, :1]
    assert stats.kstest(later.ravel() / NOISE, "norm").pvalue > 1e-3
    assert drawn.dropped == 0


def test_selection_gets_each_output_by_name_and_only_its_context():
    def keep(y, pair):
        seen = ~np.isnan([y, *pair])
        assert (seen.sum((0, 2)) == 3).all()
        assert (np.array([y, *pair])[seen] == np.nonzero(seen)[0]).all()
        return np.ones(len(y))

    variables = MU, Y, vector(data("pair", at=X), 2)
    three = declare(lambda mu, x: (0 * x, [0 * x + 1, 0 * x + 2]), variables, keep_probability=keep)
    points = draw(three, 3, 50).points
    np.testing.assert_array_equal(points[..., POINT_VALUE], points[..., POINT_VAR] - 1)


def test_failures_at_a_design_are_dropped_and_counted(monkeypatch):
    def failing(mu, x, rng):
        return np.where(mu > 0.5, np.nan, level(mu, x, rng))

    drawn = draw(declare(failing, design=evenly))
    assert drawn.parameters[:, 0].max() <= 0.5
    assert drawn.dropped / (drawn.dropped + 4000) == pytest.approx(0.25, abs=0.05)
    with pytest.raises(TrainingFailed, match="gave NaN"):
        draw(declare(lambda mu, x: x * np.nan, design=evenly))
    monkeypatch.setattr(sources, "ATTEMPTS", 20)
    at_zero = declare(lambda mu, x: np.log(np.abs(x)), design=evenly)
    sizes = np.array([2, 3])
    with pytest.raises(TrainingFailed, match="always fails at its design for 3 observations"):
        Fresh(at_zero).draw(sizes, sizes, 4, np.random.default_rng(0))


def test_each_option_is_part_of_what_identifies_a_simulator():
    options = {}, {"design": evenly}, {"keep_probability": if_high}
    assert len({fingerprint(declare(**each)) for each in options}) == 3


def test_a_card_has_the_description_the_example_and_the_least_context(local):
    def described(mu, x, rng):
        """A level.

        And more."""
        return level(mu, x, rng)

    example = [{"var": "y", "x": x, "value": 0.2} for x in np.array([0.0, 0.5])]
    declared = declare(described, min_observations=2, example=example)
    for subject, name in ((declared, "fresh"), (declared.simulate(200, progress=False), "stored")):
        model = local.train(subject, name=name, **BRIEF)
        assert (model.card.description, model.card.example) == ("A level.", example)
        assert set(model.condition(example).summary()) == {"mu"}
        with pytest.raises(InvalidInput, match="2 to 8"):
            model.condition(example[:1]).summary()


def test_a_simulated_example_is_large_enough(tmp_path):
    made = plan.make_plan(declare(min_observations=20, max_observations=30), {"steps": 1}, tmp_path / "a" / "b")
    assert len(made.training_data.example) == 20


def in_planes(observed, points, rng):
    x = rng.uniform(-1, 1, (len(observed), points, 2))
    x[::2, :, 1] = 0
    return x


FREE = data("y", at=[Covariate("a"), Covariate("b", optional=True)], any_units=True)
OPTIMA = latent("x_opt[0]", optimum_of="a"), latent("x_opt[1]", optimum_of="b"), latent("y_opt", optimum_of="y")


def test_a_model_in_any_units_answers_alike_in_all(local):
    plane = declare(lambda a, b, rng: rng.normal(a + b), [FREE], design=in_planes, min_observations=3)
    model = local.train(plane, name="plane", **BRIEF)
    x, y = np.array([0.0, 1, 2, 4]), np.array([1.0, 3, 2, 5])
    plain = model.condition(y=(x, y)).sample(50, seed=0, y=[3])["y"]
    scaled = model.condition(y=(100 * x + 7, 1e4 * y - 3)).sample(50, seed=0, y=[307])["y"]
    np.testing.assert_allclose((scaled + 3) / 1e4, plain, atol=1e-3)


@pytest.mark.parametrize("vectorized", [True, False])
def test_an_optimum_in_any_units_is_zero_in_unused_inputs_and_has_the_returned_value(vectorized, local):
    def bowl(x_opt, a, b, rng):
        least = rng.normal(size=np.shape(x_opt[0]))
        return (a - x_opt[0]) ** 2 + (b - x_opt[1]) ** 2 + least, least

    declared = declare(bowl, (FREE, *OPTIMA), design=in_planes, vectorized=vectorized)
    drawn = draw(declared, rows=40)
    np.testing.assert_array_equal(drawn.parameters[:, 2] == 0, np.arange(40) % 2 == 0)
    distance = np.square(drawn.points[..., POINT_X:] - drawn.parameters[:, None, 1:3]).sum(-1)
    np.testing.assert_allclose(drawn.points[..., POINT_VALUE], distance + drawn.parameters[:, 3:])
    post = local.train(declared, **BRIEF).condition(y=([11, 14, 19], [3, 1, 2]), bounds=[(10, 20)])
    assert 10 <= post.suggest(seed=0).x.item() <= 20


def test_an_adaptive_search_for_a_bounded_optimum_trains_afresh_however_slow(local, monkeypatch):
    def valley(where, least, experiment, rng):
        return experiment(lambda x: rng.normal((x - where) ** 2 + least, 0.05))

    variables = Y, latent("where", (-1, 1), optimum_of="x"), latent("least", (-1, 0), optimum_of="y")
    monkeypatch.setattr(plan, "SLOW_SECONDS", dict.fromkeys(plan.SLOW_SECONDS, 0.0))
    declared = declare(valley, variables, adaptive_design=follow)
    model = local.train(declared, minutes=0.002, config=TINY, progress=False, workers=0)
    assert model.card.training.dataset_rows is None
    assert -1 <= model.condition(y=([0, 0.5], [0.1, -0.2])).suggest(seed=0).x.item() <= 1


UNSTORABLE = [
    (declare(design=evenly), "design"),
    (declare(probed, adaptive_design=follow), "adaptive_design"),
    (declare(keep_probability=if_high), "keep_probability"),
    (declare(lambda x: x, [data("y", at=X, any_units=True)], min_observations=3), "y"),
]


@pytest.mark.parametrize(("declared", "field"), UNSTORABLE)
def test_stored_simulations_refuse_what_they_would_lose(declared, field, tmp_path):
    calls = (
        partial(declared.simulate, 200, progress=False),
        partial(plan.make_plan, declared, {"simulations": 200}, tmp_path / "a" / "b"),
        partial(plan.make_plan, declared, {}, tmp_path / "a" / "b", pool=tmp_path / "pool"),
        partial(amortix.sobol_pool, declared, [0.5], 256, progress=False),
    )
    for call in calls:
        with pytest.raises(InvalidInput, match="a dataset, a pool or an upload") as refused:
            call()
        assert refused.value.field == field
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("output", [data("y", at=X, any_units=True), data("y", at=Covariate("x"))])
def test_a_file_cannot_leave_a_range_open(output, tmp_path):
    dataset = declare().simulate(200, progress=False)
    schema = msgspec.structs.replace(dataset.schema, variables=(MU, output))
    (tmp_path / "open").write_bytes(encode(schema, dataset.rows))
    with pytest.raises(InvalidInput, match=r"any_units|bounds"):
        amortix.Dataset.load(tmp_path / "open")


ANY = {"function": lambda **_: 0, "design": in_planes, "min_observations": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": [0, 1]}, "give a function"),
        ({"design": evenly, "variables": (MU, data("y", at=Covariate("x", values=[0, 1])))}, "no values"),
        ({"design": evenly, "variables": (MU, Y, data("z"))}, "has no covariates"),
        ({"design": lambda observed, points, rng: np.zeros(points)}, "give .draws, points, covariates"),
        ({"design": lambda *given: 2 * evenly(*given)}, "x at .* outside -1 to 1"),
        ({"design": lambda *given: np.nan * evenly(*given)}, "x at nan"),
        ({"design": lambda: 0}, "the design raised TypeError"),
        ({"adaptive_design": follow}, "it may take mu, experiment"),
        ({"function": probed, "adaptive_design": follow, "design": evenly}, "takes the place of design"),
        ({"function": probed, "adaptive_design": follow, "vectorized": False}, "vectorized=True"),
        ({"function": probed, "adaptive_design": follow, "variables": (MU, Y, data("z", at=X))}, "one output"),
        ({"function": probed, "adaptive_design": lambda *_: None}, "measured 0 of the 6"),
        ({"function": probed, "adaptive_design": lambda m, o, p, rng: follow(m, o, p + 1, rng)}, "more than the 6"),
        ({"function": lambda mu, experiment: experiment(lambda x: 0), "adaptive_design": follow}, "observe must give"),
        (
            {
                "function": lambda mu, experiment, rng: rng.normal(experiment(lambda x: mu + 0 * x)),
                "adaptive_design": follow,
            },
            "add any noise inside",
        ),
        ({"keep_probability": lambda y: y[:, 0] > 0}, "never kept"),
        ({"keep_probability": lambda y: y.mean(1)}, "it gave nan"),
        ({"keep_probability": lambda y: 1.0}, "give .draws"),
        ({"keep_probability": lambda mu, y: 1.0}, "missing 1 required positional argument: 'mu'"),
        ({"example": [{"var": "z", "value": 1}]}, "'z' is not declared"),
        ({"example": [{"y": 1}]}, "give tokens"),
        ({"example": {"y": 1}}, "give tokens"),
        ({"example": [{"var": "y", "x": 0, "value": 1}], "min_observations": 2}, "2 to 8 observations"),
        ({"min_observations": 9}, "min_observations <= max_observations"),
        ({"variables": (MU, data("y", at=Covariate("x")))}, "or a design"),
        (ANY | {"variables": (MU, FREE)}, "fixed units"),
        (ANY | {"variables": [FREE], "min_observations": 0}, "3 observations or more"),
        (ANY | {"variables": [FREE], "keep_probability": if_high}, "would change the answers"),
        (ANY | {"variables": [FREE, data("z", at=FREE.covariates)]}, "declare one"),
        (ANY | {"variables": [data("y", at=FREE.covariates[::-1])]}, "not the first"),
        (ANY | {"variables": [data("y", at=[*FREE.covariates, X])]}, "come after"),
        (ANY | {"variables": (FREE, *OPTIMA[:2])}, "each of a, b, y"),
        (ANY | {"variables": (data("y", at=FREE.covariates), *OPTIMA)}, "or none and an output in any_units"),
        (
            ANY | {"variables": (FREE, *OPTIMA), "design": lambda *given: 2 * in_planes(*given)},
            "a at .* outside -1 to 1",
        ),
        ({"variables": (Y, latent("at", (0, 1), optimum_of="x"), OPTIMA[2])}, "the same bounds"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(options, message):
    with pytest.raises((InvalidInput, TrainingFailed), match=message):
        draw(declare(**options), rows=20)


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_forecast_is_given_the_latents_the_places_and_the_context(vectorized):
    @declare(vectorized=vectorized).forecast
    def onward(mu, x, observed_x, observed_y, size, rng):
        return rng.normal(observed_y[-1] + mu * (x - observed_x[-1]), 0.01, size)

    mu, at = np.linspace(-1, 1, 3000), np.array([[1.0], [0.6]])
    drawn = onward.draw(Series("y", [[0.0], [0.5]], [3.0, 4.0]), {"mu": mu}, at, len(mu), 0)
    assert stats.kstest((drawn - 4 - mu[:, None] * [0.5, 0.1]).ravel() / 0.01, "norm").pvalue > 1e-3


def test_a_forecast_that_cannot_work_is_refused():
    with pytest.raises(InvalidInput, match="it takes mu, x, and may take observed_y"):
        declare().forecast(lambda x: x)
    with pytest.raises(InvalidInput, match="one output"):
        declare(variables=(MU, Y, data("z", at=X))).forecast(level)
    for state in ("forecast", "likelihood"):
        with pytest.raises(InvalidInput, match="one set of units"):
            getattr(declare(variables=[FREE], **ANY), state)(lambda **_: 0)
    for function, message in ((lambda mu, x: mu, "of the shape"), (lambda mu, x: 1 / 0, "raised ZeroDivisionError")):
        with pytest.raises(RefinementFailed, match=message):
            declare().forecast(function).draw(Series("y", [], []), {"mu": np.zeros(3)}, np.zeros((2, 1)), 3, 0)


def hill(x_opt, y_opt, x, rng):
    return rng.normal(y_opt - (x - x_opt) ** 2, 0.05)


OPTIMUM = latent("x_opt", (-1, 1), optimum_of="x"), latent("y_opt", (-1, 1), optimum_of="y")


@pytest.mark.parametrize(
    ("declared", "field"),
    [
        (simulator(*OPTIMUM, Y)(hill), "y_opt"),
        (simulator(MU, Y, example=[{"var": "y", "x": 99, "value": 0}])(level), "example"),
    ],
)
def test_a_claim_that_is_false_is_refused_before_training(declared, field, tmp_path):
    with pytest.raises(InvalidInput) as raised:
        plan.make_plan(declared, {"steps": 2}, tmp_path / "checkpoint")
    assert raised.value.field == field


def test_a_label_is_not_inferred_from_rescaled_contexts():
    declared = latent("pace", labels=["slow", "fast"]), data("y", any_units=True)
    with pytest.raises(InvalidInput, match="depends on the units"):
        simulator(*declared, min_observations=3)(lambda pace, size, rng: rng.normal(size=size))


@pytest.mark.parametrize("sizes", [{"min_observations": 2.5}, {"min_observations": None}, {"max_joint": "8"}])
def test_sizes_are_whole_numbers(sizes):
    with pytest.raises(InvalidInput, match="whole number"):
        simulator(MU, Y, **sizes)(level)
