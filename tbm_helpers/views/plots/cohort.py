"""A first look at a cohort: every map at a glance."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.views.style import CHANGE_CMAP, SIDES, change_bar, group_colours, new_figure, upright

_TILE_PIXELS = 72
_SHEET_INCHES = 12


def plot_contact_sheet(cohort: Cohort, axis: int = 2) -> Figure:
    """One plane through the middle of the brain for every scan, numbered by its row in `cohort.scans`."""
    others = tuple(other for other in range(3) if other != axis)
    filled = np.flatnonzero(cohort.mask.any(axis=others))
    index = int(filled[len(filled) * 11 // 20])
    tiles = _tiles(cohort, axis, index)
    width_mm, height_mm = (cohort.grid.shape[other] * cohort.grid.voxel_mm[other] for other in others)
    columns = max(10, math.ceil(math.sqrt(len(tiles) * 1.8)))
    members = {group: np.flatnonzero(cohort.scans.diagnosis == group) for group in cohort.groups}
    lines = [math.ceil(len(rows) / columns) for rows in members.values()]
    height = sum(lines) * (_SHEET_INCHES - 1.4) / columns * height_mm / width_mm + 0.35 * len(lines) + 0.7
    title = f"Every scan at {'xyz'[axis]} = {cohort.grid.positions_mm(axis)[index]:+.0f} mm; outliers are framed"
    figure = new_figure(cohort.origin, _SHEET_INCHES, height, title)
    panels = figure.subplots(len(lines), squeeze=False, height_ratios=lines)[:, 0]
    limits = (-math.log(2), math.log(2)) if cohort.kind == "jacobian" else (0, 1)
    colours = colormaps[CHANGE_CMAP if cohort.kind == "jacobian" else "viridis"].with_extremes(bad="0.88")
    outlying = set(cohort.statistics.index[cohort.statistics.outlying != ""])
    for axes, (group, rows) in zip(panels, members.items(), strict=True):
        shown = _mosaic(axes, tiles, rows, columns, outlying)
        shown.set(cmap=colours, clim=limits)
        axes.set_aspect(height_mm / width_mm)
        axes.set_title(
            f"{group}: {len(rows)} scans", loc="left", color=group_colours(cohort.groups)[group], fontweight="bold"
        )
        for x, side in zip((0.1, 0.9), SIDES[axis], strict=True):
            axes.text(x, 0.95, side, ha="center", va="bottom", fontsize=8)
    if cohort.kind == "jacobian":
        change_bar(figure, shown, panels)
    else:
        figure.colorbar(shown, ax=panels, shrink=0.8, label="modulated grey matter")
    return figure


def _tiles(cohort: Cohort, axis: int, index: int) -> np.ndarray:
    def tile(row: int) -> np.ndarray:
        plane = upright(cohort.planes(row, [(axis, index)])[0])[::step, ::step]
        return np.where(brain[::step, ::step] | (plane != 0), plane, np.nan)

    brain = upright(cohort.mask.take(index, axis))
    step = max(1, max(brain.shape) // _TILE_PIXELS)
    with ThreadPoolExecutor(READERS) as pool:
        return np.stack(list(pool.map(tile, range(len(cohort.scans)))))


def _mosaic(axes: Axes, tiles: np.ndarray, rows: np.ndarray, columns: int, outlying: set[int]) -> AxesImage:
    """Draw `tiles[rows]` as one image, a unit square each: hundreds of axes would take a minute."""
    lines = math.ceil(len(rows) / columns)
    padded = np.full((lines * columns, *tiles.shape[1:]), np.nan, np.float32)
    padded[: len(rows)] = tiles[rows]
    for place, row in enumerate(rows):
        y, x = divmod(place, columns)
        axes.text(x + 0.03, y + 0.03, str(row), va="top", fontsize=7 if columns < 20 else 4.5, in_layout=False)
        if row in outlying:
            axes.add_patch(Rectangle((x, y), 1, 1, fill=False, linewidth=2, clip_on=False))
    axes.set_axis_off()
    sheet = np.block([list(line) for line in padded.reshape(lines, columns, *tiles.shape[1:])])
    return axes.imshow(sheet, extent=(0, columns, lines, 0), interpolation="nearest")
