"""Which row of the label table describes which file."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.layouts import Layout, choose_volumes
from tbm_helpers.data.labels import names, visits
from tbm_helpers.data.labels.diagnoses import Diagnosis, diagnose
from tbm_helpers.data.labels.rows import Labels, Row, read_sessions
from tbm_helpers.data.labels.visit_rows import rows_of_visit
from tbm_helpers.data.sources.conventions import SPM_PREFIX, study_id
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

NO_ROW = "no row in the label table"
NO_VISIT = "the label table has no row for this visit"
NO_VISITS = "the label table has no row for any of this person's scans"
# Lone files beside lone rows are a sign of ids that are written in two ways, once there are this many of each.
_FEW, _MANY, _MANY_SHARE = 3, 20, 0.1


@dataclass(frozen=True)
class Match:
    name: str  # below the cohort's folder
    source: str
    row: Row
    converted: bool = False  # from DICOM


@dataclass
class Findings:
    """What has been noticed so far. A problem stops a run; a warning does not. Decisions and notes name nobody."""

    excluded: list[tuple[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    decisions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def diagnosis_folders(files: Iterable[str], reading: Reading) -> dict[str, tuple[Diagnosis, str]]:
    """Where files are sorted into folders by diagnosis: each one's diagnosis, and its name below that folder."""
    parts = {name: name.split("/") for name in files}
    for depth in range(max(map(len, parts.values()), default=0) - 1):
        deep = {name: part for name, part in parts.items() if len(part) > depth + 1}
        meanings = {folder: diagnose(folder, "", reading) for folder in {part[depth] for part in deep.values()}}
        if len(meanings) > 1 and any(meaning.group for meaning in meanings.values()):
            return {name: (meanings[part[depth]], "/".join(part[depth + 1 :])) for name, part in deep.items()}
    return {}


def match_names(layout: Layout, files: dict[str, str], diagnosis: Diagnosis, reading: Reading) -> list[Match]:
    """Without a table, a person is known by DICOM's PatientID, or else by what `files` gives for each name."""
    patients, days = set(layout.patients.values()), set(map(names.stem, layout.patients))
    # An anonymiser may give everyone the same PatientID. One person has a number, and a day for each visit.
    one_person = not diagnosis.code and len(days) == len(layout.patients) and re.search("[1-9]", "".join(patients))
    told_apart = len(patients) > 1 or one_person
    matches = []
    for name, telling in files.items():
        identifier = (told_apart and layout.patients.get(name)) or names.id_in_name(telling)
        person = names.person_of(identifier, reading.person_pattern)
        row = Row(f"folder {diagnosis.code}", identifier, person, diagnosis, visit=names.visit_of(identifier, person))
        matches.append(Match(name, layout.volumes[name], row, name in layout.patients))
    return matches


def match_folders(layout: Layout, volumes: Iterable[str], reading: Reading, findings: Findings) -> list[Match]:
    """Labels from one folder per diagnosis."""
    folders, matches = diagnosis_folders(volumes, reading), []
    findings.excluded += [(name, "not in the folder of a diagnosis") for name in volumes if name not in folders]
    for diagnosis in dict.fromkeys(diagnosis for diagnosis, _ in folders.values()):
        members = {name: below for name, (found, below) in folders.items() if found == diagnosis}
        matches += match_names(layout, dict(zip(members, _unshared(members.values()), strict=True)), diagnosis, reading)
    return matches


def _unshared(files: Iterable[str]) -> list[str]:
    """Names without the folders that they all lie in, such as AD/maps, which are neither a person nor a visit."""
    shared = posixpath.commonpath([posixpath.dirname(name) for name in files] or [""])
    return [name.removeprefix(shared).lstrip("/") for name in files]


