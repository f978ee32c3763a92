"""One person is never read as several, and no file is parted from its row in silence."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from cohort_files import BRAIN, SHAPE, image, log_map, plain, save, write_folder, write_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tbm_helpers.data.labels import names
from tbm_helpers.data.likeness import fine_detail
from tbm_helpers.data.loading import inspect_cohort, load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

GROUPS = ["CN", "AD"] * 5
KNOWN_SCHEMES = [
    ("P{:02}_bl", "P{:02}_m06", "P{:02}_m12"),
    ("OAS390{:02}_MR_d0090", "OAS390{:02}_MR_d0757", "OAS390{:02}_MR_d1200"),
    ("miriad_9{:02}_AD_M_01_MR_1", "miriad_9{:02}_AD_M_01_MR_2", "miriad_9{:02}_AD_M_02_MR_1"),
    ("P{:02}_year1", "P{:02}_year2", "P{:02}_year10"),
    ("P{:02}_20190101", "P{:02}_20190702", "P{:02}_20200101"),
    ("P{:02}-pre", "P{:02}-post", "P{:02}-post2"),
]


def revisit(person, visit):
    """The person's own pattern, with a change a third of its size."""
    return image(np.exp(log_map(person) + log_map(1000 + 10 * person + visit) / 3))


def write_visits(root, scheme, table=True, make=revisit):
    rows = [(form.format(n), GROUPS[n], make(n, visit)) for n in range(10) for visit, form in enumerate(scheme)]
    for identifier, group, volume in rows:
        save(volume, root / ("" if table else group) / f"{identifier}_jacobian.nii")
    if table:
        write_rows(root / "participants.tsv", "participant_id,diagnosis", [row[:2] for row in reversed(rows)])
    return root


@pytest.mark.parametrize("table", [True, False])
@pytest.mark.parametrize("scheme", KNOWN_SCHEMES, ids=lambda scheme: scheme[1])
def test_ten_people_with_three_visits_are_ten_people_at_their_first_visit(tmp_path, scheme, table):
    write_visits(tmp_path, scheme, table)
    assert list(load_cohort(tmp_path).scans.scan) == [scheme[0].format(n) for n in range(10)]
    every = load_cohort(tmp_path, reading=Reading(visits="all"))
    assert (len(every.people), len(every.scans)) == (10, 30)
    assert "30 ids name 10 people, since part of an id names a visit." in every.account


@pytest.mark.parametrize("table", [True, False])
def test_ids_that_end_in_a_bare_count_stop_the_run_until_the_pattern_is_given(tmp_path, table):
    write_visits(tmp_path, ("P{:02}_1", "P{:02}_2", "P{:02}_3"), table, lambda n, visit: plain(3 * n + visit))
    with pytest.raises(InputError, match=r"P00_1 and P00_2 and P00_3 look like visits.*person_pattern 'P\\d\+'"):
        load_cohort(tmp_path)
    assert list(load_cohort(tmp_path, reading=Reading(person_pattern=r"P\d+")).scans.scan)[:2] == ["P00_1", "P01_1"]
    assert len(load_cohort(tmp_path, reading=Reading(person_pattern=".+")).people) == 30


@pytest.mark.parametrize("form", ["site{site}_{n:02}", "{group}_m{n:02}", "S{site}-{n:03}", "M{n:02}/v"])
def test_ids_that_share_a_site_or_a_group_stay_different_people(tmp_path, form):
    ids = [form.format(site=n % 2, group=GROUPS[n], n=n) for n in range(10)]
    write_folder(tmp_path / "study1", ids=ids, diagnoses=GROUPS)
    table = write_rows(tmp_path / "t.csv", "id,dx", zip([i.removesuffix("/v") for i in ids], GROUPS, strict=True))
    assert len(load_cohort(tmp_path, table).people) == 10


def test_visits_under_names_that_show_nothing_are_caught_by_their_anatomy(tmp_path):
    found = inspect_cohort(write_visits(tmp_path, ("elm{}", "{}oak", "x{}yew")))
    (problem,) = found.problems
    assert "same anatomy" in problem and "0oak and elm0 and x0yew;" in problem and "and 5 more" in problem


def test_twins_go_on_once_they_are_declared_and_the_results_say_so(tmp_path):
    write_folder(tmp_path, lambda seed: revisit(0, seed) if seed in (0, 7) else plain(seed))
    for twins in ("", "sub-1+sub-2,sub-8+sub-9"):
        with pytest.raises(InputError, match=r"-p twins sub-1\+sub-8"):
            load_cohort(tmp_path, reading=Reading(twins=twins))
    cohort = load_cohort(tmp_path, reading=Reading(twins="sub-8 + sub-1"))
    assert len(cohort.people) == 15 and "declared twins" in cohort.notes[0]


@pytest.mark.parametrize(("folder", "people"), [("oasis-tbm", 170), ("oasis-coronal", 198)])
def test_different_real_people_raise_no_alarm_and_a_disguised_one_does(real_data, tmp_path, folder, people):
    memo = {}
    found = inspect_cohort(real_data / folder, memo=memo)
    assert (found.problems, len(found.people)) == ((), people)
    first = nib.load(found.scans.path[0])
    values = first.get_fdata()
    noisy = np.where(values == values[0, 0, 0], values, values * np.random.default_rng(0).normal(1, 0.03, values.shape))
    copy = save(nib.Nifti1Image(noisy.astype("f4"), first.affine, first.header), tmp_path / "stranger.nii")
    scans = pd.concat([found.scans, found.scans[:1].assign(participant_id="stranger", scan="stranger", path=str(copy))])
    (problem,) = inspect_cohort(scans, memo=memo).problems
    assert "OAS1_0001 and stranger" in problem


