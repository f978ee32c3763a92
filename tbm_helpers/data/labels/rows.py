"""The rows of a label table in one form, whichever study wrote it."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cache
from typing import Any

import pandas as pd

from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.labels import columns, names, visits
from tbm_helpers.data.labels.diagnoses import CDR_NOTE, Diagnosis, diagnose, plain_code
from tbm_helpers.data.labels.tables import Table, number, plain_name, read_table
from tbm_helpers.data.sources.conventions import adni_number
from tbm_helpers.reading import Reading, parse_codes

# Visits are six months apart at the least, and a diagnosis from further away is another visit's.
SAME_VISIT_DAYS = 180
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
_ONLY_IN_DXSUM = {"dxcurren", "dxchange", "dxnorm", "dxmci", "dxad", "dxddue", "dxconfid"}


@dataclass(frozen=True)
class Row:
    place: str  # such as "line 12"
    identifier: str  # as written
    person: str
    diagnosis: Diagnosis
    path: str = ""
    scan: str = ""
    image: str = ""
    visit: str = ""
    day: date | None = None
    age: float = math.nan
    sex: str | None = None
    site: str | None = None
    in_template: bool = False
    others: Mapping[str, str] = field(default_factory=dict)  # the table's other cells, by column


@dataclass(frozen=True)
class Labels:
    source: str
    rows: list[Row]
    columns: dict[str, str]  # the column that was read for each role
    decisions: list[str]
    warnings: list[str]

    @property
    def by_rid(self) -> bool:
        """Whether people are named by ADNI's roster number, the end of the PTID."""
        return plain_name(self.columns.get("id", "")) == "rid"


def read_labels(source: Source | pd.DataFrame, reading: Reading) -> Labels:
    wanted = columns.wanted_names(reading)

    def score(cells: Sequence[str]) -> int:
        present = set(map(plain_name, cells))
        return sum(not present.isdisjoint(wanted[role]) for role in ("id", "diagnosis", "path", "age", "sex"))

    table = read_table(source, score, reading.sheet)
    found = columns.find_columns(table, reading)
    called = {role: plain_name(table.header[at]) for role, at in found.items()}
    cells = {role: table.column(found[role]) if role in found else [""] * len(table.lines) for role in wanted}
    others = {name: table.column(at) for name, at in columns.other_columns(table, found).items()}
    diagnoses = _diagnoses(table, called, cells, reading)
    sexes = _SEXES | ({"1": "M", "2": "F"} if called.get("sex") == "ptgender" else {})
    days = _days(cells["date"], called.get("date") == "acqdate")
    sites, respelt = _sites(cells["site"])
    person_of = cache(names.person_of)
    rows = []
    for at, (line, _) in enumerate(table.lines):
        cell = {role: column[at] for role, column in cells.items()}
        identifier = cell["id"] if "id" in found else names.id_in_name(names.stem(cell["path"]))
        if called.get("id") == "rid":
            identifier = re.sub(r"[.,]0$|\D", "", identifier).lstrip("0")
        person = person_of(identifier, reading.person_pattern)
        # An id that says more than who the person is names one of their scans.
        scan = identifier if person != identifier and not cell["visit"] and not cell["date"] else ""
        rows.append(
            Row(
                place=f"line {line}",
                identifier=identifier,
                person=person,
                diagnosis=diagnoses[at],
                path=cell["path"],
                scan=cell["scan"] or scan,
                image=cell["image"].lstrip("Ii"),
                visit=cell["visit"] or names.visit_of(identifier, person),
                day=days.get(cell["date"]) or (visits.date_in(scan) if scan else None),
                age=_age(cell["age"]),
                sex=sexes.get(cell["sex"].casefold()),
                site=sites.get(cell["site"]),
                in_template=cell["in_template"].casefold() in ("true", "1", "1.0", "yes", "y"),
                others={name: column[at] for name, column in others.items()},
            )
        )
    unread = {
        "age": [text for text in dict.fromkeys(cells["age"]) if text and math.isnan(_age(text))],
        "sex": [text for text in dict.fromkeys(cells["sex"]) if text and text.casefold() not in sexes],
        "date": [text for text in dict.fromkeys(cells["date"]) if text and text not in days],
    }
    warnings = columns.passed_over(table, found) + [
        f"{table.source}: the {role} {', '.join(map(repr, texts[:5]))} is unclear and counts as missing."
        for role, texts in unread.items()
        if texts
    ]
    return Labels(table.source, rows, {role: table.header[at] for role, at in found.items()}, respelt, warnings)


