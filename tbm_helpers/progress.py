"""One progress line for every long step, in a notebook, a terminal or a batch job's log."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LAYOUT = "{desc}: {n_fmt}/{total_fmt} {unit} |{bar:20}| {remaining} left{postfix}"


def progress(items: Iterable[Any] | None = None, *, doing: str, unit: str, **options: Any) -> tqdm:
    """A tqdm line that appears once a step has taken two seconds. `options`, such as `total`, go to tqdm."""
    in_notebook = "ipykernel" in sys.modules
    stream = sys.stdout if in_notebook else sys.stderr  # JupyterLab paints stderr as it paints errors
    seconds_between = 0.5 if in_notebook or stream.isatty() else 15
    look = {"bar_format": LAYOUT, "delay": 2, "mininterval": seconds_between, "smoothing": 0}
    return tqdm(items, desc=doing, unit=unit, file=stream, **look | options)