def match_table(layout: Layout, labels: Labels, reading: Reading, findings: Findings) -> list[Match]:
    if any(row.path for row in labels.rows):
        matches = _by_path(layout, labels, findings)
    else:
        volumes, companions = choose_volumes(layout.volumes)
        findings.excluded += companions
        matches = _with_sessions(_by_name(layout, volumes, labels, findings), layout)
        _require_most_matched(matches, volumes, labels, findings)
    used, scanned = {match.row.place for match in matches}, {match.row.person for match in matches}
    for row in labels.rows:
        if row.place not in used:
            reason = (
                "a row for another visit or image of this person" if row.person in scanned else "a row with no scan"
            )
            item = f"{Path(labels.source).name}, {row.place} ({row.identifier})"
            findings.excluded.append((item, reason if row.identifier else "a row with no id"))
    folders = diagnosis_folders((match.name for match in matches), reading)
    for match in matches:
        folder, _ = folders.get(match.name, (Diagnosis(""), ""))
        if folder.group and match.row.diagnosis.group not in (folder.group, None) and not reading.diagnosis_column:
            findings.problems.append(
                f"{match.source}: conflicting diagnoses: it lies in the folder {folder.code}, but {labels.source}, "
                f"{match.row.place} says {match.row.diagnosis.code}. Move the file or correct the row."
            )
    if labels.by_rid:
        return [replace(m, row=replace(m.row, person=study_id(m.name) or m.row.person)) for m in matches]
    return matches


def _require_most_matched(matches: list[Match], volumes: dict[str, str], labels: Labels, findings: Findings) -> None:
    remedy = (
        "Write the ids as the files do (007 is not 7), or name the table's columns with `-p id_column NAME` and "
        "`-p visit_column NAME`, or give it a `path` column."
    )
    if volumes and not matches and not findings.problems:
        rows = ", ".join(repr(f"{row.identifier} {row.visit}".strip()) for row in labels.rows[:3]) or "it has none"
        raise InputError(
            f"{labels.source}: no row ({rows}) has the id and visit of a file ({next(iter(volumes))}). "
            f"Check that the table is this cohort's. {remedy}"
        )
    scanned = {match.row.person for match in matches}
    files = [name for name, reason in findings.excluded if reason in (NO_ROW, NO_VISITS)]
    owners = {
        study_id(name) or (visits.without_visit(posixpath.dirname(name)), names.person_in_name(names.stem(name)))
        for name in files
    }
    lone = {row.person: row for row in labels.rows if row.identifier and row.person not in scanned}
    if min(len(owners), len(lone)) >= max(_FEW, min(_MANY, _MANY_SHARE * len(scanned))):
        findings.problems.append(
            f"{labels.source}: {len(lone)} people in it have no file ({', '.join(list(lone)[:3])}), and {len(files)} "
            f"files have no row ({', '.join(files[:3])}), so their ids or visits may be written in two ways. {remedy} "
            "If they really are other people, remove those rows."
        )


def _by_path(layout: Layout, labels: Labels, findings: Findings) -> list[Match]:
    """A relative path starts at the table's folder, or else at the data's."""
    known = {os.path.normpath(source): name for name, source in layout.volumes.items()}
    known_pairs = {os.path.splitext(source)[0]: name for source, name in known.items()}
    matches = []
    for row in labels.rows:
        if not row.path or not row.identifier:
            continue
        path = os.path.expanduser(row.path.replace("\\", "/"))
        starts = (Path(labels.source).absolute().parent, layout.root)
        tried = [os.path.normpath(os.path.join(start, path)) for start in starts]
        if "/" not in path and not any(map(archives.exists, tried)):
            tried = [source for source in known if source.endswith(os.sep + path)]
            tried *= len(tried) == 1
        if found := next(filter(archives.exists, tried), None):
            matches.append(Match(known.get(found) or known_pairs.get(os.path.splitext(found)[0], path), found, row))
        else:
            findings.problems.append(
                f"{labels.source}, {row.place}: {row.path} does not exist, or names more than one file. "
                "Correct the path or remove the row."
            )
    named = {match.name for match in matches}
    findings.excluded += [(name, NO_ROW) for name in layout.volumes if name not in named]
    return matches


