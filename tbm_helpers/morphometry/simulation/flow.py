"""The smooth, fold-free deformation that has a given Jacobian map, by Moser's construction.

Take J as a density and let it even out in a straight line: rho(t) = (1 - t) J + t. Mass is conserved by the velocity
F / rho(t), where div F = J - 1. The flow of a smooth velocity cannot fold, and it swells each voxel by exactly J.
"""

import numpy as np
from scipy import fft, ndimage

STEPS = 3


def _flux(excess: np.ndarray) -> np.ndarray:
    """The curl-free field [3, X, Y, Z] whose divergence is `excess`, on a periodic grid."""
    x, y, z = excess.shape
    waves = np.ix_(*((2 * np.pi * f).astype(np.float32) for f in (fft.fftfreq(x), fft.fftfreq(y), fft.rfftfreq(z))))
    squared = waves[0] ** 2 + waves[1] ** 2 + waves[2] ** 2
    squared[0, 0, 0] = np.inf
    potential = fft.rfftn(excess) / squared
    return np.array([fft.irfftn(-1j * wave * potential, excess.shape) for wave in waves])


def moser_flow(jacobian: np.ndarray, inverse: bool = False) -> np.ndarray:
    """Where each voxel goes, as voxel coordinates [3, X, Y, Z]; or with `inverse`, where each came from.

    The grid keeps its total volume, so the determinant is `jacobian` divided by its mean. Voxels must be cubes.
    """
    density = jacobian / jacobian.mean()
    flux = _flux(density - 1)

    def velocity(time: float, points: np.ndarray) -> np.ndarray:
        field = flux / ((1 - time) * density + time)
        return np.array([ndimage.map_coordinates(part, points, order=1, mode="nearest") for part in field])

    start, step = (1, -1 / STEPS) if inverse else (0, 1 / STEPS)
    points = np.indices(jacobian.shape, dtype=np.float32)
    speed = flux if inverse else flux / density
    for n in range(STEPS):
        # Paths are nearly straight, so the last step's speed finds this step's midpoint well enough.
        speed = velocity(start + (n + 0.5) * step, points + speed * (step / 2))
        points += speed * step
    return points
