"""Reads text whose cells are divided by a separator."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from domain_cbir.errors import CbirError
from domain_cbir.labels.files.sheet import INVISIBLE, Sheet, check_size, too_large

MAX_LINE = 1_000_000  # characters
_SEPARATORS = ",;\t|"
# Only those that the bytes prove. Given code pages to guess among, even sound UTF-8 comes out garbled.
_ENCODINGS = ["utf_8", "utf_16"]


def sheets(path: Path, data: bytes) -> list[Sheet]:
    """One for each separator."""
    lines = _lines(path, data)
    return [Sheet(enumerate(_separated(path, lines, one), 1), lines=lines) for one in _SEPARATORS]


def _lines(path: Path, data: bytes) -> list[str]:
    # No threshold: IDs, symbols and a word repeated down a column look like noise beside prose.
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100).best()
    if decoded is None:
        raise CbirError(
            f"The table {path} is not text in the UTF-8 or UTF-16 encoding, and another cannot be told "
            "for sure. Save it as `CSV UTF-8`, or as xlsx."
        )
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(str(decoded), final=True)
    check_size(path, rows=text.count("\n"), cells=max(map(text.count, _SEPARATORS)) + text.count("\n"))
    lines = text.split("\n")
    if max(map(len, lines)) > MAX_LINE:
        raise too_large(path, f"{MAX_LINE:,} characters a line")
    return [line + "\n" for line in lines]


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
