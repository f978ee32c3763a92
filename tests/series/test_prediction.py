import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from tbm_helpers.errors import InputError
from tbm_helpers.learning.linear import modalities
from tbm_helpers.learning.linear.recommended import FILE, RecommendedModel
from tbm_helpers.learning.linear.severity import make_views
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.scans import scans_from_paths
from tbm_helpers.morphometry.registration.template import mni_template
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort, simulate_scan
from tbm_helpers.prediction import predict_scans
from tbm_helpers.reading import Reading
from tbm_helpers.run.cli import main
from tbm_helpers.run.opening import open_run
from tbm_helpers.storage import read_json, write_json


def trained(out, **parameters):
    """A run with only its recommended model."""
    run = open_run(out=out, **parameters)
    voxels, folder = run.voxels(), modalities.registration_of(run.cohort)
    measures = (modalities.modality_features(run.cohort, folder) if folder else {}) | {"tbm": voxels.values}
    views = make_views(measures, voxels.mask, voxels.grid.voxel_mm)
    RecommendedModel.fit(run.cohort, voxels, views, 0, "").save(run.path("models/recommended"), run.cohort)
    return out


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("run"), subjects=60, voxel_mm=4)


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return simulate_cohort(tmp_path_factory.mktemp("strangers"), {"CN": 12, "AD": 12}, seed=5, voxel_mm=4)


def altered(source, target, change=lambda values: values, simulated=True):
    image = nib.load(source)
    copy = nib.Nifti1Image(change(image.get_fdata(dtype=np.float32)), image.affine)
    copy.header["descrip"] = b"simulated" * simulated
    copy.to_filename(target)
    return target


def test_strangers_with_the_disease_score_higher_and_have_smaller_hippocampi(run, strangers):
    table = predict_scans(run, [strangers])
    means = (
        table.select_dtypes("number").groupby(pd.read_csv(strangers / "participants.tsv", sep="\t").diagnosis).mean()
    )
    assert means.p_AD["AD"] > means.p_AD["CN"] + 0.05
    assert means.hippocampus_percent["AD"] < means.hippocampus_percent["CN"] - 10
    assert table.filter(regex="^p_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-3)
    assert not table.in_training.any() and set(table.unlike_training) == {""}
    assert table.notice.str.contains("not for diagnosis.*simulated").all()


def test_a_copied_run_predicts_the_same_in_a_new_process(smoke, strangers, tmp_path):
    shutil.copytree(smoke[0], tmp_path / "copy")
    scans = sorted(strangers.glob("*.nii.gz"))[:3]
    command = [sys.executable, "-m", "tbm_helpers", "predict", "--run", "copy", *scans, "--out", "scores.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "For research" in done.stdout, done.stderr
    assert pd.read_csv(tmp_path / "scores.csv").p_AD.tolist() == predict_scans(smoke[0], scans).p_AD.tolist()


def test_a_training_scan_is_known_however_it_is_stored_and_a_strange_one_is_marked(run, strangers, tmp_path):
    nib.load(run / "maps/sim-001_jacobian.nii.gz").as_reoriented([[1, -1], [0, 1], [2, -1]]).to_filename(
        tmp_path / "a.nii"
    )
    altered(strangers / "sim-001_jacobian.nii.gz", tmp_path / "b.nii", lambda values: values**2)
    table = predict_scans(run, [tmp_path])
    assert table.in_training.tolist() == [True, False]
    assert table.unlike_training[0] == "" and "spread" in table.unlike_training[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"change": lambda values: values[1:]}, "on another grid"),
        ({"change": np.log}, "on another scale"),
        ({"change": lambda values: 1000 * values}, "on another scale"),
        ({"change": np.ones_like}, "don't look like"),
        ({"change": lambda values: np.where(np.arange(values.shape[2]) < 20, np.nan, values)}, "fills only"),
        ({"simulated": False}, "learnt from simulated data"),
    ],
)
def test_a_scan_that_the_model_cannot_take_gives_no_number(run, strangers, tmp_path, capsys, changes, message):
    good = strangers / "sim-001_jacobian.nii.gz"
    bad = altered(good, tmp_path / "bad.nii", **changes)
    assert main(["predict", "--run", str(run), str(good), str(bad), "--out", str(tmp_path / "scores.csv")]) == 2
    assert f"{bad}: " in (said := capsys.readouterr().err) and message in said
    assert not (tmp_path / "scores.csv").exists()


