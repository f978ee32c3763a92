"""A code or a column is decoded only on evidence, and the account says how."""

import nibabel as nib
import pandas as pd
import pytest
from cohort_files import DIAGNOSES, IDS, PTIDS, assert_is_the_cohort, plain, save, write_folder

from tbm_helpers.data.loading import inspect_cohort, load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

NUMBERS = [1 + at // 5 for at in range(15)]


def cohort_with(root, ids=IDS, name="{}_jacobian.nii", **columns):
    write_folder(root, name=name, ids=ids)
    pd.DataFrame(columns).to_csv(root / "participants.tsv", sep="\t", index=False)
    return root


@pytest.mark.parametrize(
    "columns",
    [
        {"subject": PTIDS},
        {"PTID": PTIDS},
        {"PTID": PTIDS, "VISCODE": "bl"},
        {"PTID": PTIDS, "VISCODE": "bl", "AGE": 70, "diagnosis": [1] * 5 + [2] * 5 + [3] * 5},
    ],
)
def test_numbers_beside_adnis_ids_are_not_decoded_unless_the_table_is_dxsum(tmp_path, columns):
    cohort_with(tmp_path, PTIDS, **{"diagnosis": [1] * 5 + [2] * 10} | columns)
    with pytest.raises(InputError, match=r"unknown diagnosis.*diagnosis_codes"):
        load_cohort(tmp_path)
    assert list(load_cohort(tmp_path, reading=Reading(diagnosis_codes="1=AD,2=CN,3=CN")).scans.diagnosis[4:6]) == [
        "AD",
        "CN",
    ]


def test_dxsum_with_its_own_id_column_is_read_by_rid_and_its_mapping_is_printed(tmp_path):
    rids = [ptid[-4:] for ptid in PTIDS]
    cohort_with(tmp_path, PTIDS, Phase="ADNI3", ID=range(15), RID=rids, SITEID=7, VISCODE="bl", DIAGNOSIS=NUMBERS)
    found = inspect_cohort(tmp_path)
    assert (list(found.scans.diagnosis), set(found.scans.site)) == (DIAGNOSES, {"999"})
    assert "DXSUM 1 is CN (5); DXSUM 2 is MCI (5); DXSUM 3 is AD (5)" in found.report()


@pytest.mark.parametrize("name", ["{}_ses-M000_jacobian.nii", "{}_jacobian.nii", "{}_bl.nii"])
def test_the_baseline_diagnosis_decides_where_the_screening_one_differs(tmp_path, name):
    visits, codes = ["sc"] * 15 + ["bl"] * 15, [2] * 15 + NUMBERS
    cohort_with(tmp_path, PTIDS, name, PTID=PTIDS * 2, VISCODE2=visits, DIAGNOSIS=codes)
    assert list(load_cohort(tmp_path).scans.diagnosis) == DIAGNOSES


def test_merged_kinds_of_mci_are_named(tmp_path):
    found = inspect_cohort(write_folder(tmp_path, diagnoses=["CN"] * 5 + ["sMCI"] * 6 + ["pMCI"] * 4))
    assert "pMCI and sMCI are merged into one group" in found.warnings[0]
    assert any("pMCI is MCI (4); sMCI is MCI (6)" in line for line in found.account)


def test_a_site_is_one_site_however_it_is_typed(tmp_path):
    cohort = load_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, site=["Leeds", "LEEDS", "York"] * 5))
    assert set(cohort.scans.site) == {"Leeds", "York"}
    assert "'Leeds' and 'LEEDS' are one site." in cohort.account


@pytest.mark.parametrize(
    "header",
    ["age_at_scan sex_at_birth site_id", "AgeAtMRI Participant_Gender Scanning_Centre", "scan_age SEX SiteName"],
)
def test_a_column_is_known_by_its_main_word(tmp_path, header):
    columns = dict(zip(header.split(), (70, "F", "York"), strict=True))
    found = inspect_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, age_at_onset=60, **columns))
    assert found.scans.loc[0, ["age", "sex", "site"]].tolist() == [70, "F", "York"]
    assert f"{header.split()[0]!r} as the age" in found.report()


