"""The table of the scans that count, with one id for each person."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from tbm_helpers.data.labels import names, visits
from tbm_helpers.data.labels.matching import Match
from tbm_helpers.data.sources.conventions import adni_number, adni_site

SCAN_COLUMNS = ["scan", "participant_id", "diagnosis", "age", "sex", "site", "in_template", "path"]


def hidden_visits(scans: pd.DataFrame, where: str) -> list[str]:
    """A problem if ids come in small families, and the members of a family agree in diagnosis and sex."""
    people = scans.drop_duplicates("participant_id").set_index("participant_id")
    families = names.families(people.index)
    traits = dict(zip(people.index, zip(people.diagnosis, people.sex.fillna(""), strict=True), strict=True))
    agreeing = [ids for ids in families.values() if len({traits[person] for person in ids}) == 1]
    if len(agreeing) < max(3, 0.7 * len(families)):
        return []
    return [
        f"{where}: {' and '.join(agreeing[0])} look like visits of one person, as do {len(agreeing) - 1} more sets of "
        f"ids with one diagnosis each. If they are, say `-p person_pattern '{names.pattern_for(families)}'`. "
        "If every id is a different person, say `-p person_pattern '.+'`."
    ]


def scan_table(matches: Sequence[Match], groups: Sequence[str] = ()) -> pd.DataFrame:
    """`Cohort.scans`. A person has one spelling of their id, and helped make the template if any of their scans did."""
    spelling: dict[names.Key, str] = {}
    in_template = {names.person_key(match.row.person) for match in matches if match.row.in_template}
    records = []
    for scan, match in zip(_scan_ids(matches), matches, strict=True):
        row, key = match.row, names.person_key(match.row.person)
        person = spelling.setdefault(key, row.person)
        site = row.site or adni_site(person)
        records.append((scan, person, row.diagnosis.group, row.age, row.sex, site, key in in_template, match.source))
    scans = pd.DataFrame(records, columns=SCAN_COLUMNS).astype({"age": float, "in_template": bool})
    if groups:
        # The order of the user's own groups then travels with every table that is made from this one.
        scans["diagnosis"] = pd.Categorical(scans.diagnosis, groups, ordered=True)
    return scans.join(_other_columns(matches, len(spelling)))


def _other_columns(matches: Sequence[Match], people: int) -> pd.DataFrame:
    """Numbers and categories, but no free text. Visits and dates are kept where they order a person's scans."""
    others = pd.DataFrame([match.row.others for match in matches], index=range(len(matches)))
    words = others.select_dtypes(exclude="number")
    others = others.drop(columns=[name for name in words if words[name].nunique() > max(2, people // 2)])
    if len(matches) > people:
        days = [visits.date_in(match.name) or match.row.day for match in matches]
        others["visit"] = [visits.visit_in(match.name) or match.row.visit or None for match in matches]
        others["date"] = [day and day.isoformat() for day in days]
    return others.dropna(axis="columns", how="all")


def _scan_ids(matches: Sequence[Match]) -> list[str]:
    """Unique, safe as file names, and unchanged when `<scan>_jacobian.nii.gz` is read back."""
    wanted = []
    for match in matches:
        name = f"{match.row.person}_" * match.converted + names.stem(match.name).removesuffix("_jacobian")
        if image := adni_number("I", match.name):
            name = f"{match.row.person}_I{image}"
        wanted.append(re.sub(r"[^\w.\-]+", "_", name).lstrip(".-")[:150] or "scan")
    repeated = Counter(name.casefold() for name in wanted)
    ids: dict[str, str] = {}
    for name, match in zip(wanted, matches, strict=True):
        if repeated[name.casefold()] > 1:
            name = re.sub(r"[^\w\-]+", "_", match.row.person).lstrip("-")[:50] + "_" + name
        while name.casefold() in ids:
            name += "_again"
        ids[name.casefold()] = name
    return list(ids.values())
