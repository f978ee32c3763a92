"""Writing files so that a kill, a full disk or another writer leaves the old file or the new one, never a mixture."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, SoftFileLease

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA = r"^(?='*[=+\-@\t\r])"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
LEASE_SECONDS = 30.0


def locked(path: Path, wait: bool = True) -> AbstractContextManager[object]:
    """Keep other threads and processes out. Without `wait`, raise `TimeoutError` if one of them holds the lock.

    `flock` ends with its holder, and not while that is only suspended, but some clusters' file systems lack it.
    There filelock's own fallback would wait for ever for a holder that died on another host, so we take a lease.
    """
    try:
        return FileLock(path, is_singleton=True, fallback_to_soft=False).acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    return _leased(path.with_name(f"{path.name}.lease"), wait)


def _leased(path: Path, wait: bool) -> AbstractContextManager[object]:
    """A file that its holder keeps renewing. Only a renewal shows that a holder on another host is alive."""

    def last_renewal() -> int | None:
        with suppress(FileNotFoundError):
            return path.stat().st_mtime_ns
        return None

    first = last_renewal()
    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10, is_singleton=True)
    return lease.acquire(cancel_check=lambda: not wait and last_renewal() not in (first, None))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path for a file or folder, and move it onto `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write CSV, or TSV by suffix. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = table.replace(_FORMULA, "'", regex=True)
    with atomic(path) as partial:
        safe.to_csv(partial, sep="\t" if path.suffix == ".tsv" else ",", index=False)


def unescape(table: pd.DataFrame) -> pd.DataFrame:
    """Undo the apostrophes of `write_table`."""
    return table.replace(r"^'(?='*[=+\-@\t\r])", "", regex=True)


def read_own_table(path: Path) -> pd.DataFrame:
    """Read back a run's CSV. Ids and labels stay text: `007` is not 7, and `true` is not a boolean."""
    import pandas as pd

    text = dict.fromkeys(["model", "labels", "participant_id", "scan", "diagnosis", "data", "note"], str)
    return unescape(pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""]))


@cache
def code_digest(part: str = "") -> str:
    """Changes with this package's code, or that in one folder of it, so that what older code made is not reused."""
    paths = sorted(path for kind in ("*.py", "*.html") for path in Path(__file__).parent.joinpath(part).rglob(kind))
    return digest([path.read_text(encoding="utf-8") for path in paths])


def digest(*parts: Any) -> str:
    """A short, stable name for JSON-like content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