def read_sessions(source: str) -> dict[tuple[str, str], dict[str, Any]]:
    """The `day` and `age` that a BIDS sessions table gives, by subject and session."""
    table = read_table(source, lambda cells: "session_id" in cells)
    cells = {name: table.column(at) for at, name in enumerate(table.header)}
    subject, blank = names.stem(source).removesuffix("_sessions.tsv"), [""] * len(table.lines)
    sessions = {}
    for session, time, age in zip(*(cells.get(name, blank) for name in ("session_id", "acq_time", "age")), strict=True):
        facts = {"day": visits.date_in(time), "age": _age(age)}
        sessions[subject, session] = {name: fact for name, fact in facts.items() if not pd.isna(fact)}
    return sessions


def rows_of_visit(name: str, day: date | None, rows: list[Row]) -> list[Row]:
    """Those of a person's rows that describe this file: by image id, by date, by visit, or else the baseline."""
    if (image := adni_number("I", name)) and (same := [row for row in rows if row.image == image]):
        return same
    if day and (gaps := [(abs((row.day - day).days), row) for row in rows if row.day]):
        near = [(gap, row) for gap, row in gaps if gap <= SAME_VISIT_DAYS]
        # A screening row often has no diagnosis, and the baseline row a few weeks later has.
        near = [(gap, row) for gap, row in near if row.diagnosis.code and gap <= SAME_VISIT_DAYS / 2] or near
        return _baseline_decides([row for gap, row in near if gap == min(gap for gap, _ in near)])
    if not any(row.visit for row in rows):
        return _earliest(rows)
    visit = visits.visit_in(name) or _visit_spelt_out(name, rows)
    wanted, times = visits.visit_time(visit), {row.visit: visits.visit_time(row.visit) for row in rows}
    same = [row for row in rows if visit and names.key(row.visit.removeprefix("ses-")) == names.key(visit)]
    timed = [(time[1], row) for row in rows if (time := times[row.visit])]
    if wanted and timed:
        same = [row for time, row in timed if time == wanted[1] and row.diagnosis.code]
        same = same or _baseline_decides([row for time, row in timed if max(time, 0) == max(wanted[1], 0)])
        # An id that names the first scan, such as OAS1_0001_MR1, also describes the person's rescan.
        return same or [
            row for time, row in timed if len(rows) == 1 and time < wanted[1] and row.identifier != row.person
        ]
    if same or not timed:
        return same or _earliest(rows)
    start = [row for time, row in timed if time <= 0 and row.diagnosis.code]
    first = min(time for time, _ in timed)
    # A table that begins some months in has no row for the baseline.
    late = [row for time, row in timed if time == first and (first <= 0 or times[row.visit] != ("months", first))]
    return _baseline_decides(start) or late


def _visit_spelt_out(name: str, rows: list[Row]) -> str:
    """The table's own word for a visit, where the name holds it apart from the id, as P01_2 does."""
    person = "_".join(names.key(rows[0].person))
    words = f"_{'_'.join(names.key(name))}_".replace(f"_{person}_", "__")
    found = {row.visit for row in rows if row.visit and f"_{'_'.join(names.key(row.visit))}_" in words}
    return found.pop() if len(found) == 1 else ""


def _baseline_decides(rows: list[Row]) -> list[Row]:
    """The baseline's diagnosis confirms or corrects the screening's."""
    baseline = [row for row in rows if row.diagnosis.code and visits.visit_order(row.visit) == 0]
    return baseline or rows


def _earliest(rows: list[Row]) -> list[Row]:
    days, ages = [row.day for row in rows if row.day], [row.age for row in rows if not math.isnan(row.age)]
    if days:
        return [row for row in rows if row.day in (min(days), None)]
    return [row for row in rows if not (row.visit and row.age > min(ages, default=0))]


