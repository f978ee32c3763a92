"""The table that every model hands on: a row per tested slice or scan, with a probability per group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tbm_helpers.data.cohort import GROUPS
from tbm_helpers.learning.slices import groups_in
from tbm_helpers.learning.splits import Split

# What tells one set of predictions from another.
KEYS = ["model", "split", "labels"]


def class_numbers(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(table.diagnosis)


def predicted_classes(predictions: pd.DataFrame) -> list[str]:
    return [group for group in GROUPS if f"p_{group}" in predictions]


def probabilities(predictions: pd.DataFrame) -> np.ndarray:
    return predictions[[f"p_{group}" for group in predicted_classes(predictions)]].to_numpy(float)


def tabulate(model: str, table: pd.DataFrame, split: Split, values: np.ndarray) -> pd.DataFrame:
    """Predictions for `split.test`; `values` has a column per class of `groups_in(table)`."""
    tested = table.iloc[split.test]
    return pd.DataFrame(
        {
            "model": model,
            "split": split.unit,
            "labels": tested.get("labels", "true"),
            "fold": split.fold,
            "level": "slice" if "axis" in table else "subject",
            "participant_id": tested.participant_id,
            "scan": tested.scan,
            "diagnosis": tested.diagnosis,
            "leaked": split.leaked(table),
        }
        | {f"p_{group}": values[:, n] for n, group in enumerate(groups_in(table))}
    ).reset_index(drop=True)


def by_person(predictions: pd.DataFrame) -> pd.DataFrame:
    """One answer per person: the mean of their probabilities. A person whose diagnosis changed has one for each."""
    means = {f"p_{group}": "mean" for group in predicted_classes(predictions)}
    pooled = predictions.groupby([*KEYS, "participant_id", "diagnosis"], sort=False, as_index=False)
    return pooled.agg({"fold": "first", "leaked": "any"} | means).assign(level="subject")
