"""OASIS-1: its discs, packed or not, their download, and nilearn's grey-matter maps of the same people."""

import os
import re
import shutil
import sys
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pandas as pd
from isal import igzip

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.headers import inflated
from tbm_helpers.data.labels.tables import number
from tbm_helpers.errors import InputError
from tbm_helpers.progress import progress
from tbm_helpers.storage import read_json, write_json

DISCS, VBM = "oasis", "oasis-vbm"
PACKED = re.compile(r"(^|/)(?![^/]*freesurfer)[^/]*disc[ _-]?\d+[^/]*\.(tar\.gz|tgz|tar)$", re.IGNORECASE)
# Every patient is 60 or older, so younger controls would let a classifier score by age.
MIN_AGE = 60
SERVER = "https://download.nrg.wustl.edu/data"
TERMS = (
    "By using them you accept OASIS' data use terms (https://sites.wustl.edu/oasisbrains/home/access/), so read "
    "them: they are for research, and you may not pass the data on or try to identify anyone.\n"
    "In a publication, acknowledge OASIS-1 (Marcus et al. 2007, doi:10.1162/jocn.2007.19.9.1498) and its grants."
)
_GB_A_DISC = 15.8 / 12
_FACTS = re.compile(r"(?:^|/)(OAS1_\d{4}_MR\d)\.txt$")
# The average of a session's acquisitions, in the head's own space.
_SCAN = re.compile(r"(?:^|/)(OAS1_\d{4}_MR\d)_mpr_n\d_anon_sbj_111\.(hdr|img)$")
_FIELDS = ("AGE", "M/F", "HAND", "EDUC", "SES", "CDR", "MMSE", "eTIV", "ASF", "nWBV")
_MAX_MEMBER_BYTES = 256 * 1024**2
_LEFT_OUT = ".left_out.json"


def session_table(files: Mapping[str, str]) -> list[pd.DataFrame]:
    """The one label table that the sessions' own text files make, if there are any."""
    sessions = [{"ID": found[1]} | _facts(source) for name, source in files.items() if (found := _FACTS.search(name))]
    table = pd.DataFrame(sessions)
    table.attrs["source"] = "OASIS' text files"
    return [table] if sessions else []


def _facts(source: str) -> dict[str, str]:
    text = archives.read_bytes(source, 1).decode(errors="replace")
    lines = {name: re.search(rf"^{name}:(.*)", text, re.MULTILINE | re.IGNORECASE) for name in _FIELDS}
    return {name: line[1].strip() if line else "" for name, line in lines.items()}


def open_packed(discs: Mapping[str, str]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """The useful files of these archives, by name, and the volumes that were left packed, each with its reason."""
    folders = []
    for disc in progress(discs.values(), doing="Unpacking", unit="discs"):
        with archives.naming(disc):
            inputs = [disc, archives.stamp(disc)]
        folders.append(archives.cache().keep("oasis", inputs, partial(_unpack, disc)))
    return _contents(folders)


def fetch_discs(count: int) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """As `open_packed`, for the first `count` discs on OASIS' server, or on the mirror that TBM_OASIS_URL names."""
    server, store = os.environ.get("TBM_OASIS_URL", SERVER).rstrip("/"), archives.cache()
    urls = [f"{server}/oasis_cross-sectional_disc{disc}.tar.gz" for disc in range(1, count + 1)]
    if missing := [url for url in urls if not store.place("oasis", url).exists()]:
        print(
            f"Downloading {len(missing)} of OASIS-1's 12 discs, about {len(missing) * _GB_A_DISC:.1f} GB, from "
            f"{server}. `-p discs N` takes fewer.\nOne scan of each person aged {MIN_AGE} or more is kept, in "
            f"{store.folder / 'oasis'}.\n{TERMS}",
            file=sys.stderr,
            flush=True,
        )
    return _contents([store.keep("oasis", url, partial(_fetch_disc, url)) for url in urls])


def _fetch_disc(url: str, folder: Path) -> None:
    from tbm_helpers.data.sources.download import download

    packed = archives.cache().place("downloads", url) / url.rpartition("/")[2]
    download(url, packed)
    try:
        _unpack(str(packed), folder, MIN_AGE)
    except InputError as error:
        shutil.rmtree(packed.parent)
        cause = str(error).removeprefix(f"{packed}: ").partition(". Download")[0]
        raise InputError(f"{url}: {cause}. The download was deleted; the same command fetches it again.") from error
    shutil.rmtree(packed.parent)


def _unpack(disc: str, folder: Path, min_age: float = 0) -> None:
    """Only a session's facts and scan are written, under names that are checked here, so no entry can escape."""
    left_out = []
    for name, content in _members(disc):
        if ".." in name.split("/") or name.startswith("/"):
            left_out.append((name, "its name points outside the archive"))
        elif content is not None:
            path = folder / name.rpartition("/")[2]
            if path.suffix == ".img":
                path, content = path.with_suffix(".img.gz"), igzip.compress(content, 1)
            path.write_bytes(content)
        elif name.endswith(".hdr"):
            left_out.append((name, "another image of the session than its averaged T1 scan"))
    if not any(folder.glob("*.txt")):
        raise InputError(f"{disc}: not a disc of OASIS-1, since it has no OAS1_*.txt. Download it again, or unpack it.")
    for facts in folder.glob("*.txt"):
        if (number(_facts(str(facts))["AGE"]) or min_age) < min_age:
            left_out.append((facts.stem, f"younger than {min_age:g}"))
            for path in list(folder.glob(f"{facts.stem}*")):
                path.unlink()
    write_json(folder / _LEFT_OUT, left_out)


def _members(disc: str) -> Iterator[tuple[str, bytes | None]]:
    """Each entry's name, with its content if it is wanted."""
    with archives.naming(disc), inflated(disc) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 20) as archive:
                for member in archive:
                    wanted = member.isfile() and (_FACTS.search(member.name) or _SCAN.search(member.name))
                    if wanted and member.size > _MAX_MEMBER_BYTES:
                        raise EOFError(f"{member.name} claims {member.size:,} bytes")
                    file = archive.extractfile(member) if wanted else None
                    yield member.name, file.read() if file else None
        except tarfile.TarError as error:
            raise EOFError(error) from error
        while stream.read(1 << 20):  # the checksum comes last
            pass


def _contents(folders: list[Path]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    files = {path.name: str(path) for folder in folders for path in sorted(folder.glob("OAS1_*"))}
    return files, [(name, reason) for folder in folders for name, reason in read_json(folder / _LEFT_OUT)]


def fetch_vbm() -> tuple[Path, list[str]]:
    """nilearn's label table and maps."""
    from nilearn.datasets import fetch_oasis_vbm

    try:
        # nilearn prints its progress, which would spoil `tbm check --json`.
        with redirect_stdout(sys.stderr):
            fetched = fetch_oasis_vbm(n_subjects=403, verbose=int(sys.stderr.isatty()))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{VBM}: the download failed ({error}). Try again with a connection, "
            "or set NILEARN_DATA to a folder that holds nilearn's oasis1 folder."
        ) from error
    return Path(fetched.data_usage_agreement).with_name("oasis_cross-sectional.csv"), fetched.gray_matter_maps
