"""From whatever the user has to a checked cohort."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd
from nibabel import Nifti1Image
from nibabel.orientations import apply_orientation

from tbm_helpers.data import checks
from tbm_helpers.data.account import account_of_columns, account_of_files
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.layouts import DEFAULTS, Layout, choose_volumes, find_layout
from tbm_helpers.data.files.scales import decide_scale, to_log
from tbm_helpers.data.files.survey import Memo, Survey, describe, survey_files
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.grid import Grid
from tbm_helpers.data.inspection import Inspection, count_groups
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.choosing import choose_scans
from tbm_helpers.data.labels.diagnoses import describe_codes
from tbm_helpers.data.labels.matching import Findings, Match, diagnosis_folders, match_folders, match_table
from tbm_helpers.data.labels.people import SCAN_COLUMNS, hidden_visits, scan_table
from tbm_helpers.data.labels.rows import Labels, read_labels
from tbm_helpers.data.likeness import one_brain_two_ids
from tbm_helpers.data.sources.conventions import ALIGNED, study_of
from tbm_helpers.data.sources.objects import layout_of_objects
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading
from tbm_helpers.storage import digest

type Data = Source | pd.DataFrame | Sequence[Any]
UNORIENTED_NOTE = (
    "The headers give no orientation, so Analyze's convention (LAS) is assumed and left and right are unverified."
)
_FOLDED_SHARE = 0.001


def load_cohort(data: Data, labels: Data | None = None, reading: Reading = DEFAULTS) -> Cohort:
    """The cohort in a folder, a zip, a table of paths, "oasis-vbm", a DataFrame, or a list of paths or images.

    Any problem raises `InputError`.
    """
    return inspect_cohort(data, labels, reading).cohort()


def read_map(source: Source, reading: Reading = DEFAULTS) -> Nifti1Image:
    """One map alone, with the values that `Cohort.read` would give it."""
    header = read_header(source, reading.orientation)
    stored = read_stored(header)
    survey = describe(header, stored)
    scale, problems = decide_scale({str(source): survey}, reading.scale)
    if scale is None:
        raise InputError(problems[0])
    if scale == "t1":
        raise InputError(f"{source}: a T1 scan, not a Jacobian map. Make its map with `tbm jacobian`.")
    values = real_values(apply_orientation(stored, header.to_ras), header)
    return checks.surveyed_grid(survey).image(to_log(values, scale, survey.background))


def inspect_cohort(data: Data, labels: Any = None, reading: Reading = DEFAULTS, memo: Memo | None = None) -> Inspection:
    """Check everything at once. Bad files and labels become `problems`; only a `data` that can't be opened raises.

    `memo` is filled in place with what was learnt of each file, and spares reading an unchanged file again.
    """
    if isinstance(data, str | Path):
        name, layout = str(data), find_layout(data, labels, reading)
    else:
        name, layout = "The cohort", layout_of_objects(data, labels)
    reading = reading.model_copy(update={"min_age": max(reading.min_age, layout.min_age)})
    findings, memo = Findings(excluded=list(layout.left_out)), {} if memo is None else memo
    try:
        table, matches = _label(layout, reading, findings)
        files, labelled = [match.source for match in matches], True
    except InputError as error:
        findings.problems.append(str(error))
        table, matches, labelled = None, [], False
        files = list(choose_volumes(layout.volumes)[0].values())

    surveys, unreadable = survey_files(files, reading.orientation, memo)
    findings.problems += unreadable
    scans, where = _without_copies(matches, surveys, reading, findings), table.source if table else name
    if labelled and all(match.row.diagnosis.group for match in matches):
        findings.problems += checks.small_groups(count_groups(scans), where, reading.group_names)
    scale = _scale(layout, reading, surveys, findings)
    grid = _grid(layout, reading, surveys, findings) if scale not in ("t1", None) else None
    _compare_brains(scans, surveys, reading, scale, findings)
    findings.problems += [] if reading.person_pattern else hidden_visits(scans, where)
    references = layout.references | (
        {"template": str(Path(reading.anatomy).expanduser().absolute())} if reading.anatomy else {}
    )
    reference_surveys = _check_references(references, grid, reading, memo, findings)

    notes = [*layout.description.notes, *(match.row.diagnosis.note for match in matches), *findings.notes]
    notes += [UNORIENTED_NOTE for survey in surveys.values() if not survey.oriented]
    notes = list(dict.fromkeys(filter(None, notes + checks.age_gap(scans.drop_duplicates("participant_id")))))
    voxels = [_content(surveys[source]) for source in scans.path if source in surveys]
    described = (
        scale,
        grid and grid.space,
        layout.description.simulated,
        notes,
        reference_surveys,
        *reading.group_names,
    )
    excluded = pd.DataFrame(findings.excluded, columns=["item", "reason"])
    found = len({*layout.volumes, *(match.name for match in matches)}) + len(layout.left_out)
    account = account_of_files(found, len(scans), excluded) + account_of_columns(table, scans) + findings.decisions
    return Inspection(
        data=name,
        labels=table.source if table else None,
        scans=scans,
        excluded=excluded,
        problems=tuple(findings.problems),
        warnings=tuple(findings.warnings + _unusual_maps(scans, surveys, scale)),
        notes=tuple(notes),
        account=tuple(account),
        files_found=found,
        columns=table.columns if table else {},
        scale=scale,
        grid=grid,
        orientation=reading.orientation,
        simulated=layout.description.simulated,
        origin=_origin(layout, scans, scale),
        fingerprint=digest(scans[SCAN_COLUMNS[:-1]].to_numpy().tolist(), voxels, described),
        surveys=surveys,
        references=references,
    )


def _label(layout: Layout, reading: Reading, findings: Findings) -> tuple[Labels | None, list[Match]]:
    """The table that was used, if any, and the scans that count."""
    volumes, companions = choose_volumes(layout.volumes)
    in_folders = bool(diagnosis_folders(volumes, reading))
    table = None if in_folders and layout.table_guessed else layout.table
    labels = None if table is None else read_labels(table, reading)
    if not volumes and not (labels and any(row.path for row in labels.rows)):
        others = companions + layout.left_out
        cause = f"no usable volume ({others[0][0]}: {others[0][1]})" if others else "no volumes in it"
        raise InputError(
            f"{layout.root}: {cause}. It should hold .nii, .nii.gz, .hdr with .img or .mgz files, or a T1 scan's "
            "DICOM; a table of scans needs a `path` column."
        )
    if labels:
        findings.warnings += labels.warnings
        findings.decisions += labels.decisions
        matches = match_table(layout, labels, reading, findings)
    elif in_folders:
        findings.excluded += companions
        matches = match_folders(layout, volumes, reading, findings)
    else:
        raise InputError(
            f"{layout.root}: no diagnoses. Give a table with --labels, put a participants.tsv (participant_id, "
            "diagnosis) beside the maps, or sort them into folders named CN, MCI and AD, or as `-p groups` names them."
        )
    chosen = choose_scans(matches, reading, labels.source if labels else str(layout.root), findings)
    if any(re.search(ALIGNED, match.name) and names.role(match.name) == "t1" for match in chosen):
        findings.warnings.append(
            "The T1 scans are already aligned to a template, so their volumes are not the heads' own."
        )
    decisions, warnings = describe_codes(match.row.diagnosis for match in chosen)
    findings.decisions += decisions
    findings.warnings += warnings
    return labels, chosen


def _without_copies(
    matches: list[Match], surveys: Mapping[str, Survey], reading: Reading, findings: Findings
) -> pd.DataFrame:
    scans = scan_table(matches, reading.group_names)
    problems, repeats = checks.identical_volumes(scans, surveys)
    findings.problems += problems
    findings.excluded += [(m.name, "a copy of another of this person's scans") for m in matches if m.source in repeats]
    return scans[~scans.path.isin(repeats)].reset_index(drop=True)


def _scale(layout: Layout, reading: Reading, surveys: Mapping[str, Survey], findings: Findings) -> str | None:
    scale, misfits = decide_scale(surveys, layout.description.scale if reading.scale == "auto" else reading.scale)
    findings.problems += misfits
    if scale == "t1":
        findings.problems += checks.label_images(surveys)
    elif reading.measure == "tissue" and not all(names.stem(source).endswith("_tissue") for source in surveys):
        findings.problems.append(f"{layout.root}: `-p measure tissue` needs T1 scans, or `tbm jacobian`'s folder.")
    return scale


def _compare_brains(
    scans: pd.DataFrame, surveys: Mapping[str, Survey], reading: Reading, scale: str | None, findings: Findings
) -> None:
    """Compare the scans that have the usual shape. Exact copies have a message of their own."""
    readable = [scan for scan in scans[["path", "participant_id"]].itertuples() if scan.path in surveys]
    usual = mode([tuple(surveys[scan.path].shape) for scan in readable] or [()])
    distinct = {surveys[scan.path].hash: scan for scan in readable if tuple(surveys[scan.path].shape) == usual}
    sketches = {scan.path: surveys[scan.path].sketch for scan in distinct.values()}
    people = [scan.participant_id for scan in distinct.values()]
    problems, decisions, notes = one_brain_two_ids(sketches, people, reading.twins, registered=scale != "t1")
    later = ["The brains of different ids are compared after registration, to find duplicates."]
    findings.problems += problems
    findings.decisions += later if scale == "t1" else decisions
    findings.notes += notes


def _grid(layout: Layout, reading: Reading, surveys: Mapping[str, Survey], findings: Findings) -> Grid:
    grid, problems = checks.shared_grid(surveys)
    findings.problems += checks.mixed_orientation(surveys) or problems or checks.mixed_templates(surveys)
    space = layout.description.space if reading.space == "auto" else reading.space
    return replace(grid, space=checks.infer_space(grid, surveys) if space == "auto" else space)


def _check_references(
    references: Mapping[str, str], grid: Grid | None, reading: Reading, memo: Memo, findings: Findings
) -> dict[str, str]:
    """Verify the images that shape the results, and return a digest of each."""
    used = {name: references[name] for name in ("template", "mask", "atlas") if name in references}
    surveys, problems = survey_files(list(used.values()), reading.orientation, memo)
    findings.problems += problems
    if (
        grid
        and (survey := surveys.get(used.get("template", "")))
        and not checks.overlaps(checks.surveyed_grid(survey), grid)
    ):
        findings.problems.append(
            f"{used['template']}: it lies elsewhere than the maps. Give the template they were made on."
        )
    return {name: _content(surveys[source]) for name, source in used.items() if source in surveys}


def _content(survey: Survey) -> str:
    return digest(survey.hash, survey.axes, [round(number, 3) + 0.0 for row in survey.affine for number in row])


def _unusual_maps(scans: pd.DataFrame, surveys: Mapping[str, Survey], scale: str | None) -> list[str]:
    statistics = checks.map_statistics(scans, surveys, scale)
    warnings = [
        f"{row.scan} is an outlier among the maps in its {row.outlying}. Its registration may have failed."
        for row in statistics[statistics.outlying != ""].itertuples()
    ]
    return warnings + [
        f"{source}: {survey.negative:.1%} of the brain is folded (J below 0), and is read as J = 0.01."
        for source, survey in surveys.items()
        if scale in ("plain", "x100", "x1000") and survey.negative > _FOLDED_SHARE
    ]


def _origin(layout: Layout, scans: pd.DataFrame, scale: str | None) -> str:
    """A folder's name could be somebody's id, so the study is told from the form of the ids."""
    if layout.description.simulated:
        return "simulated data"
    studies = set(map(study_of, scans.participant_id))
    study = (studies.pop() if len(studies) == 1 else None) or "user-supplied"
    unusual = {"grey_matter": ": modulated grey matter, not Jacobians", "tissue": ": tissue-weighted maps"}
    return f"{study} data" + unusual.get(scale or "", "")
