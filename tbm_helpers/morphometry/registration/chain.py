"""One scan, from its voxels to its Jacobian map."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.data.atlas import cerebra, region_totals, resample
from tbm_helpers.morphometry.registration import engine, skull
from tbm_helpers.morphometry.registration.alignment import Aligned, align
from tbm_helpers.morphometry.registration.fields import (
    box_around,
    grid_of,
    moved,
    points,
    sample,
    shrink,
    unfold,
    values,
    within,
)
from tbm_helpers.morphometry.registration.intensity import without_fluid
from tbm_helpers.morphometry.registration.template import Template, brain_mask

# greedy's options: iterations at each level from coarse to fine, then the smoothing of each step and of the total.
WHOLE_BRAIN = "-n 40x8 -s 8mm 1.2mm"
DEEP_BRAIN = "-n 30x16 -s 2.5vox 0.5vox"
# Small structures that Alzheimer's disease changes first, and those that lie among them.
DEEP_REGIONS = ("hippocampus", "amygdala", "lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle")
DEEP_NUCLEI = ("thalamus", "caudate", "putamen", "pallidum", "accumbens_area", "ventral_diencephalon")
WHOLE_MM, DEEP_MM, MARGIN_MM, FADE_MM = 2.0, 1.2, 6, 20


@dataclass(frozen=True, eq=False)
class Registered:
    """A scan against a template. The arrays are on the template's grid."""

    template: Template
    aligned: Aligned
    displacement: np.ndarray  # the non-linear part, from the template to the person
    jacobian: np.ndarray  # its plain determinant; 1 outside `mask`
    warped: np.ndarray  # the person's brain in the template's shape
    seen: np.ndarray  # where the scan has data
    anatomy: np.ndarray  # the template's own brain
    mask: np.ndarray

    @property
    def distance_mm(self) -> np.ndarray:
        """How far each voxel moved: the measure of deformation-based morphometry (DBM)."""
        return np.linalg.norm(self.displacement, axis=-1) * self.mask

    def in_scan(self, at: np.ndarray) -> np.ndarray:
        """Where world points of the template lie in the scan's world."""
        field = Nifti1Image(self.displacement, self.template.grid.affine)
        return moved(self.aligned.to_scan, at + sample(field, at, outside=None))

    def volumes(self) -> pd.DataFrame:
        """Each region's volume in the person's own head, both sides together.

        `covered` is the share of the region that the maps' planes hold. Regions under half covered are left out.
        """
        grid, whole = self.template.grid, cerebra()
        heights = np.arange(whole.image.shape[2]) * whole.image.affine[2, 2] + whole.image.affine[2, 3]
        low, high = grid.positions_mm(2)[[0, -1]] + np.array([-0.5, 0.5]) * grid.voxel_mm[2]
        planes = (heights >= low) & (heights < high) if self.template.is_slab else slice(None)
        volume = region_totals(self.template.atlas.labels, self.jacobian) * grid.voxel_mm.prod() * self.aligned.scale
        covered = region_totals(whole.labels[:, :, planes]) / region_totals(whole.labels)
        return pd.DataFrame({"volume_mm3": volume.round(1), "covered": covered.round(2)})[covered >= 0.5].reset_index()


def register(scan: Nifti1Image, template: Template, refine: bool = True) -> Registered:
    """The whole chain. Without `refine`, the deep structures get no finer pass of their own."""
    return deform(align(scan, template.t1), template, refine)


def deform(aligned: Aligned, template: Template, refine: bool = True) -> Registered:
    """The non-linear half of the chain: the whole brain at 2 mm, then the deep structures at 1.2 mm."""
    grid, anatomy = template.grid, template.anatomy
    mask, start = brain_mask(anatomy), points(grid)
    unsure = grid.image(skull.unsure_outline(template.atlas, mask))
    whole = _whole_brain(aligned.brain, template, mask, unsure)
    at = start
    if refine and grid.voxel_mm.max() < 2 and (deep := template.atlas.mask(*DEEP_REGIONS, *DEEP_NUCLEI)).any():
        at = start + sample(_deep_brain(aligned.brain, template, deep, whole, unsure), start)
    displacement = at + sample(whole, at, outside=None) - start
    jacobian = np.where(mask, unfold(displacement, grid, mask), np.float32(1))
    end = start + displacement
    seen = within(aligned.brain, end)
    warped = sample(aligned.brain, end, outside=None) * seen
    return Registered(template, aligned, displacement, jacobian, warped, seen, anatomy, mask)


def _whole_brain(brain: Nifti1Image, template: Template, mask: np.ndarray, unsure: Nifti1Image) -> Nifti1Image:
    voxel_mm = max(WHOLE_MM, template.grid.voxel_mm.max())
    grid = box_around(mask, template.grid.affine, 6, voxel_mm, multiple=2)
    at, depth = points(grid), skull.depth_mm(template.t1)
    target, tissue = (shrink(without_fluid(image, depth), voxel_mm) for image in (template.t1, brain))
    return _match(grid.image(sample(target, at)), tissue, at, unsure, WHOLE_BRAIN)


def _deep_brain(
    brain: Nifti1Image, template: Template, deep: np.ndarray, whole: Nifti1Image, unsure: Nifti1Image
) -> Nifti1Image:
    """What `whole` left undone around the deep structures, fading to nothing with the distance from them.

    This pass sees the fluid as it is: blacking it out would erase the thin, faint spaces that outline the hippocampus.
    """
    grid = box_around(deep, template.grid.affine, MARGIN_MM + 1, DEEP_MM, multiple=2)
    at = points(grid)
    target = sample(template.t1, at)
    field = values(_match(grid.image(target), brain, at + sample(whole, at, outside=None), unsure, DEEP_BRAIN))
    # Fading by the box's faces alone would draw a rectangle on every map.
    away = ndimage.distance_transform_edt(values(resample(template.grid.image(deep.astype(np.uint8)), grid, 0)) == 0)
    weight = np.cos((away * DEEP_MM / FADE_MM).clip(0, 1) * np.pi / 2).astype(np.float32) ** 2
    for axis, size in enumerate(grid.shape):
        inward = (np.minimum(np.arange(size), np.arange(size)[::-1]) * DEEP_MM / MARGIN_MM).clip(0, 1)
        np.moveaxis(weight, axis, -1)[...] *= np.sin(inward * np.pi / 2) ** 2
    return Nifti1Image(field * weight[..., None], grid.affine)


def _match(target: Nifti1Image, brain: Nifti1Image, at: np.ndarray, unsure: Nifti1Image, options: str) -> Nifti1Image:
    """Register `brain`, as it looks at the points `at`, to `target`."""
    seen = within(brain, at)
    # The template stands in for what the scan does not cover, so that the cut is not mistaken for the brain's edge.
    moving = np.where(seen, sample(brain, at, outside=None), values(target))
    used = seen & ndimage.maximum_filter(values(target) > 0.1, 5) & (values(resample(unsure, grid_of(target))) < 0.5)
    return engine.deform(target, moving, used, options)
