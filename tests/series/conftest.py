import shutil
import subprocess
import sys
from contextlib import chdir

import pytest

from tbm_helpers.run.cli import main
from tbm_helpers.run.kernels import preloaded_context
from tbm_helpers.run.series import copy_series


@pytest.fixture
def tbm(capfd):
    """The command, called in this process, so that all tests' kernels start from one that has loaded TensorFlow."""
    preloaded_context(keras=True)

    def call(*arguments, cwd):
        capfd.readouterr()
        with chdir(cwd):
            status = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The whole series under the smoke profile, as a real command: the run's folder, and what was printed."""
    project = tmp_path_factory.mktemp("a {project} [1]")
    command = [sys.executable, "-m", "tbm_helpers", "run", "--profile", "smoke"]
    finished = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    (folder,) = project.glob("papermill_runs/smoke-*")
    return folder, finished.stdout


@pytest.fixture
def project(smoke, tmp_path):
    """A project with its own notebooks, in which the smoke run has been made: the project's folder and the run's."""
    shutil.copytree(smoke[0].parent, tmp_path / "papermill_runs")
    copy_series(tmp_path)
    yield tmp_path, tmp_path / "papermill_runs" / smoke[0].name
    shutil.rmtree(tmp_path / "papermill_runs")  # pytest would keep half a gigabyte a test
