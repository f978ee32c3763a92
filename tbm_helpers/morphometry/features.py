"""A cohort's maps as two small tables: coarse voxels, and regional means. Neither looks at a diagnosis."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from scipy import ndimage, sparse

from tbm_helpers import storage
from tbm_helpers.data.atlas import Atlas, cerebra, region_table
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.progress import progress

LEAST_SHARE = 0.4  # of a region's volume in CerebrA: about half of it in an ordinary head, which is smaller


@dataclass(frozen=True, eq=False)
class Voxels:
    values: np.ndarray  # float32 [scans, voxels of `mask`]: the mean log-Jacobian (or grey matter) of each block
    grid: Grid
    mask: np.ndarray
    regions: pd.DataFrame  # [scans, regions]: the mean plain Jacobian (or grey matter), both sides together
    from_atlas: bool  # whether `regions` are the atlas's, or else blocks of the grid
    jacobians: bool = True  # False for grey-matter maps, whose values are not logarithms

    def image(self, vector: np.ndarray) -> Nifti1Image:
        """One value per column of `values` as a volume, 0 outside the mask."""
        volume = np.zeros(self.grid.shape, np.float32)
        volume[self.mask] = vector
        return self.grid.image(volume)

    def smoothed(self, fwhm_mm: float) -> "Voxels":
        """With each map smoothed within the mask. The regions' means stay as they are."""
        return replace(self, values=smooth(self.values, self.mask, self.grid.voxel_mm, fwhm_mm)) if fwhm_mm else self

    def save(self, path: Path) -> None:
        with storage.atomic(path) as partial, partial.open("wb") as stream:
            np.savez(
                stream,
                values=self.values,
                affine=self.grid.affine,
                space=self.grid.space,
                mask=self.mask,
                regions=self.regions.to_numpy(),
                names=self.regions.columns.to_numpy(str),
                from_atlas=self.from_atlas,
                jacobians=self.jacobians,
            )

    @classmethod
    def load(cls, path: Path) -> "Voxels":
        with np.load(path, allow_pickle=False) as stored:
            grid = Grid(stored["mask"].shape, stored["affine"], stored["space"].item())
            regions = pd.DataFrame(stored["regions"], columns=stored["names"].tolist())
            flags = bool(stored["from_atlas"]), bool(stored["jacobians"])
            return cls(stored["values"], grid, stored["mask"], regions, *flags)


def smooth(
    rows: np.ndarray, mask: np.ndarray, voxel_mm: np.ndarray, fwhm_mm: float, mirrored: bool = False
) -> np.ndarray:
    """Smooth each row of voxels within `mask`, after averaging it with its mirror image if asked."""
    opposite = (round(2 * np.nonzero(mask)[0].mean()) - np.arange(len(mask))).clip(0, len(mask) - 1)

    def blurred(row: np.ndarray) -> np.ndarray:
        volume = np.zeros(mask.shape, np.float32)
        volume[mask] = row
        volume = volume + volume[opposite] if mirrored else volume
        return ndimage.gaussian_filter(volume, fwhm_mm / 2.355 / voxel_mm, truncate=3)[mask]

    return np.stack([blurred(row) for row in rows]) / blurred(np.ones(rows.shape[1]))


class Summariser:
    """Averages volumes on one grid in blocks of about `voxel_mm`, and in regions."""

    def __init__(self, grid: Grid, brain: np.ndarray, atlas: Atlas | None, voxel_mm: float = 4.0) -> None:
        if not voxel_mm > 0:
            raise InputError(f"Cannot average the maps into voxels of {voxel_mm} mm. Choose a size above 0.")
        self.grid, self.mask, self._to_blocks = _blocks(grid, brain, voxel_mm)
        found = _atlas_regions(atlas, brain) if atlas else None
        self.from_atlas = found is not None
        names, region_of = found or _grid_regions(brain)
        present = np.unique(region_of[region_of >= 0])
        self.region_names: list[str] = names[present].tolist()
        self._brain, self._to_regions = brain, _averager(region_of, present)

    def blocks(self, volume: np.ndarray) -> np.ndarray:
        return (self._to_blocks @ volume[self._brain]).astype(np.float32)

    def regions(self, volume: np.ndarray, logs: bool) -> np.ndarray:
        # A region's volume is the sum of J, which the mean of log J would understate.
        return self._to_regions @ (np.exp(volume[self._brain]) if logs else volume[self._brain])


