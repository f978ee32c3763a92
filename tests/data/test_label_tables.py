from collections import Counter

import openpyxl
import pytest
from cohort_files import DIAGNOSES, PTIDS, adni_files, adni_name, plain, write_collection, write_rows, write_zip
from hypothesis import given
from hypothesis import strategies as st

from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.rows import read_labels
from tbm_helpers.data.loading import inspect_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

EXPECTED = [("007", "CN", 71.5, "F"), ("7", "MCI", 89.0, "M")]


def summary(path, **parameters):
    rows = read_labels(path, Reading(**parameters)).rows
    return [(row.person, row.diagnosis.group, row.age, row.sex) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tdiagnosis\tage\tsex\n007\tCN\t71.5\tF\n7\tMCI\t89+\tM\n",
        "\ufeffID;CDR;Age;M/F\r\n007;0,0;71,5;F\r\n7;0,5;89;M\r\n",
        "Wave 1, 2020\n\nSubject ID , GROUP,Age (years),Sex,\n 007 , control ,71.5,female,\n,,,,\n7,lmci,89,m,\n",
        'sep=;\nSubject;DX;AGE;Sex\n="007";"CN";"71,5";F\n\'7;MCI;89;M',
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, "utf-8", newline="")
    assert summary(tmp_path / "labels.csv") == EXPECTED


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("people")
    for row in (["Wave 1"], [], ["ID", "CDR", "Age", "M/F"], [7, 0, 71.5, "F"], [7, 0.5, 89, "M"]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "labels.xlsx")
    assert summary(tmp_path / "labels.xlsx") == EXPECTED
    book.copy_worksheet(sheet)
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="-p sheet"):
        summary(tmp_path / "labels.xlsx")
    assert summary(tmp_path / "labels.xlsx", sheet="people") == EXPECTED


def test_any_other_table_is_read_by_naming_its_columns_and_codes(tmp_path):
    path = write_rows(tmp_path / "t.csv", "Proband,Befund,Alter,Geschlecht", [("007", 0, 71.5, "F"), (7, 1, 89, "M")])
    columns = {"id_column": "proband", "diagnosis_column": "Befund", "age_column": "Alter", "sex_column": "Geschlecht"}
    assert summary(path, diagnosis_codes="0=CN, 1=mci", **columns) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,diagnosis\nRené,CN\n".encode("cp1252"), "not UTF-8"),
        ("id,diagnosis\na,CN\n".encode("utf-16"), "not UTF-8"),
        (b"", "empty"),
        (b"id,age,diagnosis\na,71,5,CN\n", "line 2.*decimal comma"),
        (b'id,diagnosis\na,"CN\nb,AD\nc,AD\n', "line 2.*never closed"),
        (b"id,diagnosis,Diagnosis\na,CN,AD\n", "two columns"),
        (b"id,outcome\na,CN\n", "outcome.*-p diagnosis_column"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"labels.csv.*{cause}"):
        summary(tmp_path / "labels.csv")


def adnimerge(ptid, group):
    screening, baseline = {"CN": ("SMC", "CN"), "MCI": ("LMCI", ""), "AD": ("AD", "Dementia")}[group]
    return [(ptid, "m24", "2008-03-20", screening, "Dementia"), (ptid, "bl", "2006-04-02", screening, baseline)]


NUMBERS = {"CN": 1, "MCI": 2, "AD": 3}
ADNI_TABLES = {
    "PTID,VISCODE,EXAMDATE,DX_bl,DX": adnimerge,
    "PTID,VISCODE2,DIAGNOSIS": lambda ptid, group: [(ptid, "m12", 3), (ptid, "sc", ""), (ptid, "bl", NUMBERS[group])],
    "RID,VISCODE,DXCURREN,DXCHANGE": lambda ptid, group: [
        (ptid[-4:], "bl", *{"CN": (1, ""), "MCI": ("", 4), "AD": (-4, 5)}[group]),
        (ptid[-4:], "m06", "", 9),
    ],
}


