"""The code in the README and the manual runs as it is written, in an empty folder."""

import re

import pytest
from pages import blocks_of, run_page
from paths import ROOT

PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
# Something that each page prints. Those that print nothing must still run.
PRINTED = {
    "README.md": "R0 = 3.",
    "docs/how-to/ask.md": "peak_ahead",
    "docs/how-to/designs.md": "",
    "docs/how-to/diagnosis.md": "charge",
    "docs/how-to/exact.md": "evidence",
    "docs/how-to/experiment-design.md": "information_gain",
    "docs/how-to/files.md": "2024-03-19",
    "docs/how-to/fit-check.md": "False {'infected': [6]}",
    "docs/how-to/groups.md": "log_sigma_mean",
    "docs/how-to/notebooks.md": "fit_p_value",
    "docs/how-to/outbreaks.md": "reproduction",
    "docs/how-to/priors.md": "fit check passed",
    "docs/how-to/regression.md": "array",
    "docs/how-to/rivals.md": "'fair'",
    "docs/how-to/simulators.md": "rate",
    "docs/how-to/stored-simulations.md": "",
    "docs/how-to/trials.md": "caution",
    "docs/how-to/workflow.md": "elpd_loo",
    "docs/reference/http.md": '"predictions"',
}
TESTED_APART = {"first-posterior", "own-simulator", "optimization", "tracewall", "python"}
# Their code installs, starts servers, or takes minutes. The tests of each feature do the same at a smaller size.
NOT_RUN = {"index", "deployment", "operations", "triton", "nanoace", "comparing", "populations", "fields"}


def test_the_first_lesson(tmp_path, server):
    printed = run_page("docs/tutorial/first-posterior.md", tmp_path, server.url)
    verdicts = re.findall(r"epidemic@\d+:.* fit check (\w+)", printed)
    assert (verdicts[0], verdicts[-1]) == ("passed", "FAILED")
    from_file, from_python = re.findall(r"^beta .*", printed, re.MULTILINE)[:2]
    assert from_file == from_python
    assert {"flu.png", "outbreak.png"} < {path.name for path in tmp_path.iterdir()}


def test_the_second_lesson(tmp_path, server):
    printed = run_page("docs/tutorial/own-simulator.md", tmp_path, server.url)
    # The tea was read off a curve with a rate of 0.06.
    rates = re.findall(r"^rate +(\S+)", printed, re.MULTILINE)
    assert [float(rate) for rate in rates] == pytest.approx([0.06, 0.06], abs=0.015)


@pytest.mark.usefixtures("briefly_measured")
@pytest.mark.parametrize("page", PRINTED)
def test_a_page(page, tmp_path, server):
    assert PRINTED[page] in run_page(page, tmp_path, server.url)


def test_no_page_with_code_is_overlooked():
    left = {(ROOT / page).stem for page in PAGES if blocks_of(page) and page not in PRINTED}
    assert left <= TESTED_APART | NOT_RUN


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_on_a_git_host(page):
    page = ROOT / page
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], linked