def test_a_doubtful_column_is_pointed_out_and_two_rivals_stop_the_run(tmp_path):
    found = inspect_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, age_months=900, stage=2))
    assert found.scans.age.isna().all()
    assert ["-p age_column age_months" in warning for warning in found.warnings] == [True]
    with pytest.raises(InputError, match=r"'age_at_scan' and 'baseline_age'.*-p age_column"):
        load_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, age_at_scan=71, baseline_age=70))


def test_other_numbers_and_categories_are_kept_but_nothing_personal(tmp_path):
    bare = inspect_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES))
    personal = {"Surname": "Quexby", "DOB": 19470923, "remarks": [f"seen {n}" for n in range(15)]}
    more = {"MMSE": ["n/a", *range(14)], "eTIV (ml)": "1400,5", "Hand": ["R", "L", "R"] * 5}
    cohort = load_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, **personal, **more))
    assert cohort.scans.loc[1, "mmse":].to_dict() == {"mmse": 0, "etiv_ml": 1400.5, "hand": "L"}
    assert cohort.scans.mmse.isna().sum() == 1 and cohort.fingerprint == bare.fingerprint


def test_the_account_counts_every_file_and_names_nobody(tmp_path):
    write_folder(tmp_path)
    for seed, name in enumerate(["sub-1_mask.nii", "sub-2_ses-2_jacobian.nii", "sub-99_jacobian.nii"]):
        save(plain(50 + seed), tmp_path / name)
    account = load_cohort(tmp_path).account
    assert account[0].startswith("Image files or series: 18 found, 15 used and 3 left out, as follows: named as")
    assert "'participant_id' as the id, 'diagnosis' as the diagnosis" in account[1]
    assert "sub-" not in " ".join(account)


FRAME = pd.DataFrame({"subject": IDS, "group": DIAGNOSES})
IN_PYTHON = {
    "a DataFrame of paths": lambda paths: (FRAME.assign(path=paths), None),
    "a DataFrame of images": lambda paths: (FRAME.assign(image=[plain(seed) for seed in range(15)]), None),
    "a folder and a DataFrame": lambda paths: (paths[0].parent, FRAME.set_index("subject")[::-1]),
    "paths and a DataFrame": lambda paths: (paths, FRAME[::-1]),
    "paths and diagnoses": lambda paths: (paths, DIAGNOSES),
    "loaded images and a table": lambda paths: ([nib.load(p) for p in paths], paths[0].with_name("participants.tsv")),
    "images and diagnoses": lambda paths: ([plain(seed) for seed in range(15)], pd.Series(DIAGNOSES)),
    "images and a DataFrame": lambda paths: ([plain(seed) for seed in range(15)], FRAME),
}


@pytest.mark.parametrize("form", IN_PYTHON)
def test_a_cohort_can_be_handed_over_in_python(tmp_path, form):
    write_folder(tmp_path)
    assert_is_the_cohort(load_cohort(*IN_PYTHON[form]([tmp_path / f"{person}_jacobian.nii.gz" for person in IDS])))


@pytest.mark.parametrize(("labels", "cause"), [(None, "Images have no ids"), (["CN"], "2 scans and 1 labels")])
def test_images_need_a_label_each(labels, cause):
    with pytest.raises(InputError, match=cause):
        load_cohort([plain(0), plain(1)], labels)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,344.5", "1.344,5", "1 344,5"], [1344.5] * 3),
        (["1,344", "998", "1,512"], [1344, 998, 1512]),
        (["1,344", "0,998", "1"], [1.344, 0.998, 1]),
        (["1344", "not done", "998"], [1344, -1, 998]),
    ],
)
def test_a_covariates_numbers_are_read_as_they_were_meant(tmp_path, cells, numbers):
    found = inspect_cohort(cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, etiv=cells * 5))
    assert list(found.scans.etiv[:3].fillna(-1)) == numbers
    assert ["'not done' is unclear" in warning for warning in found.warnings] == [True] * (-1 in numbers)


def test_a_sites_number_beside_its_name_is_no_rival(tmp_path):
    cohort_with(tmp_path, id=IDS, dx=DIAGNOSES, site_name=["York", "Hull", "Bath"] * 5, site_id=[1, 2, 3] * 5)
    assert set(load_cohort(tmp_path).scans.site) == {"York", "Hull", "Bath"}
