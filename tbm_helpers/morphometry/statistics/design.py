"""The linear model behind every group comparison: diagnosis, adjusted for what is known of each person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tbm_helpers.data.cohort import GROUPS
from tbm_helpers.errors import InputError

COVARIATES = ("age", "sex", "site")
SPARE_PEOPLE = 2  # beyond one for each term, to estimate the spread from


@dataclass(frozen=True, eq=False)
class Design:
    people: pd.DataFrame  # a row per person, indexed by their first scan's row in `cohort.scans`
    covariates: pd.DataFrame  # numeric and centred, with the same index
    adjusted_for: tuple[str, ...]
    notes: tuple[str, ...]  # each covariate or person left out, and why

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(group for group in GROUPS if group in set(self.people.diagnosis))

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (group, reference) that the cohort allows, the widest contrast first."""
        return [pair for pair in (("AD", "CN"), ("MCI", "CN"), ("AD", "MCI")) if set(pair) <= set(self.groups)]

    def matrix(self, group: str, reference: str) -> np.ndarray:
        """Columns: `group` (whose coefficient is its difference from `reference`), any third group, covariates."""
        if group == reference or not {group, reference} <= set(self.groups):
            raise InputError(f"Cannot compare {group} with {reference}. Choose two of {', '.join(self.groups)}.")
        coded = [group, *(other for other in self.groups if other not in (group, reference))]
        return np.column_stack([*(self.people.diagnosis == name for name in coded), self.covariates]).astype(float)


def _encode(people: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    columns = [
        people[name].astype(float) if name == "age" else pd.get_dummies(people[name], name, drop_first=True)
        for name in names
    ]
    table = pd.concat([people[[]], *columns], axis=1).astype(float)
    return table - table.mean()


def _estimable(people: pd.DataFrame, names: Sequence[str]) -> bool:
    matrix = _encode(people, ["diagnosis", *names]).to_numpy()
    terms = matrix.shape[1]
    return len(people) >= terms + 1 + SPARE_PEOPLE and np.linalg.matrix_rank(matrix) == terms


def _obstacle(people: pd.DataFrame, name: str, earlier: Sequence[str]) -> str | None:
    if people[name].notna().groupby(people.diagnosis).mean().min() <= 0.5:
        return "it is unknown for half of a group or more"
    if people[name].nunique() < 2:
        return "it is the same for everyone"
    if not _estimable(people.dropna(subset=name), [*earlier, name]):
        return "these people are too few or too alike to tell its effect from that of diagnosis"
    return None


def make_design(people: pd.DataFrame, adjust_for: Sequence[str] = ("age", "sex")) -> Design:
    """The model for `cohort.people`. A covariate that cannot be used is left out with a note."""
    if unknown := set(adjust_for) - set(COVARIATES):
        raise InputError(f"Cannot adjust for {sorted(unknown)}. Give a list from {', '.join(COVARIATES)}.")
    people = people.drop_duplicates("participant_id")
    if people.diagnosis.nunique() < 2 or not _estimable(people, []):
        counts = people.diagnosis.value_counts().to_dict()
        raise InputError(f"Cannot compare groups of {counts} people. Give two groups or more, of several people each.")
    used: list[str] = []
    notes = []
    for name in dict.fromkeys(adjust_for):
        if obstacle := _obstacle(people, name, used):
            notes.append(f"Not adjusted for {name}: {obstacle}.")
            continue
        if missing := people[name].isna().sum():
            notes.append(f"Left out for unknown {name}: {missing} of {len(people)} people.")
        people = people.dropna(subset=name)
        used.append(name)
    return Design(people, _encode(people, used), tuple(used), tuple(notes))
