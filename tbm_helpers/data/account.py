"""How a cohort was read, in sentences that name nobody, so that a report can hold them."""

from collections import Counter

import pandas as pd

from tbm_helpers.data.labels.people import SCAN_COLUMNS
from tbm_helpers.data.labels.rows import Labels


def files_of(excluded: pd.DataFrame) -> pd.DataFrame:
    """What was left out, less the rows of the label table."""
    return excluded[[not reason.startswith("a row") for reason in excluded.reason]] if len(excluded) else excluded


def account_of_files(found: int, used: int, excluded: pd.DataFrame) -> list[str]:
    def reasons(left_out: pd.DataFrame) -> str:
        return "; ".join(f"{reason} ({count})" for reason, count in Counter(left_out.reason).most_common())

    files = files_of(excluded)
    rows = excluded.drop(files.index)
    sentence = f"Image files or series: {found} found, {used} used and {len(files)} left out"
    lines = [f"{sentence}, as follows: {reasons(files)}." if len(files) else f"{sentence}."]
    return lines + [f"Rows of the label table that are not used: {reasons(rows)}."] * bool(len(rows))


def account_of_columns(table: Labels | None, scans: pd.DataFrame) -> list[str]:
    if table is None:
        return ["The folders' names give the diagnoses."] if len(scans) else []
    read = ", ".join(
        f"{column!r} as the {use.replace('in_template', 'template flag')}" for use, column in table.columns.items()
    )
    lines = [f"Columns of the label table: {read}."]
    if unknown := [use for use in ("age", "sex", "site") if scans[use].isna().all()]:
        lines.append(f"No {' or '.join(unknown)} is recorded for anyone, so the analyses can't adjust for that.")
    if others := list(scans.columns.drop(SCAN_COLUMNS)):
        lines.append(f"The table's other columns are kept under these names: {', '.join(map(repr, others))}.")
    return lines
