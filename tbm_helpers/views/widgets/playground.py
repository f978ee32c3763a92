"""The Jacobian playground: deform a brain slice, and watch the matrix, its determinant and the two maps."""

from dataclasses import asdict

import ipywidgets as ui
import numpy as np
from PIL import Image
from scipy import ndimage

from tbm_helpers.data.atlas import icbm152
from tbm_helpers.morphometry.jacobian import jacobian_determinant
from tbm_helpers.views.style import upright
from tbm_helpers.views.widgets.brain import CROSSHAIR, SLICE_MARK, grey_levels
from tbm_helpers.views.widgets.canvas import FAINT, INK, LARGE, Box, Canvas
from tbm_helpers.views.widgets.colours import ColourScale
from tbm_helpers.views.widgets.deformation import Deformation
from tbm_helpers.views.widgets.panel import Panel, hint, row

REACH_MM, STEP_MM, HEIGHT_MM = 114, 1.5, 12
_MIDDLE_Y = -18  # of the template's brain, in MNI space
_SIDE, _TOP = 288, 64
_SPAN_MM = 2 * REACH_MM + STEP_MM  # of a pane
_SPOT_REACH_MM = np.array([60, 75])
_TBM = ColourScale(float(np.log(1.5)))
_DBM_LIMITS_MM = (2, 4, 6, 10, 20, 40, 60, 100, 200)
_TITLES = (
    ("Template", "with a regular grid"),
    ("Person", "the same grid, deformed"),
    ("DBM", "displacement, in mm"),
    ("TBM", "change in area"),
)
# The description, lowest value, highest value and step of Deformation's fields.
_SLIDERS = {
    "width": ("Stretch width", 0.6, 1.4, 0.05),
    "length": ("Stretch length", 0.6, 1.4, 0.05),
    "shear": ("Shear", -0.5, 0.5, 0.05),
    "degrees": ("Rotate, °", -45, 45, 1),
    "shift_mm": ("Shift, mm", -30, 30, 1),
    "spot_area": ("Spot area ×", 0.3, 2, 0.05),
    "spot_mm": ("Spot radius, mm", 10, 40, 1),
}


def jacobian_playground() -> "Playground":
    """Sliders that stretch, shear, rotate, shift and locally shrink a slice of the ICBM152 template."""
    return Playground()


class Playground(Panel):
    def __init__(self) -> None:
        super().__init__()
        axis = np.arange(-REACH_MM, REACH_MM + STEP_MM, STEP_MM)
        self.points = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
        template = icbm152()
        self._origin = template.affine[:2, 3] - [0, _MIDDLE_Y]
        self._slice = grey_levels(np.asarray(template.dataobj[:, :, round(HEIGHT_MM - template.affine[2, 3])]))
        self._grey = self._sample(self.points)
        self.spot, first = np.array([-27.0, 0]), asdict(Deformation(spot_area=0.6))
        self.sliders = {
            field: ui.FloatSlider(
                first[field],
                min=low,
                max=high,
                step=step,
                description=name,
                readout_format=".2f" if step < 1 else ".0f",
            )
            for field, (name, low, high, step) in _SLIDERS.items()
        }
        self.reset = ui.Button(description="No deformation")
        self.watch(*self.sliders.values())
        self.watch(self.reset, then=self._reset)
        controls = [*self.sliders.values(), self.reset]
        rows = [row(*controls[start : start + 2]) for start in range(0, len(controls), 2)]
        for slider in self.sliders.values():
            slider.style.description_width = "125px"
        self.picture.boxes = [(6 + 300 * n, _TOP, 6 + 300 * n + _SIDE, _TOP + _SIDE) for n in range(4)]
        advice = hint("Click or drag to move the spot, or use the arrow keys. The wheel changes its radius.")
        self.start(self.picture, self.readout, *rows, advice)

    @property
    def deformation(self) -> Deformation:
        values = {field: slider.value for field, slider in self.sliders.items()}
        return Deformation(**values, spot_x=self.spot[0], spot_y=self.spot[1])

    def _reset(self) -> None:
        for field, slider in self.sliders.items():
            slider.value = getattr(Deformation(), field)

    def point(self, pane: int, across: float, up: float) -> None:
        place = (np.array([across, up]) - 0.5) * _SPAN_MM
        if pane == 1:  # the person, whose spot has been carried away from where it lies on the template
            place = np.linalg.solve(self.deformation.linear, place - [self.deformation.shift_mm, 0])
        self.spot = place.clip(-_SPOT_REACH_MM, _SPOT_REACH_MM)

    def step(self, pane: int, right: int, up: int, through: int) -> None:
        self.spot = (self.spot + 3 * np.array([right, up])).clip(-_SPOT_REACH_MM, _SPOT_REACH_MM)
        self.sliders["spot_mm"].value += through

    def _sample(self, points: np.ndarray) -> np.ndarray:
        return upright(ndimage.map_coordinates(self._slice, np.moveaxis(points - self._origin, -1, 0), order=1))

    def maps(self) -> tuple[np.ndarray, np.ndarray]:
        """The length of the displacement (DBM) and the Jacobian determinant (TBM) at each of `points`."""
        moved = self.deformation.forward(self.points) - self.points
        # The code that measures real scans takes a volume: two copies of the plane, with no movement between them.
        slab = np.pad(moved, ((0, 0), (0, 0), (0, 1)))[:, :, None].repeat(2, axis=2)
        return np.linalg.norm(moved, axis=-1), jacobian_determinant(slab, np.diag([STEP_MM, STEP_MM, 1, 1]))[:, :, 0]

    def draw(self) -> tuple[Image.Image, list[str]]:
        deformation, (distance, determinant) = self.deformation, self.maps()
        canvas, boxes = Canvas(_TOP + _SIDE + 100, "simulated deformation of the ICBM152 template"), self.picture.boxes
        # A spot moves points by a few millimetres and a rotation by tens, so no one range shows both.
        farthest = upright(distance)[self._grey > 0].max()
        dbm = ColourScale(min(limit for limit in _DBM_LIMITS_MM if limit >= farthest), "mm", signed=False)
        pictures = [self._grey, self._sample(deformation.backward(self.points))]
        for scale, values, box in ((dbm, distance, boxes[2]), (_TBM, np.log(determinant), boxes[3])):
            pictures.append(scale.paint(upright(values), self._grey, 0.9 * (self._grey > 0)))
            canvas.bar(scale, box[0] + 38, box[3] + 10, _SIDE - 76)
        for number, (box, picture, (title, meaning)) in enumerate(zip(boxes, pictures, _TITLES, strict=True)):
            pane = Canvas(_SIDE, "", _SIDE)  # of its own, so that lines end at its edge
            pane.place(picture, (0, 0, _SIDE, _SIDE))
            _annotate(pane, number, deformation)
            canvas.image.paste(pane.image, box[:2])
            canvas.heading((box[0] + 16, box[1] - 30, box[2] - 16, box[3]), 2, title)
            canvas.text(box[0] + _SIDE / 2, box[1] - 32, meaning, colour=FAINT, align=0.5)
        _draw_matrix(canvas, deformation.matrix, boxes[0])
        area = float(np.linalg.det(deformation.matrix))
        moved = np.linalg.norm(deformation.forward(deformation.spot) - deformation.spot)
        return canvas.image, [
            f"det J = {worked_determinant(deformation.matrix)}: {_TBM.words(np.log(area))}",
            f"This is at the green circle, which moved {moved:.1f} mm. "
            f"The map runs from {determinant.min():.2f} to {determinant.max():.2f}.",
        ]


