"""From settings to a run's folder and its cohort: simulated, read as given, or registered from T1 scans."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from tbm_helpers import paper
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading
from tbm_helpers.run.folder import Run, candidates, claim
from tbm_helpers.settings import Settings
from tbm_helpers.storage import read_json, write_json

if TYPE_CHECKING:
    from tbm_helpers.data.loading import Inspection

# What is known of each input file, so that thirteen notebooks don't each read the whole cohort to check it.
MEMO = Path("cache/files.json")


def open_run(settings: Settings) -> tuple[Run, Inspection | None]:
    """Check the user's data, and only then make or reopen the run's folder."""
    if Path(settings.weights).is_absolute() and not Path(settings.weights).is_dir():
        raise InputError(f"{settings.weights}: there is no such folder. Set weights to a folder, `hub` or `none`.")
    if settings.data is None:
        return claim(settings, {"fingerprint": None, "simulated": True}), None
    memo = _recall(next(candidates(settings)))
    found = _inspect(settings.data, settings.labels, settings.reading, memo)
    fingerprint = found.fingerprint
    if Path(settings.template).is_absolute():
        fingerprint += _hash_template(Path(settings.template))
    run = claim(settings, {"fingerprint": fingerprint, "kind": found.kind, "hashes": found.hashes})
    _remember(run, memo)
    return run, found


def open_maps(settings: Settings, run: Run, given: Inspection | None) -> Inspection:
    """The maps that the run learns from, made in its `maps` folder unless they were given."""
    if given and given.kind != "t1":
        return given
    folder = run.folder / "maps"
    with FileLock(run.folder / ".maps.lock"):
        if given:
            from tbm_helpers.morphometry.registration.batch import make_maps

            make_maps(
                given.scans,
                folder,
                settings.template,
                settings.seed,
                settings.jobs,
                orientation=settings.orientation,
                notes=given.notes,
            )
        elif not (folder / "participants.tsv").exists():
            simulate_maps(settings, folder)
    memo = _recall(run)
    made = _inspect(folder, None, Reading(visits=settings.visits), memo)
    _remember(run, memo)
    return made


def simulate_maps(settings: Settings, folder: Path) -> None:
    """Groups in the shares of the paper's Table 2, or exactly those of its Table 1 when given that many people."""
    from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort

    counts = {name: group.subjects for name, group in paper.COHORTS["model1"].items()}
    people = counts if settings.subjects == sum(counts.values()) else settings.subjects
    simulate_cohort(folder, people, settings.seed, settings.voxel_mm, jobs=settings.jobs)


def _inspect(data: str | Path, labels: str | None, reading: Reading, memo: dict[str, Any]) -> Inspection:
    from tbm_helpers.data.loading import inspect_cohort

    found = inspect_cohort(data, labels, reading, memo)
    found.require_sound()
    return found


def _hash_template(path: Path) -> str:
    import hashlib

    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputError(
            f"{path}: can't read this template ({error.strerror}). Name a file, `mni` or `study`."
        ) from error


def _recall(run: Run) -> dict[str, Any]:
    return read_json(run.folder / MEMO) if (run.folder / MEMO).exists() else {}


def _remember(run: Run, memo: dict[str, Any]) -> None:
    write_json(run.folder / MEMO, _recall(run) | memo)
