"""Reads a CSV, TSV or xlsx file into rows of text."""

import csv
import datetime
import io
import re
import string
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from domain_cbir.errors import CbirError
from domain_cbir.sources import ZIP_SIGNATURE

MAX_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 1 << 30
MAX_ROWS = 1 << 20  # Excel's own limit
MAX_COLUMNS = 1000
_SEPARATORS = ",;\t|"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_EXCEL_DIGITS = 15
# Only those that the bytes prove. Given code pages to guess among, even sound UTF-8 comes out garbled.
_ENCODINGS = ["utf_8", "utf_16"]
INVISIBLE = string.whitespace + "\0\x1a\xa0\u200b\u200e\u200f\u202a\u202c\u202f\u3000\ufeff"


class Date(str):
    """A cell that a spreadsheet holds as a date, in ISO form."""


@dataclass(frozen=True)
class Sheet:
    """`rows` gives each row with the number that a spreadsheet shows. Only a workbook's sheet has a name.

    Only text has `lines`.
    """

    rows: Iterator[tuple[int, list[str]]]
    name: str | None = None
    lines: Sequence[str] = ()


def readings(path: Path) -> list[Sheet]:
    """Each way to see the file as a table: a workbook's sheets, or the text divided by each separator."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CbirError(f"The table {path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
        data = path.read_bytes()
    except OSError as error:
        raise CbirError(f"The table {path} cannot be read ({error.strerror}). Check the path.") from error
    if data.startswith(ZIP_SIGNATURE):
        return [Sheet(enumerate(_cells(path, one), 1), one.title) for one in _worksheets(path, data)]
    if data.startswith(_OLD_EXCEL):
        raise CbirError(
            f"The table {path} is an old xls workbook, or has a password. Save it as plain xlsx or CSV."
        )
    # No threshold: IDs, symbols and a word repeated down a column look like noise beside prose.
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100).best()
    if text is None:
        raise CbirError(
            f"The table {path} is not text in the UTF-8 or UTF-16 encoding, and another cannot be told "
            "for sure. Save it as `CSV UTF-8`, or as xlsx."
        )
    lines = _lines(path, str(text))
    return [Sheet(enumerate(_separated(path, lines, one), 1), lines=lines) for one in _SEPARATORS]


def _lines(path: Path, text: str) -> list[str]:
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise _too_many_rows(path)
    return io.StringIO(text + "\n", newline=None).readlines()


def _separated(path: Path, lines: list[str], separator: str) -> Iterator[list[str]]:
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for row in reader:
            if reader.line_num > start + 1 or (row and row[-1].endswith("\n")):
                # A stray quotation mark swallows the rows below it, and only a strict reader notices.
                span = lines[start : reader.line_num]
                next(csv.reader(span, delimiter=separator, skipinitialspace=True, strict=True))
            yield [cell.strip(INVISIBLE) for cell in row]
            start = reader.line_num
    except csv.Error as error:
        raise CbirError(
            f"The table {path} cannot be read from line {start + 1} on ({error}). "
            "Look there for a quotation mark that is not closed."
        ) from error


def _worksheets(path: Path, data: bytes) -> list[Any]:
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).filelist) <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except Exception as error:  # a damaged workbook fails in the zip, the XML or the model
        raise _unknown_format(path) from error
    raise CbirError(f"The table {path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. Split it.")


def _cells(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the size that a file states may be wrong either way
    try:
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if number > MAX_ROWS:
                break
            cells = [_shown(cell) for cell in row]
            while cells and not cells[-1]:  # colouring a whole row makes thousands of empty cells
                cells.pop()
            yield cells[: MAX_COLUMNS + 1]
        else:
            return
    except Exception as error:
        raise _unknown_format(path) from error
    raise _too_many_rows(path)


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.date | datetime.time):
        return Date(value.isoformat().removesuffix("T00:00:00"))
    return str(value).strip(INVISIBLE)


def _number(value: float, number_format: str) -> str:
    """With the zeros that its user sees, and never rounded: 31 under `000` is `031`."""
    text = f"{value:.{_EXCEL_DIGITS}G}"
    zeros = re.fullmatch(r"(0+)(?:\.(0+))?", number_format)
    if not zeros or "E" in text:
        return text
    whole, _, fraction = text.partition(".")
    return f"{whole.zfill(len(zeros[1]))}.{fraction.ljust(len(zeros[2] or ''), '0')}".removesuffix(".")


def _too_many_rows(path: Path) -> CbirError:
    return CbirError(f"The table {path} is over the limit of {MAX_ROWS:,} rows. Split it.")


def _unknown_format(path: Path) -> CbirError:
    return CbirError(f"The table {path} is damaged, or not CSV, TSV or xlsx. Save it as CSV in UTF-8.")