def _number(value: float) -> str:
    return f"{round(value, 3) + 0:g}"


def worked_determinant(matrix: np.ndarray) -> str:
    """Such as "1.25 × 0.8 − 0 × 0 = 1.00". The equals sign is kept for sums that a calculator would confirm."""
    (a, b), (c, d) = ([f"({text})" if "-" in text else text for text in map(_number, line)] for line in matrix)
    result = round(float(np.linalg.det(matrix)), 2)
    exact = abs(np.linalg.det(matrix.round(3)) - result) < 1e-9
    return f"{a} × {d} − {b} × {c} {'=' if exact else '≈'} {result:.2f}"


def _pixels(points: np.ndarray) -> list[float]:
    return (_SIDE / 2 + points * [1, -1] * _SIDE / _SPAN_MM).ravel().tolist()


def _annotate(pane: Canvas, number: int, deformation: Deformation) -> None:
    """The grid on the first two panes, arrows on the third, and the circle on all."""
    warp = deformation if number == 1 else Deformation()
    if number < 2:
        lines = np.stack(np.meshgrid(np.arange(-96, 97, 12), np.arange(-96, 97, 2), indexing="ij"), axis=-1)
        for line in warp.forward(np.concatenate([lines, lines[..., ::-1]])):
            pane.pen.line(_pixels(line), f"{SLICE_MARK}B0")
    if number == 2:
        starts = np.mgrid[-60:61:15, -75:76:15].reshape(2, -1).T
        for start, end in zip(starts, deformation.forward(starts), strict=True):
            pane.pen.line(_pixels(np.array([start, end])), "#FFFFFFB0")
            pane.pen.circle(_pixels(end), 1.5, INK)
    turn = np.linspace(0, 2 * np.pi, 33)
    pane.pen.line(_pixels(warp.forward(deformation.spot + 6 * np.c_[np.cos(turn), np.sin(turn)])), CROSSHAIR, 3)


def _draw_matrix(canvas: Canvas, matrix: np.ndarray, above: Box) -> None:
    left, top = above[0] + 70, above[3] + 4
    canvas.text(left - 10, top + 15, "J =", LARGE, align=1)
    for y, line in zip((top + 1, top + 31), matrix, strict=True):
        for x, value in zip((left + 56, left + 156), line, strict=True):
            canvas.text(x, y, _number(value), LARGE, align=0.5)
    for x, inward in ((left, 6), (left + 212, -6)):
        canvas.pen.line((x + inward, top, x, top, x, top + 62, x + inward, top + 62), INK, 2)
