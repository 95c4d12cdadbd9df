"""The matrices that a search scans: derived from the store, memory-mapped, and safe to delete.

None is ever stale. A matrix holds rows by the fingerprints of items, and follows the collection in place.
All else is small, and has the collection's revision in its name.
"""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Protocol, Self
from weakref import WeakValueDictionary

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.layers import Anchors, LayeredProfile, LayeredRanker, features_of
from domain_cbir.ranking.matrices import as_stored, rearranged, runs_of
from domain_cbir.ranking.measure import Measure
from domain_cbir.ranking.ranker import Ranker, Vectors, in_pieces
from domain_cbir.store.atomic_files import is_as_saved, save_array
from domain_cbir.store.cache_sweep import (
    EXAMPLES,
    FIT,
    LAYOUT,
    clear,
    drop_outdated_files,
    features_named,
    stem_of,
)
from domain_cbir.store.database import Store
from domain_cbir.store.leases import Lease
from domain_cbir.store.profiles import Profiles, definition_of
from domain_cbir.store.row_files import RowFile, RowsOf, locked
from domain_cbir.store.settings import Settings
from domain_cbir.store.side_folders import side_folder

_BYTES_AT_ONCE = 16 << 20
_LATEST_OF_A_KIND = 8
_MOST_BYTES_READ = 32 << 20  # a larger array is mapped, which on Windows keeps it from being deleted


class StoredVectors(Protocol):
    """The vectors of a corpus's examples. `VectorTable` has those of items, and describes each method."""

    def layout(self) -> np.ndarray: ...

    def of_frames(self, term: Term, ids: list[int], /) -> Iterator[bytes]: ...

    def provisional(self) -> list[int]: ...

    def other_versions(self, keys: Collection[str]) -> list[str]: ...

    def keep_only(self, keys: Iterable[str]) -> bool: ...


class CorpusTables(Protocol):
    """What a scan is built from. The `Store` itself has these for its items."""

    @property
    def settings(self) -> Settings: ...

    @property
    def profiles(self) -> Profiles: ...

    @property
    def vectors(self) -> StoredVectors: ...


@dataclass(frozen=True, eq=False)
class Scan:
    """The ranker of one revision of a corpus, and the id of each of its examples.

    `lately` holds arrays that were worked out from it, since a read-only disk cannot. No row that it
    maps is erased while its `lease` is held, which is for as long as it lives unless it is `lent_to` a store.
    """

    revision: str
    ids: np.ndarray
    ranker: Ranker
    lately: dict[Path, np.ndarray] = field(default_factory=dict, repr=False)
    _settled: "Scan | None" = None
    lease: Lease = field(default_factory=Lease, repr=False)

    def lent_to(self, store: Store) -> Self:
        """Let a new scan be used only until the store closes, and after that by way of `is_renewed_for`."""
        store.at_close.callback(self.lease.give_back)
        return self

    def is_renewed_for(self, store: Store) -> bool:
        """Lend it again, unless rows have been erased from its files since."""
        return self.lease.renew() and bool(self.lent_to(store))

    @property
    def settled(self) -> "Scan":
        """The scan without the provisional examples. Whatever is fitted or learned, is so from this."""
        return self._settled or self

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


