"""The playground's deformation of a plane: a spot that shrinks or swells, then one linear map and a shift."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Deformation:
    """From the template to the person, on points (..., 2) in millimetres to the right and to the front."""

    width: float = 1
    length: float = 1
    shear: float = 0
    degrees: float = 0
    shift_mm: float = 0
    spot_area: float = 1  # the factor at the spot's centre; the plane would fold from 2.26
    spot_mm: float = 24
    spot_x: float = 0
    spot_y: float = 0

    @property
    def linear(self) -> np.ndarray:
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        return np.array([[cos, -sin], [sin, cos]]) @ [[1, self.shear], [0, 1]] @ np.diag([self.width, self.length])

    @property
    def spot(self) -> np.ndarray:
        return np.array([self.spot_x, self.spot_y])

    @property
    def matrix(self) -> np.ndarray:
        """The Jacobian matrix at the spot's centre."""
        return self.linear * np.sqrt(self.spot_area)

    def forward(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.spot
        swollen = self.spot + offsets * self._swelling(np.linalg.norm(offsets, axis=-1, keepdims=True))
        return swollen @ self.linear.T + [self.shift_mm, 0]

    def backward(self, points: np.ndarray) -> np.ndarray:
        offsets = (points - [self.shift_mm, 0]) @ np.linalg.inv(self.linear).T - self.spot
        radii = np.linspace(0, 2 * self.spot_mm, 600)
        swelling = self._swelling(radii)
        return self.spot + offsets / np.interp(
            np.linalg.norm(offsets, axis=-1, keepdims=True), radii * swelling, swelling
        )

    def _swelling(self, radius: np.ndarray) -> np.ndarray:
        """The spot ends steeply, so the area that it gives up goes to a ring narrow enough to be seen."""
        return np.sqrt(1 + (self.spot_area - 1) * np.exp(-((radius / self.spot_mm) ** 6)))
