"""Sphinx's settings: `sphinx-build -W docs build/docs`."""

import fastreg

project, release = "fastreg", fastreg.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
html_theme = "furo"
templates_path = ["templates"]
exclude_patterns = ["templates"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
numpydoc_show_class_members = False
