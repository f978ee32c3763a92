import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from tbm_helpers.learning.evaluation.held_out import probabilities
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.learning.linear import severity
from tbm_helpers.learning.linear.severity import Preparation, cross_validate, fit_severity, make_views
from tbm_helpers.learning.splits import make_splits

MASK, VOXEL_MM = np.ones((8, 8, 6), bool), np.full(3, 6.0)


def cohort(people, effect, seed, groups=("CN", "MCI", "AD")):
    rng, grade = np.random.default_rng(seed), np.arange(people) % len(groups)
    names = [f"p{n}" for n in range(people)]
    table = pd.DataFrame({"participant_id": names, "scan": names, "diagnosis": np.array(groups)[grade]})
    x = rng.standard_normal((people, MASK.size), np.float32) + 5
    x[:, :24] += effect * grade[:, None]
    return table, x


def views_of(x):
    return make_views({"tbm": x}, MASK, VOXEL_MM)


def test_test_people_change_neither_the_choice_nor_each_other():
    table, x = cohort(45, 0.5, 0)
    (split,) = make_splits(table)
    before, chosen = cross_validate(views_of(x), table, [split])
    x[split.test[1:]] *= -3
    table.loc[split.test[1:], "diagnosis"] = "AD"
    after, chosen_after = cross_validate(views_of(x), table, [split])
    assert probabilities(after)[0] == pytest.approx(probabilities(before)[0], abs=1e-6)
    assert chosen_after.equals(chosen)


@pytest.mark.parametrize("groups", [("CN", "AD"), ("CN", "MCI", "AD")])
def test_probabilities_for_new_people_come_true_at_their_rate(groups):
    table, x = cohort(1200, 0.35, 1, groups)
    views = views_of(x)
    model, _ = fit_severity(views, table, np.arange(240))
    given, ill = model.predict(views, np.arange(240, 1200))[:, -1], (table.diagnosis[240:] == "AD").to_numpy()
    assert roc_auc_score(ill, given) > 0.75
    for third in np.array_split(np.argsort(given), 3):
        assert ill[third].mean() == pytest.approx(given[third].mean(), abs=0.1)


def test_noise_scores_at_chance():
    aucs = []
    for seed in range(6):
        table, x = cohort(60, 0, seed)
        predictions, _ = cross_validate(views_of(x), table, make_splits(table, folds=3))
        aucs.append(roc_auc_score(predictions.diagnosis == "CN", predictions.p_CN))
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.08)


def test_a_candidate_is_scikit_learns_ridge_regression(monkeypatch):
    monkeypatch.setattr(severity, "PENALTIES", np.array([2.0]))
    table, x = cohort(30, 0.5, 2)
    view = Preparation("tbm", 0, False)
    _, candidates = fit_severity({view: x}, table, np.arange(30))
    ours = next(each for each in candidates if each.kept == "all").weights
    theirs = Ridge(2.0 * x.shape[1]).fit(x / x.std(axis=0), np.arange(30) % 3).coef_ / x.std(axis=0)
    assert ours / np.linalg.norm(ours) == pytest.approx(theirs / np.linalg.norm(theirs), abs=1e-4)


def test_mirroring_gives_a_brain_and_its_mirror_image_the_same_features():
    volume = np.random.default_rng(0).random(MASK.shape)
    one, other = Preparation("tbm", 8, True).of(np.stack([volume.ravel(), volume[::-1].ravel()]), MASK, VOXEL_MM)
    assert one == pytest.approx(other, abs=1e-6)


def test_a_rare_group_is_named_though_its_probability_is_seldom_the_highest():
    table, x = cohort(600, 0.35, 3, ("CN", "AD"))
    kept = np.flatnonzero((table.diagnosis == "CN") | (np.arange(600) % 12 == 1))
    table = table.iloc[kept].reset_index(drop=True)
    predictions, _ = cross_validate({Preparation("tbm", 0, False): x[kept]}, table, make_splits(table, folds=3))
    scores, ill = score(predictions, 100).set_index("metric").value, predictions.diagnosis == "AD"
    assert (predictions.p_AD[ill] > 0.5).mean() < 0.3 and min(scores.recall_AD, scores.recall_CN) > 0.5
    assert predictions.p_AD.mean() == pytest.approx(ill.mean(), abs=0.03)


def test_the_medial_temporal_region_is_chosen_when_only_it_carries_the_disease():
    table, x = cohort(90, 0.25, 4)
    _, candidates = fit_severity({Preparation("tbm", 0, False): x}, table, np.arange(90), region=np.arange(384) < 24)
    assert candidates[0].kept == "medial temporal" and not candidates[0].weights[24:].any()
