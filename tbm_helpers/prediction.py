"""`tbm predict`: a finished run's models on new maps or T1 scans."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nibabel.orientations import apply_orientation

from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.scales import to_log
from tbm_helpers.data.files.survey import describe
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.loading import read_map
from tbm_helpers.data.sources.conventions import study_id
from tbm_helpers.errors import InputError, printable
from tbm_helpers.learning.evaluation.held_out import leanings
from tbm_helpers.learning.evaluation.outside import label_scans
from tbm_helpers.learning.linear.modalities import scan_features
from tbm_helpers.learning.linear.norms import KEY_REGIONS, covariates_of, norms_for
from tbm_helpers.learning.linear.recommended import FILE, NOTICE, RecommendedModel
from tbm_helpers.learning.training.classifier import Classifier
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.template import Template
from tbm_helpers.progress import progress
from tbm_helpers.reading import Reading
from tbm_helpers.run.folder import RunFolder
from tbm_helpers.run.networks import answer_of, load_networks, pictures_for
from tbm_helpers.run.new_scans import find_scans, obstacle_to, scale_of
from tbm_helpers.views.plots.person import cut_planes, require_pages, write_pages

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
    predictor = RecommendedModel.load(folder)
    reading = reading.model_copy(update={"measure": "tissue" if predictor.about["scale"] == "tissue" else "jacobian"})
    shown, simulated = find_scans(scans, reading)
    networks = [] if model == RECOMMENDED else load_networks(Path(run), model)
    people = label_scans(list(shown.values()), labels, reading, predictor.about["classes"])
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
        scale = scale_of(source, survey, reading, predictor.about["scale"])
        if predictor.about["simulated"] and not (source in simulated or survey.simulated):
            return (
                f"{source}: not marked as simulated, but {run} learnt from simulated data, which says nothing about a "
                "real brain. Train on real scans with `tbm run --data`."
            )
        if obstacle := obstacle_to(survey, scale, predictor, folder, reading):
            return f"{source}: {obstacle}"
        if scale == "t1":
            return None
        return measure(to_log(real_values(apply_orientation(stored, header.to_ras), header), scale, survey.background))

    sources = progress(shown, doing="Scoring", unit="scans")
    rows = dict(zip(shown, Parallel(READERS, require="sharedmem")(map(delayed(from_file), sources)), strict=True))
    if problems := [row for row in rows.values() if isinstance(row, str)]:
        raise InputError("\n".join(problems))
    if t1 := [source for source, row in rows.items() if row is None]:
        rows |= _from_t1(t1, predictor, measure, folder, reading, jobs)
    rows = {shown[source]: row for source, row in rows.items()}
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
            notice = " ".join([NOTICE, f"These are {model}'s predictions, from {about['origin']}.", *about["notes"]])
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


def _from_t1(
    sources: list[str],
    predictor: RecommendedModel,
    measure: Callable[..., dict[str, Any]],
    folder: Path,
    reading: Reading,
    jobs: int | None,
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
            words.append("this person was in the training data, so this is not an independent test")
        if row.get("unlike_training"):
            words.append(f"unlike the training data in its {row['unlike_training']}, so the prediction is unreliable")
        name = Path(row["scan"]).name
        lines.append(f"{name}: {'not scored: ' + row['failed'] if row['failed'] else ', '.join(words)}")
    return printable([*lines, *table.notice[table.failed == ""].unique()])
