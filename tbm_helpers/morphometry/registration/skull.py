"""Finding the brain in a head: the template says roughly where it is, and the scan's dark skull says exactly."""

import numpy as np
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.data.atlas import Atlas
from tbm_helpers.morphometry.registration.fields import bounds, grid_of, points, sample, shrink, values
from tbm_helpers.morphometry.registration.intensity import tissue_levels

BRIDGE_MM = 4.5  # the radius of the nerves, vessels and membranes that join the brain to the rest of the head
CORTEX_MM = 7  # how far past its core the brain may go on
SULCI_MM, SURE_MM = 4.5, 4
FAT = 1.2  # brighter than any brain tissue, with white matter at 1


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
    """A soft mask for a head of 2 mm voxels with white matter near 1. The template may be `reach_mm` off."""
    deep, size = sample(depth, points(grid_of(head)), outside=-99), grid_of(head).voxel_mm
    box = bounds(deep > -reach_mm - 8)
    seen, deep = values(head)[box], deep[box]
    csf, grey, _ = tissue_levels(seen[deep > 0])
    middle = deep > reach_mm + 6  # brain however dark, such as ventricles that a slab cuts open
    tissue = ((seen > (csf + grey) / 2) & (seen < FAT) & (deep > -reach_mm)) | middle
    pieces, _ = ndimage.label(~_grown(~tissue, BRIDGE_MM, size))
    largest = pieces == 1 + np.argmax(np.bincount(pieces[deep > 0], minlength=2)[1:])
    core = _grown(largest, BRIDGE_MM - 1, size) & tissue
    # Wide sulci leave gyri too thin for the core. Well inside the template's brain, whatever joins on is brain too.
    core = ndimage.binary_propagation(core, mask=core | (tissue & (deep > SURE_MM)))
    beyond = ~_grown(core, CORTEX_MM, size) | ((seen > FAT) & (deep < SURE_MM))
    brain = (_to_darkest(seen, core, beyond) & (seen > grey / 2)) | middle
    mask = np.zeros(head.shape, np.float32)
    mask[box] = ndimage.binary_fill_holes(~_grown(~_grown(brain, SULCI_MM, size), SULCI_MM, size))
    return ndimage.gaussian_filter(mask, 0.6, mode="nearest")


def unsure_outline(atlas: Atlas, brain: np.ndarray) -> np.ndarray:
    """Where the edge of a template's `brain` must not drive a registration, because each tool cuts it elsewhere.

    Beside the pituitary, dura and veins as bright as grey matter touch the cortex, with no dark line to cut along.
    The edge next to the hippocampus is real, and is kept.
    """
    unsure, size = np.zeros(brain.shape, np.uint8), grid_of(atlas.image).voxel_mm
    if (sella := atlas.mask("entorhinal", "optic_chiasm")).any():
        margins = np.ceil(14 / size).astype(int)
        box = tuple(slice(max(s.start - n, 0), s.stop + n) for s, n in zip(bounds(sella), margins, strict=True))
        near = _grown(sella[box], 10, size) & ~_grown(atlas.mask("hippocampus")[box], 8, size)
        unsure[box] = near & _grown(~brain[box], 3, size)
    return unsure


def _to_darkest(seen: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """`inside`, grown to the darkest line between it and `outside`: a watershed, which no threshold has to suit."""
    import SimpleITK

    darkness, markers = (255 - (150 * seen).clip(0, 255)), np.where(inside, 1, 2 * outside)
    images = (SimpleITK.GetImageFromArray(array.astype(np.uint8)) for array in (darkness, markers))
    basins = SimpleITK.MorphologicalWatershedFromMarkers(*images, markWatershedLine=False)
    return np.asarray(SimpleITK.GetArrayFromImage(basins) == 1)


def _grown(mask: np.ndarray, radius_mm: float, voxel_mm: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask, voxel_mm) <= radius_mm
