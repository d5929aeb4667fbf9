"""`amortix fit`, against the SDK given the same numbers."""

import csv
import json
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
from msgspec.structs import replace
from processes import AMORTIX, clean_environment
from questions import FLU
from random_models import random_card_and_weights
from scipy import stats
from workbooks import workbook

import amortix
from amortix import Covariate, data, latent, vector
from amortix_model.store import SHIPPED_FOLDER, Store
from amortix_service.cli import main

DATES = [datetime(1978, 1, 22) + timedelta(day) for day in range(len(FLU))]
CLEAN = "date,in_bed\n" + "".join(f"{date:%Y-%m-%d},{count}\n" for date, count in zip(DATES, FLU, strict=True))
OUTBREAK = ["--x", "date", "--y", "in_bed", "--set", "population=763"]


@pytest.fixture
def fit(server, tmp_path, monkeypatch, capsys):
    """Runs the command on a file with this content, against the server unless it names a folder of models."""

    def run(model, content, *options, name="data.csv", status=0):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        place = [] if "--models" in options else ["--url", server.url]
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["amortix", "fit", model, name, *place, *map(str, options)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        run.notes = printed.err
        return printed.err if status else json.loads(printed.out) if "--json" in options else printed.out

    return run


@pytest.fixture(scope="module")
def post(client):
    return client.model("epidemic").condition(infected=(range(14), FLU), population=763)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_it_gives_what_the_sdk_gives(fit, post, tmp_path):
    options = ["--forecast", 2, "--at", "1978-02-11", "--prior", "GAMMA=0.5+-0.1", "--level", 0.8, "--json"]
    result = fit("epidemic", CLEAN, *OUTBREAK, *options, "--draws", "draws.csv", "--n", 50, "--seed", 7)
    told = post.condition(gamma=amortix.Prior(mean=0.5, sd=0.1))
    assert result["summary"]["beta"] == told.summary(0.8)["beta"].records()[0]
    assert (result["fit"]["p_value"], result["observations"]) == (told.fit.p_value, 14)
    forecast = result["predictions"]
    assert [(p["day"], p["date"]) for p in forecast] == [(14, "1978-02-05"), (15, "1978-02-06"), (20, "1978-02-11")]
    assert [p["high"] for p in forecast] == told.predict(infected=[14, 15, 20]).interval(0.8)[1].tolist()
    saved, draws = rows_of(tmp_path / "draws.csv"), told.sample(50, seed=7, infected=[14, 15, 20])
    assert [float(row["beta"]) for row in saved] == draws["beta"].tolist()
    assert [int(row["infected(20)"]) for row in saved] == draws["infected"][:, 2].tolist()


def test_the_same_data_print_the_same_however_saved_and_wherever_asked(fit, post, tmp_path):
    options = [*OUTBREAK, "--forecast", 3]
    expected = fit("epidemic", CLEAN, *options)
    assert expected.startswith(f"{post.summary()}\n14 observations.")
    rows = [f"{count},0;{date:%d.%m.%Y}" for date, count in zip(DATES, FLU, strict=True)]
    messy = "\r\n".join(["\ufeffFlu; 1978", ";", "In Bed;DATE", *rows[::-1], "", ";05.02.1978", f"{sum(FLU)};Total"])
    assert fit("epidemic", messy, *options) == expected
    sheet = workbook(Flu=[["Date", "In bed"], *zip(DATES, FLU, strict=True)])
    assert fit("epidemic", sheet, *options[4:], name="flu.xlsx") == expected
    command = [*AMORTIX, "fit", "epidemic", "-", *map(str, options), "--models", tmp_path]
    alone = subprocess.run(command, input=CLEAN, capture_output=True, text=True, env=clean_environment(), check=True)
    assert alone.stdout == expected
    assert "days since 1978-01-22" in alone.stderr


def test_refined_results_are_the_exact_posterior(fit):
    result = fit("epidemic", CLEAN, *OUTBREAK, "--refine", "--forecast", 1, "--json")
    beta = result["summary"]["beta"]
    assert (beta["mean"], beta["sd"]) == pytest.approx((1.894, 0.123), abs=0.015)  # By plain importance sampling.
    assert result["refined"]["pareto_k"] < 0.7
    assert [p["day"] for p in result["predictions"]] == [14]


def test_new_cases_by_date_give_r_over_time_and_a_forecast(fit, client):
    counts = [11, 26, 58, 139, 171]
    content = "date,onsets\n" + "".join(f"{DATES[0] + timedelta(7 * i):%Y-%m-%d},{n}\n" for i, n in enumerate(counts))
    options = ["--set", "generation_mean=5", "--set", "generation_sd=2", "--forecast", 1]
    records = fit("incidence", content, *options, "--json")["predictions"]
    post = client.model("incidence").condition(
        cases=(range(7, 42, 7), counts), generation_mean=5, generation_sd=2, period=7
    )
    expected = post.predict(reproduction=range(7, 42, 7), cases=[42]).quantile(0.5)
    assert [record["median"] for record in records] == pytest.approx(expected, rel=1e-4)
    assert (records[0]["date"], records[-1]["date"]) == ("1978-01-22", "1978-02-26")
    assert "Their spacing gave period=7" in fit("incidence", content, *options)
    assert "`incidence` takes new cases" in fit("epidemic", content, "--set", "population=763", status=1)


@pytest.mark.parametrize("name", Store(SHIPPED_FOLDER).names())
def test_every_shipped_model_fits_its_own_example(fit, client, tmp_path, name):
    card = client.model(name).card
    outputs = {v.name: v for v in card.variables if v.role == "data"}
    seen = [token for token in card.example if token["var"] in outputs]
    rows = [[*np.ravel(token.get("x", [])), token["value"]] for token in seen]
    header = [*(c.name for c in outputs[seen[0]["var"]].covariates[: len(rows[0]) - 1]), seen[0]["var"]]
    options = [f"--set={t['var']}={t['value']}" for t in card.example if t not in seen and "value" in t]
    options += ["--bounds=0..1"] * (len(header) - 1) * (name == "optimize")
    content = "\n".join(",".join(map(str, row)) for row in [header, *rows])
    result = fit(name, content, *options, "--json", "--draws", "d.csv", "--n", 10, "--plot", "figure.svg")
    assert result["observations"] == len(seen)
    assert result["summary"] or result["predictions"]
    assert len(rows_of(tmp_path / "d.csv")) == 10
    assert "fit check" in (tmp_path / "figure.svg").read_text()


def test_a_running_total_that_still_rises_is_refused_and_then_marked(fit):
    totals = np.random.default_rng(0).poisson(55, 42).cumsum()
    content = "day,cases\n" + "".join(f"{day},{total}\n" for day, total in enumerate(totals))
    options = ["--set", "generation_mean=5", "--set", "generation_sd=2"]
    assert "running total" in fit("incidence", content, *options, status=1)
    assert "running total" in fit("incidence", content, *options, "--confirm", "counts").splitlines()[0]


@pytest.mark.parametrize(
    ("seen", "following"),
    [
        ("2023-09-01 2023-11-01 2023-12-01 2024-01-01 2024-02-01", "2024-03-01 2024-04-01"),
        ("2023-07-31 2023-09-30 2023-10-31 2023-11-30 2023-12-31", "2024-01-31 2024-02-29"),
        ("2021-12-31 2022-06-30 2022-09-30 2022-12-31 2023-03-31", "2023-06-30 2023-09-30"),
        ("2023-09-30 2023-10-30 2023-11-30 2024-01-30 2024-02-29", "2024-03-30 2024-04-30"),
        ("2017-01-01 2019-01-01 2020-01-01 2021-01-01 2022-01-01 2023-01-01", "2024-01-01 2025-01-01"),
        ("2023-01-01 2023-01-31 2023-03-02 2023-04-01 2023-05-01", "2023-05-31 2023-06-30"),
    ],
)
def test_months_go_on_by_the_calendar(fit, seen, following):
    content = "date,level\n" + "".join(f"{date},{i * i % 5}\n" for i, date in enumerate(seen.split()))
    records = fit("regression", content, "--forecast", 2, "--json")["predictions"]
    assert [record["date"] for record in records] == following.split()


def test_several_data_sets_are_joined_only_when_told(fit):
    wards = "ward,date,in_bed\n" + "".join(f"{ward},{row}\n" for ward in "AB" for row in CLEAN.split()[1:5])
    assert fit("epidemic", wards, *OUTBREAK, "--confirm", "together", "--json")["observations"] == 8
    assert "'ward' seems to name 2 data sets: 'A', 'B' (--where" in fit("epidemic", wards, *OUTBREAK, status=1)
    assert fit("epidemic", wards, *OUTBREAK, "--where", "ward=B", "--json")["observations"] == 4


def test_weeks_and_new_cases_are_asked_about(fit):
    content, options = "week,new cases\n0,3\n1,8\n2,26\n", ["--x", "week", "--y", "new cases", *OUTBREAK[4:]]
    assert "`incidence` takes new cases" in fit("epidemic", content, *options, status=1)
    options += ["--confirm", "counts", "--forecast", 1, "--json"]
    assert "--time-unit" in fit("epidemic", content, *options, status=1)
    assert fit("epidemic", content, *options, "--time-unit", "weeks")["predictions"][0]["day"] == 21


def test_a_misfit_is_the_first_thing_printed(fit):
    wild = "day,infected\n" + "".join(f"{day},{700 * (day % 2)}\n" for day in range(14))
    printed = fit("epidemic", wild, "--set", "population=763")
    assert printed.startswith("WARNING")
    assert "fit check FAILED" in printed


def test_a_users_model_with_every_kind_of_variable(fit, tmp_path):
    Store(tmp_path).publish(*random_card_and_weights())
    content = "who,Time,Depth,level,n,colour,dose\na,1,0,2.5,3,red,10\na,2,1,,4,Blue,10\nb,3,2,1,5,red,20\n"
    options = [
        "--y",
        "level",
        "--y",
        "cases=n",
        "--y",
        "colour",
        "--models",
        tmp_path,
        "--prior",
        "regime=calm:3,odd:1",
    ]
    assert "--where" in fit("random", content, *options, status=1)
    result = fit("random", content, *options, "--where", "WHO=a", "--at", "4,1", "--json")
    with amortix.local(tmp_path) as local:
        x, prior = [[1, 0], [2, 1]], amortix.Prior(probs={"calm": 3, "odd": 1})
        given = {"level": (x[:1], [2.5]), "cases": (x, [3, 4]), "colour": (x, ["red", "blue"])}
        expected = local.model("random").condition(given, dose=10, regime=prior).summary()
    assert result["summary"]["regime"]["probs"] == expected["regime"].probs
    assert result["summary"]["rate"]["mean"] == expected["rate"].mean
    assert "probability" in fit("random", content, *options, "--where", "dose=20", "--at", "4,1", "--plot", "a.png")
    assert "not installed" in fit("random", content, *options, "--where", "who=a", "--refine", status=1)


def test_an_empty_cell_that_a_likelihood_cannot_take_is_named(fit, tmp_path, monkeypatch):
    variables = (latent("p", (0, 1)), data("tries", (0, 9), count=True), data("hits", (0, 9), count=True))
    Store(tmp_path).publish(*random_card_and_weights(variables, {}, rows=True))
    monkeypatch.setattr(amortix.Refine, "of", lambda _: amortix.Refine(lambda p, tries, hits: hits * np.log(p)))
    refusal = fit("random", "tries,hits\n5,2\n4,\n6,1", "--models", tmp_path, "--refine", status=1)
    assert "data.csv: row 3, column 'hits' is empty" in refusal
    assert "leave out --refine" in refusal


def test_fixed_places_vectors_and_labels_that_look_like_formulas(fit, tmp_path):
    level = replace(data("y", (-9, 9), at=Covariate("week", values=[0, 1, 2, 4, 8])), repeats=1)
    variables = (level, latent("kind", labels=["=1+1", "@$a$^"]), *vector(latent("w", (0, 1)), 2))
    Store(tmp_path).publish(*random_card_and_weights(variables, {"y": (0.0, 1.0)}))
    options = ["--models", tmp_path, "--set", "w[1]=0.5", "--draws", "d.csv", "--plot", "a.svg", "--json"]
    result = fit("random", "week,y\n0,1\n1,2\n2,1", "--forecast", 2, *options)
    assert [p["week"] for p in result["predictions"]] == [4, 8]
    assert result["summary"]["w[1]"]["sd"] == 0
    assert {row["kind"] for row in rows_of(tmp_path / "d.csv")} <= {"'=1+1", "'@$a$^"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace(",26", ",26 boys"), OUTBREAK, "data.csv: row 4, column 'in_bed': '26 boys' is not a number"),
        (CLEAN.replace(",26", ",2.6"), OUTBREAK, "row 4, column 'in_bed': 2.6 does not work for infected"),
        (CLEAN.replace("1978-01-24", "1979-01-24"), OUTBREAK, "row 4, column 'date': day is 367"),
        ("date,in_bed\n01/02/2024,3\n02/02/2024,8", OUTBREAK, "--dates dmy"),
        ("day,in_bed\n" + "1,1\n" * 121, OUTBREAK[2:], "data.csv: there are 121 observations"),
        ("a,b\n1,2", OUTBREAK[4:], "--x COLUMN --y COLUMN"),
        (CLEAN, [], "--set population=VALUE"),
        (CLEAN, ["--set", "population=5"], "--set population: 5 does not work"),
        (CLEAN, ["--set", "population=1,000"], "write a number such as"),
        (CLEAN, ["--set", "boys=763"], "one of population, beta"),
        (CLEAN, [*OUTBREAK, "--prior", "beta=2"], "MEAN+-SD"),
        (CLEAN, [*OUTBREAK, "--prior", "beta=1..99"], "--prior beta: "),
        (CLEAN, [*OUTBREAK, "--prior", "beta=1..2", "--set", "beta=1"], "given twice"),
        (CLEAN, [*OUTBREAK, "--forecast", 200], "the forecast: day is 121"),
        (CLEAN, [*OUTBREAK, "--at", "30,35,41"], "repeat --at for each place, as in --at 30 --at 35"),
        (CLEAN, [*OUTBREAK, "--at", "0..1e9"], "fewer than 1000 steps"),
        (CLEAN, [*OUTBREAK, "--where", "in_bed=7"], "no row has '7'"),
        ("id,day,in_bed\na,0,3\n,1,8", [*OUTBREAK[2:], "--where", "id=a"], "row 3, column 'id': the empty cell"),
        (CLEAN, [*OUTBREAK, "--goal", "maximize"], "searches your own bounds"),
        (CLEAN, [*OUTBREAK, "--draws", "data.csv"], "overwrite your data"),
        (CLEAN, [*OUTBREAK, "--plot", "nowhere/a.png"], "no folder"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_is_named_by_its_row_or_option(fit, content, options, message):
    assert message in fit("epidemic", content, *options, status=1)


def test_a_prior_may_be_a_family_a_density_or_an_earlier_fits_draws(fit, client, tmp_path):
    values = [0.9, 0.2, 0.6, 1.1]
    content = "y\n" + "".join(f"{value}\n" for value in values)
    plain = client.model("gaussian").condition(y=values)
    (tmp_path / "grid.csv").write_text("Mu;density\n0;0\n0,5;2\n1;0\n")
    fit("gaussian", content, "--draws", "earlier.csv", "-n", 500)
    (tmp_path / "pdf.csv").write_text("mu,pdf\n" + "".join(f"{i / 200},{i}\n" for i in range(200)))
    assert "like a grid" in fit("gaussian", content, "--prior", "mu=pdf.csv", status=1)
    (tmp_path / "misspelt.csv").write_text((tmp_path / "earlier.csv").read_text().replace("log_sigma", "sd"))
    fit("gaussian", content, "--prior", "misspelt.csv")
    assert "Note on misspelt.csv: did not use 'sd'" in fit.notes
    pair = stats.multivariate_normal([0.5, -1], [[0.1, 0.02], [0.02, 0.04]])
    for option, stated in {
        "mu=t(3, 0.4, scale=0.1)": {"mu": stats.t(3, 0.4, 0.1)},
        "mu,log_sigma=multivariate_normal([0.5,-1], [[0.1,0.02],[0.02,0.04]])": {("mu", "log_sigma"): pair},
        "mu=grid.csv": {"mu": amortix.Prior(grid=[0, 0.5, 1], density=[0, 2, 0])},
        "earlier.csv": plain.sample(500, seed=0),
    }.items():
        printed = fit("gaussian", content, "--prior", option)
        assert f"{plain.condition(stated).summary()['mu'].mean:.4g}" in printed
    for option, message in {
        "mu=t(print(1))": "give t numbers for df",
        "mu=t(-1)": "--prior mu",
        "mu=y(1)": "no family",
    }.items():
        assert message in fit("gaussian", content, "--prior", option, status=1)
