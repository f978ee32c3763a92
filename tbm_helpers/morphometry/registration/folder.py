"""The cohort folder that registration writes. Hidden records say which scan and template each map came from."""

import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers import storage
from tbm_helpers.data.files.headers import READABLE
from tbm_helpers.data.files.survey import ON_TEMPLATE
from tbm_helpers.data.labels.tables import read_table
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import quality
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.template import Template

Record = dict[str, Any]  # stamp, key and template; then `qc` and `volumes` once registered; `person` for the table
PERSON = ["participant_id", "diagnosis", "age", "sex", "site", "scan"]
QC = ["scan", "passed", "similarity", "folded_voxels", "coverage", "affine_scale", "had_skull", "in_template", "reason"]
TABLES = ("participants.tsv", "volumes.csv", "qc.csv", "cohort.json")


@dataclass(frozen=True)
class MapFolder:
    root: Path

    @property
    def state(self) -> Path:
        return self.root / ".registration"

    def image(self, scan: str, kind: str = "jacobian") -> Path:
        """`jacobian`, `warped` or `dbm`."""
        return self.root / ("" if kind == "jacobian" else "derived") / f"{scan}_{kind}.nii.gz"

    def overlay(self, scan: str) -> Path:
        return self.root / "derived" / f"{scan}_overlay.png"

    def table(self, name: str) -> pd.DataFrame:
        """`qc` or `volumes`."""
        return storage.read_own_table(self.root / f"{name}.csv")

    def claim(self) -> None:
        """Take the folder, unless it holds files that would be overwritten, or read as maps."""
        try:
            if not self.state.is_dir():
                for path in sorted(self.root.glob("*")):
                    if path.name in (*TABLES, "reference", "derived") or READABLE.search(path.name):
                        raise InputError(f"{self.root} already holds {path.name}. Choose a new or empty folder.")
            self.state.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{self.root} cannot be written as a folder ({error.strerror}). Choose another."
            ) from error

    def records(self) -> dict[str, Record]:
        return {path.stem: storage.read_json(path) for path in sorted(self.state.glob("scans/*.json"))}

    def people(self) -> dict[str, Record]:
        """Who each scan is, by the label table as it stands, which the user may have filled in."""
        if not (path := self.root / "participants.tsv").exists():
            return {}
        table = read_table(path, lambda cells: len(set(PERSON) & set(cells)))
        columns = {name: table.column(n) for n, name in enumerate(table.header) if name in PERSON}
        rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
        return {row["scan"]: {name: cell or None for name, cell in row.items()} for row in rows if "scan" in row}

    def remember(self, scan: str, record: Record) -> None:
        storage.write_json(self.state / "scans" / f"{scan}.json", record)

    def holds(self, scan: str, record: Record) -> bool:
        """Whether all that `record` promises is still there."""
        images = [self.image(scan, kind) for kind in ("jacobian", "warped", "dbm")]
        return "qc" in record and (bool(record["qc"]["reason"]) or all(path.exists() for path in images))

    def withdraw(self, scan: str) -> None:
        """Forget a scan. Its map moves to where the reader does not look, since it may be the user's only copy."""
        (self.state / "scans" / f"{scan}.json").unlink(missing_ok=True)
        self._set_aside(self.image(scan))
        for path in (self.image(scan, "warped"), self.image(scan, "dbm"), self.overlay(scan)):
            path.unlink(missing_ok=True)

    def withdraw_tables(self) -> None:
        """Until the tables are written again, the folder does not pass for a finished cohort."""
        self._keep_edits()
        for name in TABLES:
            (self.root / name).unlink(missing_ok=True)

    def _keep_edits(self) -> None:
        people, written = self.root / "participants.tsv", self.state / "participants.tsv"
        if people.exists() and not (written.exists() and written.read_bytes() == people.read_bytes()):
            self._set_aside(people)

    def _set_aside(self, path: Path) -> None:
        if path.exists():
            (earlier := self.root / "derived" / "earlier").mkdir(parents=True, exist_ok=True)
            path.replace(next(spare for n in count(1) if not (spare := earlier / f"{n}_{path.name}").exists()))

    def install(self, template: Path) -> None:
        for source in template.iterdir():
            _copy(source, self.root / "reference" / source.name)

    def adopt(self, scan: str, registration: Path) -> Record:
        """Copy in what `write_registration` wrote, under the scan's name."""
        for source in registration.glob("*.nii.gz"):
            _copy(source, self.image(scan, source.name.removesuffix(".nii.gz")))
        _copy(registration / "overlay.png", self.overlay(scan))
        return storage.read_json(registration / "result.json")

    def write_tables(self, records: dict[str, Record], template: Template, notes: list[str]) -> pd.DataFrame:
        """Write the tables, the label table last, and return the QC table."""
        rows = pd.DataFrame([record["person"] | record["qc"] for record in records.values()])
        members = [record.get("key") in template.members for record in records.values()]
        rows = rows.assign(passed=rows.reason == "", in_template=rows.participant_id.isin(rows.participant_id[members]))
        qc = rows.reindex(columns=QC).astype({"folded_voxels": "Int64"})
        storage.write_table(self.root / "qc.csv", qc)
        if not qc.passed.any():
            return qc
        volumes = {scan: pd.DataFrame(records[scan]["volumes"]) for scan in qc.scan[qc.passed]}
        storage.write_table(self.root / "volumes.csv", pd.concat(volumes, names=["scan"]).reset_index("scan"))
        if failed := int((~qc.passed).sum()):
            notes = [*notes, f"{failed} of {len(qc)} scans failed registration and are left out; qc.csv says why."]
        description = {"format": 1, "simulated": False, "scale": "plain", "space": template.grid.space, "notes": notes}
        storage.write_json(self.root / "cohort.json", description)
        self._keep_edits()
        for folder in (self.state, self.root):
            storage.write_table(folder / "participants.tsv", rows.loc[rows.passed, [*PERSON, "in_template"]])
        return qc


def write_registration(folder: Path, registered: Registered) -> None:
    """Save a scan's images and figures, or only its overlay and verdict if it failed."""
    result: Record = {"qc": quality.assess(registered)}
    quality.save_overlay(folder / "overlay.png", registered)
    if not result["qc"]["reason"]:
        mark = ON_TEMPLATE + registered.template.key
        # Whole numbers compress far better than floats, and a power of two keeps the background at exactly 1.
        for kind, array, step, dtype in (
            ("warped", registered.warped, 2.0**-7, np.uint8),
            ("dbm", registered.distance_mm, 2.0**-6, np.int16),
            ("jacobian", registered.jacobian, 2.0**-10, np.uint16),
        ):
            steps = np.rint(array / step).clip(0, np.iinfo(dtype).max).astype(dtype)
            registered.template.grid.save(folder / f"{kind}.nii.gz", steps, mark, step)
        result["volumes"] = registered.volumes().to_dict("list")
    storage.write_json(folder / "result.json", result)


def _copy(source: Path, copy: Path) -> None:
    """A file that is the same already keeps its date, by which readers know that they have checked it."""
    if not copy.exists() or copy.read_bytes() != source.read_bytes():
        with storage.atomic(copy) as partial:
            shutil.copyfile(source, partial)
