"""Finds the header in a label file, and what each column means."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from domain_cbir.domains.base import Domain, LabelKey
from domain_cbir.errors import CbirError
from domain_cbir.labels import sheets
from domain_cbir.labels.names import bare, meta_key
from domain_cbir.results import Unmatched
from domain_cbir.store.records import Assignment

PATH = LabelKey("path", ("path", "filepath", "imagepath", "file", "filename", "folder", "image", "photo"))
ITEM = LabelKey("item_id", ("itemid", "item"))
TITLE_ROWS = 100
_OTHER_WORDS_FOR_LABEL = (
    *("labels", "class", "category", "diagnosis", "finding"),
    *("grade", "colourgrade", "colorgrade", "cgrade", "cgrd"),
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_GRADE_AS_DATE = re.compile(rf"\d\d?[-. ]{_MONTH}|{_MONTH}[-. ]\d\d?", re.I)


@dataclass(frozen=True)
class Row:
    number: int
    key: str
    says: Assignment


@dataclass(frozen=True)
class LabelTable:
    path: Path
    key: LabelKey
    rows: list[Row]
    broken: list[Unmatched]
    ignored_columns: list[str]


@dataclass(frozen=True)
class _Columns:
    headers: list[str]
    key: LabelKey
    key_at: int
    label_at: int | None
    group_at: int | None


def read_table(path: Path, domain: Domain, label_column: str | None, group_column: str | None) -> LabelTable:
    keys = (PATH, ITEM, *domain.label_keys)
    labels = (bare(label_column),) if label_column else ("label", *_OTHER_WORDS_FOR_LABEL, "group")
    tables, near_miss = [], None
    for rows in sheets.readings(path):
        top = list(islice(rows, TITLE_ROWS))
        headers = [(at, row) for at, row in enumerate(top) if _key_in(row, keys)]
        near_miss = near_miss or next((row for _, row in headers if len(row) > 1), None)
        wanted = {*labels, bare(group_column or "group")}
        if found := next(((at, row) for at, row in headers if wanted & set(map(bare, row))), None):
            columns = _columns(path, found[1], domain, keys, label_column, group_column)
            body = enumerate(chain(top[found[0] + 1 :], rows), start=found[0] + 2)
            tables.append(_table(path, domain, columns, body))
    if len(tables) > 1:
        raise CbirError(
            f"The label file {path} holds {len(tables)} tables of labels. Save each as its own file."
        )
    if tables:
        return tables[0]
    if near_miss:
        raise _no_such_column(path, label_column or "label", near_miss)
    raise CbirError(
        f"The label file {path} has no header row. It needs the column `label` and one of: "
        f"{', '.join(key.name for key in keys)}."
    )


def _key_in(row: Sequence[str], keys: Iterable[LabelKey]) -> tuple[LabelKey, str] | None:
    present = set(map(bare, row))
    return next(((key, name) for key in keys for name in key.headers if name in present), None)


def _columns(
    path: Path,
    headers: list[str],
    domain: Domain,
    keys: Sequence[LabelKey],
    label: str | None,
    group: str | None,
) -> _Columns:
    if len(headers) > sheets.MAX_COLUMNS:
        raise CbirError(f"The label file {path} has over {sheets.MAX_COLUMNS} columns. Keep those you need.")
    names = list(map(bare, headers))
    spelled = [meta_key(header) for header in headers if header]
    if twice := next((name for name in spelled if spelled.count(name) > 1), None):
        raise CbirError(f"The label file {path} has the column {twice} twice. Rename or remove one.")
    for asked in filter(None, (label, group)):
        if bare(asked) not in names:
            raise _no_such_column(path, asked, headers)
    if label and not domain.may_store(label):
        raise CbirError(
            f"The column {label} may identify a patient, so it cannot be the label. Choose another."
        )
    label_names = [bare(label)] if label else [name for name in names if name == "label"]
    label_names = label_names or [name for name in names if name in _OTHER_WORDS_FOR_LABEL]
    if len(label_names) > 1:
        choices = " or ".join(headers[names.index(name)] for name in label_names)
        raise CbirError(f"In {path}, the label could be {choices}. Choose one with --label-column.")
    group_names = [bare(group or "group"), *(name for key in keys if key.is_group for name in key.headers)]
    key, key_name = _key_in(headers, keys) or (PATH, "")
    label_at, group_at = (
        next((names.index(name) for name in wanted if name in names), None)
        for wanted in (label_names, group_names)
    )
    return _Columns(headers, key, names.index(key_name), label_at, group_at)


def _table(
    path: Path, domain: Domain, columns: _Columns, body: Iterable[tuple[int, list[str]]]
) -> LabelTable:
    headers, rows, broken = columns.headers, [], []
    taken = {columns.label_at, *([columns.key_at] if columns.key in (PATH, ITEM) else [])}
    others = {at: meta_key(name) for at, name in enumerate(headers) if name and at not in taken}
    # A group that is stored as a hash must not sit beside it in the clear.
    if columns.group_at is not None and (others.get(columns.group_at) == "group" or domain.hashes_groups):
        others.pop(columns.group_at, None)
    ignored = [headers[at] for at in others if at != columns.key_at and not domain.may_store(headers[at])]
    kept = {at: key for at, key in others.items() if domain.may_store(headers[at])}
    for number, row in body:
        if not any(row) or list(map(bare, row[:3])) == list(map(bare, headers[:3])):
            continue
        cells = [cell for cell, _ in zip_longest(row, headers, fillvalue="")]
        label, group = (
            cells[at] or None if at is not None else None for at in (columns.label_at, columns.group_at)
        )
        if problem := _problem(columns, cells, label, group):
            broken.append(Unmatched(number, shown_key(domain, columns.key, cells[columns.key_at]), problem))
        else:
            meta = {key: str(cells[at]) for at, key in kept.items() if cells[at]}
            rows.append(Row(number, cells[columns.key_at], Assignment(label, group, meta)))
    return LabelTable(path, columns.key, rows, broken, ignored)


def shown_key(domain: Domain, key: LabelKey, value: str) -> str:
    return value.partition("\n")[0] if domain.may_store(key.name) else "(not shown)"


def _problem(columns: _Columns, cells: list[str], label: str | None, group: str | None) -> str | None:
    key = cells[columns.key_at]
    if any(cells[len(columns.headers) :]):
        return "it has more cells than the header; put quotation marks round a value that holds the separator"
    if not key:
        return f"its {columns.key.name} is empty"
    if any("\n" in (cell or "") for cell in (key, label, group)):
        return "a cell runs over several lines; look for a quotation mark that is not closed"
    if (
        isinstance(key, sheets.Date)
        or isinstance(label, sheets.Date)
        or _GRADE_AS_DATE.fullmatch(label or "")
    ):
        return "a spreadsheet made a date of a value such as 11-1; format the column as text, and retype it"
    return None


def _no_such_column(path: Path, name: str, headers: Sequence[str]) -> CbirError:
    return CbirError(
        f"The label file {path} has no column {name}, only: {', '.join(filter(None, headers))}. "
        "Rename one, or choose with --label-column and --group-column."
    )
