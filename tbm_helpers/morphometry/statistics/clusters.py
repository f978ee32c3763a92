"""Reading a corrected map: its clusters by name, and its files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage

from tbm_helpers.data.atlas import Atlas
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.morphometry.features import Voxels
from tbm_helpers.morphometry.statistics.inference import Difference

COLUMNS = ["comparison", "volume_ml", "mean_percent", "peak_t", "p_corrected", "x_mm", "y_mm", "z_mm", "regions"]
NAMED_REGIONS = 3


def cluster_table(found: Difference, voxels: Voxels, atlas: Atlas | None = None) -> pd.DataFrame:
    """A row per connected set of significant voxels of one sign, the strongest first.

    `mean_percent` overstates the effect, because these voxels were picked for being extreme. nilearn's
    `get_clusters_table` gives neither that mean, the corrected p nor the regions, which are most of this function.
    """
    labels = atlas.on(voxels.grid).labels[voxels.mask] if atlas else None
    places = apply_affine(voxels.grid.affine, np.argwhere(voxels.mask))
    rows = []
    for sign in (1, -1):
        marked = np.asarray(voxels.image(found.significant & (sign * found.t > 0)).dataobj)
        numbered, count = ndimage.label(marked, np.ones((3, 3, 3)))
        numbers = numbered[voxels.mask]
        for number in range(1, count + 1):
            own = np.flatnonzero(numbers == number)
            peak = own[np.abs(found.t[own]).argmax()]
            size = len(own) * voxels.grid.voxel_mm.prod() / 1000
            names = _names(atlas, labels[own]) if atlas and labels is not None else ""
            rows.append(
                [found.name, size, found.percent[own].mean(), found.t[peak], found.p[peak], *places[peak], names]
            )
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[1:-1], float))  # even if it is empty
    table = table.sort_values("peak_t", key=abs, ascending=False, ignore_index=True)
    return table if atlas else table.drop(columns="regions")


def _names(atlas: Atlas, labels: np.ndarray) -> str:
    shares = pd.Series(labels).value_counts(normalize=True).head(NAMED_REGIONS)
    return ", ".join(f"{atlas.name(label) or 'unlabelled'} ({share:.0%})" for label, share in shares.items())


def save_maps(found: Difference, voxels: Voxels, cohort: Cohort, folder: Path) -> list[Path]:
    """Write the effect in percent, t, the corrected -log10 p, and the effect where it is significant."""
    maps = {
        "percent": found.percent,
        "t": found.t,
        "logp_corrected": -np.log10(found.p),
        "percent_significant": found.percent * found.significant,
    }
    stem = re.sub(r"[^\w.-]+", "_", "_vs_".join(filter(None, [found.group, found.reference])))
    paths = [folder / f"{stem}_{name}.nii.gz" for name in maps]
    for path, values in zip(paths, maps.values(), strict=True):
        voxels.grid.save(path, np.asarray(voxels.image(values).dataobj), found.name + ", simulated" * cohort.simulated)
    return paths