def _grouped(rows: Iterable[Row], text: Callable[[Row], str]) -> dict[names.Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if row.identifier and text(row):
            groups[names.person_key(text(row))].append(row)
    return dict(groups)


def _by_name(layout: Layout, volumes: dict[str, str], labels: Labels, findings: Findings) -> list[Match]:
    people, scans = _grouped(labels.rows, lambda row: row.person), _grouped(labels.rows, lambda row: row.scan)
    owners, scan_finder, matches = _owners(layout, volumes, people, labels.by_rid, findings), names.Finder(scans), []
    other_visits = {}
    for (name, source), telling in zip(volumes.items(), _unshared(volumes), strict=True):
        # A scan called "2" is a count within the person, so the person comes first.
        named = [row for key in scan_finder.find(name) for row in scans[key]]
        named = [row for row in named if not owners[name] or names.person_key(row.person) in owners[name]]
        found = sorted({names.person_key(row.person) for row in named}) or owners[name]
        if len(found) > 1:
            ids = " and ".join(people[key][0].identifier for key in found)
            findings.problems.append(
                f"{source}: its name or header holds the ids {ids}. Rename it, or give the table a `path` column."
            )
        elif not found:
            findings.excluded.append((name, NO_ROW))
        elif chosen := named or rows_of_visit(name, telling, people[found[0]]):
            matches += [Match(name, source, row, name in layout.patients) for row in _distinct(chosen)]
        else:
            other_visits[name] = found[0]
    scanned = {names.person_key(match.row.person) for match in matches}
    findings.excluded += [(name, NO_VISIT if key in scanned else NO_VISITS) for name, key in other_visits.items()]
    return matches


def _owners(
    layout: Layout, volumes: Iterable[str], people: Iterable[names.Key], by_rid: bool, findings: Findings
) -> dict[str, list[names.Key]]:
    """The ids that each file's name holds. A file with none is tried in other spellings, for people with no file."""
    finder = names.Finder(people)

    def find(name: str) -> list[names.Key]:
        if by_rid and (ptid := study_id(name)):
            return finder.find(ptid.rpartition("_")[2].lstrip("0"))
        return finder.find_person(name)

    # A spreadsheet takes the zeros from every id or from none.
    stripped = not any(re.match(r"0\d", key[0]) for key in people if key)
    spellings: dict[str, Callable[[str], list[str]]] = {
        "by DICOM's PatientID": lambda name: [layout.patients.get(name, "")],
        "without SPM's prefix": _without_prefix,
        "without leading zeros, which no id in the table has": lambda name: [
            re.sub(r"(?<![^\W_])0+(?=\d)", "", text) for text in (name, *_without_prefix(name)) if stripped
        ],
    }
    owners = {name: find(name) for name in volumes}
    for how, respell in spellings.items():
        taken = {key for found in owners.values() for key in found}
        lone = (name for name, found in owners.items() if not found)
        second = {name: sorted({key for text in respell(name) for key in find(text)} - taken) for name in lone}
        if count := sum(map(bool, second.values())):
            findings.decisions.append(f"{count} files were matched to their rows {how}.")
        owners |= second
    if len(set(layout.patients.values())) > 1:
        # Where the header names someone else than the folder does, both ids come out, which stops the run.
        owners |= {
            name: sorted({*owners[name], *find(layout.patients[name])}) for name in owners.keys() & layout.patients
        }
    return owners


def _without_prefix(name: str) -> list[str]:
    base = re.sub(r"^s?w?(j|jac)_", "", names.stem(name))
    return [base[end:] for end in range(1, min(len(base), 10)) if SPM_PREFIX.fullmatch(base[:end])]


def _with_sessions(matches: list[Match], layout: Layout) -> list[Match]:
    """BIDS keeps the date and the age of each session in a table beside it."""
    sessions = {place: facts for source in layout.sessions for place, facts in read_sessions(source).items()}
    if not sessions:
        return matches
    places = [tuple(re.findall(r"^(sub-[^_]+)_(ses-[^_]+)", names.stem(match.name))) for match in matches]
    facts = [sessions.get(place[0], {}) if place else {} for place in places]
    return [replace(match, row=replace(match.row, **own)) for match, own in zip(matches, facts, strict=True)]


def _distinct(rows: list[Row]) -> list[Row]:
    """One row for each diagnosis among rows that describe one scan. Two is a conflict."""
    diagnosed = [row for row in rows if not row.diagnosis.reason] or rows[:1]
    return list({row.diagnosis.group or row.diagnosis.code: row for row in reversed(diagnosed)}.values())[::-1]
