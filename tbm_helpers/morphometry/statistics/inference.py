"""Group differences by voxel and by region, corrected for the number of tests by permutation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.features import Voxels
from tbm_helpers.morphometry.statistics.design import Design
from tbm_helpers.progress import progress

ALPHA = 0.05
BATCH = 8_000_000  # t values held at once


@dataclass(frozen=True, eq=False)
class Difference:
    """One group against another. Each array has an entry per voxel, or per region."""

    group: str
    reference: str
    percent: np.ndarray  # the group's volume against the reference's
    low: np.ndarray  # its 95% interval, which is not corrected
    high: np.ndarray
    t: np.ndarray
    p: np.ndarray  # two-sided, corrected over all the entries
    threshold: float  # the |t| above which p is at most ALPHA; infinite if there were too few permutations

    @property
    def name(self) -> str:
        return f"{self.group} against {self.reference}"

    @property
    def significant(self) -> np.ndarray:
        return self.p <= ALPHA


def compare_voxels(
    voxels: Voxels, design: Design, group: str, reference: str, permutations: int = 1000, seed: int = 0
) -> Difference:
    """The adjusted difference at each voxel. The chance that any voxel is falsely significant is ALPHA."""
    return _compare(voxels.values, voxels.jacobians, design, group, reference, permutations, seed)


def compare_regions(voxels: Voxels, design: Design, permutations: int = 1000, seed: int = 0) -> pd.DataFrame:
    """A row per pair of groups and region, the strongest first. `p_corrected` allows for that pair's regions."""
    means = voxels.regions.to_numpy()
    values = np.log(means) if voxels.jacobians else means
    tables = []
    for pair in design.pairs:
        found = _compare(values, voxels.jacobians, design, *pair, permutations, seed)
        names = {"comparison": found.name, "region": voxels.regions.columns}
        sizes = {"percent": found.percent, "ci_low": found.low, "ci_high": found.high}
        table = pd.DataFrame(names | sizes | {"t": found.t, "p_corrected": found.p})
        tables.append(table.sort_values("t", key=abs, ascending=False))
    return pd.concat(tables, ignore_index=True)


def _compare(
    values: np.ndarray, logs: bool, design: Design, group: str, reference: str, permutations: int, seed: int
) -> Difference:
    if permutations < 2:
        raise InputError(f"Cannot correct with {permutations} permutations. Use 1000 or more for a result to report.")
    matrix, values = design.matrix(group, reference), values[design.people.index]
    varies = np.ptp(values, axis=0) > 0
    if not varies.any():
        raise InputError("Everyone's map is the same, so no groups can be compared. Check that the files differ.")
    t = np.zeros(len(varies))
    t[varies], maxima = _t_and_null_maxima(matrix, values[:, varies], permutations, seed)
    p = (1 + permutations - np.searchsorted(maxima, np.abs(t))) / (1 + permutations)
    estimates = _estimates(matrix, values)
    if logs:
        percent, low, high = 100 * np.expm1(estimates)
    else:
        base = values[design.people.diagnosis == reference].mean(axis=0)
        percent, low, high = 100 * np.divide(estimates, base, out=np.zeros_like(estimates), where=base > 0)
    threshold = float(np.append(np.inf, maxima[::-1])[int(ALPHA * (permutations + 1))])
    return Difference(group, reference, percent, low, high, t, p, threshold)


def _t_and_null_maxima(
    matrix: np.ndarray, values: np.ndarray, permutations: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first column's t map, and the sorted largest |t| of each shuffle of that column.

    What is shuffled is the part of the column that the others don't explain. nilearn fits each column that it is given
    on its own, so handing it many shuffles at once is several times faster than its own loop over them.
    """
    from nilearn.mass_univariate import permuted_ols

    others = np.column_stack([matrix[:, 1:], np.ones(len(matrix))])
    own = matrix[:, 0] - others @ np.linalg.lstsq(others, matrix[:, 0])[0]
    values = np.asfortranarray(values, dtype=float)

    def t_maps(columns: np.ndarray) -> np.ndarray:
        return permuted_ols(columns.T, values, others, n_perm=0)["t"]

    shuffles = np.random.default_rng(seed).permuted(np.tile(own, (permutations, 1)), axis=1)
    size = max(1, BATCH // values.shape[1])
    starts = progress(range(0, permutations, size), doing="Permuting", unit="batches")
    maxima = [np.abs(t_maps(shuffles[start : start + size])).max(axis=1) for start in starts]
    # A shuffle that repeats the true labels must count against them, whichever way it is rounded.
    return t_maps(own[None])[0], np.sort(np.concatenate(maxima)) * (1 + 1e-9)


def _estimates(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The first column's coefficient, and the two ends of its 95% interval."""
    model = np.column_stack([matrix, np.ones(len(matrix))])
    solver, freedom = np.linalg.pinv(model), model.shape[0] - model.shape[1]
    coefficients = solver @ values
    variance = ((values - model @ coefficients) ** 2).sum(axis=0) / freedom
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(variance * (solver[0] ** 2).sum())
    return coefficients[0] + np.outer([0, -1, 1], margin)
