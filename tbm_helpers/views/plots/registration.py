"""From T1 to TBM in pictures: the chain's steps, its three measures, and a cohort's quality control."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread
from nibabel import Nifti1Image

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.grid import Grid
from tbm_helpers.learning.linear.modalities import MODALITIES, measures
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, values
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.quality import LOWEST_SIMILARITY
from tbm_helpers.morphometry.registration.review import worst_first
from tbm_helpers.views.plots.anatomy import MAP_LIMIT, landmark
from tbm_helpers.views.style import CHANGE_CMAP, GROUP_COLOURS, change_bar, draw_plane, new_figure

_T1 = {"cmap": "gray", "vmin": 0, "vmax": 1.2}
_CHANGE = {"cmap": CHANGE_CMAP, "vmin": -MAP_LIMIT, "vmax": MAP_LIMIT}


def _columns(origin: str, title: str, count: int) -> tuple[Figure, np.ndarray]:
    figure = new_figure(origin, 2.6 * count + 0.6, 6.8, title)
    return figure, figure.subplots(2, count, height_ratios=(7, 6)).T


def _draw(column: Sequence[Axes], title: str, volume: np.ndarray, grid: Grid, mask: np.ndarray, look: dict) -> Any:
    """An axial plane at the height of the ventricles, over a coronal one."""
    heights = np.flatnonzero(mask.any(axis=(0, 1)))
    column[0].set_title(title, fontsize=10)
    draw_plane(column[0], volume[:, :, heights[len(heights) * 4 // 7]], grid, 2, **look)
    return draw_plane(column[1], volume[:, landmark(grid, mask)[1]], grid, 1, **look)


def plot_steps(scan: Nifti1Image, registered: Registered, origin: str) -> Figure:
    """The scan as given, after the linear steps, after the deformation, and the template that it now resembles."""
    figure, columns = _columns(origin, "From a scan to the template", 4)
    grid, given = registered.template.grid, values(scan)
    _draw(columns[0], "as given", given, grid_of(scan), given > given.mean(), {"cmap": "gray"})
    steps = {
        "bias-corrected, aligned": sample(registered.aligned.brain, points(grid)),
        "deformed": registered.warped,
        registered.template.name: registered.anatomy,
    }
    for column, (title, volume) in zip(columns[1:], steps.items(), strict=True):
        _draw(column, title, volume, grid, registered.mask, _T1)
    return figure


def plot_recovery(truth: np.ndarray, registered: Registered, origin: str) -> Figure:
    figure, columns = _columns(origin, "The Jacobian map, true and measured", 3)
    maps = {"true": truth, "measured": registered.jacobian, "measured over true": registered.jacobian / truth}
    for column, (title, jacobian) in zip(columns, maps.items(), strict=True):
        shown = _draw(column, title, np.log(jacobian), registered.template.grid, registered.mask, _CHANGE)
    change_bar(figure, shown, columns)
    return figure


def plot_measures(registered: Registered, origin: str) -> Figure:
    figure, columns = _columns(origin, "Three measures from one registration", 3)
    volumes = measures(registered.jacobian, registered.distance_mm, registered.warped, registered.mask)
    looks: Mapping[str, dict] = {"tbm": _CHANGE, "dbm": {"cmap": "viridis"}, "vbm": {"cmap": "magma", "vmax": 1.5}}
    for column, (name, title) in zip(columns, MODALITIES.items(), strict=True):
        look = {"vmin": 0, "vmax": volumes[name].max()} | looks[name]
        shown = _draw(column, title, volumes[name], registered.template.grid, registered.mask, look)
        label = {"tbm": "log volume ratio (0: no change)", "dbm": "mm", "vbm": "grey matter per voxel"}[name]
        figure.colorbar(shown, ax=column[1], location="bottom", shrink=0.8, label=label)
    return figure


def plot_atrophy(before: Registered, after: Registered, origin: str) -> Figure:
    """A coronal plane through the hippocampi of a scan that lost tissue, and the change that each map shows."""
    figure = new_figure(origin, 10.5, 5, "Hippocampal tissue replaced by CSF")
    grid, hippocampus = before.template.grid, before.template.atlas.mask("hippocampus")
    x, y, z = np.argwhere(hippocampus).mean(axis=0).astype(int)
    planes = [
        ("the scan before", sample(before.aligned.brain, points(grid)), _T1),
        ("the scan after", sample(after.aligned.brain, points(grid)), _T1),
        ("change in the Jacobian", after.jacobian - before.jacobian, _CHANGE),
        ("change in the tissue-weighted map", after.tissue - before.tissue, _CHANGE),
    ]
    panels = figure.subplots(2, 2)
    for axes, (title, volume, look) in zip(panels.flat, planes, strict=True):
        shown = draw_plane(axes, volume[:, y], grid, 1, **look)
        across, up = grid.positions_mm(0), grid.positions_mm(2)
        axes.contour(across, up, hippocampus[:, y].T, [0.5], colors="#e69f00", linewidths=0.8)
        axes.set(title=title, xlim=across[x] + np.array([-55, 55]), ylim=up[z] + np.array([-22, 22]))
    figure.colorbar(shown, ax=panels[1], shrink=0.8, label="volume per template volume")
    return figure


def plot_quality(cohort: Cohort, folder: MapFolder) -> Figure:
    """Similarity to the template, and the ventricles' volume, by group."""
    figure = new_figure(cohort.origin, 9, 3.8, "Every scan that passed")
    scans = cohort.scans.merge(folder.table("qc")[["scan", "similarity"]], on="scan")
    volumes = folder.table("volumes").query("region == 'lateral_ventricle'")
    scans["ventricles"] = scans.scan.map(volumes.set_index("scan").volume_mm3 / 1000)
    labels = {"similarity": "correlation with the template", "ventricles": "lateral ventricles (ml)"}
    for axes, (column, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for place, group in enumerate(cohort.groups):
            own = scans[column][scans.diagnosis == group]
            axes.scatter(place + np.linspace(-0.25, 0.25, len(own)), own, s=10, color=GROUP_COLOURS[group])
            axes.hlines(own.mean(), place - 0.35, place + 0.35, color="black", label="mean" * (place == 0))
        axes.set_xticks(range(len(cohort.groups)), cohort.groups)
        axes.set_ylabel(label)
    figure.axes[0].axhline(LOWEST_SIMILARITY, color="0.4", linestyle=":", label="lowest accepted")
    figure.axes[0].legend(loc="center right", fontsize=8)
    return figure


def plot_worst(folder: MapFolder, origin: str, count: int = 3) -> Figure:
    """The first pictures of `qc.html`. It shows single people and their ids."""
    qc = worst_first(folder.table("qc").dropna(subset="similarity")).head(count)
    figure = new_figure(origin, 8, 4.4 * len(qc) + 0.6, "The scans that were left out, then the poorest matches")
    for axes, row in zip(figure.subplots(len(qc), squeeze=False)[:, 0], qc.itertuples(), strict=True):
        axes.imshow(imread(folder.overlay(row.scan)))
        verdict = "passed" if row.passed else "left out"
        axes.set_title(f"{row.scan}: similarity {row.similarity}, {verdict}", fontsize=10, parse_math=False)
        axes.set_axis_off()
    return figure
