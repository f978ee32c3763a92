"""A person's regional volumes against those of controls of their age, sex and head size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

COVARIATES = ("age", "sex", "etiv")
KEY_REGIONS = ("hippocampus", "lateral_ventricle")
FEWEST_CONTROLS = 10  # beyond one for each term, to adjust by


def covariates_of(people: pd.DataFrame) -> np.ndarray:
    table = people.reindex(columns=COVARIATES).assign(sex=lambda known: known.sex.map({"M": 1, "F": 0}))
    return table.apply(pd.to_numeric, errors="coerce").to_numpy(float)


@dataclass(frozen=True, eq=False)
class Norms:
    expected: np.ndarray  # for each region
    sd: np.ndarray
    departures: np.ndarray  # of each control from what is expected of them: [controls, regions]
    adjusted_for: tuple[str, ...]


def norms_for(person: np.ndarray, stored: Mapping[str, Any]) -> Norms:
    """What a regression on the `stored` controls expects, by those of the person's covariates that it can use.

    A value far outside the controls' range, such as a head size in other units, is not used.
    """
    if "control_regions" not in stored:  # format 1 kept only their mean and SD
        return Norms(*stored["controls"], np.empty((0, stored["controls"].shape[1])), ())  # type: ignore[call-arg]
    regions, covariates = stored["control_regions"], pd.DataFrame(stored["control_covariates"])
    low, high = covariates.min(), covariates.max()
    usable = (covariates.notna().mean() > 0.5) & (low < high) & (np.abs(person - (low + high) / 2) <= high - low)
    if covariates.loc[:, usable].dropna().shape[0] < FEWEST_CONTROLS + usable.sum():
        usable[:] = False
    known = covariates.loc[:, usable].dropna()
    design = np.column_stack([np.ones(len(known)), known - person[usable]])  # so the intercept is this person's
    fitted = np.linalg.lstsq(design, regions[known.index])[0]
    departures = regions[known.index] - design @ fitted
    sd = departures.std(axis=0, ddof=design.shape[1])
    return Norms(fitted[0], sd, departures, tuple(np.array(COVARIATES)[usable]))
