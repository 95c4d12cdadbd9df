"""Finds the table in a label file, and reads what each of its rows says."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from domain_cbir.domains.base import Domain, LabelKey
from domain_cbir.errors import CbirError
from domain_cbir.labels.aligned import Misaligned, aligned_sheet
from domain_cbir.labels.columns import Columns, Wanted, names_bales
from domain_cbir.labels.dated_grades import grade_behind, is_date
from domain_cbir.labels.hvi import lot_of, with_plus_b_restored
from domain_cbir.labels.names import bare, composed
from domain_cbir.labels.sheets import Date, Sheet, readings
from domain_cbir.labels.titles import Titles, is_footer, is_unit, lot_in
from domain_cbir.store.records import Assignment

MAX_TITLE_ROWS = 100
_WHOLE_WITH_POINT = re.compile(r"(\d+)[.,]0")  # as pandas writes a column of IDs that has a gap
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")

_MISALIGNED = "its cells do not line up under the header; line them up, or export the table as CSV"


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

    @property
    def is_by_bale(self) -> bool:
        return names_bales(self.key)


@dataclass(frozen=True, slots=True)
class _Line:
    number: int
    cells: list[str]
    lot: str
    follows_header: bool


@dataclass(frozen=True)
class _Grid:
    """A header, and the rows below it that are not empty. Text has no `sheet`."""

    sheet: str | None
    header: list[str]
    body: list[_Line]


def read_table(
    path: Path,
    domain: Domain,
    label_column: str | None,
    group_column: str | None,
    *,
    needs_label: bool = True,
) -> LabelTable:
    wanted, titles = Wanted(path, domain, label_column, group_column), list[list[str]]()
    grid = _only_grid(wanted, titles)
    if not grid and not needs_label:  # second, because a title may mention a bale too
        grid = _only_grid(replace(wanted, bale_is_enough=True), titles)
    if not grid:
        keyed = [row for row in titles if wanted.has_key(row) and len(row) > 1]
        raise wanted.no_header(max(keyed, key=len, default=None))
    sound = [line.cells for line in grid.body if not isinstance(line.cells, Misaligned)]
    columns = wanted.columns(grid.header, [cells for cells in sound if not is_footer(cells)])
    return LabelTable(path, columns.key, list(_rows(grid, columns, wanted)), columns.withheld)


def _only_grid(wanted: Wanted, titles: list[list[str]]) -> _Grid | None:
    """Adds the rows that were passed over to `titles`."""
    grids: list[_Grid] = []
    failure = None
    for sheet in _readings(wanted):
        try:
            above, header = _header(wanted, sheet)
        except CbirError as error:
            if sheet.name:
                raise
            failure = failure or error  # it may only be the wrong separator
            continue
        titles += above
        if header:
            body = list(_body(wanted, sheet, header, above))
            grids.append(_Grid(sheet.name, with_plus_b_restored(header), body))
            if not sheet.name:
                break
    if failure and not grids:
        raise failure
    if len(filled := [grid for grid in grids if grid.body]) > 1:
        raise CbirError(
            f"The label file {wanted.path} has labels on {len(filled)} sheets. Save each as its own file."
        )
    return next(iter(filled or grids), None)


def _readings(wanted: Wanted) -> Iterator[Sheet]:
    """Aligned text only for bales: beside a patient's name, a cell that slips could give it away."""
    sheets = readings(wanted.path)
    yield from sheets
    if wanted.bale_key and sheets and sheets[0].lines:
        yield aligned_sheet(sheets[0].lines, wanted)


def _header(wanted: Wanted, sheet: Sheet) -> tuple[list[list[str]], list[str] | None]:
    """Reads up to the header, and gives the rows above it too."""
    above: list[list[str]] = []
    for _, cells in islice(sheet.rows, MAX_TITLE_ROWS + 1):
        if wanted.is_header(cells):
            return above, cells
        above.append(cells)
    return above, None


