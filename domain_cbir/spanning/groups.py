"""Finds one group in several collections.

Each collection hashes people's IDs with its own key, and stores no ID. So one of the person's files is read
again, and its IDs are hashed with every other key. Nothing of that is written anywhere.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property

from domain_cbir.decoders import quiet_decoders
from domain_cbir.errors import UnusableFile
from domain_cbir.evidence import Evidence
from domain_cbir.indexing.groups import groups_of_queries
from domain_cbir.indexing.originals import read_again
from domain_cbir.results import Origin
from domain_cbir.search.corpus import Part
from domain_cbir.store.items import Identity

Translations = Sequence[Evidence | None]  # what a file says of its person, under the key of each part
_MOST_FILES_KEPT, _MOST_ITEMS_TRIED = 20_000, 50


class Kinship:
    """Tells, during one search, which items of its `parts` share a group. It knows them by outer ids.

    `files` has what has been read so far, and may serve later searches of the same collections.
    """

    def __init__(self, parts: Sequence[Part], files: dict[Hashable, Translations]) -> None:
        self._parts, self._domain, self._files = parts, parts[0].corpus.domain, files
        self._secrets = tuple(part.corpus.store.settings.secret for part in parts)
        self._unread: dict[Origin, str] = {}
        self._unknown: dict[tuple[int, str], str] = {}  # why, by a part's place and an ID as it hashes that
        self._leaders: dict[int, int] = {}
        self._origins: dict[int, Sequence[Origin]] = {}

    @cached_property
    def names_are_hashed(self) -> bool:
        return self._domain.stored_group("some name", self._secrets[0]) != "some name"

    def identities(self, items: Collection[int]) -> dict[int, Identity]:
        """Return the identity of each of these items that exists."""
        return {
            part.outer(one.item): one
            for part in self._parts
            if (own := part.inner(items))
            for one in part.corpus.store.items.identities(own)
        }

    def of_file(self, home: Part, origin: Origin) -> set[int] | str:
        """Find the items of a file's person outside its `home`, or complete "The file ..." with why not."""
        if not self._has_strangers(home):
            return set()
        self._read([origin])
        if isinstance(found := self._translations(origin), str):
            return found
        return self._matching(home, [], [found])

    def kin(self, items: Iterable[int], *, thorough: bool = False) -> set[int]:
        """Find every item that shares a group with one of these, in any of the parts.

        One file is read for each ID or, to be `thorough`, for each set of identifiers, such as each study's.
        """
        found, waiting = set[int](), set(items)
        while waiting:
            related = set[int]()
            for part in self._parts:
                if own := part.inner(waiting):
                    members = part.corpus.store.items.identities({*own, *part.corpus.grouped_with(own)})
                    found.update(part.outer(one.item) for one in members)
                    members.sort(key=lambda one: one.item not in own)
                    related |= self._matching(part, members, self._evidence(part, members, thorough=thorough))
            waiting = related - found
        return found

    def leaders(self, items: Collection[int]) -> dict[int, int]:
        """Return, for each item, one of its group in the first collection that knows the group."""
        count, new = len(self._parts), self.identities(set(items) - self._leaders.keys())
        # The first collection's people are found from the others' files, unless a label file renamed those.
        seeks_first = self.names_are_hashed and bool(self._keys_of_given - {self._secrets[0]})
        sought = [item for item, one in new.items() if one.stated_id and (item % count or seeks_first)]
        for part in filter(self._has_strangers, self._parts):
            self._read(origins[0] for origins in self._origins_of(part, part.inner(sought)))
        for item in sought:
            if item not in self._leaders:
                kin = self.kin([item])
                named = (other for other, one in self.identities(kin).items() if one.group)
                self._leaders |= dict.fromkeys(
                    kin, min(named, key=lambda one: (one % count, one), default=item)
                )
        return {item: self._leaders.get(item, item) for item in items}

    def doubt_of_files(self, item: int, identity: Identity) -> str | None:
        """Say if no file could be read to tell the group of an item, whose `kin` have been sought."""
        reason = self._unknown.get((item % len(self._parts), identity.stated_id or ""))
        return reason and f"its file {reason}"

    def doubt_of_given(self, item: int, identity: Identity) -> str | None:
        """Say if a label file named the item's group, and those of another collection may have too."""
        home = self._parts[item % len(self._parts)]
        if identity.is_given and self.names_are_hashed and self._keys_of_given - {self._secrets[home.place]}:
            return self._only_a_hash
        return None

    def doubt_of_query(self, kin: Collection[int], origin: Origin | None) -> str | None:
        """Say why a query may have more than the `kin` that were found. `origin` is of its file, if new.

        A label file's name may be an ID in any other collection. It is known only if it is one of their IDs.
        """
        if not self.names_are_hashed:
            return None
        members = [(part, part.corpus.store.items.identities(part.inner(kin))) for part in self._filled]
        given = {
            (part.place, one.group)
            for part, own in members
            for one in own
            if one.is_given and self._has_strangers(part)
        }
        if not given:
            return None
        files = [file for part, own in members for file in self._evidence(part, own, thorough=False)]
        files.append(self._files.get((origin, self._secrets), ()))
        known = {(place, one.stated_id) for file in files for place, one in enumerate(file) if one}
        return self._only_a_hash if given - known else None

    @property
    def _only_a_hash(self) -> str:
        return f"a label file named its {self._domain.group_noun}, and only a hash of that name is kept"

    @cached_property
    def _keys_of_given(self) -> set[bytes]:
        return {self._secrets[one.place] for one in self._parts if one.corpus.store.items.has_given_groups()}

    @cached_property
    def _filled(self) -> list[Part]:
        return [part for part in self._parts if part.corpus.store.vectors.has_items()]

    def _has_strangers(self, home: Part) -> bool:
        """Whether any items were hashed with another key. Copies of one collection share theirs."""
        return any(self._secrets[part.place] != self._secrets[home.place] for part in self._filled)

    def _matching(self, home: Part, members: Sequence[Identity], files: Sequence[Translations]) -> set[int]:
        """The other parts' copies of these items, and their items of the same group or person."""
        keys, found = [one.key for one in members], set[int]()
        for part in self._filled:
            if part is not home:
                store, evidence = part.corpus.store, [own for one in files if (own := one[part.place])]
                groups = {one.group for one in members if one.group}
                if store.items.linked({link for one in evidence for link in one.identifiers}):
                    groups.update(*groups_of_queries(store, self._domain, evidence))
                else:  # as is nearly always so. A label file may still have named a group after the ID
                    groups.update(one.stated_id for one in evidence)
                if groups and not self.names_are_hashed:
                    groups.update(store.items.values.spelled_like("group", groups))
                found.update(map(part.outer, store.items.with_keys(keys)))
                found.update(map(part.outer, store.items.grouped_with([], groups)))
        return found

    def _evidence(self, part: Part, members: Sequence[Identity], *, thorough: bool) -> list[Translations]:
        if not self._has_strangers(part):
            return []
        alike, found, known = defaultdict(list), list[Translations](), set[str]()
        for one in members:
            if one.stated_id:
                links = part.corpus.store.items.links_of([one.item]) if thorough else ()
                alike[one.stated_id, frozenset(links)].append(one.item)
        for (stated_id, _), items in alike.items():
            if isinstance(translations := self._first_readable(part, items), str):
                self._unknown[part.place, stated_id] = translations
            else:
                found.append(translations)
                known.add(stated_id)
        for stated_id in known:
            self._unknown.pop((part.place, stated_id), None)
        return found

    def _first_readable(self, part: Part, items: Sequence[int]) -> Translations | str:
        for item in items[:_MOST_ITEMS_TRIED]:
            (origins,) = self._origins_of(part, [item])
            for origin in (origins[0], origins[-1]):
                self._read([origin])
                if not isinstance(found := self._translations(origin), str):
                    return found
        return found

    def _origins_of(self, part: Part, items: Sequence[int]) -> list[Sequence[Origin]]:
        if new := [item for item in items if part.outer(item) not in self._origins]:
            self._origins |= {part.outer(one.id or 0): one.origins for one in part.corpus.items(new)}
        return [self._origins[part.outer(item)] for item in items]

    def _translations(self, origin: Origin) -> Translations | str:
        return self._unread.get(origin) or self._files[origin, self._secrets]

    def _read(self, origins: Iterable[Origin]) -> None:
        new = [one for one in origins if one not in self._unread and (one, self._secrets) not in self._files]
        for frames, data in read_again(self._domain, new) if new else ():
            try:
                if isinstance(data, str):
                    raise UnusableFile(data)
                with quiet_decoders():
                    translations = self._domain.evidence_under(self._secrets, data, frames[0].path)
            except UnusableFile as error:
                self._unread |= dict.fromkeys(frames, str(error))
            else:
                self._files |= {(origin, self._secrets): translations for origin in frames}


def files_to_keep(files: dict[Hashable, Translations]) -> dict[Hashable, Translations]:
    """Return the `files` of earlier searches, or none once they have grown too many."""
    return files if len(files) < _MOST_FILES_KEPT else {}
