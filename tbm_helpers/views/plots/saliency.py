"""Saliency maps over the anatomy."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.learning.slices import Recipe
from tbm_helpers.views.plots.anatomy import plane_name
from tbm_helpers.views.style import draw_plane, new_figure, upright

PLANES, STRONGEST = 6, 3


def plot_saliency(cohort: Cohort, recipe: Recipe, volumes: Mapping[str, np.ndarray], title: str) -> Figure:
    """A row per map, each in units of its own mean over the sliced brain."""
    cuts = recipe.cuts[len(recipe.cuts) > PLANES :: -(-len(recipe.cuts) // PLANES)]
    figure = new_figure(cohort.origin, max(7, 1.7 * len(cuts) + 1.4), 1.9 * len(volumes) + 0.9, title)
    panels = figure.subplots(len(volumes), len(cuts), squeeze=False)
    backdrop = cohort.mask * 0.5 if cohort.anatomy is None else np.asarray(cohort.anatomy.dataobj)
    brightest = 1 if cohort.anatomy is None else backdrop.max()
    for row, (name, volume) in zip(panels, volumes.items(), strict=True):
        for axes, (axis, index) in zip(row, cuts, strict=True):
            draw_plane(axes, backdrop.take(index, axis), cohort.grid, axis, cmap="gray", vmin=0, vmax=brightest)
            plane = volume.take(index, axis)
            opacity = 0.8 * upright(plane / 1.5).clip(0, 1)
            shown = draw_plane(axes, plane, cohort.grid, axis, cmap="inferno", vmin=0, vmax=STRONGEST, alpha=opacity)
        row[0].set_ylabel(name)
    for axes, (axis, index) in zip(panels[0], cuts, strict=True):
        axes.set_title(plane_name(cohort.grid, axis, index), fontsize=9)
    figure.colorbar(shown, ax=panels, shrink=0.8, extend="max", label="times the map's own mean")
    return figure
