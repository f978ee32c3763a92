"""The recommended model: ridge regression of severity on voxels, chosen and calibrated inside its training set.

The groups lie along one road, so one score serves them all, and there is only one map of weights to learn.
The search shares one kernel among its folds and penalties. scikit-learn's `GridSearchCV` over a `Pipeline` of
`SelectPercentile` and `Ridge` took 29 times as long for the same candidates, on 170 people.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, special
from sklearn.linear_model import LogisticRegression

from tbm_helpers.data.atlas import Atlas
from tbm_helpers.data.cohort import groups_in
from tbm_helpers.learning.evaluation.held_out import class_numbers, tabulate
from tbm_helpers.learning.splits import Split, inner_folds
from tbm_helpers.morphometry.features import Voxels, smooth

WIDTHS_MM, BEST_SHARE = (0, 8, 16), 0.1
MEDIAL_TEMPORAL = ("hippocampus", "amygdala", "entorhinal", "parahippocampal", "inferior_lateral_ventricle")
PENALTIES = np.array([0.1, 1, 10])  # against a kernel with ones on its diagonal
CURVE_STRENGTH = 0.3  # the inverse penalty on the curve from a score to probabilities
INNER_FOLDS, INNER_REPEATS, AVERAGED = 5, 2, 3


class Preparation(NamedTuple):
    """A way to prepare one scan's voxels. It learns nothing, so it needs no training set."""

    measure: str
    width_mm: int
    mirrored: bool

    def of(self, rows: np.ndarray, mask: np.ndarray, voxel_mm: np.ndarray) -> np.ndarray:
        return smooth(rows, mask, voxel_mm, self.width_mm, self.mirrored)


def make_views(
    measures: Mapping[str, np.ndarray], mask: np.ndarray, voxel_mm: np.ndarray
) -> dict[Preparation, np.ndarray]:
    """Each measure's voxels under each smoothing, and with left and right averaged, for `cross_validate`."""
    views = (Preparation(*choice) for choice in product(measures, WIDTHS_MM, (False, True)))
    return {view: view.of(measures[view.measure], mask, voxel_mm) for view in views}


def medial_temporal(voxels: Voxels, atlas: Atlas | None) -> np.ndarray | None:
    """Which voxels lie where the disease starts. None unless the maps are known to hold some of the hippocampus."""
    coarse = atlas and atlas.on(voxels.grid)
    if coarse is None or not coarse.mask("hippocampus")[voxels.mask].any():
        return None
    return ndimage.binary_dilation(coarse.mask(*MEDIAL_TEMPORAL))[voxels.mask]


def group_shares(table: pd.DataFrame) -> dict[str, float]:
    """The columns by which `held_out.leanings` treats the groups alike."""
    return {f"share_{group}": float((table.diagnosis == group).mean()) for group in groups_in(table)}


@dataclass(frozen=True, eq=False)
class Candidate:
    view: Preparation
    kept: str  # which voxels: all, the tenth that best follows severity in training, or the medial temporal ones
    weights: np.ndarray
    offset: float
    inner: np.ndarray  # the training people's scores while they were held out, in units of their SD
    merit: float  # the correlation of those with severity