def test_a_stated_scale_is_converted(run, strangers, tmp_path):
    plain = strangers / "sim-001_jacobian.nii.gz"
    logs = predict_scans(run, [altered(plain, tmp_path / "log.nii", np.log)], Reading(scale="log"))
    assert logs.p_AD[0] == pytest.approx(predict_scans(run, [plain]).p_AD[0], abs=1e-3)


def test_another_table_is_not_written_over(run, strangers, capsys):
    assert main(["predict", "--run", str(run), str(strangers), "--out", str(strangers / "participants.tsv")]) == 2
    assert "something other than predictions" in capsys.readouterr().err


def test_a_model_file_with_a_pickle_in_it_is_refused_unopened(run, strangers, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    copy = shutil.copytree(run, tmp_path / "copy")
    np.savez(copy / "models/recommended" / FILE, about=np.array([Touch()]))
    with pytest.raises(InputError, match="not a model"):
        predict_scans(copy, [strangers])
    assert not (tmp_path / "ran").exists()


def test_t1_scans_go_through_the_runs_own_template(run, tmp_path):
    for seed in range(11):
        group = ("CN", "AD")[seed % 2]
        (folder := tmp_path / ("t1" if seed < 10 else "new") / group).mkdir(parents=True, exist_ok=True)
        simulate_scan(group, seed, 4).t1.to_filename(folder / f"p{seed}_T1w.nii")
    make_maps(scans_from_paths([tmp_path / "t1"]), tmp_path / "maps", mni_template(4))
    own = trained(tmp_path / "run", data=tmp_path / "maps")
    on_tissue = trained(tmp_path / "on_tissue", data=tmp_path / "maps", measure="tissue")
    shutil.move(tmp_path / "maps", tmp_path / "moved")
    known, new = tmp_path / "t1/AD/p1_T1w.nii", tmp_path / "new/CN/p10_T1w.nii"
    table = predict_scans(own, [known, new, tmp_path / "moved/p1_T1w_jacobian.nii.gz"])
    assert table.in_training.tolist() == [True, False, True]
    assert table.hippocampus_z[0] == pytest.approx(table.hippocampus_z[2], abs=1e-3)
    assert "not cross-validated" in table.notice[2] and "not cross-validated" not in table.notice[0]
    given = [known, *(tmp_path / f"moved/p{n}_T1w_{kind}.nii.gz" for n, kind in ((1, "jacobian"), (2, "tissue")))]
    weighted = predict_scans(on_tissue, given)
    assert weighted.in_training.all() and weighted.hippocampus_z[0] == pytest.approx(weighted.hippocampus_z[1])
    assert weighted.hippocampus_z[0] != pytest.approx(table.hippocampus_z[0], abs=1e-3)
    with pytest.raises(InputError, match="holds tissue-weighted"):
        predict_scans(own, given[2:])
    other = replace(
        mni_template(4), t1=nib.Nifti1Image(mni_template(4).t1.get_fdata() ** 1.1, mni_template(4).t1.affine)
    )
    make_maps(scans_from_paths([new]), tmp_path / "other", other)
    with pytest.raises(InputError, match="same template"):
        predict_scans(own, [shutil.copy(tmp_path / "other/p10_T1w_jacobian.nii.gz", tmp_path)])
    with pytest.raises(InputError, match="another kind of image"):
        predict_scans(own, [tmp_path / "moved/derived/p1_T1w_dbm.nii.gz"])
    with pytest.raises(InputError, match="If it is a T1 scan, add `-p scale t1`"):  # from 0 to 1, and not named as one
        predict_scans(own, [shutil.copy(new, tmp_path / "p10.nii")])
    with pytest.raises(InputError, match="made elsewhere"):
        predict_scans(run, [new])
    described = own / "models/recommended/template/template.json"
    write_json(described, read_json(described) | {"recipe": 2})
    with pytest.raises(InputError, match="registers differently"):
        predict_scans(own, [new])
