"""Files on disk and members of a zip, behind one kind of name: `download.zip/ADNI/map.nii`.

A zip is read in place and never unpacked, so no entry can land anywhere.
"""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from isal import isal_zlib
from platformdirs import user_cache_dir

from tbm_helpers.errors import InputError
from tbm_helpers.store import Store

Source = str | Path
READERS = min(os.cpu_count() or 1, 4)  # threads that read at once; each holds one volume
MAX_FILE_BYTES = 9 * 1024**3
# Deflate cannot shrink anything by more than 1032 to 1.
MAX_DEFLATE_RATIO = 1040


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Turn the ways in which reading can fail into an `InputError` that names the file."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"{source}: there is no such file. Check the path, or the target if it is a link.") from error
    except PermissionError as error:
        raise InputError(f"{source}: permission denied. Make it readable.") from error
    except MemoryError as error:
        raise InputError(f"{source}: it does not fit in memory. Resample it to larger voxels.") from error
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{source}: truncated or damaged ({error}). Download or copy it again.") from error


def split_zip(source: Source) -> tuple[str, str | None]:
    """The file on disk, and the member's name if `source` lies inside it."""
    text = str(source)
    for found in re.finditer(r"\.zip[/\\]", text, re.IGNORECASE):
        if os.path.isfile(text[: found.end() - 1]):
            return text[: found.end() - 1], text[found.end() :]
    return text, None


def stamp(source: Source) -> tuple[int, int, int]:
    """Size, modification time and change time of the file on disk."""
    status = os.stat(split_zip(source)[0])
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=16)
def _open_archive(path: str, *_identity: Any) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _archive(path: str) -> zipfile.ZipFile:
    # A forked process must not share its parent's file position.
    return _open_archive(path, stamp(path), os.getpid())


def cache() -> Store:
    """Where volumes that had to be converted or downloaded are kept, for every command and project to share."""
    return Store(Path(os.environ.get("TBM_CACHE") or user_cache_dir("tbm")).expanduser().absolute())


def exists(source: Source) -> bool:
    path, member = split_zip(source)
    with naming(path):
        return os.path.isfile(path) if member is None else member in _archive(path).NameToInfo


def size(source: Source) -> int:
    """The bytes that `open_source` will yield. A zip's claim is refused if it cannot be true."""
    path, member = split_zip(source)
    if member is None:
        return os.path.getsize(path)
    if not exists(source):
        raise FileNotFoundError(source)
    entry = _archive(path).getinfo(member)
    if entry.file_size > MAX_FILE_BYTES:
        raise InputError(f"{source}: the zip claims {entry.file_size:,} bytes, over the limit of 9 GiB. Remove it.")
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{source}: the zip is encrypted or not deflated. Unpack it and pass the folder.")
    if entry.file_size > min(entry.compress_size, os.path.getsize(path)) * MAX_DEFLATE_RATIO:
        raise EOFError(f"the zip claims {entry.file_size:,} bytes, more than it can hold")
    return entry.file_size


def open_source(source: Source) -> IO[bytes]:
    path, member = split_zip(source)
    if member is None:
        return open(path, "rb")
    size(source)
    stream: Any = _archive(path).open(member)
    if _archive(path).getinfo(member).compress_type == zipfile.ZIP_DEFLATED:
        # zipfile has no public way to take a faster inflater. It still verifies the checksum.
        stream._decompressor = isal_zlib.decompressobj(-15)
    return stream


def read_bytes(source: Source, limit_mb: int) -> bytes:
    with naming(source):
        if size(source) > limit_mb * 1024**2:
            raise InputError(f"{source}: larger than the limit of {limit_mb} MB for such a file. Check the path.")
        with open_source(source) as stream:
            return stream.read()


def list_files(root: Path) -> dict[str, str]:
    """Every file in a folder or a zip: its source, by its name below `root`."""
    with naming(root):
        if root.is_file():
            members = [name for name in _archive(str(root)).namelist() if not name.endswith("/")]
            return {name.replace("\\", "/"): f"{root}/{name}" for name in sorted(members)}
    files, seen = {}, set()
    for folder, children, names in os.walk(root, followlinks=True, onerror=_refuse_folder):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if not child.startswith((".", "lost+found")))
        for name in sorted(names):
            source = os.path.join(folder, name)
            files[source[len(str(root)) :].replace(os.sep, "/").lstrip("/")] = source
    return files


def _refuse_folder(error: OSError) -> None:
    with naming(error.filename):
        raise error
