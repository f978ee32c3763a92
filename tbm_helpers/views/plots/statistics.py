"""Figures of group differences."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.morphometry.statistics.inference import ALPHA
from tbm_helpers.views.style import GROUP_COLOURS, new_figure


def plot_region_effects(cohort: Cohort, table: pd.DataFrame, top: int = 12) -> Figure:
    """The first comparison's strongest regions in every comparison of `compare_regions`, with 95% intervals."""
    regions = list(table.region.unique()[:top])
    comparisons = table[table.region.isin(regions)].groupby("comparison", sort=False)
    title = f"Adjusted differences with 95% intervals; filled where p ≤ {ALPHA} after correction"
    figure = new_figure(cohort.origin, max(8, 2 + 3 * len(comparisons)), 1.6 + 0.28 * len(regions), title)
    panels = figure.subplots(1, len(comparisons), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, part) in zip(panels, comparisons, strict=True):
        colour, y = GROUP_COLOURS[name.split()[0]], part.region.map(regions.index)
        axes.axvline(0, color="0.6", linewidth=0.8)
        axes.hlines(y, part.ci_low, part.ci_high, colour)
        axes.scatter(part.percent, y, c=np.where(part.p_corrected <= ALPHA, colour, "white"), ec=colour, zorder=3)
        axes.set(title=name, xlabel="difference (%)")
    panels[0].set_yticks(range(len(regions)), [region.replace("_", " ") for region in regions])
    panels[0].invert_yaxis()
    return figure
