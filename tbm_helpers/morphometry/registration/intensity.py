"""Intensities: correcting the bias field, and telling tissues apart."""

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from numpy.polynomial import legendre
from scipy import special

from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration.fields import blurred, grid_of, points, sample, shrink, values, within

DEGREE = 3
TISSUE_SPREAD = 0.08  # the standard deviation of the logarithm of one tissue's intensity
LEVELS = (0.15, 0.65, 1.0)  # of CSF, grey matter and white matter in a standardised brain
BRIGHTEST_CSF, DARKEST_GREY, BRIGHTEST_GREY = 0.39, 0.49, 0.75  # a voxel between the first two holds both
CONTRASTS = (0.55, 0.82)  # where grey matter lies between CSF and white matter
_TERMS = np.indices((DEGREE + 1,) * 3).sum(axis=0) <= DEGREE


def correct_bias(scan: Nifti1Image, template: Nifti1Image) -> Nifti1Image:
    """Divide a scan by a smooth field, so that white matter is near 1 everywhere. The two must be roughly aligned.

    `template` has voxels of about 4 mm, at which the field is fitted.
    The field's logarithm is a cubic polynomial. It is first fitted to the ratio of scan to template, and then to
    what is left of each voxel once its tissue's brightness is taken out, which does not depend on the alignment.
    """
    at, expected = points(grid_of(template)), values(template)
    seen = sample(blurred(scan, 0.5), at)
    tissue = (expected > 0.6) & (seen > 0.25 * np.median(seen[expected > 0.6]))
    voxels = apply_affine(np.linalg.inv(scan.affine), at[tissue])
    low, high = voxels.min(axis=0), voxels.max(axis=0)
    # Scaling every axis by the longest keeps the field as smooth across a thin slab as along it.
    unit = np.linalg.norm(scan.affine[:3, :3], axis=0)
    unit = 2 * unit / ((high - low) * unit).max()
    x, y, z = ((voxels - (low + high) / 2) * unit).T
    design = legendre.legvander3d(x, y, z, [DEGREE] * 3)[:, _TERMS.ravel()]
    coefficients = np.zeros(_TERMS.shape)
    coefficients[_TERMS] = _fit_bias(design, np.log(seen[tissue]), np.log(expected[tissue]))
    # Beyond the fitted voxels a polynomial runs away, so it is held at its last value.
    axes = [(np.arange(n).clip(a, b) - (a + b) / 2) * u for n, a, b, u in zip(scan.shape, low, high, unit, strict=True)]
    bases = [legendre.legvander(axis, DEGREE).astype(np.float32) for axis in axes]
    bias = np.einsum("abc,xa,yb,zc->xyz", coefficients.astype(np.float32), *bases, optimize=True)
    fitted = design @ coefficients[_TERMS]
    return Nifti1Image(values(scan) / np.exp(bias.clip(float(fitted.min()), float(fitted.max()))), scan.affine)


def _fit_bias(design: np.ndarray, seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    coefficients = _robust_fit(design, seen - expected, np.ones(len(seen)))
    for _ in range(12):
        flat = seen - design @ coefficients
        levels = np.log(tissue_levels(np.exp(flat)))
        # A voxel between two tissues belongs partly to each. Hard labels would flip at the slightest change
        # to the scan, and each round would amplify that, until the whole field had moved by up to 1%.
        shares = special.softmax(-0.5 * ((flat - levels[:, None]) / TISSUE_SPREAD) ** 2, axis=0)
        coefficients = _robust_fit(design, seen - (levels - levels[2]) @ shares, [0, 0.5, 1] @ shares)
    return coefficients


def _robust_fit(design: np.ndarray, target: np.ndarray, trust: np.ndarray) -> np.ndarray:
    weights = trust
    for _ in range(2):
        weighted = design.T * weights
        coefficients = np.linalg.solve(weighted @ design + 1e-2 * np.eye(design.shape[1]), weighted @ target)
        weights = trust / (1 + ((target - design @ coefficients) / 0.15) ** 2)
    return coefficients


def tissue_levels(brain: np.ndarray) -> np.ndarray:
    """The brightness of CSF, grey matter and white matter among a brain's voxels, by k-means."""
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


def landmarks(template: Nifti1Image, depth: Nifti1Image) -> list[np.ndarray]:
    """World points in a template's CSF, grey matter and white matter, where every skull stripping keeps them."""
    at = points(grid_of(shrink(template, 2)))
    at = at[sample(depth, at) > 6]
    sharp, soft = sample(template, at), sample(blurred(template, 2), at)
    csf, grey, white = tissue_levels(sharp)
    pure_grey = np.maximum(np.abs(sharp - grey), np.abs(soft - grey)) < (white - grey) / 4
    return [at[(sharp < (csf + grey) / 2) & (sample(depth, at) > 14)], at[pure_grey], at[soft > (grey + 3 * white) / 4]]


def standardise(brain: Nifti1Image, landmarks: list[np.ndarray]) -> Nifti1Image:
    """Give CSF, grey matter and white matter the brightness of `LEVELS`, whatever the scan's own contrast.

    They are read at a template's `landmarks`. Clustering would move them with the amount of each, and so with atrophy.
    """
    in_csf, in_grey, in_white = (sample(brain, at[within(brain, at)], outside=None) for at in landmarks)
    csf, white = np.percentile(in_csf, 5), np.median(in_white)
    grey = np.median(in_grey)
    for _ in range(3):
        grey = np.median([grey, *in_grey[np.abs(in_grey - grey) < (white - csf) / 4]])
    contrast = (grey - csf) / (white - csf) if white > csf else 0
    if not 0.2 < contrast < 0.93:
        raise InputError(
            "it lacks a T1 scan's contrast, in which white matter is brighter than grey, and grey than CSF. "
            "Check that it is a T1 scan, and that its header gives the right orientation."
        )
    # No T1 sequence gives a contrast beyond these limits, but a gamma curve does, and it shifts every edge.
    steps, gamma = np.linspace(0, 1, 6), np.log(np.clip(contrast, *CONTRASTS)) / np.log(contrast)
    given = [csf - 0.3 * (grey - csf), *(csf + steps * (grey - csf)), white, 3 * white]
    wanted = [0.01, *(LEVELS[0] + steps**gamma * (LEVELS[1] - LEVELS[0])), 1, 3]
    standard, measured = np.zeros(brain.shape, np.float32), values(brain) > 0
    standard[measured] = np.interp(values(brain)[measured], given, wanted)
    return Nifti1Image(standard, brain.affine)


def without_csf(brain: Nifti1Image) -> Nifti1Image:
    """A standardised brain with CSF as black as the background, so that its skull stripping makes no difference."""
    level = (BRIGHTEST_CSF + DARKEST_GREY) / 2
    return Nifti1Image((values(brain).clip(level, 1.2) - level) / (1 - level), brain.affine)


def tissue_share(t1: np.ndarray) -> np.ndarray:
    """Each voxel's share of grey or white matter in a standardised brain; the rest is CSF."""
    return ((t1 - BRIGHTEST_CSF) / (DARKEST_GREY - BRIGHTEST_CSF)).clip(0, 1)


def grey_matter(t1: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each voxel's share of grey matter, taking it as a mix of the two tissues nearest in brightness."""
    return (np.interp(t1, tissue_levels(t1[mask]), [0, 1, 0]) * mask).astype(np.float32)
