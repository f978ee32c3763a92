"""How often do 95% intervals cover chance on simulated cohorts with no group effect?

    python benchmarks/interval_coverage.py [--cohorts 200] [--networks 0]

Each repeat simulates a new cohort, fits under the split by subject, and scores one answer per person.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from tbm_helpers.data.loading import load_cohort
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.learning.linear.baselines import linear
from tbm_helpers.learning.slices import make_slices
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.learning.training.fitting import fit, held_out_predictions, tasks
from tbm_helpers.morphometry.features import gather_voxels
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.settings import Settings

CHANCE = {"balanced_accuracy": 1 / 3, "auc": 1 / 2}


def trial(seed: int, subjects: int, network: bool) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        cohort = load_cohort(simulate_cohort(Path(scratch, "maps"), subjects, seed, voxel_mm=6, effect=0, jobs=1))
        if network:
            from tbm_helpers.learning.training.networks import alexnet

            slices = make_slices(cohort, "medial")
            todo = tasks("alexnet, one split", alexnet, slices, make_splits(slices, seed=seed))
            answers = [held_out_predictions(fit(todo, Settings(epochs=3, jobs=1), Path(scratch, "models")))]
        else:
            values = gather_voxels(cohort, voxel_mm=12).values
            answers = [
                linear(values, cohort.scans, make_splits(cohort.scans, seed=seed, folds=folds), name)
                for folds, name in ((1, "linear, one split"), (5, "linear, five folds"))
            ]
    results = score(pd.concat(answers), 1000, seed).query("level == 'subject' and metric in @CHANCE")
    chance = results.metric.map(CHANCE)
    return results.assign(covers=(results.ci_low <= chance) & (chance <= results.ci_high))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200, help="repeats with the linear model")
    parser.add_argument("--networks", type=int, default=0, help="repeats with AlexNet on medial slices")
    parser.add_argument("--subjects", type=int, default=90)
    given = parser.parse_args()
    plan = [(seed, False) for seed in range(given.cohorts)] + [(seed, True) for seed in range(given.networks)]
    trials = pd.concat(Parallel(-1)(delayed(trial)(seed, given.subjects, network) for seed, network in plan))
    print(
        trials.groupby(["model", "metric"]).agg(
            cohorts=("covers", "size"), covered=("covers", "mean"), mean=("value", "mean")
        )
    )


if __name__ == "__main__":
    main()
