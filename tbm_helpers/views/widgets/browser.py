"""The slice browser: three linked planes of a map over the anatomy."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import ipywidgets as ui
import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from PIL import Image

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.grid import AXES
from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import plan_slices
from tbm_helpers.settings import Settings
from tbm_helpers.views.style import group_colours
from tbm_helpers.views.widgets.brain import CROSSHAIR, LANDMARKS, SLICE_MARK, Anatomy, Pane, Voxel
from tbm_helpers.views.widgets.canvas import Canvas
from tbm_helpers.views.widgets.colours import LOG_JACOBIAN, ColourScale
from tbm_helpers.views.widgets.layers import Layer, Layers, overlay_layer
from tbm_helpers.views.widgets.panel import Panel, hint, row, scan_picker

PERSON, SIDE_BY_SIDE = "a person", "groups side by side"
HIGHEST, LOWEST, MIDDLE = "highest value", "lowest value", "middle of the brain"
_HINT = "Click, drag or use the arrow keys to move the crosshair. The wheel and Page Up or Down change the slice."


def browse(
    cohort: Cohort,
    overlay: Nifti1Image | None = None,
    name: str = "overlay",
    units: str = "",
    *,
    significant: Nifti1Image | None = None,
    show: str | None = None,
    settings: Settings | None = None,
) -> "Browser":
    """Browse people, group means and differences, and any `overlay` on the cohort's grid.

    `name` and `units` describe the overlay; the units "log-Jacobian" are read out in percent. `significant` is a mask
    of the overlay's voxels that passed a test, which are outlined. `show` is the entry of the Show list to open on,
    such as "AD against CN". `settings` says which slices to mark as the paper's.
    """
    if overlay is None and significant is not None:
        raise InputError("`significant` outlines part of an overlay. Give the overlay too.")
    extra = None if overlay is None else overlay_layer(overlay, cohort.grid, name, units, significant)
    return Browser(cohort, extra, show, settings)


class Browser(Panel):
    def __init__(self, cohort: Cohort, overlay: Layer | None, show: str | None, settings: Settings | None) -> None:
        super().__init__()
        self.cohort, self.brain, self.layers = cohort, Anatomy(cohort), Layers(cohort, self.say)
        self.cuts = plan_slices(cohort, "axial", **(settings or Settings()).slicing).cuts
        self._views = self._list_views(overlay)
        first = show or (list(self._views)[-1] if overlay else PERSON)
        if first not in self._views:
            raise InputError(f"There is no view {first!r} of this cohort. Choose one of: {', '.join(self._views)}.")
        self._make_controls(first)
        self._usual_scale: ColourScale | None = None
        self.voxel = self._opening_voxel(overlay)
        self.marks.value = overlay is None or overlay.significant is None  # the outline is yellow too
        self.watch(self.show, self.person, self.plane, self.opacity, self.range, self.hide, self.marks)
        self.watch(self.go_to, then=self._jump)
        self.watch(self.position, then=self._go_to_position)
        self.start(
            row(self.show, self.person, self.plane, self.go_to),
            self.picture,
            self.readout,
            row(self.position, self.range, self.marks),
            row(self.opacity, self.hide),
            hint(_HINT),
        )

    def _opening_voxel(self, overlay: Layer | None) -> Voxel:
        if overlay and overlay.significant is not None and overlay.significant.any():
            return self.brain.largest_cluster(overlay.significant)
        if overlay and overlay.significant is None and overlay.values.any():
            return self.brain.extreme(overlay, 1 if overlay.values.max() >= -overlay.values.min() else -1)
        return self.brain.landmark(LANDMARKS[0])

    def _list_views(self, overlay: Layer | None) -> dict[str, list[Callable[[], Layer]]]:
        means = {f"{group} mean": partial(self.layers.mean, group) for group in self.cohort.groups}
        views: dict[str, list[Callable[[], Layer]]] = {PERSON: [lambda: self.layers.person(self.person.value)]}
        views |= {title: [mean] for title, mean in means.items()}
        views |= {" against ".join(pair): [partial(self.layers.difference, *pair)] for pair in self.layers.pairs}
        views[SIDE_BY_SIDE] = list(means.values())
        if overlay:
            views[f"{overlay.title} (overlay)" if overlay.title in views else overlay.title] = [lambda: overlay]
        return views

    def _make_controls(self, first: str) -> None:
        scans = self.cohort.scans
        self.show = ui.Dropdown(options=list(self._views), value=first, description="Show")
        self.person = scan_picker(scans, int(scans.index[scans.diagnosis == self.cohort.groups[-1]][0]))
        plane = 1 if LANDMARKS[0] in self.brain.regions else 2
        self.plane = ui.Dropdown(options=[(name, n) for n, name in enumerate(AXES)], value=plane, description="Plane")
        regions = list(self.brain.regions)
        count = len(set(regions) & set(LANDMARKS))
        places = [*regions[:count], HIGHEST, LOWEST, MIDDLE, *regions[count:]]
        self.go_to = ui.Dropdown(options=["…", *places], description="Go to")
        self.position = ui.Text(description="x, y, z in mm", continuous_update=False)
        self.opacity = ui.FloatSlider(0.9, max=1, step=0.05, description="Opacity", readout=False)
        self.range = ui.Dropdown(description="Range")
        self.hide = ui.FloatSlider(0, max=1, step=0.05, description="Hide weak", readout=False)
        self.marks = ui.Checkbox(True, description="The paper’s slices", indent=False)

    def _shown(self) -> list[Layer]:
        return [read() for read in self._views[self.show.value]]

    def _fit_controls(self) -> None:
        """Show the controls that apply to the view, and its usual range unless the last view had the same."""
        self.person.layout.display = None if self.show.value == PERSON else "none"
        self.plane.layout.display = None if self.show.value == SIDE_BY_SIDE else "none"
        scale = self._shown()[0].scale
        if scale != self._usual_scale:
            self._usual_scale, self.range.options = scale, scale.choices()
            self.range.value = scale.limit

    def point(self, pane: int, across: float, up: float) -> None:
        self.voxel = self.panes[pane].moved_to(self.voxel, across, up)

    def step(self, pane: int, right: int, up: int, through: int) -> None:
        self.voxel = self.panes[pane].moved_by(self.voxel, right, up, through)

    def _jump(self) -> None:
        # Going back to the prompt lets the same place be chosen again.
        place, self.go_to.index = self.go_to.value, 0
        if place in (HIGHEST, LOWEST):
            self.voxel = self.brain.extreme(self._shown()[-1], 1 if place == HIGHEST else -1)
        else:
            self.voxel = self.brain.landmark(place)

    def _go_to_position(self) -> None:
        grid, typed = self.cohort.grid, self.position.value
        # Papers print a minus as a minus sign or an en dash.
        numbers = re.findall(r"-?\d*\.?\d+", re.sub(r"[−–-]\s*", "-", typed))
        if len(numbers) != 3:
            raise InputError(f"{typed!r} is not a position. Type three numbers in mm, such as {self._mm(self.voxel)}.")
        nearest = apply_affine(np.linalg.inv(grid.affine), np.array(numbers, float)).round()
        if (nearest < 0).any() or (nearest >= grid.shape).any():
            corners = f"({self._mm((0, 0, 0))}) to ({self._mm(np.array(grid.shape) - 1)})"
            raise InputError(f"({typed}) mm lies outside these maps. Type a position from {corners}.")
        x, y, z = map(int, nearest)
        self.voxel = x, y, z

    def _mm(self, voxel: Voxel | np.ndarray) -> str:
        return ", ".join(f"{mm + 0:g}" for mm in apply_affine(self.cohort.grid.affine, voxel).round(1))

    def draw(self) -> tuple[Image.Image, list[str]]:
        self._fit_controls()
        layers, compared = self._shown(), self.show.value == SIDE_BY_SIDE
        scale = replace(layers[0].scale, limit=self.range.value, hidden=self.hide.value)
        self.panes = self.brain.panes([self.plane.value] * len(layers) if compared else [0, 1, 2])
        self.picture.boxes, self.position.value = [pane.box for pane in self.panes], self._mm(self.voxel)
        canvas = self.brain.sheet(self.panes, self.cohort.origin, _caption(layers[0]), scale)
        for number, pane in enumerate(self.panes):
            layer = layers[number if compared else 0]
            self.brain.draw(canvas, pane, self.voxel[pane.axis], layer, scale, self.opacity.value)
            self._mark(canvas, pane)
            if compared:
                colour = group_colours(self.cohort.groups)[self.cohort.groups[number]]
                canvas.heading(pane.banner, pane.axis, layer.title, colour)
            else:
                mm = self.position.value.split(", ")[pane.axis]
                canvas.heading(pane.banner, pane.axis, f"{AXES[pane.axis]}, {'xyz'[pane.axis]} = {mm} mm")
        return canvas.image, [self._value_line(layers, scale), self._position_line(), *self.cohort.notes]

    def _mark(self, canvas: Canvas, pane: Pane) -> None:
        for axis, index in self.cuts if self.marks.value else ():
            if axis != pane.axis:
                start, end = np.reshape(pane.line(axis, index), (2, 2))
                canvas.pen.line((*start, *end), f"{SLICE_MARK}38")
                for near, far in ((start, end), (end, start)):
                    canvas.pen.line((*near, *(near + 0.03 * (far - near))), SLICE_MARK, 2)
        for axis, index in enumerate(self.voxel):
            if axis != pane.axis:
                canvas.pen.line(pane.line(axis, index), CROSSHAIR, 2)

    def _value_line(self, layers: list[Layer], scale: ColourScale) -> str:
        first, empty = layers[0], not layers[0].values[self.voxel]
        if not self.brain.mask[self.voxel] and (empty or not first.sparse):
            return "Outside the brain"
        if first.sparse and empty:
            return f"{first.title}: {'zero or missing' if first.significant is None else 'no estimate'} here"
        values = [scale.words(layer.values[self.voxel], layer.against) for layer in layers]
        if self.show.value == SIDE_BY_SIDE:
            return " · ".join(f"{group}: {value}" for group, value in zip(self.cohort.groups, values, strict=True))
        if first.significant is not None:
            values.append("significant (outlined)" if first.significant[self.voxel] else "not significant")
        return f"{first.title}: {', '.join(values)}"

    def _position_line(self) -> str:
        region = self.brain.region_at(self.voxel)
        parts = [region[0].upper() + region[1:], f"({self.position.value}) mm", f"voxel {self.voxel}"]
        for number, (axis, index) in enumerate(self.cuts, 1):
            if self.voxel[axis] == index:
                parts.append(f"on the paper’s slice {number} of {len(self.cuts)}")
        return " · ".join(parts)


def _caption(layer: Layer) -> str:
    """What the colour bar measures."""
    units = layer.scale.units
    if units == LOG_JACOBIAN:
        return f"Volume compared with {layer.against.removeprefix('in ')}"
    return f"{layer.title}: {units}".removesuffix(": ") if layer.sparse else units
