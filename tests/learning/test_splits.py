from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from notebook_cells import run_cells
from sklearn.model_selection import GroupKFold

from tbm_helpers.errors import InputError
from tbm_helpers.learning.linear.baselines import largest_class
from tbm_helpers.learning.slices import SliceSet, paper_rows
from tbm_helpers.learning.splits import make_splits


def people(cn=54, mci=88, ad=28, seed=0):
    rng, n = np.random.default_rng(seed), cn + mci + ad
    table = pd.DataFrame({"participant_id": [f"p{i}" for i in range(n)], "in_template": False})
    table["diagnosis"] = ["CN"] * cn + ["MCI"] * mci + ["AD"] * ad
    return table.assign(age=rng.normal(75, 7, n), sex=rng.choice(["M", "F"], n), site=rng.choice(list("abcdefg"), n))


def sliced(table, each=12):
    return table.loc[table.index.repeat(each)].reset_index(drop=True)


def who(table, rows):
    return set(table.participant_id.iloc[rows])


@given(st.tuples(*[st.integers(5, 30)] * 3), st.sampled_from([1, 2, 5]), st.integers(0, 1000))
def test_no_person_is_on_two_sides_of_a_subject_split(sizes, folds, seed):
    table = people(*sizes)
    table = sliced(table, np.random.default_rng(seed).integers(1, 4, len(table)))
    splits = make_splits(table, "subject", folds=folds, seed=seed)
    for split in splits:
        parts = (split.train, split.validation, split.test)
        assert sum(len(who(table, part)) for part in parts) == sum(sizes)
        assert sorted(np.concatenate(parts)) == list(range(len(table)))
        assert all(table.diagnosis.iloc[part].nunique() == 3 for part in parts)
    if folds > 1:
        assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(table)))


def test_a_slice_split_of_the_papers_cohort_has_its_counts_and_leaks():
    table = sliced(people())
    (split,) = make_splits(table, "slice")
    assert (len(split.train) + len(split.validation), len(split.test)) == (1632, 408)
    assert split.leaked(table).mean() > 0.99


def test_slices_and_scans_in_any_order_get_the_same_folds():
    scans = people()
    table = sliced(scans).sample(frac=1, random_state=1)
    for whole, cut in zip(make_splits(scans, folds=5), make_splits(table, folds=5), strict=True):
        assert who(scans, whole.test) == who(table, cut.test)
        assert who(scans, whole.validation) == who(table, cut.validation)


def test_folds_are_balanced_for_diagnosis_sex_and_age():
    table = people()
    for seed in range(5):
        folds = [table.iloc[split.test] for split in make_splits(table, folds=5, seed=seed)]
        assert np.ptp([(fold.diagnosis == "AD").sum() for fold in folds]) <= 1
        assert np.ptp([(fold.sex == "M").sum() for fold in folds]) <= 3
        assert np.std([fold.age.mean() for fold in folds]) < 0.8  # chance alone gives 7 / sqrt(34) = 1.2


@pytest.mark.parametrize("unit", ["subject", "slice"])
def test_people_in_the_template_are_never_tested(unit):
    table = sliced(people().assign(in_template=np.arange(170) < 40))
    assert not any(table.in_template.iloc[split.test].any() for split in make_splits(table, unit, folds=5))


def test_strangers_are_in_no_part_of_the_slice_split():
    table = sliced(people())
    (by_subject,) = make_splits(table)
    model2 = SimpleNamespace(splits=lambda unit: [by_subject])
    rest = run_cells("08", "familiar", axial=SliceSet(None, table, None), model2=model2)["familiar"]
    assert not who(table, by_subject.test) & who(table, np.r_[rest.train, rest.validation, rest.test])
    assert rest.leaked(table).mean() > 0.99


def test_shuffling_moves_diagnoses_between_people_not_between_slices():
    table = sliced(people())
    shuffled = run_cells("08", "shuffle", axial=SliceSet(None, table, None), replace=replace)["shuffled"].table
    assert (shuffled.groupby("participant_id").diagnosis.nunique() == 1).all()
    assert shuffled.diagnosis.value_counts().equals(table.diagnosis.value_counts())
    assert (shuffled.diagnosis == table.diagnosis).mean() < 0.55


def test_a_left_out_site_is_in_neither_training_nor_validation():
    table = people()
    site_splits = run_cells("08", "sites", GroupKFold=GroupKFold)["site_splits"]
    splits = site_splits(table)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(170))
    for split in splits:
        assert not set(table.site[split.test]) & set(table.site[np.r_[split.train, split.validation]])
    assert site_splits(table.assign(site=None)) == []


def test_a_group_with_fewer_people_than_folds_is_refused():
    with pytest.raises(InputError, match="Group AD is too small"):
        make_splits(people(ad=6), folds=10)


def test_paper_sizes_give_the_counts_of_table_2():
    table = sliced(people(190, 330, 156))
    kept = table.iloc[paper_rows(table, "axial", seed=0)]
    assert (kept.diagnosis.value_counts() / 12).to_dict() == {"MCI": 88, "CN": 54, "AD": 28}


def test_the_largest_class_is_the_largest_among_people_who_can_be_tested():
    table = people(cn=72, mci=60, ad=28)
    table = table.assign(scan=table.participant_id, in_template=table.index < 40)
    answers = largest_class(table, make_splits(table))
    assert (answers.p_MCI > answers.p_CN).all()
