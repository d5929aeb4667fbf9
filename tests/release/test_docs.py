"""The code in the README, the tutorial and the how-tos runs as it is written, in an empty folder."""

import re

import pytest
from pages import run_page
from paths import ROOT


def test_the_tutorial(tmp_path, server):
    printed = run_page("docs/tutorial/first-posterior.md", tmp_path, server.url)
    verdicts = re.findall(r"epidemic@\d+:.* fit check (\w+)", printed)
    assert (verdicts[0], verdicts[-1]) == ("passed", "FAILED")
    from_file, from_python = re.findall(r"^beta .*", printed, re.MULTILINE)[:2]
    assert from_file == from_python
    # The tea was read off a curve with a rate of 0.06.
    rates = re.findall(r"^rate +(\S+)", printed, re.MULTILINE)
    assert [float(rate) for rate in rates] == pytest.approx([0.06, 0.06], abs=0.015)
    assert {"flu.png", "outbreak.png"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", "fit check passed"),
        ("docs/how-to/files.md", "2024-03-19"),
        ("docs/how-to/groups.md", "log_sigma_mean"),
        ("docs/how-to/notebooks.md", "fit_p_value"),
        ("docs/how-to/priors.md", "fit check passed"),
        ("docs/how-to/ask.md", "dispersion"),
        ("docs/how-to/workflow.md", "elpd_loo"),
    ],
)
def test_a_page(page, expected, tmp_path, server):
    assert expected in run_page(page, tmp_path, server.url)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], linked
