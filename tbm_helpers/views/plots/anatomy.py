"""What nilearn's brain figures need from us: a row of axes for each, and where to cut."""

import numpy as np
from matplotlib.figure import Figure
from nibabel.affines import apply_affine

from tbm_helpers.data.grid import Grid
from tbm_helpers.views.style import new_figure

HIPPOCAMPUS_MM = (-28, -18, -18)
MAP_LIMIT = float(np.log(2))
ROW_INCHES, MARGIN_INCHES = 2.7, 0.4


def brain_rows(origin: str, rows: int, title: str) -> tuple[Figure, np.ndarray]:
    """A figure, and an axes for each row that nilearn is to draw. nilearn places its own panels, by their margins."""
    height = ROW_INCHES * rows + 2 * MARGIN_INCHES
    figure = new_figure(origin, 10, height)
    figure.set_layout_engine("none")
    figure.suptitle(title, y=1 - 0.1 / height, parse_math=False)
    margins = {"left": 0.01, "right": 0.97, "top": 1 - MARGIN_INCHES / height, "bottom": MARGIN_INCHES / height}
    return figure, figure.subplots(rows, squeeze=False, gridspec_kw=margins | {"hspace": 0.04})[:, 0]


def landmark(grid: Grid, mask: np.ndarray) -> np.ndarray:
    """The voxel to cut through: in the left hippocampus where the maps are known to hold it, or else their centre."""
    inside = np.argwhere(mask)
    hippocampus = np.rint(apply_affine(np.linalg.inv(grid.affine), HIPPOCAMPUS_MM)).astype(int)
    if grid.space == "mni" and (inside == hippocampus).all(axis=1).any():
        return hippocampus
    return np.rint(inside.mean(axis=0)).astype(int)
