import pandas as pd
import pytest

from tbm_helpers.errors import InputError
from tbm_helpers.learning.split_audit import audit_split

ROWS = [("a.png", "007", "train"), ("b.png", "007", "test"), ("c.png", "7", "test"), ("d.png", "8", "train")]


def test_a_person_on_both_sides_is_reported_and_007_is_not_7(tmp_path):
    path = tmp_path / "split.csv"
    path.write_text("My split\n\nFile;Subject ID;Split\n" + "\n".join(map(";".join, ROWS)), encoding="utf-8-sig")
    found = audit_split(path)
    assert found.shared_people.to_dict("index") == {"007": {"test": 1, "train": 1}}
    assert "1 of 2 people in test were seen in training" in found.summary


def test_a_sound_split_passes():
    assert not audit_split(pd.DataFrame(ROWS[1:], columns=["x", "y", "z"]), file="x", person="y", partition="z").leaks


@pytest.mark.parametrize(
    "rows",
    [[("a", "OAS1_0061_MR1", "train"), ("b", "oas1_0061_MR2", "Test")], [("a", "1", "train"), ("a", "2", "test")]],
)
def test_a_rescan_or_one_file_under_two_ids_leaks(rows):
    assert audit_split(pd.DataFrame(rows, columns=["file", "person", "partition"])).leaks


def test_a_row_without_a_person_is_refused():
    with pytest.raises(InputError, match="row 4: no person"):
        audit_split(pd.DataFrame([*ROWS, ("e", None, "test")], columns=["file", "person", "partition"]))


def test_a_partition_is_the_same_however_it_is_typed():
    table = pd.DataFrame({"file": ["a", "b", "c"], "person": ["p", "p", "q"], "split": ["Train.", "train", "TEST"]})
    assert not audit_split(table).leaks


def audit_of(training, test, **options):
    rows = [(person, "train") for person in training] + [(person, "test") for person in test]
    return audit_split(pd.DataFrame(rows, columns=["person", "partition"]).reset_index(names="file"), **options)


@pytest.mark.parametrize(
    "ids",
    [
        "P01_bl P01_m12",
        "002_S_0295 002S0295",
        "sub-01 sub01",
        "P01_20190101 p-01_year1",
        "ab12 AB_12",
        "P01_1 P01_2",
        "P01 P01b",
    ],
)
def test_two_spellings_or_visits_of_one_person_leak(ids):
    assert len(audit_of(ids.split()[:1], ids.split()[1:]).shared_people) == 1


def test_ids_in_small_families_leak_unless_they_are_said_to_be_different_people():
    first, second = ([f"P{n}_{visit}" for n in range(4)] for visit in "AB")
    found = audit_of(first, second)
    assert len(found.shared_people) == 4 and "P0_A and P0_B were taken for visits" in found.summary
    assert not audit_of(first, second, person_pattern=".+").leaks


def test_people_of_one_site_are_not_one_person():
    first, second = ([f"site{site}_{n}" for site in (1, 2) for n in part] for part in ((1, 2, 3), (4, 5)))
    assert not audit_of(first, second).leaks
