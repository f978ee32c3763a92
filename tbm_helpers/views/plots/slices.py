"""Figures of where the slices lie and what they hold."""

import numpy as np
from matplotlib.figure import Figure
from nibabel.affines import apply_affine

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.grid import AXES
from tbm_helpers.learning.slices import LOG_RANGE, Recipe, SliceSet
from tbm_helpers.views.plots.anatomy import brain_rows, landmark
from tbm_helpers.views.style import CHANGE_CMAP, SIDES, change_bar, new_figure

LINE, OUTLINE = "#F0E442", "#56B4E9"


def plot_coverage(cohort: Cohort, recipe: Recipe) -> Figure:
    """The recipe's planes as lines over the anatomy, in planes through the hippocampus when the atlas fits."""
    from nilearn.plotting import plot_anat

    grid, hippocampus = cohort.grid, cohort.atlas.mask("hippocampus") if cohort.atlas else np.zeros(1, bool)
    title = f"The {len(recipe.cuts)} {recipe.view} slices (yellow)" + " and the hippocampus (blue)" * bool(
        hippocampus.any()
    )
    title += ", on the maps' outline: no template is known to fit" if cohort.anatomy is None else ""
    figure, (axes,) = brain_rows(cohort.origin, 1, title)
    backdrop = cohort.anatomy or grid.image(cohort.mask * 0.5)
    look = {"draw_cross": False, "colorbar": False, "black_bg": True, "vmin": 0, "vmax": None if cohort.anatomy else 1}
    display = plot_anat(backdrop, apply_affine(grid.affine, landmark(grid, cohort.mask)), axes=axes, **look)
    if hippocampus.any():
        display.add_contours(grid.image(hippocampus.astype(np.uint8)), levels=[0.5], colors=OUTLINE)
    for axis, index in recipe.cuts:
        for shown in {0, 1, 2} - {axis}:
            panel, runs_across = display.axes["xyz"[shown]].ax, axis == min({0, 1, 2} - {shown})
            (panel.axvline if runs_across else panel.axhline)(grid.positions_mm(axis)[index], color=LINE, linewidth=0.9)
    return figure


def plot_slices(slices: SliceSet, origin: str, scan: int = 0) -> Figure:
    """One scan's slices, exactly as the network gets them."""
    rows = np.flatnonzero(slices.table.scan == slices.scans.scan.iloc[scan])
    recipe, columns = slices.recipe, min(len(rows), 6)
    lines = -(-len(rows) // columns)
    route = "one fixed scale" if recipe.pixels == "fixed" else "the PNG route, each slice on its own scale"
    figure = new_figure(
        origin, max(8, 1.8 * columns), 0.9 + 1.8 * lines, f"One {slices.table.diagnosis[rows[0]]} scan: {route}"
    )
    grid = figure.subplots(lines, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    change = recipe.pixels == "fixed" and recipe.log_values
    scale = LOG_RANGE if recipe.pixels == "fixed" else 1
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, row in zip(grid.flat, rows, strict=False):
        shown = axes.imshow(
            slices.pixels[row] * scale, cmap=CHANGE_CMAP if change else "gray", vmin=-scale * change, vmax=scale
        )
        axis = AXES.index(slices.table.axis[row])
        axes.set_title(f"{'xyz'[axis]} = {slices.table.position_mm[row]:+.0f} mm", fontsize=9, y=1)
        for side, place in zip(SIDES[axis], ("left", "right"), strict=True):
            axes.set_title(side, loc=place, fontsize=8, y=1)  # left to find its own height, it is slow
    if change:
        change_bar(figure, shown, grid)
    else:
        figure.colorbar(
            shown, ax=grid, shrink=0.8, label="grey level" if recipe.pixels == "png" else "modulated grey matter"
        )
    return figure
