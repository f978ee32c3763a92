"""One page about one scan: its map, and its key volumes among those of the run's controls."""

from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tbm_helpers.errors import InputError
from tbm_helpers.learning.linear.norms import KEY_REGIONS
from tbm_helpers.learning.linear.recommended import RecommendedModel
from tbm_helpers.storage import atomic
from tbm_helpers.views.plots.anatomy import MAP_LIMIT, landmark
from tbm_helpers.views.style import CHANGE_CMAP, change_bar, draw_plane, new_figure


def require_pages(folder: Path, model: RecommendedModel) -> None:
    if not set(KEY_REGIONS) & set(model.about["regions"]):
        raise InputError("No atlas fits this run's maps, so it has no hippocampal or ventricular volumes to draw.")
    if "control_regions" not in model.arrays:
        raise InputError("This run kept no controls' volumes to draw centiles from. Run its notebook 10 again.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose a new one for the pages.")


def cut_planes(volume: np.ndarray, model: RecommendedModel) -> list[np.ndarray]:
    brain = model.arrays["brain"]
    shown = np.where(brain, volume, np.nan)
    return [shown.take(index, axis) for axis, index in enumerate(landmark(model.grid, brain))]


def write_pages(folder: Path, table: pd.DataFrame, rows: dict[str, Any], model: RecommendedModel) -> None:
    """The pages are numbered as the table's rows, since two scans may have one name."""
    with atomic(folder.absolute()) as partial:
        partial.mkdir()
        for number, record in enumerate(table.to_dict("records"), 1):
            if not record["failed"]:
                name = f"{number}_{Path(record['scan']).name.split('.')[0]}.pdf"
                plot_person(record, rows[record["scan"]], model).savefig(partial / name)


def plot_person(record: dict[Any, Any], row: dict[str, Any], model: RecommendedModel) -> Figure:
    about, norms = model.about, row["norms"]
    title = f"FOR RESEARCH ONLY, NOT FOR DIAGNOSIS\n{Path(record['scan']).name}"
    figure = new_figure(f"controls: {about['origin']}", 8.3, 9, title)
    parts = figure.add_gridspec(3, height_ratios=(3, 4, 1.5))
    above, below, words = (figure.add_subfigure(parts[n]) for n in range(3))
    logs, panels = about["kind"] == "jacobian", above.subplots(1, 3)
    look = {"cmap": CHANGE_CMAP, "vmin": -MAP_LIMIT, "vmax": MAP_LIMIT} if logs else {"cmap": "gray", "vmin": 0}
    for axis, axes in enumerate(panels):
        shown = draw_plane(axes, row["planes"][axis], model.grid, axis, **look)
    if logs:
        change_bar(above, shown, panels)
    else:
        above.colorbar(shown, ax=panels, label="amount of tissue")
    regions = [region for region in KEY_REGIONS if region in about["regions"]]
    for axes, region in zip(below.subplots(len(regions), squeeze=False)[:, 0], regions, strict=True):
        at, own = about["regions"].index(region), record[f"{region}_percent"]
        controls = 100 * norms.departures[:, at] / norms.expected[at]
        axes.axvspan(*np.percentile(controls, [5, 95]), color="0.9", label="5th to 95th centile")
        axes.hist(controls, bins=15, color="0.6", label=f"{len(controls)} controls")
        axes.axvline(own, color="#D55E00", linewidth=3, label="this scan")
        axes.set_title(
            f"{region.replace('_', ' ')}: {own:+.0f}%, larger than in {np.mean(controls < own):.0%} of controls"
        )
        axes.set(xlabel="difference from the expected volume (%)", ylabel="controls")
        axes.legend(frameon=False, fontsize=8)
    adjusted = f"allows for {record['z_adjusted_for']}" if record["z_adjusted_for"] else "is the controls' mean"
    facts = [f"The expected volume {adjusted}.", record["notice"]]
    facts += ["This person was in the training data."] * bool(record["in_training"])
    facts += [f"This map is unlike the training maps in its {record['unlike_training']}."] * bool(
        record["unlike_training"]
    )
    words.text(0.02, 0.9, fill(" ".join(facts), 110), va="top", size=9, parse_math=False)
    return figure
