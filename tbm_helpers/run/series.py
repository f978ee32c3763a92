"""Running the numbered notebooks in order, into a run's folder."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tbm_helpers.errors import InputError
from tbm_helpers.learning.training.devices import choose_devices, cluster, count_gpus_apart, describe
from tbm_helpers.run.execution import execute
from tbm_helpers.run.folder import Run, project_folder
from tbm_helpers.run.maps import open_maps, open_run
from tbm_helpers.settings import resolve
from tbm_helpers.storage import atomic, code_digest, digest

PACKAGE = Path(__file__).parents[1]
PATTERN = "[0-9][0-9]_*.ipynb"
REPORT = "12_report"


def shipped_notebooks() -> list[Path]:
    """The series inside an installed wheel, or beside the package in a checkout."""
    return sorted((PACKAGE / "notebooks").glob(PATTERN) or ()) or sorted((PACKAGE.parent / "notebooks").glob(PATTERN))


def series(only: str | None = None) -> list[Path]:
    """The project's own copy of the notebooks, which the user may have edited, or else the shipped ones."""
    own = project_folder() / "notebooks"
    notebooks = sorted(own.glob(PATTERN)) if (own / "00_start_here.ipynb").exists() else shipped_notebooks()
    if only is None:
        return notebooks
    wanted = {number.strip().zfill(2) for number in only.split(",")}
    numbers = [notebook.name[:2] for notebook in notebooks]
    if unknown := sorted(wanted - set(numbers)):
        raise InputError(f"--only {only}: there is no notebook {', '.join(unknown)}. Choose from {','.join(numbers)}.")
    return [notebook for notebook in notebooks if notebook.name[:2] in wanted]


def copy_series(folder: Path) -> list[Path]:
    """`tbm init`: give a folder its own notebooks."""
    copies = {folder / "notebooks" / notebook.name: notebook for notebook in shipped_notebooks()}
    for copy, notebook in copies.items():
        if copy.exists() and copy.read_bytes() != notebook.read_bytes():
            raise InputError(f"{copy} exists and has been changed. Choose another folder, or move that file away.")
    for copy, notebook in copies.items():
        with atomic(copy) as partial:
            shutil.copyfile(notebook, partial)
    return list(copies)


def run_series(given: Mapping[str, Any], only: str | None = None) -> Run:
    """Execute the notebooks that this run has not finished yet."""
    settings, notebooks = resolve(given), series(only)
    gpus = count_gpus_apart() if settings.device == "gpu" else None
    if gpus is not None:
        choose_devices(settings, gpus)
    run, inspection = open_run(settings)
    print(f"Run: {run.folder}\nProfile: {settings.profile}; data: {settings.data or 'simulated'}", flush=True)
    with _alone(run):
        versions = {notebook: _version(notebook, settings.weights) for notebook in notebooks}
        waiting = [notebook for notebook in notebooks if not _finished(run, notebook, versions[notebook])]
        if waiting:
            device = describe(choose_devices(settings, count_gpus_apart() if gpus is None else gpus))
            run.update(hardware=run.record["hardware"] | {"device": device})
        print(f"Device: {run.record['hardware']['device']}", flush=True)
        if waiting:
            with cluster(settings):
                open_maps(settings, run, inspection)
        for n, notebook in enumerate(notebooks, start=1):
            step = f"[{n}/{len(notebooks)}] {notebook.stem}"
            if _finished(run, notebook, versions[notebook]):
                print(f"{step}: already done", flush=True)
                continue
            # The report gathers what the others wrote, so it is out of date once any of them runs.
            kept = {name: done for name, done in run.record["notebooks"].items() if name not in (notebook.stem, REPORT)}
            run.update(notebooks=kept, weights=settings.weights)
            parameters = settings.model_dump(mode="json", exclude_unset=True) | {"out": str(run.folder)}
            seconds = execute(notebook, run.folder / notebook.name, parameters, step)
            done = {notebook.stem: {"version": versions[notebook], "seconds": round(seconds, 1)}}
            run.update(notebooks=run.record["notebooks"] | done)
    return run


def _version(notebook: Path, weights: str) -> str:
    """What a notebook's results depend on besides the run's data and settings."""
    cells = ["".join(cell["source"]) for cell in _cells(notebook)]
    if not any("settings.weights" in cell for cell in cells):
        return digest(code_digest(), cells)
    kinds = ("*.h5", "*/*.safetensors") if Path(weights).is_absolute() else ()
    stamps = sorted((str(path), path.stat().st_mtime_ns) for kind in kinds for path in Path(weights).glob(kind))
    return digest(code_digest(), cells, weights, stamps)


def _cells(notebook: Path) -> list[dict[str, Any]]:
    try:
        return list(json.loads(notebook.read_bytes())["cells"])
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{notebook}: not a notebook ({error}). Restore it, or get a new copy with `tbm init`."
        ) from error


def _finished(run: Run, notebook: Path, version: str) -> bool:
    done = run.record["notebooks"].get(notebook.stem, {})
    return done.get("version") == version and (run.folder / notebook.name).exists()


@contextmanager
def _alone(run: Run) -> Iterator[None]:
    try:
        lock = FileLock(run.folder / ".run.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{run.folder}: another `tbm run` is using it. Wait for that one, or choose another --out."
        ) from None
    with lock:
        yield
