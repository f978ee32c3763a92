"""Sampling images and displacement fields. A field is (X, Y, Z, 3), in millimetres along the world's axes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage

from tbm_helpers.data.grid import Grid
from tbm_helpers.morphometry.jacobian import jacobian_determinant

SMALLEST_JACOBIAN = 1 / 32
PIECE, BAND = 8192, 16  # how many points are interpolated, and how many planes are smoothed, at once


def values(image: Nifti1Image) -> np.ndarray:
    return np.asarray(image.dataobj, dtype=np.float32)


def grid_of(image: Nifti1Image) -> Grid:
    return Grid(image.shape[:3], image.affine)


def points(grid: Grid) -> np.ndarray:
    """The world coordinates of every voxel, as (X, Y, Z, 3)."""
    affine = grid.affine[:3].astype(np.float32)
    i, j, k = (np.arange(size, dtype=np.float32)[:, None] * affine[:, axis] for axis, size in enumerate(grid.shape))
    return (i[:, None] + j + affine[:, 3])[:, :, None] + k


def moved(affine: np.ndarray, at: np.ndarray) -> np.ndarray:
    """`apply_affine` in single precision, which halves the cost on millions of points."""
    single = affine[:3].astype(np.float32)
    return (at.reshape(-1, 3) @ single[:, :3].T + single[:, 3]).reshape(at.shape)


def sample(image: Nifti1Image, at: np.ndarray, order: int = 1, outside: float | None = 0.0) -> np.ndarray:
    """An image or a field at world points (..., 3). `outside=None` continues the border's values."""
    data = np.asarray(image.dataobj)
    voxels = _voxels(image, at)
    if order != 1:
        beyond = {"mode": "nearest"} if outside is None else {"cval": outside}
        return ndimage.map_coordinates(data, voxels, order=order, **beyond)
    found = trilinear(data if data.ndim == 3 else np.moveaxis(data, -1, 0), voxels)
    if outside is not None:
        np.copyto(found, outside, where=~_inside(voxels, image.shape, 0))
    return found if data.ndim == 3 else np.stack(list(found), axis=-1)


