"""Takes out of the scan cache what the collection no longer holds, and keeps the rest in place."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.sources import digest_of
from domain_cbir.store.atomic_files import is_as_saved, save_array
from domain_cbir.store.leases import withdraw
from domain_cbir.store.row_files import RowFile, locked
from domain_cbir.store.side_folders import REWRITTEN, delete, side_folder

if TYPE_CHECKING:
    from domain_cbir.store.database import Store
    from domain_cbir.store.scan_cache import CorpusTables

LAYOUT = "v4"  # raise it when a file of the same name would hold other values
EXAMPLES = "items"  # the name of the array that lists them
FIT = ".fit.npy"  # ends the name of an array that lasts as the matrices do
# Readers are waited for as long as a copy without the rows would take. Windows allows no such copy.
_COPIED_A_SECOND, _LEAST_SECONDS = 500e6, 0.0 if os.name == "posix" else 5.0


def drop_outdated_files(store: "Store") -> list[Path]:
    """Delete the files of earlier revisions, eras and releases, and return those that would not go."""
    # Listed first, so that no file of a revision that comes meanwhile is taken for outdated.
    files, tokens = list(side_folder(store.path).glob("*-*")), store.latest_tokens()
    in_use = (*(f"{token}-{LAYOUT}-" for token in tokens), REWRITTEN)  # and its journal
    return delete([file for file in files if not file.name.startswith(in_use)])


def sweep(store: "Store") -> list[Path]:
    """Drop what is outdated, and erase the rows of what was removed. Returns the files that still hold any.

    It goes by the collection as it is now, so it also finishes what a killed process began.
    """
    folder = side_folder(store.path)
    if not folder.is_dir():
        return []
    try:
        with locked(folder):
            drop_outdated_files(store)
            with store.reading():
                era, struck = store.settings.era, list(_strike_out(store, folder))
            passes = [path for file in struck for path in file.old_passes()]
        # Without the lock, which a reader may need in order to finish.
        _wait_to_withdraw(passes, max(sum(file.size for file in struck) / _COPIED_A_SECOND, _LEAST_SECONDS))
        with locked(folder):
            left = [path for stem, files in _matrices(folder, era).items() for path in _erase(stem, files)]
            return left + drop_outdated_files(store)
    except OSError:  # a matrix that cannot be changed may still be deleted
        return clear(folder)


def clear(folder: Path) -> list[Path]:
    """Delete a whole cache, and return the files that would not go."""
    files = [file for file in folder.glob("*-*") if not file.name.startswith(REWRITTEN)]
    return delete(sorted(files, key=lambda file: file.suffix != ".npy"))  # no table may outlast a pass


def stem_of(folder: Path, tables: "CorpusTables", token: str, name: str) -> Path:
    """Return the path, without its ending, of what a corpus keeps under this name while the token holds."""
    return folder / f"{token}-{LAYOUT}-{digest_of(f'{tables.settings.prefix} {name}'.encode())[:16]}"


def features_named(tables: "CorpusTables", keys: Iterable[str]) -> list[str]:
    """Name some features of a corpus, as its matrices record what they are made of."""
    return [f"{tables.settings.prefix} {key}" for key in keys]


def _matrices(folder: Path, era: str) -> dict[Path, list[Path]]:
    """The files of each matrix by its stem, with whatever a killed process left of it."""
    files, length = defaultdict(list), len(f"{era}-{LAYOUT}-") + 16
    for path in folder.glob(f"{era}-{LAYOUT}-*"):
        if FIT not in path.name:
            files[path.with_name(path.name[:length])].append(path)
    return files


def _strike_out(store: "Store", folder: Path) -> Iterator[RowFile]:
    """Yield the matrices that have rows to erase. Those of features that are no longer kept are given up."""
    removal, corpora = store.settings.removal, cache(partial(_contents, store, folder))
    for stem in _matrices(folder, store.settings.era):
        if (file := RowFile.at(stem)) and not file.has_followed(removal):
            staying = [fingerprints for features, fingerprints in corpora() if file.is_made_of(features)]
            if not (staying and is_as_saved(file.table)):
                file.table.unlink()  # which makes leftovers of the other files
                continue
            file.strike_out_all_but(staying[0], removal)
        if file and file.has_rows_to_erase:
            yield file


def _contents(store: "Store", folder: Path) -> list[tuple[list[str], np.ndarray]]:
    """The features and fingerprints of each corpus that has any. Its list is saved for the next search."""
    contents = []
    for tables in store.corpora():
        with suppress(CbirError):  # a profile that cannot be read must not keep anything from being erased
            if (layout := tables.vectors.layout()).size:
                contents.append((features_named(tables, tables.profiles.kept_features()), layout[2]))
                stem = stem_of(folder, tables, tables.settings["revision"], EXAMPLES)
                with suppress(OSError):
                    save_array(Path(f"{stem}.npy"), layout)
    return contents


def _wait_to_withdraw(passes: list[Path], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not all(map(withdraw, passes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _erase(stem: Path, paths: list[Path]) -> list[Path]:
    if not (file := RowFile.at(stem)):
        return delete(paths)
    try:
        if file.has_rows_to_erase:
            file.erase()
    except PermissionError:  # Windows, while a reader holds on. The next sweep tries again.
        return [file.rows]
    return delete(file.leftovers())
