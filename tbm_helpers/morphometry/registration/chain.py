"""One scan, from its voxels to its Jacobian map."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.data.atlas import resample
from tbm_helpers.morphometry.registration import engine, skull
from tbm_helpers.morphometry.registration.alignment import Aligned, align, guide_to
from tbm_helpers.morphometry.registration.engine import Demons
from tbm_helpers.morphometry.registration.fields import (
    blurred,
    box_around,
    grid_of,
    moved,
    points,
    sample,
    unfold,
    values,
    within,
)
from tbm_helpers.morphometry.registration.intensity import tissue_share, without_csf
from tbm_helpers.morphometry.registration.template import Template

WHOLE_BRAIN = Demons(((4, 30), (2, 40), (1, 6)), fluid=2, elastic=0.6, window=2)
DEEP_BRAIN = Demons(((2, 30), (1, 14)), fluid=1.6, elastic=0.5, window=1.5, csf=150, expel=260)
# Small structures that Alzheimer's disease changes first, and those that lie among them.
DEEP_REGIONS = (
    *("hippocampus", "amygdala", "lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle"),
    *("thalamus", "caudate", "putamen", "pallidum", "accumbens_area", "ventral_diencephalon"),
)
WHOLE_MM, DEEP_MM, MARGIN_MM, FADE_MM = 2.0, 1.2, 6, 20


@dataclass(frozen=True, eq=False)
class Registered:
    """A scan against a template. The arrays are on the template's grid."""

    template: Template
    aligned: Aligned
    displacement: np.ndarray  # the non-linear part, from the template to the person
    jacobian: np.ndarray  # its plain determinant; 1 outside `mask`
    warped: np.ndarray  # the person's brain in the template's shape
    tissue_share: np.ndarray  # how much of each voxel of `warped` is grey or white matter, and not CSF
    seen: np.ndarray  # where the scan has data; elsewhere the template stands in

    @property
    def anatomy(self) -> np.ndarray:
        return self.template.anatomy

    @property
    def mask(self) -> np.ndarray:
        return self.template.mask

    @cached_property
    def tissue(self) -> np.ndarray:
        """The tissue-weighted map: the person's volume of tissue for each unit of the template's volume."""
        return self.jacobian * self.tissue_share * self.mask

    @property
    def distance_mm(self) -> np.ndarray:
        """How far each voxel moved: the measure of deformation-based morphometry (DBM)."""
        return np.linalg.norm(self.displacement, axis=-1) * self.mask

    def in_scan(self, at: np.ndarray) -> np.ndarray:
        """Where world points of the template lie in the scan's world."""
        field = Nifti1Image(self.displacement, self.template.grid.affine)
        return moved(self.aligned.to_scan, at + sample(field, at, outside=None))


def register(scan: Nifti1Image, template: Template, refine: bool = True) -> Registered:
    """The whole chain. Without `refine`, the deep structures get no finer pass of their own."""
    return deform(align(scan, template.t1), template, refine)


def deform(aligned: Aligned, template: Template, refine: bool = True, axes: Sequence[int] = (0, 1, 2)) -> Registered:
    """The non-linear half of the chain: the whole brain at 2 mm, then the deep structures at 1.2 mm."""
    grid, brain = template.grid, aligned.brain
    whole_pass, deep_pass = _passes(template)
    at = start = points(grid)
    whole = whole_pass.match(_for_whole_pass(brain), whole_pass.points, axes)
    if refine and deep_pass:
        # This pass sees CSF as it is: blacking it out would erase the thin, faint spaces that outline the hippocampus.
        deep = deep_pass.match(brain, deep_pass.points + sample(whole, deep_pass.points, outside=None), axes)
        at = start + sample(deep, start)
    displacement = at + sample(whole, at, outside=None) - start
    jacobian = np.where(template.mask, unfold(displacement, grid, template.mask), np.float32(1))
    end = start + displacement
    seen = within(brain, end)
    # Tissue is told from CSF in the scan's own voxels, before any interpolation mixes them.
    share = sample(
        blurred(Nifti1Image(tissue_share(values(brain)), brain.affine), grid.voxel_mm.min() / 3), end, outside=None
    )
    warped = np.where(seen, sample(brain, end, outside=None), template.standard)
    share = np.where(seen, share, tissue_share(template.standard))
    return Registered(template, aligned, displacement, jacobian, warped, share, seen)


@dataclass(frozen=True, eq=False)
class _Pass:
    """The template's side of one deformation."""

    target: Nifti1Image
    used: np.ndarray  # the voxels that may drive it
    solid: np.ndarray  # the hippocampi, where the template has no room for CSF
    fade: np.ndarray  # the share of the field that is kept
    demons: Demons

    @cached_property
    def points(self) -> np.ndarray:
        return points(grid_of(self.target))

    def match(self, brain: Nifti1Image, at: np.ndarray, axes: Sequence[int]) -> Nifti1Image:
        """The field that registers `brain`, as it looks at the points `at`."""
        seen = within(brain, at)
        # The template stands in for what the scan does not cover, so that the cut is not mistaken for the brain's edge.
        moving = np.where(seen, sample(brain, at, outside=None), values(self.target))
        field = engine.deform(self.target, moving, self.used & seen, self.solid, self.demons, axes)
        return Nifti1Image(values(field) * self.fade[..., None], field.affine)


@lru_cache(2)
def _passes(template: Template) -> tuple[_Pass, _Pass | None]:
    """The whole brain's pass, and the deep structures' unless the maps are too coarse for one."""
    maps, brain = template.grid, guide_to(template.t1).brain
    unsure = maps.image(skull.unsure_outline(template.atlas, template.mask))

    def prepared(target: Nifti1Image, fade: np.ndarray, demons: Demons) -> _Pass:
        sure = values(resample(unsure, grid_of(target))) < 0.5
        solid = values(resample(maps.image(template.atlas.mask("hippocampus").astype(np.uint8)), grid_of(target)))
        return _Pass(target, ndimage.maximum_filter(values(target) > 0.1, 5) & sure, solid, fade, demons)

    grid = box_around(template.mask, maps.affine, MARGIN_MM, max(WHOLE_MM, maps.voxel_mm.max()))
    whole = prepared(grid.image(sample(_for_whole_pass(brain), points(grid))), np.ones(1, np.float32), WHOLE_BRAIN)
    if template.is_rough or not (deep := template.atlas.mask(*DEEP_REGIONS)).any():
        return whole, None
    grid = box_around(deep, maps.affine, MARGIN_MM + 1, DEEP_MM)
    near = values(resample(maps.image(deep.astype(np.uint8)), grid, 0)) > 0
    return whole, prepared(grid.image(sample(brain, points(grid))), _fade(near), DEEP_BRAIN)


def _for_whole_pass(brain: Nifti1Image) -> Nifti1Image:
    return blurred(without_csf(brain), 0.4 * WHOLE_MM)


def _fade(deep: np.ndarray) -> np.ndarray:
    """From 1 in the deep structures to 0 away from them. By the box's faces alone, every map would show a rectangle."""
    away = ndimage.distance_transform_edt(~deep) * DEEP_MM
    weight = np.cos((away / FADE_MM).clip(0, 1) * np.pi / 2).astype(np.float32) ** 2
    for axis, size in enumerate(deep.shape):
        inward = (np.minimum(np.arange(size), np.arange(size)[::-1]) * DEEP_MM / MARGIN_MM).clip(0, 1)
        np.moveaxis(weight, axis, -1)[...] *= np.sin(inward * np.pi / 2) ** 2
    return weight
