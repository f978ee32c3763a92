"""From a scan as it comes to a bias-corrected brain that lies on the template: the linear half of the chain."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import engine, skull
from tbm_helpers.morphometry.registration.fields import (
    blurred,
    bounds,
    grid_of,
    moved,
    points,
    sample,
    shrink,
    values,
)
from tbm_helpers.morphometry.registration.intensity import correct_bias, landmarks, standardise, without_csf

THINNEST_MM, SLAB_MM, WIDEST_MM, COARSEST_MM = 20, 90, 600, 6
COMMONEST = 0.15  # the share of a head that may have one intensity
_XX, _XY, _XZ, _X, _YX, _YY, _YZ, _Y, _ZX, _ZY, _ZZ, _Z = engine.ALL_FREE
# An axial slab is too thin to show a stretch or a shear across it, so its height follows its width and length.
SLAB_FREE = np.array([_XX + _ZZ / 2, _YY + _ZZ / 2, _XY, _YX, _XZ - _ZX, _YZ - _ZY, _X, _Y, _Z])


@dataclass(frozen=True, eq=False)
class Aligned:
    brain: Nifti1Image  # the scan's own voxels, white matter near 1, placed in the template's world by its header
    to_scan: np.ndarray  # the affine from the template's world to the scan's
    head: Nifti1Image  # as it was given, placed likewise
    had_skull: bool = False

    @property
    def scale(self) -> float:
        """The person's size against the template's, by volume."""
        return float(np.linalg.det(self.to_scan))

    @property
    def sizes(self) -> np.ndarray:
        """The person's width, length and height against the template's."""
        return voxel_sizes(self.to_scan)


@dataclass(frozen=True, eq=False)
class Guide:
    """What alignment needs of a template, worked out once."""

    small: Nifti1Image  # at 4 mm
    depth: Nifti1Image
    landmarks: list[np.ndarray]
    brain: Nifti1Image  # the template, treated as a scan is
    rough: engine.AffineTarget
    close: engine.AffineTarget


@lru_cache(2)
def guide_to(template: Nifti1Image) -> Guide:
    small, depth = shrink(template, 4), skull.depth_mm(template)
    corrected = correct_bias(_framed(foreground(template)), small)
    pure, around = landmarks(corrected, depth), points(grid_of(depth))[values(depth) > -9]
    brain = standardise(corrected, pure)
    rough, close = engine.AffineTarget.of(brain, around[::3], 5), engine.AffineTarget.of(without_csf(brain), around, 3)
    return Guide(small, depth, pure, brain, rough, close)


def align(scan: Nifti1Image, template: Nifti1Image) -> Aligned:
    """Correct the bias field, strip the skull if there is one, and find the affine to `template`."""
    head, guide = foreground(scan), guide_to(template)
    brain, to_scan = head, _search(shrink(head, 4), guide)
    free = SLAB_FREE if thickness_mm(head) < SLAB_MM else engine.ALL_FREE
    if had_skull := skull.has_skull(_placed(head, to_scan), guide.depth):
        brain, to_scan = _without_skull(head, guide, to_scan, free)
    aligned = settle(_framed(brain), guide, to_scan, free)
    return replace(aligned, head=_placed(head, aligned.to_scan), had_skull=had_skull)


def settle(scan: Nifti1Image, guide: Guide, start: np.ndarray, free: np.ndarray) -> Aligned:
    """The bias field and the affine of a roughly placed brain. Each depends a little on the other."""
    to_scan = engine.affine(shrink(scan, 2), guide.rough, start, free)
    for _ in range(3):
        brain = standardise(correct_bias(_placed(scan, to_scan), guide.small), guide.landmarks)
        brain = Nifti1Image(values(brain), scan.affine)
        to_scan = engine.affine(without_csf(brain), guide.close, to_scan, free)
    return Aligned(_placed(brain, to_scan), to_scan, _placed(scan, to_scan))


def foreground(scan: Nifti1Image) -> Nifti1Image:
    """The box that holds the head, with the background at zero and voxels no finer than about 1 mm."""
    size = voxel_sizes(scan.affine)
    if size.max() > COARSEST_MM or (size * scan.shape).max() > WIDEST_MM:
        raise InputError(
            f"its voxels measure {size.round(2).tolist()} mm, which cannot be a T1 scan. Check its header."
        )
    scan = shrink(Nifti1Image(_from_zero(values(scan)), scan.affine), 0.9)
    head = scan.slicer[bounds(values(scan) > 0.15)]
    if (extent := thickness_mm(head)) < THINNEST_MM:
        raise InputError(f"it is {extent:.0f} mm thick, and registration needs {THINNEST_MM} mm. Pass the whole scan.")
    return head


def _from_zero(data: np.ndarray) -> np.ndarray:
    """Intensities from 0 to about 1, the same after any shift or scaling of them, such as z-scoring.

    A value that fills the corners was put there by masking. It is background, however bright it is.
    """
    corner = np.sort(data[np.ix_(*[[0, -1]] * 3)], axis=None)[4]
    measured = np.isfinite(data) & (data != corner)
    some = data[::2, ::2, ::2][measured[::2, ::2, ::2]]
    dark, bright = np.percentile(some, [0.1, 99]).tolist() if some.size else (0, 0)
    if not bright > dark:
        raise InputError("it is blank, or a mask. Give the T1 scan itself.")
    if np.unique(some[some > dark], return_counts=True)[1].max() > COMMONEST * some.size:
        raise InputError(
            "large parts of it hold one value, as in a label image or a scan whose intensities were clipped. "
            "Give the T1 scan as it was acquired."
        )
    counts, _ = np.histogram(some, 10, (dark, bright))
    if counts.min() > 0.7 * counts.max():
        raise InputError(
            "its histogram is flat, as in noise or after equalisation. Give the T1 scan as it was acquired."
        )
    scaled = np.where(measured, ((data - dark) / (bright - dark)).clip(1e-4, 2), 0)  # only the background is 0
    return np.ascontiguousarray(scaled)  # NIfTI's own order would be transposed again by every later step


def _without_skull(
    head: Nifti1Image, guide: Guide, to_scan: np.ndarray, free: np.ndarray
) -> tuple[Nifti1Image, np.ndarray]:
    """A first, generous cut allows an affine, which places the template well enough for a close one."""
    small = shrink(head, 2)

    def cut(reach_mm: float) -> np.ndarray:
        return skull.find_brain(correct_bias(_placed(small, to_scan), guide.small), guide.depth, reach_mm)

    to_scan = engine.affine(_framed(Nifti1Image(values(small) * cut(14), small.affine)), guide.rough, to_scan, free)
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
        round_end = 0.05 * (1 + size) * areas.max()  # the most that the last plane of an uncut brain holds
        margins.append([0 if area > round_end else round(12 / size) for area in (areas[0], areas[-1])])
    return Nifti1Image(np.pad(values(brain), margins), brain.affine @ from_matvec(np.eye(3), -np.array(margins)[:, 0]))


def _search(scan: Nifti1Image, guide: Guide) -> np.ndarray:
    """Try many heights, tilts and sizes. Centres of mass alone are misled by a neck, or by a slab's missing parts."""
    spots = points(grid_of(guide.depth))[values(guide.depth) > -7][::11]
    expected = sample(blurred(guide.small, 3.2), spots)
    centre, middle = (apply_affine(i.affine, ndimage.center_of_mass(values(i) > 0.2)) for i in (scan, guide.small))
    # Beyond a slab's cut faces the brain goes on unseen; beyond a whole scan's there is only air.
    padded = np.pad(values(blurred(scan, 3.2)), 1)
    if is_slab := thickness_mm(scan) < SLAB_MM:
        np.moveaxis(padded, int(np.argmin(voxel_sizes(scan.affine) * scan.shape)), 0)[[0, -1]] = np.nan
    to_padded = from_matvec(np.eye(3), np.full(3, 1.5)) @ np.linalg.inv(scan.affine)

    def best(linears: list[np.ndarray], centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each way to turn the template with each place for its middle, the pair that fits best."""
        places, scores, counts = moved(to_padded, centres), [], []
        for linear in linears:
            voxels = ((spots - middle) @ (to_padded[:3, :3] @ linear).T).astype(np.float32)
            index = [(voxels[:, axis] + places[:, axis, None]).astype(np.int32) for axis in range(3)]
            seen = padded.ravel()[np.ravel_multi_index(index, padded.shape, mode="clip")]
            scores.append(_correlations(seen, expected))
            counts.append(np.isfinite(seen).sum(axis=1))
        turn, place = divmod(int(np.argmax(np.where(counts > 0.5 * np.max(counts), scores, -1))), len(centres))
        return linears[turn], centres[place]

    angles = np.radians(range(-45, 46, 15))
    pitched = [euler2mat(x=pitch) * size for pitch in angles[1:-1] for size in (0.86, 0.95)]
    linear, centre = best(pitched, centre + list(product([0], range(-24, 25, 6), range(-48, 73, 5))))
    nearby = list(product(range(-12, 13, 4), repeat=3))
    for _ in range(0 if is_slab else 2):
        linear, _ = best([euler2mat(*turn) @ linear for turn in product(angles, repeat=3)], centre[None])
        linear, centre = best([linear * size for size in (0.85, 0.92, 1, 1.08, 1.17)], centre + nearby)
    return from_matvec(linear, centre - linear @ middle)


def _correlations(rows: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each row's correlation with `expected`, over the entries that are not NaN."""
    known, x = np.isfinite(rows).astype(np.float32), np.nan_to_num(rows)
    n, sum_x, sum_y = known.sum(axis=1), x.sum(axis=1), known @ expected
    spread = (n * (x * x).sum(axis=1) - sum_x**2) * (n * (known @ expected**2) - sum_y**2)
    return (n * (x @ expected) - sum_x * sum_y) / np.sqrt(np.maximum(spread, 1e-6))
