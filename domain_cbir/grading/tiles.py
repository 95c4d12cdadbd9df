"""Reads the sheet that lists a rig's colour tiles: a photo, an Rd and a +b for each."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from domain_cbir.errors import CbirError
from domain_cbir.grading.targets import Target, read_tile
from domain_cbir.labels.files import readings
from domain_cbir.labels.files.sheet import Sheet
from domain_cbir.labels.hvi import colour_fault, meaning_of, readings_of, with_plus_b_restored
from domain_cbir.labels.names import bare
from domain_cbir.labels.table.body import MAX_TITLE_ROWS
from domain_cbir.labels.table.columns import PATH
from domain_cbir.labels.table.titles import is_footer

MOST_TILES = 100


@dataclass(frozen=True, eq=False)
class Tile:
    name: str
    rd: float
    plus_b: float
    photo: Target


def read_tiles(path: Path) -> list[Tile]:
    """The photos' paths are relative to the sheet."""
    sheet, header = _table(path)
    photo_at = next(at for at, name in enumerate(header) if bare(name) in PATH.headers)
    rows: dict[Path, tuple[int, dict[str, float]]] = {}
    for number, cells in sheet.rows:
        name, said = "".join(cells[photo_at : photo_at + 1]), dict(zip(header, cells, strict=False))
        colour, where = readings_of(said), f"Row {number} of the tile sheet {path}"
        if with_plus_b_restored(cells) == header or not (colour or (name and Path(name).suffix)):
            continue  # empty, units or a note
        if is_footer([name, *cells]):
            continue
        if "\0" in name:
            raise CbirError(f"{where} has a control character in its path. Retype it.")
        if any(cells[len(header) :]):
            raise CbirError(f"{where} has more cells than the header. Put decimal commas in quotation marks.")
        if not (name and {"rd", "plus_b"} <= colour.keys()):
            raise CbirError(
                f"{where} has {colour_fault(said) or 'no path, Rd or +b'}. Give each tile all three."
            )
        if (photo := path.parent / name.replace("\\", "/")) in rows:
            raise CbirError(f"{where} names {name} again, after row {rows[photo][0]}. List each tile once.")
        rows[photo] = number, colour
    if not 1 <= len(rows) <= MOST_TILES:
        raise CbirError(f"The tile sheet {path} lists {len(rows)} tiles. Give it from 1 to {MOST_TILES}.")
    return [
        Tile(photo.name, colour["rd"], colour["plus_b"], read_tile(photo))
        for photo, (_, colour) in rows.items()
    ]


def _table(path: Path) -> tuple[Sheet, list[str]]:
    """The sheet, read as far as its header."""
    headed = ((sheet, header) for sheet in readings(path) if (header := _header(sheet)))
    if not (first := next(headed, None)):
        raise CbirError(
            f"The tile sheet {path} has no header row with all of path, Rd and +b. Add what it lacks."
        )
    if first[0].name and (second := next(headed, None)):
        raise CbirError(
            f"{path} lists tiles on the sheets {first[0].name} and {second[0].name}. Hide all but one."
        )
    return first


def _header(sheet: Sheet) -> list[str] | None:
    for _, cells in islice(sheet.rows, MAX_TITLE_ROWS + 1):
        header = with_plus_b_restored(cells)
        if {"rd", "plus_b"} <= set(map(meaning_of, header)) and set(map(bare, header)) & set(PATH.headers):
            return header
    return None
