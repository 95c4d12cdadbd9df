"""A corpus is what a search ranks: the collection's items, or parts of them that a domain has marked.

Its members are examples: runs of vectors, each with an id, labels and a group. Ranking, the vote, feedback,
evaluation and tuning reach them only through `Corpus`, and so need not know what they are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError
from domain_cbir.features.feature import WHOLE_PICTURE
from domain_cbir.features.profile import Profile
from domain_cbir.labels.rules import sheet_rules
from domain_cbir.results import ITEMS, Hit, Item, Origin, Progress, Skipped, no_progress
from domain_cbir.search.listing import Where, ids_where, items_of_group, stored_group
from domain_cbir.store.database import Store
from domain_cbir.store.profiles import NamedProfile, Profiles
from domain_cbir.store.settings import Settings

if TYPE_CHECKING:  # all are slow to load
    from domain_cbir.indexing.reader import Extractor
    from domain_cbir.search.queries import Asked, Query
    from domain_cbir.store.scan_cache import Scan, ScanCache, StoredVectors

Row = tuple[int, tuple[str, ...], str | None]  # an example's id, labels and group
MOST_FRAMES_TO_READ_UNASKED = 5000  # `tune --method auto` must not cost a large archive a second reading


class Entry(NamedTuple):
    """An example as a `hit` without rank or distance, and the frame of its item behind each of its rows."""

    hit: Hit
    frames: Sequence[int]


class Pictures(Protocol):
    """The pictures behind some rows of vectors, from which other features can be extracted. It pickles."""

    def at(self, rows: np.ndarray) -> Self:
        """Return the pictures of these rows alone."""

    def extract(
        self, extractors: Sequence["Extractor"], progress: Progress
    ) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Yield each row's number, with its values by the extractors' keys."""