def _sites(cells: list[str]) -> tuple[dict[str, str], list[str]]:
    """One spelling for each site, and a sentence for each that has several."""
    spellings = defaultdict(list)
    for text in filter(None, dict.fromkeys(cells)):
        spellings[plain_code(text)].append(text)
    sites = {
        text: unicodedata.normalize("NFKC", texts[0].removesuffix(".0"))
        for texts in spellings.values()
        for text in texts
    }
    return sites, [f"{' and '.join(map(repr, texts))} are one site." for texts in spellings.values() if texts[1:]]


def _is_dxsum(header: list[str], called: dict[str, str], codes: list[str]) -> bool:
    """Anyone can number their groups beside ADNI's ids. DXSUM has ADNI's visit codes, no demographics and a code 3."""
    bare = not {"age", "sex"} & set(called) and "3" in map(plain_code, set(codes))
    return columns.is_adnis(header) and (bare or not _ONLY_IN_DXSUM.isdisjoint(header))


def _diagnoses(table: Table, called: dict[str, str], cells: dict[str, list[str]], reading: Reading) -> list[Diagnosis]:
    header, own = [plain_name(name) for name in table.header], parse_codes(reading.diagnosis_codes)
    systems = {"dxcurren": "DXSUM", "dxchange": "DXCHANGE", "cdglobal": "CDR"}
    systems |= {name: "CDR" for name in header if re.fullmatch(r"cdr(global|glob|score|bl|tot)?|globalcdr", name)}
    systems |= {"diagnosis": "DXSUM"} if _is_dxsum(header, called, cells["diagnosis"]) else {}

    def decoded(name: str) -> list[Diagnosis]:
        codes = cells["diagnosis"] if name == called["diagnosis"] else table.column(header.index(name))
        meanings = {code: diagnose(code, systems.get(name, ""), own) for code in set(codes)}
        return [meanings[code] for code in codes]

    diagnoses = decoded(called["diagnosis"])
    # Each phase of ADNI filled a column of its own, and the screening diagnosis holds for the baseline only.
    for name in ("dxcurren", "dxchange", "dxbl"):
        if name in header and name != called["diagnosis"] and not reading.diagnosis_column:
            for at, fallback in enumerate(decoded(name)):
                applies = name != "dxbl" or (visits.visit_order(cells["visit"][at]) or 0) <= 0
                if applies and diagnoses[at].reason == "no diagnosis":
                    diagnoses[at] = fallback
    if "cdr" in header and not columns.is_adnis(header):
        ratings = map(plain_code, table.column(header.index("cdr")))
        rated = {(rating, row.group) for rating, row in zip(ratings, diagnoses, strict=True) if rating and row.group}
        if rated and all((rating == "0.5") == (group == "MCI") for rating, group in rated):
            return [replace(row, note=CDR_NOTE) if row.group == "MCI" else row for row in diagnoses]
    return diagnoses


def _age(text: str) -> float:
    """BIDS writes 89+ for anyone older."""
    age = number(re.sub(r"^>|(\+|y|yrs?|years?)$", "", unicodedata.normalize("NFKC", text).lower()).strip())
    return age if age and 0 < age < 125 else math.nan


def _days(cells: list[str], month_first: bool) -> dict[str, date]:
    """The dates that are certain. 03/04/2006 is not, unless another in its column shows which part is the day."""
    texts = [text for text in set(cells) if text]
    day_first = any(re.match(r"(1[3-9]|[23]\d)[/\-]|\d\d?\.", text) for text in texts)
    if not (day_first or month_first or any(re.match(r"\d\d?[/\-](1[3-9]|[23]\d)[/\-]", text) for text in texts)):
        texts = [text for text in texts if not re.match(r"\d\d?[/\-]\d", text)]
    parsed = pd.to_datetime(texts, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    days = {text: day.date() for text, day in zip(texts, parsed, strict=True) if not pd.isna(day)}
    # A spreadsheet that has lost a column's format shows days since its own epoch.
    return days | {
        text: date(1899, 12, 30) + timedelta(int(text)) for text in texts if re.fullmatch(r"[34]\d{4}", text)
    }
