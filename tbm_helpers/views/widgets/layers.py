"""The maps that can be browsed: a person, a group's mean, a difference, an overlay. Each is read on first use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations

import nibabel as nib
import numpy as np
from nibabel import Nifti1Image
from nibabel.spatialimages import SpatialImage

from tbm_helpers.data.checks import same_grid
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.views.widgets.colours import LOG_JACOBIAN, ColourScale, fitted


@dataclass(frozen=True, eq=False)
class Layer:
    title: str
    values: np.ndarray
    scale: ColourScale
    against: str = "the template"
    sparse: bool = False  # zero means "nothing here", wherever the brain's mask lies
    significant: np.ndarray | None = None


class Layers:
    """Holds two people, the groups' means and their differences at most, however large the cohort."""

    def __init__(self, cohort: Cohort, progress: Callable[[str], None] = lambda _: None) -> None:
        self.cohort, self._progress = cohort, progress
        self._units = LOG_JACOBIAN if cohort.kind == "jacobian" else "grey matter"
        self.pairs = [(later, earlier) for earlier, later in combinations(cohort.groups, 2)]
        self.person = lru_cache(maxsize=2)(self._person)
        self.mean = cache(self._mean)
        self.difference = cache(self._difference)

    def _read(self, row: int) -> np.ndarray:
        return np.asarray(self.cohort.read(row).dataobj)

    def _scale(self, change: float) -> ColourScale:
        """One scale for everyone, so that colours can be compared between people and between groups."""
        return (
            ColourScale(float(np.log1p(change)))
            if self._units == LOG_JACOBIAN
            else ColourScale(1, self._units, signed=False)
        )

    def _person(self, row: int) -> Layer:
        return Layer(f"One person, {self.cohort.scans.diagnosis[row]}", self._read(row), self._scale(1))

    def _mean(self, group: str) -> Layer:
        people = self.cohort.people
        rows = people.index[people.diagnosis == group]
        total = np.zeros(self.cohort.grid.shape, np.float32, "F")
        with ThreadPoolExecutor(READERS) as pool:
            for done in range(0, len(rows), READERS):
                self._progress(f"Averaging {group}: {done} of {len(rows)} people")
                for values in pool.map(self._read, rows[done : done + READERS]):
                    total += values
        return Layer(f"{group} mean (n = {len(rows)})", total / len(rows), self._scale(1))

    def _difference(self, group: str, other: str) -> Layer:
        values = self.mean(group).values - self.mean(other).values
        if self._units == LOG_JACOBIAN:
            scale = self._scale(0.3)
        else:
            scale = ColourScale(fitted(values, "").limit, f"grey matter, {group} minus {other}")
        return Layer(f"{group} against {other}, difference of means", values, scale, f"in {other}")


def overlay_layer(overlay: Nifti1Image, grid: Grid, name: str, units: str, significant: Nifti1Image | None) -> Layer:
    values = _on_grid(overlay, grid, "overlay")
    found = None if significant is None else np.abs(_on_grid(significant, grid, "mask of significant voxels")) > 0
    return Layer(name, values, fitted(values[np.isfinite(values)], units), "the reference", True, found)


def _on_grid(given: Nifti1Image, grid: Grid, role: str) -> np.ndarray:
    """An image's values in the grid's order, with zero for NaN."""
    if not isinstance(given, SpatialImage):
        raise InputError(
            f"The {role} is a {type(given).__name__}, not an image. Load a file with nibabel.load(path), "
            "or wrap an array with cohort.grid.image(values)."
        )
    image = nib.as_closest_canonical(nib.squeeze_image(given)) if len(given.shape) > 2 else given
    if not same_grid(grid, Grid(image.shape, image.affine)):
        raise InputError(
            f"{given.get_filename() or f'The {role}'} is not on the cohort's grid: it has {image.shape} voxels from "
            f"{image.affine[:3, 3].round(1)} mm, against {grid.shape} from {grid.affine[:3, 3].round(1)} mm. If it "
            "is one volume in the same space, use tbm_helpers.data.atlas.resample(image, cohort.grid)."
        )
    values = np.asarray(image.dataobj, np.float32)
    return np.where(np.isnan(values), np.float32(0), values)
