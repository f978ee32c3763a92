"""Checking registrations by eye: a picture of each scan, and one page of them all."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from PIL import Image, ImageDraw
from scipy import ndimage

from tbm_helpers import storage
from tbm_helpers.morphometry.registration import volumetry
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.fields import inverse, sample, values
from tbm_helpers.morphometry.registration.intensity import DARKEST_GREY

WIDTH, HEAD_MM, CLOSE_MM = 320, 230, 110  # of each panel, in pixels and in the template's millimetres
BRAIN_COLOUR, HIPPOCAMPUS_COLOUR = (86, 180, 233), (230, 159, 0)
ENDS = ("PA", "LR", "LR")  # of a plane across each axis, from left to right


def save_overlay(path: Path, registered: Registered) -> None:
    """The person's own head with the brain mask, over close views with the hippocampi as they were counted."""
    template, aligned = registered.template, registered.aligned
    centre = apply_affine(template.grid.affine, np.argwhere(template.mask).mean(axis=0))
    picture = Image.new("RGB", (3 * WIDTH, WIDTH + WIDTH * 5 // 8))
    white = np.percentile(values(aligned.head)[::3, ::3, ::3], 99)
    for axis in range(3):
        at = _plane(centre - [26 * (axis == 0), 0, 0], axis, HEAD_MM, WIDTH)
        brain = ndimage.binary_fill_holes(ndimage.binary_closing(sample(aligned.brain, at) > 0.02, iterations=2))
        picture.paste(_panel(sample(aligned.head, at) / white, brain, BRAIN_COLOUR, axis), (axis * WIDTH, 0))
    left = np.argwhere(template.atlas.mask("hippocampus", side="left"))
    if len(left):
        x, y, z = apply_affine(template.grid.affine, left.mean(axis=0))
        field = Nifti1Image(registered.displacement, template.grid.affine)
        labels = volumetry.hippocampal_labels()
        outline = template.grid.image(np.isin(volumetry.outlines(template)[0], labels).astype(np.float32))
        views = [((x, y, z), 0), ((centre[0], y + 7, z), 1), ((centre[0], y - 7, z), 1)]
        for number, (place, axis) in enumerate(views):
            at = _plane(np.array(place) + sample(field, np.array([place]))[0], axis, CLOSE_MM, WIDTH * 5 // 8)
            t1, near = sample(aligned.brain, at), sample(outline, inverse(field, at[::2, ::2]))
            counted = (ndimage.zoom(near, 2, order=1) > 0.5) & (t1 > DARKEST_GREY - 0.05)
            picture.paste(_panel(t1 / 1.1, counted, HIPPOCAMPUS_COLOUR, axis), (number * WIDTH, WIDTH))
    picture.save(path, compress_level=1)


def _plane(centre: np.ndarray, axis: int, width_mm: float, height: int) -> np.ndarray:
    """The world point of each pixel of an upright picture across `axis`."""
    right, up = np.delete(np.eye(3), axis, 0) * width_mm / WIDTH
    rows, columns = np.indices((height, WIDTH))[..., None]
    return centre + (columns - WIDTH / 2) * right + (height / 2 - rows) * up


def _panel(t1: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int], axis: int) -> Image.Image:
    pixels = np.repeat((t1.clip(0, 1) * 255).astype(np.uint8)[..., None], 3, axis=-1)
    pixels[ndimage.binary_dilation(mask) & ~mask] = colour
    panel = Image.fromarray(pixels)
    for letter, x in zip(ENDS[axis], (4, WIDTH - 14), strict=True):
        ImageDraw.Draw(panel).text((x, 4), letter, "white", font_size=14, stroke_width=1, stroke_fill="black")
    return panel


def worst_first(qc: pd.DataFrame) -> pd.DataFrame:
    """The scans that failed, then the others from the poorest match to the best."""
    return qc.sort_values(["passed", "similarity"], na_position="first")


def write_page(path: Path, qc: pd.DataFrame, overlays: Mapping[str, Path], template: str) -> None:
    def embedded(scan: str) -> str:
        if not overlays[scan].exists():
            return ""
        with Image.open(overlays[scan]) as picture:
            picture.save(buffer := io.BytesIO(), "JPEG", quality=75, subsampling=0)
        return base64.b64encode(buffer.getvalue()).decode()

    page = jinja2.Template(Path(__file__).with_name("qc.html").read_text(encoding="utf-8"), autoescape=True)
    rows = worst_first(qc).astype(object).fillna("").to_dict("records")
    with storage.atomic(path) as partial:
        page.stream(rows=rows, embedded=embedded, template=template).dump(str(partial), "utf-8")
