import shutil
import subprocess
import sys

import pytest

from tbm_helpers.run.series import copy_series


@pytest.fixture(scope="session")
def tbm():
    def call(*arguments, cwd):
        command = [sys.executable, "-m", "tbm_helpers", *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)

    return call


@pytest.fixture(scope="session")
def smoke(tbm, tmp_path_factory):
    """The whole series under the smoke profile: the run's folder, and what the command printed."""
    project = tmp_path_factory.mktemp("a {project} [1]")
    finished = tbm("run", "--profile", "smoke", cwd=project)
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
