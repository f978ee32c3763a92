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
SMALL, LARGE = 22, 26  # font sizes; a 1280 x 720 projector shows the picture at about two thirds of its size
PAPER, INK, FAINT = "#000000", "#F2F2F2", "#A8A8A8"
Box = tuple[int, int, int, int]  # left, top, right, bottom


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


@lru_cache(maxsize=512)
def _lettering(text: str, size: int, room: float = WIDTH) -> Image.Image:
    """Text as a stencil. Shaping text costs more than drawing a brain, and most of it repeats from step to step."""
    font = _font(size)
    while len(text) > 1 and font.getlength(text) > room:
        text = f"{text[:-2]}…"
    stencil = Image.new("L", (int(font.getlength(text)) + 2, sum(font.getmetrics())))
    ImageDraw.Draw(stencil).text((0, 0), text, 255, font)
    return stencil


class Canvas:
    """A picture with the data's origin in its corner."""

    def __init__(self, height: int, origin: str, width: int = WIDTH) -> None:
        self.image = Image.new("RGB", (width, height), PAPER)
        self.pen = ImageDraw.Draw(self.image, "RGBA")
        self.text(8, height - 29, origin, colour=FAINT, room=WIDTH / 2)

    def text(
        self, x: float, y: float, text: str, size: int = SMALL, colour: str = INK, align: float = 0, room: float = WIDTH
    ) -> None:
        """One line with its top at `y`, cut short to fit `room`.

        `align` is 0 for its left end at `x`, 0.5 for its middle, and 1 for its right end.
        """
        stencil = _lettering(" ".join(text.split()), size, room)
        self.image.paste(colour, (round(x - align * stencil.width), round(y)), stencil)

    def place(self, pixels: np.ndarray, box: Box, smooth: bool = True) -> None:
        method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
        self.image.paste(Image.fromarray(pixels).resize((box[2] - box[0], box[3] - box[1]), method), box[:2])

    def heading(self, box: Box, axis: int, title: str, colour: str = INK) -> None:
        """A plane's title between the letters of its sides, all above it, where they cover nothing."""
        left, y, right = box[0], box[1] - SMALL - 8, box[2]
        self.text((left + right) / 2, y, title, colour=colour, align=0.5, room=right - left - 2 * SMALL)
        for x, align, side in zip((left, right), (0, 1), SIDES[axis], strict=True):
            self.text(x, y, side, colour=FAINT, align=align)

    def bar(self, scale: ColourScale, left: int, top: int, width: int) -> None:
        values = np.linspace(scale.low, scale.limit, width)[None]
        self.place(scale.paint(values, np.array(PLAIN_GREY)), (left, top, left + width, top + 18))
        for share in np.linspace(0, 1, 5 if width > 400 else 3):
            x = left + share * (width - 1)
            self.pen.line((x, top + 18, x, top + 23), FAINT)
            self.text(x, top + 24, scale.tick(scale.low + share * (scale.limit - scale.low)), align=0.5)

    def outline(self, inside: np.ndarray, box: Box, colour: str) -> None:
        """Draw the edge of a plane's mask."""
        size = box[2] - box[0], box[3] - box[1]
        mask = np.asarray(Image.fromarray(inside).resize(size, Image.Resampling.NEAREST))
        wide = np.pad(mask, 2)
        core = wide[:-4, 2:-2] & wide[4:, 2:-2] & wide[2:-2, :-4] & wide[2:-2, 4:]
        self.image.paste(colour, box[:2], Image.fromarray(mask & ~core))


def captioned(image: Image.Image, lines: list[str]) -> Image.Image:
    """`image` above `lines`, for a still that has to stand without the live read-out."""
    wrapped = [part for line in lines for part in wrap(line, 96)]
    still = Image.new("RGB", (WIDTH, image.height + 30 * len(wrapped) + 10), PAPER)
    still.paste(image)
    for number, line in enumerate(wrapped):
        still.paste(INK, (8, image.height + 30 * number + 4), _lettering(line, SMALL))
    return still
