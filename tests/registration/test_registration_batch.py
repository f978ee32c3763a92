import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.loading import inspect_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import batch, building, review
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.fields import values
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.scans import scans_from_paths
from tbm_helpers.morphometry.registration.template import Template, mni_template
from tbm_helpers.morphometry.registration.workers import Failure, each
from tbm_helpers.morphometry.simulation.cohorts import simulate_scan
from tbm_helpers.storage import read_json, write_json
from tbm_helpers.store import Store


@pytest.fixture(scope="module", autouse=True)
def rough_template():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "mni_template", lambda: mni_template(4))
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two sound scans, one of noise and one cut short, already registered."""
    root = tmp_path_factory.mktemp("made")
    (root / "t1").mkdir()
    for name, diagnosis in (("001", "CN"), ("002", "AD")):
        scan = simulate_scan(diagnosis, 0, 4).t1
        scan.to_filename(root / f"t1/{name}.nii.gz")
    noise = np.random.default_rng(0).random(scan.shape, np.float32)
    nib.Nifti1Image(noise, scan.affine).to_filename(root / "t1/003.nii.gz")
    (root / "t1/004.nii.gz").write_bytes((root / "t1/001.nii.gz").read_bytes()[:5000])
    (root / "t1/participants.tsv").write_text("participant_id\tdiagnosis\n001\tCN\n002\tAD\n003\tAD\n004\tCN\n")
    return root, run(root)[0]


@pytest.fixture
def root(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "copy [1]")


def run(root, *names, out="maps", **options):
    """The QC table, and the scans that were registered anew."""
    paths = [root / f"t1/{name}.nii.gz" for name in names] or [root / "t1"]
    with mock.patch.object(batch, "read_volume", wraps=read_volume) as read:
        qc = make_maps(scans_from_paths(paths), root / out, jobs=1, **options)
    return qc.set_index("scan"), [Path(call.args[0]).name.removesuffix(".nii.gz") for call in read.call_args_list]


def test_failed_scans_are_left_out_with_a_reason_and_the_rest_is_a_cohort(made):
    root, qc = made
    assert qc.passed.tolist() == [True, True, False, False]
    assert qc.reason["003"] and "004.nii.gz: truncated" in qc.reason["004"]
    found = inspect_cohort(root / "maps")
    assert found.scans[["scan", "diagnosis"]].to_numpy().tolist() == [["001", "CN"], ["002", "AD"]]
    assert found.excluded.empty and any("2 of 4 scans failed" in note for note in found.notes)


def test_the_same_person_has_larger_ventricles_with_the_disease(made):
    volumes = MapFolder(made[0] / "maps").table("volumes").set_index(["region", "scan"]).volume_mm3
    assert volumes["lateral_ventricle", "002"] > 1.1 * volumes["lateral_ventricle", "001"]


def test_only_a_changed_scan_is_registered_again(root):
    assert run(root)[1] == []
    simulate_scan("AD", 1, 4).t1.to_filename(root / "t1/002.nii.gz")
    assert run(root)[1] == ["002"]


def test_a_second_folder_takes_its_maps_from_the_store(root):
    assert run(root, out="second", store=Store(root / "maps/.registration"))[1] == []
    for name in ("002_jacobian.nii.gz", "volumes.csv", "reference/template.nii.gz"):
        assert (root / "second" / name).read_bytes() == (root / "maps" / name).read_bytes()


def test_a_stopped_run_leaves_no_label_table_and_resumes(root, monkeypatch):
    simulate_scan("AD", 1, 4).t1.to_filename(root / "t1/002.nii.gz")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch, "register", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt()))
        run(root)
    assert not (root / "maps/participants.tsv").exists()
    assert run(root)[1] == ["002"]


def test_another_template_never_reuses_a_map(root):
    qc, registered = run(root, "001", template=mni_template(4).planes(slice(10, 30)), add=True)
    assert registered == qc.index.tolist() == ["001"]
    assert {path.name for path in (root / "maps").glob("*.nii.gz")} == {"001_jacobian.nii.gz", "001_tissue.nii.gz"}


def test_maps_of_two_templates_on_one_grid_are_no_cohort(root):
    icbm = mni_template(4)
    run(root, "002", out="other", template=replace(icbm, t1=nib.Nifti1Image(values(icbm.t1) ** 1.1, icbm.t1.affine)))

    def mixed():
        return [problem for problem in inspect_cohort(root / "maps").problems if "same template" in problem]

    assert not mixed()
    shutil.copy(root / "other/002_jacobian.nii.gz", path := root / "maps/002_jacobian.nii.gz")
    assert len(mixed()) == 1
    nib.Nifti1Image(values(unmarked := read_volume(path)), unmarked.affine).to_filename(path)
    assert len(mixed()) == 1


@pytest.mark.parametrize("template", ["auto", "mni"])
def test_no_scan_is_added_to_maps_that_were_registered_differently(root, template):
    write_json(described := root / "maps/reference/template.json", read_json(described) | {"recipe": 2})
    for options in ({"add": True, "template": template}, {"out": "new", "template": described.with_suffix(".nii.gz")}):
        with pytest.raises(InputError, match="registers differently"):
            run(root, "001", **options)
    assert len(inspect_cohort(root / "maps").scans) == 2
    assert run(root, add=True, template=template)[0].passed.sum() == 2 and read_json(described)["recipe"] > 2


def test_scans_are_added_or_else_set_aside_and_nothing_is_lost(root):
    assert set(run(root, "001", add=True)[0].index) == {"001", "002", "003"}
    assert run(root, "001")[0].index.tolist() == ["001"]
    assert (root / "maps/derived/earlier/1_002_jacobian.nii.gz").exists()


def edit(path, change):
    options = {"sep": "\t" if path.suffix == ".tsv" else ","}
    change(pd.read_csv(path, dtype=str, **options).set_index("scan")).to_csv(path, **options)


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("participants.tsv", lambda table: table.drop("002").rename_axis("Scan").rename(columns=str.upper)),
        ("qc.csv", lambda table: table.assign(passed=table.passed.mask(table.index == "002", "FALSE"))),
    ],
)
def test_an_excluded_scan_stays_out_until_it_is_put_back(root, name, change, add):
    edit(root / "maps" / name, change)
    for _ in range(2):
        qc, registered = run(root, add=add)
        assert not registered and "you excluded it" in qc.reason["002"]
        assert set(MapFolder(root / "maps").table("volumes").scan) == {"001"}
        assert not list((root / "maps").glob("002*"))
    edit(root / "maps/qc.csv", lambda table: table.assign(passed=table.passed.mask(table.index == "002", "True")))
    assert run(root, add=add)[1] == [] and inspect_cohort(root / "maps").scans.scan.tolist() == ["001", "002"]


def test_a_corrected_or_emptied_label_holds_until_its_source_changes(root):
    def diagnoses():
        run(root)
        return pd.read_csv(root / "maps/participants.tsv", sep="\t").diagnosis.fillna("").tolist()

    edit(root / "maps/participants.tsv", lambda table: table.assign(diagnosis=["MCI", ""]))
    assert diagnoses() == diagnoses() == ["MCI", ""]
    source = root / "t1/participants.tsv"
    source.write_text(source.read_text().replace("002\tAD", "002\tCN"))
    assert diagnoses() == ["MCI", "CN"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("qc.csv", lambda table: table.assign(passed="True"), "003 can't be put back"),
        ("qc.csv", lambda table: table.assign(passed="maybe"), "True or False"),
        ("participants.tsv", lambda table: table.rename(index=int), "no scan called '1'"),
        ("participants.tsv", lambda table: table.rename_axis("file"), "lost its column"),
    ],
)
def test_an_edit_that_cannot_be_followed_stops_the_run_and_is_left_as_it_is(root, name, change, message):
    edit(path := root / "maps" / name, change)
    edited = path.read_bytes()
    with pytest.raises(InputError, match=message):
        run(root)
    assert path.read_bytes() == edited


def test_the_page_shows_failures_first_and_names_as_text(root):
    folder = MapFolder(root / "maps")
    qc = folder.table("qc").replace({"scan": {"004": "<b>4"}})
    review.write_page(page := root / "qc.html", qc, {scan: folder.overlay(scan) for scan in qc.scan}, "ICBM152")
    names = re.findall("<h2>(.*)</h2>", page.read_text())
    assert names == ["003", "&lt;b&gt;4", *qc[qc.passed].sort_values("similarity").scan]
    assert page.read_text().count("data:image/jpeg") == 2


def test_workers_end_when_their_parent_is_killed(tmp_path):
    script = f"""
