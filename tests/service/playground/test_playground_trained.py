"""The playground on a server with keys, for models that it has never seen."""

import base64
import json
import subprocess
import zlib

import msgspec
import pytest
from browsers import DESKTOP, PHONE, Tabs, expect, tab
from chain_models import random_chain
from hostile_simulator import LABELS, MARKUP, QUOTES, hostile
from processes import AMORTIX, clean_environment, cold_server, http_client, redis_server, running
from random_models import random_card_and_weights
from toy_simulators import TINY
from trial_simulators import assay, assay_frame

import amortix
from amortix_model.optimize.task import optimize
from amortix_model.store import Store

KEY, STEPS = "trainer-0123456789abcdef", 200
DAY = amortix.Covariate("day", unit="days", span=365, reach=(14, 56))
TOTALS = (
    amortix.data("cases", (0, 1e6), at=DAY, count=True, covers="period"),
    amortix.data("R", (0.02, 30), at=DAY, log=True),
    amortix.setting("generation", (1, 20)),
    amortix.setting("period", labels=["1", "7"]),
)


@pytest.fixture(scope="module")
def service(needs, tmp_path_factory):
    """It has just trained `hostile` as a job. `search` takes bounds, `random` has every kind of variable,
    `pooled` takes trials, and `totals` new cases by the calendar. No worker is left."""
    needs("redis-server")
    folder = tmp_path_factory.mktemp("playground")
    card, weights = random_card_and_weights(optimize.schema.variables, {}, name="search")
    Store(folder / "models").publish(msgspec.structs.replace(card, example=list(optimize.schema.example)), weights)
    Store(folder / "models").publish(*random_card_and_weights())
    outcomes = [msgspec.structs.replace(v, nan_is_outcome=True) if v.trials else v for v in assay.schema.variables]
    card, weights = random_chain("pooled", variables=tuple(outcomes))
    Store(folder / "models").publish(msgspec.structs.replace(card, scaling={"y": (1.0, 1.0)}), weights)
    Store(folder / "models").publish(*random_card_and_weights(TOTALS, {"cases": (2, 1), "R": (0, 1)}, name="totals"))
    with redis_server(folder) as redis:
        options = ["--redis", redis.url, "--models", folder / "models", "--device", "cpu"]
        with (
            cold_server(*options, AMORTIX_TRAIN_KEYS=KEY) as server,
            amortix.connect(server.url, api_key=KEY) as client,
        ):
            with running([*AMORTIX, "worker", *options], env=clean_environment(OMP_NUM_THREADS="1")):
                client.train(hostile, simulations=1000, steps=STEPS, config=TINY, workers=0, force=True, progress=False)
            server.client = client
            yield server


def sign_in(user, key=KEY):
    user.page.goto(f"{user.url}/#/jobs")
    user.page.get_by_label("API key").fill(key)
    user.page.keyboard.press("Enter")


BOTH_SIZES = pytest.mark.parametrize("user", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True)


@pytest.fixture(scope="module")
def tabs(browser, service):
    def prepare(user):
        sign_in(user)
        expect(user.page.locator(".job").last).to_be_visible()

    with Tabs(browser, service.url, prepare) as opened:
        yield opened


@pytest.fixture
def user(request, tabs):
    with tabs.take(getattr(request, "param", DESKTOP)) as taken:
        yield taken


def test_a_key_is_asked_for_kept_in_the_tab_and_forgotten(browser, service):
    with tab(browser, service.url) as user:
        sign_in(user, "wrong")
        expect(user.page.get_by_role("alert")).to_contain_text("does not know that key")
        sign_in(user)
        expect(user.page.locator(".job").last).to_be_visible()
        user.page.reload()
        expect(user.page.locator(".job").last).to_be_visible()
        assert not [request.url for request in user.requests if KEY in request.url]
        assert KEY not in str(user.page.context.storage_state())
        user.page.get_by_role("link", name="API key").click()
        user.page.get_by_role("button", name="Forget").click()
        expect(user.page.get_by_role("button", name="Forget")).to_be_hidden()
        assert user.page.evaluate("sessionStorage.length") == 0


