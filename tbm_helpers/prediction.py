"""`tbm predict`: a finished run's recommended model on new maps or T1 scans."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from tbm_helpers.data import checks
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.files.layouts import ARCHIVE, choose_volumes, find_layout, read_description, tissue_map
from tbm_helpers.data.files.scales import AMOUNTS, SCALES, fits, guess
from tbm_helpers.data.files.survey import Survey, survey_files
from tbm_helpers.data.labels import names
from tbm_helpers.data.loading import read_map
from tbm_helpers.errors import InputError
from tbm_helpers.learning.linear.modalities import scan_features
from tbm_helpers.learning.linear.recommended import FILE, NOTICE, RecommendedModel
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.template import Template, require_current
from tbm_helpers.reading import Reading
from tbm_helpers.run.folder import RunFolder

LEAST_COVERAGE = 0.9  # of what the training maps fill
KEY_REGIONS = ("hippocampus", "lateral_ventricle")


def predict_scans(
    run: str | Path, scans: Sequence[str | Path], reading: Reading | None = None, jobs: int | None = None
) -> pd.DataFrame:
    """A row per scan in these files, folders and archives. If the model can't take one of them, none is scored."""
    reading, folder = reading or Reading(), _model_folder(Path(run))
    predictor = RecommendedModel.load(folder)
    trained_on = predictor.about["scale"]
    reading = reading.model_copy(update={"measure": "tissue" if trained_on == "tissue" else "jacobian"})
    shown, simulated = _sources(scans, reading)
    surveys, problems = survey_files(list(shown), reading.orientation, {})
    scales = {source: _scale(source, survey, reading, trained_on) for source, survey in surveys.items()}
    for source, survey in surveys.items():
        if predictor.about["simulated"] and not (source in simulated or survey.simulated):
            problems.append(
                f"{source}: not marked as simulated, but {run} learnt from simulated data, which says nothing about a "
                "real brain. Train on real scans with `tbm run --data`."
            )
        elif obstacle := _obstacle(survey, scales[source], predictor, folder, reading):
            problems.append(f"{source}: {obstacle}")
    if problems:
        raise InputError("\n".join(problems))

    def from_map(source: str) -> dict[str, Any]:
        stated = reading.model_copy(update={"scale": scales[source]})
        return predictor.describe(np.asarray(read_map(source, stated).dataobj))

    t1, maps = ([source for source in scales if (scales[source] == "t1") == wanted] for wanted in (True, False))
    rows = dict(zip(maps, Parallel(READERS, require="sharedmem")(map(delayed(from_map), maps)), strict=True))
    rows |= _from_t1(t1, predictor, folder, reading, jobs) if t1 else {}
    table = pd.DataFrame({"scan": shown[source], "notice": NOTICE, "failed": ""} | rows[source] for source in scales)
    first = [name for name in table if name.startswith(("scan", "p_", "in_training", "unlike_", "failed", "notice"))]
    first.sort(key=lambda name: name in ("failed", "notice"))
    first += [name for name in table if name.startswith(KEY_REGIONS)]
    return table[[*first, *table.columns.drop(first)]].round(4)


def _model_folder(run: Path) -> Path:
    _ = RunFolder.holding(run).record
    for folder in (run / "models" / "recommended", run / "lab" / "models" / "recommended"):
        if (folder / FILE).exists():
            return folder
    raise InputError(f"{run}: it has no recommended model yet. Repeat the `tbm run` that made it, with `--only 10`.")


def _sources(paths: Sequence[str | Path], reading: Reading) -> tuple[dict[str, str], set[str]]:
    """Each volume with the name that the user knows it by, and those that their cohort's folder calls simulated."""
    shown: dict[str, str] = {}
    simulated: set[str] = set()
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir() or ARCHIVE.search(path.name):
            layout = find_layout(path, None, reading)
            if not (volumes := choose_volumes(layout.volumes)[0]):
                raise InputError(f"{path}: no volumes in it. Give NIfTI, Analyze, MGZ or DICOM files.")
            shown |= {source: str(layout.root / name) for name, source in volumes.items()}
            simulated |= {*volumes.values()} if layout.description.simulated else set()
        elif (role := names.role(path.name)) in ("tissue", "contrast", "companion", "rate"):
            raise InputError(f"{path}: named as a mask, a warp or another kind of image. Give the map or the T1 scan.")
        else:
            source = tissue_map(str(path)) if (reading.measure, role) == ("tissue", "jacobian") else str(path)
            shown[source], described = str(path), path.with_name("cohort.json")
            simulated |= {source} if described.is_file() and read_description(str(described)).simulated else set()
    return shown, simulated