import os, time
from pathlib import Path
from filelock import FileLock
from tbm_helpers.morphometry.registration.workers import each

def work(name):
    with FileLock(Path({str(tmp_path)!r}, name + ".lock")):
        print(name, flush=True)
        time.sleep(90)

list(each(work, {{"a": ("a",), "b": ("b",)}}, jobs=2))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        started = {parent.stdout.readline().strip() for _ in range(2)}
        parent.kill()
    assert started == {"a", "b"}
    for name in started:
        FileLock(tmp_path / f"{name}.lock").acquire(timeout=30)  # only a worker's end frees its lock


def test_a_finished_folder_as_template_gives_the_same_map_whatever_the_axis_order(root):
    nib.load(root / "t1/002.nii.gz").as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(root / "t1/new.nii.gz")
    run(root, "new", out="new", template=root / "maps/reference/template.nii.gz")
    new, old = read_volume(root / "new/new_jacobian.nii.gz"), read_volume(root / "maps/002_jacobian.nii.gz")
    assert np.array_equal(new.affine, old.affine) and np.array_equal(new.dataobj, old.dataobj)


def test_a_given_template_keeps_its_space_and_gets_the_atlas(root):
    icbm, shift = mni_template(4), nib.affines.from_matvec(np.eye(3), [40, 0, -20])
    nib.Nifti1Image(values(icbm.t1) * 900, shift @ icbm.t1.affine).to_filename(root / "own.nii")
    run(root, "001", out="own", template=root / "own.nii")
    given = Template.load(root / "own/reference")
    centres = [
        nib.affines.apply_affine(t.grid.affine, np.argwhere(t.atlas.mask("thalamus")).mean(0)) for t in (given, icbm)
    ]
    assert given.grid.space == "unknown"
    assert centres[0] - centres[1] == pytest.approx([40, 0, -20], abs=2.5)