def test_a_job_shows_its_loss_curve_and_leads_to_its_model(user, service):
    job = service.client.jobs()[-1]
    steps = [step for step, _ in job.losses]
    assert (steps, job.losses[-1]) == (sorted(set(steps)), (STEPS, job.progress.loss))
    user.page.goto(f"{user.url}/#/jobs")
    curve = user.page.locator(".losses .median").last.get_attribute("d")
    assert curve.count(",") == len(job.losses)
    user.page.get_by_role("link", name="Open hostile@1").click()
    expect(user.settle().locator(".story")).to_contain_text("drawn from the model itself")
    assert user.page.locator(".point").count() > 3
    learned = service.client.model("hostile").card.quality.recovery.latents
    diagnosis = user.card("Diagnosis")
    shown = zip(
        diagnosis.locator("h3").all_text_contents(), diagnosis.locator(".chip").all_text_contents(), strict=True
    )
    assert dict(shown) == {name: each.verdict for name, each in learned.items()}
    assert diagnosis.locator(".recovery .draws").last.get_attribute("d").count("M") == len(learned["lambda"].truth)


@BOTH_SIZES
def test_a_job_without_a_worker_says_so_and_is_cancelled(user, service):
    with http_client(service.url, headers={"Authorization": f"Bearer {KEY}"}) as http:
        job = http.post("/v1/jobs", json={"name": "later", "task": "gaussian", "steps": 5}).json()["id"]
        user.page.goto(f"{user.url}/#/jobs")
        card = user.page.locator(".job", has_text=job)
        expect(card).to_contain_text("waiting for a worker")
        expect(user.page.locator(".message")).to_contain_text("No worker is running")
        user.page.once("dialog", lambda question: question.accept())
        card.get_by_role("button", name="Cancel").click()
        expect(card.locator(".chip")).to_have_text("cancelled")
        assert http.get(f"/v1/jobs/{job}").json()["state"] == "cancelled"


@BOTH_SIZES
@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_trials_keep_their_rows_labels_and_outcomes_of_nan(user, service, monkeypatch):
    page, frame = user.open("pooled"), assay_frame(4, treated=0.5).round(3)
    frame["high"] = frame["high"].map({0: "0", 1: "1"})
    assert 0 < frame["y"].isna().sum() < 4
    user.paste(frame.to_csv(index=False, sep="\t"))
    user.use_table()
    expect(page.locator(".point.valueless")).to_have_count(int(frame["y"].isna().sum()))
    user.click("arm")
    expect(page.locator(".data .bottom .tick")).to_have_text(["control", "treated"])
    page.get_by_label("Remove, row 1").click()
    page.get_by_role("button", name="Add a row").click()
    form = page.get_by_role("dialog")
    form.get_by_label("arm", exact=True).select_option("treated")
    form.get_by_label("dose", exact=True).fill("2")
    page.keyboard.press("Enter")
    frame.loc[0] = {"dose": 2.0, "arm": "treated", "y": None, "high": None, "slope": 1.0}

    post = service.client.model("pooled").condition(frame)
    [row] = user.exported("Estimates")
    assert float(row["median"]) == pytest.approx(post.summary()["effect"].median, rel=1e-4)
    row = next(row for row in user.exported("Predictions") if row["arm"] == "treated")
    new = post.predict("y", dose=float(row["dose"]), arm="treated")
    assert float(row["probability of no value"]) == pytest.approx(new.p_nan, rel=1e-4)
    monkeypatch.setenv("AMORTIX_API_KEY", KEY)
    exec(code := page.locator("pre").text_content(), names := {})
    assert names["post"].summary()["effect"].median == pytest.approx(post.summary()["effect"].median, rel=1e-4)

    link = user.copied(page.get_by_role("button", name="Copy link"))
    assert KEY not in link + zlib.decompress(base64.urlsafe_b64decode(link.rpartition("/")[2] + "==")).decode()
    user.click("Clear")
    page.goto(link)
    expect(page.locator("pre")).to_have_text(code)


