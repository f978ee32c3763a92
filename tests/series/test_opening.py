"""From a notebook's parameters to its run, and what it shows."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import tbm_helpers as tbm
from tbm_helpers import InputError, Settings, open_run
from tbm_helpers.errors import in_notebook_terms
from tbm_helpers.morphometry.registration.template import mni_template
from tbm_helpers.views.output import table_html

SMALL = {"subjects": 15, "voxel_mm": 6}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", tbm.__all__)
def test_every_public_name_loads(name):
    assert getattr(tbm, name) is not None


def test_a_profile_sets_its_defaults_however_the_settings_are_made():
    assert (Settings(profile="paper").image_size, Settings(profile="paper", epochs=3).epochs) == (227, 3)


def test_the_training_seed_follows_the_seed_unless_it_is_given():
    assert (Settings(seed=4).training_seed, Settings(seed=4, training_seed=0).training_seed) == (4, 0)
    held, varied = open_run(**SMALL), open_run(**SMALL, training_seed=1)
    assert varied.folder == held.folder and varied.settings.splitting == held.settings.splitting


def test_a_spacing_that_is_asked_for_makes_another_run_even_if_it_is_the_axial_default():
    assert Settings(view="coronal").identity() != Settings(view="coronal", spacing_mm=6).identity()


def test_a_misspelt_name_is_refused_even_when_it_is_none():
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        open_run(epoch=None)


@pytest.mark.parametrize("name", ["study", "hub", "none", "mni"])
def test_a_relative_path_starts_at_the_project_whatever_its_name(name, tmp_path, monkeypatch):
    tbm.simulate_cohort(tmp_path / name, **SMALL)
    assert Settings(data=name).data == str(tmp_path / name)
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    run = open_run(data=name, out="results")
    assert (run.settings.data, run.folder, len(run.cohort.scans)) == (str(tmp_path / name), tmp_path / "results", 15)


def test_a_run_lends_its_settings_and_keeps_its_cohort():
    first = open_run(out="run", epochs=3, **SMALL)
    again = open_run(out="run", seed=5)
    assert (again.settings.epochs, again.settings.seed, again.settings.subjects) == (3, 5, 15)
    assert again.cohort.fingerprint == first.cohort.fingerprint
    with pytest.raises(InputError, match="subjects 15, not 20"):
        open_run(out="run", subjects=20)


def test_other_training_settings_register_no_scan_again(tmp_path, monkeypatch):
    for seed in range(10):
        (folder := tmp_path / "t1" / ("CN", "AD")[seed % 2]).mkdir(parents=True, exist_ok=True)
        tbm.simulate_scan(folder.name, seed, 4).t1.to_filename(folder / f"p{seed}_T1w.nii")
    mni_template(4).save(tmp_path / "reference")
    source = {"data": "t1", "template": "reference/template.nii.gz"}
    first = open_run(out="a", epochs=1, **source).cohort
    # With one job, registration would happen in this process.
    monkeypatch.setattr("tbm_helpers.morphometry.registration.batch.register", None)
    assert open_run(out="b", epochs=2, jobs=1, **source).cohort.fingerprint == first.fingerprint


def test_messages_name_parameters_in_a_notebook_and_leave_commands_alone():
    said = "Give --labels, or `-p scale log`, `-p jobs 1` or `-p space`. Try `tbm jacobian FOLDER --out DIR`."
    assert in_notebook_terms(said) == (
        "Give `labels`, or `scale = 'log'`, `jobs = 1` or `space`. Try `tbm jacobian FOLDER --out DIR`."
    )


def test_a_small_p_is_not_shown_as_zero():
    page = table_html(pd.DataFrame({"p": [0.0002, 0.25, 0.0, 100.0]}))
    assert all(f"<td>{text}</td>" in page for text in ("0.0002", "0.25", "0", "100"))


def test_a_result_that_another_notebook_has_replaced_is_not_built_on():
    maker, user = open_run(**SMALL), open_run(**SMALL)
    scans = maker.cohort.scans
    maker.score(tbm.largest_class(scans, tbm.make_splits(scans), "first"))
    user.need("first", notebook="05")
    user.table(scans[["age"]], "from_first")
    with pytest.raises(InputError, match="made by another notebook"):
        user.score(tbm.largest_class(scans, tbm.make_splits(scans), "first"))
    maker.score(tbm.largest_class(scans, tbm.make_splits(scans, seed=1), "first"))
    assert not (user.folder / "tables/from_first.csv").exists()
    with pytest.raises(InputError, match="first has changed"):
        user.table(scans[["age"]], "from_first")


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format1", tmp_path / "released")


def test_a_run_of_format_1_predicts_what_it_did(format_1):
    then, now = (
        pd.read_csv(format_1 / "scores.csv"),
        tbm.predict_scans(format_1 / "run", format_1.glob("run/maps/sim-001*")),
    )
    numbers = then.select_dtypes("number").dropna(axis=1)
    pd.testing.assert_frame_equal(now[numbers.columns], numbers, check_dtype=False, atol=2e-4)
    assert now.in_training.tolist() == then.in_training.tolist() == [True]


def test_a_run_of_format_1_opens_with_its_networks_and_loses_no_result(format_1):
    results = (format_1 / "run/results.csv").read_bytes()
    run = open_run(out=format_1 / "run")
    (folder,) = format_1.glob("run/models/my_network-*")
    classifier, then = tbm.Classifier.load(folder), pd.read_csv(format_1 / "run/format1/predictions.csv")
    then, slices = then[then.model == "my_network"], tbm.make_slices(run.cohort, classifier.recipe)
    now = classifier.predict(slices.take(slices.table.scan.isin(then.scan)).pixels)
    assert now == pytest.approx(then.filter(regex="^p_").to_numpy(), abs=1e-4)

    run.score(tbm.largest_class(run.cohort.scans, tbm.make_splits(run.cohort.scans, folds=2)))
    assert (format_1 / "run/format1/results.csv").read_bytes() == results
    assert set(pd.read_csv(format_1 / "run/results.csv").model) == {"largest_class"}
    assert len(tbm.predict_scans(format_1 / "run/format1", format_1.glob("run/maps/sim-001*"))) == 1
    assert open_run(out=format_1 / "run").settings.identity() == run.settings.identity()


def test_a_run_of_format_1_compares_with_a_new_one(format_1, smoke):
    before = sorted(format_1.rglob("*"))
    settings, results = tbm.compare_runs([format_1 / "run", smoke[0]])
    assert settings.to_dict("split")["data"] == [["15", "30"], ["6.0", "4.0"], ["1.0", "0.25"]]
    assert set(results[results.model == "model2"].run) == {"run", smoke[0].name}
    assert sorted(format_1.rglob("*")) == before


def test_the_imports_that_version_0_1_documented_still_work():
    from tbm_helpers.data.loading import load_cohort
    from tbm_helpers.learning.split_audit import audit_split
    from tbm_helpers.prediction import predict_scans
    from tbm_helpers.reading import Reading
    from tbm_helpers.views.widgets import browse, jacobian_playground, network_view, quiz

    for named in (load_cohort, audit_split, predict_scans, Reading, browse, jacobian_playground, network_view, quiz):
        assert getattr(tbm, named.__name__) is named
