"""Taking a saliency method's maps of single slices back into the volume. Notebook 11 holds the methods."""

import numpy as np
import pandas as pd

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.grid import AXES
from tbm_helpers.learning.slices import Recipe, SliceSet


def group_maps(maps: np.ndarray, tested: SliceSet, cohort: Cohort) -> dict[str, np.ndarray]:
    """Each group's mean map on the cohort's grid, in units of its mean over the part of the brain that is sliced.

    `maps` has a picture of any size for each row of `tested`, or a stack of them where a row is a scan. Evidence
    against the diagnosis is left out of the mean map.
    """
    covered, volumes = sliced_brain(tested.recipe, cohort), {}
    for group in tested.groups:
        own = (tested.table.diagnosis == group).to_numpy()
        mean = maps[own].mean(axis=0) if maps.ndim == 4 else _mean_by_plane(maps[own], tested.table[own], tested.recipe)
        volume = in_volume(mean.clip(0), tested.recipe, cohort.grid.shape) * covered
        volumes[group] = volume / (volume[covered].mean() or 1)
    return volumes


def _mean_by_plane(maps: np.ndarray, table: pd.DataFrame, recipe: Recipe) -> np.ndarray:
    by_plane, blank = table.groupby(["axis", "index"]).indices, np.zeros(maps.shape[1:], np.float32)
    rows = (by_plane.get((AXES[axis], index)) for axis, index in recipe.cuts)
    return np.stack([blank if each is None else maps[each].mean(axis=0) for each in rows])


def in_volume(pictures: np.ndarray, recipe: Recipe, shape: tuple[int, ...]) -> np.ndarray:
    """A picture per cut as a volume. Planes between parallel cuts take the nearest one's values."""
    totals, counts = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    for picture, (axis, index) in zip(pictures, recipe.cuts, strict=True):
        parallel = np.array([other for across, other in recipe.cuts if across == axis])
        between = np.arange(parallel.min(), parallel.max() + 1)
        planes = between[parallel[np.abs(between[:, None] - parallel).argmin(axis=1)] == index]
        np.moveaxis(totals, axis, 0)[planes] += recipe.plane(picture, axis, shape)
        np.moveaxis(counts, axis, 0)[planes] += 1
    return totals / np.maximum(counts, 1)


def sliced_brain(recipe: Recipe, cohort: Cohort) -> np.ndarray:
    """A mask of the brain between the recipe's outermost planes."""
    return cohort.mask & (in_volume(np.ones((len(recipe.cuts), 2, 2)), recipe, cohort.grid.shape) > 0)
