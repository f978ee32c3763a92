"""Starting a notebook's kernel as a process of this very Python, whatever kernels the machine has registered."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from typing import Any

from joblib import cpu_count
from joblib.externals.loky.backend import get_context
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.provisioning import LocalProvisioner

from tbm_helpers.learning.training.devices import limit_threads
from tbm_helpers.processes import end_with
from tbm_helpers.run import sharing
from tbm_helpers.run.results import NOTEBOOK

LIBRARIES = [
    *("ipykernel.kernelapp", "ipykernel.debugger", "matplotlib.backends.backend_pdf", "nilearn.datasets"),
    *("nilearn.plotting", "seaborn", "tbm_helpers.run.opening", "tbm_helpers.run.review"),
]


def preloaded_context(keras: bool) -> Any:
    """A way to start processes that already hold the libraries, which take longer to load than most notebooks to run.

    They start loading now, in the background. Only Linux forks safely after that; elsewhere each loads its own.
    """
    if sys.platform != "linux":
        return None
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # or older debugpy warns of breakpoints as it loads
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tbm_helpers.learning.training.backend"] * keras + LIBRARIES)
    forkserver.ensure_running()
    return context


@dataclass
class Kernel:
    """One notebook's kernel. jupyter_client handles it as it would a `subprocess.Popen`."""

    notebook: Path
    log: Path
    context: Any = None
    stdin = stdout = stderr = _process = None
    _killed = False

    def manager_class(self) -> type:
        kernel = self

        class Provisioner(LocalProvisioner):
            async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
                self.process = kernel._start(cmd)
                return self.connection_info

        class Manager(AsyncKernelManager):
            @property
            def kernel_spec(self) -> KernelSpec:
                return KernelSpec(argv=["--matplotlib=inline", "-f", "{connection_file}"])

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                self.provisioner = Provisioner(
                    kernel_id=kernel.notebook.stem, kernel_spec=self.kernel_spec, parent=self
                )
                await super().start_kernel(**options)

        return Manager

    def _start(self, options: Sequence[str]) -> Any:
        arguments = (os.getpid(), sharing.address, self.notebook, self.log, options)
        self._process = (self.context or get_context("loky")).Process(target=_serve, args=arguments)
        self._process.start()
        if self._killed:
            self.kill()
        return self

    def poll(self) -> int | None:
        return self._process and self._process.exitcode

    def send_signal(self, number: int) -> None:
        if self._process and self._process.exitcode is None:
            os.kill(self._process.pid, number)

    def kill(self) -> None:
        self._killed = True
        self.send_signal(9)

    wait, terminate = poll, kill


def _serve(parent: int, address: Any, notebook: Path, log: Path, options: Sequence[str]) -> None:
    import numpy as np
    from ipykernel.kernelapp import IPKernelApp
    from threadpoolctl import threadpool_limits

    end_with(parent)
    gc.freeze()  # so that no collection goes through the libraries' objects
    np.random.seed()  # forks would share one state
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.chdir(notebook.parent)
    os.environ[NOTEBOOK] = notebook.stem
    if address:
        sharing.join(address)
        share = max(1, cpu_count() // 2)  # other notebooks are under way too
        threadpool_limits(share)
        limit_threads(share)
    IPKernelApp.launch_instance(options)
    IPKernelApp.instance().shell.reset(new_session=False)  # closes the files that cells left open
