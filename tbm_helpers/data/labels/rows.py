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
from tbm_helpers.reading import Reading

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
    others: Mapping[str, float | str | None] = field(default_factory=dict)  # the table's other cells, by column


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
    written = {name: table.column(at) for name, at in columns.other_columns(table, found).items()}
    others = {name: _numbers_or_words(column) for name, column in written.items()}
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
                others={name: meanings.get(written[name][at]) for name, meanings in others.items()},
            )
        )
    unread = {
        "age": [text for text in dict.fromkeys(cells["age"]) if text and math.isnan(_age(text))],
        "sex": [text for text in dict.fromkeys(cells["sex"]) if text and text.casefold() not in sexes],
        "date": [text for text in dict.fromkeys(cells["date"]) if text and text not in days],
    } | {name: [text for text, value in meanings.items() if value is None] for name, meanings in others.items()}
    warnings = columns.passed_over(table, found) + [
        f"{table.source}: the {role} {', '.join(map(repr, texts[:5]))} is unclear and counts as missing."
        for role, texts in unread.items()
        if texts
    ]
    return Labels(table.source, rows, {role: table.header[at] for role, at in found.items()}, respelt, warnings)


def read_sessions(source: str) -> dict[tuple[str, str], dict[str, Any]]:
    """The `day` and `age` that a BIDS sessions table gives, by subject and session."""
    table = read_table(source, lambda cells: "sessionid" in map(plain_name, cells))
    cells = {plain_name(name): table.column(at) for at, name in enumerate(table.header)}
    sessions, times, ages = (cells.get(name, [""] * len(table.lines)) for name in ("sessionid", "acqtime", "age"))
    subject, days = names.stem(source).removesuffix("_sessions.tsv"), _days(times, False)
    return {
        (subject, session): {name: v for name, v in (("day", days.get(time)), ("age", _age(age))) if not pd.isna(v)}
        for session, time, age in zip(sessions, times, ages, strict=True)
    }


def _numbers_or_words(cells: list[str]) -> Mapping[str, float | str | None]:
    """What each text in a column means. Among numbers, a word is a missing value."""
    texts = [text for text in dict.fromkeys(cells) if text]
    # 1,344 beside 998 is a thousand and more; beside 0,998 it is not.
    thousands = all(re.fullmatch(r"[1-9]\d{0,2},\d{3}|\d{3}", text) for text in texts) and any(map(str.isdigit, texts))
    numbers = {text: number(text.replace(",", "") if thousands else text) for text in texts}
    filled = [numbers[text] is not None for text in cells if text]
    return numbers if sum(filled) > len(filled) / 2 else {text: text for text in texts}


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
    header = [plain_name(name) for name in table.header]
    systems = {"dxcurren": "DXSUM", "dxchange": "DXCHANGE", "cdglobal": "CDR"}
    systems |= {name: "CDR" for name in header if re.fullmatch(r"cdr(global|glob|score|bl|tot)?|globalcdr", name)}
    systems |= {"diagnosis": "DXSUM"} if _is_dxsum(header, called, cells["diagnosis"]) else {}

    def decoded(name: str) -> list[Diagnosis]:
        codes = cells["diagnosis"] if name == called["diagnosis"] else table.column(header.index(name))
        meanings = {code: diagnose(code, systems.get(name, ""), reading) for code in set(codes)}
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
