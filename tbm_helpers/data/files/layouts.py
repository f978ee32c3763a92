"""Finding the volumes and the label table in whatever `--data` names."""

import json
import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.headers import FOREIGN, READABLE
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.tables import TABLE
from tbm_helpers.data.labels.visits import without_visit
from tbm_helpers.data.sources import dicom, oasis
from tbm_helpers.data.sources.conventions import SECOND_CHOICES
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading, Scale

DEFAULTS = Reading()
_NOT_MAPS = re.compile(r"(^|/)(reference/|derived/|papermill_runs/|__MACOSX/|\.[^./])")
ARCHIVE = re.compile(r"\.(zip|tar\.gz|tgz|tar)$", re.IGNORECASE)
_LAST_WORD = re.compile(r"(\d|^sub-).*_[a-zA-Z][^_-]*$")
_JACOBIAN, _TISSUE = "_jacobian.nii.gz", "_tissue.nii.gz"
_MAIN_ROLES = {"jacobian": "Jacobian maps", "grey_matter": "grey-matter maps", "t1": "T1 scans"}
_NEVER_SCANS = {
    "rate": "SPM's jd_ is a rate of change, not a Jacobian: use its j_ or jac_ maps",
    "contrast": "named as another contrast than T1",
}


class Description(BaseModel):
    """A cohort folder's `cohort.json`."""

    format: Literal[1] = 1
    simulated: bool = False
    scale: Scale = "auto"
    space: Literal["auto", "mni", "adni", "unknown"] = "auto"
    notes: list[str] = []


@dataclass(frozen=True, eq=False)
class Layout:
    root: Path
    volumes: dict[str, str]  # sources by their name below the root; a pair goes by its .hdr
    table: str | pd.DataFrame | None = None
    description: Description = field(default_factory=Description)
    references: dict[str, str] = field(default_factory=dict)
    table_guessed: bool = False  # it is merely the one table among the files
    left_out: list[tuple[str, str]] = field(default_factory=list)  # what never became a volume, and why
    patients: dict[str, str] = field(default_factory=dict)  # DICOM's PatientID, for each volume made from DICOM
    sessions: list[str] = field(default_factory=list)  # BIDS' tables of each person's sessions
    min_age: float = 0


def find_layout(data: Source, labels: Source | pd.DataFrame | None = None, reading: Reading = DEFAULTS) -> Layout:
    """DICOM is converted and OASIS' discs are downloaded or unpacked on the way, once, into the cache."""
    root = Path(data).expanduser().absolute()
    if str(data) in (oasis.DISCS, oasis.VBM) and not root.exists():
        layout = _oasis_discs(reading.discs) if str(data) == oasis.DISCS else _oasis_vbm()
    elif not root.exists():
        raise InputError(f"{data}: there is no such folder or file. Check the path given as --data.")
    elif root.is_dir() or root.suffix.lower() == ".zip":
        layout = _explore(root, archives.list_files(root), reading)
    elif ARCHIVE.search(root.name):
        layout = _explore(root, {root.name: str(root)}, reading)
    elif TABLE.search(root.name):
        layout = _explore(root.parent, archives.list_files(root.parent), reading)
        labels = root if labels is None else labels
    else:
        raise InputError(f"{data}: not a folder, a zip or a table. Give the folder that holds the whole cohort.")
    if reading.measure == "tissue" and any(names.role(name) == "jacobian" for name in layout.volumes):
        maps = {name: tissue_map(at) if names.role(name) == "jacobian" else at for name, at in layout.volumes.items()}
        layout = replace(layout, volumes=maps, description=layout.description.model_copy(update={"scale": "tissue"}))
    return with_labels(layout, labels)


def tissue_map(jacobian: str) -> str:
    """The tissue-weighted map that `tbm jacobian` wrote beside this Jacobian map."""
    beside = jacobian.removesuffix(_JACOBIAN) + _TISSUE
    if not archives.exists(beside):
        raise InputError(
            f"{jacobian}: it has no tissue-weighted map beside it. Register the T1 scans (again) with `tbm jacobian`, "
            "or leave `-p measure` out."
        )
    return beside


