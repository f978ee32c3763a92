"""How often the corrected maps find what isn't there, and what is. docs/statistics.md holds the results.

python benchmarks/error_rates.py null [--cohorts 200]
python benchmarks/error_rates.py planted [--cohorts 10] [--subjects 90]
python benchmarks/error_rates.py real --data MAPS --ventricles MASK
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from notebook_cells import recovery_of
from scipy.stats import binomtest

from tbm_helpers.data.atlas import resample
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.morphometry.features import Voxels, gather_voxels
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.morphometry.statistics.clusters import cluster_table
from tbm_helpers.morphometry.statistics.design import make_design
from tbm_helpers.morphometry.statistics.inference import ALPHA, compare_regions, compare_voxels


def cohorts(count: int, subjects: int, voxel_mm: float, effect: float) -> Iterator[tuple[int, Cohort, Voxels]]:
    for seed in range(count):
        with tempfile.TemporaryDirectory() as folder:
            cohort = load_cohort(simulate_cohort(Path(folder), subjects, seed, voxel_mm, effect, jobs=1))
            yield seed, cohort, gather_voxels(cohort)


def null(count: int, subjects: int) -> None:
    rows = []
    for seed, cohort, voxels in cohorts(count, subjects, voxel_mm=8, effect=0):
        design = make_design(cohort.people)
        row = {"voxels": compare_voxels(voxels, design, "AD", "CN", 99, seed).significant.any()}
        regions = compare_regions(voxels, design, 99, seed).query("comparison == 'AD against CN'")
        row["regions"] = (regions.p_corrected <= ALPHA).any()
        # Calling the older people AD gives groups that differ only through age.
        older = cohort.people.age + np.random.default_rng(seed).normal(0, 2, subjects)
        people = cohort.people.assign(diagnosis=np.where(older > older.median(), "AD", "CN"))
        for name, covariates in {"adjusted": ["age", "sex"], "unadjusted": []}.items():
            regions = compare_regions(voxels, make_design(people, covariates), 99, seed)
            row[f"regions, older patients, {name}"] = (regions.p_corrected <= ALPHA).any()
        rows.append(row)
    print(f"Simulated cohorts of {subjects} with no effect: the share with any finding")
    for name, hits in pd.DataFrame(rows).sum().items():
        low, high = binomtest(hits, count).proportion_ci()
        print(f"{name}: {hits} of {count}, {hits / count:.1%} ({low:.1%} to {high:.1%})")


def planted(count: int, subjects: int) -> None:
    tables, hits = [], []
    for seed, cohort, voxels in cohorts(count, subjects, voxel_mm=4, effect=1):
        design = make_design(cohort.people)
        found = compare_voxels(voxels, design, "AD", "CN", 199, seed)
        tables.append(recovery_of(found, voxels, cohort))
        regions = compare_regions(voxels, design, 199, seed).query("comparison == 'AD against CN'")
        hits += list(regions.region[regions.p_corrected <= ALPHA])
    by_region = pd.concat(tables).groupby("region", sort=False)
    summary = by_region[["planted_percent", "found_percent"]].mean().round(1)
    print(f"{count} simulated cohorts of {subjects}, AD against CN")
    print(summary.assign(cohorts_with_a_voxel=by_region.significant_voxels.agg(np.count_nonzero)).to_string())
    print("Cohorts in which the regional test finds:", pd.Series(hits).value_counts().to_dict())


def real(data: Path, ventricles: Path) -> None:
    cohort = load_cohort(data)
    voxels, design = gather_voxels(cohort), make_design(cohort.people)
    inside = resample(read_volume(ventricles), voxels.grid).get_fdata()[voxels.mask] >= 0.5
    print(f"{len(design.people)} people, {len(inside)} voxels, {inside.sum()} of them in the ventricles")
    for pair in design.pairs:
        found = compare_voxels(voxels, design, *pair, permutations=5000)
        larger = found.significant & (found.t > 0)
        print(
            f"{found.name}: |t| > {found.threshold:.2f}; {found.significant.sum()} voxels significant, {larger.sum()} "
            f"larger, {(larger & inside).sum()} of those in the ventricles, which differ by "
            f"{found.percent[inside].mean():+.1f}%; smallest p there {found.p[inside].min():.4f}"
        )
        print(cluster_table(found, voxels, cohort.atlas).round(4).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["null", "planted", "real"])
    parser.add_argument("--cohorts", type=int)
    parser.add_argument("--subjects", type=int)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--ventricles", type=Path)
    args = parser.parse_args()
    if args.check == "null":
        null(args.cohorts or 200, args.subjects or 60)
    elif args.check == "planted":
        planted(args.cohorts or 10, args.subjects or 90)
    elif args.data and args.ventricles:
        real(args.data, args.ventricles)
    else:
        parser.error("real needs --data and --ventricles")
