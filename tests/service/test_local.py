"""The sync local client answers without HTTP, and gives what the routes give."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import amortix
from amortix_model.inference import joint


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with amortix.local(tmp_path_factory.mktemp("none")) as direct:
        yield direct.model("epidemic"), amortix.connect(transport=direct._transport).model("epidemic")


def test_draws_are_those_of_the_route(models):
    posts = [model.condition(model.card.example) for model in models]
    assert posts[0].context_id == posts[1].context_id
    direct, routed = (post.sample(50, "beta", infected=[15, 16], seed=1) for post in posts)
    assert isinstance(direct.reply.draws[0], np.ndarray)
    assert direct.columns() == routed.columns()
    for name, values in routed.items():
        np.testing.assert_array_equal(direct[name], values, strict=True)


def test_other_answers_are_those_of_the_route(models):
    def answers(model):
        post = model.condition(model.card.example)
        prediction = post.predict("beta", infected=[15, 16])
        suggested = post.suggest("beta", candidates=[15, 20], seed=0)
        return (
            model.card,
            post.summary().records(),
            prediction.records(),
            post.log_prob(beta=1.8).joint,
            list(suggested.x),
        )

    assert answers(models[0]) == answers(models[1])


def test_a_first_answer_imports_neither_fastapi_nor_an_optimizer():
    program = "import amortix, sys; amortix.local().model('gaussian').condition(y=[0.3]).summary(); print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "onnxruntime" in imported
    assert not {"fastapi", "scipy.optimize", "scipy.stats", "torch"} & set(imported)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.condition(population=763, infected=([0.0], [np.inf])),
        lambda model: model.condition(model.card.example).sample(0),
        lambda model: model.condition(model.card.example).predict(infected=[np.inf]),
        lambda model: model.condition(model.card.example).log_prob(beta=np.nan),
        lambda model: model.condition(model.card.example).sample(10**7),
        lambda model: model.condition([{"var": "\ud800", "value": 1}]),
    ],
)
def test_refusals_are_those_of_the_route(models, ask):
    errors = []
    for model in models:
        with pytest.raises(amortix.InvalidInput) as raised:
            ask(model)
        errors.append(raised.value)
    assert len({(error.message, error.field, error.code) for error in errors}) == 1


def test_a_lone_caller_works_on_its_own_thread_and_an_interruption_leaves_nothing_behind(models, monkeypatch):
    model = models[0]
    post = model.condition(model.card.example)
    threads = []

    def interrupted(*_):
        threads.append(threading.current_thread())
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(joint, "as_columns", interrupted)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                post.sample(10)
    assert threads == [threading.current_thread()] * 2
    assert post.sample(10).n == 10


def test_callers_on_threads_and_in_an_event_loop_get_their_own_draws(models):
    direct, routed = models

    def draws(model, first):
        return model.condition(population=763, infected=([0, 1, 2], [first, 8, 26])).sample(20, seed=0)["beta"]

    async def in_a_notebook():
        return draws(direct, 1)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(partial(draws, direct), range(2, 8)))
    alone = [draws(routed, first) for first in range(1, 8)]
    np.testing.assert_allclose([asyncio.run(in_a_notebook()), *together], alone, rtol=1e-4)
