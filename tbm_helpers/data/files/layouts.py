"""Finding the volumes and the label table in whatever `--data` names."""

import json
import posixpath
import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.headers import FOREIGN, READABLE
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.tables import TABLE
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Scale

OASIS_VBM = "oasis-vbm"
_NOT_MAPS = re.compile(r"(^|/)(reference/|derived/|papermill_runs/|__MACOSX/|\.[^./])")
_MAIN_ROLES = {"jacobian": "Jacobian maps", "grey_matter": "grey-matter maps", "t1": "T1 scans"}


class Description(BaseModel):
    """A cohort folder's `cohort.json`."""

    format: Literal[1] = 1
    simulated: bool = False
    scale: Scale = "auto"
    space: Literal["auto", "mni", "adni", "unknown"] = "auto"
    notes: list[str] = []


@dataclass(frozen=True)
class Layout:
    root: Path
    volumes: dict[str, str]  # sources by their name below the root; a pair goes by its .hdr
    table: str | None = None
    description: Description = field(default_factory=Description)
    references: dict[str, str] = field(default_factory=dict)
    table_guessed: bool = False  # it is merely the one table among the files


def find_layout(data: Source, labels: Source | None = None) -> Layout:
    if str(data) == OASIS_VBM and not Path(data).exists():
        layout = _oasis_vbm()
    else:
        root = Path(data).expanduser().absolute()
        if not root.exists():
            raise InputError(f"{data}: there is no such folder or file. Check the path given as --data.")
        if root.is_file() and TABLE.search(root.name):
            root, labels = root.parent, labels or root
        elif root.is_file() and root.suffix.lower() != ".zip":
            raise InputError(f"{data}: not a folder, a zip or a table. Give the folder that holds the whole cohort.")
        layout = _explore(root)
    return replace(layout, table=str(Path(labels).expanduser().absolute()), table_guessed=False) if labels else layout


def _explore(root: Path) -> Layout:
    files = archives.list_files(root)
    if root.is_dir() and not _volumes(files):
        # A large download arrives as several zips.
        for name in [name for name in files if name.lower().endswith(".zip") and not _NOT_MAPS.search(name)]:
            files |= {f"{name}/{inner}": source for inner, source in archives.list_files(Path(files[name])).items()}
    visible = sorted((name for name in files if not _NOT_MAPS.search(name)), key=lambda name: name.count("/"))
    tables = [name for name in visible if TABLE.search(name) and not posixpath.basename(name).startswith("~$")]
    own = [name for name in tables if posixpath.basename(name).lower().startswith("participants.")]
    # In a zip, all of it may lie one folder down.
    home = posixpath.dirname(own[0]) if own else ""
    own = [name for name in own if name.count("/") == own[0].count("/")]
    if len({posixpath.dirname(name) for name in own}) > 1:
        home, own = "", []
    own = [name for name in own if name.endswith(".tsv")] or own
    candidates = [files[name] for name in own] or _bids_table(root) or [files[name] for name in tables]
    described = files.get(posixpath.join(home, "cohort.json"))
    references = posixpath.join(home, "reference")
    return Layout(
        root,
        _volumes(files),
        candidates[0] if len(candidates) == 1 else None,
        read_description(described) if described else Description(),
        {names.stem(name): source for name, source in files.items() if posixpath.dirname(name) == references},
        table_guessed=not own,
    )


def _volumes(files: dict[str, str]) -> dict[str, str]:
    found: dict[str, tuple[str, str]] = {}
    for name, source in files.items():
        header = re.sub(r"\.img(\.gz)?$", ".hdr", name.lower())
        if (READABLE.search(name) or FOREIGN.search(name)) and not _NOT_MAPS.search(name):
            found.setdefault(re.sub(r"\.hdr\.gz$", ".hdr", header) if ".hdr" in header else name, (name, source))
    return dict(found.values())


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
        raise InputError(f"{source}: {cause}. Mend it, or write the cohort again with this version.") from error
    except ValueError as error:
        raise InputError(f"{source}: not JSON ({error}). Mend it, or write the cohort again.") from error


def choose_volumes(volumes: dict[str, str]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """The scans, and the masks, labels, warps and other images beside them, each with why it is left out."""
    roles = {name: names.role(name) for name in volumes}
    main = next((role for role in _MAIN_ROLES if role in roles.values()), None)
    reasons = {}
    for name, role in roles.items():
        if ".." in name.split("/") or name.startswith("/"):
            reasons[name] = "its name points outside the zip"
        elif role == "rate":
            reasons[name] = "SPM's jd_ is a rate of change, not a Jacobian: use its j_ or jac_ maps"
        elif role not in (main, None) and (main or None in roles.values()):
            reasons[name] = f"named as another kind of image than the {_MAIN_ROLES.get(main or '', 'scans')} beside it"
    return {name: source for name, source in volumes.items() if name not in reasons}, list(reasons.items())


def _oasis_vbm() -> Layout:
    from nilearn.datasets import fetch_oasis_vbm

    try:
        # nilearn prints its progress, which would spoil `tbm check --json`.
        with redirect_stdout(sys.stderr):
            fetched = fetch_oasis_vbm(n_subjects=403, verbose=int(sys.stderr.isatty()))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{OASIS_VBM}: the download failed ({error}). Try again with a connection, "
            "or set NILEARN_DATA to a folder that holds nilearn's oasis1 folder."
        ) from error
    root = Path(fetched.data_usage_agreement).parent
    notes = ["These are modulated grey-matter maps (tissue probability times the Jacobian), not Jacobian maps."]
    return Layout(
        root,
        {Path(path).relative_to(root).as_posix(): str(path) for path in fetched.gray_matter_maps},
        str(root / "oasis_cross-sectional.csv"),
        Description(scale="grey_matter", space="mni", notes=notes),
    )
