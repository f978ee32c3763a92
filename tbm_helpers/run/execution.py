"""Executing one notebook through papermill, in this interpreter's kernel."""

import json
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from tbm_helpers.errors import InputError, NotebookError
from tbm_helpers.progress import Relay, announce
from tbm_helpers.run.kernels import Kernel
from tbm_helpers.storage import atomic

WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(kernel: Kernel, target: Path, parameters: dict[str, Any], step: str) -> float:
    """Run the kernel's notebook, save it as `target` whether it fails or not, and return the seconds it took."""
    import papermill
    from nbclient.exceptions import DeadKernelError

    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # it warns of each parameter that a cell doesn't list
    started, notebook = time.perf_counter(), kernel.notebook
    so_far: dict[str, Any] = {}  # papermill saves nothing if the kernel dies
    announce(f"{step} ...")
    with tempfile.TemporaryDirectory() as scratch:
        # papermill reads braces in a path as a template, so it never sees the user's paths.
        source, draft = Path(scratch, "source.ipynb"), Path(scratch, "draft.ipynb")
        source.write_bytes(notebook.read_bytes())
        try:
            papermill.execute_notebook(
                source,
                draft,
                parameters,
                kernel_name="python3",
                kernel_manager_class=kernel.manager_class(),
                progress_bar=False,
                request_save_on_cell_execute=False,
                on_notebook_start=lambda notebook: so_far.update(notebook=notebook),
                stdout_file=Relay(),
                coalesce_streams=True,
            )
        except papermill.PapermillExecutionError as error:
            where = f"{notebook.name} stopped in cell [{error.exec_count}]"
            for kind in (InputError, NotebookError):
                if error.ename == kind.__name__:
                    raise kind(f"{error.evalue}\n({where})") from None
            raise NotebookError(f"{where}:\n\n{error.source}\n\n{error.ename}: {error.evalue}\nSee {target}") from None
        except DeadKernelError:
            draft.write_text(json.dumps(so_far["notebook"]), encoding="utf-8")
            cells = so_far["notebook"]["cells"]
            begun = sum(c["cell_type"] == "code" and bool(c["metadata"]["papermill"]["start_time"]) for c in cells)
            raise NotebookError(
                f"{notebook.name} stopped in cell [{begun}]: its kernel was interrupted or ran out of memory. "
                "The same command goes on from here; `-p jobs 1` takes less memory."
            ) from None
        finally:
            if draft.exists():
                _save_readable(draft, target)
    seconds = time.perf_counter() - started
    announce(f"{step}: {seconds:.0f} s")
    return seconds


def _save_readable(draft: Path, target: Path) -> None:
    """Leave each widget as its picture, which any viewer can show."""
    content = json.loads(draft.read_bytes())
    content["metadata"].pop("widgets", None)
    content["metadata"]["papermill"] |= {"input_path": target.name, "output_path": target.name}
    for cell in content["cells"]:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET, None)
    with atomic(target) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