def test_slabs_get_a_study_template_with_the_controls_shape(tmp_path):
    (tmp_path / "t1").mkdir()
    for seed in range(5):
        simulate_scan("AD", seed, 4).t1.slicer[:, :, 14:30].to_filename(tmp_path / f"t1/p{seed}.nii.gz")
    qc, _ = run(tmp_path)
    template, folder = Template.load(tmp_path / "maps/reference"), MapFolder(tmp_path / "maps")
    assert qc.passed.all() and qc.in_template.sum() == 3 and template.is_slab
    assert inspect_cohort(folder.root, labelled(tmp_path)).scans.in_template.sum() == 3
    # These people all have large ventricles, which a template of them must share.
    ventricles = template.atlas.mask("lateral_ventricle")
    members = [values(read_volume(folder.image(scan)))[ventricles].mean() for scan in qc.index[qc.in_template]]
    assert np.mean(members) == pytest.approx(1, abs=0.1)
    covered = folder.table("volumes").groupby("region").covered.first()
    assert "cerebellum_gray_matter" not in covered and covered.amygdala < 0.9 < covered.thalamus


def labelled(root):
    table = pd.read_csv(root / "maps/participants.tsv", sep="\t").assign(diagnosis="CN")
    table.to_csv(root / "labels.csv", index=False)
    return root / "labels.csv"


@pytest.mark.parametrize(("controls", "expected"), [(190, 40), (72, 40), (20, 12)])
def test_a_study_template_takes_controls_only_and_leaves_some_to_test(controls, expected):
    people = [f"p{n}" for n in range(controls + 30)]
    scans = pd.DataFrame({"scan": people, "participant_id": people, "diagnosis": ["CN"] * controls + ["AD"] * 30})
    members = building.choose_members(scans, 0)
    assert members.diagnosis.tolist() == ["CN"] * expected
    assert members.scan.tolist() == building.choose_members(scans[::-1], 0).scan.tolist()
    assert set(members.scan) != set(building.choose_members(scans, 1).scan)


def test_a_folder_of_other_files_is_left_alone(root):
    before = {path: path.read_bytes() for path in (root / "t1").iterdir()}
    with pytest.raises(InputError, match="already holds"):
        run(root, out="t1")
    assert {path: path.read_bytes() for path in (root / "t1").iterdir()} == before


def test_unlabelled_files_of_one_name_become_different_scans(tmp_path):
    for person in ("anna", "ben"):
        (tmp_path / person).mkdir()
        for name in ("T1w.nii.gz", "T1w_mask.nii.gz"):
            (tmp_path / person / name).touch()
    for paths in ([tmp_path], tmp_path.glob("*/T1w.nii.gz"), [tmp_path / "anna", tmp_path / "ben"]):
        scans = scans_from_paths(paths)
        assert sorted(scans.participant_id) == ["anna", "ben"]
        assert scans.scan.is_unique and scans.diagnosis.isna().all()


def test_a_task_that_raises_or_kills_its_process_stops_no_other():
    def work(number):
        return os._exit(1) if number < 0 else 12 // number

    results = dict(each(work, {"killed": (-1,), "raises": (0,), "a": (3,), "b": (4,)}, jobs=2))
    assert (results["a"], results["b"]) == (4, 3)
    assert isinstance(results["killed"], Failure) and "ZeroDivisionError" in results["raises"].reason


def test_adding_scans_keeps_typed_labels_and_never_replaces_a_namesake(tmp_path):
    for seed, name in enumerate(("anna/T1.nii", "ben/T1.nii", "carl.nii")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        simulate_scan("CN", seed, 4).t1.to_filename(tmp_path / name)

    def add(*names):
        make_maps(scans_from_paths(tmp_path / name for name in names), tmp_path / "maps", mni_template(4), add=True)

    add("anna/T1.nii")
    (tmp_path / "maps/participants.tsv").write_text("participant_id\tdiagnosis\tscan\n007\tAD\tT1\n")
    with pytest.raises(InputError, match="already has a scan called T1"):
        add("ben/T1.nii")
    for names in (["carl.nii"], ["carl.nii", "anna/T1.nii"]):
        add(*names)
        assert "007\tAD" in (tmp_path / "maps/participants.tsv").read_text()
