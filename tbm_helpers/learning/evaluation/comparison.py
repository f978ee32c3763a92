"""Setting models beside each other: what each costs, and how the recommended one fares over repeated folds."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from tbm_helpers.learning.evaluation.held_out import classes_of
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.learning.linear import baselines
from tbm_helpers.learning.linear.severity import Preparation, cross_validate
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.learning.training.fitting import Fit, held_out_predictions

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Entry:
    """A model's predictions under the split by subject, with the time that all of its folds took to train."""

    predictions: pd.DataFrame
    seconds: float
    parameters: int | None = None  # of a network

    @property
    def name(self) -> str:
        return str(self.predictions.model.iloc[0])

    @classmethod
    def of_fits(cls, fits: Sequence[Fit]) -> "Entry":
        honest = [fit for fit in fits if fit.task.split.unit == "subject"]
        return cls(held_out_predictions(honest), sum(fit.history.seconds.sum() for fit in honest), honest[0].parameters)

    @classmethod
    def timed(cls, make: Callable[..., pd.DataFrame], *arguments: Any) -> "Entry":
        started = time.perf_counter()
        return cls(make(*arguments), time.perf_counter() - started)


def repeated(
    views: Mapping[Preparation, np.ndarray], scans: pd.DataFrame, repeats: int, seed: int = 0, bootstraps: int = 2000
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Five folds by person, `repeats` times: the mean scores of the recommended and of a plain linear model.

    The second table has every candidate's AUC for the mildest group against the others, and how often it was chosen.
    """
    testable = scans[~scans.in_template].drop_duplicates("participant_id").diagnosis.value_counts().min()
    mildest, results, tried = classes_of(scans)[0], [], []
    for repeat in range(repeats):
        splits = make_splits(scans, "subject", seed=seed + repeat, folds=min(FOLDS, testable))
        predictions, candidates = cross_validate(views, scans, splits)
        plain = baselines.linear(next(iter(views.values())), scans, splits, "voxel_linear")
        results.append(score(pd.concat([predictions, plain]), bootstraps, seed))
        for key, own in candidates.groupby([*Preparation._fields, "kept"]):
            people = own.groupby(["participant_id", "diagnosis"], as_index=False).score.mean()
            tried.append((*key, roc_auc_score(people.diagnosis != mildest, people.score), own.chosen.mean()))
    means = pd.concat(results).groupby(["model", "metric"], sort=False)[["value", "ci_low", "ci_high"]].mean()
    columns = ["measure", "smoothing_mm", "mirrored", "share_of_voxels"]
    table = pd.DataFrame(tried, columns=[*columns, "auc", "share_of_folds_chosen"])
    return means.reset_index(), table.groupby(columns, as_index=False).mean()
