"""Measure simulated maps as one would real ones. docs/simulation.md holds the results.

python benchmarks/simulation_realism.py [REAL_MAPS ...] [--fit] [--per-group 300]

Each REAL_MAPS is a folder that `tbm jacobian` wrote with the MNI template, with one map for each person. It gets a row
beside one of simulated controls in the same voxels. `--fit` prints the figures of simulation/anatomy.py, fitted to the
first folder.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

from tbm_helpers.data.atlas import resample
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.morphometry.simulation import anatomy, population
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.reading import GROUPS

VOXEL_MM, CONTROLS, TIMED_PEOPLE, PAIRS = 2, 60, 170, 150_000
BRAIN = population.brain(VOXEL_MM)
SHARES = anatomy.zone_shares(BRAIN.grid, np.asarray(BRAIN.template.dataobj), BRAIN.atlas, BRAIN.mask)
REGIONS = {name: BRAIN.atlas.mask(*change.regions, side=change.side) for name, change in population.CHANGES.items()}
DEEP = BRAIN.atlas.mask("thalamus", "caudate", "putamen", "pallidum", "hippocampus", "amygdala")


def on_grid(path: Path) -> np.ndarray:
    return np.asarray(resample(read_volume(path), BRAIN.grid).dataobj)


def read_real(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The folder's maps in log J on the simulation's grid, and the voxels that lie wholly in both brains."""
    inside = on_grid(folder / "reference/mask.nii.gz")
    maps = [np.where(inside > 0, on_grid(path), 1) for path in sorted(folder.glob("*_jacobian.nii.gz"))]
    return np.log(maps), (inside > 0.999) & BRAIN.mask


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1])


def correlation_at(distance_mm: int, residuals: np.ndarray, mask: np.ndarray) -> float:
    """Between points at this distance along an axis, averaged over the axes."""
    step, found = distance_mm // VOXEL_MM, []
    for axis in range(3):
        values, inside = np.moveaxis(residuals, axis + 1, 1), np.moveaxis(mask, axis, 0)
        both = inside[step:] & inside[:-step]
        found.append(correlation(values[:, step:][:, both], values[:, :-step][:, both]))
    return float(np.mean(found))


