"""The notebook as a lecturer meets it: in JupyterLab, in a real browser."""

import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from jupyter_server.serverapp import list_running_servers
from playwright.sync_api import expect, sync_playwright

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "03_visualize_tbm.ipynb"
PATIENCE_S = 240


def find_browser():
    """Debian's Chromium, Chrome, or the one that `playwright install chromium` fetched."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    with sync_playwright() as playwright:
        if Path(playwright.chromium.executable_path).exists():
            return playwright.chromium.executable_path
    leave = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return leave("there is no browser: install chromium, or run `playwright install chromium`")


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


@contextmanager
def run_in_lab(notebook, executable):
    """Open a notebook at laptop size and run every cell. Gives the page, and the outside addresses it wanted."""
    with jupyterlab(notebook.parent) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(PATIENCE_S * 1000)
        expect.set_options(timeout=60_000)
        outside = []

        def refuse(route):
            outside.append(route.request.url)
            route.abort()

        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", refuse)
        page.goto(f"{address}/lab/tree/{notebook.name}?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-all-cells') }")
        yield page, outside
        browser.close()


def reveal(page, call):
    """Scroll to the first cell that holds `call`, since JupyterLab draws only cells in view. Gives its widget."""
    page.evaluate(
        """call => {
            const notebook = jupyterapp.shell.currentWidget.content
            const holds = cell => cell.model.type === 'code' && cell.model.sharedModel.getSource().includes(call)
            notebook.activeCellIndex = notebook.widgets.findIndex(holds)
            return notebook.scrollToItem(notebook.activeCellIndex, 'start')
        }""",
        call,
    )
    return page.locator(".jp-Cell.jp-mod-active .widget-vbox")


def new_look(picture, *earlier):
    """A screenshot that differs from the earlier ones. The browser may paint a picture just after its read-out."""
    deadline = time.monotonic() + 10
    while (look := picture.screenshot()) in earlier:
        assert time.monotonic() < deadline, "the picture did not change"
    return look


def test_a_slider_and_another_person_change_the_picture_and_the_readout(tmp_path):
    executable = find_browser()
    notebook = nbformat.read(NOTEBOOK, 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nprofile = 'smoke'\nout = {str(tmp_path / 'run')!r}"
    nbformat.write(notebook, tmp_path / NOTEBOOK.name)

    with run_in_lab(tmp_path / NOTEBOOK.name, executable) as (page, outside):
        outputs = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells.flatMap(c => c.outputs ?? [])")
        assert [output["evalue"] for output in outputs if output["output_type"] == "error"] == []

        widget = reveal(page, "browse(")
        picture, readout = widget.locator(".tbm-picture"), widget.locator(".tbm-readout")
        widget.get_by_label("Show").select_option("a person")
        expect(readout).to_contain_text("One person")
        expect(readout).to_contain_text("Left hippocampus")
        x, y, z = map(int, re.search(r"voxel \((\d+), (\d+), (\d+)\)", readout.inner_text()).groups())
        first = picture.screenshot()

        widget.get_by_role("slider").nth(2).press("ArrowRight")
        expect(readout).to_contain_text(f"voxel ({x}, {y}, {z + 1})")
        moved = new_look(picture, first)

        people = widget.get_by_label("Person")
        people.select_option(next(name for name in people.locator("option").all_inner_texts() if name.startswith("CN")))
        expect(readout).to_contain_text(re.compile(r"One person, CN: .* the template"))
        new_look(picture, first, moved)
        assert outside == []
