"""The cohort folder that registration writes. Hidden records say which scan and template each map came from."""

import shutil
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers import storage
from tbm_helpers.data.files.headers import READABLE
from tbm_helpers.data.files.survey import ON_TEMPLATE
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import quality, review, volumetry
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.edits import Edits
from tbm_helpers.morphometry.registration.template import Template

Record = dict[str, Any]  # stamp, key and template; then `qc` and `volumes` once registered; `person` for the table
PERSON = ["participant_id", "diagnosis", "age", "sex", "site", "scan"]
QC = ["scan", "passed", "similarity", "folded_voxels", "coverage", "affine_scale", "had_skull", "in_template", "reason"]
QC += ["etiv_mm3", "note"]
TABLES = ("participants.tsv", "volumes.csv", "qc.csv", "qc.html", "cohort.json")
MAPS, DERIVED = ("jacobian", "tissue"), ("warped", "dbm")
EXCLUDED = "you excluded it. To put it back, set `passed` to True in qc.csv and run again."


@dataclass(frozen=True)
class MapFolder:
    root: Path

    @property
    def state(self) -> Path:
        return self.root / ".registration"

    def image(self, scan: str, kind: str = "jacobian", excluded: bool = False) -> Path:
        """One of `MAPS` or `DERIVED`. An excluded scan's maps lie where no reader of the cohort looks."""
        return self.root / ("" if kind in MAPS and not excluded else "derived") / f"{scan}_{kind}.nii.gz"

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

    def remember(self, scan: str, record: Record) -> None:
        storage.write_json(self.state / "scans" / f"{scan}.json", record)

    def holds(self, scan: str, record: Record) -> bool:
        """Whether all that `record` promises is still there."""
        found = (self.image(scan, kind).exists() or self.image(scan, kind, True).exists() for kind in MAPS + DERIVED)
        return "qc" in record and (bool(record["qc"]["reason"]) or all(found))

    def withdraw(self, scan: str) -> None:
        """Forget a scan. Its maps move to where the reader does not look, since they may be the user's only copies."""
        (self.state / "scans" / f"{scan}.json").unlink(missing_ok=True)
        for kind, excluded in product(MAPS, (False, True)):
            self._set_aside(self.image(scan, kind, excluded))
        for path in (*(self.image(scan, kind) for kind in DERIVED), self.overlay(scan)):
            path.unlink(missing_ok=True)

    def withdraw_tables(self) -> None:
        """Until the tables are written again, the folder does not pass for a finished cohort."""
        people, written = self.root / "participants.tsv", self.state / "participants.tsv"
        if people.exists() and not (written.exists() and written.read_bytes() == people.read_bytes()):
            self._set_aside(people)
        for name in TABLES:
            (self.root / name).unlink(missing_ok=True)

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
        for source in registration.glob("overlay.png"):
            _copy(source, self.overlay(scan))
        return storage.read_json(registration / "result.json")

    def write_tables(
        self, records: dict[str, Record], edits: Edits, template: Template, notes: list[str]
    ) -> pd.DataFrame:
        """Write the tables, the label table last, and return the QC table."""
        people = pd.DataFrame([edits.apply(record["person"]) for record in records.values()])
        members = [record.get("key") in template.members for record in records.values()]
        people["in_template"] = people.participant_id.isin(people.participant_id[members])
        qc = pd.DataFrame([record["qc"] for record in records.values()]).reindex(columns=QC)
        failed = qc.reason != ""
        excluded = people.scan.isin(edits.excluded) & ~failed
        qc = qc.assign(scan=people.scan, passed=~failed & ~excluded, in_template=people.in_template)
        qc = qc.assign(reason=qc.reason.mask(excluded, EXCLUDED)).astype(
            {"folded_voxels": "Int64", "etiv_mm3": "Int64"}
        )
        self.withdraw_tables()
        for (scan, hidden), kind in product(zip(qc.scan, excluded, strict=True), MAPS):
            if (misplaced := self.image(scan, kind, not hidden)).exists():
                misplaced.replace(self.image(scan, kind, hidden))
        storage.write_table(self.state / "participants.tsv", people[qc.passed])
        storage.write_table(self.root / "qc.csv", qc)
        review.write_page(self.root / "qc.html", qc, {scan: self.overlay(scan) for scan in qc.scan}, template.name)
        if not qc.passed.any():
            return qc
        volumes = {scan: pd.DataFrame(records[scan]["volumes"]) for scan in qc.scan[qc.passed]}
        storage.write_table(self.root / "volumes.csv", pd.concat(volumes, names=["scan"]).reset_index("scan"))
        for which, why in ((failed, "failed registration and are left out"), (excluded, "were excluded by hand")):
            notes = notes + [f"{which.sum()} of {len(qc)} scans {why}; see qc.html."] * bool(which.any())
        description = {"format": 1, "simulated": False, "scale": "plain", "space": template.grid.space, "notes": notes}
        storage.write_json(self.root / "cohort.json", description)
        storage.write_table(self.root / "participants.tsv", people[qc.passed])
        return qc


def write_registration(folder: Path, registered: Registered) -> None:
    """Save a scan's images and figures, or only its overlay and verdict if it failed."""
    result: Record = {"qc": (qc := quality.assess(registered))}
    review.save_overlay(folder / "overlay.png", registered)
    if not qc["reason"]:
        mark = ON_TEMPLATE + registered.template.key
        # Whole numbers compress far better than floats, and a power of two keeps the background at exactly 1.
        for kind, array, step, dtype in (
            ("warped", registered.warped, 2.0**-7, np.uint8),
            ("dbm", registered.distance_mm, 2.0**-6, np.int16),
            ("jacobian", registered.jacobian, 2.0**-10, np.uint16),
            ("tissue", registered.tissue, 2.0**-10, np.uint16),
        ):
            steps = np.rint(array / step).clip(0, np.iinfo(dtype).max).astype(dtype)
            registered.template.grid.save(folder / f"{kind}.nii.gz", steps, mark, step)
        volumes = volumetry.volumes(registered)
        result["volumes"] = volumes[: 0 if qc["note"] else None].to_dict("list")
    storage.write_json(folder / "result.json", result)


def _copy(source: Path, copy: Path) -> None:
    """A file that is the same already keeps its date, by which readers know that they have checked it."""
    if not copy.exists() or copy.read_bytes() != source.read_bytes():
        with storage.atomic(copy) as partial:
            shutil.copyfile(source, partial)
