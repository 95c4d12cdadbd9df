"""Searches with each row of a sheet of boxes. The rows' files need not be indexed."""

import os
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import cast

from domain_cbir.domains.medical import dicom_files
from domain_cbir.domains.medical.lesions import masks
from domain_cbir.domains.medical.lesions.descriptions import LESIONS_AT_ONCE, describe
from domain_cbir.domains.medical.lesions.pictures import described_frames
from domain_cbir.domains.medical.lesions.queries import LesionQuery, answered, boxed, described
from domain_cbir.domains.medical.lesions.records import LESIONS
from domain_cbir.domains.medical.lesions.results import LesionResult
from domain_cbir.domains.medical.lesions.rows import LesionRow, Unreadable, lesion_rows
from domain_cbir.domains.medical.lesions.sheets import Locator
from domain_cbir.domains.medical.sheets import MedicalRules
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.errors import CbirError
from domain_cbir.indexing.originals import read_again
from domain_cbir.labels.rows import read_table
from domain_cbir.labels.rules import sheet_rules
from domain_cbir.labels.table import PATH
from domain_cbir.results import Item, NothingUsable, Progress, Result, Results, no_progress
from domain_cbir.search.corpus import Part, Searchable
from domain_cbir.search.queries import Query
from domain_cbir.search.searcher import Searcher


def answer_sheet(
    corpus: Searchable, searcher: Searcher, file: Path, encoding: str | None, progress: Progress
) -> Results:
    """Return one result for each row, in order. That of a row which cannot be used has a `problem`."""
    sheet, results = _Sheet(corpus, file, encoding, searcher.request.group), Results()
    if len(sheet.rows) > 1 and searcher.request.has_feedback:
        raise CbirError(f"Feedback is for one query, and the sheet has {len(sheet.rows)}. Use --box for one.")
    for first in range(0, len(sheet.rows), LESIONS_AT_ONCE):
        rows = sheet.rows[first : first + LESIONS_AT_ONCE]
        boxes = list(map(sheet.query_of, rows))
        sound = described(
            corpus, searcher.scan.ranker.profile, [one for one in boxes if not isinstance(one, str)]
        )
        for row, box in zip(rows, boxes, strict=True):
            query = box if isinstance(box, str) else next(sound)
            results.append(sheet.failure(row, query) if isinstance(query, str) else answered(searcher, query))
            progress("Searching", len(results), len(sheet.rows))
    return results


