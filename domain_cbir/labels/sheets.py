"""Reads a CSV, TSV or xlsx file into rows of text."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from domain_cbir.errors import CbirError
from domain_cbir.sources import ZIP_SIGNATURE

MAX_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 1 << 30
MAX_COLUMNS = 1000
MAX_SHEET_ROWS = 1 << 20  # Excel's own limit
SEPARATORS = ",;\t|"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
# What Excel and lab software save. Given more to choose from, a short file is often guessed wrong.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]

Rows = Iterator[list[str]]


class Date(str):
    """A cell that a spreadsheet holds as a date, in ISO form."""


def readings(path: Path) -> Iterator[Rows]:
    """Each way to see the file as a table: a workbook's sheets, or the text divided by each separator."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CbirError(f"The label file {path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
        data = path.read_bytes()
    except OSError as error:
        raise CbirError(
            f"The label file {path} cannot be read ({error.strerror}). Check the path."
        ) from error
    if data.startswith(ZIP_SIGNATURE):
        return _sheets(path, data)
    text = (
        None
        if data.startswith(_OLD_EXCEL)
        else charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    )
    if text is None:
        raise _unknown_format(path)
    return (_separated(path, str(text), separator) for separator in SEPARATORS)


def _separated(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise CbirError(
            f"The label file {path} cannot be read at line {reader.line_num} ({error}). "
            "Look for a quotation mark that is not closed."
        ) from error


def _sheets(path: Path, data: bytes) -> Iterator[Rows]:
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).filelist) > MAX_UNPACKED_BYTES:
            raise CbirError(
                f"The label file {path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. Split it."
            )
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    except CbirError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, the XML or the model
        raise _unknown_format(path) from error
    return (_cells(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible")


def _cells(path: Path, sheet: Any) -> Rows:
    sheet.reset_dimensions()  # the size that a file states may be wrong either way
    try:
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if number > MAX_SHEET_ROWS:
                raise ValueError("more rows than a sheet can have")
            yield [_shown(cell) for cell in row[: MAX_COLUMNS + 1]]
    except Exception as error:
        raise _unknown_format(path) from error


def _shown(cell: Any) -> str:
    """The cell as its user sees it: 31 under the format `000` is `031`."""
    value = cell.value
    if isinstance(value, datetime.date | datetime.time):
        return Date(value.isoformat().removesuffix("T00:00:00"))
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 1
        return f"{int(value):0{digits}}"
    return "" if value is None else str(value).strip()


def _unknown_format(path: Path) -> CbirError:
    return CbirError(f"The label file {path} is damaged, or not CSV, TSV or xlsx. Save it as CSV in UTF-8.")
