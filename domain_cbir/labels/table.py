"""Finds the table in a label file, and reads what each of its rows says."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from domain_cbir.domains.base import Domain, LabelKey
from domain_cbir.errors import CbirError
from domain_cbir.labels.columns import Columns, Wanted
from domain_cbir.labels.names import bare, composed
from domain_cbir.labels.sheets import Date, Sheet, readings
from domain_cbir.store.records import Assignment

MAX_TITLE_ROWS = 100
_FOOTER = re.compile(
    r"(n|count|(grand |sub)?totals?|sum|average|avg|mean|median|std\W*dev|s\.?d|c\.?v"
    r"|min(imum)?|max(imum)?)\W*|lot (id|no)\b.*|```",
    re.I,
)
_UNIT = re.compile(r"%|\(.*\)|\[.*\]")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mrz|mai|okt|dez)"
_GRADE_AS_DATE = re.compile(
    rf"\d\d?(-|\.? |\.){_MONTH}|{_MONTH}[-. ]\d\d?|\d\d?月\d\d?日|\d\d?[/.]\d\d?[/.](19|20)\d\d", re.I
)
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")

_Body = list[tuple[int, list[str]]]


@dataclass(frozen=True, slots=True)
class Row:
    """A row with a `problem` is not applied. One that `may_be_footer` is not reported if it names no item."""

    number: int
    key: str
    other_keys: dict[LabelKey, str]
    says: Assignment
    problem: str | None
    may_be_footer: bool
    key_is_private: bool

    @property
    def shown_key(self) -> str:
        return "(not shown)" if self.key_is_private else self.key.partition("\n")[0]


@dataclass(frozen=True)
class LabelTable:
    path: Path
    key: LabelKey
    rows: list[Row]
    ignored_columns: list[str]


@dataclass(frozen=True)
class _Grid:
    """A header, and the rows below it that are not empty. Text has no `sheet`."""

    sheet: str | None
    header: list[str]
    body: _Body


def read_table(path: Path, domain: Domain, label_column: str | None, group_column: str | None) -> LabelTable:
    wanted = Wanted(path, domain, label_column, group_column)
    grid = _only_grid(wanted, readings(path))
    columns = wanted.columns(grid.header, [cells for _, cells in grid.body if not _is_footer(cells)])
    return LabelTable(path, columns.key, list(_rows(grid, columns, domain)), columns.withheld)


def _only_grid(wanted: Wanted, sheets: list[Sheet]) -> _Grid:
    grids: list[_Grid] = []
    titles: list[list[str]] = []
    failure = None
    for sheet in sheets:
        try:
            header = _header(wanted, sheet, titles)
        except CbirError as error:
            if sheet.name:
                raise
            failure = failure or error  # it may only be the wrong separator
            continue
        if header:
            grids.append(_Grid(sheet.name, header, _body(wanted, sheet, header)))
            if not sheet.name:
                break
    if not grids:
        keyed = [row for row in titles if wanted.has_key(row) and len(row) > 1]
        raise failure or wanted.no_header(max(keyed, key=len, default=None))
    if len(filled := [grid for grid in grids if grid.body]) > 1:
        raise CbirError(
            f"The label file {wanted.path} has labels on {len(filled)} sheets. Save each as its own file."
        )
    return (filled or grids)[0]


def _header(wanted: Wanted, sheet: Sheet, titles: list[list[str]]) -> list[str] | None:
    """Reads up to the header, and adds the rows above it to `titles`."""
    for _, cells in islice(sheet.rows, MAX_TITLE_ROWS + 1):
        if wanted.is_header(cells):
            return cells
        titles.append(cells)
    return None


def _body(wanted: Wanted, sheet: Sheet, header: list[str]) -> _Body:
    """Files that were pasted together repeat their header, and must agree on it."""
    names = _names(header)
    key_headers = {name for key in wanted.keys for name in key.headers}
    key_at = next(at for at, name in enumerate(names) if name in key_headers)
    body = []
    for number, cells in sheet.rows:
        if bare(_cell(cells, key_at)) in key_headers and wanted.is_header(cells):
            if _names(cells) != names:
                raise CbirError(
                    f"The label file {wanted.path} has a second, different header in row {number}. "
                    "Keep one, or save each table as its own file."
                )
        elif any(cells):
            body.append((number, cells))
    return body


def _names(header: list[str]) -> list[str]:
    return ",".join(map(bare, header)).rstrip(",").split(",")


def _rows(grid: _Grid, columns: Columns, domain: Domain) -> Iterator[Row]:
    (key, key_at), *other_keys = columns.keys.items()
    widths = _sound_widths(grid, domain)
    for number, cells in grid.body:
        name, label, group = (_cell(cells, at) for at in (key_at, columns.label, columns.group))
        if not name and number == grid.body[0][0] and (not label or any(map(_UNIT.fullmatch, cells))):
            continue  # the units
        if name and (folder := _cell(cells, columns.folder)) and not re.search(r"[/\\]", name):
            name = f"{folder}/{name}"
        shifted = None if grid.sheet else _shifted(cells, len(grid.header), widths)
        meta = {
            column: composed(str(text)) for column, at in columns.meta.items() if (text := _cell(cells, at))
        }
        yield Row(
            number,
            name,
            {other: text for other, at in other_keys if not other.is_group and (text := _cell(cells, at))},
            Assignment(composed(label) or None, composed(group) or None, meta),
            problem=shifted or (_spoiled(name, label, group) if name else f"its {key.name} is empty"),
            may_be_footer=_is_footer([name, *cells]),
            key_is_private=not domain.may_store(key.name) or bool(shifted and domain.paths_are_private),
        )


def _cell(cells: list[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def _is_footer(cells: list[str]) -> bool:
    return bool(_FOOTER.fullmatch(next(filter(None, cells))))


def _sound_widths(grid: _Grid, domain: Domain) -> range:
    """A row may leave off its last cells, and most rows may end in a separator that the header lacks.

    Beside a column that names patients, a short row could move a name into a column that is stored.
    """
    usual = Counter(len(cells) for _, cells in grid.body).most_common(1)
    private = [at for at, name in enumerate(grid.header) if name and not domain.may_store(name)]
    least = max((at + 1 for at in private), default=0)
    return range(least, max([len(grid.header), *(width for width, _ in usual)]) + 1)


def _shifted(cells: list[str], columns: int, widths: range) -> str | None:
    if len(cells) >= widths.stop or any(cells[columns:]):
        return "it has more cells than the header; put quotation marks round a value that holds the separator"
    if len(cells) < widths.start:
        return "it has fewer cells than the header; give every column a cell, even an empty one"
    return None


def _spoiled(key: str, label: str, group: str) -> str | None:
    if "\n" in key + label + group:
        return "a cell runs over several lines; take out the line break"
    if isinstance(key, Date) or isinstance(label, Date) or _GRADE_AS_DATE.fullmatch(label):
        return "a spreadsheet made a date of a value such as 11-1; format the column as text, and retype it"
    if any(map(_ROUNDED_ID.fullmatch, (key, label, group))):
        return "a spreadsheet rounded a long ID, as in 1.2E+15; format the column as text, and retype it"
    if any(map(_FORMULA_ERROR.fullmatch, (key, label, group))):
        return "a cell holds a formula's error, such as #N/A; correct the formula, or empty the cell"
    return None
