"""From labelled files to people: which of each person's scans count, and the table of those that do."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any

import pandas as pd

from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.matching import Findings, Match

SCAN_COLUMNS = ["scan", "participant_id", "diagnosis", "age", "sex", "site", "in_template", "path"]


def choose_scans(matches: Sequence[Match], visits: str, where: str, findings: Findings) -> list[Match]:
    """Each person's baseline scan, then (if `visits` is "all") their later scans with the same diagnosis."""
    people, owners = defaultdict(list), defaultdict(set)
    for match in matches:
        people[names.person_key(match.row.person)].append(match)
        owners[match.source].add(match.row.person)
    findings.problems += [
        f"{source}: {where} gives it to {' and '.join(sorted(ids))}. Keep one of the rows."
        for source, ids in owners.items()
        if len(set(map(names.person_key, ids))) > 1
    ]
    chosen = []
    for key in sorted(people, key=lambda key: names.natural("_".join(key))):
        own = _in_order(people[key])
        if conflict := _conflict(own, where):
            findings.problems.append(conflict)
        chosen += _keep(own, visits, findings)
    unknown = Counter(match.row.diagnosis.code for match in chosen if not match.row.diagnosis.group)
    if unknown:
        example = next(match.row for match in chosen if not match.row.diagnosis.group)
        listed = ", ".join(f"{code!r} ({count})" for code, count in unknown.most_common(10))
        findings.problems.append(
            f"{where}, {example.place}: unknown diagnosis {listed}. Say what each means (CN, MCI, AD or skip), as in "
            f'`-p diagnosis_codes "{example.diagnosis.code}=skip"`, or pick another column with `-p diagnosis_column`.'
        )
    return chosen


def _when(match: Match) -> tuple[date | None, float | None]:
    visit = names.visit_in_name(match.name) or match.row.visit
    return names.date_in_name(match.name) or match.row.day, names.visit_order(visit)


def _in_order(own: list[Match]) -> list[Match]:
    dated = all(_when(match)[0] for match in own)

    def order(match: Match) -> tuple[Any, ...]:
        day, visit = _when(match)
        # A file that is named as a scan goes before a stray image of the same person.
        return names.role(match.name) is None, day if dated else 0, visit or 0, names.natural(match.name)

    return sorted(own, key=order)


def _conflict(own: list[Match], where: str) -> str | None:
    """A diagnosis may change between visits, but one visit has one."""
    first_seen: dict[Any, Match] = {}
    for match in (match for match in own if match.row.diagnosis.group):
        for occasion in (_when(match), match.source):
            other = first_seen.setdefault(occasion, match).row
            if other.diagnosis.group != match.row.diagnosis.group:
                return (
                    f"{where}: conflicting diagnoses for {other.person}: {other.diagnosis.code} ({other.place}) and "
                    f"{match.row.diagnosis.code} ({match.row.place}). Keep one, or say which visit each belongs to; "
                    "if they are two people, give them two ids."
                )
    return None


def _keep(own: list[Match], visits: str, findings: Findings) -> list[Match]:
    kept: list[Match] = []
    baseline, seen = own[0], set()
    for match in own:
        if match.source in seen:
            continue
        seen.add(match.source)
        if match is baseline:
            reason = match.row.diagnosis.reason
        elif visits == "baseline" or baseline.row.diagnosis.reason:
            reason = "another scan of a person whose first scan is taken" if kept else "not the baseline scan"
        elif match.row.diagnosis.group != baseline.row.diagnosis.group:
            reason = match.row.diagnosis.reason or "the diagnosis has changed since the baseline"
        else:
            reason = ""
        if reason:
            findings.excluded.append((match.name, reason))
        else:
            kept.append(match)
    return kept


def scan_table(matches: Sequence[Match]) -> pd.DataFrame:
    """`Cohort.scans`. A person has one spelling of their id, and helped make the template if any of their scans did."""
    spelling: dict[names.Key, str] = {}
    in_template = {names.person_key(match.row.person) for match in matches if match.row.in_template}
    records = []
    for scan, match in zip(_scan_ids(matches), matches, strict=True):
        row, key = match.row, names.person_key(match.row.person)
        person = spelling.setdefault(key, row.person)
        site = row.site or (person[:3] if re.fullmatch(r"\d{3}_S_\d+", person) else None)
        records.append((scan, person, row.diagnosis.group, row.age, row.sex, site, key in in_template, match.source))
    return pd.DataFrame(records, columns=SCAN_COLUMNS).astype({"age": float, "in_template": bool})


def _scan_ids(matches: Sequence[Match]) -> list[str]:
    """Unique, safe as file names, and unchanged when `<scan>_jacobian.nii.gz` is read back."""
    wanted = []
    for match in matches:
        image = names.image_in_name(match.name)
        name = f"{match.row.person}_I{image}" if image else re.sub(r"_jacobian$", "", names.stem(match.name))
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
