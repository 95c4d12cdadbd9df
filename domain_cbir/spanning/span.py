"""`Span`, the public API for searching several collections as one."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from domain_cbir.collection import Collection, File
from domain_cbir.errors import CbirError
from domain_cbir.results import (
    Contours,
    Hit,
    Origin,
    Progress,
    Result,
    Results,
    SpanId,
    no_progress,
)
from domain_cbir.search.corpus import Corpus, Scope
from domain_cbir.search.previews import Preview
from domain_cbir.search.queries import Readings
from domain_cbir.search.request import Request
from domain_cbir.sources import Paths
from domain_cbir.spanning.agreement import agreed_profile
from domain_cbir.spanning.corpus import JoinedCorpus
from domain_cbir.spanning.groups import Translations, files_to_keep
from domain_cbir.spanning.ids import with_ids
from domain_cbir.spanning.scans import Union
from domain_cbir.spanning.shares import Outdated
from domain_cbir.store import database
from domain_cbir.store.profiles import NamedProfile
from domain_cbir.store.scan_cache import Scan
from domain_cbir.workers.keepers import Keepers

MOST_COLLECTIONS = 50  # each keeps a dozen files open, and a process may be allowed only 1,024
_FEEDBACK = "relevant", "irrelevant", "session"
_TRIES = 3  # of a search during which a collection changes


class Span:
    """Several collections of one domain and profile, which are searched as one that held everything.

    Keep it for many searches: the collections stay mapped until one changes. With a `scheduler`, each is
    scanned by one of its Dask workers, which keeps it mapped. A `with` block ends that connection.
    """

    def __init__(self, paths: Iterable[File], *, scheduler: str | None = None) -> None:
        self.collections = _opened([paths] if isinstance(paths, str | os.PathLike) else list(paths))
        self.domain, files = self.collections[0].domain, [one.path for one in self.collections]
        self.domain.also_reading(files[1:])
        self.names = dict(zip(_names(files), map(str, files), strict=True))
        self._keepers = None if scheduler is None else Keepers(scheduler, list(self.names.values()))
        self._scans: dict[tuple[int, str], Scan] = {}  # by the collection's place, and the corpus
        self._unions: dict[str, Union] = {}
        self._files: dict[Hashable, Translations] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<span of the {self.domain.name} collections {', '.join(self.names)}>"

    def close(self) -> None:
        """Unmap the collections here, and leave the scheduler. Its workers keep theirs for the next span."""
        self._scans, self._unions, self._files = {}, {}, {}
        if self._keepers:
            self._keepers.close()

    def id(self, text: str) -> SpanId:
        """Read an id as it is printed, such as `chest#12`."""
        name, _, number = str(text).strip().rpartition("#")
        if name not in self.names or not re.fullmatch(r"[0-9]{1,18}", number):
            raise CbirError(
                f"{str(text)[:80]!r} is no id of these collections. Write NAME#NUMBER, "
                f"where the name is one of: {', '.join(self.names)}."
            )
        return SpanId(int(number), self.names[name], name)

    def read(self, paths: Paths, *, progress: Progress = no_progress) -> Readings:
        """Decode the items under `paths` once, for any number of searches, as `Collection.read` does."""
        return self.collections[0].read(paths, progress=progress)

    def search(self, paths: Any = None, k: int = 10, **options: Any) -> Results:
        """Search as each of the collections does, with the same arguments but those of feedback.

        Every id in the results is a `SpanId`, and each hit names its `collection`. A bare number that is
        given as an id is one of the first collection.
        """
        if any(options.get(name) for name in _FEEDBACK):
            raise CbirError(
                "Judgements are kept in one collection, so feedback cannot refine a search of several. "
                "Leave out --relevant, --irrelevant, --session and --interactive, or search one alone."
            )
        for _ in range(_TRIES - 1):
            with suppress(Outdated):
                return self._search(paths, k, options)
        return self._search(paths, k, options)

    def previews(self, origins: Iterable[Origin], side: int = 256) -> Iterator[tuple[Origin, Preview]]:
        """Draw frames, as `Collection.previews` does."""
        return self.collections[0].previews(origins, side)

    def view_for(self, result: Result) -> str:
        """Name the best view of a query, as `Collection.view_for` does."""
        return self.collections[0].view_for(result)

    def contours(self, hits: Iterable[Hit]) -> dict[int, Contours]:
        """Trace hits, as `Collection.contours` does."""
        hits, traced = list(hits), dict[int, Contours]()
        for collection, (name, path) in zip(self.collections, self.names.items(), strict=True):
            own = collection.contours(with_ids([hit for hit in hits if hit.collection == path], int))
            traced |= {SpanId(example, path, name): lines for example, lines in own.items()}
        return traced

    def _search(self, paths: Any, k: int, options: dict[str, Any]) -> Results:
        doubts: dict[int, str] = {}
        results = self.collections[0].search(paths, k, **options, _widen=partial(self._widened, doubts))
        if len(results) == 1 and results[0].problem and results[0].frames:  # else it is a sheet's row
            raise CbirError(results[0].problem)
        places = list(self.names.items())

        def public(outer: int) -> SpanId:
            own, place = divmod(outer, len(places))
            return SpanId(own, places[place][1], places[place][0])

        results[:] = with_ids([self._with_doubts(result, doubts) for result in results], public)
        return results

    @contextmanager
    def _widened(self, doubts: dict[int, str], first: Scope, request: Request) -> Iterator[Scope]:
        """Open the other collections beside the first. `doubts` gains the hits whose groups are not sure."""
        self._files = files = files_to_keep(self._files)
        corpora: dict[str, JoinedCorpus] = {}

        def joined(name: str) -> JoinedCorpus:
            if name not in corpora:
                own = cast(Corpus, first.corpus(name))
                others = (type(own)(one, self.domain) for one in stores)
                corpora[name] = JoinedCorpus([own, *others], files, self.id)
            return corpora[name]

        with ExitStack() as stack:
            stores = [stack.enter_context(database.opened(one.path)) for one in self.collections[1:]]
            for store in stores:
                stack.enter_context(store.reading())
            yield Scope(joined, partial(self._scanning, request))
            for corpus in corpora.values():
                doubts |= corpus.doubts()

    def _scanning(
        self, request: Request, corpus: JoinedCorpus, name: str | None
    ) -> tuple[Scan, NamedProfile]:
        named, scans = agreed_profile(corpus.filled, name), []
        for part in corpus.filled:
            try:
                scan = part.corpus.scan(named.profile, self._scans.get((part.place, corpus.name)))
            except CbirError as error:
                raise CbirError(
                    f"{part.corpus.store.path} cannot be searched with the others. {error}"
                ) from error
            self._scans[part.place, corpus.name] = scan
            scans.append(scan)
        union = self._unions.get(corpus.name)
        if not union or union.scans != scans:
            union = self._unions[corpus.name] = Union(corpus.filled, scans, self._keepers)
        return corpus.scan(union, request.where, request.text), named

    def _with_doubts(self, result: Result, doubts: dict[int, str]) -> Result:
        """Where hits were counted by their group, say if one might have been counted twice."""
        unsure = [doubts[hit.id] for hit in result.hits if hit.id in doubts]
        if not (unsure and (result.cases or result.vote)):
            return result
        noun = self.domain.group_noun
        caveat = (
            f"For {len(unsure)} of the hits, the {noun} could not be told in the other collections, and so "
            f"may count twice. For the first, that is because {unsure[0]}."
        )
        return replace(result, caveats=[*result.caveats, caveat])


def _opened(paths: list[File]) -> list[Collection]:
    if not 1 <= len(paths) <= MOST_COLLECTIONS:
        raise CbirError(f"A search spans 1 to {MOST_COLLECTIONS} collections, and {len(paths)} were named.")
    collections: list[Collection] = []
    for collection in map(Collection.open, paths):
        if any(collection.path.samefile(one.path) for one in collections):
            raise CbirError(f"The collection {collection.path} is named twice. Name each one once.")
        collections.append(collection)
        if (theirs := collection.domain.name) != (first := collections[0]).domain.name:
            raise CbirError(
                f"{collection.path} is a {theirs} collection, and {first.path} is a {first.domain.name} one, "
                "so their items cannot be compared. Leave one of them out."
            )
    return collections


def _names(paths: list[Path]) -> list[str]:
    """Name each collection by as little of its path as tells it apart. No name needs quoting anywhere."""
    for spelled in (lambda path: path.stem), (lambda path: f"{path.parent.name}/{path.stem}"):
        names = [re.sub(r"^\W|[^\w./-]", "_", spelled(path)) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{name}-{place}" for place, name in enumerate(names, start=1)]
