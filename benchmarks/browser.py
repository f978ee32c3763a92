"""The slice browser on 220^3 maps: a step against matplotlib under `interact`, and memory for 676 people.

    python benchmarks/browser.py [--people 676] [--steps 40]

Everything is measured inside a real Jupyter kernel, so a step includes encoding and sending the picture. The goals are
judged by CPU time, which other programs disturb least. The maps are simulated: 15 float32 .nii.gz files, which the
cohort's rows name in turn. The browser remembers maps by row, so every row is read from disk as if it had a file of its
own. Exits with 1 when a goal is missed.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

SIDE, FILES = 220, 15
STEP_MS, RATIO, MEMORY_GB = 25, 5, 1.5


def write_cohort(folder: Path) -> None:
    import nibabel as nib

    from tbm_helpers.data.atlas import cerebra, icbm152, resample
    from tbm_helpers.data.grid import Grid
    from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort

    coarse = simulate_cohort(folder / "coarse", dict.fromkeys(("CN", "MCI", "AD"), FILES // 3))
    grid = Grid((SIDE,) * 3, nib.affines.from_matvec(np.eye(3), [-110, -128, -100]), "mni")
    (folder / "maps" / "reference").mkdir(parents=True)
    for path in coarse.glob("*.nii.gz"):
        image = nib.load(path)
        change = resample(nib.Nifti1Image(image.get_fdata() - 1, image.affine), grid)
        grid.image(change.get_fdata(dtype=np.float32) + 1).to_filename(folder / "maps" / path.name)
    resample(icbm152(), grid).to_filename(folder / "maps/reference/template.nii.gz")
    cerebra().on(grid).image.to_filename(folder / "maps/reference/atlas.nii.gz")
    for name in ("participants.tsv", "cohort.json"):
        (coarse / name).rename(folder / "maps" / name)


def step_ms(move: Callable[[int], None], steps: int) -> dict[str, float]:
    wall, cpu = [], []
    for step in range(-3, steps):
        start = time.perf_counter(), time.process_time()
        move(step)
        wall.append(time.perf_counter() - start[0])
        cpu.append(time.process_time() - start[1])
    median, slow = np.percentile(wall[3:], [50, 95]) * 1000
    return {"median": median, "95th percentile": slow, "median CPU": np.median(cpu[3:]) * 1000}


def dragging(browser: Any) -> Callable[[int], None]:
    """A drag through the middle of each plane in turn, from the message that the page would send."""
    return lambda step: browser.follow({"pane": step % 3, "at": [(85 + step % 50) / SIDE] * 2})


def sliding(sliders: list[Any]) -> Callable[[int], None]:
    return lambda step: setattr(sliders[step % len(sliders)], "value", 85 + step % 50)


def matplotlib_sliders(values: np.ndarray, anatomy: np.ndarray, planes: int) -> list[Any]:
    """What a notebook would otherwise hold. With one plane it is the least that could be called a browser."""
    import matplotlib.pyplot as plt
    from ipywidgets import interact

    def draw(x: int = 70, y: int = 70, z: int = 70) -> None:
        figure, axes = plt.subplots(1, planes, figsize=(4 * planes, 4.6), squeeze=False)
        for axis, ax in zip((2, 1, 0), axes[0], strict=False):
            cut = (slice(None),) * axis + ((x, y, z)[axis],)
            if planes > 1:
                across, up = np.delete((x, y, z), axis)
                ax.imshow(anatomy[cut].T, cmap="gray", origin="lower")
                ax.axvline(across)
                ax.axhline(up)
            shown = ax.imshow(values[cut].T, cmap="RdBu_r", vmin=-0.7, vmax=0.7, alpha=0.7, origin="lower")
            ax.axis("off")
        if planes > 1:
            figure.colorbar(shown, ax=axes)
        plt.show()

    return list(interact(draw, **dict.fromkeys("xyz", (0, SIDE - 1))).widget.children[3 - planes : 3])


def measure(folder: str, people: int, steps: int) -> None:
    """Runs in the kernel, and leaves its figures in `folder`."""
    from IPython.display import display

    from tbm_helpers.data.loading import load_cohort
    from tbm_helpers.views.widgets import browse, jacobian_playground

    few = load_cohort(Path(folder, "maps"))
    names = [f"row-{number}" for number in range(people)]
    rows = few.scans.iloc[np.arange(people) % FILES].reset_index(drop=True).assign(scan=names, participant_id=names)
    cohort, start = replace(few, scans=rows), time.perf_counter()
    browser = browse(cohort)
    display(browser)
    seconds = {"open the browser": time.perf_counter() - start}
    timed = {"browser": step_ms(dragging(browser), steps)}
    for task, control, choices in (
        (f"visit all {people} people", browser.person, rows.index),
        ("average the groups and open every view", browser.show, browser.show.options),
    ):
        start = time.perf_counter()
        for choice in choices:
            control.value = choice
            assert "alert" not in browser.readout.value, browser.readout.value
        seconds[task] = time.perf_counter() - start
    timed["browser, groups side by side"] = step_ms(dragging(browser), steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    volumes = np.asarray(cohort.read(0).dataobj), browser.brain.grey
    tested = browse(few, few.read(0), significant=few.grid.image((volumes[0] > 0.2).astype(np.uint8)))
    timed["browser, an overlay with an outline"] = step_ms(dragging(tested), steps)
    playground = jacobian_playground()
    timed["playground"] = step_ms(dragging(playground), steps)
    timed["interact, three planes over anatomy"] = step_ms(sliding(matplotlib_sliders(*volumes, planes=3)), steps)
    timed["interact, one bare plane"] = step_ms(sliding(matplotlib_sliders(*volumes, planes=1)), steps)
    Path(folder, "figures.json").write_text(json.dumps([timed, seconds, peak]))


def in_kernel(call: str) -> None:
    """Each stage gets a fresh kernel, so that making the maps does not count towards browsing's memory."""
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    code = (
        f"%matplotlib inline\nfrom runpy import run_path\nglobals().update(run_path({str(Path(__file__).resolve())!r}))"
    )
    NotebookClient(new_notebook(cells=[new_code_cell(code), new_code_cell(call)]), kernel_name="python3").execute()


def main() -> int:
    import pandas as pd

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--people", type=int, default=676)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        in_kernel(f"write_cohort(Path({folder!r}))")
        in_kernel(f"measure({folder!r}, {options.people}, {options.steps})")
        timed, seconds, peak = json.loads(Path(folder, "figures.json").read_text())
    ours = timed["browser"]["median CPU"]
    ratio = timed["interact, three planes over anatomy"]["median CPU"] / ours
    print(f"A step in the kernel, in ms, over {options.steps} steps on simulated {SIDE}^3 maps")
    print(pd.DataFrame(timed).T.round(1).to_string())
    for task, taken in seconds.items():
        print(f"To {task}: {taken:.1f} s")
    print(f"Step: {ours:.1f} ms (goal: at most {STEP_MS}), {ratio:.1f} times faster than interact (goal: {RATIO})")
    print(f"Peak memory: {peak:.2f} GB for {options.people} rows over {FILES} files (goal: under {MEMORY_GB})")
    return int(ours > STEP_MS or ratio < RATIO or peak >= MEMORY_GB)


if __name__ == "__main__":
    sys.exit(main())
