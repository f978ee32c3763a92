"""Which of a person's files count: the best version of the first visit. A tie is a problem, never a guess."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from tbm_helpers.data.files.volumes import content_hash
from tbm_helpers.data.labels import names, visits
from tbm_helpers.data.labels.matching import Findings, Match
from tbm_helpers.data.sources.conventions import adni_number, version_rank
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading


def by_person(matches: Sequence[Match]) -> list[list[Match]]:
    people = defaultdict(list)
    for match in matches:
        people[names.person_key(match.row.person)].append(match)
    return sorted(
        people.values(), key=lambda own: names.natural("_".join(names.key(own[0].row.person)).removeprefix("sub_"))
    )


def conflicts(matches: Sequence[Match], where: str) -> list[str]:
    """A file has one owner and a known diagnosis. A diagnosis may change between visits, but one visit has one."""
    owners = defaultdict(set)
    for match in matches:
        owners[match.source].add(match.row.person)
    problems = [
        f"{source}: {where} gives it to {' and '.join(sorted(ids))}. Keep one of the rows."
        for source, ids in owners.items()
        if len(ids) > 1 and len(set(map(names.person_key, ids))) > 1
    ]
    return problems + [problem for own in by_person(matches) if (problem := _conflict(own, where))]


def _conflict(own: list[Match], where: str) -> str | None:
    first_seen: dict[Any, Match] = {}
    for match, occasion in zip(own, _occasions(own), strict=True):
        for same in (occasion, match.source) if match.row.diagnosis.group else ():
            other = first_seen.setdefault(same, match).row
            if other.diagnosis.group != match.row.diagnosis.group:
                return (
                    f"{where}: conflicting diagnoses for {other.person}: {other.diagnosis.code} ({other.place}) and "
                    f"{match.row.diagnosis.code} ({match.row.place}). Keep one, or say which visit each belongs to. "
                    "If they are two people, give them two ids, or say `-p person_pattern '.+'` to take ids whole."
                )
    return None


def _merged_ids(matches: Sequence[Match], reading: Reading, where: str, findings: Findings) -> None:
    """Say that some ids were read as visits of one person, and stop if the evidence is against that."""
    people = by_person(matches)
    ids = [sorted({match.row.identifier for match in own}) for own in people]
    if sum(map(len, ids)) > len(people):
        findings.decisions.append(
            f"{sum(map(len, ids))} ids name {len(people)} people, since part of an id names a visit."
        )
    for own, written in zip(people, ids, strict=True):
        two_sexes = written[1:] and len({match.row.sex for match in own} - {None}) > 1
        if not reading.person_pattern and (two_sexes or len(written) > max(4, len(people))):
            cause = "their sex differs" if two_sexes else f"there are {len(written)} of them"
            findings.problems.append(
                f"{where}: {written[0]} and {written[1]} read as visits of one person, but {cause}. Say which part of "
                "an id names the person with `person_pattern`; `-p person_pattern '.+'` takes ids whole."
            )
            return


def unknown_codes(matches: Sequence[Match], where: str) -> list[str]:
    rows = [match.row for match in matches if not (match.row.diagnosis.group or match.row.diagnosis.reason)]
    if not rows:
        return []
    counts = Counter(row.diagnosis.code for row in rows)
    return [
        f"{where}, {rows[0].place}: unknown diagnosis {', '.join(f'{c!r} ({n})' for c, n in counts.most_common(10))}. "
        f'Say what each means (CN, MCI, AD or skip), as in `-p diagnosis_codes "{rows[0].diagnosis.code}=skip"`, '
        "or name your own groups, mildest first, as in `-p groups control,patient`, or pick another column with "
        "`-p diagnosis_column`."
    ]


def choose_scans(matches: Sequence[Match], reading: Reading, where: str, findings: Findings) -> list[Match]:
    """Each person's first scan, then (if `visits` is "all") their later scans with the same diagnosis."""
    _merged_ids(matches, reading, where, findings)
    findings.problems += conflicts(matches, where)
    chosen: list[Match] = []
    ties: list[list[Match]] = []
    for own in by_person(matches):
        own, tied = _in_order(best_versions(own, reading, findings))
        kept = _keep(own, reading, findings)
        matters = reading.visits == "baseline" or len({match.row.diagnosis.group for match in tied}) > 1
        if kept and tied and matters and (ties or not _copies(tied)):
            ties.append(tied)
        chosen += kept
    if ties:
        findings.problems.append(_ask_which(ties))
    findings.problems += unknown_codes(chosen, where)
    return chosen


