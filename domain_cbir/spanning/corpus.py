"""The corpora of several collections as one `Searchable`, so that the usual searcher ranks and votes."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from hashlib import shake_128
from numbers import Integral
from typing import cast

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.indexing.stacks import Stack
from domain_cbir.results import Item, Progress, Skipped, SpanId, no_progress
from domain_cbir.search.conditions import Condition, Sign, Where, conditions_of
from domain_cbir.search.corpus import Corpus, Entry, Memory, Part, Row, Searchable, lone_group
from domain_cbir.search.queries import (
    Asked,
    Query,
    Reading,
    file_names,
    listed_queries,
    own_items,
    queries_for,
)
from domain_cbir.sources import Paths, digest_of, resolve_roots
from domain_cbir.spanning.groups import Kinship, Translations
from domain_cbir.spanning.ids import with_ids
from domain_cbir.spanning.scans import Union
from domain_cbir.spelling import as_value
from domain_cbir.store.scan_cache import Scan, ScanCache

_FEWEST_WORTH_STORING = 100  # items whose groups are asked for at once
_UNMISTAKABLE = re.compile(r"\*|\w+([. ]\w+)*")  # a filter's values that mean the same whatever is stored


@dataclass(frozen=True)
class _JoinedMemory:
    """Keeps the latest few arrays in one collection's cache, under the revisions of all of them.

    Another collection's `forget` does not reach them, and the vote's gives the distances between examples.
    So they are enciphered with the revisions, which are random, and of which `forget` erases one.
    """

    cache: ScanCache
    scan: Scan

    def remember(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        return self.remember_lately(self.scan, "values", name, build)

    def remember_lately(
        self, scan: Scan, kind: str, name: str, build: Callable[[], np.ndarray]
    ) -> np.ndarray:
        key = f"key {scan.revision} {digest_of(name.encode())}"
        kept = self.cache.remember_lately(
            scan, f"span_{kind}", digest_of(key.encode()), lambda: _ciphered(build(), key)
        )
        return _ciphered(kept, key)


def _ciphered(array: np.ndarray, key: str) -> np.ndarray:
    """Encipher an array, or decipher it. Its type and shape stay."""
    scrambled = np.frombuffer(array.tobytes(), np.uint8) ^ _keystream(key, array.nbytes)
    return scrambled.view(array.dtype).reshape(array.shape)


@lru_cache(maxsize=8)
def _keystream(key: str, length: int) -> np.ndarray:
    return np.frombuffer(shake_128(key.encode()).digest(length), np.uint8)


class JoinedCorpus(Searchable):
    """One corpus of each collection, for one request. Its ids are the outer ones of its parts.

    A group has the name that it has in the first collection that knows it. `files` is as for `Kinship`,
    and `read_id` reads an id that was typed.
    """

    def __init__(
        self, corpora: Sequence[Corpus], files: dict[Hashable, Translations], read_id: Callable[[str], SpanId]
    ) -> None:
        self._parts = [Part(corpus, place, len(corpora)) for place, corpus in enumerate(corpora)]
        self.filled = [part for part in self._parts if not part.corpus.is_empty()]
        first = (self.filled or self._parts)[0].corpus
        self.name, self.noun = first.name, first.noun  # type: ignore[misc]
        self.store, self.domain, self.profiles = corpora[0].store, first.domain, first.profiles
        self.kinship, self._read_id = Kinship(self._parts, files), read_id
        self._memory: _JoinedMemory | None = None
        self._spellings: dict[tuple[str, str], str] = {}
        self._hits = set[int]()  # the items of those that were loaded

    def scan(self, union: Union, where: Where | None, text: str | None) -> Scan:
        """Return the scan of the request. Of an example's copies, it shows the one that serves best.

        That is one that meets the filters, then one that a person vouched for, then one with a label.
        """
        shown: dict[int, int] = {}
        if union.copies.size:
            numbers, ids, provisional = union.copies.tolist()
            wanted, labelled = self.where(where, text), {row[0] for row in self._labelled(ids, -1, None)}
            faults = (
                (wanted is not None and one not in wanted, is_provisional, one not in labelled)
                for one, is_provisional in zip(ids, provisional, strict=True)
            )
            for _, at in sorted(zip(faults, range(len(ids)), strict=True)):
                shown.setdefault(numbers[at], ids[at])
        self._memory = _JoinedMemory(self.filled[0].corpus.cache(), scan := union.scan(shown))
        return scan

    def doubts(self) -> dict[int, str]:
        """Say, for each hit's item whose group could not be told in the other collections, why not.

        The files of the first collection do not count, since the others' are read to find its groups.
        """
        kinship, doubts = self.kinship, dict[int, str]()
        for item, one in kinship.identities(self._hits).items():
            of_files = kinship.doubt_of_files(item, one) if item % len(self._parts) else None
            if doubt := of_files or kinship.doubt_of_given(item, one):
                doubts[item] = doubt
        return doubts

    @property
    def parts(self) -> Sequence[Part]:
        return self._parts

    def part_with(self, given: int) -> tuple[Part, int]:
        given = self._read_id(given) if isinstance(given, str) else given
        if not isinstance(given, SpanId):
            return self._parts[0], given
        for part in self._parts:
            if str(part.corpus.store.path) == given.collection:
                return part, int(given)
        raise CbirError(f"{given} is of {given.collection}, which is not among the collections searched.")

    def cache(self) -> Memory:
        return cast(_JoinedMemory, self._memory)

    def is_empty(self) -> bool:
        return not self.filled

    def require_examples(self) -> None:
        if self.is_empty():
            advice = self._parts[0].corpus.how_to_fill()
            raise CbirError(f"None of the {len(self._parts)} collections has {self.name}. {advice}.")

    def queries(
        self, scan: Scan | None, asked: Asked, group: str | None, progress: Progress
    ) -> tuple[list[Query], list[Skipped]]:
        if several := listed_queries(asked):
            return [query for one in several for query in self.queries(scan, one, group, progress)[0]], []
        if isinstance(asked, Integral):
            return self._queries(*self.part_with(cast(int, asked)), scan, group, progress)
        home = self._parts[0] if isinstance(asked, Reading) else self._home_of(cast(Paths, asked))
        return self._queries(home, asked, scan, group, progress)

    def query_of_item(self, item: int, group: str | None) -> Query:
        return self._queries(*self._inner(item), None, group, no_progress)[0][0]

    def entries(self, ids: Collection[int]) -> dict[int, Entry]:
        entries = {
            part.outer(example): entry._replace(hit=with_ids(entry.hit, part.outer))
            for part, own in self._divided(ids)
            for example, entry in part.corpus.entries(own).items()
        }
        self._hits |= (items := {entry.hit.id or 0 for entry in entries.values()})
        groups = self._groups(items)
        for example, (hit, frames) in entries.items():
            labels = list(self._spelled_alike(hit.labels))
            hit = replace(hit, group=groups[hit.id or 0], label=next(iter(labels), None), labels=labels)
            entries[example] = Entry(hit, frames)
        return entries

    def items(self, ids: Collection[int]) -> list[Item]:
        groups = self._groups(ids)
        items = (
            with_ids(item, part.outer) for part, own in self._divided(ids) for item in part.corpus.items(own)
        )
        return sorted(
            (replace(item, group=groups[item.id or 0]) for item in items), key=lambda one: one.id or 0
        )

    def in_items(self, items: Iterable[int]) -> list[int]:
        return [part.outer(one) for part, own in self._divided(items) for one in part.corpus.in_items(own)]

    def where(self, conditions: Where | None, text: str | None = None) -> set[int] | None:
        if read := conditions_of(conditions):
            keys = [key for part in self._parts for key in part.corpus.meta_keys()]
            for part in self.filled:
                part.corpus.keys_elsewhere = keys
            conditions = {one.key + one.sign: self._meant_by(one) for one in read}
        ids = set[int]()
        for part in self.filled:
            if (own := part.corpus.where(conditions, text)) is None:
                return None
            ids.update(map(part.outer, own))
        return ids

    def labelled(
        self, ids: Iterable[int] | None = None, most: int = -1, kind: str | None = None
    ) -> list[Row]:
        scan = cast(_JoinedMemory, self._memory).scan
        rows, by_number = self._labelled(ids, most, kind), dict[int, Row]()
        for number, row in zip(scan.numbers(row[0] for row in rows).tolist(), rows, strict=True):
            if scan.ids[number] == row[0]:
                by_number[number] = row
        rows = [by_number[number] for number in sorted(by_number)[: most if most >= 0 else None]]
        groups = self.groups_of([row[0] for row in rows])
        return [
            (example, self._spelled_alike(labels), group and groups[example])
            for example, labels, group in rows
        ]

    def of_kind(self, kind: str) -> list[int]:
        return [part.outer(one) for part in self.filled for one in part.corpus.of_kind(kind)]

    def items_of(self, ids: Iterable[int]) -> dict[int, int]:
        return {
            part.outer(example): part.outer(item)
            for part, own in self._divided(ids)
            for example, item in part.corpus.items_of(own).items()
        }

    def groups_of(self, ids: Iterable[int]) -> dict[int, str]:
        items = self.items_of(ids)
        groups = self._groups(set(items.values()), stored=len(items) >= _FEWEST_WORTH_STORING)
        return {example: groups[item] or lone_group(item) for example, item in items.items()}

    def grouped_with(self, items: Sequence[int]) -> list[int]:
        return sorted(self.kinship.kin(items))

    def group_named(self, name: str) -> tuple[str, list[int]]:
        found = [part.corpus.group_named(name) for part in self._parts]
        items = [part.outer(one) for part, (_, own) in zip(self._parts, found, strict=True) for one in own]
        return next((one for one, own in found if own), found[0][0]), self.grouped_with(items)

    def split_of(self, run: int) -> list[tuple[int, str | None, int]]:
        part, own = self._inner(run)
        folds = {part.outer(item): fold for item, _, fold in part.corpus.split_of(own)}
        groups = self._groups(folds, stored=True)
        return [(item, groups[item], fold) for item, fold in folds.items()]

    def learned_by(self, run: int) -> dict[int, Profile]:
        part, own = self._inner(run)
        return part.corpus.learned_by(own)

    def _spelled_alike(self, labels: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._spelled("label", label) for label in labels)

    def _spelled(self, key: str, value: str) -> str:
        """One collection keeps one spelling of a value. Without that, `Cyst` would vote against `cyst`."""
        return self._spellings.setdefault((key, as_value(value)), value)

    def _inner(self, outer: int) -> tuple[Part, int]:
        own, place = divmod(outer, len(self._parts))
        return self._parts[place], own

    def _divided(self, ids: Iterable[int]) -> Iterator[tuple[Part, list[int]]]:
        ids = list(ids)
        return ((part, own) for part in self._parts if (own := part.inner(ids)))

    def _labelled(self, ids: Iterable[int] | None, most: int, kind: str | None) -> list[Row]:
        """The first `most` of each part, with its own groups."""
        among = [(part, None) for part in self.filled] if ids is None else self._divided(ids)
        return [
            (part.outer(example), labels, group)
            for part, own in among
            for example, labels, group in part.corpus.labelled(own, most, kind)
        ]

    def _groups(self, items: Collection[int], *, stored: bool = False) -> dict[int, str | None]:
        """Name each item's group. Files are read for that, so the answer for a large sample is `stored`."""

        def names(items: Iterable[int]) -> dict[int, str | None]:
            return {
                part.outer(item): group
                for part, own in self._divided(items)
                for item, group in part.corpus.store.items.groups_of(own).items()
            }

        own = names(items)
        if not self.kinship.names_are_hashed:
            return {item: name and self._spelled("group", name) for item, name in own.items()}

        def find() -> np.ndarray:
            return np.array(list(self.kinship.leaders(own).values()), np.int64)

        if stored and self._memory:
            name = digest_of(ascii(own).encode())
            leaders = self._memory.remember_lately(self._memory.scan, "groups", name, find).tolist()
        else:
            leaders = find().tolist()
        of_leaders = names(set(leaders) - own.keys()) | own
        return {item: of_leaders[leader] for item, leader in zip(own, leaders, strict=True)}

    def _meant_by(self, condition: Condition) -> list[str]:
        """Its values, written so that each collection takes them as one that held everything would."""
        if condition.sign not in (Sign.IS, Sign.IS_NOT):
            return list(condition.values)

        def quoted_if_stored(text: str) -> str:
            """A stored `3+` or `60-69` means itself, also where it would else be a mistake or a range."""
            quoted = f'"{text}"'
            holders = (part.corpus.where({condition.key: quoted}) for part in self.filled)
            return quoted if not _UNMISTAKABLE.fullmatch(text) and any(holders) else text

        others = self._other_names(condition.values) if condition.key == "group" else []
        return [*map(quoted_if_stored, condition.values), *others]

    def _other_names(self, names: Iterable[str]) -> list[str]:
        """What each collection calls these groups, quoted for a filter."""
        items = [item for name in names for item in self.group_named(name)[1]]
        return sorted({f'"{one.group}"' for one in self.kinship.identities(items).values() if one.group})

    def _home_of(self, paths: Paths) -> Part:
        """The part that reads a query. One that has indexed its files need not decode them again."""
        roots = resolve_roots(paths)
        homes = (part for part in self._parts if next(part.corpus.store.files.below(roots), None))
        return next(homes, self._parts[0])

    def _queries(
        self, home: Part, asked: Asked, scan: Scan | None, group: str | None, progress: Progress
    ) -> tuple[list[Query], list[Skipped]]:
        named = [] if group is None else self.group_named(group)[1]
        widen = _Widening(self, home, group, named)
        return queries_for(home.corpus.store, self.domain, scan, asked, group, progress, widen)


