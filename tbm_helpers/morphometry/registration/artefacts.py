"""Faults of the image itself, measured in the scan's own voxels. Each would shift the edge between tissue and CSF."""

from collections.abc import Iterator

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from scipy import fft, ndimage

from tbm_helpers.morphometry.registration.alignment import guide_to
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.fields import blur, blurred, grid_of, points, sample, shrink, values

STRONGEST_GHOST, LEAST_SHARPNESS, MOST_NOISE, MOST_UNEVEN, DEEPEST_GAP_MM = 0.04, 0.53, 0.11, 0.21, 11
LEAST_COHERENCE, MOST_ALTERNATION = 0.145, 1.1
HALF_CUBE_MM = 45  # of a cube in the middle of the brain
COARSE_BAND, FINE_BAND = (0.02, 0.14), (0.14, 0.35)  # in cycles per mm


def find(registered: Registered, core: np.ndarray, white: np.ndarray) -> Iterator[str]:
    """`core` and `white` mark the inside of the brain and its white matter, on the maps' grid."""
    brain, grid = registered.aligned.brain, registered.template.grid
    if registered.template.is_rough:
        return
    at, remedy = points(grid) + registered.displacement, "Use another scan of this person."
    fine, medium, coarse = (blurred(brain, width) for width in (0.8, 1.6, 3.2))
    a, b, c = (sample(image, at[core][::5]) for image in (fine, medium, coarse))
    if np.abs(a - b).mean() / np.abs(b - c).mean() < LEAST_SHARPNESS:
        size = " x ".join(f"{mm:.1f}" for mm in grid_of(brain).voxel_mm * np.cbrt(registered.aligned.scale))
        yield f"it is too blurred to measure, by motion, smoothing or large voxels (about {size} mm). {remedy}"
    if alternation(brain) > MOST_ALTERNATION:
        yield f"its odd and even slices do not line up, as with motion between interleaved passes. {remedy}"
    if ghost(brain) > STRONGEST_GHOST:
        yield f"it shows ghosting: a faint, shifted copy of the brain, as motion leaves. {remedy}"
    has_fine_detail = not registered.template.is_slab and grid_of(brain).voxel_mm.max() < 0.5 / FINE_BAND[1]
    if has_fine_detail and coherence(brain, at[core].mean(axis=0)) < LEAST_COHERENCE:
        yield f"its fine detail does not line up with its anatomy, as with head motion or heavy noise. {remedy}"
    own, local = (sample(image, at[white][::5], order=0) for image in (brain, medium))
    if np.median(np.abs(own - local)) > MOST_NOISE:
        yield f"it is too noisy to tell grey matter from CSF. {remedy}"
    if np.ptp(np.percentile(local, [25, 75])) > MOST_UNEVEN:
        yield f"its white matter is uneven after bias-field correction, as with banding or large lesions. {remedy}"


def alternation(brain: Nifti1Image) -> float:
    """How much neighbouring slices differ against slices two apart, along the worst axis. Pure noise gives 1."""

    def along(axis: int) -> float:
        slices = values(brain).swapaxes(0, axis)[:, ::2, ::2]
        first, second, third = slices[:-2], slices[1:-1], slices[2:]
        inside = (first > 0) & (second > 0) & (third > 0)
        return float(np.abs(second - first)[inside].sum() / np.abs(third - first)[inside].sum())

    return max(map(along, range(3)))


def ghost(brain: Nifti1Image) -> float:
    """The highest isolated peak in the autocorrelation of the scan's fine detail. Only a copy of it makes one."""
    detail = (blur(values(brain), 0.6) - blur(values(brain), 1.2)) * (blur(values(brain) > 0, 1.5) > 0.97)
    shape = [fft.next_fast_len(size, real=True) for size in detail.shape]
    correlation = fft.irfftn(np.abs(fft.rfftn(detail, shape)) ** 2, shape)
    high = np.argwhere(correlation > 0.01 * correlation[0, 0, 0])
    high = high[np.minimum(high, shape - high).max(axis=1) > 1]
    around = [correlation[tuple(((high + step) % shape).T)] for step in np.kron([[2], [-2]], np.eye(3, dtype=int))]
    return float((correlation[tuple(high.T)] - np.max(around, axis=0)).max(initial=0) / correlation[0, 0, 0])


def coherence(brain: Nifti1Image, centre: np.ndarray) -> float:
    """The correlation between the amplitudes of coarse and of fine detail around `centre`, along the best axis.

    An edge gives both at the same place, unless the head moved between the centre of k-space and its outer lines.
    """
    voxel_mm = grid_of(brain).voxel_mm
    middle, reach = apply_affine(np.linalg.inv(brain.affine), centre), HALF_CUBE_MM / voxel_mm
    box = tuple(slice(max(int(m - r), 0), int(m + r)) for m, r in zip(middle, reach, strict=True))
    cube = blur(values(brain)[box], 1.1 / voxel_mm)  # or noise would lower the correlation as motion does
    window = np.einsum("x,y,z->xyz", *(np.hanning(size).astype(np.float32) for size in cube.shape)) ** 0.5

    def amplitude(axis: int, low: float, high: float) -> np.ndarray:
        """The envelope of one band of frequencies along `axis`, less its local mean."""
        across = (fft.fftfreq(cube.shape[axis], voxel_mm[axis]) - low) / (high - low)
        band = np.sin(np.pi * across.clip(0, 1), dtype=np.float32)
        envelope = np.abs(fft.ifft(fft.fft(cube.swapaxes(axis, -1)) * band)).swapaxes(axis, -1)
        return ((envelope - blur(envelope, 3 / voxel_mm)) * window).ravel()

    pairs = ((amplitude(axis, *COARSE_BAND), amplitude(axis, *FINE_BAND)) for axis in range(3))
    return float(max(np.corrcoef(*pair)[0, 1] for pair in pairs))


def deepest_gap(registered: Registered) -> tuple[float, np.ndarray]:
    """How far the space around the scan's brain reaches into the template's before any deformation, and where."""
    small = shrink(registered.aligned.brain, 3)
    planes = (np.expand_dims(ndimage.generate_binary_structure(2, 1), axis) for axis in range(3))
    filled = np.any([ndimage.binary_fill_holes(values(small) > 0.1, plane) for plane in planes], axis=0)
    at = points(grid_of(small))
    depth = sample(guide_to(registered.template.t1).depth, at) * ~ndimage.maximum_filter(filled, 3)
    return float(depth.max()), at.reshape(-1, 3)[depth.argmax()]
