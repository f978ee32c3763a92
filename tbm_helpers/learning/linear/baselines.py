"""Simple models that a network has to beat, on the network's own folds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from tbm_helpers.data.cohort import groups_in
from tbm_helpers.learning.evaluation.held_out import class_numbers, tabulate
from tbm_helpers.learning.splits import Split

# Inverse penalties, on features scaled so that their variances sum to one.
STRENGTHS = np.logspace(-1.5, 2.5, 9)


def largest_class(table: pd.DataFrame, splits: Iterable[Split], name: str = "largest_class") -> pd.DataFrame:
    """Always name the largest group in training, less the template's people, who are never tested."""
    classes = groups_in(table)
    labels = class_numbers(table, classes)
    answers = []
    for split in splits:
        alike = np.setdiff1d(split.train, np.flatnonzero(table.get("in_template", ())))
        shares = np.bincount(labels[alike], minlength=len(classes)) / len(alike)
        answers.append(tabulate(name, table, split, np.tile(shares, (len(split.test), 1))))
    return pd.concat(answers, ignore_index=True)


def linear(features: np.ndarray, table: pd.DataFrame, splits: Iterable[Split], name: str) -> pd.DataFrame:
    """Logistic regression on `features` (a row per row of `table`), with the groups weighed equally.

    Scaling and weights are fitted on the training rows, and the penalty is chosen on the validation rows.
    """
    labels = class_numbers(table, groups_in(table))
    answers = []
    for split in splits:
        x = _standardised(np.asarray(features), split.train)
        # Weighting every row by a strength divides the penalty by it.
        balance = compute_sample_weight("balanced", labels[split.train])
        models = [
            LogisticRegression(max_iter=1000).fit(x[split.train], labels[split.train], sample_weight=strength * balance)
            for strength in STRENGTHS
        ]
        truth = labels[split.validation]
        weights = compute_sample_weight("balanced", truth)
        losses = [log_loss(truth, model.predict_proba(x[split.validation]), sample_weight=weights) for model in models]
        answers.append(tabulate(name, table, split, models[np.argmin(losses)].predict_proba(x[split.test])))
    return pd.concat(answers, ignore_index=True)


def _standardised(features: np.ndarray, train: np.ndarray) -> np.ndarray:
    scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()).fit(features[train])
    x = scaler.transform(features) / features.shape[1] ** 0.5
    if x.shape[1] <= len(train):
        return x.astype(float)
    # The penalised weights lie in the span of the training rows, so solving there is exact and far quicker.
    products = (x @ x[train].T).astype(float)
    variances, axes = eigh(products[train])
    kept = variances > 1e-5 * variances[-1]
    return products @ (axes[:, kept] / np.sqrt(variances[kept]))
