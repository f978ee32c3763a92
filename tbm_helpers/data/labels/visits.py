"""How people write the time of a visit, and which visit comes first."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

_STAGES = {"sc|scmri|screen|screening": -1, "bl|base|baseline|init|initial|pre|first": 0}
_LATER = "post|fu|follow[_ -]?up|rescan|retest|repeat"
_MONTHS_IN = {"m|mo|mos|months?": 1, "y|yrs?|years?": 12, "w|wks?|weeks?": 7 / 30.4, "d|days?": 1 / 30.4}
_COUNTS = "visit|ses|session|tp|timepoint|wave"
# Follow-ups of unknown date come after every visit that has one.
_AFTER_ALL = 10_000
_UNITS = "|".join(_MONTHS_IN)
_LONG_UNITS = "mo|months?|yrs?|years?|wks?|weeks?|days?"
_DATE = r"((?:19|20)\d\d)[_-]?(0[1-9]|1[0-2])[_-]?([0-3]\d)"
_VISIT = re.compile(
    rf"""(?: ^ | [_ /-] )
        (?: (?:ses|session)-(?P<label>[a-z0-9]+)
          | run-\d+
          | (?P<plain> (?:{_COUNTS})[_ -]?\d\d? | MR\d | rescan | retest | bl | baseline )
          # The rest can be ids too, as in AD_m06, so they count only after a number.
          | (?<=_[MF]_) (?P<miriad> \d\d ) _MR_\d
          | (?:MR_)? (?P<short> {"|".join(_STAGES)} | (?:{_LATER})[_-]?\d?\d? | (?:scan|rep|v)\d\d? | {_DATE}
                              | (?:{_UNITS})\d{{1,4}} | (?:{_LONG_UNITS})[_ -]\d{{1,4}}
                              | \d{{1,4}}(?:m|y|{_LONG_UNITS}) )
        ) (?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)


def _marks(text: str) -> list[re.Match[str]]:
    found = _VISIT.finditer(text)
    return [mark for mark in found if not (mark["short"] or mark["miriad"]) or re.search(r"\d", text[: mark.start()])]


def without_visit(text: str) -> str:
    """A name or an id without the parts that say when the scan was made."""
    for mark in reversed(_marks(text)):
        text = text[: mark.start()] + "/" * mark[0].startswith("/") + text[mark.end() :]
    return text


def visit_in(name: str) -> str:
    """Such as "2" for ses-2, or "m12"; empty where the name gives none, or only a date."""
    visits = [mark["label"] or mark["plain"] or mark["miriad"] or mark["short"] for mark in _marks(name)]
    return next((visit for visit in visits if visit and not re.fullmatch(_DATE, visit)), "")


def date_in(name: str) -> date | None:
    """The last date in a name, if it starts with the year."""
    for found in reversed(re.findall(rf"(?<![a-z0-9]){_DATE}(?![0-9])", name, re.IGNORECASE)):
        with suppress(ValueError):
            return date(*map(int, found))
    return None


def visit_time(visit: str) -> tuple[str, float] | None:
    """A visit's unit, and its time in that unit. Stages such as the baseline fit any unit, and have none."""
    text = re.sub(r"^(ses-|4_(?=[a-z]))", "", visit.strip().casefold())
    for words, time in (_STAGES | {"test|before": 0}).items():
        if re.fullmatch(words, text):
            return "", time
    if not (parts := re.fullmatch(r"(\D*?)[_ -]*(\d+(?:\.\d+)?)?[_ -]*(\D*)", text)):
        return None
    word, count = parts[1] + parts[3], float(parts[2] or 0)
    if re.fullmatch(f"{_LATER}|final|last|after", word):
        return "", _AFTER_ALL + count
    if not parts[2]:
        return None
    for unit, months in _MONTHS_IN.items():
        if re.fullmatch(unit, word):
            return "months", count * months
    return "count" if re.fullmatch(f"{_COUNTS}|mr|scan|rep|v|", word) else word, count


def visit_order(visit: str) -> float | None:
    time = visit_time(visit)
    return time[1] if time else None


def in_order(visits: Sequence[str]) -> list[float] | None:
    """A time for each of one person's visits, or None if their names don't say which is the first."""
    times = [visit_time(visit) if visit else ("", 0.0) for visit in visits]
    known = [time for time in times if time]
    if len(known) == len(times) and len({unit for unit, _ in known if unit}) < 2:
        return [time for _, time in known]
    starts = [time[1] if visit and time and time[1] <= 0 else None for visit, time in zip(visits, times, strict=True)]
    if any(start is not None for start in starts):
        return [_AFTER_ALL if start is None else start for start in starts]
    return None
