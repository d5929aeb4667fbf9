"""A request whose number is a bound, rounded to float32, gets the answer that the bound gets."""

import numpy as np
import pytest
from optimizing import rough_store
from processes import cold_server, http_client
from questions import ask
from random_models import random_card_and_weights

import amortix
from amortix import Covariate, InvalidInput, data, latent, setting
from amortix.spec.bounds import snap, snap_one
from amortix.spec.transforms import Transform
from amortix_model.encoding.prior_matching import match_moments
from amortix_model.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::amortix.PoorFitWarning", "ignore::amortix.AtBoundWarning")
# Rounding to float32 moves both of these outwards.
ENDS = LOW, HIGH = 0.7, 1.1
OPTIMIZE = "rough-optimize"


def single(number):
    return float(np.float32(number))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = rough_store(tmp_path_factory.mktemp("rough"))
    for name, time in (("tight", Covariate("t", ENDS)), ("fixed", Covariate("t", values=[0.1, 0.3, 0.7, 1.1, 2]))):
        variables = latent("mu", ENDS), setting("dose", ENDS), data("y", at=time)
        Store(folder).publish(*random_card_and_weights(variables, {"y": (0.0, 1.0)}, name=name))
    return folder


@pytest.fixture(scope="module")
def http(models):
    with cold_server("--models", models) as server, http_client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def client(models):
    with amortix.local(models, "cpu") as client:
        yield client


def test_any_bound_survives_float32_either_way_and_a_number_beyond_it_does_not():
    rng = np.random.default_rng(0)
    low = rng.normal(size=500) * 10 ** rng.uniform(-20, 20, 500)
    high = low + np.abs(low) * 10 ** rng.uniform(-3, 3, 500)
    ends = np.array([low, high])
    for values, bounds in ((ends.astype(np.float32), ends), (ends, ends.astype(np.float32))):
        moved = snap(values, *bounds)
        assert ((bounds[0] <= moved) & (moved <= bounds[1])).all()
        assert moved[1].tolist() == list(map(snap_one, values[1].tolist(), *bounds.tolist()))
    beyond = ends + np.array([[-1e-6], [1e-6]]) * np.abs(ends)
    np.testing.assert_array_equal(snap(beyond, low, high), beyond)
    outside = [1e9 - 0.01, 1e9 + 1.01, 1e9 + 64, np.nan, np.inf]
    np.testing.assert_array_equal(snap(outside, 1e9, 1e9 + 1), outside)


DOSE, MU, Y = {"var": "dose", "value": 1}, {"var": "mu"}, {"var": "y", "x": 1}
SEEN = [DOSE, Y | {"value": 0.5}]
REQUESTS = {
    "setting": lambda v: ("predict", {"context": [DOSE | {"value": v}], "queries": [Y]}),
    "known latent": lambda v: ("predict", {"context": [DOSE, MU | {"value": v}], "queries": [MU, Y]}),
    "mean": lambda v: ("predict", {"context": [DOSE, MU | {"prior": {"mean": v, "sd": 0}}], "queries": [MU]}),
    "covariate": lambda v: ("predict", {"context": [DOSE, Y | {"x": v, "value": 0}], "queries": [MU]}),
    "query": lambda v: ("sample", {"context": SEEN, "queries": [Y | {"x": [v]}], "n": 2, "seed": 0}),
    "target": lambda v: ("log_prob", {"context": SEEN, "targets": [MU | {"value": v}, Y | {"x": v, "value": 0}]}),
    "given": lambda v: ("sample", {"context": SEEN, "queries": [MU, Y], "n": 1, "seed": 0, "given": {"mu": [v]}}),
    "candidate": lambda v: ("suggest", {"context": SEEN, "goal": "minimize", "candidates": [v], "seed": 0}),
    "pending": lambda v: ("suggest", {"context": SEEN, "goal": "minimize", "pending": [v], "seed": 0}),
    "bounds": lambda v: ("suggest", {"context": SEEN, "goal": ["mu"], "bounds": [sorted([v, 1])], "seed": 0}),
}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("kind", REQUESTS)
def test_a_rounded_bound_is_the_bound(http, kind, end):
    def answer(value):
        route, body = REQUESTS[kind](value)
        reply = ask(http, "tight", route, **body)
        return next(reply[key] for key in ("predictions", "draws", "joint", "suggestions") if key in reply)

    assert not LOW <= single(end) <= HIGH
    assert answer(single(end)) == answer(end)
    route, body = REQUESTS[kind](end + 1e-5 * (end - 1))
    assert http.post(f"/v1/models/tight/{route}", json=body).is_client_error