@pytest.mark.parametrize("header", ADNI_TABLES)
def test_each_adni_table_gives_the_diagnosis_at_the_baseline_scan(tmp_path, header):
    rows = [row for ptid, group in zip(PTIDS, DIAGNOSES, strict=True) for row in ADNI_TABLES[header](ptid, group)]
    later = {adni_name(PTIDS[0], 50, "2008-03-21").replace("Screening", "Follow"): plain(50).to_bytes()}
    download = write_zip(tmp_path / "download.zip", later | adni_files())
    found = inspect_cohort(download, write_rows(tmp_path / "table.csv", header, rows))
    assert not found.problems
    assert (list(found.scans.participant_id), list(found.scans.diagnosis)) == (PTIDS, DIAGNOSES)
    assert found.scans.scan[0] == f"{PTIDS[0]}_I7000"
    assert next(iter(later)) in set(found.excluded.item)


@pytest.mark.parametrize(
    ("dates", "first"),
    [("3/4/2006 3/14/2006", "2006-03-04"), ("3/4/2006 14/3/2006", "2006-04-03"), ("3/4/2006 3/5/2006", "None")],
)
def test_a_date_is_used_only_where_its_column_shows_which_part_is_the_day(tmp_path, dates, first):
    path = write_rows(tmp_path / "t.csv", "PTID,DX,EXAMDATE", [(PTIDS[0], "CN", day) for day in dates.split()])
    labels = read_labels(path, Reading())
    assert str(labels.rows[0].day) == first
    assert bool(labels.warnings) == (first == "None")


def test_a_collection_row_without_a_diagnosis_or_a_scan_is_listed_with_its_reason(tmp_path):
    download = write_zip(tmp_path / "d.zip", adni_files() | {adni_name("999_S_9998", 98): plain(98).to_bytes()})
    extra = [("7098", "999_S_9998", "Patient", "M", 70, "sc", ""), ("I7099", "999_S_9999", "AD", "M", 70, "sc", "")]
    found = inspect_cohort(download, write_collection(tmp_path / "c.csv", extra))
    assert dict(found.excluded.to_numpy()) == {
        "c.csv, line 18 (999_S_9999)": "a row with no scan",
        adni_name("999_S_9998", 98): "'Patient' is not a diagnosis",
    }


def test_the_oasis_tables_give_every_person_and_rating(real_data):
    """The expected counts are those of pandas on the raw columns."""
    first, second = (
        read_labels(real_data / "tables" / f"oasis_{name}.csv", Reading()).rows
        for name in ("cross-sectional", "longitudinal")
    )
    assert len({row.person for row in first}) == 416
    assert Counter(row.diagnosis.group for row in first) == {"CN": 135, "MCI": 70, "AD": 30, None: 201}
    assert (len({row.person for row in second}), len(second)) == (150, 373)
    assert Counter(row.diagnosis.group for row in second if row.visit == "1") == {"CN": 85, "MCI": 52, "AD": 13}


@given(
    labels=st.lists(st.text("017ab", min_size=1, max_size=4), min_size=2, max_size=12, unique=True),
    prefix=st.sampled_from(["sub-", "", "P_"]),
    form=st.sampled_from(["{}.nii", "wj_{}.nii", "{}_ses-1_run-7_jacobian.nii", "{}Jacobian.nii", "x/{}/ses-1/j.nii"]),
)
def test_a_file_is_matched_to_its_own_id_and_no_other(labels, prefix, form):
    own, *others = (names.person_key(prefix + label) for label in labels)
    name = form.format(prefix + labels[0])
    assert names.Finder([own, *others]).find_person(name) == [own]
    assert names.Finder(others).find_person(name) == []


@pytest.mark.parametrize(
    ("name", "person"),
    [
        ("OAS1_0001_MR2_jacobian.nii.gz", "OAS1_0001"),
        ("mwrc1OAS1_0001_MR1_mpr.nii.gz", "OAS1_0001"),
        ("sub-ADNI999S9001_ses-M06_jac.nii", "999_S_9001"),
        ("sub-07/ses-2/anat/sub-07_ses-2_T1w.nii", "sub-07"),
        ("p07_visit2_jacobian.nii", "p07"),
        ("p07_scan2.nii", "p07"),
        ("AD_scan2.nii", "AD_scan2"),
        ("p07/2020.nii", "p07"),
    ],
)
def test_a_visit_or_rescan_is_not_a_new_person(name, person):
    assert names.person_in_name(name) == person


def test_a_date_that_a_spreadsheet_shows_as_a_number_is_still_that_date(tmp_path):
    (tmp_path / "t.csv").write_text("PTID,EXAMDATE,DX\n990_S_9001,39448,CN\n")
    assert str(read_labels(tmp_path / "t.csv", Reading()).rows[0].day) == "2008-01-01"
