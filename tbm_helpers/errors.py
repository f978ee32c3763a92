"""Errors that are shown as their message alone, in a terminal and in a notebook."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_OPTIONS = re.compile(r"`tbm [^`]*`|`-p (\w+)(?: ([^`]+))?`|`?--(data|labels|out|profile|template)\b`?")


def in_notebook_terms(message: str) -> str:
    """`--data` as `data`, and `-p jobs 1` as `jobs = 1`. Whole `tbm` commands stay as they are typed."""

    def parameter(found: re.Match[str]) -> str:
        name, value = found[1] or found[3], found[2]
        if not name:
            return found[0]
        return f"`{name} = {value if value.isdigit() else repr(value)}`" if value else f"`{name}`"

    return _OPTIONS.sub(parameter, message)


def printable(lines: Iterable[str]) -> str:
    """File names and cells are the user's text, and must not drive a terminal."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


class MessageOnly(BaseException):
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [in_notebook_terms(str(self))]


class InputError(MessageOnly, Exception):
    """Bad input. The message names the file, the cause and the remedy; `tbm` prints it and exits with 2."""


class NotebookError(MessageOnly, Exception):
    """A notebook stopped. The message names the notebook and the cell; `tbm` prints it and exits with 1."""


class Stopped(MessageOnly, KeyboardInterrupt):
    """The user interrupted work that can be resumed."""


@contextmanager
def resumable(kept: str) -> Iterator[None]:
    """Answer an interrupt by saying what is `kept`."""
    try:
        yield
    except KeyboardInterrupt:
        raise Stopped(f"Stopped. {kept} Run this cell again to go on from there.") from None
