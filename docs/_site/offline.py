"""Fails the build if reading the site would load anything from elsewhere."""

import re

from sphinx.application import Sphinx
from sphinx.errors import ExtensionError

REMOTE = r"""\s*["']?(?:https?:)?//[^\s"')>]+"""
LOADS = {
    ".html": rf"(?:<(?:link|use|image)\b[^>]*\bhref=|<[^>]*\b(?:src|srcset|data|poster)=|url\(){REMOTE}",
    ".css": rf"(?:url\(|@import){REMOTE}",
    ".js": rf"(?:fetch\(|import\(|\.src\s*=){REMOTE}",
}


def check(app: Sphinx, error: Exception | None) -> None:
    for suffix, pattern in LOADS.items():
        for path in app.outdir.rglob(f"*{suffix}"):
            if found := re.search(pattern, path.read_text()):
                raise ExtensionError(f"{path} loads from the internet: {found[0]}")


def setup(app: Sphinx) -> None:
    app.connect("build-finished", check)
