"""A template: the brain that scans are registered to, the grid of their maps, and the atlas on that grid."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from scipy import ndimage

from tbm_helpers import storage
from tbm_helpers.data.atlas import Atlas, cerebra, icbm152, resample
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.grid import Grid, Space
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration.alignment import guide_to
from tbm_helpers.morphometry.registration.fields import box_around, points, sample, shrink, values
from tbm_helpers.morphometry.registration.intensity import tissue_levels

MAP_MM = 1.5  # under a third of the voxels of 1 mm, and finer than the deformation is smooth
RECIPE = 4  # raise this whenever the chain's output changes, so that no earlier map is reused


@dataclass(frozen=True, eq=False)
class Template:
    name: str
    t1: Nifti1Image  # a whole brain, white matter near 1; ICBM152 stands in for what a slab lacks
    grid: Grid  # of the maps: the whole brain, or a slab's planes
    atlas: Atlas  # on `grid`
    members: tuple[str, ...] = ()  # the keys of the scans that were averaged
    size: tuple[float, ...] = (1, 1, 1)  # its width, length and height against ICBM152's
    recipe: int = RECIPE  # of the chain that it was made for

    @cached_property
    def anatomy(self) -> np.ndarray:
        """`t1` on the maps' grid."""
        return values(resample(shrink(self.t1, self.grid.voxel_mm.min()), self.grid))

    @cached_property
    def standard(self) -> np.ndarray:
        """`anatomy` with the bias-field correction and the standard intensities that a scan gets."""
        return sample(guide_to(self.t1).brain, points(self.grid))

    @cached_property
    def mask(self) -> np.ndarray:
        """The brain on the maps' grid, filled plane by plane, since a slab cuts the ventricles open."""
        in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
        return ndimage.binary_fill_holes(self.anatomy > 0.2, in_plane)

    @property
    def is_rough(self) -> bool:
        """Whether its voxels are too coarse to show a hippocampus, or a scan's finer faults."""
        return bool(self.grid.voxel_mm.max() > 2.5)

    @cached_property
    def is_slab(self) -> bool:
        return bool(self.grid.shape[2] < maps_grid(self.t1, "unknown").shape[2] - 8)

    @cached_property
    def key(self) -> str:
        voxels = hashlib.sha256(values(self.t1).tobytes() + self.atlas.labels.tobytes()).hexdigest()
        return storage.digest(self.recipe, voxels, self.t1.affine.tolist(), self.grid.affine.tolist(), self.grid.shape)

    def planes(self, kept: slice) -> "Template":
        """The same template, with maps of only these axial planes."""
        labels = self.atlas.labels[:, :, kept]
        grid = Grid(labels.shape, self.grid.affine @ from_matvec(np.eye(3), [0, 0, kept.start]), self.grid.space)
        return replace(self, grid=grid, atlas=Atlas(grid.image(labels)))

    def save(self, folder: Path) -> None:
        """Write the files of a cohort's `reference/`."""
        images = {"template": self.anatomy, "mask": self.mask.astype(np.uint8), "atlas": self.atlas.labels}
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in images.items():
            self.grid.image(array).to_filename(folder / f"{name}.nii.gz")
        self.t1.to_filename(folder / "target.nii.gz")
        description = {"name": self.name, "space": self.grid.space, "members": self.members, "recipe": self.recipe}
        storage.write_json(folder / "template.json", description | {"size": self.size})

    @classmethod
    def load(cls, folder: Path) -> "Template":
        description = storage.read_json(folder / "template.json")
        labels = read_volume(folder / "atlas.nii.gz")
        grid = Grid(labels.shape, labels.affine, description["space"])
        atlas = Atlas(grid.image(values(labels).astype(np.uint8)))
        target = read_volume(folder / "target.nii.gz")
        size = tuple(description.get("size", cls.size))
        return cls(description["name"], target, grid, atlas, tuple(description["members"]), size, description["recipe"])


@lru_cache(2)
def stored_template(folder: Path) -> Template:
    """A template from the store, where none changes. Each process thus prepares it once, and not for every scan."""
    return Template.load(folder)


def require_current(reference: Path) -> None:
    """Refuse to make maps that would be mixed with those of a version that registers differently."""
    if storage.read_json(reference / "template.json")["recipe"] != RECIPE:
        raise InputError(
            f"{reference.parent}: its maps come from a version that registers differently, so new ones would not "
            "match. Register all of its T1 scans again, together with the new ones, and train again on those maps."
        )


def maps_grid(t1: Nifti1Image, space: Space) -> Grid:
    voxel_mm = max(MAP_MM, round(float(nib.affines.voxel_sizes(t1.affine).min()), 2))
    return replace(box_around(values(t1) > 0.2, t1.affine, 4, voxel_mm), space=space)


@cache
def mni_template(voxel_mm: int = 1) -> Template:
    """ICBM152 with CerebrA. Larger voxels give a quick, rough registration, for tests."""
    whole = shrink(icbm152(), voxel_mm)
    data = values(whole) / float(tissue_levels(values(whole)[values(whole) > 0])[2])
    t1 = Nifti1Image(data, whole.affine)
    grid = maps_grid(t1, "mni")
    return Template("ICBM152", t1, grid, cerebra().on(grid))
