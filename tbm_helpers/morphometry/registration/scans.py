"""The table of scans for files and folders named on a command line, with or without diagnoses."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tbm_helpers.data.account import account_of_files
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.layouts import ARCHIVE, DEFAULTS, Layout, choose_volumes, find_layout, with_labels
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.choosing import best_versions, by_person, conflicts, unknown_codes
from tbm_helpers.data.labels.diagnoses import Diagnosis
from tbm_helpers.data.labels.matching import Findings, Match, match_folders, match_names, match_table
from tbm_helpers.data.labels.people import scan_table
from tbm_helpers.data.labels.rows import read_labels
from tbm_helpers.data.sources.conventions import study_id
from tbm_helpers.data.sources.objects import layout_of_files
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading


def scans_from_paths(
    paths: Iterable[Source], labels: Source | None = None, reading: Reading = DEFAULTS
) -> pd.DataFrame:
    """`Cohort.scans` for every scan in these files, folders and archives, labelled or not.

    Diagnoses come from `labels`, or else from each folder's participants table or its folders named CN, MCI and AD.
    The table's `attrs["account"]` says what was left out.
    """
    layouts = [
        with_labels(layout, labels) for layout in _layouts([Path(p).expanduser().absolute() for p in paths], reading)
    ]
    # Folders given one by one may be the people, each with a file of the same name.
    repeats = Counter(name for layout in layouts for name in layout.volumes)
    findings, lesser = Findings(), Findings()
    matches: dict[str, Match] = {}
    for layout in layouts:
        labelled = match_folders(layout, layout.volumes, reading, findings)
        if layout.table is not None and not layout.table_guessed:
            table = read_labels(layout.table, reading)
            labelled = match_table(layout, table, reading, findings)
            findings.problems += conflicts(labelled, table.source) + unknown_codes(labelled, table.source)
        known = {match.source: match for match in labelled}
        alike = {name for name in layout.volumes if repeats[name] > 1 or (name in layout.patients and layouts[1:])}
        telling = {name: f"{layout.root.name}/" * (name in alike) + name for name in layout.volumes}
        found = [known.get(match.source, match) for match in match_names(layout, telling, Diagnosis(""), reading)]
        # Every scan gets a map, but a study's versions of one scan are one scan.
        for own in by_person(found):
            for match in best_versions(own, reading, lesser) if study_id(own[0].name) or reading.prefer else own:
                matches.setdefault(os.path.abspath(match.source), match)
    if findings.problems:
        raise InputError("\n".join(findings.problems))
    scans = scan_table(list(matches.values()), reading.group_names)
    left_out = [entry for layout in layouts for entry in layout.left_out] + lesser.excluded
    excluded = pd.DataFrame(left_out, columns=["item", "reason"])
    scans.attrs["account"] = account_of_files(len(scans) + len(left_out), len(scans), excluded)
    return scans


def _layouts(paths: list[Path], reading: Reading) -> list[Layout]:
    """One for each folder or archive, and one for all the single files."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder. Check the path.")
    single = [path for path in paths if path.is_file() and not ARCHIVE.search(path.name)]
    layouts = []
    for path in (path for path in paths if path not in single):
        found = find_layout(path, None, reading)
        scans = {name: source for name, source in found.volumes.items() if names.role(name) != "jacobian"}
        volumes, others = choose_volumes(scans)
        if not volumes:
            example = "".join(f" ({name}: {reason})" for name, reason in (others + found.left_out)[:1])
            raise InputError(f"{path}: no T1 scans in it{example}. Give NIfTI, Analyze, MGZ or DICOM files.")
        layouts.append(replace(found, volumes=volumes, left_out=found.left_out + others))
    return layouts + ([layout_of_files(single)] if single else [])
