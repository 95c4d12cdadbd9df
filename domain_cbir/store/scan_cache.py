"""The matrices that a search scans: derived from the store, memory-mapped, and safe to delete.

Each file's name holds the collection's revision, so a stale one is never opened.
"""

import io
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.layers import Anchors, LayeredProfile, LayeredRanker, features_of
from domain_cbir.ranking.measure import Measure
from domain_cbir.ranking.ranker import Ranker
from domain_cbir.sources import digest_of
from domain_cbir.store.database import Store, side_folder
from domain_cbir.store.profiles import definition_of

_LAYOUT = 1  # raise it when a file of the same name would hold other values
_Writer = Callable[[IO[bytes]], None]


@dataclass(frozen=True, eq=False)
class Scan:
    """The ranker of one revision of a collection, and the id of each of its items."""

    revision: str
    ids: np.ndarray
    ranker: Ranker

    def numbers(self, ids: Iterable[int]) -> np.ndarray:
        """The ranker's number for each of these ids."""
        return self._number_of_id[np.fromiter(ids, np.int64)]

    def has(self, item: int) -> bool:
        return 0 < item < len(self._number_of_id) and self.ids[self._number_of_id[item]] == item

    @cached_property
    def _number_of_id(self) -> np.ndarray:
        numbers = np.zeros(self.ids.max() + 1, np.int64)
        numbers[self.ids] = np.arange(len(self.ids))
        return numbers


class ScanCache:
    """Use it inside one of the store's transactions."""

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, side_folder(store.path)
        self._revision = store.settings["revision"]

    def scan(self, profile: Profile) -> Scan:
        ids, lengths = self._array("items", lambda file: np.save(file, self._store.items.in_scan_order()))
        if not len(ids):
            unfinished = self._store.files.is_unfinished()
            advice = (
                "Its first `index` has not ended; if it was stopped, run it again"
                if unfinished
                else "Add some with `index`"
            )
            raise CbirError(f"The collection {self._store.path} has no items. {advice}.")
        starts = np.concatenate([[0], np.cumsum(lengths)])
        vectors = {key: self._matrix(term, int(starts[-1])) for key, term in profile.extractors.items()}
        measures = [self._measure(term, vectors[term.key]) for term in profile.terms]
        ranker = Ranker(features_of(profile), vectors, starts, measures)
        if isinstance(profile, LayeredProfile):
            whose = definition_of(replace(profile, share=1))
            ranker = LayeredRanker(
                profile,
                ranker,
                Anchors.of(ranker),
                lambda name, build: self.remember(f"{name} {whose}", build),
            )
        return Scan(self._revision, ids, ranker)

    def scan_of_all_features(self) -> Scan:
        return self.scan(Profile(tuple(self._store.profiles.kept_features().values())))

    def remember(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that holds until the items change. `name` must say all else that it depends on."""
        return self._array(name, lambda file: np.save(file, build()))

    def _matrix(self, term: Term, frames: int) -> np.ndarray:
        def write(file: IO[bytes]) -> None:
            rows = self._store.vectors.in_scan_order(term)
            first = next(rows)
            shape = frames, len(first or b"") // term.dtype.itemsize
            header = {"descr": term.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for row in chain([first], rows):
                if row is None:
                    raise CbirError(
                        f"The collection does not hold the feature {term.title} with these settings. "
                        "Activate the profile that needs it, or add it to the list of `index --features`."
                    )
                file.write(row)

        return self._array(f"vectors {term.key}", write)

    def _measure(self, term: Term, matrix: np.ndarray) -> Measure:
        def write(file: IO[bytes]) -> None:
            measure = Measure.fit(term, matrix)
            np.save(
                file, np.concatenate([[len(measure.weights)], measure.weights, measure.low, measure.span])
            )

        values = self._array(f"measure {term.key} {term.distance}", write).astype(np.float32)
        weights, ranges = np.split(values[1:], [int(values[0])])
        return Measure(term.distance, weights, *np.split(ranges, 2))

    def _array(self, name: str, write: _Writer) -> np.ndarray:
        path = self._folder / f"{self._revision}-{digest_of(f'{_LAYOUT} {name}'.encode())[:16]}.npy"
        with suppress(OSError, ValueError, EOFError):  # absent or cut short
            return np.asarray(np.load(path, mmap_mode="r"))
        with suppress(OSError):  # on a full or read-only disk, memory will do
            self._save(path, write)
            return np.asarray(np.load(path, mmap_mode="r"))
        memory = io.BytesIO()
        write(memory)
        memory.seek(0)
        return np.load(memory)

    def _save(self, path: Path, write: _Writer) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        self._store.drop_stale_cache()
        handle, partial = tempfile.mkstemp(prefix=path.name, dir=self._folder)
        try:
            with open(handle, "wb") as file:
                write(file)
                file.flush()
                os.fsync(handle)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
