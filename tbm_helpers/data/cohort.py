"""A cohort: who was scanned, on what grid, and where the data came from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.orientations import apply_orientation, axcodes2ornt
from scipy import ndimage

from tbm_helpers.data.atlas import Atlas, cerebra, icbm152, resample
from tbm_helpers.data.checks import map_statistics, same_grid
from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.files.headers import Header, read_header
from tbm_helpers.data.files.scales import AMOUNTS, to_log
from tbm_helpers.data.files.survey import Survey
from tbm_helpers.data.files.volumes import read_planes, read_stored, read_volume, real_values
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.reading import GROUPS

_MAPS_FOR_MASK = 9


def groups_in(table: pd.DataFrame) -> list[str]:
    """The diagnoses that a table holds, mildest first: in the order of its categories, or else CN, MCI and AD."""
    present = list(table.diagnosis.dropna().unique())
    order = table.diagnosis.cat.categories if table.diagnosis.dtype == "category" else (*GROUPS, *sorted(present))
    return [group for group in dict.fromkeys(order) if group in present]


@dataclass(frozen=True, eq=False)
class Contents:
    """What was read: all that a cohort and its inspection have in common."""

    # A row per scan, indexed from 0: scan, participant_id, diagnosis, age, sex, site, in_template and path, then the
    # label table's other numbers and categories, under their names in lower case.
    scans: pd.DataFrame
    grid: Grid | None  # None for T1 scans, which need not share one
    scale: str | None  # how the files store their values: a key of `scales.SCALES`, or None where it can't be told
    orientation: str
    origin: str  # for a figure's corner: "simulated data", or a name that holds no participant id
    simulated: bool
    fingerprint: str  # changes with any voxel or any of the first seven columns, and not with where the files are
    excluded: pd.DataFrame  # item, reason
    notes: tuple[str, ...]  # limits to state beside results, such as "CDR 0.5 stands in for MCI"; they name nobody
    account: tuple[str, ...]  # how many files were used and left out, and each decision; it names nobody either
    surveys: Mapping[str, Survey] = field(repr=False)  # by `scans.path`
    references: Mapping[str, str] = field(repr=False)

    @property
    def kind(self) -> Literal["jacobian", "grey_matter", "t1"]:
        return "t1" if self.scale == "t1" else "grey_matter" if self.scale in AMOUNTS else "jacobian"

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(groups_in(self.scans))

    @property
    def people(self) -> pd.DataFrame:
        """A row per person: their first scan's row, keeping its index in `scans`."""
        return self.scans.drop_duplicates("participant_id")

    @cached_property
    def statistics(self) -> pd.DataFrame:
        """A few numbers for each map, and whether it stands apart: see `checks.map_statistics`."""
        return map_statistics(self.scans, self.surveys, self.scale)


@dataclass(frozen=True, eq=False)
class Cohort(Contents):
    """Maps that passed every check."""

    grid: Grid
    scale: str

    def read(self, row: int) -> Nifti1Image:
        """One map in RAS as float32: the log-Jacobian (or modulated grey matter), 0 in the background."""
        header, survey = self._open(row)
        values = real_values(apply_orientation(read_stored(header), header.to_ras), header)
        return self.grid.image(to_log(values, self.scale, survey.background))

    def planes(self, row: int, cuts: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """`read(row)` at each (axis, index), without converting the rest of the volume."""
        header, survey = self._open(row)
        return [to_log(plane, self.scale, survey.background) for plane in read_planes(header, cuts)]

    def _open(self, row: int) -> tuple[Header, Survey]:
        source = self.scans.path.iat[row]
        header, survey = read_header(source, self.orientation), self.surveys[source]
        if list(archives.stamp(header.voxels)[:2]) != survey.stamp:
            raise InputError(f"{source}: it has changed since the cohort was checked. Open the cohort again.")
        return header, survey

    def stored_cut(self, axis: int, index: int) -> tuple[int, int]:
        """The (axis, index) on the RAS grid of a plane counted along the files' own axes, as the paper counts."""
        usual = Counter(survey.axes for survey in self.surveys.values()).most_common(1)[0][0]
        ras_axis, direction = map(int, axcodes2ornt(usual)[axis])
        return ras_axis, range(self.grid.shape[ras_axis])[::direction][index]

    def reference(self, name: str) -> Nifti1Image | None:
        """`reference/<name>.nii.gz` of the cohort's folder, in RAS on the grid, if there is one."""
        if name not in self.references:
            return None
        image = read_volume(self.references[name], self.orientation)
        if same_grid(self.grid, Grid(image.shape, image.affine)):
            return self.grid.image(np.asarray(image.dataobj))
        return resample(image, self.grid, order=0 if name in ("atlas", "mask") else 1)

    @cached_property
    def mask(self) -> np.ndarray:
        """Where the maps hold data (the brain), on the grid."""
        if (given := self.reference("mask")) is not None:
            return np.asarray(given.dataobj) > 0
        rows = np.unique(np.linspace(0, len(self.scans) - 1, _MAPS_FOR_MASK).astype(int))
        least = 0.1 if self.kind == "grey_matter" else 0

        def filled(row: int) -> np.ndarray:
            values = np.asarray(self.read(row).dataobj)
            return (np.abs(values, out=values) > least).view(np.uint8)

        with ThreadPoolExecutor(READERS) as pool:
            mask = reduce(np.add, pool.map(filled, rows)) > len(rows) // 3
        if mask.mean() > 0.9 and self.anatomy is not None:
            # Unmasked maps hold values in the air too.
            anatomy = np.asarray(self.anatomy.dataobj)
            return mask & ndimage.binary_fill_holes(anatomy > 0.05 * anatomy.max())
        return mask

    @cached_property
    def anatomy(self) -> Nifti1Image | None:
        """A T1 template on the grid, when one is known to fit."""
        if (given := self.reference("template")) is not None:
            return given
        return resample(icbm152(), self.grid) if self.grid.space == "mni" else None

    @cached_property
    def atlas(self) -> Atlas | None:
        """The atlas on the grid, when it is known to fit."""
        if (given := self.reference("atlas")) is not None:
            return Atlas(self.grid.image(np.rint(given.dataobj).astype(np.uint8)))
        return cerebra().on(self.grid) if self.grid.space == "mni" else None
