"""How often do 95% intervals cover chance on simulated cohorts with no group effect?

    python benchmarks/interval_coverage.py [--cohorts 200] [--networks 0]

Each repeat simulates a new cohort, fits under the split by subject, and scores one answer per person.
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from joblib import Parallel, delayed
from notebook_cells import network_of

from tbm_helpers import (
    Store,
    fit_network,
    gather_voxels,
    linear,
    load_cohort,
    make_slices,
    make_splits,
    score,
    simulate_cohort,
)

FACTORS = (1, 1.25, 1.5, 2)
CHANCE = {"balanced_accuracy": 1 / 3, "auc": 1 / 2}


def trial(seed: int, subjects: int, network: bool) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        cohort = load_cohort(simulate_cohort(Path(scratch, "maps"), subjects, seed, voxel_mm=8, effect=0, jobs=1))
        if network:
            slices = make_slices(cohort, "medial")
            work = (network_of("05", slices, seed=seed), slices, make_splits(slices, seed=seed))
            answers = [fit_network("alexnet, one split", *work, Store(Path(scratch)), epochs=3).predictions]
        else:
            values = gather_voxels(cohort, voxel_mm=16).values
            answers = [
                linear(values, cohort.scans, make_splits(cohort.scans, seed=seed, folds=folds), name)
                for folds, name in ((1, "linear, one split"), (5, "linear, five folds"))
            ]
    scored = [score(answers[0], 500, seed)]
    for factor in FACTORS if answers[1:] else ():
        with patch("tbm_helpers.learning.evaluation.metrics.CROSS_VALIDATION_VARIANCE", factor):
            scored.append(score(answers[1].assign(model=f"linear, five folds, variance × {factor}"), 500, seed))
    results = pd.concat(scored).query("level == 'subject' and metric in @CHANCE")
    chance = results.metric.map(CHANCE)
    return results.assign(covers=(results.ci_low <= chance) & (chance <= results.ci_high))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200, help="repeats with the linear model")
    parser.add_argument("--networks", type=int, default=0, help="repeats with AlexNet on medial slices")
    parser.add_argument("--subjects", type=int, default=90)
    given = parser.parse_args()
    linear_trials = Parallel(-1)(delayed(trial)(seed, given.subjects, False) for seed in range(given.cohorts))
    trials = pd.concat([*linear_trials, *(trial(seed, given.subjects, True) for seed in range(given.networks))])
    covered = trials.groupby(["model", "metric"]).agg(cohorts=("covers", "size"), covered=("covers", "mean"))
    print(f"Simulated cohorts of {given.subjects} with no effect:\n{covered.to_string()}")


if __name__ == "__main__":
    main()
