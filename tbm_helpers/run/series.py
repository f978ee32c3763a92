"""Running the numbered notebooks in order, into a run's folder."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tbm_helpers.errors import InputError, printable
from tbm_helpers.learning.training.devices import choose_devices, count_gpus_apart, describe
from tbm_helpers.run.execution import execute
from tbm_helpers.run.folder import RunFolder, project_folder
from tbm_helpers.run.maps import open_folder, open_maps
from tbm_helpers.run.results import Results
from tbm_helpers.settings import Machine, Settings
from tbm_helpers.storage import atomic, code_digest, digest

PACKAGE = Path(__file__).parents[1]
PATTERN = "[0-9][0-9]_*.ipynb"
REPORT = "report.html"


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


def run_series(given: Mapping[str, Any], only: str | None = None) -> Path:
    """Execute the notebooks that this run has not finished yet, and return its folder."""
    settings, notebooks = Settings(**given), series(only)
    gpus = count_gpus_apart() if settings.device == "gpu" else None
    if gpus is not None:
        choose_devices(settings, gpus)
    run, inspection = open_folder(settings)
    results, typed = Results(run.folder), settings.model_dump(mode="json", include=set(given))
    print(f"Run: {run.folder}\nStore, shared with other runs: {run.store(settings).folder}")
    print(f"Profile: {settings.profile}; data: {settings.data or 'simulated'}", flush=True)
    if inspection:
        print(printable(f"- {line}" for line in (*inspection.account, *inspection.warnings)), flush=True)
    with _alone(run.folder):
        # The label table's other columns, such as a covariate, can change within one run.
        run.update(table=inspection and digest(inspection.scans.drop(columns="path").to_json()))
        if not all(_finished(notebook, results, typed) for notebook in notebooks):
            device = describe(choose_devices(settings, count_gpus_apart() if gpus is None else gpus))
            run.update(hardware=run.record["hardware"] | {"device": device})
            print(f"Device: {device}", flush=True)
            open_maps(settings, run, inspection)
        for n, notebook in enumerate(notebooks, start=1):
            step = f"[{n}/{len(notebooks)}] {notebook.stem}"
            if _finished(notebook, results, typed):
                print(f"{step}: already done", flush=True)
            else:
                run_notebook(notebook, results, typed, step)
    return run.folder


def run_notebook(notebook: Path, results: Results, typed: dict[str, Any], step: str) -> None:
    """Execute one notebook into a folder of results, and note what it wrote there."""
    version, before = _version(notebook, results, typed), results.read("outputs")
    earlier = results.read("notebooks").get(notebook.stem, {}).get("wrote", {})
    results.update("notebooks", {notebook.stem: {"wrote": earlier}})
    results.withdraw([REPORT])  # it gathers what the others wrote
    parameters = typed | {"command_line": typed | {"out": str(results.folder)}}
    seconds = execute(notebook, results.folder / notebook.name, parameters, step)
    records = results.read("notebooks")
    theirs = {name for stem, record in records.items() if stem != notebook.stem for name in record["wrote"]}
    outputs = {name: about for name, about in results.read("outputs").items() if name not in theirs}
    wrote = {name: about["key"] for name, about in outputs.items() if about != before.get(name)}
    results.withdraw(earlier.keys() - wrote)  # an edit has removed or renamed these
    results.update("notebooks", {notebook.stem: {"version": version, "seconds": round(seconds, 1), "wrote": wrote}})


def _version(notebook: Path, results: Results, typed: dict[str, Any]) -> str:
    """What a notebook's results depend on besides the run's cohort and the other notebooks' results."""
    cells = ["".join(cell["source"]) for cell in _cells(notebook)]
    settings = {name: value for name, value in typed.items() if name not in (*Machine.model_fields, "data", "labels")}
    weights = Path(typed.get("weights", ""))
    files = [path for kind in ("*.h5", "*/*.safetensors") for path in weights.glob(kind) if weights.is_absolute()]
    stamps = sorted((str(path), path.stat().st_mtime_ns) for path in files)
    return digest(code_digest(), cells, settings, stamps, RunFolder.holding(results.folder).record.get("table"))


def _cells(notebook: Path) -> list[dict[str, Any]]:
    try:
        return list(json.loads(notebook.read_bytes())["cells"])
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{notebook}: not a notebook ({error}). Restore it, or get a new copy with `tbm init`."
        ) from error


def _finished(notebook: Path, results: Results, typed: dict[str, Any]) -> bool:
    """Whether this version of the notebook has run to its end, and nothing that it wrote has been withdrawn since."""
    done = results.read("notebooks").get(notebook.stem, {})
    if done.get("version") != _version(notebook, results, typed) or not (results.folder / notebook.name).exists():
        return False
    return bool(done["wrote"].items() <= results.keys().items())


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / ".run.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: another `tbm run` is using it. Wait for that one, or choose another --out."
        ) from None
    with lock:
        yield