@dataclass(frozen=True, eq=False)
class SeverityModel:
    """The mean score of a few candidates, and the logistic curve that turns it into probabilities."""

    views: tuple[Preparation, ...]
    weights: np.ndarray  # a row per view
    logits: np.ndarray  # a slope and an intercept per class

    def predict(self, views: Mapping[Preparation, np.ndarray], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        score = np.mean([views[view][rows] @ own for view, own in zip(self.views, self.weights, strict=True)], axis=0)
        return special.softmax(np.outer(score, self.logits[0]) + self.logits[1], axis=1)


def fit_severity(
    views: Mapping[Preparation, np.ndarray],
    table: pd.DataFrame,
    rows: np.ndarray,
    seed: int = 0,
    region: np.ndarray | None = None,
) -> tuple[SeverityModel, list[Candidate]]:
    """Fit on `rows` alone. Also returns every candidate, the chosen ones first. `region` is `medial_temporal`'s."""
    labels = class_numbers(table, groups_in(table))[rows]
    folds = [fold for n in range(INNER_REPEATS) for fold in inner_folds(table.iloc[rows], INNER_FOLDS, seed + n)]
    candidates = [each for view, x in views.items() for each in _candidates(view, x[rows], labels, folds, region)]
    candidates.sort(key=lambda each: -each.merit)
    best = candidates[:AVERAGED]
    # Held-out scores spread as a new person's will; the training scores would make every answer overconfident.
    held_out = np.mean([each.inner for each in best], axis=0)
    curve = LogisticRegression().fit(held_out[:, None], labels, sample_weight=np.full(len(labels), CURVE_STRENGTH))
    logits = np.stack([curve.coef_[:, 0], curve.intercept_])
    logits = np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
    logits[1] += logits[0] * np.mean([each.offset for each in best])
    return SeverityModel(
        tuple(each.view for each in best), np.stack([each.weights for each in best]), logits
    ), candidates


def _candidates(
    view: Preparation, x: np.ndarray, labels: np.ndarray, folds: list[np.ndarray], region: np.ndarray | None
) -> Iterable[Candidate]:
    centre, spread = x.mean(axis=0), x.std(axis=0)
    # Voxels that hardly vary, at the brain's rim, would be all noise once scaled.
    spread = np.maximum(spread, 0.2 * np.median(spread) + 1e-6)
    x, y = np.ascontiguousarray(((x - centre) / spread).T), (labels - labels.mean()).astype(np.float32)  # a row a voxel
    everyone = np.arange(len(y))

    def with_kernel(used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = x[used]
        return used, chosen.T @ chosen / len(used)

    fixed = {"all": with_kernel(np.arange(len(x)))}
    if region is not None:
        fixed["medial temporal"] = with_kernel(np.flatnonzero(region))

    def ridge(train: np.ndarray, kept: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The voxels used, their kernel, and each row's coefficient under each penalty (0 outside `train`)."""
        target = np.zeros_like(y)
        target[train] = y[train] - y[train].mean()
        tenth = max(1, int(BEST_SHARE * len(x)))
        used, kernel = fixed.get(kept) or with_kernel(np.sort(np.argpartition(-np.abs(x @ target), tenth - 1)[:tenth]))
        # Centring on the training rows keeps a held-out row from being the mirror image of their mean.
        kernel = kernel - kernel[train].mean(axis=0)
        kernel -= kernel[:, train].mean(axis=1, keepdims=True)
        duals = np.zeros((len(y), len(PENALTIES)))
        systems = kernel[np.ix_(train, train)] + PENALTIES[:, None, None] * np.eye(len(train))
        duals[train] = np.linalg.solve(systems, target[train]).T
        return used, kernel, duals

    for kept in ["all", "best tenth"] + ["medial temporal"] * (region is not None):
        inner = np.zeros((len(y), len(PENALTIES)))
        for fold in folds:
            _, kernel, duals = ridge(np.delete(everyone, fold), kept)
            inner[fold] += kernel[fold] @ duals / INNER_REPEATS
        scales = inner.std(axis=0) + 1e-12
        merits = y @ inner / scales / len(y) / y.std()
        n = int(merits.argmax())
        used, _, duals = ridge(everyone, kept)
        weights = np.zeros(len(x), np.float32)
        weights[used] = x[used] @ duals[:, n].astype(np.float32) / len(used) / spread[used] / scales[n]
        yield Candidate(view, kept, weights, -float(centre @ weights), inner[:, n] / scales[n], float(merits[n]))


def cross_validate(
    views: Mapping[Preparation, np.ndarray],
    table: pd.DataFrame,
    splits: Iterable[Split],
    region: np.ndarray | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Predictions for the test people, and a row for each candidate that a fold's training set chose."""
    predictions, chosen = [], []
    for split in splits:
        model, candidates = fit_severity(views, table, np.union1d(split.train, split.validation), split.seed, region)
        shares = group_shares(table.iloc[np.union1d(split.train, split.validation)])
        predictions.append(tabulate("recommended", table, split, model.predict(views, split.test)).assign(**shares))
        chosen += [each.view._asdict() | {"voxels": each.kept} for each in candidates[:AVERAGED]]
    return pd.concat(predictions, ignore_index=True), pd.DataFrame(chosen)
