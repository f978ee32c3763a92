"""A cohort: who was scanned, on what grid, and where the data came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from tbm_helpers.data.atlas import Atlas
from tbm_helpers.data.grid import Grid

GROUPS = ("CN", "MCI", "AD")


@dataclass(frozen=True, eq=False)
class Cohort:
    scans: pd.DataFrame  # scan, participant_id, diagnosis, age, sex, site, in_template, path; indexed 0..n-1
    grid: Grid
    origin: str  # for a figure's corner: "simulated data", or a name that holds no participant id
    simulated: bool
    kind: Literal["jacobian", "grey_matter"]
    fingerprint: str  # changes with any voxel, label or reading parameter, and not with where the files are
    excluded: pd.DataFrame  # item, reason
    notes: tuple[str, ...]  # limits to state beside results, such as "CDR 0.5 stands in for MCI"

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(group for group in GROUPS if group in set(self.scans.diagnosis))

    @property
    def people(self) -> pd.DataFrame:
        """A row per person: their first scan's row, keeping its index in `scans`."""
        return self.scans.drop_duplicates("participant_id")

    def read(self, row: int) -> Nifti1Image:
        """One map in RAS as float32: the log-Jacobian (or modulated grey matter), 0 in the background."""
        raise NotImplementedError

    def planes(self, row: int, cuts: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """`read(row)` at each (axis, index), without converting the rest of the volume."""
        values = np.asarray(self.read(row).dataobj)
        return [values.take(index, axis) for axis, index in cuts]

    def reference(self, name: str) -> Nifti1Image | None:
        """`reference/<name>.nii.gz` of the cohort's folder, in RAS, if there is one."""
        raise NotImplementedError

    @property
    def mask(self) -> np.ndarray:
        """Where the maps hold data (the brain), on the grid."""
        raise NotImplementedError

    @property
    def anatomy(self) -> Nifti1Image | None:
        """A T1 template on the grid, when one is known to fit."""
        raise NotImplementedError

    @property
    def atlas(self) -> Atlas | None:
        """The atlas on the grid, when it is known to fit."""
        raise NotImplementedError
