"""Sphinx's settings for `make site`: the README, the manual, the API reference and the executed reference run."""

project = "A companion for TBM and Alzheimer's disease"
extensions = ["myst_nb", "sphinx.ext.autodoc"]
root_doc = "docs/contents"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*", "papermill_runs/reference/*.ipynb"]
html_theme, html_title, html_show_copyright = "furo", "TBM companion", False
html_static_path, html_css_files = ["static"], ["site.css"]
default_role = "code"
autodoc_class_signature = "separated"
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "gfm"
