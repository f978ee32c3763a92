"""What the user decided by editing a folder's tables: scans to leave out, and labels to correct."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tbm_helpers import storage
from tbm_helpers.data.labels.tables import plain_name, read_table
from tbm_helpers.errors import InputError

Rows = dict[str, dict[str, str]]
_PASSED = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False, "": False}


@dataclass
class Edits:
    excluded: list[str]
    labels: dict[str, dict[str, list[Any]]]  # by scan and column: the value that was given, and the one typed over it

    @classmethod
    def gather(cls, root: Path, state: Path, records: dict[str, dict[str, Any]]) -> "Edits":
        """The earlier edits, and how the tables now differ from those that were written. They are saved in `state`."""
        saved = state / "edits.json"
        edits = cls(**storage.read_json(saved)) if saved.exists() else cls([], {})
        if (written := _rows(state / "participants.tsv")) is None:
            return edits
        wanted: dict[str, bool] = {}
        for path in (root / "qc.csv", root / "participants.tsv"):
            if (rows := _rows(path)) is None:
                continue
            kept = {scan for scan, row in rows.items() if path.suffix == ".tsv" or _passed(path, scan, row)}
            for scan in sorted(kept - {*written}):
                _require_map(path, scan, records)
            wanted |= {scan: scan in kept for scan in kept ^ {*written}}
            for scan in kept & {*records} if path.suffix == ".tsv" else ():
                edits._note(scan, rows[scan], written.get(scan), records[scan]["person"])
        edits.excluded = sorted(scan for scan in {*edits.excluded, *wanted} if not wanted.get(scan))
        storage.write_json(saved, vars(edits))
        return edits

    def _note(self, scan: str, row: dict[str, str], written: dict[str, str] | None, given: dict[str, Any]) -> None:
        for column, cell in row.items():
            # The blanks in a row that was put back are no decision.
            if cell != (written or {}).get(column, "") and column not in ("", "scan", "in_template"):
                self.labels.setdefault(scan, {})[column] = [given.get(column), cell or None]

    def apply(self, person: dict[str, Any]) -> dict[str, Any]:
        """A correction holds until the label that it corrected is itself changed at its source."""
        typed = self.labels.get(person["scan"], {}).items()
        return person | {column: new for column, (old, new) in typed if person.get(column) in (old, None)}


def _rows(path: Path) -> Rows | None:
    if not path.exists():
        return None
    table = read_table(path, lambda cells: "scan" in map(plain_name, cells))
    header = ["_".join(name.casefold().split()) for name in table.header]
    if "scan" not in header:
        raise InputError(
            f"{path}: it has lost its column `scan`. Put that back, or delete the file to drop your edits."
        )
    cells = zip(*map(table.column, range(len(header))), strict=True)
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    if len(by_scan := {row["scan"]: row for row in rows}) < len(rows):
        raise InputError(f"{path}: two rows name the same scan. Keep one, or delete the file to drop your edits.")
    return by_scan


def _passed(path: Path, scan: str, row: dict[str, str]) -> bool:
    if (cell := row.get("passed", "?").casefold()) not in _PASSED:
        raise InputError(f"{path}: `passed` must be True or False for {scan}. Mend it, or delete the file.")
    return _PASSED[cell]


def _require_map(path: Path, scan: str, records: dict[str, dict[str, Any]]) -> None:
    if scan not in records:
        raise InputError(f"{path}: no scan called {scan!r} was registered here. Undo that edit.")
    if reason := records[scan]["qc"]["reason"]:
        raise InputError(f"{path}: {scan} can't be put back, since it has no map: {reason} Undo that edit.")
