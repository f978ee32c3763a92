"""One progress line for every long step, in a notebook, a terminal or a batch job's log."""

import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LAYOUT = "{desc}: {n_fmt}/{total_fmt} {unit} |{bar:20}| {remaining} left{postfix}"
CLEAR = "\r\x1b[K"
LOG_SECONDS = 15  # between two lines of a log, which can't be redrawn

tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed kernel would leave behind


def progress(items: Iterable[Any] | None = None, *, doing: str, unit: str, **options: Any) -> tqdm:
    """A tqdm line that appears once a step has taken two seconds. `options`, such as `total`, go to tqdm."""
    look = {"bar_format": LAYOUT, "delay": 2, "mininterval": 0.5, "smoothing": 0, "ascii": False}
    return tqdm(items, desc=doing, unit=unit, file=Relay(), **look | options)


def announce(line: str) -> None:
    """Print a line, over any progress line that another notebook has left in the terminal."""
    print(CLEAR * sys.stdout.isatty() + line + "\n", end="", flush=True)


class Relay:
    """Passes text on to the user. Where lines can't be redrawn, it keeps a progress line only now and then."""

    def __init__(self) -> None:
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._stream = sys.stdout if in_notebook else sys.stderr  # JupyterLab paints stderr as it paints errors
        self._redraws = in_notebook or self._stream.isatty()
        self._line, self._due = "", time.monotonic() + LOG_SECONDS

    def write(self, text: str) -> None:
        if self._redraws:
            self._stream.write(text.replace("\r", CLEAR) if self._stream.isatty() else text)
            return
        *lines, self._line = (line.rpartition("\r")[2] for line in (self._line + text).split("\n"))
        if self._line and time.monotonic() > self._due:
            lines.append(self._line)
            self._due = time.monotonic() + LOG_SECONDS
        self._stream.writelines(f"{line.rstrip()}\n" for line in lines)

    def flush(self) -> None:
        self._stream.flush()
