"""The slice browser: three linked planes of a map over the anatomy."""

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
from tbm_helpers.views.widgets.canvas import FAINT, INK, WIDTH, Canvas, shortened
from tbm_helpers.views.widgets.colours import LOG_JACOBIAN, ColourScale
from tbm_helpers.views.widgets.layers import Layer, Layers, overlay_layer
from tbm_helpers.views.widgets.panel import Panel, row, scan_picker

PERSON, SIDE_BY_SIDE = "a person", "groups side by side"
HIGHEST, LOWEST, MIDDLE = "highest value", "lowest value", "middle of the brain"


def browse(
    cohort: Cohort,
    overlay: Nifti1Image | None = None,
    name: str = "overlay",
    units: str = "",
    *,
    show: str | None = None,
    settings: Settings | None = None,
) -> "Browser":
    """Browse people, group means and differences, and any `overlay` on the cohort's grid.

    `name` and `units` describe the overlay; the units "log-Jacobian" are read out in percent. `show` is the entry of
    the Show list to open on, such as "AD against CN". `settings` says which slices to mark as the paper's.
    """
    extra = None if overlay is None else overlay_layer(overlay, cohort.grid, name, units)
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
        if overlay and overlay.values.any():
            self._move(self.brain.extreme(overlay, 1 if overlay.values.max() >= -overlay.values.min() else -1))
        else:
            self._move(self.brain.landmark(LANDMARKS[0]))
        self.watch(self.show, self.person, self.plane, self.opacity, self.range, self.hide, self.marks, *self.sliders)
        self.watch(self.go_to, then=self._jump)
        self.start(
            row(self.show, self.person, self.plane, self.go_to),
            self.picture,
            row(*self.sliders),
            self.readout,
            row(self.opacity, self.range, self.hide, self.marks),
        )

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
        self.sliders = [
            ui.IntSlider(max=length - 1, description=name)
            for name, length in zip(("Left–right", "Back–front", "Down–up"), self.cohort.grid.shape, strict=True)
        ]
        self.opacity = ui.FloatSlider(0.9, max=1, step=0.05, description="Opacity", readout=False)
        self.range = ui.Dropdown(description="Range")
        self.hide = ui.FloatSlider(0, max=1, step=0.05, description="Hide weak", readout=False)
        self.marks = ui.Checkbox(True, description="The paper’s slices", indent=False)

    @property
    def voxel(self) -> Voxel:
        x, y, z = (slider.value for slider in self.sliders)
        return x, y, z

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

    def _move(self, voxel: Voxel) -> None:
        for slider, index in zip(self.sliders, voxel, strict=True):
            slider.value = index

    def _jump(self) -> None:
        # Going back to the prompt lets the same place be chosen again.
        place, self.go_to.index = self.go_to.value, 0
        if place in (HIGHEST, LOWEST):
            self._move(self.brain.extreme(self._shown()[-1], 1 if place == HIGHEST else -1))
        else:
            self._move(self.brain.landmark(place))

    def draw(self) -> tuple[Image.Image, list[str]]:
        self._fit_controls()
        layers, voxel = self._shown(), self.voxel
        scale = replace(layers[0].scale, limit=self.range.value, hidden=self.hide.value)
        position = apply_affine(self.cohort.grid.affine, voxel).round().astype(int)
        compared = self.show.value == SIDE_BY_SIDE
        panes = self.brain.panes([self.plane.value] * len(layers) if compared else [0, 1, 2], top=34)
        floor = max(pane.box[3] for pane in panes)
        canvas = Canvas(floor + 54, self.cohort.origin)
        for number, pane in enumerate(panes):
            layer = layers[number if compared else 0]
            self.brain.draw(canvas, pane, voxel[pane.axis], layer, scale, self.opacity.value)
            self._mark(canvas, pane)
            canvas.sides(pane.box, pane.axis)
            middle = (pane.box[0] + pane.box[2]) / 2
            title = layer.title if compared else f"{AXES[pane.axis]}, {'xyz'[pane.axis]} = {position[pane.axis]} mm"
            canvas.text(
                middle,
                6,
                title,
                18,
                group_colours(self.cohort.groups)[self.cohort.groups[number]] if compared else INK,
                0.5,
            )
        canvas.text(10, floor + 8, shortened("Groups side by side" if compared else layers[0].title, 36))
        meaning = f"volume compared with {layers[0].against.removeprefix('in ')}"
        canvas.text(10, floor + 31, meaning if scale.units == LOG_JACOBIAN else shortened(scale.units, 40), 15, FAINT)
        canvas.bar(scale, WIDTH // 2 - 210, floor + 10, 420)
        return canvas.image, [self._value_line(layers, scale), self._position_line(position), *self.cohort.notes]

    def _mark(self, canvas: Canvas, pane: Pane) -> None:
        for axis, index in self.cuts if self.marks.value else ():
            if axis != pane.axis:
                start, end = np.reshape(pane.line(axis, index), (2, 2))
                canvas.pen.line((*start, *end), f"{SLICE_MARK}38")
                for near, far in ((start, end), (end, start)):
                    canvas.pen.line((*near, *(near + 0.03 * (far - near))), SLICE_MARK, 2)
        for axis, index in enumerate(self.voxel):
            if axis != pane.axis:
                canvas.pen.line(pane.line(axis, index), CROSSHAIR)

    def _value_line(self, layers: list[Layer], scale: ColourScale) -> str:
        if not (self.brain.mask[self.voxel] or (layers[0].sparse and layers[0].values[self.voxel])):
            return "Outside the brain"
        if layers[0].sparse and not layers[0].values[self.voxel]:
            return f"{layers[0].title}: zero or missing here"
        values = [scale.words(layer.values[self.voxel], layer.against) for layer in layers]
        if self.show.value == SIDE_BY_SIDE:
            return " · ".join(f"{group}: {value}" for group, value in zip(self.cohort.groups, values, strict=True))
        return f"{layers[0].title}: {values[0]}"

    def _position_line(self, position: np.ndarray) -> str:
        region = self.brain.region_at(self.voxel)
        parts = [region[0].upper() + region[1:], f"voxel {self.voxel}", "({}, {}, {}) mm".format(*position)]
        for number, (axis, index) in enumerate(self.cuts, 1):
            if self.voxel[axis] == index:
                parts.append(f"on the paper’s slice {number} of {len(self.cuts)}")
        return " · ".join(parts)