class _Widening:
    """Finds a query of the part `home` in all the others. `named` are the items of the user's `group`."""

    def __init__(self, corpus: JoinedCorpus, home: Part, group: str | None, named: list[int]) -> None:
        self._corpus, self._kinship, self._home = corpus, corpus.kinship, home
        self._is_named, self._named = group is not None, named
        self._others = [part for part in corpus.parts if part is not home]
        self._file_names = cache(partial(file_names, domain=corpus.domain))

    def __call__(self, query: Query, stack: Stack | None) -> Query:
        home, domain, kinship = self._home, self._corpus.domain, self._kinship
        own, related = list(map(home.outer, query.own)), {*map(home.outer, query.kin), *self._named}
        for part in self._others:
            store = part.corpus.store
            own += map(
                part.outer, own_items(store, domain, stack) if stack else store.items.with_keys([query.key])
            )
        doubt, item = None, query.item
        if stack and stack[0].content.evidence_or_id:
            if isinstance(found := kinship.of_file(home, stack[0].origin), str):
                doubt = f"its file {found}"
            else:
                related |= found
                if found and not query.kin:
                    item = replace(item, group=self._corpus.items([min(found)])[0].group)
        if not (own or self._is_named):
            for part in self._others:
                related.update(
                    map(part.outer, self._file_names(part.corpus.store).items_named_by(query.item.paths[0]))
                )
        kin = kinship.kin({*own, *related}, thorough=True)
        if not stack:
            doubt = kinship.doubt_of_files(own[0], kinship.identities(own[:1])[own[0]])
        doubt = doubt or kinship.doubt_of_query(kin, stack[0].origin if stack else None)
        return replace(
            query,
            item=self._item(item, own),
            own=own,
            kin=sorted(kin),
            example=own[0] if own else None,
            unknown_kin=self._advice(doubt) if doubt and not self._is_named else None,
        )

    def _item(self, item: Item, own: list[int]) -> Item:
        """The query as the collection that holds it knows it."""
        if not own:
            return item
        (indexed,) = self._corpus.items(own[:1])
        item = replace(item, id=indexed.id, label=indexed.label, group=indexed.group, meta=indexed.meta)
        return replace(item, labels=indexed.labels, kept=indexed.kept)

    def _advice(self, doubt: str) -> str:
        noun = self._corpus.domain.group_noun
        return (
            f"The query's {noun} cannot be told in the other collections, as {doubt}. "
            f"Name the {noun} with --group, or allow the same {noun} with --same-group."
        )
