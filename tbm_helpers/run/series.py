"""Running the numbered notebooks into a run's folder."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joblib import cpu_count

from tbm_helpers.errors import InputError, printable
from tbm_helpers.learning.training.devices import CPU, choose_devices, describe, leave_gpus_to_workers
from tbm_helpers.learning.training.pool import Pool
from tbm_helpers.progress import announce
from tbm_helpers.run.folder import RunFolder, project_folder
from tbm_helpers.run.maps import open_folder, open_maps
from tbm_helpers.run.results import AGAIN, Results
from tbm_helpers.run.sharing import Turns, offering
from tbm_helpers.settings import Machine, Settings
from tbm_helpers.storage import atomic, code_digest, digest, locked

if TYPE_CHECKING:
    from tbm_helpers.run.kernels import Kernel

PACKAGE = Path(__file__).parents[1]
PATTERN = "[0-9][0-9]_*.ipynb"
REPORT, KERNEL_LOG = "report.html", "kernel.log"
MOST_NOTEBOOKS = 4  # at once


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
    if settings.device == "gpu":
        describe(settings)  # a missing GPU is found out at once
    run, inspection = open_folder(settings)
    results, typed = Results(run.folder), settings.model_dump(mode="json", include=set(given))
    print(f"Run: {run.folder}\nStore, shared with other runs: {run.store(settings).folder}")
    print(f"Profile: {settings.profile}; data: {settings.data or 'simulated'}", flush=True)
    if inspection:
        print(printable(f"- {line}" for line in (*inspection.account, *inspection.warnings)), flush=True)
    with _alone(run.folder):
        # The label table's other columns, such as a covariate, can change within one run.
        run.update(table=inspection and digest(inspection.scans.drop(columns="path").to_json()))
        to_do = [notebook for notebook in notebooks if not _finished(notebook, results, typed)]
        if not to_do:
            print("\n".join(f"{_step(each, notebooks)}: already done" for each in notebooks))
            return run.folder
        from tbm_helpers.run.kernels import preloaded_context

        leave_gpus_to_workers()
        context = preloaded_context(keras=any(_option(notebook, "uses_keras") for notebook in to_do))
        device = describe(settings)
        run.update(hardware=run.record["hardware"] | {"device": device})
        print(f"Device: {device}", flush=True)
        open_maps(settings, run, inspection)
        _side_by_side(notebooks, results, typed, settings, context)
    return run.folder


def _side_by_side(
    notebooks: list[Path], results: Results, typed: dict[str, Any], settings: Settings, context: Any
) -> None:
    """Start the notebooks in order, a few at a time. One that reads another's results waits for it there."""
    from tbm_helpers.run.kernels import Kernel

    at_once = 1 if settings.jobs == 1 else min(cpu_count() + 1, MOST_NOTEBOOKS)
    workers = Pool([CPU] if settings.dask_address else choose_devices(settings), context)
    turns, kernels = Turns(), []

    def wait_until(at_most: int) -> None:
        finished, running = wait(turns.started.values(), timeout=0)
        while True:
            for each in finished:
                each.result()  # raises a notebook's failure
            if len(running) <= at_most:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)

    with offering(workers, turns), ThreadPoolExecutor(at_once) as threads:
        try:
            for notebook in notebooks:
                # One that looks finished may yet lose its results to an edit in an earlier one.
                early = _option(notebook, "starts_early") and not _finished(notebook, results, typed)
                wait_until(at_once - 1 if early else 0)
                step = _step(notebook, notebooks)
                if _finished(notebook, results, typed):
                    announce(f"{step}: already done")
                    continue
                kernels.append(Kernel(notebook, results.folder / KERNEL_LOG, context))
                turns.started[notebook.stem] = threads.submit(run_notebook, kernels[-1], results, typed, step)
            wait_until(0)
        finally:
            for kernel in kernels:
                kernel.kill()
            workers.stop()


def _step(notebook: Path, notebooks: list[Path]) -> str:
    return f"[{notebooks.index(notebook) + 1}/{len(notebooks)}] {notebook.stem}"


def run_notebook(kernel: Kernel, results: Results, typed: dict[str, Any], step: str) -> None:
    """Execute a kernel's notebook into a folder of results, and note what it wrote there."""
    from tbm_helpers.run.execution import execute

    notebook, started = kernel.notebook, time.time_ns()
    version = _version(notebook, results, typed)
    earlier = results.read("notebooks").get(notebook.stem, {}).get("wrote", {})
    results.update("notebooks", {notebook.stem: {"wrote": earlier}})
    results.withdraw([REPORT])  # it gathers what the others wrote
    parameters = typed | {"command_line": typed | {"out": str(results.folder)}}
    seconds = execute(kernel, results.folder / notebook.name, parameters, step)
    own = {name: about for name, about in results.read("outputs").items() if about["notebook"] in (notebook.stem, None)}
    wrote = {name: about["key"] for name, about in own.items() if about["written"] > started}
    results.withdraw(earlier.keys() & own.keys() - wrote.keys())  # an edit has removed or renamed these
    results.update("notebooks", {notebook.stem: {"version": version, "seconds": round(seconds, 1), "wrote": wrote}})


def _version(notebook: Path, results: Results, typed: dict[str, Any]) -> str:
    """What a notebook's results depend on besides the run's cohort and the other notebooks' results."""
    cells = ["".join(cell["source"]) for cell in _read(notebook)["cells"]]
    settings = {name: value for name, value in typed.items() if name not in (*Machine.model_fields, "data", "labels")}
    weights = Path(typed.get("weights", ""))
    files = [path for kind in ("*.h5", "*/*.safetensors") for path in weights.glob(kind) if weights.is_absolute()]
    stamps = sorted((str(path), path.stat().st_mtime_ns) for path in files)
    return digest(code_digest(), cells, settings, stamps, RunFolder.holding(results.folder).record.get("table"))


def _option(notebook: Path, name: str) -> bool:
    return bool(_read(notebook)["metadata"].get("tbm", {}).get(name))


def _read(notebook: Path) -> dict[str, Any]:
    try:
        content = json.loads(notebook.read_bytes())
        return {"cells": content["cells"], "metadata": content["metadata"]}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{notebook}: not a notebook ({error}). Restore it, or get a new copy with `tbm init`."
        ) from error


def _finished(notebook: Path, results: Results, typed: dict[str, Any]) -> bool:
    """Whether this version of the notebook has run to its end, and nothing that it wrote has been withdrawn since."""
    done = results.read("notebooks").get(notebook.stem, {})
    if done.get("version") != _version(notebook, results, typed) or not (results.folder / notebook.name).exists():
        return False
    return done["wrote"].items() <= results.keys().items() and not any(n.startswith(AGAIN) for n in done["wrote"])


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    try:
        lock = locked(folder / ".run.lock", wait=False)
    except TimeoutError:
        raise InputError(
            f"{folder}: another `tbm run` is using it. Wait for that one, or choose another --out."
        ) from None
    with lock:
        yield
