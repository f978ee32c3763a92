"""The notebook as a lecturer meets it: in JupyterLab, in a real browser."""

import io
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import nbformat
import numpy as np
import pytest
from jupyter_server.serverapp import list_running_servers
from PIL import Image
from playwright.sync_api import expect, sync_playwright

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "03_visualize_tbm.ipynb"
PATIENCE_S = 240
CALLS = ("jacobian_playground(", "browse(", "quiz(", "network_view(")
VOXEL_MM = 4  # of the smoke profile
SAGITTAL, CORONAL, AXIAL = range(3)


@contextmanager
def jupyterlab(folder):
    """Serve `folder` on loopback, apart from the user's own Jupyter settings. Gives the address and the token."""
    token, home = secrets.token_hex(16), folder / ".jupyter"
    places = {f"JUPYTER_{name}_DIR": str(home / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    notifications = home / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    notifications.parent.mkdir(parents=True)
    notifications.write_text('{"fetchNews": "false"}')  # or a question covers the controls
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options, *offline],
            cwd=folder,
            env=os.environ | places | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(home / "ipython")},
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + PATIENCE_S
        while "is running at" not in (said := (folder / "server.log").read_text()):
            assert server.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.2)
        (info,) = list_running_servers(places["JUPYTER_RUNTIME_DIR"])
        yield f"http://127.0.0.1:{info['port']}", token
    finally:
        server.terminate()
        server.wait(60)


def open_notebook(page, address):
    page.goto(address)
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")


@contextmanager
def run_in_lab(notebook, executable):
    """Open a notebook at a projector's size and run every cell. Gives the page, and the outside addresses it wanted."""
    with jupyterlab(notebook.parent) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(PATIENCE_S * 1000)
        expect.set_options(timeout=60_000)
        outside = []

        def refuse(route):
            outside.append(route.request.url)
            route.abort()

        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", refuse)
        open_notebook(page, f"{address}/lab/tree/{notebook.name}?token={token}")
        page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-all-cells') }")
        yield page, outside
        browser.close()


def reveal(page, call):
    """Scroll to the first cell that holds `call`, since JupyterLab draws only cells in view. Gives that cell."""
    page.evaluate(
        """call => {
            const notebook = jupyterapp.shell.currentWidget.content
            const holds = cell => cell.model.type === 'code' && cell.model.sharedModel.getSource().includes(call)
            notebook.activeCellIndex = notebook.widgets.findIndex(holds)
            return notebook.scrollToItem(notebook.activeCellIndex, 'start')
        }""",
        call,
    )
    return page.locator(".jp-Cell.jp-mod-active")


def new_look(picture, *earlier):
    """A screenshot that differs from the earlier ones. The browser may paint a picture just after its read-out."""
    deadline = time.monotonic() + 10
    while (look := picture.screenshot()) in earlier:
        assert time.monotonic() < deadline, "the picture did not change"
    return look


@pytest.fixture(scope="module")
def page(tmp_path_factory, chromium):
    """Notebook 03, run once for all these tests, with the one widget that it lacks."""
    folder, notebook = tmp_path_factory.mktemp("lab"), nbformat.read(NOTEBOOK, 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nprofile = 'smoke'\nout = {str(folder / 'run')!r}"
    notebook.cells.append(nbformat.v4.new_code_cell("tbm.network_view(cohort, settings)"))
    nbformat.write(notebook, folder / NOTEBOOK.name)
    with run_in_lab(folder / NOTEBOOK.name, chromium) as (page, outside):
        outputs = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells.flatMap(c => c.outputs ?? [])")
        assert [output["evalue"] for output in outputs if output["output_type"] == "error"] == []
        yield page
        assert outside == []


class Viewer:
    """The slice browser, with its crosshair at a typed position."""

    START = (-28, -20, -20)

    def __init__(self, page):
        self.cell = reveal(page, "browse(")
        self.picture, self.readout = self.cell.locator(".tbm-picture img"), self.cell.locator(".tbm-readout")
        self.cell.get_by_label("x, y, z in mm").fill("-28 -20 -20")
        page.keyboard.press("Enter")
        self.picture.hover(position={"x": 2, "y": 2})  # waits for the notebook to stop moving
        self.expect_near(self.START, within=VOXEL_MM / 2)
        self.start = self.position()

    def position(self):
        return np.array(re.search(r"\((\S+), (\S+), (\S+)\) mm", self.readout.inner_text()).groups(), float)

    def expect_near(self, position, within=0):
        deadline = time.monotonic() + 20
        while np.abs(self.position() - position).max() > within:
            assert time.monotonic() < deadline, f"the crosshair is at {self.position()}, not at {position}"
            time.sleep(0.05)

    def crosshair(self, third):
        """Where the screen shows the green lines of one of the three planes cross."""
        red, green, blue = np.asarray(Image.open(io.BytesIO(self.picture.screenshot())), int).transpose(2, 0, 1)[:3]
        frame = self.picture.bounding_box()
        width = frame["width"] / 3
        lines = (green > red + 60) & (green > blue + 20)
        left = round(third * width) + 3  # clear of the green frame that shows the focus
        lines = lines[3:-3, left : left + round(width) - 6]
        column, row = int(lines.sum(axis=0).argmax()), int(lines.sum(axis=1).argmax())
        return frame["x"] + left + column + 0.5, frame["y"] + 3 + row + 0.5


@pytest.fixture
def viewer(page):
    return Viewer(page)


def test_a_click_puts_the_crosshair_under_the_pointer_and_stays_in_its_plane(page, viewer):
    (x, y), before = viewer.crosshair(CORONAL), viewer.picture.get_attribute("src")
    page.mouse.click(x + 60, y - 40)
    expect(viewer.picture).not_to_have_attribute("src", before)
    viewer.picture.evaluate("image => image.decode()")
    assert viewer.crosshair(CORONAL) == pytest.approx((x + 60, y - 40), abs=4)  # a voxel is about 5 pixels
    expect(viewer.readout).not_to_contain_text("Left hippocampus")
    right, front, up = viewer.position() - viewer.start
    assert right > up > front == 0


def test_a_drag_moves_the_crosshair_before_the_button_is_released_and_stops_at_the_edge(page, viewer):
    x, y = viewer.crosshair(AXIAL)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 300, y, steps=30)  # into the coronal plane
    expect(viewer.readout).to_contain_text("voxel (0, ")
    page.mouse.up()
    edge = viewer.position()
    assert tuple(edge[1:]) == tuple(viewer.start[1:])
    page.mouse.move(x, y - 30)  # with the button up
    page.keyboard.press("ArrowRight")
    viewer.expect_near(edge + np.array([VOXEL_MM, 0, 0]))


