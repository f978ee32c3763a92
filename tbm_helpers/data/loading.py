"""From whatever the user has to a checked cohort."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd
from nibabel import Nifti1Image
from nibabel.orientations import apply_orientation

from tbm_helpers.data import checks
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.layouts import Layout, choose_volumes, find_layout
from tbm_helpers.data.files.scales import decide_scale, to_log
from tbm_helpers.data.files.survey import Memo, Survey, describe, survey_files
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.grid import Grid
from tbm_helpers.data.inspection import Inspection, count_groups
from tbm_helpers.data.labels.matching import Findings, Match, diagnosis_folders, match_folders, match_table
from tbm_helpers.data.labels.people import choose_scans, scan_table
from tbm_helpers.data.labels.rows import read_labels
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading
from tbm_helpers.storage import digest

DEFAULTS = Reading()
UNORIENTED_NOTE = (
    "The headers give no orientation, so Analyze's convention (LAS) is assumed and left and right are unverified."
)
_FOLDED_SHARE = 0.001


def load_cohort(data: Source, labels: Source | None = None, reading: Reading = DEFAULTS) -> Cohort:
    """The cohort in a folder, a zip, a table of paths or "oasis-vbm". Any problem raises `InputError`."""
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


def inspect_cohort(
    data: Source, labels: Source | None = None, reading: Reading = DEFAULTS, memo: Memo | None = None
) -> Inspection:
    """Check everything at once. Bad files and labels become `problems`; only a `data` that can't be opened raises.

    `memo` is filled in place with what was learnt of each file, and spares reading an unchanged file again.
    """
    layout, findings, memo = find_layout(data, labels), Findings(), {} if memo is None else memo
    try:
        table, matches = _label(layout, reading, findings)
        files, labelled = [match.source for match in matches], True
    except InputError as error:
        findings.problems.append(str(error))
        table, matches, labelled = layout.table, [], False
        files = list(choose_volumes(layout.volumes)[0].values())
    surveys, unreadable = survey_files(files, reading.orientation, memo)
    findings.problems += unreadable
    scans = _without_copies(matches, surveys, findings)
    if labelled and all(match.row.diagnosis.group for match in matches):
        findings.problems += checks.small_groups(count_groups(scans), table or str(data))
    scale, misfits = decide_scale(surveys, layout.description.scale if reading.scale == "auto" else reading.scale)
    findings.problems += misfits
    grid = _grid(layout, reading, surveys, findings) if scale not in ("t1", None) else None
    references = layout.references | (
        {"template": str(Path(reading.anatomy).expanduser().absolute())} if reading.anatomy else {}
    )
    reference_surveys = _check_references(references, grid, reading, memo, findings)
    notes = [*layout.description.notes, *(match.row.diagnosis.note for match in matches)]
    notes += [UNORIENTED_NOTE for survey in surveys.values() if not survey.oriented]
    notes = list(dict.fromkeys(filter(None, notes + checks.age_gap(scans.drop_duplicates("participant_id")))))
    voxels = [_content(surveys[source]) for source in scans.path if source in surveys]
    described = (scale, grid and grid.space, layout.description.simulated, notes, reference_surveys)
    return Inspection(
        data=str(data),
        labels=table,
        scans=scans,
        excluded=pd.DataFrame(findings.excluded, columns=["item", "reason"]),
        statistics=_statistics(scans, surveys, scale, findings),
        problems=tuple(findings.problems),
        warnings=tuple(findings.warnings),
        notes=tuple(notes),
        scale=scale,
        grid=grid,
        orientation=reading.orientation,
        simulated=layout.description.simulated,
        origin=_origin(layout, scans, scale),
        fingerprint=digest(scans.drop(columns="path").to_numpy().tolist(), voxels, described),
        surveys=surveys,
        references=references,
    )


def _label(layout: Layout, reading: Reading, findings: Findings) -> tuple[str | None, list[Match]]:
    """The table that was used, if any, and the scans that count."""
    volumes, companions = choose_volumes(layout.volumes)
    in_folders = bool(diagnosis_folders(volumes, reading))
    table = None if in_folders and layout.table_guessed else layout.table
    labels = read_labels(table, reading) if table else None
    if not volumes and not (labels and any(row.path for row in labels.rows)):
        cause = f"no usable volume ({companions[0][0]}: {companions[0][1]})" if companions else "no volumes in it"
        raise InputError(
            f"{layout.root}: {cause}. It should hold .nii, .nii.gz, .hdr with .img or .mgz files; "
            "DICOM must be converted first."
        )
    if labels:
        findings.warnings += labels.warnings
        matches = match_table(layout, labels, reading, findings)
    elif in_folders:
        findings.excluded += companions
        matches = match_folders(volumes, reading, findings)
    else:
        raise InputError(
            f"{layout.root}: no diagnoses. Give a table with --labels, put a participants.tsv (participant_id, "
            "diagnosis) beside the maps, or sort them into folders named CN, MCI and AD."
        )
    return table, choose_scans(matches, reading.visits, table or str(layout.root), findings)


def _without_copies(matches: list[Match], surveys: Mapping[str, Survey], findings: Findings) -> pd.DataFrame:
    scans = scan_table(matches)
    problems, repeats = checks.identical_volumes(scans, surveys)
    findings.problems += problems
    findings.excluded += [(m.name, "a copy of another of this person's scans") for m in matches if m.source in repeats]
    return scans[~scans.path.isin(repeats)].reset_index(drop=True)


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


def _statistics(
    scans: pd.DataFrame, surveys: Mapping[str, Survey], scale: str | None, findings: Findings
) -> pd.DataFrame:
    if scale is None or scale == "t1" or not scans.path.isin(list(surveys)).any():
        return pd.DataFrame(columns=["scan", "diagnosis", "median", "spread", "coverage", "outlying"])
    statistics = checks.map_statistics(scans, surveys, scale)
    findings.warnings += [
        f"{row.scan} stands apart from the other maps in its {row.outlying}. Its registration may have failed."
        for row in statistics[statistics.outlying != ""].itertuples()
    ]
    if scale in ("plain", "x100", "x1000"):
        findings.warnings += [
            f"{source}: {survey.negative:.1%} of the brain is folded (J below 0), and is read as J = 0.01."
            for source, survey in surveys.items()
            if survey.negative > _FOLDED_SHARE
        ]
    return statistics


def _origin(layout: Layout, scans: pd.DataFrame, scale: str | None) -> str:
    """A folder's name could be somebody's id, so the study is told from the form of the ids."""
    if layout.description.simulated:
        return "simulated data"
    studies = {"ADNI": r"\d{3}_S_\d+", "OASIS-1": r"OAS1_\d+", "OASIS-2": r"OAS2_\d+"}
    ids = scans.participant_id.astype(str)
    study = next((name for name, form in studies.items() if len(ids) and ids.str.fullmatch(form).all()), "your")
    return f"{study} data" + (": modulated grey matter, not Jacobians" if scale == "grey_matter" else "")
