"""Everything that is known of a cohort before any training, as data and as a report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from tbm_helpers.data.account import files_of
from tbm_helpers.data.checks import describe_grid
from tbm_helpers.data.cohort import Cohort, Contents, groups_in
from tbm_helpers.data.files.scales import SCALES
from tbm_helpers.errors import InputError, printable

_SPACES = {
    "mni": "MNI, so the atlas fits",
    "adni": "ADNI's own template: slices go by the paper's voxel indices",
    "unknown": "not known to be MNI (`-p space mni` if it is)",
}
_EXAMPLES = 3
_PROBLEMS_IN_ERROR = 20


def count_groups(scans: pd.DataFrame) -> dict[str, int]:
    """The people in each group that has any."""
    counts = Counter(scans.drop_duplicates("participant_id").diagnosis)
    return {group: counts[group] for group in groups_in(scans)}


@dataclass(frozen=True, eq=False)
class Inspection(Contents):
    data: str
    labels: str | None  # the table that was read; None where folders give the diagnoses
    problems: tuple[str, ...]  # each one stops a run
    warnings: tuple[str, ...]
    files_found: int
    columns: Mapping[str, str]  # the label table's column for each role

    @property
    def hashes(self) -> dict[str, str]:
        """Each scan's `volumes.content_hash`."""
        pairs = zip(self.scans.scan, self.scans.path, strict=True)
        return {scan: self.surveys[source].hash for scan, source in pairs if source in self.surveys}

    def require_sound(self) -> None:
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            lines = [f"- {problem}" for problem in self.problems[:_PROBLEMS_IN_ERROR]]
            if len(self.problems) > len(lines):
                lines.append(f"`tbm check` lists the other {len(self.problems) - len(lines)}.")
            raise InputError("\n".join([f"{self.data} has {len(self.problems)} problems:", *lines]))

    def cohort(self) -> Cohort:
        self.require_sound()
        if self.kind == "t1" or self.grid is None or self.scale is None:
            raise InputError(
                f"{self.data}: these are T1 scans, not Jacobian maps. `tbm run` registers them by itself, and "
                "`tbm jacobian FOLDER --out DIR` writes their maps. If they are maps, say so with `-p scale`."
            )
        return Cohort(**{field.name: getattr(self, field.name) for field in fields(Cohort)})

    def to_json(self) -> dict[str, Any]:
        """What `tbm check --json` prints."""
        grid = self.grid and {"shape": list(self.grid.shape), "voxel_mm": self.grid.voxel_mm.round(4).tolist()}
        return {
            "subjects": int(self.scans.participant_id.nunique()),
            "scans": len(self.scans),
            "groups": count_groups(self.scans),
            "files": {"found": self.files_found, "used": len(self.scans), "left_out": len(files_of(self.excluded))},
            "columns": dict(self.columns),
            "account": list(self.account),
            "excluded": self.excluded.to_dict("records"),
            "problems": list(self.problems),
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "kind": self.kind,
            "scale": self.scale,
            "grid": grid,
            "space": self.grid and self.grid.space,
            "orientations": dict(Counter(survey.axes for survey in self.surveys.values())),
            "outliers": self.statistics.scan[self.statistics.outlying != ""].tolist(),
            "scan_order": self.scans.scan.tolist(),
            "simulated": self.simulated,
            "fingerprint": self.fingerprint,
        }

    def report(self, slices: str = "") -> str:
        """The check as plain text. `slices` is a sentence on what the slices will cover."""
        summary = self.to_json()
        groups = ", ".join(f"{count} {group}" for group, count in summary["groups"].items())
        stored = ", ".join(f"{count} stored as {axes}" for axes, count in summary["orientations"].items())
        facts = {
            "Data": self.data + (" (simulated)" if self.simulated else ""),
            "Labels": self.labels or ("the folders' names" if groups else "none"),
            "People": f"{summary['subjects']} with {summary['scans']} scans" + (f": {groups}" if groups else ""),
            "Values": SCALES.get(self.scale or "", "unknown") + "; `tbm run` registers them" * (self.kind == "t1"),
            "Grid": self.grid and describe_grid(self.grid),
            "Space": self.grid and _SPACES[self.grid.space],
            "Orientation": stored and f"{stored}; all are read as RAS",
            "Slices": slices,
            "Outlying": self.grid and (", ".join(summary["outliers"]) or "no map"),
        }
        lines = [f"{name:<12} {fact}" for name, fact in facts.items() if fact]
        sections = {
            "How it was read": self.account,
            f"Left out ({len(self.excluded)}; `tbm check --json` lists each)": self._left_out(),
            "Limits": self.notes,
            "Warnings": self.warnings,
            f"Problems ({len(self.problems)}), each of which stops a run": self.problems,
        }
        for title, entries in sections.items():
            lines += ["", title, *(f"- {entry}" for entry in entries)] if entries else []
        lines += [] if self.problems else ["", "No problems found."]
        return printable(lines)

    def _left_out(self) -> list[str]:
        entries = []
        for reason, items in self.excluded.groupby("reason", sort=False).item:
            more = f"; and {len(items) - _EXAMPLES} more" if len(items) > _EXAMPLES else ""
            entries.append(f"{reason} ({len(items)}): {'; '.join(items[:_EXAMPLES])}{more}")
        return entries