def _scale(source: str, survey: Survey, reading: Reading, trained_on: str) -> str:
    if reading.scale != "auto":
        return reading.scale
    return guess(source, survey) or (trained_on if trained_on != "plain" or names.role(source) == "jacobian" else "")


def _obstacle(survey: Survey, scale: str, predictor: RecommendedModel, folder: Path, reading: Reading) -> str | None:
    trained_on = predictor.about["scale"]
    other_template = survey.template != predictor.about.get("template")
    registers = (described := folder / "template" / "template.json").exists()
    if registers and (scale == "t1" or other_template):
        require_current(described.parent)
    if scale == "t1":
        if registers:
            return None
        return (
            "a T1 scan, but this run learnt from maps that were made elsewhere, and ours would not match them. "
            "Make its map as those were made, or train on T1 scans."
        )
    if not checks.same_grid(grid := checks.surveyed_grid(survey), predictor.grid):
        return (
            f"on another grid ({checks.describe_grid(grid)}) or in another place than the run's maps "
            f"({checks.describe_grid(predictor.grid)}). Make it on the run's template."
        )
    if other_template:
        own = f"Give its T1 scan, or its map from `tbm jacobian --template {described.with_name('template.nii.gz')}`."
        return "not marked with the same template as the run's maps. " + (own if registers else "Make it as they were.")
    if not scale or not survey.coverage or not fits(survey, scale):
        return f"its values don't look like the run's {SCALES[trained_on]}. Check the file, or give its `-p scale`."
    if survey.coverage < LEAST_COVERAGE * predictor.about["coverage"]:
        share = survey.coverage / predictor.about["coverage"]
        return f"it fills only {share:.0%} of the space that the run's maps do. Give a map of the whole of it."
    if scale != trained_on and {scale, trained_on} & {*AMOUNTS}:
        return f"it holds {SCALES[scale]}, while the run learnt from {SCALES[trained_on]}. Use a run on such maps."
    if scale != trained_on and reading.scale == "auto":
        return (
            f"on another scale: it seems to hold {SCALES[scale]}, and the run's maps hold {SCALES[trained_on]}. "
            f"If it was otherwise made as they were, `-p scale {scale}` converts it."
        )
    return None


def _from_t1(
    sources: list[str], predictor: RecommendedModel, folder: Path, reading: Reading, jobs: int | None
) -> dict[str, dict[str, Any]]:
    scans = pd.DataFrame({"scan": [f"scan{n}" for n in range(1, len(sources) + 1)], "path": sources})
    rows, as_trained = {}, Reading(scale=predictor.about["scale"])
    with tempfile.TemporaryDirectory() as scratch:
        maps = MapFolder(Path(scratch))
        try:
            template = Template.load(folder / "template")
            qc = make_maps(
                scans.assign(participant_id=scans.scan), maps.root, template, jobs=jobs, orientation=reading.orientation
            )
        except InputError as error:
            if not (maps.root / "qc.csv").exists():
                raise
            reasons = zip(sources, maps.table("qc").reason, strict=True)
            raise InputError("\n".join(f"{source}: {reason}" for source, reason in reasons)) from error
        for source, row in zip(sources, qc.itertuples(), strict=True):
            if row.passed:
                volume = np.asarray(read_map(maps.image(row.scan, reading.measure), as_trained).dataobj)
                more = scan_features(maps, row.scan, predictor.arrays["brain"], predictor.summariser)
            rows[source] = predictor.describe(volume, more) if row.passed else {"failed": row.reason}
    return rows


def require_replaceable(out: Path) -> None:
    """Only an earlier table of predictions may be written over."""
    if out.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"{out}: the predictions are a table. End its name in .csv or .tsv.")
    if out.exists() and not (out.is_file() and NOTICE.encode() in out.read_bytes()):
        raise InputError(f"{out} exists, and holds something other than predictions. Choose another --out.")


def summary(table: pd.DataFrame) -> str:
    lines = []
    for row in table.to_dict("records"):
        words = [f"{name[2:]} {value:.0%}" for name, value in row.items() if name.startswith("p_")]
        if row["in_training"] is True:
            words.append("this person was in the training data, so these are no test")
        if row["unlike_training"]:
            words.append(f"unlike the training data in its {row['unlike_training']}, so don't trust these")
        name = "".join(c if c.isprintable() else "?" for c in Path(row["scan"]).name)
        lines.append(f"{name}: {'not scored: ' + row['failed'] if row['failed'] else ', '.join(words)}")
    return "\n".join([*lines, *table.notice[table.failed == ""].unique()])
