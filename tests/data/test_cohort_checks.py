import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from cohort_files import (
    AFFINE,
    BRAIN,
    DIAGNOSES,
    IDS,
    SHAPE,
    adni_files,
    image,
    log_map,
    plain,
    save,
    t1,
    write_collection,
    write_folder,
    write_rows,
    write_zip,
)

from tbm_helpers.data.checks import infer_space
from tbm_helpers.data.demographics import beside_the_paper, demographics
from tbm_helpers.data.files.scales import guess
from tbm_helpers.data.files.survey import survey_file
from tbm_helpers.data.grid import Grid
from tbm_helpers.data.loading import inspect_cohort, load_cohort, read_map
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading
from tbm_helpers.views.plots.cohort import plot_contact_sheet


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "maps")


def add_row(folder, *cells):
    with (folder / "participants.tsv").open("a") as table:
        table.write("\t".join(cells) + "\n")


def test_every_bad_file_is_reported_at_once(folder):
    path = {number: folder / f"sub-{number}_jacobian.nii.gz" for number in range(1, 16)}
    path[1].write_bytes(path[1].read_bytes()[:900])
    save(nib.Nifti1Image(np.zeros((*SHAPE, 1, 3), "f4"), AFFINE), path[2])
    save(plain(3).slicer[1:], path[3])
    save(nib.Nifti1Image(plain(40).dataobj, AFFINE + np.eye(4, k=3)), path[4])
    save(image(log_map(5)), path[5])
    save(t1(6), path[6])
    save(image(np.ones(SHAPE)), path[7])
    shutil.copy(path[8], path[9])
    causes = {1: "truncated", 2: "warp", 3: "11 x 14 x 10", 4: "elsewhere", 5: "others hold", 6: "T1", 7: "blank"}
    found = inspect_cohort(folder)
    assert len(found.problems) == 8
    for number, cause in (causes | {9: "identical to"}).items():
        assert any(problem.startswith(str(path[number])) and cause in problem for problem in found.problems)
    assert all(problem in found.report() for problem in found.problems)
    with pytest.raises(InputError, match="8 problems"):
        found.cohort()


def test_the_summary_counts_people_and_lists_what_was_left_out(folder):
    save(plain(50), folder / "sub-100_jacobian.nii.gz")
    save(plain(51), folder / "sub-1_ses-2_jacobian.nii.gz")
    add_row(folder, "sub-16", "AD")
    summary = json.loads(json.dumps(inspect_cohort(folder).to_json()))
    assert (summary["subjects"], summary["scans"], summary["groups"]) == (15, 15, {"CN": 5, "MCI": 5, "AD": 5})
    assert {entry["item"] for entry in summary["excluded"]} == {
        "sub-100_jacobian.nii.gz",
        "sub-1_ses-2_jacobian.nii.gz",
        "participants.tsv, line 17 (sub-16)",
    }


