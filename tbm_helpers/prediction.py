"""`tbm predict`: a finished run's models on new maps or T1 scans."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nibabel.orientations import apply_orientation

from tbm_helpers.data import checks
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.layouts import choose_volumes, find_layout, read_description
from tbm_helpers.data.files.scales import SCALES, fits, guess, to_log
from tbm_helpers.data.files.survey import Survey, describe
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.labels import names
from tbm_helpers.data.loading import read_map
from tbm_helpers.data.sources.conventions import study_id
from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.held_out import leanings
from tbm_helpers.learning.evaluation.outside import label_scans
from tbm_helpers.learning.linear.modalities import scan_features
from tbm_helpers.learning.linear.norms import KEY_REGIONS, covariates_of, norms_for
from tbm_helpers.learning.linear.recommended import FILE, NOTICE, RecommendedModel
from tbm_helpers.learning.training.classifier import Classifier
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.template import RECIPE, Template
from tbm_helpers.progress import progress
from tbm_helpers.reading import Reading
from tbm_helpers.run.folder import RunFolder
from tbm_helpers.run.networks import answer_of, load_networks, pictures_for
from tbm_helpers.storage import read_json
from tbm_helpers.views.plots.person import cut_planes, require_pages, write_pages

LEAST_COVERAGE = 0.9  # of what the training maps fill
RECOMMENDED = "recommended"


def predict_scans(
    run: str | Path,
    scans: Iterable[str | Path],
    reading: Reading | None = None,
    jobs: int | None = None,
    *,
    labels: str | Path | None = None,
    model: str = RECOMMENDED,
    pages: str | Path | None = None,
) -> pd.DataFrame:
    """A row per scan in these files, folders and zips. If the model can't take one of them, none is scored.

    `labels` adds each scan's person and diagnosis, for `score_outside`, and lets the z-scores allow for age, sex and
    head size. `model` may name one of the run's networks. `pages` is a new folder for a one-page PDF about each scan.
    """
    reading, folder = reading or Reading(), _model_folder(Path(run))
    predictor, simulated = RecommendedModel.load(folder), _sources(list(scans))
    networks = [] if model == RECOMMENDED else load_networks(folder.parents[1], model)
    people = label_scans(list(simulated), labels, reading, predictor.about["classes"])
    if pages:
        require_pages(Path(pages), predictor)

    def measure(volume: np.ndarray, more: Mapping[str, np.ndarray] | None = None) -> dict[str, Any]:
        row = predictor.describe(volume, more) | {"pictures": pictures_for(networks, volume)}
        return row | {"planes": pages and cut_planes(volume, predictor)}

    def from_file(source: str) -> dict[str, Any] | str | None:
        """A map's row, or what is wrong with the file, or None for a T1 scan. The file is read once."""
        try:
            header = read_header(source, reading.orientation)
            survey = describe(header, stored := read_stored(header))
        except InputError as error:
            return str(error)
        scale = _scale(source, survey, reading, predictor.about["scale"])
        if predictor.about["simulated"] and not (simulated[source] or survey.simulated):
            return (
                f"{source}: not marked as simulated, but {run} learnt from simulated data, which says nothing about a "
                "real brain. Train on real scans with `tbm run --data`."
            )
        if obstacle := _obstacle(survey, scale, predictor, folder, reading):
            return f"{source}: {obstacle}"
        if scale == "t1":
            return None
        return measure(to_log(real_values(apply_orientation(stored, header.to_ras), header), scale, survey.background))

    sources = progress(simulated, doing="Scoring", unit="scans")
    rows = dict(zip(simulated, Parallel(READERS, require="sharedmem")(map(delayed(from_file), sources)), strict=True))
    if problems := [row for row in rows.values() if isinstance(row, str)]:
        raise InputError("\n".join(problems))
    if t1 := [source for source, row in rows.items() if row is None]:
        rows |= _from_t1(t1, predictor, measure, folder, reading, jobs)
    table = _tabulate(rows, people, predictor, networks, model)
    if pages:
        write_pages(Path(pages), table, rows, predictor)
    return table


