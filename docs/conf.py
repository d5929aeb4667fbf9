"""Sphinx's settings. `make docs` builds the site into docs/_build/html."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = "Amortix"
release = metadata.version("amortix")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "navigation", "reference", "offline"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only: a quoted string must stay as it is typed.

default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"Amortix {release}"
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_search_summary = False  # A browser refuses to fetch them from a folder.
html_show_copyright = False
