"""Figures of group differences: corrected maps, and regions person by person."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke

from tbm_helpers.data.atlas import resample
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.morphometry.features import Voxels
from tbm_helpers.morphometry.statistics.design import Design
from tbm_helpers.morphometry.statistics.inference import ALPHA, Difference
from tbm_helpers.views.plots.anatomy import plane_name
from tbm_helpers.views.style import CHANGE_CMAP, GROUP_COLOURS, draw_plane, new_figure, upright

PLANES = 6
OPAQUE_T = 4.0


def _planes(voxels: Voxels, lead: Difference) -> np.ndarray:
    """An axial plane from each band of the brain: the one with most significant voxels, or else the middle one."""
    heights = np.nonzero(voxels.mask)[2]
    hits = np.bincount(heights[lead.significant], minlength=voxels.grid.shape[2])
    low, high = np.percentile(heights, [4, 90]).astype(int)
    covered = np.arange(heights[lead.significant].min(initial=low), heights[lead.significant].max(initial=high) + 1)
    bands = np.array_split(covered, min(PLANES, len(covered)))
    return np.array([band[hits[band].argmax() if hits[band].any() else len(band) // 2] for band in bands])


def _outline(axes: Axes, shown: AxesImage, marked: np.ndarray) -> None:
    """Trace the marked voxels' edges; a contour would cut corners and lose a lone voxel."""
    left, right, bottom, top = shown.get_extent()
    x, y = np.linspace(left, right, marked.shape[0] + 1), np.linspace(bottom, top, marked.shape[1] + 1)
    edges = [((x[i], y[j]), (x[i], y[j + 1])) for i, j in np.argwhere(np.diff(marked, 1, 0, False, False))]
    edges += [((x[i], y[j]), (x[i + 1], y[j])) for i, j in np.argwhere(np.diff(marked, 1, 1, False, False))]
    edged = [withStroke(linewidth=2.2, foreground="black")]  # shows on dark and on pale colours
    axes.add_collection(
        LineCollection(edges, colors="#F0E442", linewidths=1, path_effects=edged, capstyle="projecting"), autolim=False
    )


def plot_differences(
    cohort: Cohort,
    voxels: Voxels,
    differences: Sequence[Difference],
    truth: np.ndarray | None = None,
    limit: float = 50,
) -> Figure:
    """Effects in percent, fading as the evidence does, with significant voxels outlined. `truth` adds a top row."""
    rows = [(found.name, found.percent, (found.t / OPAQUE_T) ** 2, found.significant) for found in differences]
    if truth is not None:
        rows.insert(0, (f"planted in\n{differences[0].name}", truth, np.abs(truth) / 5, np.zeros(len(truth), bool)))
    planes, grid = _planes(voxels, differences[0]), voxels.grid
    title = f"Group differences; outlined where p ≤ {ALPHA} after correction over the map"
    figure = new_figure(cohort.origin, max(7, 2 * len(planes) + 1), 2.3 * len(rows) + 0.9, title)
    panels = figure.subplots(len(rows), len(planes), squeeze=False)
    anatomy = cohort.anatomy
    backdrop = voxels.mask * 1.0 if anatomy is None else resample(anatomy, grid).get_fdata()
    backdrop = np.where(voxels.mask, backdrop / backdrop.max(), np.nan)
    look = {"cmap": CHANGE_CMAP, "vmin": -limit, "vmax": limit, "interpolation": "nearest"}
    for panel_row, (name, *vectors) in zip(panels, rows, strict=True):
        percent, weight, marked = (voxels.image(vector).get_fdata() for vector in vectors)
        for axes, index in zip(panel_row, planes, strict=True):
            draw_plane(axes, backdrop[:, :, index], grid, 2, cmap="gray", vmin=-0.8, vmax=1.15)
            opacity = upright(weight[:, :, index]).clip(0, 1)
            shown = draw_plane(axes, percent[:, :, index], grid, 2, alpha=opacity, **look)
            _outline(axes, shown, marked[:, :, index] > 0)
        panel_row[0].set_ylabel(name)
    for axes, index in zip(panels[0], planes, strict=True):
        axes.set_title(plane_name(grid, 2, index), fontsize=9)
    label = f"difference in {'volume' if voxels.jacobians else 'grey matter'} (%)"
    figure.colorbar(shown, ax=panels, shrink=0.8, label=label, extend="both")
    return figure


def plot_region_effects(cohort: Cohort, table: pd.DataFrame, top: int = 12) -> Figure:
    """The first comparison's strongest regions in every comparison of `compare_regions`, with 95% intervals."""
    regions = list(table.region.unique()[:top])
    comparisons = table[table.region.isin(regions)].groupby("comparison", sort=False)
    title = f"Adjusted differences with 95% intervals; filled where p ≤ {ALPHA} after correction"
    figure = new_figure(cohort.origin, max(8, 2 + 3 * len(comparisons)), 1.6 + 0.28 * len(regions), title)
    panels = figure.subplots(1, len(comparisons), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, part) in zip(panels, comparisons, strict=True):
        colour, y = GROUP_COLOURS[name.split()[0]], part.region.map(regions.index)
        axes.axvline(0, color="0.6", linewidth=0.8)
        axes.hlines(y, part.ci_low, part.ci_high, colour)
        axes.scatter(part.percent, y, c=np.where(part.p_corrected <= ALPHA, colour, "white"), ec=colour, zorder=3)
        axes.set(title=name, xlabel="difference (%)")
    panels[0].set_yticks(range(len(regions)), [region.replace("_", " ") for region in regions])
    panels[0].invert_yaxis()
    return figure


def plot_regions(cohort: Cohort, voxels: Voxels, design: Design, regions: Sequence[str]) -> Figure:
    """How far the groups overlap in each region: a violin per group with its quartiles, unadjusted."""
    import seaborn as sns

    people = voxels.regions.loc[design.people.index].assign(diagnosis=design.people.diagnosis)
    figure = new_figure(cohort.origin, max(5, 2.8 * len(regions)), 3.6, "The groups, region by region")
    panels = figure.subplots(1, len(regions), squeeze=False)[0]
    look = {"order": design.groups, "palette": GROUP_COLOURS, "saturation": 1, "inner": "quart", "cut": 0}
    for axes, region in zip(panels, regions, strict=True):
        sns.violinplot(people, x="diagnosis", y=region, hue="diagnosis", legend=False, ax=axes, **look)
        axes.set(title=region.replace("_", " "), xlabel="", ylabel="")
    panels[0].set_ylabel("mean Jacobian (1 is the template)" if voxels.jacobians else "mean grey matter")
    return figure
