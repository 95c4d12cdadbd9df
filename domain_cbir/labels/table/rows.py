"""Reads what each row of a table says, and notices the rows that were spoiled."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from domain_cbir.domains.base import Domain, LabelKey
from domain_cbir.labels.files.sheet import Date
from domain_cbir.labels.hvi import lot_of, meaning_of, says_nothing
from domain_cbir.labels.names import composed, value_in, without_point
from domain_cbir.labels.table.aligned import Misaligned
from domain_cbir.labels.table.body import Body, Line, RowNumber, cell_at, find_body
from domain_cbir.labels.table.columns import PATH, Columns, Wanted, names_bales
from domain_cbir.labels.table.dated_grades import grade_behind, is_date
from domain_cbir.labels.table.titles import is_footer, is_unit
from domain_cbir.results import Unmatched
from domain_cbir.store.records import Assignment

_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+")
# The only key of a medical row that is quoted. A path or a mistyped cell may hold a name or a birth date.
_UID = re.compile(r"[0-2](\.\d+){3,}|")
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")

_MISALIGNED = "its cells do not line up under the header; line them up, or export the table as CSV"


@dataclass(frozen=True, slots=True)
class Row:
    """A row with a `problem` is not applied. One that `may_be_footer` is not reported if it names no item."""

    number: RowNumber
    key: str
    other_keys: dict[LabelKey, str]
    says: Assignment
    problem: str | None
    may_be_footer: bool
    key_is_private: bool
    read_as_empty: bool = False  # its label or group is such as NA

    @property
    def shown_key(self) -> str:
        return "(not shown)" if self.key_is_private else self.key.partition("\n")[0]

    def unmatched(self, reason: str) -> Unmatched:
        row, sheet = self.number
        return Unmatched(row, self.shown_key, f"on sheet {sheet}, {reason}" if sheet else reason)


@dataclass(frozen=True)
class LabelTable:
    path: Path
    key: LabelKey
    rows: list[Row]
    ignored_columns: list[str]

    @property
    def is_by_bale(self) -> bool:
        return names_bales(self.key)


def read_table(
    path: Path,
    domain: Domain,
    label_column: str | None,
    group_column: str | None,
    *,
    needs_label: bool = True,
) -> LabelTable:
    wanted = Wanted(path, domain, label_column, group_column)
    body = find_body(wanted, needs_label=needs_label)
    sound = [line.cells for line in body.lines if not isinstance(line.cells, Misaligned)]
    columns = wanted.columns(body.header, [cells for cells in sound if not is_footer(cells)])
    return LabelTable(path, columns.key, list(_rows(body, columns, wanted)), columns.withheld)


def _rows(body: Body, columns: Columns, wanted: Wanted) -> Iterator[Row]:
    (key, key_at), *other_keys = columns.keys.items()
    domain, widths = wanted.domain, _sound_widths(body, wanted.domain)
    ids = _id_columns(columns, wanted)
    for line in body.lines:
        cells = line.cells
        for at in ids:
            if (name := cell_at(cells, at)) != without_point(name):
                cells[at] = without_point(name)
        name, label, group = (cell_at(cells, at) for at in (key_at, columns.label, columns.group))
        if line.follows_header and _are_units(cells, name, label):
            continue
        if isinstance(cells, Misaligned):
            yield Row(line.number, name or cells[0], {}, Assignment(), _MISALIGNED, is_footer(cells), False)
            continue
        if name and (folder := cell_at(cells, columns.folder)) and not re.search(r"[/\\]", name):
            name = f"{folder}/{name}"
        read_as_empty = (label, group) != (value_in(label), value_in(group))
        label, group = value_in(label), value_in(group)
        if wanted.bale_key:
            label = grade_behind(label) or label
        shifted = None if body.is_workbook else _shifted(cells, len(body.header), widths)
        meta = _meta(line, columns, is_of_bales=bool(wanted.bale_key))
        yield Row(
            line.number,
            name,
            {other: text for other, at in other_keys if not other.is_group and (text := cell_at(cells, at))},
            Assignment(composed(label) or None, composed(group) or None, meta),
            problem=shifted or (_spoiled(name, label, group) if name else f"its {key.name} is empty"),
            may_be_footer=is_footer([name, *cells]),
            key_is_private=not domain.may_store(key.name)
            or (domain.paths_are_private and not _UID.fullmatch(name)),
            read_as_empty=read_as_empty,
        )


def _are_units(cells: list[str], key: str, label: str) -> bool:
    has_unit = any(map(is_unit, cells))
    return has_unit if isinstance(cells, Misaligned) else not key and (has_unit or not label)


def _id_columns(columns: Columns, wanted: Wanted) -> set[int]:
    """Where `7.0` is taken for `7`. An ID that picks a patient may really be spelled so, and is left."""
    if not wanted.bale_key:
        return {at for key, at in columns.keys.items() if key.is_group and key is not columns.key}
    lots = (at for name, at in columns.meta.items() if meaning_of(name) == "lot")
    return {*lots, *(at for key, at in columns.keys.items() if key is not PATH)}


def _meta(line: Line, columns: Columns, *, is_of_bales: bool) -> dict[str, str]:
    meta = {
        column: composed(str(text))
        for column, at in columns.meta.items()
        if (text := cell_at(line.cells, at)) and not (is_of_bales and says_nothing(column, text))
    }
    return meta | {"lot_id": composed(str(line.lot))} if line.lot and not lot_of(meta) else meta


def _sound_widths(body: Body, domain: Domain) -> range:
    """A row may leave off its last cells, and most rows may end in a separator that the header lacks.

    Beside a column that names patients, either could move a name into a column that is stored.
    """
    private = [at for at, name in enumerate(body.header) if name and not domain.may_store(name)]
    may_overflow = not private or private[0] == len(body.header) - 1
    usual = Counter(len(line.cells) for line in body.lines if may_overflow).most_common(1)
    least = max((at + 1 for at in private), default=0)
    return range(least, max([len(body.header), *(width for width, _ in usual)]) + 1)


def _shifted(cells: list[str], columns: int, widths: range) -> str | None:
    if len(cells) >= widths.stop or any(cells[columns:]):
        return "it has more cells than the header; put quotation marks round a value that holds the separator"
    if len(cells) < widths.start:
        return "it has fewer cells than the header; give every column a cell, even an empty one"
    return None


def _spoiled(key: str, label: str, group: str) -> str | None:
    if "\n" in key + label + group:
        return "a cell runs over several lines; take out the line break"
    if _CONTROL.search(label + group):
        return "its label or group holds a control character; retype it"
    if isinstance(key, Date) or is_date(label):
        return "a spreadsheet made a date of a value such as 11-1; format the column as text, and retype it"
    if any(map(_ROUNDED_ID.fullmatch, (key, label, group))):
        return "a spreadsheet rounded a long ID, as in 1.2E+15; format the column as text, and retype it"
    if any(map(_FORMULA_ERROR.fullmatch, (key, label, group))):
        return "a cell holds a formula's error, such as #N/A; correct the formula, or empty the cell"
    return None
