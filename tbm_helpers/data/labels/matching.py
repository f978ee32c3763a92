"""Which row of the label table describes which file."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.layouts import Layout, choose_volumes
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.diagnoses import Diagnosis, diagnose
from tbm_helpers.data.labels.rows import Labels, Row
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading, parse_codes

# Visits are six months apart at the least, and a diagnosis from further away is another visit's.
SAME_VISIT_DAYS = 180


@dataclass(frozen=True)
class Match:
    name: str  # below the cohort's folder
    source: str
    row: Row


@dataclass
class Findings:
    """What has been noticed so far. A problem stops a run; a warning does not."""

    excluded: list[tuple[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def diagnosis_folders(files: Iterable[str], reading: Reading) -> dict[str, tuple[Diagnosis, str]]:
    """Where files are sorted into folders by diagnosis: each one's diagnosis, and its name below that folder."""
    parts, own = {name: name.split("/") for name in files}, parse_codes(reading.diagnosis_codes)
    for depth in range(max(map(len, parts.values()), default=0) - 1):
        deep = {name: part for name, part in parts.items() if len(part) > depth + 1}
        meanings = {folder: diagnose(folder, own=own) for folder in {part[depth] for part in deep.values()}}
        if len(meanings) > 1 and any(meaning.group for meaning in meanings.values()):
            return {name: (meanings[part[depth]], "/".join(part[depth + 1 :])) for name, part in deep.items()}
    return {}


def match_folders(volumes: dict[str, str], reading: Reading, findings: Findings) -> list[Match]:
    """Labels from one folder per diagnosis."""
    folders, matches = diagnosis_folders(volumes, reading), []
    findings.excluded += [(name, "not in the folder of a diagnosis") for name in volumes if name not in folders]
    for diagnosis in dict.fromkeys(diagnosis for diagnosis, _ in folders.values()):
        members = {name: below for name, (found, below) in folders.items() if found == diagnosis}
        # A folder that holds the whole group, such as AD/maps, is not a person.
        shared = posixpath.commonpath([posixpath.dirname(below) for below in members.values()])
        for name, below in members.items():
            person = names.person_in_name(below.removeprefix(shared).lstrip("/"))
            matches.append(Match(name, volumes[name], Row(f"folder {diagnosis.code}", person, person, diagnosis)))
    return matches


def match_table(layout: Layout, labels: Labels, reading: Reading, findings: Findings) -> list[Match]:
    if any(row.path for row in labels.rows):
        matches = _by_path(layout, labels, findings)
    else:
        volumes, companions = choose_volumes(layout.volumes)
        findings.excluded += companions
        matches = _by_name(volumes, labels, findings)
        if volumes and not matches and not findings.problems:
            rows = ", ".join(repr(f"{row.identifier} {row.visit}".strip()) for row in labels.rows[:3]) or "it has none"
            raise InputError(
                f"{labels.source}: no row ({rows}) has the id and visit of a file ({next(iter(volumes))}). "
                "Ids are text, so 007 is not 7. Check that the table is this cohort's, or name its columns with "
                "`-p id_column NAME` and `-p visit_column NAME`."
            )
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
                f"{match.row.place} says {match.row.diagnosis.code}. Move the file or mend the row."
            )
    if labels.by_rid:
        return [replace(m, row=replace(m.row, person=names.study_id(m.name) or m.row.person)) for m in matches]
    return matches


def _by_path(layout: Layout, labels: Labels, findings: Findings) -> list[Match]:
    """A relative path starts at the table's folder, or else at the data's."""
    known = {os.path.normpath(source): name for name, source in layout.volumes.items()}
    matches = []
    for row in labels.rows:
        if not row.path or not row.identifier:
            continue
        path = os.path.expanduser(row.path.replace("\\", "/"))
        tried = [os.path.normpath(os.path.join(start, path)) for start in (Path(labels.source).parent, layout.root)]
        tried += [source for source in known if "/" not in path and source.endswith(os.sep + path)]
        found = [source for source in dict.fromkeys(tried) if archives.exists(source)]
        if len(found) == 1 or (found and found[0] in tried[:2]):
            matches.append(Match(known.get(found[0], path), found[0], row))
        else:
            cause = "names more than one file" if found else "does not exist"
            findings.problems.append(
                f"{labels.source}, {row.place}: {row.path} {cause}. Mend the path or remove the row."
            )
    named = {os.path.splitext(match.source)[0] for match in matches}
    findings.excluded += [
        (name, "no row in the label table")
        for source, name in known.items()
        if os.path.splitext(source)[0] not in named
    ]
    return matches