def _tabulate(
    rows: dict[str, Any], people: pd.DataFrame, predictor: RecommendedModel, networks: list[Classifier], model: str
) -> pd.DataFrame:
    about, records = predictor.about, []
    for (source, row), person, known in zip(
        rows.items(), people.to_dict("records"), covariates_of(people), strict=True
    ):
        record = {"scan": source} | {name: person[name] for name in ("participant_id", "diagnosis") if name in person}
        records.append(record)
        if "failed" in row:
            record |= {"failed": row["failed"], "notice": NOTICE}
            continue
        given = {name: value for name, value in row.items() if name.startswith("p_")} | about.get("shares", {})
        notice = row["notice"]
        if networks:
            given = answer_of(networks, row["pictures"])
            notice = " ".join([NOTICE, f"These are {model}'s answers, from {about['origin']}.", *about["notes"]])
        record |= given | {"answer": about["classes"][leanings(pd.DataFrame([given])).argmax()]}
        same_id = study_id(person.get("participant_id") or Path(source).name) in about.get("study_ids", ())
        record |= {"in_training": row["in_training"] or same_id, "unlike_training": row["unlike_training"]}
        row["norms"] = norms = norms_for(known, predictor.arrays)
        record |= {"failed": "", "notice": notice, "z_adjusted_for": ", ".join(norms.adjusted_for)}
        percent, z = 100 * (row["regions"] / norms.expected - 1), (row["regions"] - norms.expected) / norms.sd
        for region in sorted(about["regions"], key=lambda name: name not in KEY_REGIONS):
            record |= {f"{region}_percent": percent[region], f"{region}_z": z[region]}
    fullest = max(records, key=len)  # a failed scan's row would put its few columns first
    return pd.DataFrame(records, columns=list(fullest)).round(4)


def _model_folder(run: Path) -> Path:
    _ = RunFolder.holding(run).record
    for folder in (run / "models" / "recommended", run / "lab" / "models" / "recommended"):
        if (folder / FILE).exists():
            return folder
    raise InputError(f"{run}: it has no recommended model yet. Repeat the `tbm run` that made it, with `--only 10`.")


def _sources(paths: Sequence[str | Path]) -> dict[str, bool]:
    """Each volume, and whether its cohort's folder says that it is simulated."""
    found: dict[str, bool] = {}
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir() or path.suffix.lower() == ".zip":
            layout = find_layout(path)
            if not (volumes := choose_volumes(layout.volumes)[0]):
                raise InputError(f"{path}: no volumes in it. Give NIfTI, Analyze or MGZ files.")
            found |= dict.fromkeys(volumes.values(), layout.description.simulated)
        elif names.role(path.name) in ("tissue", "companion", "rate"):
            raise InputError(f"{path}: named as a mask, a warp or another kind of image. Give the map or the T1 scan.")
        else:
            described = path.with_name("cohort.json")
            found[str(path)] = described.is_file() and read_description(str(described)).simulated
    return found


def _scale(source: str, survey: Survey, reading: Reading, trained_on: str) -> str:
    if reading.scale != "auto":
        return reading.scale
    return guess(source, survey) or (trained_on if trained_on != "plain" or names.role(source) == "jacobian" else "")


def _obstacle(survey: Survey, scale: str, predictor: RecommendedModel, folder: Path, reading: Reading) -> str | None:
    trained_on = predictor.about["scale"]
    other_template = survey.template != predictor.about.get("template")
    registers = (described := folder / "template" / "template.json").exists()
    if registers and (scale == "t1" or other_template) and read_json(described)["recipe"] != RECIPE:
        return "this run's maps come from a version that registers differently. Train again on the run's T1 scans."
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
    if (scale == "grey_matter") != (trained_on == "grey_matter"):
        return f"it holds {SCALES[scale]}, while the run learnt from {SCALES[trained_on]}. Use a run on such maps."
    if scale != trained_on and reading.scale == "auto":
        return (
            f"on another scale: it seems to hold {SCALES[scale]}, and the run's maps hold {SCALES[trained_on]}. "
            f"If it was otherwise made as they were, `-p scale {scale}` converts it."
        )
    return None


def _from_t1(
    sources: list[str],
    predictor: RecommendedModel,
    measure: Callable[..., dict[str, Any]],
    folder: Path,
    reading: Reading,
    jobs: int | None,
) -> dict[str, dict[str, Any]]:
    scans = pd.DataFrame({"scan": [f"scan{n}" for n in range(1, len(sources) + 1)], "path": sources})
    rows = {}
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
                volume = np.asarray(read_map(maps.image(row.scan), Reading(scale="plain")).dataobj)
                more = scan_features(maps, row.scan, predictor.arrays["brain"], predictor.summariser)
            rows[source] = measure(volume, more) if row.passed else {"failed": row.reason}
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
        words.append(f"closest to {row.get('answer')}")
        if row.get("in_training") is True:
            words.append("this person was in the training data, so these are no test")
        if row.get("unlike_training"):
            words.append(f"unlike the training data in its {row['unlike_training']}, so don't trust these")
        name = "".join(c if c.isprintable() else "?" for c in Path(row["scan"]).name)
        lines.append(f"{name}: {'not scored: ' + row['failed'] if row['failed'] else ', '.join(words)}")
    return "\n".join([*lines, *table.notice[table.failed == ""].unique()])
