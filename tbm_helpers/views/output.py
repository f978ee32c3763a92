"""Putting prose, tables and pictures into a notebook."""

from pathlib import Path

import pandas as pd
from IPython.display import HTML, Image, Markdown, display


def say(text: str) -> None:
    """Show computed prose. Markdown applies, but tags, links and formulas in it stay text."""
    inert = text.replace("&", "&amp;").replace("<", "&lt;").replace("[", "&#91;").replace("$", "&#36;")
    display(Markdown(inert))


def table_html(table: pd.DataFrame, caption: str = "") -> str:
    from html import escape

    with pd.option_context("display.max_colwidth", None):
        body = table.to_html(
            index=False, border=0, na_rep="", float_format=lambda value: f"{value:.3f}".rstrip("0").rstrip(".")
        )
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}<p><small>{escape(caption)}</small></p></div>'


def show_table(table: pd.DataFrame, caption: str) -> None:
    display(HTML(table_html(table, caption)))


def show_picture(path: Path) -> None:
    display(Image(path.read_bytes(), format="png"))
