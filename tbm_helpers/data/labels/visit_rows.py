"""Which of a person's rows describes a scan."""

import math
import re

from tbm_helpers.data.labels import names, visits
from tbm_helpers.data.labels.rows import Row
from tbm_helpers.data.sources.conventions import adni_number

# Visits are six months apart at the least, and a diagnosis from further away is another visit's.
SAME_VISIT_DAYS = 180


def rows_of_visit(name: str, telling: str, rows: list[Row]) -> list[Row]:
    """Those of a person's rows that describe this file: by image id, by date, by visit, or else the baseline.

    `telling` is its name without the folders that the whole cohort lies in.
    """
    day = visits.date_in(telling.replace(rows[0].person, ""))  # an id can look like a date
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
        same = _baseline_decides([row for time, row in timed if max(time, 0) == max(wanted[1], 0)])
        # An id that names the first scan, such as OAS1_0001_MR1, also describes the person's rescan.
        return same or [
            row for time, row in timed if len(rows) == 1 and time < wanted[1] and row.identifier != row.person
        ]
    if same or not timed:
        return same or _earliest(rows)
    start = [row for time, row in timed if time <= 0 and row.diagnosis.code]
    first = min(time for time, _ in timed)
    # A table that begins some months in has no row for the baseline.
    late = [row for time, row in timed if time == first and not re.fullmatch(r"m0*[1-9]\d*", row.visit.casefold())]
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
