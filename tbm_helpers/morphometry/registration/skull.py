"""Finding the brain in a head: the template says roughly where it is, and the scan's dark skull says exactly."""

import numpy as np
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.morphometry.registration.fields import bounds, grid_of, points, sample, shrink, values
from tbm_helpers.morphometry.registration.intensity import tissue_levels

BRIDGE_MM = 4.5  # the radius of the nerves, vessels and membranes that join the brain to the rest of the head
REGROW_MM, SULCI_MM, SURE_MM = 1.5, 4.5, 10
EDGE = 0.5  # where the brain ends, from the brightness of fluid (0) to that of grey matter (1)


def depth_mm(template: Nifti1Image) -> Nifti1Image:
    """How far inside the template's brain each point is; negative outside."""
    small = shrink(template, 4)
    brain, size = ndimage.binary_fill_holes(np.pad(values(small), 6) > 0.2), grid_of(small).voxel_mm
    depth = ndimage.distance_transform_edt(brain, size) - ndimage.distance_transform_edt(~brain, size)
    affine = small.affine.copy()
    affine[:3, 3] -= 6 * affine[:3, :3].sum(axis=1)
    return Nifti1Image(depth.astype(np.float32), affine)


def has_skull(scan: Nifti1Image, depth: Nifti1Image) -> bool:
    """Whether there is tissue where a scalp would be. The scan must be roughly aligned to `depth`'s template."""
    small = shrink(scan, 4)
    deep, seen = sample(depth, points(grid_of(small)), outside=-99), values(small)
    tissue = seen > 0.3 * np.median(seen[deep > 0])
    return bool((tissue & (deep < -10)).sum() > 0.08 * (deep > 0).sum())


def find_brain(head: Nifti1Image, depth: Nifti1Image, reach_mm: float) -> np.ndarray:
    """A soft mask for a head of 2 mm voxels with white matter near 1. It may pass the template's by `reach_mm`."""
    deep, size = sample(depth, points(grid_of(head)), outside=-99), grid_of(head).voxel_mm
    box = bounds(deep > -reach_mm - 8)
    seen, deep = values(head)[box], deep[box]
    fluid, grey, _ = tissue_levels(seen[deep > 0])
    # Fat and marrow are brighter than any brain tissue; bone and fluid are darker.
    tissue = ((seen > fluid + EDGE * (grey - fluid)) & (seen < 1.3) & (deep > -reach_mm)) | (deep > reach_mm + 6)
    pieces, _ = ndimage.label(~_grown(~tissue, BRIDGE_MM, size))
    core = pieces == 1 + np.argmax(np.bincount(pieces[deep > 0], minlength=2)[1:])
    brain = _grown(core, BRIDGE_MM + REGROW_MM, size) & tissue
    # Wide sulci leave gyri too thin for the core. Well inside the template's brain, whatever joins on is brain too.
    brain = ndimage.binary_propagation(brain, mask=brain | (tissue & (deep > reach_mm - SURE_MM)))
    mask = np.zeros(head.shape, np.float32)
    mask[box] = ndimage.binary_fill_holes(~_grown(~_grown(brain, SULCI_MM, size), SULCI_MM, size))
    return ndimage.gaussian_filter(mask, 0.6, mode="nearest")


def _grown(mask: np.ndarray, radius_mm: float, voxel_mm: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask, voxel_mm) <= radius_mm
