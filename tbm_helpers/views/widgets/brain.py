"""A cohort's anatomy: planes of a map drawn over it, and the names and places of its regions."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import ndimage

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.views.style import upright
from tbm_helpers.views.widgets.canvas import INK, WIDTH, Box, Canvas
from tbm_helpers.views.widgets.colours import PLAIN_GREY, ColourScale
from tbm_helpers.views.widgets.layers import Layer

Voxel = tuple[int, int, int]
LANDMARKS = ("left hippocampus", "right hippocampus", "left lateral ventricle", "right lateral ventricle")
CROSSHAIR, SLICE_MARK = "#00E08A", "#F0E442"
_TOP, _TALLEST, _GAP, _HEADING = 36, 370, 24, 330


@dataclass(frozen=True)
class Pane:
    """Where a plane across `axis` lies in the picture."""

    axis: int
    box: Box
    shape: Voxel
    banner: Box  # what its heading spans, which is wider than a thin pane

    def line(self, axis: int, index: int) -> tuple[float, float, float, float]:
        """The trace in this pane of the plane at `index` across another `axis`."""
        left, top, right, bottom = self.box
        share = (index + 0.5) / self.shape[axis]
        if axis == _shown(self.axis)[0]:
            x = left + share * (right - left)
            return x, top, x, bottom
        y = bottom - share * (bottom - top)
        return left, y, right, y

    def moved_to(self, voxel: Voxel, across: float, up: float) -> Voxel:
        """The voxel of the same plane at these shares of the pane's width and height."""
        moved, shown = np.array(voxel), _shown(self.axis)
        moved[shown] = np.floor(np.array(self.shape)[shown] * (across, up))
        return self._within(moved)

    def moved_by(self, voxel: Voxel, right: int, up: int, through: int) -> Voxel:
        moved = np.array(voxel)
        moved[[*_shown(self.axis), self.axis]] += (right, up, through)
        return self._within(moved)

    def _within(self, voxel: np.ndarray) -> Voxel:
        x, y, z = voxel.clip(0, np.array(self.shape) - 1).tolist()
        return x, y, z


def _shown(axis: int) -> list[int]:
    """The axes that run to the right and upwards in a plane across `axis`."""
    return [other for other in range(3) if other != axis]


def _plane(volume: np.ndarray, axis: int, index: int) -> np.ndarray:
    # `take` would first copy a volume that is not in C order.
    return np.ascontiguousarray(upright(volume[(slice(None),) * axis + (index,)]))