def _occasions(own: list[Match]) -> list[tuple[tuple[Any, ...], Any]]:
    """For each scan, its time on every clock that all of the person's scans have, and what its visit is called."""
    if len(own) == 1:
        return [((), "")]
    named = [visits.visit_in(match.name) for match in own]
    called = [visit or match.row.visit for visit, match in zip(named, own, strict=True)]
    clocks: list[Any] = [
        visits.in_order(named) if all(named) else None,
        [visits.date_in(match.name) for match in own],
        [match.row.day for match in own],
        visits.in_order(called),
        [match.row.age for match in own],
    ]
    usable = [clock for clock in clocks if clock and not any(map(pd.isna, clock))]
    times = [tuple(clock[at] for clock in usable) for at in range(len(own))]
    return [(time, visits.visit_time(visit) or visit.casefold()) for time, visit in zip(times, called, strict=True)]


def best_versions(own: list[Match], reading: Reading, findings: Findings) -> list[Match]:
    """One person's files, less those that another file of the same visit improves on."""

    def best(group: list[Match], rank: Callable[[Match], Any], reason: str) -> list[Match]:
        least = min(map(rank, group))
        findings.excluded += [(match.name, reason) for match in group if rank(match) != least]
        return [match for match in group if rank(match) == least]

    own = list({match.source: match for match in reversed(own)}.values())[::-1]
    if len(own) == 1:
        return own
    preferred = reading.preferred([match.name for match in own])
    own = best(own, lambda match: match.name not in preferred, "another of this person's files is preferred")
    own = best(own, lambda match: not names.role(match.name), "not named as a scan, as another of this person's is")
    if not all(visits.date_in(match.name) for match in own):
        own = best(own, lambda match: match.converted, "DICOM of a person who also has a converted scan")
    versions = defaultdict(list)
    for match, occasion in zip(own, _occasions(own), strict=True):
        versions[occasion].append(match)
    reason = "another version of a scan, of which the best corrected is taken"
    return [
        m for group in versions.values() for m in best(group, lambda m: (m.converted, version_rank(m.name)), reason)
    ]


def _in_order(own: list[Match]) -> tuple[list[Match], list[Match]]:
    """The scans from first to last, and those that tie for the first place."""
    times = {match.name: time for match, (time, _) in zip(own, _occasions(own), strict=True)}
    own = sorted(own, key=lambda match: (times[match.name], names.natural(match.name)))
    first = [match for match in own if times[match.name] == times[own[0].name]]
    if len(first) == 1:
        return own, []
    counts = _counts([match.name for match in first])
    if not counts or counts.count(min(counts)) > 1:
        return own, first
    return [first[at] for at in sorted(range(len(first)), key=counts.__getitem__)] + own[len(first) :], []


def _counts(files: list[str]) -> list[float] | None:
    """What counts these files: a visit's runs or series, or else the one word that differs, as in P01_1 and P01_2."""
    runs = [adni_number("S", name) or "".join(re.findall(r"_run-(\d+)", name)[-1:]) for name in files]
    if all(runs) and len(set(map(visits.visit_in, files))) == 1:
        return list(map(float, runs))
    words = [names.key(f"{name.rpartition('/')[0]}/{names.stem(name)}") for name in files]
    if len(set(map(len, words))) > 1:
        return None
    differing = {column for column in zip(*words, strict=True) if len(set(column)) > 1}
    if len(differing) != 1:
        return None
    column = differing.pop()
    timed = all((time := visits.visit_time(word)) and time[0] in ("", "months", "count") for word in column)
    return visits.in_order(column) if timed else None


def _copies(tied: list[Match]) -> bool:
    try:
        return len({content_hash(match.source) for match in tied}) == 1
    except InputError:
        return False


def _ask_which(ties: list[list[Match]]) -> str:
    first, second, *_ = ties[0]
    own = [word for word in names.key(first.name) if word not in second.name.casefold()]
    avoided = [f"'!{word}'" for word in names.key(second.name) if word not in names.key(first.name)]
    more = f", and {len(ties) - 1} more people have such a choice" * (len(ties) > 1)
    return (
        f"{first.source}: no date, age or name says whether this or {second.name} is the scan to take for "
        f"{first.row.person}{more}. Say what the right files have in their names (or lack, after a !), as in "
        f"`-p prefer {(own or avoided or ['TEXT'])[-1]}`, with commas between several; or give the table a `path` "
        "column, or a row with a date for each visit."
    )


def _keep(own: list[Match], reading: Reading, findings: Findings) -> list[Match]:
    kept: list[Match] = []
    baseline = own[0].row
    for match in own:
        if baseline.age < reading.min_age:
            reason = f"younger than {reading.min_age:g}"
        elif match is own[0]:
            reason = baseline.diagnosis.reason
        elif reading.visits == "baseline" or baseline.diagnosis.reason:
            reason = "another scan of a person whose first scan is taken" if kept else "not the baseline scan"
        elif match.row.diagnosis.group != baseline.diagnosis.group:
            reason = match.row.diagnosis.reason or "the diagnosis has changed since the baseline"
        else:
            reason = ""
        if reason:
            findings.excluded.append((match.name, reason))
        else:
            kept.append(match)
    return kept
