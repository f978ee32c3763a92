"""Which column of a label table holds what."""

import re
from collections.abc import Sequence

from tbm_helpers.data.files.headers import READABLE
from tbm_helpers.data.labels.diagnoses import exact_code
from tbm_helpers.data.labels.tables import Table, plain_name
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

# The names that each column goes by, without case or punctuation, the most trusted first.
COLUMNS = {
    "id": "participantid ptid subjectid subject participant person patientid subjid rid id",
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
# Failing those, a column is known by its main word, if its other words leave the meaning as it is: age_at_scan is
# the age, and age_at_onset is not.
_MAIN_WORDS = {
    "visit": "visit|session|timepoint|wave",
    "date": "date",
    "age": "age",
    "sex": "sex|gender",
    "site": "site|cent(re|er)",
}
_NEUTRAL = (
    "(at|of|in|the|scan(ning)?|mri?|imaging|acq(uisition)?|exam|visit|session|study|baseline|bl|entry|years?|yrs?|y"
    "|id|name|code|label|number|num|no|pt|subj(ect)?|participant|patient|biological|(?<=sexat)birth)*"
)
_HUMP = r"(?<=[a-z])(?=[A-Z][a-z])"
_PERSONAL = re.compile(r"name|birth|dob|initials|address|postcode|phone|mail|mrn")


def wanted_names(reading: Reading) -> dict[str, list[str]]:
    wanted = {role: aliases.split() for role, aliases in COLUMNS.items()}
    return wanted | {role: [plain_name(name)] for role in COLUMNS if (name := _chosen(reading, role))}


def _chosen(reading: Reading, role: str) -> str | None:
    return getattr(reading, f"{role}_column", None)


def find_columns(table: Table, reading: Reading) -> dict[str, int]:
    """The place in the header of each role's column, where there is one."""
    header, wanted = [plain_name(name) for name in table.header], wanted_names(reading)
    if {"mriid", "cdr"} <= set(header) and not reading.diagnosis_column:
        # OASIS-2's Group sums up all of a person's visits; CDR is the visit's own.
        wanted["diagnosis"] = ["cdr"]
    if reading.groups and not reading.diagnosis_column:
        # With the groups 0, 0.5 and 1, the CDR beside a column of words is the one that is meant.
        named = {exact_code(name.removeprefix("CDR ")) for name in reading.group_names}
        present = [name for name in COLUMNS["diagnosis"].split() if name in header]
        holding = [name for name in present if named <= set(map(exact_code, set(table.column(header.index(name)))))]
        wanted["diagnosis"] = holding + wanted["diagnosis"]
    listed = ", ".join(name[:40] for name in table.header[:30] if name)
    found: dict[str, int] = {}
    for role, aliases in wanted.items():
        chosen = _chosen(reading, role)
        name = next((alias for alias in aliases if alias in header), None)
        places = [at for at, written in enumerate(table.header) if written == chosen]
        places = places or [at for at in range(len(header)) if header[at] == name]
        if chosen and not places:
            raise InputError(
                f"{table.source}: no column is called {chosen!r}. Set `-p {role}_column` to one of: {listed}."
            )
        places = places or _one_of([at for at in _by_main_word(role, header) if at not in found.values()], role, table)
        if any(table.column(at) != table.column(places[0]) for at in places[1:]):
            rivals = " and ".join(repr(table.header[at]) for at in places)
            raise InputError(
                f"{table.source}: two columns could be the {role} ({rivals}), and they differ. "
                f"Choose one with `-p {role}_column NAME`, or rename the other."
            )
        if places and (role != "path" or chosen or any(map(READABLE.search, table.column(places[0])))):
            found[role] = places[0]
    for role in ("id", "diagnosis"):
        if role not in found and (role != "id" or "path" not in found):
            raise InputError(f"{table.source}: no {role} column among: {listed}. Name it with `-p {role}_column NAME`.")
    return found


def _by_main_word(role: str, header: Sequence[str]) -> list[int]:
    if role not in _MAIN_WORDS or (role == "site" and is_adnis(header)):
        return []  # ADNI's ids hold the site, and its SITEID is another numbering
    # "Visit date" and "age at visit" are no visits: their other word is not neutral.
    form = re.compile(f"{_NEUTRAL}({_MAIN_WORDS[role]}){_NEUTRAL}")
    return [at for at, name in enumerate(header) if form.fullmatch(name)]


def _one_of(places: list[int], role: str, table: Table) -> list[int]:
    """site_id and site_name are one thing under two names, and an uncertain date can be done without."""
    if role == "date" and len(places) > 1:
        return []
    columns = [table.column(at) for at in places]
    one_to_one = all(len(set(column)) == len(set(zip(*columns, strict=True))) for column in columns)
    return places[:1] if one_to_one and role != "age" else places


def is_adnis(header: Sequence[str]) -> bool:
    """Whether these plain names include the person and visit columns that ADNI's own tables have."""
    return bool({"ptid", "rid"} & set(header) and {"viscode", "viscode2"} & set(header))


def passed_over(table: Table, found: dict[str, int]) -> list[str]:
    """A warning for each column that may hold an age, a sex or a site, where none was read."""
    return [
        f"{table.source}: no column was read as the {role}, so nothing is adjusted for it. "
        f"If {written!r} holds it, say `-p {role}_column {written}`."
        for role in ("age", "sex", "site")
        for written in table.header
        if role not in found and re.search(f"(^|_)({_MAIN_WORDS[role]})(_|$)", _snake(re.sub(_HUMP, "_", written)))
    ]


def other_columns(table: Table, found: dict[str, int]) -> dict[str, int]:
    """The columns that may serve as covariates, by their names in lower case. Personal details stay behind."""
    read = [at for at in found.values() if plain_name(table.header[at]) != "cdr"]  # a rating is a covariate too
    named = {_snake(written): at for at, written in reversed(list(enumerate(table.header))) if at not in read}
    # Tables of slices and predictions add columns of these names.
    taken = {"", "participant_id", *COLUMNS, "labels", "row", "axis", "index", "position_mm", "partition"}
    return {name: at for name, at in reversed(named.items()) if name not in taken and not _PERSONAL.search(name)}


def _snake(written: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", written.casefold()))
