"""What the widgets share: a live picture with a read-out, errors in plain view, and a still for saved notebooks."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from io import BytesIO
from pathlib import Path
from string import Template
from traceback import format_exception
from typing import Any

import ipywidgets as ui
import pandas as pd
import traitlets
from anywidget import AnyWidget
from IPython.display import display
from PIL import Image

from tbm_helpers.errors import InputError
from tbm_helpers.views.widgets.canvas import WIDTH, captioned

_ALARM = "border-left: 4px solid #D55E00; padding: 8px; white-space: pre-wrap; line-height: 1.4"
_HERE = Path(__file__).parent


class Picture(AnyWidget):
    """A JPEG that reports the pointer, the wheel and the keys inside its `boxes`."""

    _esm, _css = _HERE / "picture.js", _HERE / "picture.css"
    jpeg = traitlets.Bytes().tag(sync=True)
    width = traitlets.Int(WIDTH).tag(sync=True)
    boxes: Any = traitlets.List().tag(sync=True)


class Panel(ui.VBox):
    """Subclasses make their controls, `watch` them, and end with `start`."""

    def __init__(self) -> None:
        super().__init__()
        self.picture = Picture().add_class("tbm-picture")
        self.picture.on_msg(lambda _, message, __: self.follow(*message["gestures"]))
        self.readout = ui.HTML().add_class("tbm-readout")
        self._busy = True

    def draw(self) -> tuple[Image.Image, list[str]]:
        """The picture and the lines of the read-out, as the controls now stand."""
        raise NotImplementedError

    def point(self, pane: int, across: float, up: float) -> None:
        """A click or a drag in one of `picture.boxes`, at these shares of its size. A drag may leave the box."""
        raise NotImplementedError

    def step(self, pane: int, right: int, up: int, through: int) -> None:
        """A key or a notch of the wheel in one of `picture.boxes`."""
        raise NotImplementedError

    def follow(self, *gestures: dict[str, Any]) -> None:
        """Act on all that the user did since the last picture, redraw once, and ask for more."""
        with self.redrawing():
            for gesture in gestures:
                if "at" in gesture:
                    self.point(gesture["pane"], *gesture["at"])
                else:
                    self.step(gesture["pane"], *gesture["by"])
        self.picture.send({})

    def start(self, *children: ui.Widget) -> None:
        """Draw for the first time. An error here is raised, so that it fails a notebook that runs unattended."""
        self._show()
        self.children, self._busy = children, False

    def watch(self, *controls: ui.Widget, then: Callable[[], None] | None = None) -> None:
        """Redraw when a control changes or a button is pressed, after calling `then`."""

        def react(_: Any) -> None:
            if not self._busy:
                with self.redrawing():
                    if then:
                        then()

        for control in controls:
            if isinstance(control, ui.Button):
                control.on_click(react)
            else:
                control.observe(react, "value")

    @contextmanager
    def redrawing(self) -> Iterator[None]:
        """Change any number of controls and redraw once. JupyterLab would hide an error in its log, so show it."""
        self._busy = True
        try:
            yield
            self._show()
        except (Exception, KeyboardInterrupt) as error:
            # The old picture would pass for the one that was asked for.
            self.picture.layout.visibility = "hidden"
            message = str(error) if isinstance(error, InputError) else "".join(format_exception(error, limit=-3))
            self.readout.value = f'<div role="alert" style="{_ALARM}">{escape(message)}</div>'
        finally:
            self._busy = False

    def say(self, *lines: str) -> None:
        first, *rest = map(escape, lines)
        self.readout.value = (
            f'<div style="line-height: 1.4"><b style="font-size: 1.25em">{first}</b><br>{"<br>".join(rest)}</div>'
        )

    def still(self) -> Image.Image:
        """The picture with its read-out, as a Pillow image: `widget.still().save("slide.png")`."""
        return captioned(*self.draw())

    def _show(self) -> None:
        image, lines = self.draw()
        self.picture.jpeg = _jpeg(image)
        self.picture.layout.visibility = "visible"
        self.say(*lines)

    def _ipython_display_(self) -> None:
        """Two outputs, of which saved.html shows one. In a shared output, a dead widget would hide the picture."""
        name, still = f"tbm-{self.model_id}", self.still()
        self.add_class("tbm-live").add_class(name)
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
        page = Template((_HERE / "saved.html").read_text(encoding="utf-8"))
        saved = {
            "text/html": page.substitute(name=name, jpeg=b64encode(_jpeg(still)).decode()),
            "image/png": b64encode(_encoded(still, "png")).decode(),  # for PDF exports
            "text/plain": repr(self),
        }
        display(saved, raw=True)

    def __repr__(self) -> str:
        # The usual one lists every child, with the pictures' bytes and the participants' ids.
        return f"<{type(self).__name__} widget>"


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def _jpeg(image: Image.Image) -> bytes:
    return _encoded(image, "jpeg", quality=92, subsampling=0)


def hint(text: str) -> ui.HTML:
    return ui.HTML(f'<div style="line-height: 1.4; opacity: 0.7">{text}</div>')


def row(*controls: ui.Widget) -> ui.HBox:
    """Controls side by side, sharing the width equally."""
    for control in controls:
        control.layout.flex, control.layout.width, control.layout.min_width = "1 1 0", "auto", "0"
        if hasattr(control.style, "description_width"):
            control.style.description_width = "initial"
    return ui.HBox(controls, layout={"grid_gap": "12px"})


def scan_picker(scans: pd.DataFrame, first: int) -> ui.Dropdown:
    """A list of the scans by group. Its value is a row of the cohort."""
    repeated = scans.participant_id.duplicated(keep=False)
    names = scans.participant_id.where(~repeated, scans.participant_id + ", " + scans.scan)
    labels = (scans.diagnosis.astype(str) + ": " + names).sort_values(kind="stable")
    return ui.Dropdown(options=[(label, int(n)) for n, label in labels.items()], value=first, description="Person")