def texture(maps: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """How people differ from their mean map, and how that map compares with the simulation's."""
    mean = maps.mean(axis=0)
    residuals = (maps - mean) * (len(maps) / (len(maps) - 1)) ** 0.5
    half = len(mask) // 2  # the plane of x = 0
    left, right = slice(half - 1, 0, -1), slice(half + 1, None)
    paired = mask[left] & mask[right]
    hindbrain = mask & (SHARES[list(anatomy.ZONES).index("hindbrain")] > 0.5)
    return {
        "people": len(maps),
        "SD": residuals[:, mask].std(),
        **{f"r at {mm} mm": correlation_at(mm, residuals, mask) for mm in (2, 6, 12, 24)},
        "r left-right": correlation(residuals[:, left][:, paired], residuals[:, right][:, paired]),
        "deep r at 6 mm": correlation_at(6, residuals, mask & DEEP),
        "hindbrain SD": residuals[:, hindbrain].std() if hindbrain.any() else np.nan,
        "ventricles SD": residuals[:, mask & REGIONS["ventricles"]].std(),
        "ventricles J": np.exp(maps[:, mask & REGIONS["ventricles"]]).mean(),
        "SD of brain volume": np.exp(maps[:, mask]).mean(axis=1).std(ddof=1),
        "r with simulated mean": correlation(mean[mask], BRAIN.anatomy.mean[mask]),
        "skew": stats.skew(residuals[:, mask], axis=None),
        "excess kurtosis": stats.kurtosis(residuals[:, mask], axis=None),
    }


def fit_anatomy(maps: np.ndarray, mask: np.ndarray) -> None:
    """Least squares: the zones' means to the mean map, and the rest to the covariance of random pairs of voxels."""
    means = np.linalg.lstsq(SHARES[:, mask].T, maps[:, mask].mean(axis=0), rcond=None)[0]
    # The regional volumes vary by `population.CHANGES`, so their variation must not be counted here as well.
    for one in maps:
        BRAIN.with_volumes(one, np.zeros(len(REGIONS)))
    residuals = maps - maps.mean(axis=0)
    first, second = random_pairs(mask)
    seen = (residuals[:, *first] * residuals[:, *second]).sum(axis=0) / (len(maps) - 1)
    shares = SHARES[:, *first], SHARES[:, *second]
    x_first, x_second = BRAIN.grid.positions_mm(0)[first[0]], BRAIN.grid.positions_mm(0)[second[0]]
    in_plane = ((VOXEL_MM * (first - second))[1:] ** 2).sum(axis=0)

    def misfit(figures: np.ndarray) -> np.ndarray:
        widths, symmetries, *sds = figures.reshape(-1, len(anatomy.SCALES), 1).astype(np.float32)

        def across(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.exp(-(((a - b) / widths) ** 2) / 4) + symmetries * np.exp(-(((a + b) / widths) ** 2) / 4)

        sideways = across(x_first, x_second) / np.sqrt(across(x_first, x_first) * across(x_second, x_second))
        variances = np.hstack(sds).astype(float) ** 2
        spread = np.sqrt((variances @ shares[0]) * (variances @ shares[1]))
        return (spread * sideways * np.exp(-in_plane / widths**2 / 4)).sum(axis=0) - seen

    start = np.vstack([np.transpose(anatomy.SCALES), np.full((len(SHARES), len(anatomy.SCALES)), 0.15)])
    upper = np.ones_like(start) * 2
    upper[:2] = [[30], [1]]
    found = optimize.least_squares(misfit, start.ravel(), bounds=(0, upper.ravel()), diff_step=1e-3, ftol=1e-6)
    widths, symmetries, *sds = found.x.reshape(start.shape)
    for width, symmetry in zip(widths, symmetries, strict=True):
        print(f"Scale({width:.1f}, {symmetry:.2f})")
    for name, mean, sd in zip(anatomy.ZONES, means, sds, strict=True):
        print(f'"{name}": Zone({mean:.2f}, {tuple(sd.round(2).tolist())}),')


def random_pairs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays of voxel indices [3, pairs]. Partners lie near each other, or near each other's mirror image."""
    rng = np.random.default_rng(0)
    first = rng.choice(np.argwhere(mask), PAIRS).T
    spread = rng.choice([0, 2, 4, 8, 16], PAIRS) / VOXEL_MM
    second = first + np.rint(spread * rng.standard_normal(first.shape)).astype(int)
    second[0, ::4] = len(mask) - second[0, ::4]
    second = second.clip(0, np.array(mask.shape)[:, None] - 1)
    kept = mask[*second]
    return first[:, kept], second[:, kept]


def effects(folder: Path) -> pd.DataFrame:
    """Each region's difference from controls, measured on the written maps."""
    people = pd.read_csv(folder / "participants.tsv", sep="\t")
    maps = (np.asarray(read_volume(folder / f"{name}_jacobian.nii.gz").dataobj) for name in people.participant_id)
    volumes = pd.DataFrame([{name: one[own].mean() for name, own in REGIONS.items()} for one in maps])
    mean, sd = (volumes.groupby(people.diagnosis).agg(how) for how in ("mean", "std"))
    d = (mean - mean.loc["CN"]) / np.sqrt((sd**2 + sd.loc["CN"] ** 2) / 2)
    return pd.concat({"percent": 100 * (mean / mean.loc["CN"] - 1), "d": d}).T.drop(columns="CN", level=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("real_maps", type=Path, nargs="*")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--per-group", type=int, default=300, help="people on whom to measure the effects; 0 skips it")
    args = parser.parse_args()
    for folder in args.real_maps:
        if len(list(folder.glob("*_jacobian.nii.gz"))) < 2 or not (folder / "reference/mask.nii.gz").exists():
            parser.error(f"{folder} must be a folder that `tbm jacobian` wrote, with two maps or more.")
    if args.fit:
        if not args.real_maps:
            parser.error("--fit needs a folder of real maps.")
        fit_anatomy(*read_real(args.real_maps[0]))
        parser.exit()
    rng, rows = np.random.default_rng(0), {}
    controls = np.array([BRAIN.log_jacobian(population.draw_person("CN", 1, rng), rng) for _ in range(CONTROLS)])
    for folder in args.real_maps:
        real, mask = read_real(folder)
        rows[folder.name, "real"], rows[folder.name, "simulated"] = texture(real, mask), texture(controls, mask)
    print(pd.DataFrame(rows or {"simulated": texture(controls, BRAIN.mask)}).T.round(2).to_string())
    if args.per_group:
        with tempfile.TemporaryDirectory() as scratch:
            start = time.process_time()
            simulate_cohort(Path(scratch, "timed"), TIMED_PEOPLE)
            print(f"{TIMED_PEOPLE} maps took {time.process_time() - start:.1f} CPU seconds")
            large = simulate_cohort(Path(scratch, "large"), dict.fromkeys(GROUPS, args.per_group))
            print(effects(large).to_string(float_format="%.2f"))
