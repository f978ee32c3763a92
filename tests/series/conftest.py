import subprocess
import sys

import pytest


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
    (folder,) = (project / "papermill_runs").iterdir()
    return folder, finished.stdout
