"""From settings to a run's folder and its cohort: simulated, read as given, or registered from T1 scans."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbm_helpers import paper
from tbm_helpers.errors import InputError, resumable
from tbm_helpers.reading import Reading
from tbm_helpers.run.folder import RunFolder, candidates, claim
from tbm_helpers.settings import Settings
from tbm_helpers.storage import locked, read_json, write_json
from tbm_helpers.store import Store

if TYPE_CHECKING:
    from tbm_helpers.data.loading import Inspection


def open_folder(settings: Settings) -> tuple[RunFolder, Inspection | None]:
    """Check the user's data, and only then make or reopen the run's folder."""
    if Path(settings.weights).is_absolute() and not Path(settings.weights).is_dir():
        raise InputError(f"{settings.weights}: there is no such folder. Set weights to a folder, `hub` or `none`.")
    if settings.data is None:
        _require_simulable(settings)
        return claim(settings, {"fingerprint": None, "simulated": True}), None
    from tbm_helpers.data.files.layouts import require_apart

    wanted = next(candidates(settings))
    for written in (wanted.folder, wanted.store(settings).folder):
        require_apart(written, settings.data)
    found = _inspect(settings.data, settings.labels, settings.reading, wanted.store(settings))
    fingerprint = found.fingerprint
    if Path(settings.template).is_absolute():
        fingerprint += _hash_template(Path(settings.template))
    return claim(settings, {"fingerprint": fingerprint, "kind": found.kind, "hashes": found.hashes}), found


def open_maps(settings: Settings, run: RunFolder, given: Inspection | None) -> Inspection:
    """The maps that the run learns from, made in its `maps` folder unless they were given."""
    if given and given.kind != "t1":
        return given
    folder, store = run.folder / "maps", run.store(settings)
    with locked(run.folder / ".maps.lock"), resumable("Every finished map is kept."):
        if given:
            from tbm_helpers.learning.training.pool import cluster
            from tbm_helpers.morphometry.registration.batch import make_maps

            how = {"orientation": settings.orientation, "notes": given.notes, "store": store}
            with cluster(settings):
                make_maps(given.scans, folder, settings.template, settings.seed, settings.jobs, **how)  # type: ignore[arg-type]
        elif not (folder / "participants.tsv").exists():
            simulate_maps(settings, folder)
    # Who is who has been settled, so these ids are taken whole.
    reading = Reading(**settings.model_dump(include={"visits", "groups", "twins", "measure"}), person_pattern=".+")
    return _inspect(folder, None, reading, store)


def simulate_maps(settings: Settings, folder: Path) -> None:
    """Groups in the shares of the paper's Table 2, or exactly those of its Table 1 when given that many people."""
    from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort

    _require_simulable(settings)
    counts = {name: group.subjects for name, group in paper.COHORTS["model1"].items()}
    people = counts if settings.subjects == sum(counts.values()) else settings.subjects
    simulate_cohort(folder, people, settings.seed, settings.voxel_mm, jobs=settings.jobs)


def _require_simulable(settings: Settings) -> None:
    if settings.measure == "tissue":
        raise InputError("A simulated cohort has no tissue-weighted maps. Give T1 scans, or leave out `measure`.")
    if settings.groups:
        raise InputError(
            "`-p groups` names the groups of your own data; simulated ones are CN, MCI and AD. Add --data."
        )


def _inspect(data: str | Path, labels: str | None, reading: Reading, store: Store) -> Inspection:
    """What is learnt of each file is stored, so that thirteen notebooks don't each read the whole cohort."""
    from tbm_helpers.data.loading import inspect_cohort

    path = store.place("surveys", str(data)).with_suffix(".json")
    memo: dict[str, Any] = read_json(path) if path.exists() else {}
    found = inspect_cohort(data, labels, reading, memo)
    found.require_sound()
    write_json(path, memo)
    return found


def _hash_template(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputError(
            f"{path}: can't read this template ({error.strerror}). Name a file, `mni` or `study`."
        ) from error
