"""Brightness: removing the scanner's slow shading, and telling tissues apart."""

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from numpy.polynomial import legendre

from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, shrink, values

DEGREE = 3
FLUID = 0.67  # of grey matter's brightness: about halfway down to the fluid's
_TERMS = np.indices((DEGREE + 1,) * 3).sum(axis=0) <= DEGREE


def correct_bias(scan: Nifti1Image, template: Nifti1Image) -> Nifti1Image:
    """Divide a scan by a smooth field, so that white matter is near 1 everywhere. The two must be roughly aligned.

    The field's logarithm is a cubic polynomial. It is first fitted to the ratio of scan to template, and then to
    what is left of each voxel once its tissue's brightness is taken out, which does not depend on the alignment.
    """
    small = shrink(scan, 4)
    expected, seen = sample(template, points(grid_of(small))), values(small)
    tissue = (expected > 0.6) & (seen > 0.25 * np.median(seen[expected > 0.6]))
    voxels = apply_affine(np.linalg.inv(scan.affine) @ small.affine, np.argwhere(tissue))
    low, high = voxels.min(axis=0), voxels.max(axis=0)
    # Scaling every axis by the longest keeps the field as smooth across a thin slab as along it.
    unit = np.linalg.norm(scan.affine[:3, :3], axis=0)
    unit = 2 * unit / ((high - low) * unit).max()
    x, y, z = ((voxels - (low + high) / 2) * unit).T
    design = legendre.legvander3d(x, y, z, [DEGREE] * 3)[:, _TERMS.ravel()]
    coefficients = np.zeros(_TERMS.shape)
    coefficients[_TERMS] = _fit_shading(design, np.log(seen[tissue]), np.log(expected[tissue]))
    # Beyond the fitted voxels a polynomial runs away, so it is held at its last value.
    axes = [(np.arange(n).clip(a, b) - (a + b) / 2) * u for n, a, b, u in zip(scan.shape, low, high, unit, strict=True)]
    bases = [legendre.legvander(axis, DEGREE).astype(np.float32) for axis in axes]
    shading = np.einsum("abc,xa,yb,zc->xyz", coefficients.astype(np.float32), *bases, optimize=True)
    fitted = design @ coefficients[_TERMS]
    return Nifti1Image(values(scan) / np.exp(shading.clip(float(fitted.min()), float(fitted.max()))), scan.affine)


def _fit_shading(design: np.ndarray, seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    coefficients = _robust_fit(design, seen - expected, np.ones(len(seen)))
    for _ in range(12):
        flat = seen - design @ coefficients
        levels = np.log(tissue_levels(np.exp(flat)))
        nearest = np.abs(flat[:, None] - levels).argmin(axis=1)
        coefficients = _robust_fit(design, seen - (levels - levels[2])[nearest], np.array([0, 0.5, 1])[nearest])
    return coefficients


def _robust_fit(design: np.ndarray, target: np.ndarray, trust: np.ndarray) -> np.ndarray:
    weights = trust
    for _ in range(2):
        weighted = design.T * weights
        coefficients = np.linalg.solve(weighted @ design + 1e-2 * np.eye(design.shape[1]), weighted @ target)
        weights = trust / (1 + ((target - design @ coefficients) / 0.15) ** 2)
    return coefficients


def tissue_levels(brain: np.ndarray) -> np.ndarray:
    """The brightness of fluid, grey matter and white matter among a brain's voxels, by k-means."""
    ordered = np.sort(brain.ravel())[: int(brain.size * 0.995) + 1]
    totals = np.concatenate([[0], ordered.cumsum(dtype=float)])
    levels = np.array([0.4, 0.7, 1.0]) * ordered[int(len(ordered) * 0.9)]
    for _ in range(20):
        edges = np.array(
            [0, *np.searchsorted(ordered, ((levels[1:] + levels[:-1]) / 2).astype(ordered.dtype)), len(ordered)]
        )
        counts = np.diff(edges)
        levels = np.where(counts > 0, np.diff(totals[edges]) / np.maximum(counts, 1), levels)
    return levels


def without_fluid(brain: Nifti1Image, depth: Nifti1Image) -> Nifti1Image:
    """An evenly lit brain with its fluid as black as its background, so that it looks the same however it was cut out.

    `depth` is the template's. The level is set well inside the brain, which every cut keeps.
    """
    small = shrink(brain, 2)
    inner = values(small)[sample(depth, points(grid_of(small))) > 8]
    _, grey, white = map(float, tissue_levels(inner[inner > 0]))
    return Nifti1Image((values(brain) - FLUID * grey).clip(0) / (white - FLUID * grey), brain.affine)


def grey_matter(t1: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each voxel's share of grey matter, taking it as a mix of the two tissues nearest in brightness."""
    return (np.interp(t1, tissue_levels(t1[mask]), [0, 1, 0]) * mask).astype(np.float32)