def with_labels(layout: Layout, labels: Source | pd.DataFrame | None) -> Layout:
    if labels is None:
        return layout
    table = labels if isinstance(labels, pd.DataFrame) else str(Path(labels).expanduser().absolute())
    return replace(layout, table=table, table_guessed=False)


def require_apart(out: Path, data: Source) -> None:
    """Refuse an output folder that the next reading of `data` would take for part of it."""
    root, place = Path(data).expanduser().resolve(), out.expanduser().resolve()
    if root.is_dir() and place.is_relative_to(root) and not _NOT_MAPS.search(f"{place.relative_to(root).as_posix()}/"):
        raise InputError(
            f"{out}: it lies inside the data ({data}), so what is written there would be read as scans or as a "
            "diagnosis next time. Choose an --out outside that folder."
        )


def _explore(root: Path, everything: dict[str, str], reading: Reading) -> Layout:
    cached = f"{archives.cache().folder}{os.sep}"
    visible = {name: at for name, at in everything.items() if not (_NOT_MAPS.search(name) or at.startswith(cached))}
    files, left_out = _unpacked(visible)
    volumes, series = _volumes(files), dicom.candidates(files)
    patients: dict[str, str] = {}
    if volumes:
        # DICOM beside maps, or in BIDS' sourcedata, has been converted already.
        has_maps = any(names.role(name) in ("jacobian", "grey_matter") for name in volumes) if series else False
        spent = {name for name in series if has_maps or "sourcedata" in name.split("/")}
        left_out += [("DICOM files", "the source of the volumes beside them")] if spent else []
        series = {name: source for name, source in series.items() if name not in spent}
    if series:
        converted, patients, others = dicom.convert(series, reading)
        if not volumes and (damaged := [name for name, reason in others if reason == dicom.DAMAGED]):
            raise InputError(f"{root}: {dicom.DAMAGED}: {'; '.join(damaged)}. Copy those again, or remove them.")
        volumes, left_out = volumes | converted, left_out + others
    by_depth = sorted(files, key=lambda name: name.count("/"))
    tables = [name for name in by_depth if TABLE.search(name) and not posixpath.basename(name).startswith("~$")]
    home, own = _participants(tables)
    candidates: list[str | pd.DataFrame] = [files[name] for name in own] or [*_bids_table(root)]
    of_oasis = [] if candidates else oasis.session_table(files)
    candidates += of_oasis
    guessed = not candidates
    candidates = candidates or [files[name] for name in tables if not name.endswith(("_sessions.tsv", "_scans.tsv"))]
    described = files.get(posixpath.join(home, "cohort.json"))
    references = posixpath.join(home, "reference")
    return Layout(
        root,
        volumes,
        candidates[0] if len(candidates) == 1 else None,
        read_description(described) if described else Description(),
        {names.stem(name): source for name, source in everything.items() if posixpath.dirname(name) == references},
        table_guessed=guessed,
        left_out=left_out,
        patients=patients,
        sessions=[files[name] for name in tables if name.endswith("_sessions.tsv")],
        min_age=oasis.MIN_AGE if of_oasis else 0,  # all of its patients are older, so age would pass for disease
    )


