"""Checking anyone's split for people who are on both sides."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tbm_helpers.data.labels.names import families, key, pattern_for, person_key, person_of
from tbm_helpers.data.labels.tables import plain_name, read_table
from tbm_helpers.errors import InputError

COLUMNS = {
    "file": ("file", "filename", "filepath", "path", "image", "slice"),
    "person": ("participantid", "person", "personid", "subject", "subjectid", "ptid", "patient", "patientid", "id"),
    "partition": ("partition", "split", "set", "subset", "fold"),
}
TRAINING = ("train", "training")


@dataclass(frozen=True, eq=False)
class SplitAudit:
    shared_people: pd.DataFrame  # a row per person in several partitions, with their number of files in each
    shared_files: tuple[str, ...]  # files listed in several partitions
    partitions: pd.DataFrame  # per partition: files, people, and how many of those people are elsewhere too
    summary: str

    @property
    def leaks(self) -> bool:
        return bool(len(self.shared_people) or self.shared_files)


def audit_split(table: pd.DataFrame | str | Path, person_pattern: str | None = None, **columns: str) -> SplitAudit:
    """Report who is in more than one partition of a table (a DataFrame, CSV, TSV or xlsx) with a row per file.

    Columns are found by their usual names, or named with `file=`, `person=` and `partition=`. Partitions may be called
    anything. Ids that differ only in case, separators or visit (`P01_bl`, `p-01_m12`) are one person. So are ids that
    come in small families (`P01_1`, `P01_2`), unless `person_pattern` says which part of an id names the person.
    """
    rows = _read(table, columns)
    people = {name: person_of(name, person_pattern) for name in rows.person.unique()}
    related = {} if person_pattern else families(dict.fromkeys(people.values()))
    head = {member: head for head, members in related.items() for member in members}
    keys = rows.person.map({name: " ".join(person_key(head.get(who, who))) or name for name, who in people.items()})
    rows = rows.assign(person=rows.groupby(keys).person.transform("first"))
    files = pd.crosstab(rows.person, rows.partition)
    shared = files[(files > 0).sum(axis=1) > 1]
    places = rows.groupby("file").partition.nunique()
    repeated = tuple(places.index[places > 1])
    partitions = pd.DataFrame({"files": files.sum(), "people": (files > 0).sum(), "also_elsewhere": (shared > 0).sum()})
    sentences = [f"{len(shared)} of {len(files)} people are in more than one partition."]
    trained = files[[name for name in files if name in TRAINING]]
    for name in files.columns.difference(trained.columns) if trained.shape[1] else ():
        seen = ((files[name] > 0) & trained.any(axis=1)).sum()
        sentences.append(f"{seen} of {partitions.people[name]} people in {name} were seen in training.")
    if related:
        sentences.append(
            f"Ids such as {' and '.join(next(iter(related.values())))} were taken for visits of one person, as with "
            f"person_pattern=r'{pattern_for(related)}'. If every id is a different person, pass person_pattern='.+'."
        )
    if repeated:
        sentences.append(f"{len(repeated)} files are listed in more than one partition.")
    return SplitAudit(shared, repeated, partitions, " ".join(sentences))


def _read(table: pd.DataFrame | str | Path, named: dict[str, str]) -> pd.DataFrame:
    if unknown := set(named) - set(COLUMNS):
        raise InputError(f"audit_split has no argument {sorted(unknown)}. Name columns with {list(COLUMNS)}.")
    wanted = COLUMNS | {role: (plain_name(name),) for role, name in named.items()}
    known = {name for names in wanted.values() for name in names}
    read = read_table(table, lambda row: sum(plain_name(cell) in known for cell in row))
    header = [plain_name(name) for name in read.header]
    rows = {}
    for role, names in wanted.items():
        found = [n for n, name in enumerate(header) if name in names]
        if len(found) != 1:
            cause = "several columns could be" if found else "no column is"
            raise InputError(f"{read.source}: {cause} the {role}, among {read.header}. Name it with {role}=.")
        rows[role] = read.column(found[0])
        if "" in rows[role]:
            line = read.lines[rows[role].index("")][0]
            raise InputError(f"{read.source}, row {line}: no {role}. Fill it in or remove the row.")
    rows["partition"] = [" ".join(key(name)) or name for name in rows["partition"]]
    if len(set(rows["partition"])) < 2:
        raise InputError(f"{read.source}: fewer than two partitions. List the training and test files together.")
    return pd.DataFrame(rows)
