"""A run's folder, and the record in it of what the run was made from."""

import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from tbm_helpers.errors import InputError
from tbm_helpers.settings import Settings
from tbm_helpers.storage import digest, read_json, write_json

FORMAT = 1
RECORD = "run.json"


@dataclass(frozen=True)
class Run:
    folder: Path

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

    def update(self, **entries: Any) -> None:
        with FileLock(self.folder / ".record.lock"):
            write_json(self.folder / RECORD, self.record | entries)

    def differences(self, settings: Settings, fingerprint: str | None) -> list[str]:
        """What sets the folder's run apart from this one. The data's fingerprint stands for its paths."""
        record = self.record
        mine = settings.identity() | {"data": None, "labels": None}
        theirs = Settings().identity() | record["settings"] | {"data": None, "labels": None}
        found = [f"{name} {theirs[name]!r}, not {value!r}" for name, value in mine.items() if theirs[name] != value]
        return found + ["other data"] * (record["inputs"]["fingerprint"] != fingerprint)

    def start(self, settings: Settings, inputs: dict[str, Any]) -> None:
        """Claim an empty folder. Whoever comes second finds the first one's record."""
        hardware = {"platform": platform.platform(), "processor": platform.machine(), "cores": os.cpu_count()}
        packages = dict(sorted((each.name, each.version) for each in distributions() if each.name))
        record = {"format": FORMAT, "settings": settings.identity(), "seeds": {"seed": settings.seed}, "inputs": inputs}
        record |= {"hardware": hardware, "python": platform.python_version(), "packages": packages, "notebooks": {}}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".record.lock"):
                if not self.started:
                    write_json(self.folder / RECORD, record)
        except OSError as error:
            raise InputError(f"{self.folder}: can't write here ({error.strerror}). Choose another --out.") from error


def project_folder() -> Path:
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def candidates(settings: Settings) -> Iterator[Run]:
    """The folders that a run may use, in order: the one asked for, or one named by the settings and then its spares."""
    if settings.out:
        yield Run(settings.out.expanduser().absolute())
        return
    source = re.sub(r"[^\w-]+", "_", Path(settings.data).name.split(".")[0])[:40] if settings.data else "simulated"
    name = f"{settings.profile}-{source}-{digest(settings.identity())[:6]}"
    for n in count(1):
        yield Run(project_folder() / "papermill_runs" / (name if n == 1 else f"{name}-{n}"))


def claim(settings: Settings, inputs: dict[str, Any]) -> Run:
    """The folder that holds this very run, or an empty one. Another run's folder is never written to."""
    for run in candidates(settings):
        if not run.started and not any(not path.name.startswith(".") for path in run.folder.glob("*")):
            run.start(settings, inputs)
        if not run.started:
            obstacle = "files that are not a run's"
        elif differences := run.differences(settings, inputs["fingerprint"]):
            obstacle = f"another run ({'; '.join(differences)})"
        else:
            return run
    raise InputError(f"{run.folder} holds {obstacle}. Choose another --out, or leave it out to get a new folder.")
