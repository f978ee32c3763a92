"""A label table as people save it: CSV, TSV or xlsx, with its header somewhere near the top, or a DataFrame."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.archives import Source
from tbm_helpers.errors import InputError

TABLE = re.compile(r"\.(csv|tsv|xlsx)$", re.IGNORECASE)
MAX_TABLE_MB = 100
_HEADER_WITHIN = 30
_MISSING = {"", "n/a", "na", "nan", "null", "none", "#n/a", "-", ".", "?"}
_THOUSANDS = re.compile(r"(?![-+]?\d+[.,]\d+$)[-+]?\d{1,3}(?P<mark>[\s',.])\d{3}((?P=mark)\d{3})*([.,]\d+)?")
Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    source: str
    header: list[str]
    lines: Lines  # each row's line number and cells

    def column(self, index: int) -> list[str]:
        """A column's cells, trimmed, and empty where they are missing."""
        cells = (tidy(cells[index]) if index < len(cells) else "" for _, cells in self.lines)
        return ["" if cell.casefold() in _MISSING else cell for cell in cells]


def tidy(cell: str) -> str:
    """Without stray spaces, or the marks that make a spreadsheet keep a cell as text: '007 and ="007"."""
    return re.sub(r"^'|^=\"(.*)\"$", r"\1", cell.replace("\u200b", "").strip())


def number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or a decimal comma, and thousands marks that can't be either."""
    if grouped := _THOUSANDS.fullmatch(cell):
        cell = cell.replace(grouped["mark"], "")
    return float(cell.replace(",", ".")) if re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) else None


def plain_name(column: str) -> str:
    """A column's name without case, punctuation or a unit: "M/F" is mf and "Age (years)" is age."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", column.casefold())


def read_table(source: Source | pd.DataFrame, score: Callable[[Sequence[str]], int], sheet: str | None = None) -> Table:
    """The header is the first row with the highest `score`, which counts the wanted columns in a row."""
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index() if any(source.index.names) and source.index.name not in source else source
        cells = frame.convert_dtypes().astype("string").fillna("").to_numpy().tolist()
        return Table(
            source.attrs.get("source", "The table"), [tidy(str(name)) for name in frame.columns], list(enumerate(cells))
        )
    content = archives.read_bytes(source, MAX_TABLE_MB)
    if str(source).lower().endswith(".xlsx"):
        lines = _best_sheet(source, content, score, sheet)
    else:
        lines = _split(source, content, score)
    lines = [(line, cells) for line, cells in lines if any(map(str.strip, cells))]
    if not lines:
        raise InputError(f"{source}: the table is empty. It needs a header and a row for each person.")
    at = max(range(min(len(lines), _HEADER_WITHIN)), key=lambda row: _merit(lines[row][1], score))
    header = [tidy(cell) for cell in lines[at][1]]
    rows = [(line, cells) for line, cells in lines[at + 1 :] if cells != lines[at][1]]
    for line, cells in rows:
        if score(header) and any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Put quotes around any value that holds the separator, such as a decimal comma."
            )
    return Table(str(source), header, rows)


def _merit(cells: Sequence[str], score: Callable[[Sequence[str]], int]) -> tuple[int, int]:
    return score(cells), sum(bool(cell.strip()) for cell in cells)


def _split(source: Source, content: bytes, score: Callable[[Sequence[str]], int]) -> Lines:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{source}: not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from error

    def records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    top = text.lstrip().splitlines()[: 2 * _HEADER_WITHIN]
    try:
        separator = max(
            "\t,;|",
            key=lambda mark: max((_merit(row, score) for line in top for _, row in records(line, mark)), default=()),
        )
        lines = list(records(text, separator))
    except csv.Error as error:
        raise InputError(f"{source}: not a table ({error}). Look for a quotation mark that is never closed.") from error
    if text.count('"') % 2:
        for (before, _), (line, _) in zip([(0, []), *lines], lines, strict=False):
            if line > before + 1:
                raise InputError(f"{source}, line {before + 1}: a quotation mark is never closed. Remove or close it.")
    return lines


def _best_sheet(source: Source, content: bytes, score: Callable[[Sequence[str]], int], wanted: str | None) -> Lines:
    sheets = _sheets(source, content)
    if wanted is not None:
        if wanted not in sheets:
            raise InputError(f"{source}: no sheet is called {wanted!r}. Set `-p sheet` to one of {list(sheets)}.")
        return sheets[wanted]
    merit = {name: max((score(row) for _, row in rows[:_HEADER_WITHIN]), default=0) for name, rows in sheets.items()}
    best = [name for name in sheets if merit[name] == max(merit.values())]
    if len(best) > 1 and merit[best[0]]:
        raise InputError(f"{source}: the sheets {best} all look like label tables. Choose one with `-p sheet NAME`.")
    return sheets[best[0]]


def _sheets(source: Source, content: bytes) -> dict[str, Lines]:
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()) > 5e6 * MAX_TABLE_MB:
            raise InputError(f"{source}: unpacks to over {5 * MAX_TABLE_MB} MB. Save the labels alone, as CSV.")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            # Some writers state a wrong size, and openpyxl would drop the cells beyond it.
            sheet.reset_dimensions()
        return {
            sheet.title: [(line, [_shown(cell) for cell in row]) for line, row in enumerate(sheet.iter_rows(), 1)]
            for sheet in book.worksheets
        }
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{source}: not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from error


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it, so that 7 formatted as 000 is the id 007."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)
