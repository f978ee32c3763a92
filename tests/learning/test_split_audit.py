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
