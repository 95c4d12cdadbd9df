"""`export`: labels, features and rankings as tables, which by default say nothing of where a scan lies."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError
from domain_cbir.ranking.batches import nearest_to_each
from domain_cbir.ranking.matrices import runs_of
from domain_cbir.registry import part
from domain_cbir.results import Item, Progress
from domain_cbir.spelling import listed
from domain_cbir.store.atomic_files import written_whole
from domain_cbir.store.database import Store, require_outside
from domain_cbir.store.scan_cache import Scan
from domain_cbir.tables.arrays import Column, Table, save_csv, save_npz

_TABLES = ("labels", "features", "rankings")
_SAVERS = {"csv": save_csv, "npz": save_npz}
FORMATS = tuple(_SAVERS)


@dataclass(frozen=True)
class Export:
    """Writes the tables of the items `ids`, which rise. Use it inside one of the store's transactions."""

    store: Store
    domain: Domain
    scan: Scan
    ids: list[int]
    k: int
    identifiers: bool
    progress: Progress

    def write(self, folder: Path, tables: Collection[str], formats: Collection[str]) -> list[str]:
        """Write all of the files or none, and return their paths."""
        require_outside(self.store.path, folder)
        # A domain's own table is left out if it is empty.
        own = {
            name: build(self.store, self.ids)
            for name, build in _own_tables(self.domain).items()
            if name in tables
        }
        if not (tables := [name for name in tables if own.get(name, True)]):
            raise CbirError(
                f"These items have no {next(iter(own)).replace('_', ' ')}, so nothing was exported."
            )
        paths = {(name, suffix): folder / f"{name}.{suffix}" for name in tables for suffix in formats}
        if taken := next(filter(os.path.lexists, paths.values()), None):
            raise CbirError(f"{taken} exists, and was left alone. Export into a new folder.")
        builders = dict(zip(_TABLES, (self._labels, self._features, self._rankings), strict=True))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with ExitStack() as unfinished:
                built = {name: own.get(name) or builders[name]() for name in tables}
                for (name, suffix), path in paths.items():
                    progress = partial(self.progress, f"Writing {path.name}")
                    _SAVERS[suffix](built[name], unfinished.enter_context(written_whole(path)), progress)
                self.store.connection.require_unchanged()
        except OSError as error:
            raise CbirError(
                f"Nothing could be exported to {folder} ({error.strerror}). "
                "Name a folder that you may write to, on a disk with room."
            ) from error
        return list(map(str, paths.values()))

    def _labels(self) -> Table:
        rows = [self._label_row(item) for item in self.store.items.get(self.ids)]
        names = dict.fromkeys(name for row in rows for name in row)
        kinds = {name: int if name in ("id", "frames") else object for name in names}
        return {name: Column(np.array([row.get(name, "") for row in rows], kinds[name])) for name in names}

    def _label_row(self, item: Item) -> dict[str, object]:
        row = {"id": item.id, "label": listed(item.labels), "group": item.group or "", "frames": item.frames}
        shared = self.domain.meta_to_share(item)
        for key, value in [("path", item.paths[0]), *item.meta.items()] if self.identifiers else shared:
            row[_free_name(key, row)] = value
        return dict(row)

    def _features(self) -> Table:
        ranker, numbers = self.scan.ranker.plain, self.scan.numbers(self.ids)
        firsts, lengths = ranker.starts[numbers], np.diff(ranker.starts)[numbers]
        frames, rows = runs_of(np.zeros_like(firsts), lengths), runs_of(firsts, lengths)
        table = {"id": Column(np.repeat(self.ids, lengths)), "frame": Column(frames)}
        for key, term in ranker.profile.extractors.items():
            table[_free_name(term.name, table)] = Column(ranker.vectors[key], rows)
        return table

    def _rankings(self) -> Table:
        found = []
        for ranking in self._nearest_to_each():
            found.append(ranking)
            self.progress("Ranking", len(found), len(self.ids))
        counts = np.array([len(hits) for hits, _ in found])
        hits, distances = map(np.concatenate, zip(*found, strict=True))
        columns = np.repeat(self.ids, counts), runs_of(np.ones_like(counts), counts), self.scan.ids[hits]
        return dict(zip(("query", "rank", "id", "distance"), map(Column, (*columns, distances)), strict=True))

    def _nearest_to_each(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each item's hits and their distances, as a search among the wanted items gives them."""
        ranker, numbers = self.scan.ranker, self.scan.numbers(self.ids)
        groups = self.store.items.groups_of(self.ids)

        def kin(number: int) -> np.ndarray:
            item = int(self.scan.ids[number])
            return self.scan.numbers([item, *(self.store.items.grouped_with([item]) if groups[item] else [])])

        return nearest_to_each(ranker, numbers, np.sort(numbers), kin, self.k)


def tables_of(domain: Domain) -> tuple[str, ...]:
    """Name the tables that a collection of this domain can export."""
    return *_TABLES, *_own_tables(domain)


def _own_tables(domain: Domain) -> Mapping[str, Callable[[Store, Sequence[int]], Table]]:
    return getattr(part(domain.name, "exports"), "TABLES", {})


def chosen(given: str | Iterable[str] | None, known: tuple[str, ...], thing: str) -> list[str]:
    """Return those of the `known` names that are given, or all. Commas may stand between them."""
    names = ",".join([given] if isinstance(given, str) else given or known).lower().replace(",", " ").split()
    if not names or set(names) - set(known):
        unknown = min(set(names) - set(known), default="")
        raise CbirError(f"There is no {thing} {unknown!r} to export. Choose from: {', '.join(known)}.")
    return [name for name in known if name in names]


def _free_name(name: str, taken: Collection[str]) -> str:
    """It also names a member of the .npz, so it must not read as a path."""
    name = re.sub(r"[/\\\x00]", "_", name)
    return _free_name(f"{name}_", taken) if name in taken else name