@BOTH_SIZES
@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_new_cases_go_to_a_model_of_them_which_shows_r_over_time(user, service):
    page, counts = user.open("sir"), [5, 9, 22, 48]
    user.paste("date,new cases\n" + "".join(f"2024-03-{1 + 7 * i:02},{count}\n" for i, count in enumerate(counts)))
    user.dialog().get_by_role("button", name="Read it with totals").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("totals")
    user.dialog().get_by_label("generation", exact=True).fill("4")
    user.use_table()
    assert page.locator(".companion .median").get_attribute("d").count("C") > 21
    post = service.client.model("totals").condition(cases=([0, 7, 14, 21], counts), generation=4)
    rows = user.exported("Predictions")
    assert [row["day"] for row in rows if row["variable"] == "cases"] == ["0", "7", "14", "21", "28", "35"]
    [row] = (row for row in rows if (row["variable"], row["date"]) == ("R", "2024-03-11"))
    assert float(row["95%"]) == pytest.approx(post.predict(R=[10]).interval(0.9)[1][0], rel=1e-4)
    expect(page.locator(".series")).to_contain_text("0 is 2024-03-01")
    user.click("Add a row")
    expect(page.get_by_role("dialog").get_by_role("textbox").first).to_have_value("28")
    page.keyboard.press("Escape")


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_names_and_labels_stay_text_in_the_page_and_in_the_code(user, needs, tmp_path, monkeypatch):
    page = user.open("hostile")
    page.get_by_label("toString", exact=True).select_option(QUOTES)
    user.click("Prior", "constructor")
    page.get_by_label("constructor: prior weight of __proto__").fill("1")
    user.click("Prior", "__proto__")
    user.click("Pin", "größe")
    assert user.tokens("constructor")[0]["prior"]["probs"] == {MARKUP: 0.5, QUOTES: 0.5, "__proto__": 1}
    assert user.card("constructor").locator(".weights span").all_text_contents() == LABELS
    assert [row["label"] for row in user.exported("Estimates")][:3] == LABELS
    page.goto(user.copied(page.get_by_role("button", name="Copy link")))
    expect(page).to_have_url(f"{user.url}/#/models/hostile%401")
    for variable in ("name", "valueOf"):
        user.click(variable)
        assert page.locator(".data path[d^=M]").count()
    assert not page.locator("main :is(img, script, b)").count()
    assert (page.title(), page.locator(".description").inner_text()[:8]) == ("hostile · Amortix", "<script>")
    page.set_viewport_size(PHONE["viewport"])
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    page.set_viewport_size(DESKTOP["viewport"])

    monkeypatch.setenv("AMORTIX_API_KEY", KEY)
    python, names = page.locator("pre").text_content(), {}
    exec(python, names)
    shown = user.last("sample")["context"]
    sent = msgspec.convert(shown, list[amortix.spec.wire.Token])
    assert sorted(names["post"].tokens, key=lambda token: token.var) == sorted(sent, key=lambda token: token.var)

    needs("curl")
    user.click("curl")
    command = page.locator("pre").text_content()
    reply = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, check=True).stdout
    low, median, high = next(p["quantiles"] for p in json.loads(reply)["predictions"] if p["var"] == "lambda")
    assert user.figures("lambda") == pytest.approx([median, low, high], abs=0.06)
    assert KEY not in python + command
    assert not list(tmp_path.iterdir())
    user.click("Python")


def test_every_kind_of_data_has_a_plot_that_takes_points(user):
    page = user.open("random")
    for name in ("level", "mass", "cases", "defects", "colour"):
        page.get_by_label("Variable").select_option(name)
        before = user.tokens(name)
        page.locator(".surface").click(position={"x": 60, "y": 12})
        if page.get_by_role("dialog").is_visible():  # A map has no axis for the value.
            page.keyboard.type("3\n")
        assert len(user.tokens(name)) == len(before) + 1
        expect(page.locator(".verdict .chip")).to_contain_text("Fit check")


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_a_model_that_searches_bounds_gets_them_on_every_route(user, monkeypatch):
    page = user.open("search")
    assert page.locator(".latent h3").all_text_contents() == ["x_opt[0]", "x_opt[1]", "y_opt"]
    page.get_by_label("Inputs").select_option("1")
    page.get_by_label("x1 from").fill("20")
    page.keyboard.press("Enter")
    user.settle()
    page.get_by_label("Goal").select_option("find the maximum")
    user.click("Hide a function")
    expect(page.locator(".progress")).to_contain_text("3 measurements")
    user.settle()
    user.click("Measure there")
    user.click("Prior", "x_opt[0]")
    user.click("Reveal")
    user.settle()
    for route in ("predict", "sample", "suggest"):
        assert (user.last(route)["bounds"], user.last(route)["goal"]) == ([[20, 21]], "maximize")
    values = [token["value"] for token in user.tokens("y")]
    highest = page.locator(".progress").inner_text().replace("\N{MINUS SIGN}", "-").split("value is ")[1]
    assert len(values) == 4
    assert max(values) <= float(highest.split(", at")[0]) + 0.01

    monkeypatch.setenv("AMORTIX_API_KEY", KEY)
    exec(page.locator("pre").text_content(), names := {})
    assert 20 < names["post"].summary()["x_opt[0]"].median < 21