class Memory(Protocol):
    """Keeps what was worked out from a corpus until that changes. `ScanCache` describes each method."""

    def remember(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray: ...

    def remember_lately(
        self, scan: "Scan", kind: str, name: str, build: Callable[[], np.ndarray]
    ) -> np.ndarray: ...


@dataclass(frozen=True)
class Part:
    """One collection's corpus, at this `place` among the `count` that are searched together.

    The search knows its examples and items by outer ids, which no other part's share. Those of a lone part
    are its own.
    """

    corpus: "Corpus"
    place: int = 0
    count: int = 1

    def outer(self, own: int) -> int:
        """Return the outer id for one of its own."""
        return int(own) * self.count + self.place

    def inner(self, ids: Iterable[int]) -> list[int]:
        """Return its own ids for those of these outer ones that are in it."""
        return [one // self.count for one in ids if one % self.count == self.place]


class Searchable(ABC):
    """The examples that one search ranks: a `Corpus`, or those of several collections as one.

    `store` keeps the search's session, and `profiles` are those that rank it.
    """

    name: ClassVar[str]  # a plural noun, as users and the store know it
    noun: ClassVar[str]
    store: Store
    domain: Domain
    profiles: Profiles

    @property
    @abstractmethod
    def parts(self) -> Sequence[Part]: ...

    @abstractmethod
    def part_with(self, given: int) -> tuple[Part, int]:
        """Return the part that an id from the user refers to, and the id that it has there."""

    @abstractmethod
    def cache(self) -> Memory: ...

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def require_examples(self) -> None:
        """Raise an error if it is empty."""

    @abstractmethod
    def queries(
        self, scan: "Scan | None", asked: "Asked", group: str | None, progress: Progress
    ) -> tuple[list["Query"], list[Skipped]]:
        """Make the queries that were asked for, as `queries_for` does."""

    @abstractmethod
    def query_of_item(self, item: int, group: str | None) -> "Query":
        """Make a query without vectors from one of its items."""

    @abstractmethod
    def entries(self, ids: Collection[int]) -> dict[int, Entry]:
        """Load these examples."""

    @abstractmethod
    def items(self, ids: Collection[int]) -> list[Item]:
        """Load these items, in order of id."""

    @abstractmethod
    def in_items(self, items: Iterable[int]) -> list[int]:
        """List the examples that are these items, or lie in them."""

    @abstractmethod
    def where(self, conditions: Where | None, text: str | None = None) -> set[int] | None:
        """Select the examples that meet every condition and have the words. None if none is given."""

    @abstractmethod
    def labelled(
        self, ids: Iterable[int] | None = None, most: int = -1, kind: str | None = None
    ) -> list[Row]:
        """List the first `most` labelled examples among `ids` that are of this `kind`, in scan order.

        A group may be None only where the example is a whole item. Otherwise it is that item's `lone_group`.
        """

    @abstractmethod
    def of_kind(self, kind: str) -> list[int]:
        """List the examples of a kind. Only those of one kind can be compared."""

    @abstractmethod
    def items_of(self, ids: Iterable[int]) -> dict[int, int]:
        """Return the item of each of these examples that exists."""

    @abstractmethod
    def groups_of(self, ids: Iterable[int]) -> dict[int, str]:
        """Return the group of each of these examples that exists."""

    @abstractmethod
    def grouped_with(self, items: Sequence[int]) -> list[int]:
        """List the items that share a group with one of these."""

    @abstractmethod
    def group_named(self, name: str) -> tuple[str, list[int]]:
        """Return the stored form of a group's name or ID, and its items."""

    @abstractmethod
    def split_of(self, run: int) -> list[tuple[int, str | None, int]]:
        """List the id, group and fold of each item that a tuning run saw."""

    @abstractmethod
    def learned_by(self, run: int) -> dict[int, Profile]:
        """Return the profile that a tuning run learned without each fold."""


class Corpus(Searchable):
    """The examples of one open collection. Each is an item or lies in one, and has that item's group.

    A corpus has its own features, revision and profiles. A provisional example can be found, but nothing
    is fitted to it, and it counts as unlabelled. Filters may name `keys_elsewhere`, though it has no value
    under them.
    """

    subject: ClassVar[str]  # what its features describe: see `Feature.subject`
    settings: Settings
    vectors: "StoredVectors"
    keys_elsewhere: Sequence[str] = ()

    def __init__(self, store: Store, domain: Domain) -> None:
        self.store, self.domain = store, domain

    @property
    def parts(self) -> Sequence[Part]:
        return [Part(self)]

    def part_with(self, given: int) -> tuple[Part, int]:
        return Part(self), given

    def cache(self) -> "ScanCache":
        """Return the cache of its present revision, for use inside one of the store's transactions."""
        from domain_cbir.store.scan_cache import ScanCache

        return ScanCache(self.store, self)

    def scan(self, profile: Profile, kept: "Scan | None") -> "Scan":
        """Return its scan by this profile, for use until its store closes. It is `kept`, if that holds."""
        wanted = self.settings["revision"], profile
        if kept and (kept.revision, kept.ranker.profile) == wanted and kept.is_renewed_for(self.store):
            return kept
        return self.cache().scan(profile).lent_to(self.store)

    @abstractmethod
    def how_to_fill(self) -> str:
        """Return the advice for a user who finds it empty, without a full stop."""

    @abstractmethod
    def digests(self) -> list[str]:
        """List what orders the examples in a scan. A copy in another collection has the same digest."""

    @abstractmethod
    def pictures(self, ids: Sequence[int], rows_of: Callable[[int], np.ndarray]) -> Pictures:
        """Return the pictures of these examples in turn. Of one with n rows, they are `rows_of(n)`."""

    @abstractmethod
    def add_features(self, profile: Profile, progress: Progress) -> None:
        """Store the profile's vectors for every example, or raise."""

    @abstractmethod
    def renew_features(self, progress: Progress) -> None:
        """Extract anew whatever another version of its extractor made."""

    def require_examples(self) -> None:
        if self.is_empty():
            raise CbirError(f"The collection {self.store.path} has no {self.name}. {self.how_to_fill()}.")

    def queries(
        self, scan: "Scan | None", asked: "Asked", group: str | None, progress: Progress
    ) -> tuple[list["Query"], list[Skipped]]:
        from domain_cbir.search.queries import queries_for

        return queries_for(self.store, self.domain, scan, asked, group, progress)

    def query_of_item(self, item: int, group: str | None) -> "Query":
        return self.queries(None, item, group, no_progress)[0][0]

    def items(self, ids: Collection[int]) -> list[Item]:
        return list(self.store.items.get(ids))

    def meta_keys(self) -> list[str]:
        """List the keys of the columns that filters may name."""
        return self.store.items.meta_keys()

    def of_kind(self, kind: str) -> list[int]:
        return []

    def kinds_of(self, ids: Iterable[int]) -> dict[int, str]:
        """Return the kind of each of these examples, unless all examples can be compared."""
        return {}

    def groups_of(self, ids: Iterable[int]) -> dict[int, str]:
        items = self.items_of(ids)
        groups = self.store.items.groups_of(set(items.values()))
        return {example: groups[item] or lone_group(item) for example, item in items.items()}

    def grouped_with(self, items: Sequence[int]) -> list[int]:
        return self.store.items.grouped_with(items)

    def group_named(self, name: str) -> tuple[str, list[int]]:
        return stored_group(self.store, self.domain, name), items_of_group(self.store, self.domain, name)

    def split_of(self, run: int) -> list[tuple[int, str | None, int]]:
        return self.store.runs.split(run)

    def learned_by(self, run: int) -> dict[int, Profile]:
        return self.store.runs.learned(run)

    def classes(self) -> Callable[[str], str]:
        """Return the function from a label to the class that it is scored as."""
        return sheet_rules(self.domain).classes(self.store)

    def can_read(self) -> bool:
        """Return whether the files are few enough to read again unasked, and are all still there."""
        if self.store.items.counts()["frames"] > MOST_FRAMES_TO_READ_UNASKED:
            return False
        return all(one.state == "present" and one.source.is_as_stamped() for one in self.store.files)


class Scope(NamedTuple):
    """What a search looks in. It gives a `corpus` by its name, and the scan of one by a profile's name."""

    corpus: Callable[[str], Searchable]
    scanning: Callable[[Any, str | None], tuple["Scan", NamedProfile]]


def lone_group(item: int) -> str:
    """Name the group that an item without one makes by itself."""
    return f"\0{item}"


def unranked(item: Item) -> dict[str, Any]:
    """Return the arguments of a `Hit` for an item that has no rank yet."""
    return vars(item) | {"rank": 0, "distance": 0.0, "matches": [], "contributions": {}, "blocks": {}}


class ItemCorpus(Corpus):
    """The items themselves, with a row of vectors for each frame."""

    name, noun, subject = ITEMS, "item", WHOLE_PICTURE

    def __init__(self, store: Store, domain: Domain) -> None:
        super().__init__(store, domain)
        self.settings, self.profiles, self.vectors = store.settings, store.profiles, store.vectors

    def is_empty(self) -> bool:
        return not self.store.vectors.has_items()

    def how_to_fill(self) -> str:
        if self.store.files.is_unfinished():
            return "Its first `index` has not ended; if it was stopped, run it again"
        return "Add some with `index`"

    def digests(self) -> list[str]:
        return self.store.items.keys_in_scan_order()

    def entries(self, ids: Collection[int]) -> dict[int, Entry]:
        hits = (Hit(**unranked(item)) for item in self.store.items.get(ids))
        return {hit.example_id: Entry(hit, range(hit.frames)) for hit in hits}

    def items_of(self, ids: Iterable[int]) -> dict[int, int]:
        return {item: item for item in self.store.items.groups_of(ids)}

    def groups_of(self, ids: Iterable[int]) -> dict[int, str]:
        return {item: group or lone_group(item) for item, group in self.store.items.groups_of(ids).items()}

    def in_items(self, items: Iterable[int]) -> list[int]:
        return list(items)

    def where(self, conditions: Where | None, text: str | None = None) -> set[int] | None:
        return ids_where(self.store, self.domain, conditions, text, self.keys_elsewhere)

    def labelled(
        self, ids: Iterable[int] | None = None, most: int = -1, kind: str | None = None
    ) -> list[Row]:
        return self.store.items.labelled(ids, most)

    def pictures(self, ids: Sequence[int], rows_of: Callable[[int], np.ndarray]) -> Pictures:
        origins = {
            item.id: [item.origins[frame] for frame in rows_of(item.frames)]
            for item in self.store.items.get(ids)
        }
        return _Frames(self.domain, [origin for item in ids for origin in origins[item]])

    def add_features(self, profile: Profile, progress: Progress) -> None:
        from domain_cbir.indexing.backfill import add_features

        add_features(self.store, self.domain, profile, None, progress)

    def renew_features(self, progress: Progress) -> None:
        from domain_cbir.indexing.backfill import renew_features

        renew_features(self.store, self.domain, None, progress)


@dataclass(frozen=True)
class _Frames:
    """The `Pictures` of items, which are read again from where they were indexed."""

    domain: Domain
    origins: list[Origin]

    def at(self, rows: np.ndarray) -> Self:
        return replace(self, origins=[self.origins[row] for row in rows])

    def extract(
        self, extractors: Sequence["Extractor"], progress: Progress
    ) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        from domain_cbir.indexing.originals import reread

        return reread(self.domain, self.origins, extractors, progress)
