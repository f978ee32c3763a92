"""From a scan as it comes to an evenly lit brain that lies on the template: the linear half of the chain."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from tbm_helpers.data.atlas import resample
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import engine, skull
from tbm_helpers.morphometry.registration.fields import (
    bounds,
    box_around,
    grid_of,
    moved,
    points,
    sample,
    shrink,
    values,
)
from tbm_helpers.morphometry.registration.intensity import correct_bias, without_fluid

THINNEST_MM, SLAB_MM, WIDEST_MM, COARSEST_MM = 20, 90, 600, 6


@dataclass(frozen=True, eq=False)
class Aligned:
    brain: Nifti1Image  # the scan's own voxels, white matter near 1, placed in the template's world by its header
    to_scan: np.ndarray  # the affine from the template's world to the scan's
    had_skull: bool

    @property
    def scale(self) -> float:
        """The person's size against the template's, by volume."""
        return float(np.linalg.det(self.to_scan))


def align(scan: Nifti1Image, template: Nifti1Image) -> Aligned:
    """Correct the bias field, take off the skull if there is one, and find the affine to `template`."""
    scan = foreground(scan)
    target, depth = shrink(template, 2), skull.depth_mm(template)
    to_scan = _search(shrink(scan, 4), shrink(target, 4), depth)
    if had_skull := skull.has_skull(_placed(scan, to_scan), depth):
        scan, to_scan = _without_skull(scan, target, depth, to_scan)
    brain = _framed(scan)
    tissue = without_fluid(correct_bias(_placed(brain, to_scan), target), depth)
    to_scan = _affine(_placed(tissue, np.linalg.inv(to_scan)), without_fluid(target, depth), to_scan)
    return Aligned(correct_bias(_placed(brain, to_scan), target), to_scan, had_skull)


def foreground(scan: Nifti1Image) -> Nifti1Image:
    """The box that holds the head, with the background at zero and voxels no finer than about 1 mm."""
    size = voxel_sizes(scan.affine)
    if size.max() > COARSEST_MM or (size * scan.shape).max() > WIDEST_MM:
        raise InputError(
            f"its voxels measure {size.round(2).tolist()} mm, which cannot be a T1 scan. Check its header."
        )
    scan = shrink(Nifti1Image(np.nan_to_num(values(scan), posinf=0, neginf=0), scan.affine), 0.9)
    dark, bright = np.percentile(values(scan)[::3, ::3, ::3], [2, 99.5])
    if not bright > dark:
        raise InputError("it is blank. Export it again.")
    data = ((values(scan) - float(dark)) / float(bright - dark)).clip(0, 2)
    head = Nifti1Image(data, scan.affine).slicer[bounds(data > 0.15)]
    if (extent := thickness_mm(head)) < THINNEST_MM:
        raise InputError(f"it is {extent:.0f} mm thick, and registration needs {THINNEST_MM} mm. Pass the whole scan.")
    return head


def _without_skull(
    head: Nifti1Image, template: Nifti1Image, depth: Nifti1Image, to_scan: np.ndarray
) -> tuple[Nifti1Image, np.ndarray]:
    """A first, generous cut allows an affine, which places the template well enough for a close one."""
    small = shrink(head, 2)

    def cut(reach_mm: float) -> np.ndarray:
        return skull.find_brain(correct_bias(_placed(small, to_scan), template), depth, reach_mm)

    to_scan = _affine(_framed(Nifti1Image(values(small) * cut(14), small.affine)), template, to_scan)
    mask = Nifti1Image(cut(8), small.affine)
    factors = np.rint(voxel_sizes(small.affine) / voxel_sizes(head.affine)).astype(int)
    box = [slice(s.start * n, s.stop * n) for s, n in zip(bounds(values(mask) > 0.1), factors, strict=True)]
    head = head.slicer[tuple(box)]
    inside = sample(mask, points(grid_of(head)), outside=None) > 0.5
    return Nifti1Image(values(head) * inside, head.affine), to_scan


def thickness_mm(image: Nifti1Image) -> float:
    return float((voxel_sizes(image.affine) * image.shape).min())


def _placed(scan: Nifti1Image, to_scan: np.ndarray) -> Nifti1Image:
    return Nifti1Image(values(scan), np.linalg.inv(to_scan) @ scan.affine)


def _framed(brain: Nifti1Image) -> Nifti1Image:
    """Put empty space around a brain, except at faces that cut through it: beyond those, nothing is known."""
    darkest = 0.1 * np.percentile(values(brain)[::3, ::3, ::3], 99)
    brain = brain.slicer[bounds(values(brain) > darkest)]
    tissue, margins = values(brain) > darkest, []
    for axis, size in enumerate(voxel_sizes(brain.affine)):
        areas = np.moveaxis(tissue, axis, 0).sum(axis=(1, 2))
        margins.append([0 if area > 0.25 * areas.max() else round(12 / size) for area in (areas[0], areas[-1])])
    return Nifti1Image(np.pad(values(brain), margins), brain.affine @ from_matvec(np.eye(3), -np.array(margins)[:, 0]))


def _search(scan: Nifti1Image, template: Nifti1Image, depth: Nifti1Image) -> np.ndarray:
    """Try many heights, tilts and sizes. Centres of mass alone are misled by a neck, or by a slab's missing parts."""
    spots = points(grid_of(depth))[values(depth) > -7][::11]
    blurred = [ndimage.gaussian_filter(values(image), 0.8, mode="nearest") for image in (scan, template)]
    expected = ndimage.map_coordinates(blurred[1], moved(np.linalg.inv(template.affine), spots).T, order=1)
    centre, middle = (apply_affine(i.affine, ndimage.center_of_mass(values(i) > 0.2)) for i in (scan, template))
    # Beyond a slab's cut faces the brain goes on unseen; beyond a whole scan's there is only air.
    padded = np.pad(blurred[0], 1)
    if thickness_mm(scan) < SLAB_MM:
        np.moveaxis(padded, int(np.argmin(voxel_sizes(scan.affine) * scan.shape)), 0)[[0, -1]] = np.nan
    to_padded = from_matvec(np.eye(3), np.full(3, 1.5)) @ np.linalg.inv(scan.affine)
    shifts = np.array(list(product([0], range(-24, 25, 6), range(-48, 73, 5))))
    steps = (shifts @ to_padded[:3, :3].T).astype(np.float32)
    tried, scores, counts = [], [], []
    for pitch, size in product(np.radians([-30, -15, 0, 15, 30]), (0.86, 0.95)):
        linear = euler2mat(x=pitch) * size
        start = from_matvec(linear, centre - linear @ middle)
        voxels = moved(to_padded @ start, spots)
        index = [(voxels[:, axis] + steps[:, axis, None]).astype(np.int32) for axis in range(3)]
        seen = padded.ravel()[np.ravel_multi_index(index, padded.shape, mode="clip")]
        tried += [from_matvec(np.eye(3), shift) @ start for shift in shifts]
        scores.append(_correlations(seen, expected))
        counts.append(np.isfinite(seen).sum(axis=1))
    return tried[int(np.argmax(np.where(np.ravel(counts) > 0.5 * np.max(counts), np.ravel(scores), -1)))]


def _correlations(rows: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each row's correlation with `expected`, over the entries that are not NaN."""
    known, x = np.isfinite(rows).astype(np.float32), np.nan_to_num(rows)
    n, sum_x, sum_y = known.sum(axis=1), x.sum(axis=1), known @ expected
    spread = (n * (x * x).sum(axis=1) - sum_x**2) * (n * (known @ expected**2) - sum_y**2)
    return (n * (x @ expected) - sum_x * sum_y) / np.sqrt(np.maximum(spread, 1e-6))


def _affine(brain: Nifti1Image, template: Nifti1Image, start: np.ndarray) -> np.ndarray:
    # The scan is the fixed image, so that only what it covers is compared.
    voxel_mm, iterations = (3, "40") if thickness_mm(brain) < SLAB_MM else (4, "40x30")
    grid = box_around(values(template) > 0.1, start @ template.affine, 10, voxel_mm / 2)
    moving = shrink(resample(_placed(template, np.linalg.inv(start)), grid), voxel_mm)
    return np.linalg.inv(engine.affine(shrink(brain, voxel_mm), moving, iterations)) @ start