def _body(wanted: Wanted, sheet: Sheet, header: list[str], above: list[list[str]]) -> Iterator[_Line]:
    """Files that were pasted together repeat their header, and must agree on it."""
    names = _names(header)
    key_headers = {name for key in wanted.keys for name in key.headers}
    key_at = next(at for at, name in enumerate(names) if name in key_headers)
    titles = Titles(above, bale_comes_first=wanted.starts_with_bale(header)) if wanted.bale_key else None
    lot, follows_header = titles.lot if titles else "", True
    for number, cells in sheet.rows:
        if bare(_cell(cells, key_at)) in key_headers and wanted.is_header(cells):
            if _names(cells) != names:
                raise CbirError(
                    f"The label file {wanted.path} has a second, different header in row {number}. "
                    "Keep one, or save each table as its own file."
                )
            follows_header = True
        elif titles and titles.include(cells):
            lot = lot if (named := lot_in(cells)) is None else named
        elif any(cells):
            yield _Line(number, cells, lot, follows_header)
            follows_header = False


def _names(header: list[str]) -> list[str]:
    return ",".join(map(bare, header)).rstrip(",").split(",")


def _rows(grid: _Grid, columns: Columns, wanted: Wanted) -> Iterator[Row]:
    (key, key_at), *other_keys = columns.keys.items()
    domain, widths = wanted.domain, _sound_widths(grid, wanted.domain)
    bale_at = columns.keys.get(wanted.bale_key) if wanted.bale_key else None
    for line in grid.body:
        cells = line.cells
        if bale_at is not None and (whole := _WHOLE_WITH_POINT.fullmatch(_cell(cells, bale_at))):
            cells[bale_at] = whole[1]
        name, label, group = (_cell(cells, at) for at in (key_at, columns.label, columns.group))
        if line.follows_header and _are_units(cells, name, label):
            continue
        if isinstance(cells, Misaligned):
            yield Row(line.number, name or cells[0], {}, Assignment(), _MISALIGNED, is_footer(cells), False)
            continue
        if name and (folder := _cell(cells, columns.folder)) and not re.search(r"[/\\]", name):
            name = f"{folder}/{name}"
        if wanted.bale_key:
            label = grade_behind(label) or label
        shifted = None if grid.sheet else _shifted(cells, len(grid.header), widths)
        yield Row(
            line.number,
            name,
            {other: text for other, at in other_keys if not other.is_group and (text := _cell(cells, at))},
            Assignment(composed(label) or None, composed(group) or None, _meta(line, columns)),
            problem=shifted or (_spoiled(name, label, group) if name else f"its {key.name} is empty"),
            may_be_footer=is_footer([name, *cells]),
            key_is_private=not domain.may_store(key.name) or bool(shifted and domain.paths_are_private),
        )


def _are_units(cells: list[str], key: str, label: str) -> bool:
    has_unit = any(map(is_unit, cells))
    return has_unit if isinstance(cells, Misaligned) else not key and (has_unit or not label)


def _meta(line: _Line, columns: Columns) -> dict[str, str]:
    meta = {
        column: composed(str(text)) for column, at in columns.meta.items() if (text := _cell(line.cells, at))
    }
    return meta | {"lot_id": composed(str(line.lot))} if line.lot and not lot_of(meta) else meta


def _cell(cells: list[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def _sound_widths(grid: _Grid, domain: Domain) -> range:
    """A row may leave off its last cells, and most rows may end in a separator that the header lacks.

    Beside a column that names patients, a short row could move a name into a column that is stored.
    """
    usual = Counter(len(line.cells) for line in grid.body).most_common(1)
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
    if isinstance(key, Date) or is_date(label):
        return "a spreadsheet made a date of a value such as 11-1; format the column as text, and retype it"
    if any(map(_ROUNDED_ID.fullmatch, (key, label, group))):
        return "a spreadsheet rounded a long ID, as in 1.2E+15; format the column as text, and retype it"
    if any(map(_FORMULA_ERROR.fullmatch, (key, label, group))):
        return "a cell holds a formula's error, such as #N/A; correct the formula, or empty the cell"
    return None
