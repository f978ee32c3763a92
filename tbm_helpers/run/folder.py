"""A run's folder, and the record in it of what the run was made from."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any

from tbm_helpers.errors import InputError
from tbm_helpers.settings import POSITIONS, Settings, Slicing
from tbm_helpers.storage import digest, locked, read_json, write_json
from tbm_helpers.store import Store

FORMAT = 2
RECORD, LAB, STORE = "run.json", "lab", ".tbm_store"


def project_folder() -> Path:
    """Where `tbm` is typed. JupyterLab starts a kernel one level down, beside its notebook."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


@dataclass(frozen=True)
class RunFolder:
    folder: Path

    @classmethod
    def holding(cls, results: Path) -> "RunFolder":
        """The run that a folder of results belongs to: its own, or the one whose `lab` it is."""
        return cls(results.parent if results.name == LAB and cls(results.parent).started else results)

    @property
    def record(self) -> dict[str, Any]:
        path = self.folder / RECORD
        try:
            record = read_json(path)
            newer = record["format"] > FORMAT
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: not a run's record ({error}). Name a folder that `tbm run` made.") from error
        if newer:
            raise InputError(f"{path}: a newer version made this run. Upgrade tbm-helpers to open it.")
        return dict(record)

    @property
    def started(self) -> bool:
        return (self.folder / RECORD).exists()

    @property
    def chosen(self) -> dict[str, Any]:
        """The run's profile, and each of its settings that the profile would not give."""
        recorded = self.record["settings"]
        usual = Settings(profile=recorded["profile"], seed=recorded["seed"]).identity() | {"seed": 0, "profile": None}
        if self.record["format"] == 1:  # it has no `width`, and records default positions too
            recorded, usual = recorded | {"width": 1.0}, usual | Slicing().model_dump(include=set(POSITIONS))
        return {name: value for name, value in recorded.items() if value != usual[name]}

    def store(self, settings: Settings) -> Store:
        """It holds participants' data, so it stays where the user put the run: beside it, or else inside it."""
        beside = self.folder.parent / STORE
        writable = os.access(next(path for path in (beside, *beside.parents) if path.exists()), os.W_OK)
        return Store(settings.store or (beside if writable else self.folder / STORE))

    def update(self, **entries: Any) -> None:
        with locked(self.folder / ".record.lock"):
            write_json(self.folder / RECORD, self.record | entries)

    def differences(self, settings: Settings, fingerprint: str | None) -> list[str]:
        """What sets the folder's run apart from this one. The data's fingerprint stands for its paths."""
        mine, theirs = (
            each.identity() | {"data": None, "labels": None} for each in (settings, Settings(**self.chosen))
        )
        found = [f"{name} {theirs[name]!r}, not {value!r}" for name, value in mine.items() if theirs[name] != value]
        return found + ["other data"] * (self.record["inputs"]["fingerprint"] != fingerprint)

    def start(self, settings: Settings, inputs: dict[str, Any]) -> None:
        """Claim an empty folder. Whoever comes second finds the first one's record."""
        record = {"format": FORMAT, "settings": settings.identity(), "seeds": {"seed": settings.seed}, "inputs": inputs}
        hardware = {"platform": platform.platform(), "processor": platform.machine(), "cores": os.cpu_count()}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with locked(self.folder / ".record.lock"):
                if not self.started:
                    write_json(self.folder / RECORD, record | {"hardware": hardware} | _software())
        except OSError as error:
            raise InputError(f"{self.folder}: can't write here ({error.strerror}). Choose another --out.") from error

    def migrate(self) -> None:
        """Before writing to a run of format 1, move what it found to `format1/`. Its maps and models stay."""
        if self.record["format"] > 1:
            return
        (old := self.folder / "format1").mkdir(exist_ok=True)
        shutil.copyfile(self.folder / RECORD, old / RECORD)
        if (recommended := self.folder / "models/recommended").exists():  # the one model that a new run writes over
            shutil.copytree(recommended, old / "models/recommended", dirs_exist_ok=True)
        for path in self.folder.glob("[!.]*"):
            if path.name not in (RECORD, old.name, "maps", "models", "cache"):
                path.rename(old / path.name)
        self.update(format=FORMAT, settings=Settings(**self.chosen).identity(), **_software())


def _software() -> dict[str, Any]:
    packages = dict(sorted((each.name, each.version) for each in distributions() if each.name))
    return {"python": platform.python_version(), "packages": packages}


def candidates(settings: Settings) -> Iterator[RunFolder]:
    """The folders that a run may use, in order: the one asked for, or one named by the settings and then its spares."""
    if settings.out:
        yield RunFolder(settings.out)
        return
    source = re.sub(r"[^\w-]+", "_", Path(settings.data).name.split(".")[0])[:40] if settings.data else "simulated"
    name = f"{settings.profile}-{source}-{digest(settings.identity())[:6]}"
    for n in count(1):
        yield RunFolder(project_folder() / "papermill_runs" / (name if n == 1 else f"{name}-{n}"))


def claim(settings: Settings, inputs: dict[str, Any]) -> RunFolder:
    """The folder that holds this very run, or an empty one. Another run's folder is never written to."""
    for run in candidates(settings):
        if not run.started and not any(not path.name.startswith(".") for path in run.folder.glob("*")):
            run.start(settings, inputs)
        if not run.started:
            obstacle = "files that are not a run's"
        elif differences := run.differences(settings, inputs["fingerprint"]):
            obstacle = f"another run ({'; '.join(differences)})"
        else:
            run.migrate()
            return run
    raise InputError(
        f"{run.folder} holds {obstacle}. Choose another --out, or leave it out to get a new folder. "
        "The notebooks of one run share a cohort, so give its data to `tbm run` and not to one notebook."
    )
