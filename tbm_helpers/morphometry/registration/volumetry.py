"""Regional volumes in the person's own head: of tissue, or of CSF for a ventricle."""

from functools import cache, lru_cache

import numpy as np
import pandas as pd
from scipy import ndimage

from tbm_helpers.data.atlas import cerebra, region_table
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.intensity import BRIGHTEST_GREY
from tbm_helpers.morphometry.registration.template import Template

VENTRICLES = ("lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle", "fourth_ventricle")
# No registration finds the borders between gyri, so the cortex is given by lobe.
LOBES = {
    "temporal_cortex": "entorhinal parahippocampal fusiform inferior_temporal middle_temporal superior_temporal "
    "transverse_temporal",
    "parietal_cortex": "postcentral superior_parietal inferior_parietal supramarginal precuneus",
    "occipital_cortex": "cuneus lingual pericalcarine lateral_occipital",
    "frontal_cortex": "precentral paracentral superior_frontal caudal_middle_frontal rostral_middle_frontal "
    "pars_opercularis pars_triangularis pars_orbitalis lateral_orbitofrontal medial_orbitofrontal",
}
# The volumes that follow labelled ones; docs/t1.md gives the rule and the figures.
WRITTEN = [
    *("hippocampus", "amygdala", "lateral_ventricle", "thalamus", "putamen", "brainstem"),
    *("cerebellum_gray_matter", "cerebellum_white_matter", *LOBES),
]
REACH_MM = 1.5
VENTRICLE_WALL = (0.4, 0.6)  # mostly white matter, so a voxel that is half CSF is brighter there than beside grey


@cache
def regions() -> pd.DataFrame:
    """`region_table`, with each gyrus named after its lobe."""
    return region_table().replace({"region": {gyrus: lobe for lobe, gyri in LOBES.items() for gyrus in gyri.split()}})


def hippocampal_labels() -> pd.Series:
    return regions().label[regions().region == "hippocampus"]


def totals(labels: np.ndarray, weights: np.ndarray | None = None) -> pd.DataFrame:
    """Each region's sum of `weights`, in the columns `left` and `right`."""
    table = regions()
    sums = np.bincount(labels.ravel(), None if weights is None else weights.ravel(), table.label.max() + 1)
    return pd.Series(sums[table.label]).groupby([table.region, table.side]).sum().unstack()


@lru_cache(2)
def outlines(template: Template) -> tuple[np.ndarray, np.ndarray]:
    """The labels within which tissue is counted, and those within which CSF is.

    Each reaches a little beyond the atlas, so that the scan's own edge between tissue and CSF bounds the volume.
    """
    atlas, voxel_mm = template.atlas, template.grid.voxel_mm
    white = template.standard > BRIGHTEST_GREY
    ventricles = atlas.mask(*VENTRICLES)

    def grown(labels: np.ndarray) -> np.ndarray:
        away, nearest = ndimage.distance_transform_edt(labels == 0, voxel_mm, return_indices=True)
        return labels[tuple(nearest)] * (away < REACH_MM + 0.01)

    # CerebrA's hippocampus takes in some of the white matter under it, which would dilute any loss.
    tissue = np.where(white, atlas.labels * ~atlas.mask("hippocampus", *VENTRICLES), grown(atlas.labels * ~ventricles))
    return tissue, grown(atlas.labels * ventricles)


def count(registered: Registered) -> pd.DataFrame:
    """Every region's volume in mm³, in the columns `left` and `right`."""
    tissue, csf = outlines(registered.template)
    mm3 = registered.jacobian * registered.template.grid.voxel_mm.prod() * registered.aligned.scale
    csf_share = np.interp(registered.warped, VENTRICLE_WALL, [1, 0])
    # Atrophy leaves sheets of CSF around the hippocampus that are thinner than a voxel, and so too bright to be
    # counted in full. Squaring the share makes up for that, and leaves pure tissue and pure CSF as they are.
    share = registered.tissue_share ** np.where(np.isin(tissue, hippocampal_labels()), np.float32(2), np.float32(1))
    return totals(tissue, mm3 * share) + totals(csf, mm3 * csf_share)


def volumes(registered: Registered) -> pd.DataFrame:
    """A scan's rows of `volumes.csv`. Regions of which the maps' planes hold under half are left out."""
    sides, share = count(registered).round(1), covered(registered.template)
    table = {"volume_mm3": sides.sum(axis=1).round(1), "covered": share.round(2)}
    table |= {"left_mm3": sides.left, "right_mm3": sides.right}
    return pd.DataFrame(table).loc[WRITTEN].query("covered >= 0.5").reset_index()


@lru_cache(2)
def covered(template: Template) -> pd.Series:
    """The share of each region that the maps' planes hold."""
    grid, whole = template.grid, cerebra()
    heights = np.arange(whole.image.shape[2]) * whole.image.affine[2, 2] + whole.image.affine[2, 3]
    low, high = grid.positions_mm(2)[[0, -1]] + np.array([-0.5, 0.5]) * grid.voxel_mm[2]
    planes = (heights >= low) & (heights < high) if template.is_slab else slice(None)
    return totals(whole.labels[:, :, planes]).sum(axis=1) / totals(whole.labels).sum(axis=1)
