"""Figures of where the slices lie, what they hold and how they are split."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.grid import AXES
from tbm_helpers.learning.slices import LOG_RANGE, Recipe, SliceSet
from tbm_helpers.learning.splits import PARTITIONS, Split
from tbm_helpers.views.scores import split_title
from tbm_helpers.views.style import CHANGE_CMAP, PARTITION_COLOURS, SIDES, change_bar, draw_plane, new_figure

LINE, OUTLINE = "#F0E442", "#56B4E9"


def plot_coverage(cohort: Cohort, recipe: Recipe) -> Figure:
    """The recipe's planes as lines over the anatomy, in planes through the hippocampus when the atlas fits."""
    grid = cohort.grid
    hippocampus = cohort.atlas.mask("hippocampus") if cohort.atlas else np.zeros(grid.shape, bool)
    backdrop = cohort.mask if cohort.anatomy is None else np.asarray(cohort.anatomy.dataobj)
    title = f"The {len(recipe.cuts)} {recipe.view} slices (yellow)"
    title += " and the hippocampus (blue)" if hippocampus.any() else ""
    title += ", on the maps' outline: no template is known to fit" if cohort.anatomy is None else ""
    figure = new_figure(cohort.origin, 10, 3.9, title)
    for axis, axes in enumerate(figure.subplots(1, 3)):
        across, up = (other for other in range(3) if other != axis)
        index = int(hippocampus.sum(axis=(across, up)).argmax()) if hippocampus.any() else grid.shape[axis] // 2
        draw_plane(
            axes, backdrop.take(index, axis), grid, axis, cmap="gray", vmax=2 if cohort.anatomy is None else None
        )
        if hippocampus.any():
            marked = np.ma.masked_equal(hippocampus.take(index, axis), False)
            draw_plane(axes, marked, grid, axis, cmap=ListedColormap([OUTLINE]), alpha=0.8)
        for cut_axis, cut in recipe.cuts:
            if cut_axis != axis:
                line = axes.axvline if cut_axis == across else axes.axhline
                line(grid.positions_mm(cut_axis)[cut], color=LINE, linewidth=0.9)
        axes.set_title(f"{AXES[axis]}, {'xyz'[axis]} = {grid.positions_mm(axis)[index]:+.0f} mm", fontsize=10)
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
    grid = figure.subplots(lines, columns, squeeze=False)
    change = recipe.pixels == "fixed" and recipe.log_values
    scale = LOG_RANGE if recipe.pixels == "fixed" else 1
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, row in zip(grid.flat, rows, strict=False):
        shown = axes.imshow(
            slices.pixels[row] * scale, cmap=CHANGE_CMAP if change else "gray", vmin=-scale * change, vmax=scale
        )
        axis = AXES.index(slices.table.axis[row])
        axes.set_title(f"{'xyz'[axis]} = {slices.table.position_mm[row]:+.0f} mm", fontsize=9)
        for side, place in zip(SIDES[axis], ("left", "right"), strict=True):
            axes.set_title(side, loc=place, fontsize=8)
    if change:
        change_bar(figure, shown, grid)
    else:
        figure.colorbar(
            shown, ax=grid, shrink=0.8, label="grey level" if recipe.pixels == "png" else "modulated grey matter"
        )
    return figure


def plot_split(slices: SliceSet, splits: Sequence[Split], origin: str) -> Figure:
    """A column per scan and a row per slice, coloured by partition."""
    figure = new_figure(origin, 10, 1 + 1.7 * len(splits))
    table = slices.table
    colours = ListedColormap([PARTITION_COLOURS[name] for name in PARTITIONS])
    for axes, split in zip(figure.subplots(len(splits), squeeze=False)[:, 0], splits, strict=True):
        codes = np.full(len(table), np.nan)
        for code, name in enumerate(PARTITIONS):
            codes[getattr(split, name)] = code
        picture = codes.reshape(-1, len(slices.recipe.cuts)).T
        axes.imshow(picture, cmap=colours, vmin=0, vmax=2, aspect="auto", interpolation="none", origin="lower")
        tested = table.participant_id.iloc[split.test]
        axes.set_title(split_title(split.unit, tested[split.leaked(table)].nunique(), tested.nunique()), fontsize=10)
        axes.set(ylabel="slice", yticks=[], xticks=[])
    axes.set_xlabel("scans, one column each")
    handles = [Patch(color=PARTITION_COLOURS[name], label=name) for name in PARTITIONS]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False)
    return figure
