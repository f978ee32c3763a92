"""What the widgets share: a live picture with a read-out, errors in plain view, and a still for saved notebooks."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from io import BytesIO
from traceback import format_exception
from typing import Any

import ipywidgets as ui
import pandas as pd
from PIL import Image

from tbm_helpers.errors import InputError
from tbm_helpers.views.widgets.canvas import captioned

_ALARM = "border-left: 4px solid #D55E00; padding: 8px; white-space: pre-wrap; line-height: 1.4"


class Panel(ui.VBox):
    """Subclasses make their controls, `watch` them, and end with `start`."""

    def __init__(self) -> None:
        super().__init__(layout={"max_width": "960px"})
        self.picture = ui.Image(format="jpeg", layout={"width": "100%", "margin": "2px 0"})
        self.readout = ui.HTML().add_class("tbm-readout")
        self.picture.add_class("tbm-picture")
        self._busy = True

    def draw(self) -> tuple[Image.Image, list[str]]:
        """The picture and the lines of the read-out, as the controls now stand."""
        raise NotImplementedError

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
            f'<div style="line-height: 1.5"><b style="font-size: 1.15em">{first}</b><br>{"<br>".join(rest)}</div>'
        )

    def still(self) -> Image.Image:
        """The picture with its read-out, as a Pillow image: `widget.still().save("slide.png")`."""
        return captioned(*self.draw())

    def _show(self) -> None:
        image, lines = self.draw()
        self.picture.value = _encoded(image, "jpeg", quality=92, subsampling=0)
        self.picture.layout.visibility = "visible"
        self.say(*lines)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        still = b64encode(_encoded(self.still(), "png")).decode()
        return {**super()._repr_mimebundle_(**kwargs), "image/png": still}

    def __repr__(self) -> str:
        # The usual one lists every child, with the pictures' bytes and the participants' ids.
        return f"<{type(self).__name__} widget>"


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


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