def _grouped(pairs: Iterable[tuple[names.Key, Row]]) -> dict[names.Key, list[Row]]:
    groups = defaultdict(list)
    for key, row in pairs:
        groups[key].append(row)
    return dict(groups)


def _by_name(volumes: dict[str, str], labels: Labels, findings: Findings) -> list[Match]:
    rows = [row for row in labels.rows if row.identifier]
    keys = {person: names.person_key(person) for person in {row.person for row in rows}}
    people = _grouped((keys[row.person], row) for row in rows)
    scans = _grouped((names.key(row.scan), row) for row in rows if row.scan)
    person_finder, scan_finder = names.Finder(people), names.Finder(scans)
    matches = []
    for name, source in volumes.items():
        found: list[names.Key]
        if labels.by_rid and (ptid := names.study_id(name)):
            found = [key for key in [(ptid.rpartition("_")[2].lstrip("0"),)] if key in people]
        else:
            found = person_finder.find_person(name)
        # A scan called "2" is a count within the person, so the person comes first.
        named = [row for key in scan_finder.find(name) for row in scans[key] if not found or keys[row.person] in found]
        found = sorted({keys[row.person] for row in named}) or found
        if len(found) > 1:
            ids = " and ".join(people[key][0].identifier for key in found)
            findings.problems.append(f"{source}: its name holds the ids {ids}. Give the table a `path` column.")
        elif not found:
            findings.excluded.append((name, "no row in the label table"))
        elif chosen := named or _rows_of_visit(name, people[found[0]]):
            matches += [Match(name, source, row) for row in _distinct(chosen)]
        else:
            findings.excluded.append((name, "the label table has no row for this visit"))
    return matches


def _rows_of_visit(name: str, rows: list[Row]) -> list[Row]:
    """Those of a person's rows that describe this file: by image id, by date, by visit, or else the baseline."""
    image, day, visit = names.image_in_name(name), names.date_in_name(name), names.visit_in_name(name)
    if image and (same := [row for row in rows if row.image == image]):
        return same
    if day and (gaps := [(abs((row.day - day).days), row) for row in rows if row.day]):
        near = [(gap, row) for gap, row in gaps if gap <= SAME_VISIT_DAYS]
        # A screening row often has no diagnosis, and the baseline row a few weeks later has.
        near = [(gap, row) for gap, row in near if row.diagnosis.code and gap <= SAME_VISIT_DAYS / 2] or near
        return [row for gap, row in near if gap == min(gap for gap, _ in near)]
    ordered = [(order, row) for row in rows if (order := names.visit_order(row.visit)) is not None]
    if not ordered:
        same = [row for row in rows if visit and row.visit.casefold().removeprefix("ses-") == visit.casefold()]
        earliest = min((row.day for row in rows if row.day), default=None)
        return same or [row for row in rows if row.day in (earliest, None)]
    if (wanted := names.visit_order(visit)) is not None:
        same = [row for order, row in ordered if max(order, 0) == max(wanted, 0)]
        # An id that names the first scan, such as OAS1_0001_MR1, also describes the person's rescan.
        return same or [
            row for order, row in ordered if len(rows) == 1 and order < wanted and row.identifier != row.person
        ]
    start = [(order, row) for order, row in ordered if order <= 0 and row.diagnosis.code]
    first = max(order for order, _ in start) if start else min(order for order, _ in ordered)
    return [row for order, row in ordered if order == first and not (order > 0 and row.visit.lower().startswith("m"))]


def _distinct(rows: list[Row]) -> list[Row]:
    """One row for each diagnosis among rows that describe one scan. Two is a conflict."""
    diagnosed = [row for row in rows if not row.diagnosis.reason] or rows[:1]
    return list({row.diagnosis.group or row.diagnosis.code: row for row in reversed(diagnosed)}.values())[::-1]