def test_the_wheel_steps_through_the_plane_under_the_pointer_and_leaves_the_page_still(page, viewer):
    frame, planes = viewer.picture.bounding_box(), [viewer.crosshair(plane) for plane in (SAGITTAL, AXIAL)]
    page.mouse.move(*planes[1])
    for _ in range(3):
        page.mouse.wheel(0, -120)
    page.mouse.move(*planes[0])
    page.mouse.wheel(0, 120)
    viewer.expect_near(viewer.start + VOXEL_MM * np.array([-1, 0, 3]))
    assert viewer.picture.bounding_box() == frame


def test_scrolling_the_notebook_carries_on_past_the_picture(page, viewer):
    x, _ = viewer.crosshair(CORONAL)
    frame = viewer.picture.bounding_box()
    page.mouse.move(x, frame["y"] - 10)
    for _ in range(4):
        page.mouse.wheel(0, 60)
        page.wait_for_timeout(600)  # longer than Chromium keeps a scroll with the element that it began on
    assert viewer.picture.bounding_box()["y"] == pytest.approx(frame["y"] - 240, abs=2)
    assert tuple(viewer.position()) == tuple(viewer.start)


def test_after_a_click_the_keys_move_the_crosshair_and_not_the_notebook(page, viewer):
    page.mouse.click(*viewer.crosshair(SAGITTAL))
    frame = viewer.picture.bounding_box()
    for key in ["ArrowDown"] * 3 + ["ArrowUp", "ArrowLeft", "PageUp", "PageUp", "PageUp", "PageUp", "PageDown"]:
        page.keyboard.press(key)
    viewer.expect_near(viewer.start + VOXEL_MM * np.array([3, -1, -2]))
    expect(viewer.picture).to_be_focused()
    assert viewer.picture.bounding_box() == frame


def test_another_person_changes_the_picture_and_the_readout(viewer):
    first, people = viewer.picture.screenshot(), viewer.cell.get_by_label("Person")
    people.select_option(next(name for name in people.locator("option").all_inner_texts() if name.startswith("CN")))
    expect(viewer.readout).to_contain_text(re.compile(r"One person, CN: .* the template"))
    new_look(viewer.picture, first)


@pytest.mark.parametrize("call", CALLS)
def test_a_widget_fits_a_projector_and_hides_its_saved_picture(page, call):
    cell = reveal(page, call)
    expect(cell.locator(".tbm-picture img")).to_be_visible()
    expect(cell.locator(".tbm-saved")).to_be_hidden()
    assert cell.locator(".tbm-live").bounding_box()["height"] < page.locator(".jp-Notebook").bounding_box()["height"]
    assert all(slider.bounding_box()["width"] > 150 for slider in cell.locator(".noUi-base").all())


def expect_saved_picture(cell):
    expect(cell.get_by_text("run the notebook up to")).to_be_visible()
    expect(cell.locator(".tbm-saved img")).to_have_js_property("naturalWidth", 1200)
    expect(cell.locator(".tbm-live")).to_be_hidden()


def test_a_notebook_without_its_kernel_shows_each_picture_and_a_hint(page):
    """This ends the kernel that the others use, so it comes last."""
    page.evaluate(
        """async () => {
            await jupyterapp.shell.currentWidget.context.save()
            await jupyterapp.shell.currentWidget.sessionContext.restartKernel()
        }"""
    )
    for call in CALLS:
        expect_saved_picture(reveal(page, call))
    open_notebook(page, urljoin(page.url, f"/lab/tree/{NOTEBOOK.name}"))
    for call in CALLS:
        cell = reveal(page, call)
        error = cell.get_by_text("model not found")
        expect(error).to_be_attached()  # so JupyterLab trusts the notebook, and has tried to draw the widget
        expect(error).to_be_hidden()
        expect_saved_picture(cell)