def gather_voxels(cohort: Cohort, voxel_mm: float = 4.0) -> Voxels:
    """Read each map once, averaging its brain voxels in blocks of about `voxel_mm`, and in regions."""
    summariser, jacobians = Summariser(cohort.grid, cohort.mask, cohort.atlas, voxel_mm), cohort.kind == "jacobian"
    values = np.empty((len(cohort.scans), int(summariser.mask.sum())), np.float32)

    def summarise(row: int) -> np.ndarray:
        volume = np.asarray(cohort.read(row).dataobj)
        values[row] = summariser.blocks(volume)
        return summariser.regions(volume, jacobians)

    rows = progress(range(len(values)), doing="Averaging", unit="maps")
    means = Parallel(READERS, require="sharedmem")(delayed(summarise)(row) for row in rows)
    regions = pd.DataFrame(means, columns=summariser.region_names)
    return Voxels(values, summariser.grid, summariser.mask, regions, summariser.from_atlas, jacobians)


def _averager(bins: np.ndarray, kept: np.ndarray) -> sparse.csr_array:
    """The matrix that averages the entries of a vector in each of the sorted bins `kept`."""
    columns = np.flatnonzero(np.isin(bins, kept))
    rows = np.searchsorted(kept, bins[columns])
    return sparse.csr_array((1 / np.bincount(rows)[rows], (rows, columns)), shape=(len(kept), len(bins)))


def _blocks(fine: Grid, brain: np.ndarray, voxel_mm: float) -> tuple[Grid, np.ndarray, sparse.csr_array]:
    """The coarse grid, its blocks that are at least half brain, and the matrix that averages into them."""
    factors = np.clip(np.rint(voxel_mm / fine.voxel_mm), 1, fine.shape).astype(int)
    x, y, z = (int(size) for size in np.ceil(fine.shape / factors))
    grid = Grid((x, y, z), fine.affine @ from_matvec(np.diag(factors).astype(float), (factors - 1) / 2), fine.space)
    block_of = np.ravel_multi_index(tuple((np.argwhere(brain) // factors).T), grid.shape)
    counts = np.bincount(block_of, minlength=x * y * z)
    kept = counts >= counts.max() / 2
    return grid, kept.reshape(grid.shape), _averager(block_of, np.flatnonzero(kept))


def _atlas_regions(atlas: Atlas, brain: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Region names, and each brain voxel's place among them (-1 for none). A slab's sliver of a region is not it."""
    table, shares = region_table(), atlas.volumes(brain) / cerebra().volumes()
    table = table[table.region.map(shares) > LEAST_SHARE]
    if table.empty:
        return None
    names, places = np.unique(table.region.to_numpy(str), return_inverse=True)
    lookup = np.full(region_table().label.max() + 1, -1)
    lookup[table.label] = places
    return names, lookup[atlas.labels[brain].astype(int)]


def _grid_regions(brain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for the brain's bounding box cut in thirds, with the left and right thirds together."""
    voxels = np.argwhere(brain)
    x, y, z = ((voxels - voxels.min(axis=0) + 0.5) * 3 // (np.ptp(voxels, axis=0) + 1)).astype(int).T
    words = product(("medial", "lateral"), ("back", "centre", "front"), ("bottom", "middle", "top"))
    return np.array(["_".join(name) for name in words]), np.ravel_multi_index((abs(x - 1), y, z), (2, 3, 3))
