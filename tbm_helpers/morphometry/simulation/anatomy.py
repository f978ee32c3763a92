"""How healthy older brains differ from the template and from one another (see docs/simulation.md).

The figures are fitted to real Jacobian maps by benchmarks/simulation_realism.py.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tbm_helpers.data.atlas import Atlas
from tbm_helpers.data.grid import Grid


class Scale(NamedTuple):
    width_mm: float  # of the Gaussian that smooths white noise
    symmetry: float  # the correlation between a point and its mirror image in the other hemisphere


class Zone(NamedTuple):
    mean: float  # of log J
    sd: tuple[float, ...]  # of log J at each of SCALES


SCALES = (Scale(2.7, 0.76), Scale(5.5, 0.00), Scale(9.5, 1.00))
ZONES = {
    "cortex": Zone(-0.25, (0.0, 0.32, 0.13)),
    "white matter": Zone(-0.12, (0.04, 0.24, 0.13)),
    "surface": Zone(0.12, (0.0, 0.32, 0.13)),
    "hindbrain": Zone(-0.11, (0.07, 0.15, 0.13)),
    "fissures": Zone(0.39, (0.0, 0.06, 0.05)),
    "near the deep structures": Zone(-0.19, (0.22, 0.15, 0.04)),
    "beside the deep structures": Zone(-0.05, (0.21, 0.14, 0.1)),
    "deep grey matter": Zone(-0.37, (0.22, 0.0, 0.07)),
    "cisterns": Zone(0.33, (0.54, 0.34, 0.0)),
    "ventricles": Zone(1.70, (0.16, 0.0, 0.0)),
}
EDGE_MM = 2.5  # a registration blurs a region's change over its border

_VENTRICLES = ("lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle")
_DEEP_GREY = (
    *("hippocampus", "amygdala", "thalamus", "caudate"),
    *("putamen", "pallidum", "accumbens_area", "ventral_diencephalon"),
)
_HINDBRAIN = (
    *("brainstem", "fourth_ventricle", "cerebellum_gray_matter", "cerebellum_white_matter"),
    *("vermal_lobules_i_v", "vermal_lobules_vi_vii", "vermal_lobules_viii_x"),
)
_BRIGHTEST_CSF, _BRIGHTEST_GREY = 0.55, 0.78  # in ICBM152


def zone_shares(grid: Grid, t1: np.ndarray, atlas: Atlas, mask: np.ndarray) -> np.ndarray:
    """Each voxel's share of each of ZONES, as [zones, X, Y, Z]. The shares fade to nothing outside the brain."""
    ventricles, deep_grey = atlas.mask(*_VENTRICLES), atlas.mask(*_DEEP_GREY)
    from_deep = ndimage.distance_transform_edt(~(ventricles | deep_grey), grid.voxel_mm)
    inside = blurred(mask, grid)
    places = {  # where two overlap, the later one holds
        "surface": inside > 0.01,
        "cortex": inside > 0.9,
        "white matter": t1 > _BRIGHTEST_GREY,
        "hindbrain": atlas.mask(*_HINDBRAIN),
        "fissures": (inside > 0.9) & (t1 < _BRIGHTEST_CSF),
        "near the deep structures": from_deep < 12,
        "beside the deep structures": from_deep < 6,
        "cisterns": (from_deep < 12) & (t1 < _BRIGHTEST_CSF),
        "deep grey matter": deep_grey,
        "ventricles": ventricles,
    }
    labels = np.full(grid.shape, -1)
    for name, place in places.items():
        labels[place] = list(ZONES).index(name)
    return np.array([blurred(labels == number, grid) for number in range(len(ZONES))])


def blurred(region: np.ndarray, grid: Grid) -> np.ndarray:
    return ndimage.gaussian_filter(region.astype(np.float32), EDGE_MM / grid.voxel_mm, truncate=3)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The distribution of log J on one grid: a mean, plus smooth noise at each of SCALES."""

    mean: np.ndarray
    sd: np.ndarray  # [scales, X, Y, Z]
    kernels: tuple[tuple[np.ndarray, ...], ...]  # for each scale and axis
    mask: np.ndarray

    @classmethod
    def of(cls, grid: Grid, t1: np.ndarray, atlas: Atlas, mask: np.ndarray) -> "Anatomy":
        shares = zone_shares(grid, t1, atlas, mask)
        means, sds = (np.array(figures, np.float32) for figures in zip(*ZONES.values(), strict=True))
        kernels = tuple(tuple(_kernel(grid, scale, axis) for axis in range(3)) for scale in SCALES)
        return cls(np.tensordot(means, shares, 1), np.sqrt(np.tensordot(sds.T**2, shares, 1)), kernels, mask)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        field = np.zeros_like(self.mean)
        for sd, (x, y, z) in zip(self.sd, self.kernels, strict=True):
            white = rng.standard_normal((x.shape[1], y.shape[1], z.shape[1]), dtype=np.float32)
            noise = y @ np.tensordot(x, white, 1) @ z.T
            noise *= sd
            field += noise
        # Real maps don't differ in the size of the whole brain, since the affine takes that out.
        field -= field[self.mask].mean()
        field += self.mean
        return field


def _kernel(grid: Grid, scale: Scale, axis: int) -> np.ndarray:
    """The [voxels, knots] matrix that smooths white noise along one axis and keeps its variance at 1.

    Noise is drawn only at knots about a width apart, which gives the same correlations at a fraction of the cost.
    """
    positions, spacing = grid.positions_mm(axis), 1.25 * scale.width_mm
    reach = np.ceil(np.abs(positions).max() / spacing) + 2
    knots = np.arange(-reach, reach + 1) * spacing
    distance = (positions[:, None] - knots) / scale.width_mm
    # The tail is cut before float32's denormal range, where arithmetic is many times slower.
    weights = np.exp(-(distance**2) / 2) * (np.abs(distance) < 5)
    if axis == 0:
        angle = np.arcsin(scale.symmetry) / 2
        weights = np.cos(angle) * weights + np.sin(angle) * weights[:, ::-1]
    weights = weights[:, weights.any(axis=0)]
    if spacing < grid.voxel_mm[axis]:  # the same covariance, from one draw for each voxel
        weights = np.linalg.cholesky(weights @ weights.T)
        weights *= np.abs(weights) > 1e-6
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