def test_a_rounded_bound_has_the_density_of_the_bound(http):
    query = MU | {"at": [*ENDS, *map(single, ENDS), HIGH + 1e-5]}
    found = ask(http, "tight", "predict", context=SEEN, queries=[query])["predictions"][0]["log_density"]
    assert None not in found[:2]
    assert found[2:] == [*found[:2], None]


def test_the_farthest_mean_of_a_prior_may_be_rounded():
    beta = match_moments(Transform.of(latent("a", (0, 1))), single(0.999), 0.001, 1000)
    assert (beta.a, beta.b) == pytest.approx((999, 1), rel=1e-2)


def test_narrower_bounds_keep_the_candidates_and_the_values_at_their_ends(http):
    def suggested(model, **body):
        reply = ask(http, model, "suggest", context=[DOSE], goal="minimize", **body)
        return sorted(each["x"] for each in reply["suggestions"])

    assert suggested("tight", n=2, bounds=[[0.9, 1.0]], candidates=[single(0.9), 1.0, 0.8]) == [0.9, 1.0]
    assert suggested("tight", bounds=[[0.9, 0.9]], candidates=[single(0.9)]) == [0.9]
    assert suggested("fixed", n=2, bounds=[[single(0.3), single(0.7)]]) == [0.3, 0.7]


def test_a_stored_context_knows_its_own_bounds_when_they_are_rounded(http, client):
    rounded = np.float32([ENDS])
    stored = ask(http, OPTIMIZE, "condition", context=[], bounds=[ENDS])["context_id"]
    reply = ask(http, OPTIMIZE, "suggest", context_id=stored, bounds=rounded.tolist())
    assert LOW <= reply["suggestions"][0]["x"][0] <= HIGH
    other = {"context_id": stored, "bounds": [[LOW, 1.1001]]}
    assert http.post(f"/v1/models/{OPTIMIZE}/suggest", json=other).is_client_error
    post = client.model(OPTIMIZE).condition(y=(rounded[0], [1, 2]), bounds=ENDS, x_opt=rounded[:, 1])
    assert post.suggest(bounds=rounded).x.tolist() == [[HIGH]]


@pytest.mark.parametrize(("bounds", "x"), [(ENDS, np.float32(ENDS)), (np.float32([0.1, 0.9]), [0.1, 0.9])])
def test_an_optimizer_is_told_a_rounded_bound(client, bounds, x):
    optimizer = amortix.Optimizer(bounds, client=client, model=OPTIMIZE, seed=0)
    optimizer.tell(x, [1, 2])
    assert optimizer.points[:, 0].tolist() == optimizer.bounds[0].tolist()
    assert float(bounds[0]) <= optimizer.ask()[0] <= float(bounds[1])
    with pytest.raises(InvalidInput, match="not within"):
        amortix.Optimizer((1e9, 1e9 + 1), client=client).tell(1e9 + 1.1, 0)


@pytest.mark.filterwarnings("ignore:606 observations")
def test_candidates_that_were_evaluated_or_are_pending_as_float32_are_not_suggested(client):
    grid = np.linspace(0.1, 0.9, 700)
    rounded, values = grid.astype(np.float32), np.r_[np.arange(90.0), np.full(606, np.nan)]
    post = client.model(OPTIMIZE).condition(y=(rounded[:696], values), bounds=(0, 1))
    found = post.suggest(n=2, candidates=grid, pending=rounded[696:698], seed=0).x
    assert sorted(found.ravel()) == grid[698:].tolist()
    with pytest.raises(InvalidInput, match="too few"):
        post.suggest(candidates=grid[-2:], pending=rounded[-2:])


def test_a_rounded_bound_has_a_density_and_can_be_known(http, client):
    queries = [{"var": "x_opt[0]", "at": [HIGH, float(np.float32(HIGH))]}]
    [found] = ask(http, OPTIMIZE, "predict", context=[], bounds=[ENDS], queries=queries)["predictions"]
    assert found["log_density"] == pytest.approx([-np.log(HIGH - LOW)] * 2)
    known = client.model(OPTIMIZE).condition(bounds=ENDS, x_opt=np.float32(HIGH))
    assert known.summary()["x_opt[0]"].mean == HIGH
