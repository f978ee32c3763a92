"""Effects by voxel and by region, corrected for the number of tests by permutation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy import ndimage, stats
from tfce import tfce

from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.features import Voxels
from tbm_helpers.morphometry.statistics.design import Design
from tbm_helpers.progress import progress

Inference = Literal["tfce", "cluster", "voxel"]
ALPHA = 0.05
CLUSTER_FORMING_P = 0.001  # two-sided
TINY = 1e-12
BATCH = 4_000_000  # t values held at once


@dataclass(frozen=True, eq=False)
class Difference:
    """One group against another, or a number's slope. Each array has an entry per voxel, or per region."""

    group: str
    reference: str | None
    percent: np.ndarray  # the group's volume against the reference's, or the change for one unit of the number
    low: np.ndarray  # its 95% interval, which is not corrected
    high: np.ndarray
    t: np.ndarray
    p: np.ndarray  # two-sided, corrected over all the entries
    threshold: float  # the statistic above which p is at most ALPHA; infinite if there were too few permutations

    @property
    def name(self) -> str:
        return f"per unit of {self.group}" if self.reference is None else f"{self.group} against {self.reference}"

    @property
    def significant(self) -> np.ndarray:
        return self.p <= ALPHA


def compare_voxels(
    voxels: Voxels,
    design: Design,
    group: str,
    reference: str | None,
    permutations: int = 1000,
    seed: int = 0,
    inference: Inference = "tfce",
) -> Difference:
    """The adjusted effect at each voxel. With no true effect, the chance of any significant voxel is ALPHA."""
    people, terms = design.matrix(group, reference).shape
    forming = stats.t.isf(CLUSTER_FORMING_P / 2, people - terms)
    statistics: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "tfce": partial(_tfce, voxels.mask),
        "cluster": partial(_cluster_mass, voxels.mask, forming),
        "voxel": np.abs,
    }
    if inference not in statistics:
        raise InputError(f"There is no inference {inference!r}. Choose from {', '.join(statistics)}.")
    return _compare(
        voxels.values, voxels.jacobians, design, group, reference, permutations, seed, statistics[inference]
    )


def _tfce(mask: np.ndarray, t_maps: np.ndarray) -> np.ndarray:
    """With nilearn's exponents and neighbours. This library's exact integral is 13 times faster than its 100 steps."""
    volumes = np.zeros((*mask.shape, len(t_maps)), np.float32, order="F")
    volumes[mask] = t_maps.T
    return np.abs(tfce(volumes, connectivity=6, E=0.5, H=2, n_jobs=cpu_count())[mask].T)


def _cluster_mass(mask: np.ndarray, forming: float, t_maps: np.ndarray) -> np.ndarray:
    """At each voxel, the sum of |t| beyond `forming` over its cluster of one sign."""
    masses, excess = np.zeros_like(t_maps), np.zeros(mask.shape)
    for t, mass in zip(t_maps, masses, strict=True):
        for sign in (1, -1):
            excess[mask] = np.maximum(sign * t - forming, 0)
            clusters = ndimage.label(excess)[0][mask]
            mass += np.bincount(clusters, excess[mask])[clusters]
    return masses


def compare_regions(voxels: Voxels, design: Design, permutations: int = 1000, seed: int = 0) -> pd.DataFrame:
    """A row per comparison and region, the strongest first. `p_corrected` allows for that comparison's regions."""
    means = voxels.regions.to_numpy()
    values = np.log(means) if voxels.jacobians else means
    tables = []
    for pair in design.pairs:
        found = _compare(values, voxels.jacobians, design, *pair, permutations, seed, np.abs)
        names = {"comparison": found.name, "region": voxels.regions.columns}
        sizes = {"percent": found.percent, "ci_low": found.low, "ci_high": found.high}
        table = pd.DataFrame(names | sizes | {"t": found.t, "p_corrected": found.p})
        tables.append(table.sort_values("t", key=abs, ascending=False))
    return pd.concat(tables, ignore_index=True)


def _compare(
    values: np.ndarray,
    logs: bool,
    design: Design,
    group: str,
    reference: str | None,
    permutations: int,
    seed: int,
    statistic: Callable[[np.ndarray], np.ndarray],
) -> Difference:
    """What is shuffled is the part of the tested column that the others don't explain.

    The t values are those of nilearn's `permuted_ols`. Taking the covariates out of the maps only once, for all the
    shuffles, makes them four times quicker on 170 people.
    """
    if permutations < 2:
        raise InputError(f"Cannot correct with {permutations} permutations. Use 1000 or more for a result to report.")
    matrix, values = design.matrix(group, reference), values[design.people.index]
    varies = np.ptp(values, axis=0) > 0
    if not varies.any():
        raise InputError("Everyone's map is the same, so no groups can be compared. Check that the files differ.")
    freedom, others = matrix.shape[0] - matrix.shape[1], matrix[:, 1:]
    unexplained = np.eye(len(others)) - others @ np.linalg.pinv(others)
    own, residuals = unexplained @ matrix[:, 0], _unit_columns(unexplained @ values) * varies

    def t_maps(columns: np.ndarray) -> np.ndarray:
        partial_r = _unit_columns(unexplained @ columns.T).T @ residuals
        return partial_r * np.sqrt(freedom / np.maximum(1 - partial_r**2, TINY))

    shuffles, size = _shuffles(own, design, permutations, seed), max(1, BATCH // len(varies))
    starts = progress(range(0, permutations, size), doing="Permuting", unit="batches")
    maxima = np.concatenate([statistic(t_maps(shuffles[start : start + size])).max(axis=1) for start in starts])
    # A shuffle that repeats the true labels must count against them, whichever way it is rounded.
    maxima, t = np.sort(maxima) * (1 + 1e-5), t_maps(own[None])
    p = (1 + permutations - np.searchsorted(maxima, statistic(t)[0])) / (1 + permutations)
    estimates = _estimates(matrix, values)
    if logs:
        percent, low, high = 100 * np.expm1(estimates)
    else:
        base = (values if reference is None else values[design.people[design.predictor] == reference]).mean(axis=0)
        percent, low, high = 100 * np.divide(estimates, base, out=np.zeros_like(estimates), where=base > 0)
    threshold = float(np.append(np.inf, maxima[::-1])[int(ALPHA * (permutations + 1))])
    return Difference(group, reference, percent, low, high, t[0], p, threshold)


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=0), TINY)


def _shuffles(column: np.ndarray, design: Design, count: int, seed: int) -> np.ndarray:
    """In a model with sites, people trade places only within one, since scanners differ in their noise too."""
    shuffles, rng = np.tile(column, (count, 1)), np.random.default_rng(seed)
    sites = design.people.site.to_numpy() if "site" in design.adjusted_for else np.zeros(len(column))
    for site in dict.fromkeys(sites):
        shuffles[:, sites == site] = rng.permuted(shuffles[:, sites == site], axis=1)
    return shuffles


def _estimates(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The first column's coefficient, and the two ends of its 95% interval."""
    solver, freedom = np.linalg.pinv(matrix), matrix.shape[0] - matrix.shape[1]
    coefficients = solver @ values
    variance = ((values - matrix @ coefficients) ** 2).sum(axis=0) / freedom
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(variance * (solver[0] ** 2).sum())
    return coefficients[0] + np.outer([0, -1, 1], margin)