class _Sheet:
    """The rows of a sheet, and the queries that they stand for. `group` is that of rows which name none."""

    def __init__(self, corpus: Searchable, file: Path, encoding: str | None, group: str | None) -> None:
        self._corpus, self._domain, self._group = corpus, corpus.domain, group
        self._rules = cast(MedicalRules, sheet_rules(corpus.domain, encoding=encoding))
        self._table = table = read_table(file, self._rules)
        if not self._rules.lesion_columns.marks_lesions:
            raise CbirError(f"{file} has no boxes. Give it the columns x, y, width and height, or mask.")
        marking = {one.row.number: one for one in lesion_rows(self._rules.lesion_columns, table)}
        self.rows = [
            marking.get(row.number) or LesionRow(row, row.problem or "it has no box or mask")
            for row in table.rows
            if row.number in marking or not row.may_be_footer
        ]
        if not self.rows:
            raise CbirError(f"{file} has no rows under its header. Add one for each box.")
        self._whole, self._members = lru_cache(8)(self._read), lru_cache(1024)(corpus.group_named)

    def query_of(self, row: LesionRow) -> LesionQuery | str:
        """Return a row's query, which has no vectors yet, or the reason why it has none."""
        try:
            whole, lesions = self._located(row)
        except Unreadable as error:
            return str(error)
        if len(lesions) != 1:
            return f"its mask has {len(lesions)} lesions; give each a row, with its own mask or mask_value"
        item, kin = (
            replace(whole.item, label=next(iter(row.labels or ()), None), labels=list(row.labels or ())),
            whole.kin,
        )
        if name := row.row.group or self._group:
            group, members = self._members(name)
            item, kin = replace(item, group=group), [*kin, *members]
            whole = replace(whole, unknown_kin=None)
        frame = described_frames(lesions[0])[0]
        whole = replace(whole, item=item, kin=kin)
        return boxed(whole, (frame + 1, frame + 1), lesions[0][frame].box, row.row.number.row)

    def failure(self, row: LesionRow, reason: str) -> Result:
        """Return the result of a row that cannot be searched with."""
        named = row.row.key if self._table.key is PATH else row.row.shown_key
        item = Item(None, [self._on_disk(row) or named], 0, None, None, {}, [])
        number = row.row.number
        return LesionResult(item, [], [], corpus=LESIONS, problem=f"Row {number}: {reason}.", row=number.row)

    def _located(self, row: LesionRow) -> tuple[Query, list[masks.Outlines]]:
        """A file that is on the disk is taken as it is, however like an indexed one its path may look."""
        if row.problem:
            raise Unreadable(row.problem)
        whole = self._whole(path) if (path := self._on_disk(row)) else None
        has_volume = row.mask and masks.is_volume(row.mask)
        if whole is None or has_volume or (row.instance_number is not None and whole.item.frames > 1):
            if whole and not whole.own:
                raise Unreadable("its series is not indexed; give a box, and its slice in a column slice")
            return self._indexed(row)
        frame = self._frame_of(row, whole)
        if row.outline:
            return whole, [{frame: row.outline}]
        regions = masks.read_picture(row.mask or Path(), frame, self._size_of(whole, frame))
        return whole, masks.lesions_in(regions, row.mask_value, (1.0, 1.0), whole=bool(row.name))

    def _indexed(self, row: LesionRow) -> tuple[Query, list[masks.Outlines]]:
        """Of several collections, those that have what the row names must all have the same scan."""
        holders = [(part, one) for part, one in self._locators if one.matcher.find(row.row).items]
        if self._table.key is PATH and not holders:
            raise Unreadable("its file is not there; give its path from the sheet's folder, or in full")
        found, reasons = [], []
        for part, locator in holders or self._locators[:1]:
            try:
                item, lesions = locator.locate(row)
            except Unreadable as error:
                reasons.append(error)
            else:
                found.append((self._whole(part.outer(item)), lesions))
        if len({whole.key for whole, _ in found}) > 1:
            raise Unreadable("it fits scans in several collections; name its slice by a path or a UID")
        if not found:
            raise reasons[0]
        return found[0]

    def _frame_of(self, row: LesionRow, whole: Query) -> int:
        origins = whole.item.origins
        frames = [at for at, one in enumerate(origins) if row.file_frame in (None, one.number + 1)]
        if row.instance and len(frames) > 1:
            named = {
                origin
                for some, data in read_again(self._domain, origins)
                if not isinstance(data, str) and dicom_files.parse(data).get("SOPInstanceUID") == row.instance
                for origin in some
            }
            frames = [at for at in frames if origins[at] in named]
        if row.slice and len(frames) > 1:
            frames = [at for at in frames if at + 1 == row.slice]
        if len(frames) > 1:
            raise Unreadable(f"it could mean {len(frames)} slices; name one file, or add a column slice")
        if not frames:
            raise Unreadable("its path holds no such slice")
        return frames[0]

    def _size_of(self, whole: Query, frame: int) -> tuple[int, int]:
        (description,) = describe(self._domain, (), [[(whole.item.origins[frame], (0, 0, 1, 1))]])
        if isinstance(description, str):
            raise Unreadable(description)
        return description.scale.size

    def _read(self, asked: str | int) -> Query:
        if isinstance(asked, int):
            return self._corpus.query_of_item(asked, None)
        try:
            queries, _ = self._corpus.queries(None, asked, None, no_progress)
        except NothingUsable as error:
            reason = error.skipped[0].reason if error.skipped else "it holds no scan"
            raise Unreadable(f"its path cannot be used: {reason}") from error
        if len(queries) > 1:
            raise Unreadable(f"its path holds {len(queries)} series; name the slice's own file")
        return queries[0]

    def _on_disk(self, row: LesionRow) -> str | None:
        if self._table.key is not PATH or not row.row.key:
            return None
        typed = os.path.expanduser(row.row.key)
        paths = (self._table.path.parent / one for one in (typed, typed.replace("\\", "/")))
        return next((str(path) for path in paths if os.path.exists(path)), None)

    @cached_property
    def _locators(self) -> list[tuple[Part, Locator]]:
        return [
            (part, Locator(cast(MedicalStore, part.corpus.store), self._rules, self._table))
            for part in self._corpus.parts
        ]
