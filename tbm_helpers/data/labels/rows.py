"""The rows of a label table in one form, whichever study wrote it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache

import pandas as pd

from tbm_helpers.data.files.archives import Source
from tbm_helpers.data.files.headers import READABLE
from tbm_helpers.data.labels import names
from tbm_helpers.data.labels.diagnoses import CDR_NOTE, Diagnosis, diagnose, plain_code
from tbm_helpers.data.labels.tables import Table, number, plain_name, read_table
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading, parse_codes

# The names that each column goes by, without case or punctuation, the most trusted first.
COLUMNS = {
    "id": "participantid ptid subjectid subject participant person patientid subjid id rid",
    "diagnosis": "diagnosis dx dxcurren dxchange group researchgroup dxgroup diagnosisbl dxbl label class cdr cdglobal",
    "path": "path filepath filename file image map",
    "scan": "scan mriid scanid",
    "image": "imagedataid imageid imageuid",
    "visit": "viscode2 viscode visit sessionid session",
    "date": "examdate acqdate scandate date",
    "age": "age ageyears agebl",
    "sex": "sex mf ptgender gender",
    "site": "site centre center",
    "in_template": "intemplate",
}
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}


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


@dataclass(frozen=True)
class Labels:
    source: str
    rows: list[Row]
    by_rid: bool  # people are named by ADNI's roster number, the end of the PTID
    warnings: list[str]


def read_labels(source: Source, reading: Reading) -> Labels:
    wanted = {role: aliases.split() for role, aliases in COLUMNS.items()}
    wanted |= {role: [plain_name(name)] for role in COLUMNS if (name := getattr(reading, f"{role}_column", None))}

    def score(cells: Sequence[str]) -> int:
        present = set(map(plain_name, cells))
        return sum(not present.isdisjoint(wanted[role]) for role in ("id", "diagnosis", "path", "age", "sex"))

    table = read_table(source, score, reading.sheet)
    found, cells = _columns(table, wanted, reading)
    adni = found.get("id") in ("ptid", "rid") or any(re.fullmatch(r"\d{3}_S_\d+", text) for text in cells["id"][:5])
    diagnoses = _diagnoses(table, found["diagnosis"], cells, adni, reading)
    sexes = _SEXES | ({"1": "M", "2": "F"} if found.get("sex") == "ptgender" else {})
    days, person_of = _days(cells["date"], found.get("date") == "acqdate"), cache(names.person_of)
    rows = []
    for at, (line, _) in enumerate(table.lines):
        cell = {role: column[at] for role, column in cells.items()}
        identifier = cell["id"] if "id" in found else names.person_in_name(names.stem(cell["path"]))
        if found.get("id") == "rid":
            identifier = re.sub(r"[.,]0$|\D", "", identifier).lstrip("0")
        person = person_of(identifier)
        rows.append(
            Row(
                place=f"line {line}",
                identifier=identifier,
                person=person,
                diagnosis=diagnoses[at],
                path=cell["path"],
                scan=cell["scan"],
                image=cell["image"].lstrip("Ii"),
                visit=cell["visit"] or (names.visit_in_name(identifier) if person != identifier else ""),
                day=days.get(cell["date"]),
                age=_age(cell["age"]),
                sex=sexes.get(cell["sex"].casefold()),
                site=unicodedata.normalize("NFKC", cell["site"].removesuffix(".0")) or None,
                in_template=cell["in_template"].casefold() in ("true", "1", "1.0", "yes", "y"),
            )
        )
    unread = {
        "age": [text for text in dict.fromkeys(cells["age"]) if text and math.isnan(_age(text))],
        "sex": [text for text in dict.fromkeys(cells["sex"]) if text and text.casefold() not in sexes],
        "date": [text for text in dict.fromkeys(cells["date"]) if text and text not in days],
    }
    warnings = [
        f"{source}: the {role} {', '.join(map(repr, texts[:5]))} is unclear and counts as missing."
        for role, texts in unread.items()
        if texts
    ]
    return Labels(str(source), rows, found.get("id") == "rid", warnings)


def _columns(
    table: Table, wanted: dict[str, list[str]], reading: Reading
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The name of the column found for each role, and each role's cells (empty ones where there is no column)."""
    header = [plain_name(name) for name in table.header]
    if {"mriid", "cdr"} <= set(header) and not reading.diagnosis_column:
        # OASIS-2's Group sums up all of a person's visits; CDR is the visit's own.
        wanted = wanted | {"diagnosis": ["cdr"]}
    found, cells = {}, {role: [""] * len(table.lines) for role in wanted}
    listed = ", ".join(name[:40] for name in table.header[:30] if name)
    for role, aliases in wanted.items():
        chosen = getattr(reading, f"{role}_column", None)
        name = next((alias for alias in aliases if alias in header), None)
        if name is None and chosen:
            raise InputError(
                f"{table.source}: no column is called {chosen!r}. Set `-p {role}_column` to one of: {listed}."
            )
        if name is None:
            continue
        exact = [at for at, written in enumerate(table.header) if written == chosen]
        first, *others = (table.column(at) for at in exact or [at for at in range(len(header)) if header[at] == name])
        if any(other != first for other in others):
            raise InputError(f"{table.source}: two columns are called {name!r}, and they differ. Rename one of them.")
        if role != "path" or chosen or any(map(READABLE.search, first)):
            found[role], cells[role] = name, first
    for role in ("id", "diagnosis"):
        if role not in found and (role != "id" or "path" not in found):
            raise InputError(f"{table.source}: no {role} column among: {listed}. Name it with `-p {role}_column NAME`.")
    return found, cells


def _diagnoses(table: Table, column: str, cells: dict[str, list[str]], adni: bool, reading: Reading) -> list[Diagnosis]:
    header, own = [plain_name(name) for name in table.header], parse_codes(reading.diagnosis_codes)

    def decoded(name: str) -> list[Diagnosis]:
        numbered = "dxsum" if name == "dxcurren" or (adni and name == "diagnosis") else name
        system = "cdr" if name.startswith("cdr") or name == "cdglobal" else numbered
        codes = cells["diagnosis"] if name == column else table.column(header.index(name))
        meanings = {code: diagnose(code, system, own) for code in set(codes)}
        return [meanings[code] for code in codes]

    diagnoses = decoded(column)
    # Each phase of ADNI filled a column of its own, and the screening diagnosis holds for the baseline only.
    for name in ("dxcurren", "dxchange", "dxbl"):
        if name in header and name != column and not reading.diagnosis_column:
            for at, fallback in enumerate(decoded(name)):
                applies = name != "dxbl" or (names.visit_order(cells["visit"][at]) or 0) <= 0
                if applies and diagnoses[at].reason == "no diagnosis":
                    diagnoses[at] = fallback
    if "cdr" in header and not adni:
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
