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
from tbm_helpers.views.widgets.canvas import FAINT, INK, Box, Canvas
from tbm_helpers.views.widgets.colours import ColourScale
from tbm_helpers.views.widgets.deformation import Deformation
from tbm_helpers.views.widgets.panel import Panel, row

REACH_MM, STEP_MM, HEIGHT_MM = 114, 1.5, 12
_MIDDLE_Y = -18  # of the template's brain, in MNI space
_SIDE, _TOP = 288, 56
_DBM, _TBM = ColourScale(30, "mm", signed=False), ColourScale(float(np.log(2)))
_TITLES = (
    ("Template", "with a regular grid"),
    ("Person", "the same grid, deformed"),
    ("DBM", "how far each point moved, mm"),
    ("TBM", "how its area changed"),
)
# The description, lowest value, highest value and step of each of Deformation's fields.
_SLIDERS = {
    "width": ("Stretch width", 0.6, 1.4, 0.05),
    "length": ("Stretch length", 0.6, 1.4, 0.05),
    "shear": ("Shear", -0.5, 0.5, 0.05),
    "degrees": ("Rotate, °", -45, 45, 1),
    "shift_mm": ("Shift, mm", -30, 30, 1),
    "spot_area": ("Spot area ×", 0.3, 2.5, 0.05),
    "spot_mm": ("Spot size, mm", 8, 30, 1),
    "spot_x": ("Spot left–right", -60, 60, 3),
    "spot_y": ("Spot back–front", -75, 75, 3),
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
        first = asdict(Deformation(spot_area=0.6, spot_x=-30))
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
        sliders = list(self.sliders.values())
        rows = [row(*sliders[start : start + 3]) for start in (0, 3, 6)]
        for slider in sliders:
            slider.style.description_width = "105px"
        self.start(self.picture, self.readout, *rows, self.reset)

    @property
    def deformation(self) -> Deformation:
        return Deformation(**{field: slider.value for field, slider in self.sliders.items()})

    def _reset(self) -> None:
        for field, value in asdict(Deformation(spot_x=self.deformation.spot_x, spot_y=self.deformation.spot_y)).items():
            self.sliders[field].value = value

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
        canvas = Canvas(_TOP + _SIDE + 76, "simulated deformation of the ICBM152 template")
        boxes = [(6 + 300 * n, _TOP, 6 + 300 * n + _SIDE, _TOP + _SIDE) for n in range(4)]
        pictures = [self._grey, self._sample(deformation.backward(self.points))]
        for scale, values, box in ((_DBM, distance, boxes[2]), (_TBM, np.log(determinant), boxes[3])):
            pictures.append(scale.paint(upright(values), self._grey, 0.9 * (self._grey > 0)))
            canvas.bar(scale, box[0] + 34, box[3] + 8, _SIDE - 68)
        for number, (box, picture, (title, meaning)) in enumerate(zip(boxes, pictures, _TITLES, strict=True)):
            pane = Canvas(_SIDE, "", _SIDE)  # of its own, so that lines end at its edge
            pane.place(picture, (0, 0, _SIDE, _SIDE))
            _annotate(pane, number, deformation)
            canvas.image.paste(pane.image, box[:2])
            canvas.sides(box, 2)
            canvas.text(box[0] + _SIDE / 2, 6, title, 20, align=0.5)
            canvas.text(box[0] + _SIDE / 2, 32, meaning, 15, FAINT, align=0.5)
        _draw_matrix(canvas, deformation.matrix, boxes[0])
        area = float(np.linalg.det(deformation.matrix))
        moved = np.linalg.norm(deformation.forward(deformation.spot) - deformation.spot)
        return canvas.image, [
            f"At the green ring det J = {area:.2f}: {_TBM.words(np.log(area))}",
            f"That point moved {moved:.1f} mm. In a plane the determinant is a ratio of areas; in a scan, of volumes.",
        ]


def _pixels(points: np.ndarray) -> list[float]:
    return (_SIDE / 2 + points * [1, -1] * _SIDE / (2 * REACH_MM + STEP_MM)).ravel().tolist()


def _annotate(pane: Canvas, number: int, deformation: Deformation) -> None:
    """The grid on the first two panes, arrows on the third, and the ring on all."""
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
    left, top = above[0] + 50, above[3] + 10
    entries = [[f"{value + 0:.2f}" for value in line] for line in matrix.round(2)]
    canvas.text(left - 10, top + 14, "J =", 20, align=1)
    for y, line in zip((top + 2, top + 28), entries, strict=True):
        for x, entry in zip((left + 64, left + 130), line, strict=True):
            canvas.text(x, y, entry, 20, align=1)
    for x, inward in ((left, 6), (left + 142, -6)):
        canvas.pen.line((x + inward, top, x, top, x, top + 54, x + inward, top + 54), INK, 2)
    a, b, c, d = (f"({entry})" if entry.startswith("-") else entry for line in entries for entry in line)
    working = f"det J = {a} × {d} − {b} × {c} = {np.linalg.det(matrix):.2f}"
    canvas.text(left + 160, top + 16, working, 17)
