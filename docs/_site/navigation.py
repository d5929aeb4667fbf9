"""An index page's lists of links are the site's navigation, so the pages stay plain Markdown for a git host."""

import re
from pathlib import Path

from sphinx.application import Sphinx


def toctree(pages: list[str], options: str = ":hidden:") -> str:
    return "\n".join(["", "```{toctree}", options, *pages, "```", ""])


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    if Path(name).name == "index":
        source[0] += toctree(re.findall(r"^- \[[^]]+\]\((?!\.\.)([\w/-]+)\.md\)", source[0], re.MULTILINE))
    elif name == "changelog":
        changes = app.srcdir.parent / "CHANGELOG.md"
        app.env.note_dependency(changes)
        source[0] = changes.read_text().replace("](docs/", "](")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
