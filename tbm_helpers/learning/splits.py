"""Dividing rows into training, validation and test: by person, which is sound, or by slice, which leaks."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.settings import Splitting

Unit = Literal["subject", "slice"]
PARTITIONS = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers of a table. Rows in none of the three parts are not used."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    unit: Unit
    seed: int
    fold: int = 0
    rows: int | None = None  # in the table that it was made for

    def __post_init__(self) -> None:
        for name in PARTITIONS:
            object.__setattr__(self, name, np.asarray(getattr(self, name), int))

    def check(self, table: pd.DataFrame) -> None:
        """Refuse a split that is not of this table, such as one made before the slices were changed."""
        rows = np.concatenate([self.train, self.validation, self.test])
        if self.rows not in (None, len(table)) or rows.max() >= len(table) or len(set(rows)) < len(rows):
            raise InputError("This split doesn't divide these rows. Make it again from the slices that are given.")
        if self.unit == "subject" and (self.label(table).groupby("participant_id").partition.nunique() > 1).any():
            raise InputError("This split is called one by subject, but has a person in two parts. Make it again.")

    def label(self, table: pd.DataFrame) -> pd.DataFrame:
        """The used rows of `table`, with a `partition` column."""
        return pd.concat(table.iloc[getattr(self, name)].assign(partition=name) for name in PARTITIONS).sort_index()

    def onto(self, table: pd.DataFrame, other: pd.DataFrame) -> "Split":
        """The same people in each part, as rows of another table: of whole scans, say, in place of slices."""
        people = (table.participant_id.iloc[getattr(self, name)] for name in PARTITIONS)
        train, validation, test = (np.flatnonzero(other.participant_id.isin(part)) for part in people)
        return Split(train, validation, test, self.unit, self.seed, self.fold, len(other))

    def leaked(self, table: pd.DataFrame) -> np.ndarray:
        """For each test row, whether its person was seen in training."""
        people = table.participant_id
        return people.iloc[self.test].isin(people.iloc[self.train]).to_numpy()


def make_splits(rows: SliceSet | pd.DataFrame, unit: Unit = "subject", **parameters: Any) -> list[Split]:
    """One split, or `folds` splits by subject that test each person once. By slice there is one, as in the paper.

    Each part has every group in its share. By subject, the parts are also balanced for sex and age, and depend only on
    the people and the seed: slices and whole scans of one cohort get the same folds. People who went into the template
    are never tested. `parameters` are those of `Splitting`: `seed`, `folds` and the two fractions.
    """
    plan = Splitting(**parameters)
    table = rows.table if isinstance(rows, SliceSet) else rows
    if unit not in ("subject", "slice"):
        raise InputError(f"There is no split by {unit!r}. Use 'subject' or 'slice'.")
    rng = np.random.default_rng(plan.seed)
    keys = table.participant_id if unit == "subject" else pd.Series(range(len(table)))
    units = _lined_up(table, keys, unit, rng)
    testable = units[~units.in_template]
    folds = plan.folds if unit == "subject" else 1
    _require_enough(units, testable, folds)
    tests = _deal(testable, folds, rng) if folds > 1 else [_draw(testable, plan.test_fraction, rng)]
    splits = []
    for fold, test in enumerate(tests):
        rest = units.drop(test)
        validation = _draw(rest, plan.validation_fraction, rng)
        parts = [np.flatnonzero(keys.isin(part)) for part in (rest.index.drop(validation), validation, test)]
        splits.append(Split(parts[0], parts[1], parts[2], unit, plan.seed, fold, len(table)))
    return splits


def _lined_up(table: pd.DataFrame, keys: pd.Series, unit: Unit, rng: np.random.Generator) -> pd.DataFrame:
    """A row per unit, indexed by its key, with alike people next to each other."""
    units = table.reindex(columns=["diagnosis", "sex", "age", "in_template"]).set_axis(pd.Index(keys.to_numpy()))
    units["diagnosis"] = units.diagnosis.astype(str)
    units["in_template"] = units.in_template.eq(True).groupby(level=0).transform("any")
    units = units[~units.index.duplicated()].sort_index()
    order = ["diagnosis", "sex", "age"] if unit == "subject" else ["diagnosis"]
    return units.iloc[rng.permutation(len(units))].sort_values(order, kind="stable")


def _require_enough(units: pd.DataFrame, testable: pd.DataFrame, folds: int) -> None:
    for group, count in units.diagnosis.value_counts().items():
        free = int((testable.diagnosis == group).sum())
        if count < 4 or free < folds:
            raise InputError(
                f"Group {group} is too small to split: it has {count}, of which {free} may be tested, for {folds} "
                "fold(s). Add people to it, or use fewer folds."
            )


def _draw(units: pd.DataFrame, fraction: float, rng: np.random.Generator) -> list[Any]:
    """`fraction` of each group: one unit at random from each run of neighbours."""
    return [
        group.index[rng.choice(run)]
        for _, group in units.groupby("diagnosis")
        for run in np.array_split(np.arange(len(group)), max(1, round(fraction * len(group))))
    ]


def _deal(units: pd.DataFrame, folds: int, rng: np.random.Generator) -> list[list[Any]]:
    """Deal each run of `folds` neighbours to the folds in a random order; a group's remainder goes to the smallest."""
    dealt: list[list[Any]] = [[] for _ in range(folds)]
    for _, group in units.groupby("diagnosis"):
        for start in range(0, len(group), folds):
            smallest_first = sorted(rng.permutation(folds), key=lambda fold: len(dealt[fold]))
            for fold, key in zip(smallest_first, rng.permutation(group.index[start : start + folds]), strict=False):
                dealt[fold].append(key)
    return dealt


def inner_folds(table: pd.DataFrame, folds: int, seed: int) -> list[np.ndarray]:
    """The rows of each fold by person, for choosing among models inside a training set."""
    rng = np.random.default_rng(seed)
    dealt = _deal(_lined_up(table, table.participant_id, "subject", rng), folds, rng)
    return [np.flatnonzero(table.participant_id.isin(people)) for people in dealt if people]
