"""The paper's Figures 1 to 4, redrawn from our own data, and each group's mean map."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from nibabel import Nifti1Image
from nibabel.affines import apply_affine

from tbm_helpers.data.atlas import cerebra, resample
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.grid import AXES, Grid
from tbm_helpers.morphometry.features import Voxels
from tbm_helpers.morphometry.simulation.cohorts import SimulatedScan
from tbm_helpers.views.style import CHANGE_CMAP, GROUP_COLOURS, change_bar, draw_plane, new_figure

SIMULATED = "simulated data"
PAPER_ORDER = (1, 0, 2)  # coronal, sagittal, axial
HIPPOCAMPUS_MM, VENTRICLES_MM = (-28, -18, -18), (-12, -18, 16)
MAP_LIMIT = float(np.log(2))
ARROW_SPACING_MM, ARROW_GAIN = 8, 3


def _voxel(grid: Grid, place_mm: tuple[int, int, int]) -> np.ndarray:
    return np.rint(apply_affine(np.linalg.inv(grid.affine), place_mm)).astype(int)


def landmark(grid: Grid, mask: np.ndarray) -> np.ndarray:
    """The voxel to cut through: in the left hippocampus where the maps are known to hold it, or else their centre."""
    inside = np.argwhere(mask)
    hippocampus = _voxel(grid, HIPPOCAMPUS_MM)
    if grid.space == "mni" and (inside == hippocampus).all(axis=1).any():
        return hippocampus
    return np.rint(inside.mean(axis=0)).astype(int)


def plane_name(grid: Grid, axis: int, index: int) -> str:
    return f"{AXES[axis]}, {'xyz'[axis]} = {round(grid.positions_mm(axis)[index])} mm"


def _change(limit: float) -> dict[str, object]:
    return {"cmap": CHANGE_CMAP, "vmin": -limit, "vmax": limit}


def _grey(volume: np.ndarray) -> dict[str, object]:
    return {"cmap": "gray", "vmin": 0, "vmax": np.percentile(volume, 99.9)}


def _three_planes(row: list[Axes], volume: np.ndarray, grid: Grid, voxel: np.ndarray, look: dict) -> AxesImage:
    for axes, axis in zip(row, PAPER_ORDER, strict=True):
        shown = draw_plane(axes, volume.take(voxel[axis], axis), grid, axis, **look)
        if axes.get_subplotspec().is_first_row():  # type: ignore[union-attr]
            axes.set_title(plane_name(grid, axis, voxel[axis]), fontsize=10)
    return shown


def _plane_rows(origin: str, title: str, grid: Grid, rows: int) -> tuple[Figure, np.ndarray]:
    """A figure with three planes in each row, all at one scale."""
    x, y, _ = grid.shape * grid.voxel_mm
    figure = new_figure(origin, 10, 3 * rows + 0.6, title)
    return figure, figure.subplots(rows, 3, squeeze=False, width_ratios=(x, y, x))


def plot_diagnoses(scans: Mapping[str, SimulatedScan]) -> Figure:
    """Figure 1: a T1 scan for each diagnosis, through the ventricles and through the hippocampi, and what changed."""
    figure = new_figure(SIMULATED, 3 * len(scans) + 1, 9.5, "One simulated person under each diagnosis")
    columns = figure.subplots(3, len(scans), squeeze=False, height_ratios=(8, 7, 7)).T
    first, base = next(iter(scans.items()))
    for (top, middle, bottom), (group, scan) in zip(columns, scans.items(), strict=True):
        t1, atlas = np.asarray(scan.t1.dataobj), cerebra().on(scan.grid)
        for axes, axis, place in ((top, 2, VENTRICLES_MM), (middle, 1, HIPPOCAMPUS_MM)):
            index = _voxel(scan.grid, place)[axis]
            draw_plane(axes, t1.take(index, axis), scan.grid, axis, cmap="gray", vmin=0, vmax=1)
            if top is columns[0, 0]:
                axes.set_ylabel(plane_name(scan.grid, axis, index))
        change = np.where(scan.mask, np.log(scan.jacobian.get_fdata() / base.jacobian.get_fdata()), np.nan)
        shown = draw_plane(bottom, change[:, index], scan.grid, 1, **_change(MAP_LIMIT))
        millilitres = np.asarray(scan.jacobian.dataobj) * scan.grid.voxel_mm.prod() / 1000
        hippocampi, ventricles = (millilitres[atlas.mask(name)].sum() for name in ("hippocampus", "lateral_ventricle"))
        top.set_title(group, color=GROUP_COLOURS[group], fontweight="bold")
        bottom.set_xlabel(f"hippocampi {hippocampi:.1f} ml\nlateral ventricles {ventricles:.1f} ml")
    change_bar(figure, shown, columns[:, 2], f"volume against {first}")
    return figure


def plot_dbm_and_tbm(scan: SimulatedScan) -> Figure:
    """Figure 2: how far each point moved (DBM), beside how much its neighbourhood swelled or shrank (TBM)."""
    grid, index = scan.grid, _voxel(scan.grid, VENTRICLES_MM)[2]
    outside, moved = ~scan.mask[:, :, index], scan.displacement[:, :, index]
    figure = new_figure(SIMULATED, 10, 5.2, f"One deformation, read two ways ({plane_name(grid, 2, index)})")
    dbm, tbm = figure.subplots(1, 2)
    shown = draw_plane(dbm, np.where(outside, np.nan, np.linalg.norm(moved, axis=-1)), grid, 2, cmap="YlGn", vmin=0)
    figure.colorbar(shown, ax=dbm, shrink=0.8, label="distance moved (mm)")
    sparse = np.zeros_like(outside)
    step = max(1, round(ARROW_SPACING_MM / grid.voxel_mm[0]))
    sparse[::step, ::step] = True
    i, j = np.nonzero(sparse & ~outside)
    x, y = grid.positions_mm(0)[i], grid.positions_mm(1)[j]
    dbm.quiver(x, y, moved[i, j, 0], moved[i, j, 1], angles="xy", scale_units="xy", scale=1 / ARROW_GAIN, width=0.004)
    dbm.set_title(f"a) DBM: displacement (arrows × {ARROW_GAIN})")
    change = np.where(outside, np.nan, np.log(np.asarray(scan.jacobian.dataobj)[:, :, index]))
    change_bar(figure, draw_plane(tbm, change, grid, 2, **_change(MAP_LIMIT)), tbm)
    tbm.set_title("b) TBM: Jacobian determinant")
    return figure


def plot_scan_and_map(scan: SimulatedScan) -> Figure:
    """Figures 3 and 4: a T1 scan above its Jacobian map, in three planes."""
    figure, (above, below) = _plane_rows(SIMULATED, "A simulated scan and its TBM map", scan.grid, 2)
    t1, voxel = np.asarray(scan.t1.dataobj), landmark(scan.grid, scan.mask)
    _three_planes(above, t1, scan.grid, voxel, _grey(t1))
    change = np.where(scan.mask, np.log(np.asarray(scan.jacobian.dataobj)), np.nan)
    change_bar(figure, _three_planes(below, change, scan.grid, voxel, _change(MAP_LIMIT)), below)
    above[0].set_ylabel("T1 scan")
    below[0].set_ylabel("TBM map")
    return figure


def _map_rows(
    cohort: Cohort,
    title: str,
    maps: Mapping[str, np.ndarray],
    grid: Grid,
    mask: np.ndarray,
    limit: float,
    scan: Nifti1Image | None = None,
) -> Figure:
    """A row for each map, all on one scale, below `scan` or else the cohort's template, if there is either."""
    anatomy, voxel = scan or cohort.anatomy, landmark(grid, mask)
    figure, rows = _plane_rows(cohort.origin, title, grid, len(maps) + (anatomy is not None))
    if anatomy is not None:
        template = np.asarray(anatomy.dataobj)
        same_place = _voxel(cohort.grid, apply_affine(grid.affine, voxel)).clip(0, np.subtract(template.shape, 1))
        _three_planes(rows[0], template, cohort.grid, same_place, _grey(template))
        rows[0, 0].set_ylabel("their scan, aligned" if scan else "template")
    rows = rows[-len(maps) :]
    look = _change(limit) if cohort.kind == "jacobian" else _grey(np.array(list(maps.values())))
    for row, (name, volume) in zip(rows, maps.items(), strict=True):
        shown = _three_planes(row, np.where(mask, volume, np.nan), grid, voxel, look)
        row[0].set_ylabel(name)
    if cohort.kind == "jacobian":
        change_bar(figure, shown, rows)
    else:
        figure.colorbar(shown, ax=rows, shrink=0.8, label="modulated grey matter")
    return figure


def plot_one_map(cohort: Cohort, row: int) -> Figure:
    """Figures 3 and 4 from the cohort's own files. It shows a single person, so keep it private."""
    maps = {f"one {cohort.scans.diagnosis[row]} map": np.asarray(cohort.read(row).dataobj)}
    kept = Path(cohort.scans.path[row]).parent / "derived" / f"{cohort.scans.scan[row]}_warped.nii.gz"
    scan = resample(read_volume(kept), cohort.grid) if kept.is_file() else None
    return _map_rows(cohort, "One of the cohort's maps", maps, cohort.grid, cohort.mask, MAP_LIMIT, scan)


def plot_group_means(cohort: Cohort, voxels: Voxels, limit: float = 0.4) -> Figure:
    """Each group's mean map, a scan per person. `limit` is the log-Jacobian at which the colours saturate."""
    members = cohort.people.groupby("diagnosis").groups
    maps = {
        f"{group} (n = {len(members[group])})": voxels.image(voxels.values[members[group]].mean(axis=0)).get_fdata()
        for group in cohort.groups
    }
    return _map_rows(cohort, "Mean map of each group", maps, voxels.grid, voxels.mask, limit)
