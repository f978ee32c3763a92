"""Scores for a table of predictions, with intervals that resample people. docs/evaluation.md gives the method."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.held_out import (
    KEYS,
    by_person,
    class_numbers,
    leanings,
    predicted_classes,
    probabilities,
)

COLUMNS = [*KEYS, "level", "metric", "value", "ci_low", "ci_high", "test_subjects", "leaked_subjects", "folds"]
# In cross-validation each person's label also shapes the models that score the others, so the pooled answers are not
# independent and vary more than their number says. Smaller factors fall short in benchmarks/interval_coverage.py.
CROSS_VALIDATION_VARIANCE = 2.0
CHUNK = 250  # resamples held in memory at once


def score(predictions: pd.DataFrame, bootstraps: int = 2000, seed: int = 0) -> pd.DataFrame:
    """A row per model, split, labels, level and metric, with its 95% interval."""
    rows = []
    for key, tested in predictions.groupby(KEYS, sort=False):
        people = tested.groupby("participant_id").leaked.any()
        counts = (len(people), int(people.sum()), tested.fold.nunique())
        for level in dict.fromkeys(["subject", tested.level.iloc[0]]):
            (value,), (draws,) = _resample([at_level(tested, level)], bootstraps, seed)
            rows += [(*key, level, name, *_interval(value[name], draws[name]), *counts) for name in value.index]
    return pd.DataFrame(rows, columns=COLUMNS)


def compare(
    first: pd.DataFrame,
    second: pd.DataFrame,
    metric: str = "balanced_accuracy",
    level: str = "subject",
    bootstraps: int = 2000,
    seed: int = 0,
) -> pd.Series:
    """`first` minus `second`. A person tested by both has the same weight in both, which pairs the comparison."""
    for each in (first, second):
        if len(each[KEYS].drop_duplicates()) != 1:
            raise ValueError("Give the predictions of one model under one split on each side.")
    values, draws = _resample([at_level(first, level), at_level(second, level)], bootstraps, seed)
    difference, low, high = _interval(values[0][metric] - values[1][metric], draws[0][metric] - draws[1][metric])
    names = {"first": first.model.iloc[0], "second": second.model.iloc[0], "metric": metric, "level": level}
    paired = len(set(first.participant_id) & set(second.participant_id))
    return pd.Series(names | {"difference": difference, "ci_low": low, "ci_high": high, "paired_subjects": paired})


def pick(results: pd.DataFrame, model: str, split: str = "subject", **where: str) -> pd.Series:
    """One row of `score`'s table; by default the accuracy per slice with true labels, the paper's measure."""
    wanted = {"model": model, "split": split, "labels": "true", "level": "slice", "metric": "accuracy"} | where
    found = results[(results[list(wanted)] == pd.Series(wanted)).all(axis=1)]
    if found.empty:
        raise InputError(f"{model} has no result with {wanted}. Train it on that split, or take it out of this cell.")
    return found.iloc[-1]


def in_words(row: pd.Series) -> str:
    """Such as "52% (41 to 63%)"."""
    return f"{row['value']:.0%} ({100 * row['ci_low']:.0f} to {row['ci_high']:.0%})"


def at_level(predictions: pd.DataFrame, level: str) -> pd.DataFrame:
    return by_person(predictions) if level == "subject" else predictions


def _interval(value: float, draws: pd.Series) -> tuple[float, float, float]:
    if np.isnan(value):
        return np.nan, np.nan, np.nan
    low, high = np.quantile(draws, [0.025, 0.975])
    return value, min(low, value), max(high, value)


def _resample(sets: list[pd.DataFrame], bootstraps: int, seed: int) -> tuple[list[pd.Series], list[pd.DataFrame]]:
    """Each set's metrics as they are, and under random weights on people (the Bayesian bootstrap).

    Every group also gets one imaginary person's worth of answers at chance. Without it, three right answers out of
    three would have an interval of no width.
    """
    people = pd.Index(sorted({person for each in sets for person in each.participant_id}))
    classes = predicted_classes(sets[0])
    k = len(classes)
    spread = CROSS_VALIDATION_VARIANCE if any(each.fold.nunique() > 1 for each in sets) else 1.0
    rng = np.random.default_rng(seed)
    weights = spread * rng.gamma(1 / spread, size=(bootstraps, len(people)))
    values, draws = [], []
    for each in sets:
        truth, answers = class_numbers(each, classes), np.stack([probabilities(each), leanings(each)])
        values.append(_metrics(truth, answers, np.ones((1, len(truth))), classes).iloc[0])
        imagined = rng.gamma(1 / k, size=(bootstraps, k * k)) * len(each) / each.participant_id.nunique()
        truth = np.concatenate([truth, np.repeat(np.arange(k), k)])
        answers = np.concatenate([answers, np.tile(np.eye(k), (2, k, 1))], axis=1)
        owners = people.get_indexer(each.participant_id)
        chunks = (
            np.hstack([weights[n : n + CHUNK, owners], imagined[n : n + CHUNK]]) for n in range(0, bootstraps, CHUNK)
        )
        draws.append(pd.concat([_metrics(truth, answers, chunk, classes) for chunk in chunks], ignore_index=True))
    return values, draws


def _metrics(truth: np.ndarray, given: np.ndarray, weights: np.ndarray, classes: list[str]) -> pd.DataFrame:
    """A row of metrics for each row of `weights`. `given` holds the probabilities, and the `leanings`."""
    k, (answers, leaning) = len(classes), given
    confusion = (weights @ np.eye(k * k)[truth * k + leaning.argmax(axis=1)]).reshape(-1, k, k)
    right, actual, called = np.einsum("bii->bi", confusion), confusion.sum(axis=2), confusion.sum(axis=1)
    total = actual.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        per_class = {
            "precision": right / called,
            "recall": right / actual,
            "specificity": (total - actual - called + right) / (total - actual),
            "f1": 2 * right / (actual + called),
            "auc": np.stack([_auc(answers[:, n], truth == n, weights) for n in range(k)], axis=1),
        }
        scores = {
            "accuracy": right.sum(axis=1) / total[:, 0],
            "balanced_accuracy": per_class["recall"].mean(axis=1),
            "auc": per_class["auc"].mean(axis=1),
            "brier": weights @ ((answers - np.eye(k)[truth]) ** 2).sum(axis=1) / total[:, 0],
        }
        scores |= {
            f"{name}_{group}": table[:, n] for name, table in per_class.items() for n, group in enumerate(classes)
        }
        scores |= dict(_pairs(truth, leaning, weights, classes))
    return pd.DataFrame(scores)


def _pairs(
    truth: np.ndarray, answers: np.ndarray, weights: np.ndarray, classes: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each pair of groups alone, decided by which of the two the model leans to."""
    for milder, worse in combinations(range(len(classes)), 2):
        rows = np.isin(truth, (milder, worse))
        lean = np.nan_to_num(answers[rows, worse] / answers[rows][:, [milder, worse]].sum(axis=1), nan=0.5)
        ill, kept = truth[rows] == worse, weights[:, rows]
        recalls = [(kept @ ((ill == side) & ((lean > 0.5) == side))) / (kept @ (ill == side)) for side in (True, False)]
        pair = f"{classes[worse]}_vs_{classes[milder]}"
        yield f"balanced_accuracy_{pair}", np.mean(recalls, axis=0)
        yield f"auc_{pair}", _auc(lean, ill, kept)


def _auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of positive-negative pairs in the right order, ties counting half, per resample."""
    negatives = np.flatnonzero(~positive)[np.argsort(scores[~positive])]
    below = np.pad(weights[:, negatives].cumsum(axis=1), ((0, 0), (1, 0)))
    lower = below[:, np.searchsorted(scores[negatives], scores[positive], "left")]
    upper = below[:, np.searchsorted(scores[negatives], scores[positive], "right")]
    kept = weights[:, positive]
    return (kept * (lower + upper)).sum(axis=1) / (2 * kept.sum(axis=1) * below[:, -1])
