"""Finding people on both sides of a split, and measuring what that does to a score."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.learning.slices import Recipe, SliceSet, make_slices
from tbm_helpers.learning.splits import make_splits

THUMBNAIL = 32  # pixels a side: enough to tell people apart, and quick
SPACINGS_MM = (2, 3, 4, 6, 9, 12, 18, 24, 33)


def nearest_neighbour(slices: SliceSet, seed: int = 0) -> dict[str, float]:
    """Give each test slice the label of the training slice most like it, under both splits."""
    pixels = slices.pixels.reshape(len(slices.pixels), -1)
    diagnosis, person = slices.table.diagnosis.to_numpy(), slices.table.participant_id.to_numpy()
    found = {}
    for unit in ("subject", "slice"):
        right, own = [], []
        for repeat in range(3):
            (split,) = make_splits(slices, unit, seed=seed + repeat)
            known = np.union1d(split.train, split.validation)  # there is nothing to choose, so no rows are set aside
            centre = pixels[known].mean(axis=0)
            nearest = known[
                pairwise_distances_argmin(pixels[split.test] - centre, pixels[known] - centre, metric="cosine")
            ]
            right.append(diagnosis[nearest] == diagnosis[split.test])
            own.append(person[nearest] == person[split.test])
        found[f"accuracy_by_{unit}"] = float(np.concatenate(right).mean())
    return found | {"matched_own_person": float(np.concatenate(own).mean())}


def leak_by_spacing(cohort: Cohort, axial: Recipe, medial: Recipe, seed: int = 0) -> pd.DataFrame:
    """Nearest-neighbour scores for axial slices at several spacings over `axial`'s span, and for the medial slices."""
    axis = axial.cuts[0][0]
    indices = [index for _, index in axial.cuts]
    span, mm = np.arange(min(indices), max(indices) + 1), cohort.grid.voxel_mm[axis]
    steps = sorted({max(1, round(spacing / mm)) for spacing in SPACINGS_MM})
    choices = [(step * mm, [(axis, int(index)) for index in span[::step]]) for step in steps if len(span[::step]) >= 3]
    choices.append((np.nan, list(medial.cuts)))
    cuts = sorted({cut for _, chosen in choices for cut in chosen})
    everything = make_slices(cohort, replace(axial, cuts=tuple(cuts), size=THUMBNAIL))
    rows = []
    for spacing, chosen in choices:
        wanted = np.tile([cut in chosen for cut in cuts], len(cohort.scans))
        about = {"view": "medial" if np.isnan(spacing) else "axial", "spacing_mm": spacing, "slices": len(chosen)}
        rows.append(about | nearest_neighbour(everything.take(np.flatnonzero(wanted)), seed))
    return pd.DataFrame(rows)
