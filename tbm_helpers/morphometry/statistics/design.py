"""The linear model behind every comparison: one column of the label table, adjusted for others."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from tbm_helpers.data.cohort import groups_in
from tbm_helpers.errors import InputError

USUAL_COVARIATES = ("age", "sex", "site")
NOT_VARIABLES = ("scan", "participant_id", "path")
SPARE_PEOPLE = 2  # beyond one for each term, to estimate the spread from
MOST_LEVELS = 6  # of a predictor, since every pair of them is compared


@dataclass(frozen=True, eq=False)
class Design:
    people: pd.DataFrame  # a row per person who is used, indexed by their first scan's row in `cohort.scans`
    predictor: str
    adjusted_for: tuple[str, ...]
    notes: tuple[str, ...]  # each covariate or person left out, and why

    @property
    def groups(self) -> tuple[str, ...]:
        """The predictor's levels; none if it is a number."""
        values = self.people[self.predictor]
        if self.predictor == "diagnosis":
            return tuple(groups_in(self.people))
        return () if is_numeric_dtype(values) else tuple(sorted(set(values)))

    @property
    def pairs(self) -> list[tuple[str, str | None]]:
        """Each (group, reference), the widest contrast first. A number's slope is (its name, None)."""
        places = sorted(combinations(range(len(self.groups)), 2), key=lambda pair: pair[0] - pair[1])
        return [(self.groups[worse], self.groups[milder]) for milder, worse in places] or [(self.predictor, None)]

    @property
    def formula(self) -> str:
        """Such as `map ~ diagnosis (3 levels) + age + sex (2 levels)`."""
        columns = [self.people[name] for name in (self.predictor, *self.adjusted_for)]
        terms = (f"{each.name}{'' if is_numeric_dtype(each) else f' ({each.nunique()} levels)'}" for each in columns)
        return f"map ~ {' + '.join(terms)}"

    def matrix(self, group: str, reference: str | None) -> np.ndarray:
        """The tested column, then any other groups, the covariates and the intercept."""
        if (group, reference) not in self.pairs and (reference, group) not in self.pairs:
            raise InputError(f"Cannot compare {group} with {reference}. Choose from {self.pairs}.")
        values = self.people[self.predictor]
        coded = [group, *(other for other in self.groups if other not in (group, reference))]
        tested = [values == name for name in coded] if self.groups else [values]
        return np.column_stack([*tested, _encode(self.people, self.adjusted_for), np.ones(len(values))]).astype(float)


def _encode(people: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Standardised columns: a number as it is, and anything else as indicators."""
    columns = [
        people[name] if is_numeric_dtype(people[name]) else pd.get_dummies(people[name].astype(str), drop_first=True)
        for name in names
    ]
    table = pd.concat([people[[]], *columns], axis=1).to_numpy(float)
    return (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-12)


def _estimable(people: pd.DataFrame, names: Sequence[str]) -> bool:
    matrix = _encode(people, names)
    terms = matrix.shape[1]
    return len(people) >= terms + 1 + SPARE_PEOPLE and np.linalg.matrix_rank(matrix, rtol=1e-6) == terms


def _obstacle(people: pd.DataFrame, name: str, earlier: Sequence[str]) -> str | None:
    """Why this column can't join a model that has the `earlier` ones, of which the first is tested."""
    by_group = earlier and not is_numeric_dtype(people[earlier[0]])
    known = people[name].notna()
    if (known.groupby(people[earlier[0]], observed=True).mean().min() if by_group else known.mean()) <= 0.5:
        return f"it is unknown for half of {'a group' if by_group else 'the people'} or more"
    people = people[known]
    if people[name].nunique() < 2:
        return "it is the same for everyone"
    if len(people) <= _encode(people, [*earlier, name]).shape[1] + SPARE_PEOPLE:
        return "there are too few people to estimate its effect"
    if not _estimable(people, [*earlier, name]):
        alike = [other for other in earlier if not _estimable(people, [other, name])] or earlier
        return f"it can't be told apart from {' and '.join(alike)}, so what is found may be due to either"
    return None


def _column(people: pd.DataFrame, written: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", written.casefold()))
    columns = [column for column in people if column not in NOT_VARIABLES]
    if name not in columns:
        hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, columns, n=1))
        raise InputError(f"The label table has no column {written!r}.{hint} It has {', '.join(columns)}.")
    return name


def make_design(people: pd.DataFrame, covariates: str | Sequence[str] = "auto", predictor: str = "diagnosis") -> Design:
    """The model for `cohort.people`. Anyone with a missing value is left out, and `Design.notes` counts them.

    `covariates` names columns, as a list or separated by commas; one that can't be used raises `InputError`. `auto`
    takes age, sex and site as far as they can be used, and `none` takes no covariate.
    """
    people, predictor = people.drop_duplicates("participant_id"), _column(people, predictor)
    if automatic := covariates == "auto":
        wanted = [name for name in USUAL_COVARIATES if name != predictor and name in people]
    else:
        written = covariates.split(",") if isinstance(covariates, str) else covariates
        wanted = [_column(people, name) for name in written if name.strip() and covariates != "none"]
    if predictor in wanted:
        raise InputError(f"{predictor} is what is tested, so it can't be adjusted for. Take it out of `-p covariates`.")
    if (
        predictor != "diagnosis"
        and not is_numeric_dtype(people[predictor])
        and people[predictor].nunique() > MOST_LEVELS
    ):
        raise InputError(f"{predictor} holds text with more than {MOST_LEVELS} values. Test a number, or fewer groups.")
    used: list[str] = []
    notes = []
    for name in dict.fromkeys([predictor, *wanted]):
        obstacle = _obstacle(people, name, used)
        if obstacle and not used:
            raise InputError(f"Cannot test {name}: {obstacle}. Give more people, or choose another `-p predictor`.")
        if obstacle and not automatic:
            raise InputError(f"Cannot adjust for {name}: {obstacle}. Take it out of `-p covariates`.")
        if obstacle:
            notes.append(f"The model was not adjusted for {name}, because {obstacle}.")
            continue
        if missing := people[name].isna().sum():
            notes.append(f"An unknown {name} excluded {missing} of {len(people)} people.")
        people = people.dropna(subset=name)
        used.append(name)
    return Design(people, predictor, tuple(used[1:]), tuple(notes))
