"""The voxel grid that a cohort's maps share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from isal import igzip
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes

from tbm_helpers.storage import atomic

Space = Literal["mni", "adni", "unknown"]
AXES = ("sagittal", "coronal", "axial")


@dataclass(frozen=True, eq=False)
class Grid:
    """A grid in RAS order: indices grow towards the right, the front and the top of the head."""

    shape: tuple[int, int, int]
    affine: np.ndarray
    space: Space = "unknown"

    @property
    def voxel_mm(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    def positions_mm(self, axis: int) -> np.ndarray:
        """The world coordinate of each plane across `axis`, taken at the plane's centre."""
        voxels = np.tile((np.array(self.shape) - 1) / 2, (self.shape[axis], 1))
        voxels[:, axis] = np.arange(self.shape[axis])
        return voxels @ self.affine[axis, :3] + self.affine[axis, 3]

    def image(self, values: np.ndarray) -> Nifti1Image:
        image = Nifti1Image(values, self.affine)
        code = "mni" if self.space == "mni" else "aligned"
        image.set_sform(self.affine, code)
        image.set_qform(self.affine, code)
        image.header.set_xyzt_units("mm")
        return image

    def save(self, path: Path, values: np.ndarray, description: str = "", step: float | None = None) -> None:
        """With `step`, `values` are whole numbers that count steps of that size."""
        image = self.image(values)
        image.header.set_slope_inter(step, None if step is None else 0)
        image.header["descrip"] = description.encode()
        content = image.to_bytes()
        with atomic(path) as partial:  # nibabel's own gzip would take longer than simulating a map
            partial.write_bytes(igzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