def test_fine_detail_is_what_a_gaussian_of_16_mm_takes_away():
    values, voxel_mm = log_map(0), np.array([2.0, 3, 4])
    smooth, weights = (ndimage.gaussian_filter(v, 16 / 2.355 / voxel_mm, truncate=3) for v in (values, 1.0 * BRAIN))
    assert values.shape == SHAPE
    np.testing.assert_allclose(
        fine_detail(values[BRAIN], BRAIN, voxel_mm), (values - smooth / weights)[BRAIN], atol=1e-4
    )


def test_ids_that_a_spreadsheet_stripped_of_their_zeros_still_find_their_files(tmp_path):
    numbers = range(95, 105)
    write_folder(tmp_path, ids=[f"{n:03}" for n in numbers], diagnoses=GROUPS)
    cohort = load_cohort(tmp_path, write_rows(tmp_path / "t.csv", "id,dx", zip(numbers, GROUPS, strict=True)))
    assert (list(cohort.scans.scan), list(cohort.scans.diagnosis)) == ([f"{n:03}" for n in numbers], GROUPS)
    assert any(line.startswith("5 files were matched to their rows without leading zeros") for line in cohort.account)


def test_a_file_007_is_not_given_to_a_person_7_who_has_a_file(tmp_path):
    write_folder(tmp_path, ids=range(1, 11), diagnoses=GROUPS)
    save(plain(50), tmp_path / "007_jacobian.nii.gz")
    assert load_cohort(tmp_path).excluded.to_numpy().tolist() == [["007_jacobian.nii.gz", "no row in the label table"]]


@pytest.mark.parametrize(
    "name", ["jac_rc1{}_Template.nii", "wj_{}.nii", "swj_r{}.nii", "mwp1{}.nii", "s8mwc1{}_T1w.nii"]
)
@pytest.mark.parametrize("form", ["P{:03}", "{:03}", "sub-{:02}"])
def test_spms_prefixes_do_not_hide_an_id(tmp_path, name, form):
    ids = [form.format(n) for n in range(10)]
    assert list(inspect_cohort(write_folder(tmp_path, plain, name, ids, GROUPS)).scans.participant_id) == ids


def test_many_lone_files_beside_many_lone_rows_stop_the_run(tmp_path):
    write_folder(tmp_path)
    for n in range(4):
        save(plain(50 + n), tmp_path / f"scan{n}x_jacobian.nii")
    assert not inspect_cohort(tmp_path).problems
    with (tmp_path / "participants.tsv").open("a") as table:
        table.writelines(f"x{n}\tAD\n" for n in range(4))
    with pytest.raises(InputError, match=r"4 people in it have no file \(x0.*4 files have no row \(scan0x"):
        load_cohort(tmp_path)


@given(
    number=st.integers(1, 999), visit=st.sampled_from(["", "_bl", "-M06", " Month 12", "_ses-x", "_2031-02-14", "_fu1"])
)
def test_no_spelling_of_an_id_or_its_visit_makes_a_new_person(number, visit):
    spellings = [form.format(number) + visit for form in ("ab{:03}", "AB_{:03}", "Ab-{:03}", "sub-ab{:03}")]
    assert {names.person_key(names.person_of(text)) for text in spellings} == {("ab", f"{number:03}")}


def test_an_id_that_looks_like_a_date_is_not_the_day_of_the_scan(tmp_path):
    ids = [str(20010101 + n) for n in range(10)]
    write_folder(tmp_path, ids=ids, diagnoses=GROUPS)
    write_rows(tmp_path / "participants.tsv", "id,dx,date", zip(ids, GROUPS, ["2031-02-14"] * 10, strict=True))
    assert list(load_cohort(tmp_path).scans.participant_id) == ids


def test_many_people_whose_visits_match_no_row_stop_the_run(tmp_path):
    ids = [f"P{n}" for n in range(14)]
    write_folder(tmp_path, name="{}_ses-2.nii", ids=ids, diagnoses=["CN", "AD"] * 7)
    rows = [(person, 2 if n < 10 else 1, "CN" if n % 2 else "AD") for n, person in enumerate(ids)]
    with pytest.raises(InputError, match="4 people in it have no file"):
        load_cohort(tmp_path, write_rows(tmp_path / "t.csv", "id,visit,dx", rows))


@pytest.mark.parametrize(
    ("form", "sexes", "cause"), [("study1_D{:02}", "FF", "10 of them"), ("F{1}_M{0}", "MF", "sex differs")]
)
def test_ids_that_only_look_like_visits_are_not_merged_against_the_evidence(tmp_path, form, sexes, cause):
    ids = [form.format(n, n // 2) for n in range(10)]
    write_folder(tmp_path, ids=ids, diagnoses=GROUPS)
    write_rows(tmp_path / "participants.tsv", "id,dx,sex", zip(ids, GROUPS, sexes * 5, strict=True))
    with pytest.raises(InputError, match=cause):
        load_cohort(tmp_path)
    assert len(load_cohort(tmp_path, reading=Reading(person_pattern=".+")).people) == 10
