import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEEDED = [Requirement(line) for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dask"]]


def pins(lines):
    pinned = [Requirement(line) for line in lines]
    return [(each.name, Version(str(each.specifier).removeprefix("=="))) for each in pinned]


def test_every_lower_bound_is_the_version_that_is_tested():
    bounds = {(each.name, Version(part.version)) for each in NEEDED for part in each.specifier if part.operator == ">="}
    assert len(bounds) == len(NEEDED)
    assert not bounds - set(pins((ROOT / ".ci/lowest.txt").read_text().splitlines())), "run `make lock`"


def test_installing_on_colab_replaces_only_keras():
    colab = dict(pins((ROOT / "docs/colab-versions.txt").read_text().splitlines()[1:]))
    assert {"numpy", "pandas", "ipykernel"} <= colab.keys()
    assert [each.name for each in NEEDED if each.name in colab and colab[each.name] not in each.specifier] == ["keras"]


@pytest.mark.parametrize(
    ("version", "system", "machine", "compiler", "advice"),
    [
        ("3.12", "Linux", "x86_64", "cc", "PYTHON=python3.14"),
        ("3.15", "Linux", "x86_64", "cc", "PYTHON=python3.14"),
        ("3.14", "Darwin", "x86_64", "cc", "Colab"),
        ("3.14", "Linux", "x86_64", None, "C compiler"),
        ("3.14", "Linux", "x86_64", "cc", None),
        ("3.13", "Darwin", "arm64", None, None),
    ],
)
def test_make_says_what_to_use_before_it_installs_anything(tmp_path, version, system, machine, compiler, advice):
    for name in ("Makefile", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "venv.py").write_text("raise SystemExit('the installation began')")
    (tmp_path / "sitecustomize.py").write_text(
        "import platform, shutil, sys\n"
        f"shutil.which = lambda name: {compiler!r}\n"
        f"sys.version_info = {(*Version(version).release, 0)}\n"
        f"platform.system, platform.machine = lambda: {system!r}, lambda: {machine!r}\n"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "MAKEFLAGS": ""}
    command = ["make", "run", f"PYTHON={sys.executable}"]
    said = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stderr
    assert (advice or "the installation began") in said
    assert ("the installation began" in said) == (advice is None)
    assert (version in SpecifierSet(PROJECT["requires-python"])) == (advice != "PYTHON=python3.14")
