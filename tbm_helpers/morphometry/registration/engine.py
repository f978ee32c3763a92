"""The two optimisers: an affine by Gauss-Newton steps, and a deformation by demons.

Both are written here because a map must stay put where the anatomy does. The usual libraries scale each step by
the largest force in the image, so that a change in one hippocampus moves the whole map.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec

from tbm_helpers.morphometry.registration.fields import (
    blur,
    blurred,
    gradient,
    grid_of,
    moved,
    sample,
    trilinear,
    values,
    within,
)
from tbm_helpers.morphometry.registration.intensity import DARKEST_GREY

ALL_FREE = np.eye(12).reshape(12, 3, 4)
NOISE = 0.045  # of white matter's brightness: fainter local contrast is not amplified
OVERSHOOT, DAMPING, LONGEST_STEP = 1.5, 0.02, 0.5  # the last in voxels


@dataclass(frozen=True, eq=False)
class AffineTarget:
    """A blurred template at points in and around its brain, and how each value changes with an affine's 12 numbers."""

    blur_mm: float
    at: np.ndarray
    expected: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, template: Nifti1Image, at: np.ndarray, blur_mm: float) -> "AffineTarget":
        smooth = blurred(template, blur_mm)
        slope = np.stack([sample(smooth, at + step) - sample(smooth, at - step) for step in np.eye(3)], axis=1) / 2
        slopes = slope[:, :, None] * np.column_stack([at, np.ones(len(at))])[:, None]
        return cls(blur_mm, at, sample(smooth, at), slopes.reshape(-1, 12))


def affine(scan: Nifti1Image, target: AffineTarget, start: np.ndarray, free: np.ndarray = ALL_FREE) -> np.ndarray:
    """The matrix from the template's world to the scan's, improved from `start` until it moves no more.

    It changes only by sums of the 3 x 4 matrices in `free`.
    """
    smooth, to_scan = blurred(scan, target.blur_mm), start
    slopes = np.column_stack([target.slopes @ free.reshape(-1, 12).T, target.expected])
    for _ in range(60):
        at = moved(to_scan, target.at)
        seen, found = within(scan, at), sample(smooth, at, outside=None)
        residual = found * target.expected[seen].sum() / found[seen].sum() - target.expected
        # Large ventricles and lesions are outliers, which must not pull the whole brain along.
        weighted = slopes.T * (seen / (1 + (residual / 0.2) ** 2))
        step = -np.tensordot(np.linalg.solve(weighted @ slopes, weighted @ residual)[:-1], free, 1)
        to_scan = to_scan @ from_matvec(np.eye(3) + step[:, :3], step[:, 3])
        if np.abs(step @ [70, 70, 70, 1]).max() < 0.01 and np.abs(step[:, :3]).max() < 1e-4:
            break
    return to_scan


@dataclass(frozen=True)
class Demons:
    """The settings of one deformation. Widths are Gaussian sigmas, in the voxels of each level of the pyramid."""

    pyramid: tuple[tuple[int, int], ...]  # from coarse to fine: how far the images are shrunk, and the number of steps
    fluid: float  # smooths each step
    elastic: float  # smooths the sum of the steps
    window: float  # in which brightness and contrast are matched, as in local cross-correlation
    csf: float = 0  # the weight of the tissue channel, which compares the amount of CSF itself
    expel: float = 0  # the weight of the force that moves CSF out of what is solid tissue in the template


def deform(
    fixed: Nifti1Image, moving: np.ndarray, used: np.ndarray, solid: np.ndarray, demons: Demons, axes: Sequence[int]
) -> Nifti1Image:
    """The field from `fixed` to `moving` on their shared upright grid, driven by the `used` voxels, along `axes`."""
    field, images = np.zeros((3, *fixed.shape), np.float32), np.stack([values(fixed), moving, used, solid])
    for shrink, steps in demons.pyramid:
        shape = _shrunk(fixed.shape, shrink)
        voxel = np.divide(fixed.shape, shape, dtype=np.float32)[:, None, None, None]
        level = blur(images, (shrink - 1) / 2, shape)
        field = _improve(blur(field, 0, shape) / voxel, level, demons, steps, axes) * voxel
    field = np.moveaxis(blur(field, 0, fixed.shape), 0, -1) * grid_of(fixed).voxel_mm.astype(np.float32)
    return Nifti1Image(field, fixed.affine)


def _improve(field: np.ndarray, images: np.ndarray, demons: Demons, steps: int, axes: Sequence[int]) -> np.ndarray:
    """Each step is a least-squares fit within its own neighbourhood, so that nothing distant changes its length."""
    fixed, moving, used, solid = images
    voxels, half = np.indices(fixed.shape, np.float32), _shrunk(fixed.shape, 2)
    target, target_slope = _locally_standardised(fixed, demons.window)
    target_tissue, inward = np.minimum(fixed, DARKEST_GREY), gradient(blur(solid, 1.5)) * solid
    for _ in range(steps):
        warped = trilinear(moving, voxels + field)
        found, own_slope = _locally_standardised(warped, demons.window)
        slope = (own_slope + target_slope) / 2
        force, stiffness = slope * (target - found), (slope**2).sum(axis=0)
        if demons.csf:
            # Local contrast alone would match a wide pool of CSF to the template's faint line, and widen nothing.
            tissue = np.minimum(warped, DARKEST_GREY)
            excess_csf, slope = target_tissue - tissue, gradient((target_tissue + tissue) / 2)
            force += slope * (demons.csf * excess_csf) + inward * (demons.expel * excess_csf.clip(0))
            stiffness += demons.csf * (slope**2).sum(axis=0)
        force, stiffness = (blur(part * used, demons.fluid, half) for part in (force, stiffness))
        step = OVERSHOOT * force / (stiffness + DAMPING) * np.isin(range(3), axes)[:, None, None, None]
        step = blur(step / np.sqrt(1 + (step**2).sum(axis=0) / LONGEST_STEP**2), 0, fixed.shape)
        # The step comes first, then the field so far: their composition, to first order.
        for component, own_step in zip(field, step, strict=True):
            component += own_step + np.einsum("a...,a...", gradient(component), step)
        field = blur(field, demons.elastic)
    return field


def _locally_standardised(image: np.ndarray, window: float) -> tuple[np.ndarray, np.ndarray]:
    """The image and its gradient, in standard deviations from the mean of each voxel's neighbourhood."""
    mean, square = blur(np.stack([image, image**2]), window, _shrunk(image.shape, 2))
    mean, scale = blur(np.stack([mean, (square - mean**2 + NOISE**2) ** -0.5]), 0, image.shape)
    return (image - mean) * scale, gradient(image) * scale


def _shrunk(shape: Sequence[int], factor: int) -> tuple[int, ...]:
    return tuple(max(size // factor, 2) for size in shape)
