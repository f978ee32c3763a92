from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from notebook_cells import run_cells
from scipy import stats
from sklearn import metrics as sk

from tbm_helpers.learning.evaluation.held_out import by_person, tabulate
from tbm_helpers.learning.evaluation.metrics import compare, pick, score
from tbm_helpers.learning.linear.baselines import largest_class, linear
from tbm_helpers.learning.splits import Split, make_splits

GROUPS = np.array(["CN", "MCI", "AD"])
SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE = "supported", "not supported", "inconclusive"


def answers(truth, values, model="m", each=1, unit="subject"):
    ids = np.repeat(np.arange(len(truth)), each).astype(str)
    table = pd.DataFrame({"participant_id": ids, "scan": ids, "diagnosis": np.repeat(GROUPS[truth], each), "axis": 2})
    rows = np.arange(len(table))
    return tabulate(model, table, Split(rows[:0], rows[:0], rows, unit, 0), np.repeat(values, each, axis=0))


def right_at(rate, n, seed=0, **names):
    truth = np.arange(n) % 3
    wrong = np.random.default_rng(seed).permutation(n) >= rate * n
    return answers(truth, np.eye(3)[(truth + wrong) % 3] * 0.7 + 0.1, **names)


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 200, p=(0.5, 0.3, 0.2))
    values = rng.integers(1, 6, (200, 3)) + np.eye(3)[truth]  # few distinct values, so there are ties
    values /= values.sum(axis=1, keepdims=True)
    ours = score(answers(truth, values), 100).query("level == 'slice'").set_index("metric").value
    called, pair = values.argmax(axis=1), truth != 1
    precision, recall, f1, _ = sk.precision_recall_fscore_support(truth, called, average=None)
    expected = {
        "accuracy": sk.accuracy_score(truth, called),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
        "auc": sk.roc_auc_score(truth, values, multi_class="ovr"),
        "brier": sk.brier_score_loss(truth, values),
        "precision_AD": precision[2],
        "recall_MCI": recall[1],
        "f1_CN": f1[0],
        "specificity_AD": sk.recall_score(truth != 2, called != 2),
        "auc_AD_vs_CN": sk.roc_auc_score(truth[pair], values[pair, 2] / (values[pair, 2] + values[pair, 0])),
    }
    assert ours[list(expected)].to_dict() == pytest.approx(expected)


def test_a_recall_of_two_groups_gets_jeffreys_interval():
    truth = np.repeat([0, 1], 10)
    called = np.where(np.arange(20) < 13, 0, 1)
    row = pick(score(answers(truth, np.eye(2)[called]), 20_000), "m", metric="recall_MCI")
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.beta(7.5, 3.5).interval(0.95), abs=0.01)


def test_more_slices_of_the_same_people_do_not_narrow_an_interval():
    one, twelve = (pick(score(right_at(0.6, 30, each=each)), "m") for each in (1, 12))
    assert (twelve.ci_low, twelve.ci_high) == pytest.approx((one.ci_low, one.ci_high))


def test_a_perfect_score_on_few_people_keeps_its_doubt():
    assert pick(score(right_at(1, 9)), "m").ci_low < 0.75


def test_a_persons_answer_is_the_mean_of_their_slices():
    slices = answers(np.array([0, 1, 2]), np.eye(3), each=2)
    slices.loc[1, ["p_CN", "p_AD"]] = 0.2, 0.8
    assert by_person(slices).iloc[0][["p_CN", "p_MCI", "p_AD"]].tolist() == pytest.approx([0.6, 0, 0.4])


def test_pairing_finds_a_gain_that_overlapping_intervals_hide():
    better, worse = right_at(0.66, 300, model="a"), right_at(0.6, 300, model="b")
    assert pick(score(better), "a").ci_low < pick(score(worse), "b").ci_high
    gap = compare(better, worse)
    assert gap.difference == pytest.approx(0.06)
    assert gap.ci_low > 0


def scans(n):
    ids = np.arange(n).astype(str)
    return pd.DataFrame({"participant_id": ids, "scan": ids, "diagnosis": GROUPS[np.arange(n) % 4 % 3]})


def test_intervals_cover_chance_when_there_is_nothing_to_learn():
    table, covered = scans(48), []
    for seed in range(30):
        noise = np.random.default_rng(seed).normal(size=(48, 60))
        results = score(linear(noise, table, make_splits(table, folds=3, seed=seed), "m"), 200)
        row = pick(results, "m", level="subject", metric="balanced_accuracy")
        covered.append(row.ci_low <= 1 / 3 <= row.ci_high)
    assert sum(covered) >= stats.binom(30, 0.95).ppf(0.01)


def test_a_linear_model_learns_a_signal_and_nothing_from_other_test_rows():
    table = scans(80)
    splits = make_splits(table)
    x = (
        np.random.default_rng(0).normal(size=(80, 200))
        + np.repeat(pd.get_dummies(table.diagnosis).to_numpy(), 70, 1)[:, :200]
    )
    before = linear(x, table, splits, "m")
    assert pick(score(before, 100), "m", level="subject").value == 1
    x[splits[0].test[1:]] *= 100
    assert linear(x, table, splits, "m").p_AD[0] == pytest.approx(before.p_AD[0])


def test_the_largest_class_scores_its_share():
    table = scans(80)
    assert pick(score(largest_class(table, make_splits(table), "m"), 100), "m", level="subject").value == 0.5


@pytest.mark.parametrize(
    ("rates", "n", "temporal", "expected"),
    [
        ((0.4, 0.97, 0.97), 900, True, [SUPPORTED] * 4),
        ((0.7, 0.6, 0.8), 900, True, [NOT_SUPPORTED] * 4),
        ((0.5, 0.9, 0.8), 6, True, [INCONCLUSIVE] * 4),
        ((0.4, 0.97, 0.97), 900, False, [SUPPORTED, INCONCLUSIVE, SUPPORTED, INCONCLUSIVE]),
    ],
)
def test_verdicts_follow_the_numbers(rates, n, temporal, expected):
    predictions = pd.concat(
        right_at(rate if unit == "subject" else 1, n, model=f"model{k}", unit=unit)
        for k, rate in enumerate(rates, start=1)
        for unit in ("subject", "slice")
    )
    assert verdicts_of_notebook_08(predictions, temporal) == expected


@pytest.mark.parametrize("sizes", [(135, 70, 30), (400, 5, 5)])
def test_models_that_always_answer_cn_support_and_refute_nothing(sizes):
    truth = np.repeat([0, 1, 2], sizes)
    always = np.tile([0.8, 0.1, 0.1], (len(truth), 1))
    predictions = pd.concat(answers(truth, always, f"model{k}") for k in (1, 2, 3))
    assert verdicts_of_notebook_08(predictions, temporal=True) == [INCONCLUSIVE] * 4


def verdicts_of_notebook_08(predictions, temporal):
    variables = {
        "pick": pick,
        "results": score(predictions, 200),
        "answers": dict(list(predictions.query("split == 'subject'").groupby("model"))),
        "axial": SimpleNamespace(groups=GROUPS, recipe=SimpleNamespace(temporal=temporal)),
        "resampling": {},
    }
    return [text.split(":")[0] for text in run_cells("08", "verdicts", "obstacles", **variables)["verdicts"].values()]