def test_visits_belong_to_one_person_and_keep_the_baseline_diagnosis(tmp_path):
    rows = [(f"OAS2_{n:04d}", f"OAS2_{n:04d}_MR1", "Demented", 1, [0, 0.5, 1][n // 5]) for n in range(15)]
    rows += [("OAS2_0000", "OAS2_0000_MR3", "Converted", 3, 0.5), ("OAS2_0000", "OAS2_0000_MR2", "Converted", 2, 0)]
    for seed, row in enumerate(rows):
        save(plain(seed), tmp_path / f"{row[1]}.nii")
    write_rows(tmp_path / "oasis.csv", "Subject ID,MRI ID,Group,Visit,CDR", rows[::-1])
    assert list(load_cohort(tmp_path).scans.diagnosis) == DIAGNOSES
    every = load_cohort(tmp_path, reading=Reading(visits="all"))
    assert list(every.scans.scan[every.scans.participant_id == "OAS2_0000"]) == ["OAS2_0000_MR1", "OAS2_0000_MR2"]
    assert len(every.people) == 15
    assert every.excluded.to_numpy().tolist() == [["OAS2_0000_MR3.nii", "the diagnosis has changed since the baseline"]]
    assert "CDR 0.5" in every.notes[0]


def test_a_scan_never_takes_the_diagnosis_of_a_later_visit(folder):
    for session in (1, 2):
        save(plain(50 + session), folder / f"sub-16_ses-{session}_jacobian.nii.gz")
    add_row(folder, "sub-16_ses-2", "AD")
    assert load_cohort(folder).scans.scan.iloc[-1] == "sub-16_ses-2"


def test_a_repeated_row_is_harmless_unless_its_diagnosis_differs(folder):
    add_row(folder, "sub-1", "control")
    assert len(load_cohort(folder).scans) == 15
    add_row(folder, "sub-1", "AD")
    with pytest.raises(InputError, match=r"conflicting diagnoses for sub-1: CN \(line 2\) and AD \(line 18\)"):
        load_cohort(folder)


def test_a_folder_and_a_table_that_disagree_are_refused(tmp_path):
    write_folder(tmp_path, name="{1}/{0}.nii")
    (tmp_path / "CN" / "sub-1.nii").rename(tmp_path / "AD" / "sub-1.nii")
    with pytest.raises(InputError, match=r"sub-1\.nii: conflicting diagnoses"):
        load_cohort(tmp_path)


@pytest.mark.parametrize("code", ["FTD", "2"])
def test_an_unknown_code_stops_the_run_until_it_is_explained(folder, code):
    save(plain(50), folder / "sub-16_jacobian.nii.gz")
    add_row(folder, "sub-16", code)
    with pytest.raises(InputError, match=f"line 17: unknown diagnosis '{code}'"):
        load_cohort(folder)
    assert len(load_cohort(folder, reading=Reading(diagnosis_codes=f"{code}=skip")).scans) == 15


def test_a_group_of_four_is_too_small_and_two_groups_are_enough(folder):
    (folder / "sub-6_jacobian.nii.gz").unlink()
    with pytest.raises(InputError, match="MCI group, with 4, is too small"):
        load_cohort(folder)
    assert load_cohort(folder, reading=Reading(diagnosis_codes="MCI=skip")).groups == ("CN", "AD")


def test_the_remedy_for_a_small_group_works_whatever_the_table_calls_it(tmp_path):
    write_folder(tmp_path, diagnoses=["CN"] * 7 + ["LMCI"] + ["AD"] * 7)
    assert load_cohort(tmp_path, reading=Reading(diagnosis_codes="MCI=skip")).groups == ("CN", "AD")


def test_missing_data_or_labels_are_refused_with_the_remedy(tmp_path, folder):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.zip").write_bytes(write_zip(tmp_path / "whole.zip", adni_files()).read_bytes()[:5000])
    other = write_rows(tmp_path / "other.csv", "id,diagnosis", [("01", "CN")])
    cases = [("empty", None, "no volumes"), ("absent", None, "no such"), ("cut.zip", None, "Download or copy it again")]
    cases += [("whole.zip", None, "--labels"), ("maps", other, "007 is not 7"), ("maps", "absent.csv", "no such file")]
    for data, labels, cause in cases:
        with pytest.raises(InputError, match=cause):
            load_cohort(tmp_path / data, labels)


def test_a_zip_entry_that_points_outside_is_left_out_and_nothing_is_unpacked(tmp_path):
    download = write_zip(tmp_path / "d.zip", adni_files() | {"../ADNI_999_S_9001.nii": plain(50).to_bytes()})
    found = inspect_cohort(download, write_collection(tmp_path / "c.csv"))
    assert found.excluded.to_numpy().tolist() == [["../ADNI_999_S_9001.nii", "its name points outside the zip"]]
    assert {path.name for path in tmp_path.iterdir()} == {"d.zip", "c.csv"}


def test_t1_scans_are_recognised_by_their_values_on_any_grids(tmp_path):
    write_folder(tmp_path, lambda seed: t1(seed).slicer[seed % 2 :], "{}.nii")
    found = inspect_cohort(tmp_path)
    assert (found.kind, found.problems) == ("t1", ())
    for read in (found.cohort, lambda: read_map(tmp_path / "sub-1.nii")):
        with pytest.raises(InputError, match=r"T1 scan.*tbm jacobian"):
            read()


def test_t1_scans_named_as_maps_are_not_taken_for_jacobians_times_1000(tmp_path):
    with pytest.raises(InputError, match="T1 scan"):
        load_cohort(write_folder(tmp_path, t1))


def test_real_scans_and_maps_are_told_apart_without_their_names(real_data):
    kinds = {"oasis-tbm/*.gz": "plain", "oasis-t1/*.gz": "t1", "labelled-t1/*T1w*": "t1", "warps/*jacobian*": "plain"}
    for pattern, kind in kinds.items():
        assert {guess("scan.nii", survey_file(path)) for path in sorted(real_data.glob(pattern))[:12]} == {kind}


def test_adnis_grid_is_known_by_its_size_or_its_names(folder):
    survey = survey_file(folder / "sub-1_jacobian.nii.gz")
    cases = [("a.nii", 220, 1, "adni"), ("a.nii", 220, 2, "unknown"), ("a.nii", 200, 1, "unknown")]
    cases += [("TBM_Jacobian_Maps.nii", 200, 1, "adni"), ("TBM_Jacobian_Maps.nii", 110, 2, "unknown")]
    for name, side, mm, space in cases:
        grid = Grid((side,) * 3, np.diag([mm, mm, mm, 1]))
        assert infer_space(grid, {name: replace(survey, claims_mni=True)}) == space


def test_an_outlying_map_is_kept_reported_and_framed(folder):
    save(image(np.exp(log_map(3) + 0.4 * BRAIN)), folder / "sub-4_jacobian.nii.gz")
    found = inspect_cohort(folder)
    assert found.to_json()["outliers"] == ["sub-4"]
    frames = [patch.get_xy() for axes in plot_contact_sheet(found.cohort()).axes[:3] for patch in axes.patches]
    assert frames == [(3, 0)]


def test_the_contact_sheet_draws_the_left_hemisphere_at_the_side_marked_l(tmp_path):
    left = np.arange(SHAPE[0])[:, None, None] == 2
    write_folder(tmp_path, lambda seed: image(np.exp(np.where(left & BRAIN, 1.5, log_map(seed))), "LPI"))
    axes = plot_contact_sheet(load_cohort(tmp_path)).axes[0]
    marked = np.isclose(axes.images[0].get_array().filled(0)[:, : SHAPE[0]], 1.5).any(axis=0)
    sides = {text.get_text(): text.get_position()[0] for text in axes.texts}
    assert list(np.flatnonzero(marked)) == [2]
    assert sides["L"] < 0.5 < sides["R"]


def test_demographics_count_a_person_once():
    scans = pd.DataFrame(
        {"participant_id": IDS[:1] + IDS[:4], "diagnosis": ["AD"] * 4 + ["CN"], "age": [70, 72, 75, 80, np.nan]}
    ).assign(sex=["M", "M", "F", "F", None])
    table = demographics(scans)
    assert table.iloc[1].tolist() == ["AD", 3, 75, 5, 1, 2]
    shown = beside_the_paper(table, "model2")
    assert shown["age (years)"].tolist() == ["", "75.0 ± 5.0", "74.4 ± 5.5", "73.8 ± 5.4", "75.0 ± 5.0"]
