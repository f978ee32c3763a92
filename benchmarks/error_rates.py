"""How often the corrected maps find what isn't there, and what is. docs/statistics.md holds the results.

python benchmarks/error_rates.py null [--cohorts 200]
python benchmarks/error_rates.py planted [--cohorts 20] [--subjects 90]
python benchmarks/error_rates.py real --data MAPS --labels OASIS_TABLE
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.maskers import NiftiMasker
from nilearn.mass_univariate import permuted_ols
from notebook_cells import recovery_of
from scipy.stats import binomtest

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.morphometry.features import Voxels, gather_voxels, smooth
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.morphometry.statistics.design import make_design
from tbm_helpers.morphometry.statistics.inference import ALPHA, compare_regions, compare_voxels

INFERENCES = ("tfce", "cluster", "voxel")


def cohorts(count: int, subjects: int, voxel_mm: float, effect: float) -> Iterator[tuple[int, Cohort, Voxels]]:
    for seed in range(count):
        with tempfile.TemporaryDirectory() as folder:
            cohort = load_cohort(simulate_cohort(Path(folder), subjects, seed, voxel_mm, effect, jobs=1))
            yield seed, cohort, gather_voxels(cohort)


def with_sites(people: pd.DataFrame, voxels: Voxels, seed: int) -> tuple[pd.DataFrame, Voxels]:
    """A second scanner takes four in five patients and one in five controls, adds a smooth bias, and is noisier."""
    rng = np.random.default_rng(seed)
    second = rng.random(len(people)) < np.where(people.diagnosis == "CN", 0.2, 0.8)
    values, bias = (
        voxels.values.copy(),
        smooth(rng.normal(size=(1, voxels.mask.sum())), voxels.mask, voxels.grid.voxel_mm, 20),
    )
    values[second] = 1.3 * values[second] + 0.15 * bias / bias.std()
    return people.assign(site=np.where(second, "B", "A")), replace(voxels, values=values)


def null(count: int, subjects: int) -> None:
    rows = []
    for seed, cohort, voxels in cohorts(count, subjects, voxel_mm=8, effect=0):
        design, (people, biased) = make_design(cohort.people), with_sites(cohort.people, voxels, seed)
        cases = {"": (voxels, design), ", confounding site": (biased, make_design(people))}
        row = {
            f"{inference}{name}": compare_voxels(*case, "AD", "CN", 99, seed, inference).significant.any()
            for name, case in cases.items()
            for inference in INFERENCES
        }
        unadjusted = compare_voxels(biased, make_design(people, "age,sex"), "AD", "CN", 99, seed)
        row["tfce, confounding site, unadjusted"] = unadjusted.significant.any()
        regions = compare_regions(voxels, design, 99, seed).query("comparison == 'AD against CN'")
        row["regions"] = (regions.p_corrected <= ALPHA).any()
        # Calling the older people AD gives groups that differ only through age.
        older = cohort.people.age + np.random.default_rng(seed).normal(0, 2, subjects)
        people = cohort.people.assign(diagnosis=np.where(older > older.median(), "AD", "CN"))
        for name, covariates in {"adjusted": "age,sex", "unadjusted": "none"}.items():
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
        for inference in INFERENCES:
            found = compare_voxels(voxels, design, "AD", "CN", 199, seed, inference)
            tables.append(recovery_of(found, voxels, cohort).assign(inference=inference))
        regions = compare_regions(voxels, design, 199, seed).query("comparison == 'AD against CN'")
        hits += list(regions.region[regions.p_corrected <= ALPHA])
    table = pd.concat(tables)
    summary = table.groupby("region", sort=False)[["planted_percent", "found_percent"]].mean().round(1)
    finds = table.pivot_table("significant_voxels", "region", "inference", np.count_nonzero)
    print(f"{count} simulated cohorts of {subjects}, AD against CN, and the cohorts with a significant voxel")
    print(summary.join(finds).to_string())
    print("Cohorts in which the regional test finds:", pd.Series(hits).value_counts().to_dict())


def real(data: Path, labels: Path) -> None:
    """Against a plain nilearn script, on the same voxels."""
    cohort = load_cohort(data, labels)
    voxels, people = gather_voxels(cohort), cohort.people
    masker = NiftiMasker(voxels.image(np.ones(voxels.mask.sum()))).fit()
    male, columns = people.sex == "M", {"diagnosis": people.diagnosis == "AD", "mmse": people.mmse}
    others = {
        "diagnosis": [people.diagnosis == "MCI", people.age, male, people.educ, people.etiv],
        "mmse": [people.age, male],
    }
    for predictor, covariates in {"diagnosis": "age,sex,educ,etiv", "mmse": "age,sex"}.items():
        design, start = make_design(people, covariates, predictor), time.process_time()
        ours = compare_voxels(voxels, design, *design.pairs[0], 1000)
        middle, tested = time.process_time(), columns[predictor].to_numpy(float)[:, None]
        confounds = np.column_stack(others[predictor]).astype(float)
        theirs = permuted_ols(tested, voxels.values, confounds, n_perm=1000, masker=masker, tfce=True, random_state=0)
        by_tfce, by_t = (theirs[name][0] >= -np.log10(ALPHA) for name in ("logp_max_tfce", "logp_max_t"))
        print(
            f"{ours.name}: t differs by at most {np.abs(ours.t - theirs['t'][0]).max():.0e}. TFCE finds "
            f"{ours.significant.sum()} voxels in {middle - start:.1f} s of CPU time; nilearn's finds {by_tfce.sum()} "
            f"in {time.process_time() - middle:.1f} s, {(by_tfce & ours.significant).sum()} of them the same; its "
            f"largest |t| finds {by_t.sum()}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["null", "planted", "real"])
    parser.add_argument("--cohorts", type=int)
    parser.add_argument("--subjects", type=int)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--labels", type=Path)
    args = parser.parse_args()
    if args.check == "null":
        null(args.cohorts or 200, args.subjects or 60)
    elif args.check == "planted":
        planted(args.cohorts or 20, args.subjects or 90)
    elif args.data and args.labels:
        real(args.data, args.labels)
    else:
        parser.error("real needs --data and --labels")
