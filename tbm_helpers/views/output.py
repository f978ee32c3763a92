"""Putting prose, tables and pictures into a notebook."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, Image, Markdown, display
from matplotlib import rc_context
from matplotlib.figure import Figure

from tbm_helpers.storage import atomic

REDRAW_SECONDS = 5  # a drawing takes a few percent of this from one core


def say(text: str) -> None:
    """Show computed prose. Markdown applies, but tags, links and formulas in it stay text."""
    inert = text.replace("&", "&amp;").replace("<", "&lt;").replace("[", "&#91;").replace("$", "&#36;")
    display(Markdown(inert))


def number(value: float) -> str:
    """Three decimals, or two significant digits where those would be lost, as in a small p."""
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.3f}".rstrip("0").rstrip(".")


def table_html(table: pd.DataFrame, caption: str = "") -> str:
    with pd.option_context("display.max_colwidth", None):
        body = table.to_html(index=False, border=0, na_rep="", float_format=number)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}<p><small>{escape(caption)}</small></p></div>'


def show_table(table: pd.DataFrame, caption: str) -> None:
    display(HTML(table_html(table, caption)))


def save_figure(figure: Figure, *paths: Path) -> None:
    """The figure is laid out only once, since that takes longer than drawing it."""
    for path in paths:
        with atomic(path) as partial, rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
            figure.savefig(partial, dpi=110)
            figure.set_layout_engine(None)


def show_picture(path: Path) -> None:
    display(Image(path.read_bytes(), format="png"))


@contextmanager
def live(draw: Callable[[Any], Figure], headless: bool) -> Iterator[Callable[[Any], None] | None]:
    """A function that redraws one figure in place, if anyone is watching. The figure goes when the block ends."""
    if headless or get_ipython() is None:
        yield None
        return
    place, due = display(HTML(""), display_id=True), 0.0

    def redraw(content: Any) -> None:
        nonlocal due
        if time.monotonic() > due:
            draw(content).savefig(picture := io.BytesIO(), format="png", dpi=70)
            place.update(Image(picture.getvalue(), format="png"))
            due = time.monotonic() + REDRAW_SECONDS

    try:
        yield redraw
    finally:
        place.update(HTML(""))
