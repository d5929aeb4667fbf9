"""The playground in a real browser, on the shipped models. A script error or a fetch from elsewhere fails a test."""

import base64
import io
import json
import re
import zlib
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
from browsers import DESKTOP, IS_FIREFOX, PHONE, Tabs, centre, expect
from PIL import Image
from scipy import stats
from workbooks import workbook

import amortix
from amortix import latent
from amortix.spec.transforms import Transform
from amortix_model.encoding.prior_matching import match_interval

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
LAYERS = (".data .outer", ".data .curves path", ".latent .mass", ".pairs .draws")
TOWN = [4, 9, 22, 47, 110, 230, 420, 700]
DROP = """(text) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "counts.csv"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def tabs(browser, server):
    with Tabs(browser, server.url) as opened:
        yield opened


@pytest.fixture
def user(tabs):
    with tabs.take(DESKTOP) as taken:
        yield taken


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def anyone(request, tabs):
    with tabs.take(request.param) as taken:
        yield taken


def ticks(page):
    return [page.locator(f".data .{side} .tick").all_text_contents() for side in ("bottom", "left")]


def figures_in(row):
    return [float(row[column]) for column in ("mean", "sd", "5%", "median", "95%")]


def figures_of(estimate):
    return pytest.approx([estimate.mean, estimate.sd, estimate.low, estimate.median, estimate.high], rel=1e-4)


def shapes(page):
    return [page.locator(layer).first.get_attribute("d") for layer in LAYERS]


def pixels(text):
    return np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", text), float)


def pairs(tokens):
    return [(token["x"], token["value"]) for token in tokens]


def test_every_shipped_model_opens_on_its_example(user, client):
    for card in client.models():
        page = user.open(card.name, exact=card.name == "sir")
        user.settle()
        data = next(variable.name for variable in card.variables if variable.role == "data")
        expect(page.locator(".point")).to_have_count(sum(token["var"] == data for token in card.example))
        assert float(page.locator(".verdict .chip").inner_text().split("passed, p = ")[1]) >= 0.1
        expect(page.locator(".notice.plain")).to_contain_text("so it could have made these")
        assert "from its card" not in page.locator(".story").inner_text(), "it lacks a story of its own"
        paths = page.locator(".chart path[d]").evaluate_all("(all) => all.map((path) => path.getAttribute('d'))")
        assert max(map(len, paths)) > 500
        assert "NaN" not in "".join(paths)
        assert page.locator(".pairs .exact-draws[d^=M]").count() or card.name != "sir"
        assert "No suggestion" not in page.locator(".advice").text_content()


def test_points_are_added_dragged_and_removed_and_all_plots_follow(user, http):
    page = user.open("sir")
    before, surface = user.tokens("y"), page.locator(".surface").bounding_box()
    page.locator(".surface").click(position={"x": 0.8 * surface["width"], "y": 0.8 * surface["height"]})
    *kept, added = user.tokens("y")
    assert (kept, added["x"]) == (before, pytest.approx(0.8 * 40, abs=0.1))

    drawn = shapes(page)
    user.drag(page.locator(".point").last, -0.1 * surface["width"], -15, drop=False)
    assert all(old != new for old, new in zip(drawn, shapes(page), strict=True)), "they follow before the drop"
    page.mouse.up()
    moved = user.tokens("y")
    assert moved[-1]["x"] == pytest.approx(0.7 * 40, abs=0.1)
    assert moved[-1]["value"] > added["value"]
    question = {"context": moved, "queries": [{"var": "gamma"}], "quantiles": [0.5, 0.05, 0.95]}
    [answer] = http.post("/v1/models/sir/predict", json=question).json()["predictions"]
    assert user.figures("gamma") == pytest.approx(answer["quantiles"], abs=0.006)

    page.locator(".point").last.dblclick()
    assert user.tokens("y") == before
    user.click("Undo")
    assert user.tokens("y") == moved
    user.click("Undo")
    assert user.tokens("y")[-1] == added


def test_a_prior_is_dragged_a_latent_is_pinned_and_the_overlay_is_exact(user):
    page = user.open("gaussian", exact=True)
    user.click("Pin", "log_sigma")
    page.get_by_label("log_sigma: pinned at").fill("-1")
    page.keyboard.press("Enter")
    assert user.tokens("log_sigma") == [{"var": "log_sigma", "value": -1}]
    values = [token["value"] for token in user.tokens("y")]
    exact = stats.norm(np.mean(values), np.exp(-1) / np.sqrt(len(values)))
    assert user.figures("mu", "exactly") == pytest.approx(exact.ppf([0.5, 0.05, 0.95]), abs=0.04)

    width = user.card("mu").locator(".floor").bounding_box()["width"]
    user.drag(page.get_by_role("slider", name="mu: prior's upper end").locator(".grip"), -0.475 * width)
    [token] = user.tokens("mu")
    assert token["prior"]["interval"] == pytest.approx([-1.425, 0], abs=0.03)
    assert user.figures("mu")[0] < exact.median() - 0.03
    assert user.card("mu").locator(".prior").get_attribute("d")

    page.get_by_label("Exact", exact=True).uncheck()
    user.click("Free", "mu")
    assert not user.tokens("mu")
    assert not user.figures("mu", "exactly")


def test_no_drag_of_a_prior_ends_in_a_refusal(user):
    moves = np.random.default_rng(0).normal(0, 0.4, (300, 2)) * np.tile([[1, 0], [0, 1], [1, 1]], (100, 1))
    drags = """async (moves) => {
        const { FLAT, towards } = await import("./playground/intervals.js");
        const { intervalBelief } = await import("./playground/belief_handles.js");
        const latent = { bounds: [1, 1000], scale: "log", type: "continuous" };
        let now = FLAT;
        return moves.map((by) => intervalBelief(latent, (now = towards(now, now.map((end, i) => end + by[i]), 4000))));
    }"""
    intervals = [belief["prior"]["interval"] for belief in user.page.evaluate(drags, moves.tolist())]
    betas = [match_interval(Transform.of(latent("a", (1, 1000), log=True)), *ends, 4000) for ends in intervals]
    strengths = [beta.a + beta.b for beta in betas]
    assert min(strengths) < 4
    assert max(strengths) > 2000


def test_a_place_with_fewer_replicates_is_full_sooner(user):
    y = amortix.data("y", at=amortix.Covariate("t", values=[0, 1, 1, 2, 2]))
    variables = amortix.simulator(latent("a", (0, 1)), y)(lambda a, t: a * t).schema.data
    is_open = """async (variable) => {
        const { isOpen } = await import("./playground/view.js");
        const observations = [0, 1, 2, 2].map((t) => ({ name: "y", x: [t], value: 0 }));
        return [0, 1, 2].map((t) => isOpen({ facts: { observations }, view: { variable } }, [t]));
    }"""
    assert user.page.evaluate(is_open, json.loads(msgspec.json.encode(variables[0]))) == [False, True, False]


def test_misfits_refusals_and_outages_show_in_place_and_take_old_answers_away(user):
    page = user.open("sir")
    page.get_by_label("y, row 3", exact=True).fill("1.15")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict .chip")).to_contain_text("Fit check failed")
    expect(page.locator(".notice.bad")).to_contain_text("do not trust this answer")
    expect(page.locator(".point.odd").filter(has_text="1.15")).to_have_count(1)
    assert page.locator(".point:not(.odd)").count()

    page.get_by_label("day, row 2").fill("1978")
    page.keyboard.press("Enter")
    expect(page.locator(".notice.bad")).to_contain_text("use a day from 0 to 40")
    user.settle()
    expect(page.locator(".point.refused")).to_have_count(1)
    expect(page.locator("tr.refused input").first).to_have_value("1978")
    # The diagnosis is of the model, not of these data, so it stays.
    assert not page.locator(":is(.outer[d], .curves path, .mass[d], .draws):not(.diagnosis *)").count()
    assert not user.figures("beta")

    page.route("**/v1/**", lambda route: route.abort())
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".notice.bad")).to_contain_text("cannot be reached")
    page.unroute("**/v1/**")
    expect(page.locator(".verdict .chip")).to_contain_text("Fit check")


def test_nothing_of_the_example_reaches_ones_own_data(anyone, client):
    page = anyone.open("epidemic")
    anyone.click("Pin", "gamma")
    anyone.paste("day\tinfected\n" + "".join(f"{2 * day}\t{count}\n" for day, count in enumerate(TOWN)))
    expect(anyone.dialog().get_by_label("population (people)", exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    assert anyone.dialog().locator("input:invalid").count() == 1, "it waits for the population"
    page.keyboard.type("5000")
    anyone.use_table()
    assert not anyone.tokens("gamma")
    assert page.locator(".story").inner_text().startswith("Your table, of 8 rows: day from 'day', infected from")

    post = client.model("epidemic").condition(infected=(range(0, 16, 2), TOWN), population=5000)
    rows = anyone.exported("Estimates")
    assert {row["quantity"]: figures_in(row) for row in rows} == {n: figures_of(e) for n, e in post.summary().items()}
    assert (rows[0]["model"], rows[0]["fit check"][:6]) == (post.card.reference, "passed" if post.fit.ok else "failed")
    anyone.type("Places to predict", "15..16, 20")
    copied = anyone.copied(anyone.card("Predictions").get_by_role("button", name="Copy"))
    head, *lines = (line.split("\t") for line in copied.splitlines())
    forecast = post.predict(infected=[15, 16, 20])
    assert [line[head.index("day")] for line in lines] == ["15", "16", "20"]
    assert [float(line[head.index("95%")]) for line in lines] == forecast.interval(0.9)[1].tolist()

    anyone.click("Example")
    anyone.click("Clear")
    expect(page.get_by_label("population", exact=True)).to_have_value("")
    expect(page.locator(".verdict")).to_contain_text("give the population of your data")
    assert "school" not in page.locator(".story").inner_text()


def test_a_value_is_asked_for_and_cells_are_a_table_wherever_they_are_pasted(anyone):
    page = anyone.open("gaussian")
    before = anyone.tokens("y")
    page.get_by_role("button", name="Add a row").click()
    expect(page.get_by_role("dialog").get_by_label("y", exact=True)).to_have_value("")
    page.keyboard.type("0,25\n")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert anyone.tokens("y") == [*before, {"var": "y", "value": 0.25}]
    page.keyboard.press("Control+z")
    assert anyone.tokens("y") == before

    cell = page.get_by_label("y, row 1", exact=True)
    anyone.type("y, row 1", "1,200")
    expect(page.locator("#toast")).to_contain_text("was not changed")
    expect(cell).to_have_value(str(before[0]["value"]))
    anyone.paste("5\n1\n3\n", into=cell)
    anyone.use_table()
    assert [token["value"] for token in anyone.tokens("y")] == [5, 1, 3]

    anyone.open("sir")
    before = anyone.tokens("y")
    suggested = float(anyone.settle().locator(".advice").inner_text().split("=")[1])
    page.get_by_role("button", name="Add a point there").click()
    page.keyboard.press("Enter")
    assert anyone.tokens("y") == before
    page.keyboard.type("0.125\n")
    assert anyone.tokens("y")[-1] == {"var": "y", "x": suggested, "value": 0.125}


def test_each_doubt_about_a_table_is_asked_and_the_answers_stay_in_sight(anyone):
    page = anyone.open("epidemic")
    before = anyone.tokens("infected")
    rows = [f"{school}\t{week}\t90\t{week * size}\n" for school, size in (("Ash", 5), ("Elm", 7)) for week in (1, 2, 3)]
    anyone.paste("school\tweek\tTests\tnew cases\n" + "".join(rows))
    alert = anyone.dialog().get_by_role("alert")
    expect(alert).to_contain_text("say which column")
    anyone.choose("Column for day", "week")
    anyone.choose("Column for infected", "new cases")
    expect(alert).to_contain_text("seems to count new cases")
    page.get_by_role("button", name="It is what epidemic takes").click()
    expect(alert).to_contain_text("'school' seems to name 2 data sets")
    page.get_by_role("button", name="Keep them apart").click()
    expect(alert).to_contain_text("seems to be in weeks")
    anyone.choose("Unit of the times", "weeks")
    anyone.choose("Group to use", "Elm")
    roles = page.get_by_label("Preview").locator("thead td").all_text_contents()
    assert roles == ["as groups", "as day", "not used", "as infected"]
    assert anyone.tokens("infected") == before, "a table in doubt changes nothing"
    page.get_by_label("population (people)", exact=True).last.fill("900")
    anyone.use_table()
    assert pairs(anyone.tokens("infected")) == [(7, 7), (14, 14), (21, 21)]
    for words in ("infected from 'new cases'", "only 'Elm' in 'school'", "turned into days", "did not use 'Tests'"):
        assert words in page.locator(".story").inner_text()

    # Another file has none of those choices.
    page.get_by_role("button", name="Change…").click()
    sheets = {
        "Old": [["day", "infected"], [0, 1], [1, 2]],
        "New": [["Day", 0, 2, 4, 6], ["Sick", *TOWN[:4]], ["population", 800, 800, 800, 800]],
    }
    file = {"name": "flu.xlsx", "mimeType": "application/zip", "buffer": workbook(**sheets)}
    anyone.dialog().locator("input[type=file]").set_input_files(file)
    anyone.choose("Sheet", "New")
    anyone.use_table()
    assert pairs(anyone.tokens("infected")) == list(zip([0, 2, 4, 6], TOWN, strict=False))
    expect(page.get_by_label("population", exact=True)).to_have_value("800")


def test_dropped_dates_and_several_inputs_are_read(user):
    page = user.open("sir")
    page.evaluate(DROP, "date;y\n01/02/2024;0,02\n03/02/2024;0,04\n")
    expect(user.dialog().get_by_role("alert")).to_contain_text("row 2")
    user.choose("Dates", "day first")
    user.use_table()
    assert pairs(user.tokens("y")) == [(0, 0.02), (2, 0.04)]
    user.type("Places to predict", "28")
    assert [row["date"] for row in user.exported("Predictions")] == ["2024-02-29"]

    user.open("optimize")
    user.paste("Temp,pH,Yield\n" + "".join(f"{20 + i},{i * i % 7},{i + i % 3}\n" for i in range(9)))
    for name, column in {"x1": "Temp", "y": "Yield", "x2": "pH"}.items():
        user.choose(f"Column for {name}", column)
    assert user.dialog().locator("select:invalid").get_attribute("aria-label") == "Goal"
    user.choose("Goal", "find the maximum")
    user.use_table()
    assert (user.tokens("y")[2], user.last("sample")["goal"]) == ({"var": "y", "x": [22, 4], "value": 4}, "maximize")
    page.locator(".surface").click(position={"x": 200, "y": 20})
    expect(page.get_by_role("dialog").get_by_label("y", exact=True)).to_have_value("")


def test_a_field_shows_what_was_sent_and_an_action_is_one_step(anyone):
    page = anyone.open("epidemic")
    field, before, axes = page.get_by_label("population", exact=True), anyone.tokens("infected"), ticks(page)
    field.click()
    page.keyboard.press("Control+a")
    page.keyboard.type("2000")
    anyone.drag(page.locator(".point").nth(5), 0, -12)
    assert anyone.tokens("infected") != before
    for population in (2000, 763):
        page.keyboard.press("Control+z")
        assert (anyone.tokens("infected"), anyone.tokens("population")[0]["value"]) == (before, population)
        expect(field).to_have_value(str(population))
    anyone.type("day, row 2", "500")
    expect(page.locator(".point.refused")).to_have_count(1)
    page.keyboard.press("Control+z")
    assert (anyone.tokens("infected"), ticks(page)[0]) == (before, axes[0])
    page.get_by_label("Whole range").check()
    expect(page.locator(".data .bottom .tick").last).not_to_have_text(axes[0][-1])
    page.get_by_label("Whole range").uncheck()
    expect(page.locator(".data .bottom .tick")).to_have_text(axes[0])

    anyone.open("gp1d")
    anyone.click("Prior", "kernel")
    even = anyone.tokens("kernel")
    anyone.drag(page.get_by_label("kernel: prior weight of rbf"), 40)
    dragged = anyone.tokens("kernel")
    anyone.click("Undo")
    assert anyone.tokens("kernel") == even != dragged
    page.keyboard.press("Control+Shift+z")
    assert anyone.tokens("kernel") == dragged

    anyone.open("regression")
    axes = ticks(page)
    anyone.click("Clear")
    for count, x in enumerate((100, 120, 140), 1):
        page.locator(".surface").click(position={"x": x, "y": x})
        expect(page.locator(".point")).to_have_count(count)
        assert ticks(anyone.answered()) == axes


def test_nothing_moves_under_the_pointer_and_the_verdict_stays_in_sight(anyone):
    page = anyone.open("sir")
    places = "(all) => all.map((each) => each.getBoundingClientRect().top + scrollY)"
    everything = page.locator(".card, .chart, .verdict ~ * button:visible")
    anyone.settle()
    before = everything.evaluate_all(places)
    point = page.locator(".point").nth(2)
    point.focus()
    for _ in range(5):
        page.keyboard.press("Shift+ArrowDown")
    expect(anyone.settle().locator(".verdict .chip")).to_contain_text("failed")
    assert everything.evaluate_all(places) == before
    anyone.click("Example")

    handle = page.get_by_role("slider", name="gamma: prior's lower end").locator(".grip")
    width = anyone.card("gamma").locator(".floor").bounding_box()["width"]
    anyone.drag(handle, 0.8 * width, drop=False)
    expect(page.locator(".notice").first).to_contain_text("gamma")
    expect(page.locator(".verdict .chip")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.querySelector('.handle:hover .grip')?.getBoundingClientRect().height") > 0
    page.mouse.up()
    anyone.click("Free", "gamma")
    assert not anyone.tokens("gamma")


def test_priors_of_any_shape_and_derived_quantities_leave_the_page_by_file_and_by_link(anyone, client):
    page = anyone.open("sir")
    anyone.click("Prior", "gamma")
    page.get_by_label("gamma: prior's shape").select_option(label="Student's t")
    anyone.type("gamma: prior centre", "0.12")
    anyone.type("gamma: prior scale", "0.02")
    anyone.click("Prior", "beta")
    page.get_by_label("beta: prior's shape").select_option(label="drawn by hand")
    anyone.drag(page.get_by_label("beta: prior, drawn by hand"), -40, -30)
    drawn = amortix.Prior(**anyone.tokens("beta")[0]["prior"])
    assert max(drawn.density) > 3 * min(drawn.density)
    assert drawn.grid[np.argmax(drawn.density)] < 0.45

    anyone.type("Derived quantity", "a = alert(1)")
    expect(page.locator(".derive input:invalid")).to_have_value("a = alert(1)")
    anyone.type("Derived quantity", "R0 = beta / gamma")
    anyone.type("Derived quantity", "lost = log(-R0)")
    expect(anyone.card("lost")).to_contain_text("no number in 100% of the draws")

    seen = tuple(zip(*pairs(anyone.tokens("y")), strict=True))
    draws = client.model("sir").condition(y=seen, gamma=stats.t(3, 0.12, 0.02), beta=drawn).sample(2000, seed=0)
    ratio, saved = draws["beta"] / draws["gamma"], anyone.exported("Estimates", "Draws")
    for name, values in {"beta": draws["beta"], "R0": ratio}.items():
        assert np.mean(np.isclose([float(row[name]) for row in saved], values, rtol=1e-3)) > 0.995
    assert anyone.figures("R0") == pytest.approx(np.quantile(ratio, [0.5, 0.05, 0.95]), rel=0.02)

    link, code = anyone.copied(page.get_by_role("button", name="Copy link")), page.locator("pre").text_content()
    shown = anyone.figures("R0")
    anyone.reset()
    page.goto(link)
    assert (anyone.answered().locator("pre").text_content(), anyone.figures("R0")) == (code, shown)


def test_formulas_follow_the_rules_of_arithmetic_and_are_never_code(user):
    values = {"-a^2": -4, "a^b**2": 512, "a - b - 1": -2, "a / b * 6": 4, "2 * (a + -w[0])": 3, "a^-1": 0.5}
    values |= {"sqrt(abs(1 - 2.5e0 * a))": 2, "log(exp(b)) > a": 1, "b < a": 0}
    faulty = ["a b", "a +", "(a", "a)", "constructor", "a.b", "w[1]", "alert(1)", "a; b", "`a`", "a < b < 4", ""]
    work_out = """async (texts) => {
        const { parseFormula } = await import("./playground/formula.js");
        const known = new Map([["a", 2], ["b", 3], ["w[0]", 0.5]]);
        const attempt = async (text) => parseFormula(text, [...known.keys()])((name) => known.get(name));
        return Promise.all(texts.map((text) => attempt(text).catch((error) => error.name)));
    }"""
    assert user.page.evaluate(work_out, [*values, *faulty]) == [*values.values(), *["SyntaxError"] * len(faulty)]


def test_a_bad_link_is_refused(user):
    page = user.open("gaussian")
    start, _, ending = user.copied(page.get_by_role("button", name="Copy link")).rpartition("/")
    state = json.loads(zlib.decompress(base64.urlsafe_b64decode(ending + "==")))

    def packed(**changes):
        return base64.urlsafe_b64encode(zlib.compress(json.dumps(state | changes).encode())).decode().rstrip("=")

    damaged = [
        ending[:-9],
        "%%%",
        packed(derived=["a = fetch(1)"]),
        packed(sets=[{"name": "", "context": [{"var": "y", "value": "<b>"}]}]),
        packed(beliefs=[{"var": "mu", "prior": {"interval": 1}}]),
        packed(view=state["view"] | {"variable": "mu"}),
    ]
    for endings, words in [(damaged, "damaged"), (["a" * 100_001, packed(goal=" " * 3_000_000)], "too much")]:
        for each in endings:
            page.evaluate("document.getElementById('main').replaceChildren()")
            page.goto(f"{start}/{each}")
            expect(page.get_by_role("alert")).to_contain_text(words)
    page.goto("about:blank")
    page.goto(f"{start}/{packed(origin={'kind': 'own', 'text': '<b>mine</b>'})}")
    expect(page.locator(".story")).to_have_text("<b>mine</b>")


def test_plots_are_saved_and_the_page_prints_whole(anyone):
    page = anyone.open("gp1d")
    assert page.locator(".chart").count() == page.locator(".chart > .savers").count() > 4
    plot = page.locator(".chart.data")
    drawing = ElementTree.fromstring(anyone.saved(plot.get_by_role("button", name="as SVG")))
    dots = [each for each in drawing.iter() if each.get("class") == "dot"]
    assert (len(dots), dots[0].get("fill")) == (page.locator(".point").count(), "rgb(25, 27, 44)")
    picture = Image.open(io.BytesIO(anyone.saved(plot.get_by_role("button", name="as PNG")))).convert("RGB")
    for point in page.locator(".point").all():
        [place] = pixels(point.get_attribute("transform"))
        assert picture.getpixel(tuple(2 * np.add(place, [14, 36]))) == (25, 27, 44)

    anyone.paste("x,y\n" + "".join(f"{i / 10},{np.sin(i / 4):.3f}\n" for i in range(-6, 6)))
    expect(page.locator(".point")).to_have_count(12)
    anyone.settle().evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".table-panel tbody tr").count() == 12
    if not IS_FIREFOX:  # Its driver cannot pretend to be paper.
        page.emulate_media(media="print")
        cut = "(all) => all.filter((each) => each.scrollHeight > each.clientHeight + 2).length"
        assert page.locator(".scrolls, .notices").evaluate_all(cut) == 0
        expect(page.get_by_role("button", name="Undo")).to_be_hidden()
        page.emulate_media(media="screen")


def test_a_column_of_people_gives_the_group_and_each_person(anyone, client):
    page = anyone.open("gaussian")
    people = {"=anna": [0.9, 0.4, 0.7, 0.5], "<b>ben": [0.1, 0.6, -0.2, 0.3], "7": [0.3, 0.8, 0.2, 0.6]}
    anyone.paste("subject,y\n" + "".join(f"{name},{y}\n" for name, values in people.items() for y in values))
    anyone.dialog().get_by_role("button", name="Keep them apart").click()
    anyone.use_table()
    anyone.click("log_sigma", "People")
    page.get_by_label("Pooling").select_option(label="is the same for all")
    page.get_by_label("In sight").select_option(label="<b>ben")
    assert [token["value"] for token in anyone.tokens("y")] == people["<b>ben"]
    assert anyone.settle().locator(".forest .pooled").get_attribute("d").count("H") == 3

    rows = {(row["quantity"], row["data set"], row["estimate"]): row for row in anyone.exported("Group")}
    posts = client.model("gaussian").condition_many({name: {"y": people[name]} for name in ("7", "=anna", "<b>ben")})
    pooled = posts.pool(mu=amortix.Across(), log_sigma=amortix.Across(sd=0)).sample(2000, seed=0).summary()
    assert figures_in(rows["mu", "'=anna", "alone"]) == figures_of(posts.summaries["=anna"]["mu"])
    assert float(rows["mu", "'=anna", "pooled"]["median"]) == pytest.approx(
        pooled.people["=anna"]["mu"].median, abs=0.02
    )
    assert float(rows["mu_mean", "", "group"]["median"]) == pytest.approx(pooled["mu_mean"].median, abs=0.03)

    link, code = anyone.copied(page.get_by_role("button", name="Copy link")), page.locator("pre").text_content()
    anyone.click("Example")
    page.goto(link)
    expect(page.locator("pre")).to_have_text(code)


def test_the_keyboard_alone_edits_points_and_priors(user):
    page = user.open("gp1d")
    before = pairs(user.tokens("y"))
    page.get_by_role("button", name="Clear").focus()
    for key in ("Tab", "PageDown", "ArrowUp", "Shift+ArrowRight"):
        page.keyboard.press(key)
    first, moved, *rest = pairs(user.tokens("y"))
    assert [first, *rest] == before[:1] + before[2:]
    assert np.all(np.greater(moved, before[1]))
    page.keyboard.press("Delete")
    assert pairs(user.tokens("y")) == [first, *rest]
    expect(page.locator(".point:focus")).to_have_count(1)
    page.keyboard.press("Control+z")
    assert moved in pairs(user.tokens("y"))

    page.get_by_role("button", name="Add a row").press("Enter")
    page.keyboard.type("0.1\n")
    assert len(user.tokens("y")) == len(before) + 1
    user.card("log_lengthscale").get_by_role("button", name="Pin").focus()
    for key in ("Tab", "Shift+ArrowRight"):
        page.keyboard.press(key)
    [token] = user.tokens("log_lengthscale")
    assert token["prior"]["interval"][0] == pytest.approx(np.log(0.12) + 0.125 * np.log(0.8 / 0.12), abs=0.01)


def test_a_hidden_function_is_measured_where_it_is_suggested(user):
    page = user.open("sir")
    page.get_by_label("Goal").select_option("learn gamma")
    page.get_by_role("button", name="Hide a function").click()
    expect(page.locator(".progress")).to_contain_text("2 measurements")
    user.settle()
    assert user.last("suggest")["goal"] == ["gamma"]
    assert not page.locator(".truth[d], .truth line").count()
    suggested = float(page.locator(".advice").inner_text().split("=")[1])
    user.click("Measure there")
    assert user.tokens("y")[-1]["x"] == pytest.approx(suggested, abs=0.02)

    user.click("Reveal")
    expect(user.card("beta").locator(".truth line")).to_have_count(1)
    told = float(re.search(r"beta = ([\d.]+\d)", page.locator(".progress").inner_text())[1])
    expect(user.card("beta")).to_contain_text(f"Truth, dashed: {told}")
    curve = pixels(page.locator(".series .truth").get_attribute("d"))
    for point in page.locator(".point").all():
        assert np.abs(curve - pixels(point.get_attribute("transform"))).max(1).min() < 0.01


def test_reveal_gives_and_marks_the_true_minimum(anyone):
    page = anyone.open("bo1d")
    anyone.click("Hide a function")
    expect(page.locator(".progress")).to_contain_text("2 measurements")
    anyone.click("Reveal")
    words = page.locator(".progress").inner_text().replace("\N{MINUS SIGN}", "-")
    place, x_opt = (float(re.search(rf"{name} = (-?[\d.]*\d)", words)[1]) for name in ("at x", "x_opt"))
    assert place == pytest.approx(x_opt, abs=0.002)
    surface, (x, _) = page.locator(".surface").bounding_box(), centre(page.locator(".optimum .rule"))
    assert 2 * (x - surface["x"]) / surface["width"] - 1 == pytest.approx(x_opt, abs=0.01)


@pytest.mark.skipif(IS_FIREFOX, reason="only Chromium's driver can move a finger")
def test_a_phone_fits_the_page_and_a_finger_moves_the_nearest_point(tabs):
    with tabs.take(PHONE) as user:
        page = user.open("sir")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        before = user.tokens("y")
        page.locator(".surface").tap(position={"x": 250, "y": 200})
        after = user.tokens("y")
        assert len(after) == len(before) + 1
        user.type("day, row 2", str(after[-1]["x"] - 1.5))
        user.type("y, row 2", str(after[-1]["value"]))
        page.evaluate("scrollTo(0, 200)")
        user.settle()
        # The last point lies on top, and its reach covers this one.
        x, y = centre(page.locator(".point").nth(1))
        screen = page.context.new_cdp_session(page)
        for kind, touches in [("Start", [{"x": x, "y": y}]), ("Move", [{"x": x, "y": y - 40}]), ("End", [])]:
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
        assert user.tokens("y")[1]["value"] > after[-1]["value"] == user.tokens("y")[-1]["value"]

        page.get_by_role("link", name="Jobs").tap()
        expect(page.locator(".message")).to_contain_text("runs no training jobs")
