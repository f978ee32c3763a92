"""What nilearn's brain figures need from us: a row of axes for each, and where to cut."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.transforms import blended_transform_factory
from nibabel.affines import apply_affine

from tbm_helpers.data.grid import Grid
from tbm_helpers.views.style import new_figure

HIPPOCAMPUS_MM = (-28, -18, -18)
MAP_LIMIT = float(np.log(2))
ROW_INCHES, LABEL_INCHES, MARGIN_INCHES = 2.6, 0.3, 0.35


class _ClearLabels(LayoutEngine):
    """Before each drawing, moves nilearn's lettering off the brain.

    nilearn has no option for this. It puts a row's title over the first panel, and "L", "R" and the position inside
    each panel, where they cover much of a thin slab.
    """

    _adjust_compatible, _colorbar_gridspec = True, True

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__()
        self.rows = rows

    def execute(self, fig: Figure) -> None:
        for panel in fig.axes:
            middle = panel.get_position().intervaly.mean()
            row = min(self.rows, key=lambda row: abs(row.get_position().intervaly.mean() - middle))
            for text in panel.texts:
                if text.get_transform() is row.transAxes:
                    text.set(position=(0, 1.015), va="bottom", bbox=None, color="black", size=12, parse_math=False)
                elif text.get_transform() is panel.transAxes:
                    text.set_transform(blended_transform_factory(panel.transAxes, row.transAxes))


def brain_rows(origin: str, rows: int, title: str) -> tuple[Figure, np.ndarray]:
    """A figure, and an axes for each row that nilearn is to draw. nilearn places its own panels, by their margins."""
    height = (ROW_INCHES + LABEL_INCHES) * rows + 2 * MARGIN_INCHES
    figure = new_figure(origin, 10, height)
    figure.set_layout_engine("none")
    figure.suptitle(title, y=1 - 0.1 / height, parse_math=False)
    top, bottom = 1 - (MARGIN_INCHES + LABEL_INCHES) / height, MARGIN_INCHES / height
    margins = {"left": 0.01, "right": 0.97, "top": top, "bottom": bottom, "hspace": LABEL_INCHES / ROW_INCHES}
    axes = figure.subplots(rows, squeeze=False, gridspec_kw=margins)[:, 0]
    figure.set_layout_engine(_ClearLabels(axes))
    return figure, axes


def landmark(grid: Grid, mask: np.ndarray) -> np.ndarray:
    """The voxel to cut through: in the left hippocampus where the maps are known to hold it, or else their centre."""
    inside = np.argwhere(mask)
    hippocampus = np.rint(apply_affine(np.linalg.inv(grid.affine), HIPPOCAMPUS_MM)).astype(int)
    if grid.space == "mni" and (inside == hippocampus).all(axis=1).any():
        return hippocampus
    return np.rint(inside.mean(axis=0)).astype(int)
