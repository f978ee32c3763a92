"""The Jacobian of a deformation: the paper's Eq. 1."""

import numpy as np


def jacobian_determinant(displacement: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """det(dy/dx) for y = x + u(x), by central differences in world coordinates.

    `displacement` is (X, Y, Z, 3): u in millimetres along the world axes of `affine`, from the template to the person.
    Above 1, the person is larger than the template there.
    """
    # With A the voxel-to-world matrix, dy/dx = (A + du/dvoxel) A^-1, so only A's determinant needs dividing out.
    linear = affine[:3, :3]
    (a, b, c), (d, e, f), (g, h, i) = (
        [slope + float(linear[row, axis]) for axis, slope in enumerate(np.gradient(displacement[..., row]))]
        for row in range(3)
    )
    return (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)) / float(np.linalg.det(linear))