class _Building:
    """An array that one thread builds for all that ask meanwhile, as a server's do after each change."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.array: np.ndarray | None = None


# By process too, since the thread that holds a lock does not survive `fork`.
_buildings = WeakValueDictionary[tuple[int, Path], _Building]()


class ScanCache:
    """Builds and keeps the scans of one corpus. Use it inside one of the store's transactions."""

    def __init__(self, store: Store, tables: CorpusTables | None = None) -> None:
        tables = tables or store
        self._store, self._folder = store, side_folder(store.path)
        self._vectors, self._profiles = tables.vectors, tables.profiles
        self._tables, self._revision = tables, tables.settings["revision"]
        self._era, self._removal = tables.settings.era, tables.settings.removal

    def scan(self, profile: Profile) -> Scan:
        """Return the scan by this profile. The corpus must not be empty."""
        layout, lease = self._layout, Lease()
        vectors = {
            key: self._matrix(
                _matrix_name(term), [key], layout, partial(self._stored_rows, term, layout[0]), lease
            )
            for key, term in profile.extractors.items()
        }
        is_settled = self.remember("settled", lambda: ~np.isin(layout[0], self._vectors.provisional()))
        if is_settled.all() or not is_settled.any():
            return Scan(self._revision, layout[0], self._ranker(profile, layout, vectors, lease), lease=lease)
        part, rows = layout[:, is_settled], np.flatnonzero(is_settled.repeat(layout[1]))
        of_part = {key: rearranged(*as_stored(one, rows), np.ones_like(rows)) for key, one in vectors.items()}
        settled = Scan(self._revision, part[0], self._ranker(profile, part, of_part, lease, name="settled "))
        ranker = self._ranker(profile, layout, vectors, lease, fitted_on=settled.ranker.plain)
        return Scan(self._revision, layout[0], ranker, _settled=settled, lease=lease)

    def scan_of_all_features(self) -> Scan:
        return self.scan(self._profiles.kept())

    def remember(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        """Build an array, or load it until the items change. `name` must say all else that it depends on."""
        return self._loaded_or_built(Path(f"{self._stem(self._revision, name)}.npy"), build)

    def remember_for_good(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        """As `remember`, for a rough fit that stays while items come and go.

        It outlasts what is forgotten, so it must be rounded until it holds no value of any one frame.
        """
        return self._loaded_or_built(Path(f"{self._stem(self._era, name)}{FIT}"), build)

    def remember_lately(
        self, scan: Scan, kind: str, name: str, build: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """As `remember`, for a `kind` of array that takes ever new names. Only the latest few are kept."""

        def build_in_place_of_the_oldest() -> np.ndarray:
            with suppress(OSError):
                saved = sorted(self._folder.glob(f"*.{kind}.npy"), key=lambda one: -one.stat().st_mtime_ns)
                for old in saved[_LATEST_OF_A_KIND - 1 :]:
                    old.unlink()
            return build()

        path = Path(f"{self._stem(self._revision, name)}.{kind}.npy")
        if (array := scan.lately.get(path)) is None:
            if len(scan.lately) >= _LATEST_OF_A_KIND:
                scan.lately.clear()
            array = scan.lately[path] = self._loaded_or_built(path, build_in_place_of_the_oldest)
        return array

    def is_damaged(self) -> bool:
        """Whether any of its files differs from what was written."""
        for pattern, is_sound in ("*.npy", is_as_saved), ("*.rows", _are_as_written):
            for path in self._folder.glob(f"*-{LAYOUT}-{pattern}"):
                with suppress(FileNotFoundError):  # outdated this instant
                    if not is_sound(path):
                        return True
        return False

    def unsound_features(self) -> list[str]:
        """The titles of those whose stored values are not finite, or are not what was cached."""
        terms = self._profiles.kept_features().values()
        return [term.title for term in terms if len(self._layout[0]) and not self._is_sound(term)]

    def clear(self) -> None:
        clear(self._folder)

    @cached_property
    def _layout(self) -> np.ndarray:
        return self.remember(EXAMPLES, self._vectors.layout)

    def _ranker(
        self,
        profile: Profile,
        layout: np.ndarray,
        vectors: Vectors,
        lease: Lease,
        *,
        fitted_on: Ranker | None = None,
        name: str = "",
    ) -> Ranker:
        """Rank the examples of `layout`, with the scales and anchors of `fitted_on` or with their own."""
        lengths = layout[1]
        starts = np.concatenate([[0], np.cumsum(lengths)])

        def derive(derived: str, function: Callable[[Vectors], np.ndarray]) -> np.ndarray:
            def rows_of(places: np.ndarray) -> Iterator[np.ndarray]:
                return in_pieces(function, vectors, runs_of(starts[places], lengths[places]))

            return self._matrix(name + derived, vectors, layout, rows_of, lease)

        measures = (
            fitted_on.measures
            if fitted_on
            else [self._measure(term, vectors[term.key]) for term in profile.terms]
        )
        ranker = Ranker(features_of(profile), vectors, starts, measures, derive, self.remember_for_good)
        if not isinstance(profile, LayeredProfile):
            return ranker
        whose = definition_of(replace(profile, share=1))
        return LayeredRanker(
            profile,
            ranker,
            Anchors.of(fitted_on or ranker),
            lambda array, build: self.remember(f"{name}{array} {whose}", build),
            whose,
        )

    def _loaded_or_built(self, path: Path, build: Callable[[], np.ndarray]) -> np.ndarray:
        with suppress(OSError, ValueError, EOFError):  # absent or cut short
            array = np.asarray(np.load(path, "r" if path.stat().st_size > _MOST_BYTES_READ else None))
            array.flags.writeable = False
            return array
        building = _buildings.setdefault((os.getpid(), path), _Building())
        with building.lock:
            if building.array is None:
                building.array = build()
                with suppress(OSError):  # on a full or read-only disk, memory will do
                    if self._revision in self._store.latest_tokens():
                        drop_outdated_files(self._store)
                        save_array(path, building.array)
            return building.array

    def _matrix(
        self, name: str, keys: Iterable[str], layout: np.ndarray, rows_of: RowsOf, lease: Lease
    ) -> np.ndarray:
        """Map the rows of these examples, which are made of the features `keys`. New ones are appended."""
        (_, lengths, fingerprints), stem = layout, self._stem(self._era, name)
        if (matrix := _stored_matrix(stem, layout, lease)) is not None:
            return matrix
        with suppress(OSError), locked(self._folder):
            # Asked under the lock, so that a removal either stops this or is swept after it.
            is_current = {self._era, self._removal} <= set(self._store.latest_tokens())
            if is_current:
                file = RowFile.at(stem) or RowFile(stem, self._removal, features_named(self._tables, keys))
                file.add(fingerprints, lengths, rows_of)
            if (matrix := _stored_matrix(stem, layout, lease)) is not None:
                return matrix
        return np.concatenate(list(rows_of(np.arange(len(lengths)))))

    def _stored_rows(self, term: Term, ids: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
        rows = self._vectors.of_frames(term, ids[places].tolist())
        for first in rows:
            some = [first, *islice(rows, _BYTES_AT_ONCE // len(first or b"?"))]
            if not all(some):
                raise self._lack_of(term)
            yield np.frombuffer(b"".join(some), term.dtype).reshape(len(some), -1)

    def _lack_of(self, term: Term) -> CbirError:
        if self._vectors.other_versions([term.key]):
            return CbirError(
                f"The collection's {term.title} was made by another release's extractor, and cannot be "
                "compared with this one's. Run `index` on any of its folders: all are then taken anew."
            )
        return CbirError(
            f"The collection does not hold the feature {term.title} with these settings. "
            "Activate the profile that needs it, or add it to the list of `index --features`."
        )

    def _is_sound(self, term: Term) -> bool:
        ids = self._layout[0]
        cached = _stored_matrix(self._stem(self._era, _matrix_name(term)), self._layout, Lease())
        first = 0
        for rows in self._stored_rows(term, ids, np.arange(len(ids))):
            as_cached = cached is None or np.array_equal(cached[first : first + len(rows)], rows)
            if not (as_cached and np.isfinite(rows).all()):
                return False
            first += len(rows)
        return True

    def _measure(self, term: Term, matrix: np.ndarray) -> Measure:
        def build() -> np.ndarray:
            measure = Measure.fit(term, matrix)
            return np.concatenate([[len(measure.weights)], measure.weights, measure.low, measure.span])

        values = self.remember(f"measure {term.key} {term.distance}", build).astype(np.float32)
        weights, ranges = np.split(values[1:], [int(values[0])])
        return Measure(term.distance, weights, *np.split(ranges, 2))

    def _stem(self, token: str, name: str) -> Path:
        return stem_of(self._folder, self._tables, token, name)


def _stored_matrix(stem: Path, layout: np.ndarray, lease: Lease) -> np.ndarray | None:
    """Map the rows of these examples in their order, or return None unless the file has them all."""
    with suppress(FileNotFoundError):  # its pass was withdrawn this instant
        return file.matrix(layout[2], layout[1], lease) if (file := RowFile.at(stem)) else None
    return None


def _are_as_written(rows: Path) -> bool:
    """A file of rows that no table names is never read."""
    file = RowFile.at(rows.with_name(rows.name.rpartition("-")[0]))
    return not (file and file.rows == rows) or file.are_rows_sound()


def _matrix_name(term: Term) -> str:
    return f"vectors {term.key}"