def _unpacked(files: dict[str, str]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """`files` with the contents of their archives. Beside unpacked volumes, an archive is likely to repeat them."""
    bare = not _volumes(files)
    packed = {name: at for name, at in files.items() if ARCHIVE.search(name)}
    zips = [
        name for name, at in packed.items() if bare and name[-4:].lower() == ".zip" and not archives.split_zip(at)[1]
    ]
    for name in zips:
        inside = archives.list_files(Path(files[name])).items()
        files = files | {f"{name}/{inner}": source for inner, source in inside if not _NOT_MAPS.search(inner)}
    discs = {name: at for name, at in packed.items() if oasis.PACKED.search(name)}
    sessions, left_out = oasis.open_packed(discs)
    left_out += [(name, "an archive: unpack it to use it") for name in packed if name not in (*zips, *discs)]
    return files | sessions, left_out


def _volumes(files: dict[str, str]) -> dict[str, str]:
    found: dict[str, tuple[str, str]] = {}
    for name, source in files.items():
        second_measure = name.endswith(_TISSUE) and name.removesuffix(_TISSUE) + _JACOBIAN in files
        if (READABLE.search(name) or FOREIGN.search(name)) and not second_measure:
            found.setdefault(re.sub(r"\.(img|hdr)(\.gz)?$", ".hdr", name, flags=re.IGNORECASE), (name, source))
    return dict(found.values())


def _participants(tables: list[str]) -> tuple[str, list[str]]:
    """The folder of the topmost participants table, since a zip may hold it all one folder down, and that table."""
    own = [name for name in tables if posixpath.basename(name).lower().startswith("participants.")]
    own = [name for name in own if name.count("/") == own[0].count("/")]
    if len({posixpath.dirname(name) for name in own}) != 1:
        return "", []
    return posixpath.dirname(own[0]), [name for name in own if name.endswith(".tsv")] or own


def _bids_table(root: Path) -> list[str]:
    """A BIDS derivative keeps its participants in the dataset above it."""
    above = [folder.parent / "participants.tsv" for folder in (root, *root.parents) if folder.name == "derivatives"]
    return [str(table) for table in above if table.is_file()][:1]


def read_description(source: str) -> Description:
    try:
        return Description.model_validate(json.loads(archives.read_bytes(source, 1)))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(f"{source}: {cause}. Correct it, or write the cohort again with this version.") from error
    except ValueError as error:
        raise InputError(f"{source}: not JSON ({error}). Correct it, or write the cohort again.") from error


def choose_volumes(volumes: dict[str, str]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """The scans, and the masks, labels, warps and other images beside them, each with why it is left out."""
    roles = {name: names.role(name) for name in volumes}
    main = next((role for role in _MAIN_ROLES if role in roles.values()), None)
    unnamed = [name for name, role in roles.items() if role is None]
    others = _named_otherwise(unnamed, [name for name in roles if roles[name] == "t1"]) if main == "t1" else set()
    reasons = {}
    for name, role in roles.items():
        if ".." in name.split("/") or name.startswith("/"):
            reasons[name] = "its name points outside the zip"
        elif role in _NEVER_SCANS:
            reasons[name] = _NEVER_SCANS[role]
        elif name in others or (role not in (main, None) and (main or unnamed)):
            reasons[name] = f"named as another kind of image than the {_MAIN_ROLES.get(main or '', 'scans')} beside it"
    for mark, reason in SECOND_CHOICES.items():
        marked = {name: reason for name in volumes if name not in reasons and re.search(mark, name)}
        reasons |= marked if len(marked) + len(reasons) < len(volumes) else {}
    return {name: source for name, source in volumes.items() if name not in reasons}, list(reasons.items())


def _named_otherwise(unnamed: list[str], named: list[str]) -> set[str]:
    """Where most people's files say that they are T1, one that ends in another word after its id is something else."""
    worded = {name for name in unnamed if _LAST_WORD.search(without_visit(names.stem(name)))}
    with_t1, others = ({names.person_in_name(names.stem(name)) for name in part} for part in (named, worded))
    return worded if len(named) >= len(others - with_t1) else set()


def _oasis_discs(count: int) -> Layout:
    files, left_out = oasis.fetch_discs(count)
    table = next(iter(oasis.session_table(files)), None)
    return Layout(Path(oasis.DISCS), _volumes(files), table, left_out=left_out, min_age=oasis.MIN_AGE)


def _oasis_vbm() -> Layout:
    table, maps = oasis.fetch_vbm()
    notes = ["These are modulated grey-matter maps (tissue probability times the Jacobian), not Jacobian maps."]
    return Layout(
        table.parent,
        {Path(path).relative_to(table.parent).as_posix(): str(path) for path in maps},
        str(table),
        Description(scale="grey_matter", space="mni", notes=notes),
        min_age=oasis.MIN_AGE,
    )
