"""The dark picture that a widget draws on. Pillow draws it, because matplotlib is too slow to follow a slider."""

from functools import cache, lru_cache
from pathlib import Path
from textwrap import wrap

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tbm_helpers.views.style import SIDES
from tbm_helpers.views.widgets.colours import PLAIN_GREY, ColourScale

WIDTH = 1200
PAPER, INK, FAINT = "#000000", "#F2F2F2", "#A8A8A8"
Box = tuple[int, int, int, int]  # left, top, right, bottom


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


@lru_cache(maxsize=512)
def _lettering(text: str, size: int) -> Image.Image:
    """Text as a stencil. Shaping text costs more than drawing a brain, and most of it repeats from step to step."""
    font = _font(size)
    stencil = Image.new("L", (int(font.getlength(text)) + 2, sum(font.getmetrics())))
    ImageDraw.Draw(stencil).text((0, 0), text, 255, font)
    return stencil


class Canvas:
    """A picture with the data's origin in its corner."""

    def __init__(self, height: int, origin: str, width: int = WIDTH) -> None:
        self.image = Image.new("RGB", (width, height), PAPER)
        self.pen = ImageDraw.Draw(self.image, "RGBA")
        self.text(width - 10, height - 24, shortened(origin, 48), 15, FAINT, align=1)

    def text(self, x: float, y: float, text: str, size: int = 18, colour: str = INK, align: float = 0) -> None:
        """One line with its top at `y`. `align` is 0 for its left end at `x`, 0.5 for its middle, 1 for its right."""
        stencil = _lettering(" ".join(text.split()), size)
        self.image.paste(colour, (round(x - align * stencil.width), round(y)), stencil)

    def place(self, pixels: np.ndarray, box: Box, smooth: bool = True) -> None:
        method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
        self.image.paste(Image.fromarray(pixels).resize((box[2] - box[0], box[3] - box[1]), method), box[:2])

    def sides(self, box: Box, axis: int, size: int = 18) -> None:
        for x, align, side in zip((box[0] + 3, box[2] - 3), (0, 1), SIDES[axis], strict=True):
            left = x - align * size * 0.8
            self.pen.rectangle((left - 1, box[1] + 2, left + size * 0.8, box[1] + size + 5), PAPER)
            self.text(x, box[1] + 2, side, size, align=align)

    def bar(self, scale: ColourScale, left: int, top: int, width: int) -> None:
        values = np.linspace(scale.low, scale.limit, width)[None]
        self.place(scale.paint(values, np.array(PLAIN_GREY)), (left, top, left + width, top + 14))
        for share in np.linspace(0, 1, 5 if width > 400 else 3):
            x = left + share * (width - 1)
            self.pen.line((x, top + 14, x, top + 18), FAINT)
            self.text(x, top + 19, scale.tick(scale.low + share * (scale.limit - scale.low)), 15, align=0.5)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def captioned(image: Image.Image, lines: list[str]) -> Image.Image:
    """`image` above `lines`, for a still that has to stand without the live read-out."""
    wrapped = [part for line in lines for part in wrap(line, 115)]
    still = Image.new("RGB", (WIDTH, image.height + 26 * len(wrapped) + 10), PAPER)
    still.paste(image)
    for number, line in enumerate(wrapped):
        still.paste(INK, (12, image.height + 26 * number + 2), _lettering(line, 18))
    return still
