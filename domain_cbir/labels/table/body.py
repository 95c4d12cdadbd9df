"""Finds the header among a file's sheets and title rows, and the rows that belong under it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from domain_cbir.errors import CbirError
from domain_cbir.labels.files import readings
from domain_cbir.labels.files.sheet import Sheet
from domain_cbir.labels.hvi import with_plus_b_restored
from domain_cbir.labels.names import bare
from domain_cbir.labels.table.aligned import aligned_sheet
from domain_cbir.labels.table.columns import Wanted
from domain_cbir.labels.table.titles import Titles, lot_in

MAX_TITLE_ROWS = 100


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    cells: list[str]
    lot: str
    follows_header: bool


@dataclass(frozen=True)
class Body:
    """A header, and the rows below it that are not empty. Text has no `sheet`."""

    sheet: str | None
    header: list[str]
    lines: list[Line]


def find_body(wanted: Wanted, *, needs_label: bool) -> Body:
    titles: list[list[str]] = []
    body = _only_body(wanted, titles)
    if not body and not needs_label:  # second, because a title may mention a bale too
        body = _only_body(replace(wanted, bale_is_enough=True), titles)
    if not body:
        keyed = [row for row in titles if wanted.has_key(row) and len(row) > 1]
        raise wanted.no_header(max(keyed, key=len, default=None))
    return body


def cell_at(cells: list[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def _only_body(wanted: Wanted, titles: list[list[str]]) -> Body | None:
    """Adds the rows that were passed over to `titles`."""
    bodies: list[Body] = []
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
            lines = list(_lines(wanted, sheet, header, above))
            bodies.append(Body(sheet.name, with_plus_b_restored(header), lines))
            if not sheet.name:
                break
    if failure and not bodies:
        raise failure
    if len(filled := [body for body in bodies if body.lines]) > 1:
        raise CbirError(
            f"The label file {wanted.path} has labels on {len(filled)} sheets. Save each as its own file."
        )
    return next(iter(filled or bodies), None)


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


def _lines(wanted: Wanted, sheet: Sheet, header: list[str], above: list[list[str]]) -> Iterator[Line]:
    """Files that were pasted together repeat their header, and must agree on it."""
    names = _names(header)
    key_headers = {name for key in wanted.keys for name in key.headers}
    key_at = next(at for at, name in enumerate(names) if name in key_headers)
    titles = Titles(above, bale_comes_first=wanted.starts_with_bale(header)) if wanted.bale_key else None
    lot, follows_header = titles.lot if titles else "", True
    for number, cells in sheet.rows:
        if bare(cell_at(cells, key_at)) in key_headers and wanted.is_header(cells):
            if _names(cells) != names:
                raise CbirError(
                    f"The label file {wanted.path} has a second, different header in row {number}. "
                    "Keep one, or save each table as its own file."
                )
            follows_header = True
        elif titles and titles.include(cells):
            lot = lot if (named := lot_in(cells)) is None else named
        elif any(cells):
            yield Line(number, cells, lot, follows_header)
            follows_header = False


def _names(header: list[str]) -> list[str]:
    return ",".join(map(bare, header)).rstrip(",").split(",")