class Anatomy:
    def __init__(self, cohort: Cohort) -> None:
        self.grid, self.mask, self.atlas = cohort.grid, cohort.mask, cohort.atlas
        anatomy = cohort.anatomy
        self.grey = self.mask * PLAIN_GREY if anatomy is None else grey_levels(np.asarray(anatomy.dataobj))
        self._labels = None if self.atlas is None else self.atlas.labels.astype(np.uint8)
        self._name = cache(self.atlas.name) if self.atlas else None

    def panes(self, axes: list[int]) -> list[Pane]:
        """Panes side by side, all at one number of pixels to the millimetre."""
        sizes = np.array([(self.grid.voxel_mm * self.grid.shape)[_shown(axis)] for axis in axes])
        room = WIDTH / len(axes)
        sizes = np.maximum(1, sizes * min((room - _GAP) / sizes[:, 0].max(), _TALLEST / sizes[:, 1].max()))
        panes = []
        for number, (axis, (width, height)) in enumerate(zip(axes, sizes, strict=True)):
            x, y = room * (number + 0.5) - width / 2, _TOP + (sizes[:, 1].max() - height) / 2
            left, top, right, bottom = int(x), int(y), int(x) + int(width), int(y) + int(height)
            extra = int(max(0, min(room - _GAP, _HEADING) - width) / 2)
            banner = left - extra, top, right + extra, bottom
            panes.append(Pane(axis, (left, top, right, bottom), self.grid.shape, banner))
        return panes

    def draw(self, canvas: Canvas, pane: Pane, index: int, layer: Layer, scale: ColourScale, opacity: float) -> None:
        values, grey, inside = (_plane(volume, pane.axis, index) for volume in (layer.values, self.grey, self.mask))
        canvas.place(scale.paint(values, grey, opacity if layer.sparse else opacity * inside), pane.box)
        if layer.significant is not None:
            canvas.outline(_plane(layer.significant, pane.axis, index), pane.box, SLICE_MARK)

    def sheet(self, panes: list[Pane], origin: str, caption: str, scale: ColourScale, colour: str = INK) -> Canvas:
        """A canvas with room for `panes`, and a colour bar and its caption below them."""
        floor = max(pane.box[3] for pane in panes)
        canvas = Canvas(floor + 66, origin)
        canvas.text(8, floor + 8, caption, colour=colour, room=WIDTH - 520)
        canvas.bar(scale, WIDTH - 470, floor + 12, 420)
        return canvas

    def region_at(self, voxel: Voxel) -> str:
        if self._labels is None or self._name is None:
            return "no atlas is known to fit these maps"
        return self._name(int(self._labels[voxel])) or "no atlas region here"

    @cached_property
    def regions(self) -> dict[str, tuple[int, tuple[slice, ...]]]:
        """The label and bounding box of each region that the grid holds, the landmarks first."""
        if self._labels is None or self._name is None:
            return {}
        boxes = enumerate(ndimage.find_objects(self._labels), 1)
        found = {self._name(label): (label, box) for label, box in boxes if box and self._name(label)}
        return {name: found[name] for name in (*LANDMARKS, *sorted(found)) if name in found}

    def inside(self, name: str) -> tuple[np.ndarray, tuple[slice, ...]]:
        """A region's mask within its bounding box, and that box."""
        assert self._labels is not None
        label, box = self.regions[name]
        return self._labels[box] == label, box

    def heart(self, inside: np.ndarray, box: tuple[slice, ...]) -> Voxel:
        """The voxel deepest in a region. The centre of mass of a curved one, such as a ventricle, lies outside it."""
        depth = ndimage.distance_transform_edt(np.pad(inside, 1), self.grid.voxel_mm)
        x, y, z = (int(at) - 1 + span.start for at, span in zip(ndimage.maximum_position(depth), box, strict=True))
        return x, y, z

    def largest_cluster(self, mask: np.ndarray) -> Voxel:
        clusters, _ = ndimage.label(mask)
        largest = np.bincount(clusters[mask]).argmax()
        box = ndimage.find_objects(clusters)[largest - 1]
        return self.heart(clusters[box] == largest, box)

    @cached_property
    def middle(self) -> Voxel:
        filled = (np.flatnonzero(self.mask.any(axis=tuple(_shown(axis)))) for axis in range(3))
        x, y, z = (int(planes[len(planes) // 2]) for planes in filled)
        return x, y, z

    def landmark(self, name: str) -> Voxel:
        return self.heart(*self.inside(name)) if name in self.regions else self.middle

    def extreme(self, layer: Layer, sign: int) -> Voxel:
        """Where a map is highest (`sign` 1) or lowest (-1)."""
        scores = sign * layer.values if layer.sparse else np.where(self.mask, sign * layer.values, -np.inf)
        x, y, z = (int(at) for at in np.unravel_index(scores.argmax(), scores.shape))
        return x, y, z


def grey_levels(anatomy: np.ndarray) -> np.ndarray:
    """A T1 image in 8 bits, squared to part grey from white matter, and dimmed to leave room for colour."""
    anatomy = np.nan_to_num(anatomy)
    white = np.quantile(anatomy.ravel("K")[::7], 0.999) or 1
    return (np.clip(anatomy / white, 0, 1) ** 2 * 215).astype(np.uint8)
