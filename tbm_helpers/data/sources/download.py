"""Fetching a large file over a connection that may break."""

import time
from pathlib import Path

import requests
from urllib3.exceptions import HTTPError

from tbm_helpers.errors import InputError
from tbm_helpers.progress import progress

_FRUITLESS_TRIES, _PAUSE_S, _TIMEOUT_S, _CHUNK = 3, 1, 60, 1 << 16


def download(url: str, path: Path) -> None:
    """Complete `path` from `url`, going on from whatever an earlier try left in it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    furthest, fruitless = path.stat().st_size, 0
    while True:
        try:
            return _fetch_the_rest(url, path)
        except (requests.RequestException, HTTPError) as error:
            size = path.stat().st_size
            furthest, fruitless = max(size, furthest), 0 if size > furthest else fruitless + 1
            if fruitless == _FRUITLESS_TRIES:
                raise InputError(
                    f"{url}: the download failed ({error}). Check the connection and run the same command, which "
                    "goes on from here. If you have the files already, give their folder as --data."
                ) from error
            time.sleep(_PAUSE_S * fruitless)


def _fetch_the_rest(url: str, path: Path) -> None:
    held = path.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as reply:
        if reply.status_code == requests.codes.range_not_satisfiable:
            return
        reply.raise_for_status()
        held *= reply.status_code == requests.codes.partial_content  # otherwise the server starts again
        total = (held + int(reply.headers.get("Content-Length", 0))) // 10**6
        line = progress(doing=f"Downloading {path.name}", unit="MB", total=total, initial=held // 10**6)
        with line, path.open("ab" if held else "wb") as file:
            for chunk in reply.raw.stream(_CHUNK, decode_content=False):
                file.write(chunk)
                line.update(file.tell() // 10**6 - line.n)