def trilinear(data: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Interpolate the last three axes of `data` at `voxels` (3, ...), continuing the border's values.

    In single precision, and in pieces that fit the cache, this is several times faster than `map_coordinates`.
    """
    *channels, x, y, z = data.shape
    flat, at = np.ascontiguousarray(data, np.float32).reshape(-1, x * y * z), voxels.reshape(3, -1)
    found, last = np.empty((len(flat), at.shape[1]), np.float32), np.array([[x], [y], [z]], np.float32) - 1
    for start in range(0, at.shape[1], PIECE):
        piece = at[:, start : start + PIECE].clip(0, last)
        low = np.floor(piece)
        (i, j, k), shares = low.astype(np.intp), piece - low
        # At the last voxel of an axis the next one has no weight, so it may be any voxel.
        corners = np.ravel(np.add.outer(np.add.outer([0, y * z], [0, z]), [0, 1]))[:, None] + ((i * y + j) * z + k)
        for channel, out in zip(flat, found, strict=True):
            near = channel.take(corners, mode="clip")
            for share in shares:
                near, far = near[: len(near) // 2], near[len(near) // 2 :]
                near += (far - near) * share
            out[start : start + PIECE] = near[0]
    return found.reshape(*channels, *voxels.shape[1:])


def within(image: Nifti1Image, at: np.ndarray) -> np.ndarray:
    """Which world points lie in the image's field of view."""
    return _inside(_voxels(image, at), image.shape, 0.5)


def _voxels(image: Nifti1Image, at: np.ndarray) -> np.ndarray:
    """World points (..., 3) as an image's voxel coordinates (3, ...)."""
    to_voxels = np.linalg.inv(image.affine)[:3].astype(np.float32)
    voxels = to_voxels[:, :3] @ at.reshape(-1, 3).astype(np.float32, copy=False).T
    voxels += to_voxels[:, 3:]
    return voxels.reshape(3, *at.shape[:-1])


def _inside(voxels: np.ndarray, shape: Sequence[int], margin: float) -> np.ndarray:
    x, y, z = ((axis >= -margin) & (axis <= size - 1 + margin) for axis, size in zip(voxels, shape[:3], strict=True))
    return np.asarray(x & y & z)


def shrink(image: Nifti1Image, voxel_mm: float) -> Nifti1Image:
    """Average whole blocks of voxels, to come as near to `voxel_mm` as that allows."""
    factors = np.maximum(1, (voxel_mm / voxel_sizes(image.affine) + 0.4).astype(int))
    data = values(image)
    for axis, factor in enumerate(factors):
        if factor > 1:
            rows = np.moveaxis(data, axis, 0)
            total = sum(rows[n::factor][: len(rows) // factor] for n in range(factor))
            data = np.moveaxis(np.divide(total, int(factor)), 0, axis)
    return Nifti1Image(data, image.affine @ from_matvec(np.diag(factors).astype(float), (factors - 1) / 2))


def blur(data: np.ndarray, sigma: float | np.ndarray, shape: Sequence[int] | None = None) -> np.ndarray:
    """Smooth the last three axes by a Gaussian of `sigma` voxels, and resample them to `shape` over the same extent.

    As three matrix products, this is several times faster than `ndimage.gaussian_filter`.
    """
    sizes = zip(data.shape[-3:], shape or data.shape[-3:], np.broadcast_to(sigma, 3).tolist(), strict=True)
    x, y, z = (_smoother(*axis) for axis in sizes)
    data = data.astype(np.float32, order="C", copy=False) @ np.ascontiguousarray(z.T)
    return _banded_product(x, _banded_product(y, data, -2), -3)


def _banded_product(matrix: np.ndarray, data: np.ndarray, axis: int) -> np.ndarray:
    """Apply `matrix` along `axis`, a few rows at a time, so that the zeros far from its diagonal cost nothing."""
    result = np.empty((*data.shape[:axis], len(matrix), *data.shape[axis + 1 :]), np.float32)
    source, target = data.swapaxes(axis, -2), result.swapaxes(axis, -2)
    for start in range(0, len(matrix), BAND):
        rows = slice(start, start + BAND)
        used = matrix[rows].any(axis=0).nonzero()[0]
        columns = slice(used[0], used[-1] + 1)
        np.matmul(matrix[rows, columns], source[..., columns, :], out=target[..., rows, :])
    return result


@lru_cache(256)
def _smoother(size: int, new_size: int, sigma: float) -> np.ndarray:
    kernel = ndimage.gaussian_filter(np.eye(size), (sigma, 0), mode="nearest")
    return ndimage.zoom(kernel, (new_size / size, 1), order=1, mode="nearest", grid_mode=True).astype(np.float32)


def blurred(image: Nifti1Image, sigma_mm: float) -> Nifti1Image:
    return Nifti1Image(blur(values(image), sigma_mm / voxel_sizes(image.affine)), image.affine)


def gradient(image: np.ndarray) -> np.ndarray:
    """`np.gradient`, but with each difference taken over the flattened image, which is several times faster."""
    slopes, flat = np.empty((3, *image.shape), np.float32), image.ravel()
    for axis, stride in enumerate((image[0].size, image.shape[2], 1)):
        np.subtract(flat[2 * stride :], flat[: -2 * stride], out=slopes[axis].ravel()[stride:-stride])
        planes, slope = image.swapaxes(0, axis), slopes[axis].swapaxes(0, axis)
        slope[0], slope[-1] = 2 * (planes[1] - planes[0]), 2 * (planes[-1] - planes[-2])
    slopes *= 0.5
    return slopes


def bounds(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty."""
    used = (np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    return tuple(slice(int(planes[0]), int(planes[-1]) + 1) for planes in used)


def box_around(mask: np.ndarray, affine: np.ndarray, margin_mm: float, voxel_mm: float, multiple: int = 1) -> Grid:
    """An upright grid around a mask, with a multiple of `multiple` voxels on each axis."""
    corners = apply_affine(affine, list(product(*((span.start, span.stop - 1) for span in bounds(mask)))))
    low, high = corners.min(axis=0) - margin_mm, corners.max(axis=0) + margin_mm
    x, y, z = (int(size) * multiple for size in np.ceil(((high - low) / voxel_mm + 1) / multiple))
    origin = np.round((low + high - (np.array([x, y, z]) - 1) * voxel_mm) / 2)
    return Grid((x, y, z), from_matvec(np.eye(3) * voxel_mm, origin))


def inverse(field: Nifti1Image, at: np.ndarray) -> np.ndarray:
    """The points that a field takes to `at`, by fixed-point iteration, damped so that it settles where J is large."""
    source = at
    for _ in range(10):
        source = (source + at - sample(field, source, outside=None)) / 2
    return source


def unfold(field: np.ndarray, grid: Grid, mask: np.ndarray) -> np.ndarray:
    """Smooth `field` in place wherever it folds or nearly collapses inside `mask`, and return its Jacobian."""
    jacobian = jacobian_determinant(field, grid.affine)
    # A narrow kernel only pushes a wide collapse around, so each dozen rounds takes a wider one.
    for sigma, reach in [(sigma, 6 * sigma) for sigma in (1, 2, 3) for _ in range(12)]:
        collapsed = (jacobian < SMALLEST_JACOBIAN) & mask
        if not collapsed.any():
            break
        for spot in ndimage.find_objects(ndimage.label(collapsed, np.ones((3, 3, 3)))[0]):
            near = tuple(slice(max(span.start - reach, 0), span.stop + reach) for span in spot)
            weight = ndimage.gaussian_filter(collapsed[near].astype(np.float32), 1.2 * sigma)
            smooth = ndimage.gaussian_filter(field[near], sigma, axes=(0, 1, 2), mode="nearest")
            field[near] += (weight / weight.max())[..., None] * (smooth - field[near])
        jacobian = jacobian_determinant(field, grid.affine)
    return jacobian
