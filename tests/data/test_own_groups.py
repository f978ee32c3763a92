"""Groups keep the names and the order that the user gives them."""

import numpy as np
import pandas as pd
import pytest
from cohort_files import IDS, write_folder

from tbm_helpers.data.loading import inspect_cohort, load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.learning.export import export_slices
from tbm_helpers.learning.linear.baselines import linear
from tbm_helpers.learning.slices import SliceSet, make_slices, plan_slices
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.morphometry.registration.building import choose_members
from tbm_helpers.reading import Reading
from tbm_helpers.settings import Settings
from tbm_helpers.views.scores import pairs, per_class


def thirds(*codes):
    return np.repeat(codes, 5).tolist()


@pytest.mark.parametrize(
    ("codes", "parameters", "expected"),
    [
        (["Patient", "CONTROL", "control"], {"groups": "control,patient"}, ["patient", "control", "control"]),
        (["pMCI", "CN", "sMCI"], {"groups": ["sMCI", "pMCI"]}, ["pMCI", "sMCI"]),
        (["A+", "A-", "B"], {"groups": "B, A+"}, ["A+", "B"]),
        (["1", "2", "3"], {"groups": "well,ill", "diagnosis_codes": "1=ill,2=Well,3=ill"}, ["ill", "well", "ill"]),
        (["Dementia", "LMCI", "healthy"], {"groups": "CN,AD"}, ["AD", "CN"]),
    ],
)
def test_the_named_groups_are_taken_in_their_order_and_others_left_out(tmp_path, codes, parameters, expected):
    reading = Reading(**parameters)
    cohort = load_cohort(write_folder(tmp_path, diagnoses=thirds(*codes)), reading=reading)
    assert (list(cohort.scans.diagnosis), list(cohort.groups)) == (thirds(*expected), reading.group_names)
    assert list(cohort.excluded.reason.str.endswith("none of the groups")) == [True] * (15 - len(cohort.scans))


@pytest.mark.parametrize("groups", ["0,0.5,1", "CDR 0,CDR 0.5,CDR 1"])
def test_ratings_can_be_the_groups_beside_a_column_of_words(tmp_path, groups):
    table = pd.DataFrame({"id": IDS, "diagnosis": "CN", "cdr": thirds("1.0", "0,5", "0")})
    cohort = load_cohort(write_folder(tmp_path), table, Reading(groups=groups))
    assert list(cohort.scans.diagnosis) == thirds(*groups.split(",")[::-1]) and not cohort.notes


def test_folders_can_carry_the_groups_names(tmp_path):
    write_folder(tmp_path, name="{1}/{0}.nii", diagnoses=thirds("ill", "well", "well"))
    (tmp_path / "participants.tsv").unlink()
    assert inspect_cohort(tmp_path, reading=Reading(groups="well,ill")).to_json()["groups"] == {"well": 10, "ill": 5}
    with pytest.raises(InputError, match="nobody is in the group il\\."):
        load_cohort(tmp_path, reading=Reading(groups="well,il"))


@pytest.mark.parametrize("groups", ["one", "a,A", "a,../b", "a,=b", "a,b_vs_c", "a,,b", "a,$b$", ",".join("abcdefgh")])
def test_names_that_could_not_stay_text_are_refused(groups):
    with pytest.raises(InputError, match="groups"):
        Settings(data="maps", groups=groups)


def test_the_order_reaches_the_targets_the_scores_the_template_and_the_exported_folders(tmp_path):
    names = ["z 0", "0.5", "A+"]
    folder = write_folder(tmp_path / "maps", diagnoses=thirds(*names))
    cohort = load_cohort(folder, reading=Reading(groups=names))
    make_slices(cohort, "medial").save(tmp_path)
    assert list(SliceSet.load(tmp_path).targets[::15]) == [0, 1, 2]
    results = score(linear(np.repeat(np.eye(3), 5, axis=0), cohort.scans, make_splits(cohort.scans), "m"), 100)
    assert list(pairs(results).pair) == ["0.5 vs z 0", "A+ vs z 0", "A+ vs 0.5"]
    assert list(per_class(results, "subject").group) == names
    assert results.set_index("metric").value["recall_A+"] == 1
    assert set(choose_members(cohort.scans, 0).diagnosis) == {"z 0"}
    export_slices(cohort, plan_slices(cohort, "medial"), tmp_path / "png")
    assert {path.parent.name for path in tmp_path.glob("png/*/*.png")} == set(names)
    assert load_cohort(folder, reading=Reading(groups=names[::-1])).fingerprint != cohort.fingerprint
