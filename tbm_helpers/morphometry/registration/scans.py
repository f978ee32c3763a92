"""The table of scans for files and folders named on a command line, with or without diagnoses."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.layouts import Layout, choose_volumes, find_layout
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.diagnoses import Diagnosis
from tbm_helpers.data.labels.matching import Findings, Match, match_folders, match_table
from tbm_helpers.data.labels.people import choose_scans, scan_table
from tbm_helpers.data.labels.rows import Row, read_labels
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading


def scans_from_paths(
    paths: Iterable[Source], labels: Source | None = None, reading: Reading | None = None
) -> pd.DataFrame:
    """`Cohort.scans` for every scan in these files, folders and zips, labelled or not.

    Diagnoses come from `labels`, or else from each folder's participants table or its folders named CN, MCI and AD.
    """
    reading = reading or Reading()
    layouts = _layouts([Path(path).expanduser().absolute() for path in paths])
    findings = Findings()
    matches: dict[str, Match] = {}
    for layout in layouts:
        table = labels or (None if layout.table_guessed else layout.table)
        found = match_folders(layout.volumes, reading, findings)
        if table:
            found = match_table(layout, read_labels(table, reading), reading, findings)
            choose_scans(found, "all", str(table), findings)  # for its checks; every scan gets a map
        known = {match.source: match for match in found}
        for name, source in layout.volumes.items():
            # Folders given one by one may be the people, each with a file of the same name.
            shared = sum(name in other.volumes for other in layouts) > 1
            person = names.person_in_name(f"{layout.root.name}/{name}" if shared else name)
            unlabelled = Match(name, source, Row(name, person, person, Diagnosis("")))
            matches.setdefault(os.path.abspath(source), known.get(source, unlabelled))
    if findings.problems:
        raise InputError("\n".join(findings.problems))
    return scan_table(list(matches.values()))


def _layouts(paths: list[Path]) -> list[Layout]:
    """One for each folder or zip, and one for all the single files."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder. Check the path.")
    single = [path for path in paths if path.is_file() and path.suffix.lower() != ".zip"]
    layouts = []
    for path in (path for path in paths if path not in single):
        found = find_layout(path)
        volumes = {name: source for name, source in found.volumes.items() if names.role(name) != "jacobian"}
        if not (volumes := choose_volumes(volumes)[0]):
            raise InputError(f"{path}: no T1 scans in it. Give NIfTI, Analyze or MGZ files; convert DICOM first.")
        layouts.append(Layout(found.root, volumes, found.table, table_guessed=found.table_guessed))
    if single:
        root = Path(os.path.commonpath([path.parent for path in single]))
        layouts.append(Layout(root, {path.relative_to(root).as_posix(): str(path) for path in single}))
    return layouts
