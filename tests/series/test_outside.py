"""External validation, and what `tbm predict` says of one person."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from tbm_helpers import Classifier, InputError, load_cohort, make_slices, predict_scans, score_outside, simulate_cohort
from tbm_helpers.learning.linear.norms import norms_for
from tbm_helpers.run.cli import main


@pytest.fixture(scope="module")
def outside(smoke, tmp_path_factory):
    """Eighteen new people, and two of the smoke run's under other ids."""
    folder = simulate_cohort(tmp_path_factory.mktemp("outside") / "maps", {"CN": 6, "MCI": 6, "AD": 6}, 7, voxel_mm=4)
    table = pd.read_csv(folder / "participants.tsv", sep="\t")
    for n in (1, 2):
        shutil.copy(smoke[0] / f"maps/sim-00{n}_jacobian.nii.gz", folder / f"sim-10{n}_jacobian.nii.gz")
        table.loc[len(table)] = [f"sim-10{n}", "CN", 70, "F"]
    table.to_csv(folder.parent / "labels.csv", index=False)
    return folder, folder.parent / "labels.csv"


def test_one_command_scores_outside_people_and_leaves_out_those_in_training(smoke, outside, tmp_path, capsys):
    maps, labels = outside
    options = ["--labels", labels, "--out", tmp_path / "new.csv", "--pages", tmp_path / "pages"]
    assert main(list(map(str, ["predict", "--run", smoke[0], maps, *options]))) == 0
    assert "18 of 20 scans were scored; 2 are of people in the training data." in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "new.csv").query("not in_training")
    scores = pd.read_csv(tmp_path / "new_scores.csv").set_index("metric")
    assert scores.value["auc_CN"] == pytest.approx(roc_auc_score(table.diagnosis == "CN", table.p_CN))
    assert scores.value["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(table.diagnosis, table.answer))
    assert set(scores.test_subjects) == {18} and scores.ci_low["auc"] < scores.value["auc"] < scores.ci_high["auc"]
    assert [path.read_bytes()[:4] for path in (tmp_path / "pages").iterdir()] == [b"%PDF"] * 20


def test_a_network_gives_a_scan_the_mean_of_its_slices(smoke, outside):
    maps, labels = outside
    table = predict_scans(smoke[0], [maps], labels=labels, model="model3")
    network = Classifier.load(smoke[0] / "models/model3-subject-fold0")
    first = make_slices(load_cohort(maps), network.recipe).stacked().pixels[0]
    assert table.filter(regex="^p_").iloc[0].to_numpy() == pytest.approx(network.predict(first).mean(axis=0), abs=1e-4)
    assert set(score_outside(table, "model3", 100).test_subjects) == {18}
    stacked = predict_scans(smoke[0], [maps / "sim-001_jacobian.nii.gz"], model="small_3d")
    assert stacked.filter(regex="^p_").sum(axis=1)[0] == pytest.approx(1, abs=1e-3)
    with pytest.raises(InputError, match=r"no network 'model9'.*model2"):
        predict_scans(smoke[0], [maps], model="model9")


def test_each_map_is_read_once(smoke, outside, monkeypatch):
    from tbm_helpers.data.files import volumes

    reads, read = [], volumes._read_slab
    monkeypatch.setattr(volumes, "_read_slab", lambda *arguments: reads.append(1) or read(*arguments))
    predict_scans(smoke[0], [outside[0] / "sim-001_jacobian.nii.gz"])
    assert len(reads) == 1


def test_the_recommended_model_needs_no_alexnet(tbm, tmp_path):
    options = ["--profile", "smoke", "-p", "subjects", 15, "-p", "voxel_mm", 6, "--only", "10", "--out", "run"]
    assert tbm("run", *options, cwd=tmp_path).returncode == 0
    assert (tmp_path / "run/models/recommended").exists() and not list(tmp_path.glob("run/models/model*"))


def test_a_volume_is_judged_against_controls_of_the_same_age_sex_and_head_size():
    rng = np.random.default_rng(0)
    controls = np.column_stack([rng.uniform(60, 90, 200), rng.integers(0, 2, 200), rng.normal(1500, 150, 200)])
    volumes = controls @ [[-0.01], [0.05], [0.0002]] + 1.5 + rng.normal(0, 0.02, (200, 1))
    stored = {"control_regions": volumes, "control_covariates": controls}
    old_man = norms_for(np.array([88, 1, 1600]), stored)
    assert old_man.adjusted_for == ("age", "sex", "etiv")
    assert (old_man.expected[0], old_man.sd[0]) == pytest.approx((1.5 - 0.88 + 0.05 + 0.32, 0.02), abs=0.008)
    assert norms_for(np.array([88, np.nan, 1.6e6]), stored).adjusted_for == ("age",)  # cubic millimetres, not ml
    assert norms_for(np.full(3, np.nan), stored).expected == pytest.approx(volumes.mean())
