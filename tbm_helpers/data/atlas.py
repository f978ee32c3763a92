"""The ICBM152 template and the CerebrA atlas (see resources/CREDIT.md)."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.data.grid import Grid

RESOURCES = Path(__file__).parent / "resources"


@cache
def region_table() -> pd.DataFrame:
    """A row per CerebrA label: `label`, `region` (such as `lateral_ventricle`) and `side` (`left` or `right`)."""
    table = pd.read_csv(RESOURCES / "cerebra.csv")
    table["region"] = table["Label Name"].str.strip().str.lower().str.replace(r"\W+", "_", regex=True)
    sides = table.rename(columns={"RH Label": "right", "LH Labels": "left"})
    return sides.melt("region", ["left", "right"], "side", "label").sort_values("label", ignore_index=True)


def region_totals(labels: np.ndarray, weights: np.ndarray | None = None) -> pd.Series:
    """Each region's count of voxels, or its sum of `weights`, both sides together."""
    table, named = region_table(), labels > 0
    totals = np.bincount(labels[named].astype(int), None if weights is None else weights[named], table.label.max() + 1)
    return pd.Series(totals[table.label], table.region).groupby("region").sum()


def resample(image: Nifti1Image, grid: Grid, order: int = 1) -> Nifti1Image:
    """`image` on `grid`, by world coordinates; order 0 keeps labels whole."""
    values = np.asarray(image.dataobj, dtype=np.float32 if order else None)
    to_source = np.linalg.inv(image.affine) @ grid.affine
    return grid.image(ndimage.affine_transform(values, to_source, output_shape=grid.shape, order=order))


@dataclass(frozen=True, eq=False)
class Atlas:
    """CerebrA's labels on some grid."""

    image: Nifti1Image

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.image.dataobj)

    def mask(self, *regions: str, side: Literal["left", "right"] | None = None) -> np.ndarray:
        table = region_table()
        if unknown := set(regions) - set(table.region):
            raise KeyError(f"CerebrA has no region {sorted(unknown)}; see region_table()")
        rows = table[table.region.isin(regions) & ((table.side == side) | (side is None))]
        return np.isin(self.labels, rows.label)

    def name(self, label: int) -> str:
        """Such as "left hippocampus"; empty where the atlas has no label."""
        rows = region_table().query("label == @label")
        return " ".join(f"{row.side} {row.region.replace('_', ' ')}" for row in rows.itertuples())

    def volumes(self, within: np.ndarray | None = None) -> pd.Series:
        """Each region's volume in mm³, both sides together."""
        labels = self.labels if within is None else self.labels[within]
        return region_totals(labels) * nib.affines.voxel_sizes(self.image.affine).prod()

    def on(self, grid: Grid) -> "Atlas":
        return Atlas(resample(self.image, grid, order=0))


@cache
def cerebra() -> Atlas:
    """The atlas in MNI space, at 1 mm."""
    stored = nib.load(RESOURCES / "cerebra.nii.gz")
    return Atlas(Grid(stored.shape, stored.affine, "mni").image(np.asarray(stored.dataobj)))


@cache
def icbm152() -> Nifti1Image:
    """nilearn's skull-stripped ICBM152 2009a T1 template at 1 mm, from 0 to 1."""
    from nilearn.datasets import load_mni152_template

    return load_mni152_template(resolution=1)
