"""The table that every model hands on: a row per tested slice or scan, with a probability per group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tbm_helpers.data.cohort import groups_in
from tbm_helpers.learning.splits import Split

# What tells one set of predictions from another.
KEYS = ["model", "split", "labels"]


def class_numbers(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(table.diagnosis)


def predicted_classes(predictions: pd.DataFrame) -> list[str]:
    return [name.removeprefix("p_") for name in predictions if name.startswith("p_")]


def probabilities(predictions: pd.DataFrame) -> np.ndarray:
    return predictions[[f"p_{group}" for group in predicted_classes(predictions)]].to_numpy(float)


def leanings(predictions: pd.DataFrame) -> np.ndarray:
    """What a model answers by: the highest of these wins.

    A model whose probabilities keep the groups' shares in training would seldom name a rare group. It gives those
    shares as `share_<group>`, and dividing by them treats the groups alike.
    """
    shares = predictions.reindex(columns=[f"share_{group}" for group in predicted_classes(predictions)])
    return probabilities(predictions) / shares.astype(float).fillna(1).to_numpy()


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
            "diagnosis": tested.diagnosis.astype(str),
            "leaked": split.leaked(table),
        }
        | {f"p_{group}": values[:, n] for n, group in enumerate(groups_in(table))}
    ).reset_index(drop=True)


def by_person(predictions: pd.DataFrame) -> pd.DataFrame:
    """One answer per person: the mean of their probabilities. A person whose diagnosis changed has one for each."""
    means = {name: "mean" for name in predictions if name.startswith(("p_", "share_"))}
    pooled = predictions.groupby([*KEYS, "participant_id", "diagnosis"], sort=False, as_index=False)
    return pooled.agg({"fold": "first", "leaked": "any"} | means).assign(level="subject")
