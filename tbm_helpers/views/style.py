"""What every figure shares: colours, the data's origin in the corner, and the way a plane is drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure, FigureBase
from matplotlib.image import AxesImage

from tbm_helpers.data.grid import Grid

# Okabe and Ito's palette, which survives colour blindness.
OKABE_ITO = ("#0072B2", "#E69F00", "#CC79A7", "#009E73", "#D55E00", "#56B4E9", "#000000")
GROUP_COLOURS = dict(zip(("CN", "MCI", "AD"), OKABE_ITO, strict=False))
SPLIT_COLOURS = {"subject": "#009E73", "slice": "#D55E00"}
PARTITION_COLOURS = {"train": "#BBBBBB", "validation": "#56B4E9", "test": "#000000"}
CHANGE_CMAP = "RdBu_r"
# The anatomical directions at the left and right edge of a drawn plane, by the axis that it cuts.
SIDES = (("P", "A"), ("L", "R"), ("L", "R"))


def group_colours(groups: Sequence[str]) -> dict[str, str]:
    """A colour for each of a cohort's groups. CN, MCI and AD keep theirs, whichever of them are there."""
    return GROUP_COLOURS if set(groups) <= set(GROUP_COLOURS) else dict(zip(groups, OKABE_ITO, strict=False))


def new_figure(origin: str, width: float, height: float, title: str = "") -> Figure:
    """An empty figure that says where its data came from."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.supxlabel(origin, x=0.995, ha="right", fontsize=8, color="0.35", parse_math=False)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def upright(plane: np.ndarray) -> np.ndarray:
    """A plane of a RAS volume as picture rows: the front or the top of the head up, the left hemisphere left."""
    return plane.T[::-1]


def draw_plane(axes: Axes, plane: np.ndarray, grid: Grid, axis: int, **imshow: Any) -> AxesImage:
    """Draw a plane across `axis` of a RAS volume in millimetres, with its sides marked. Call again to overlay."""
    extent = []
    for shown in (other for other in range(3) if other != axis):
        positions, half = grid.positions_mm(shown), grid.voxel_mm[shown] / 2
        extent += [positions[0] - half, positions[-1] + half]
    if not axes.images:
        box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        for x, align, side in zip((0.02, 0.98), ("left", "right"), SIDES[axis], strict=True):
            axes.text(x, 0.97, side, transform=axes.transAxes, ha=align, va="top", fontsize=8, bbox=box)
    axes.set(xticks=[], yticks=[])
    return axes.imshow(upright(plane), extent=(extent[0], extent[1], extent[2], extent[3]), **imshow)


def change_bar(
    figure: FigureBase, shown: ScalarMappable, axes: Any, label: str = "volume relative to the template"
) -> Colorbar:
    """A colour bar for log-Jacobians, read in percent and centred on no change."""
    bar = figure.colorbar(shown, ax=axes, shrink=0.8, label=label)
    ticks = np.linspace(*shown.get_clim(), 5)
    bar.set_ticks(list(ticks), labels=[f"{np.expm1(t):+.0%}" if abs(t) > 1e-9 else "no change" for t in ticks])
    return bar
