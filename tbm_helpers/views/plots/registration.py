"""A cohort's quality control in pictures."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.quality import LOWEST_SIMILARITY
from tbm_helpers.morphometry.registration.review import worst_first
from tbm_helpers.views.style import group_colours, new_figure


def plot_quality(cohort: Cohort, folder: MapFolder) -> Figure:
    """Similarity to the template, and the ventricles' volume, by group."""
    figure = new_figure(cohort.origin, 9, 3.8, "Scans that passed quality control")
    scans = cohort.scans.merge(folder.table("qc")[["scan", "similarity"]], on="scan")
    volumes = folder.table("volumes").query("region == 'lateral_ventricle'")
    scans["ventricles"] = scans.scan.map(volumes.set_index("scan").volume_mm3 / 1000)
    labels = {"similarity": "correlation with the template", "ventricles": "lateral ventricles (ml)"}
    for axes, (column, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for place, group in enumerate(cohort.groups):
            own = scans[column][scans.diagnosis == group]
            axes.scatter(
                place + np.linspace(-0.25, 0.25, len(own)), own, s=10, color=group_colours(cohort.groups)[group]
            )
            axes.hlines(own.mean(), place - 0.35, place + 0.35, color="black", label="mean" * (place == 0))
        axes.set_xticks(range(len(cohort.groups)), cohort.groups)
        axes.set_ylabel(label)
    figure.axes[0].axhline(LOWEST_SIMILARITY, color="0.4", linestyle=":", label="lowest accepted")
    figure.axes[0].legend(loc="center right", fontsize=8)
    return figure


def plot_worst(folder: MapFolder, origin: str, count: int = 3) -> Figure:
    """The first pictures of `qc.html`. It shows single people and their ids."""
    qc = worst_first(folder.table("qc").dropna(subset="similarity")).head(count)
    figure = new_figure(origin, 8, 4.4 * len(qc) + 0.6, "The excluded scans, then the poorest registrations")
    for axes, row in zip(figure.subplots(len(qc), squeeze=False)[:, 0], qc.itertuples(), strict=True):
        axes.imshow(imread(folder.overlay(row.scan)))
        verdict = "passed" if row.passed else "left out"
        axes.set_title(f"{row.scan}: similarity {row.similarity}, {verdict}", fontsize=10, parse_math=False)
        axes.set_axis_off()
    return figure
