"""Finds the items that a label file's key names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePath, PureWindowsPath

from domain_cbir.domains.base import Domain, LabelKey
from domain_cbir.labels.names import folded
from domain_cbir.labels.table import ITEM, PATH
from domain_cbir.sources import canonical
from domain_cbir.store.database import Store

_EXACT = 1 << 20


@dataclass(frozen=True)
class Found:
    """Where rows disagree about an item, the most `specific` wins: a file's row over its folder's."""

    items: set[int]
    specific: int = _EXACT
    problem: str = "it matches no indexed item"


class Finder:
    def __init__(self, store: Store, domain: Domain, folder: Path) -> None:
        self._store, self._domain, self._folder = store, domain, folder
        self._secret = store.settings.secret
        self._by_ending, self._by_key = cache(self._endings), cache(self._values_of)
        self._files = [(item, source.path) for item, _, source in store.items.places()]

    def find(self, key: LabelKey, text: str) -> Found:
        if key is not PATH:
            return self._find_key(key, text)
        found = self._find_path(text)
        # A UID or a bale's number may be written in the path column.
        others = (self._find_key(other, text) for other in self._domain.label_keys)
        return found if found.items else next((other for other in others if other.items), found)

    def _find_key(self, key: LabelKey, text: str) -> Found:
        forms = [self._domain.stored_group(text, self._secret)] if key.is_group else []
        items = {item for form in (text, *forms) for item in self._by_key(key).get(folded(form), ())}
        return Found(items, len(text))

    def _find_path(self, text: str) -> Found:
        written = text.replace("\\", "/")
        if "\0" in text:
            return Found(set())
        for spelling in dict.fromkeys((written, text)):
            place = canonical(self._folder / os.path.expanduser(spelling))
            if place in self._places:
                return Found(self._places[place], len(PurePath(place).parts))
        place = canonical(self._folder / written)
        endings = [PurePath(folded(place)).parts]
        # The label file may have been made elsewhere, or name files without their folder or extension.
        if not os.path.exists(place):
            parts = tuple(part for part in folded(written).split("/") if part not in ("", ".", ".."))
            foreign = bool(PureWindowsPath(text).drive)
            endings += [parts[start:] for start in range(max(len(parts) - 1, 1) if foreign else 1)]
        for ending in filter(None, endings):
            places = self._by_ending(len(ending)).get(ending, [])
            if len(places) > 1:
                return Found(
                    set(), problem=f"it could mean {len(places)} indexed paths; give more of the path"
                )
            if places:
                return Found(self._places[places[0]], len(PurePath(places[0]).parts))
        return Found(set())

    @cached_property
    def _places(self) -> dict[str, set[int]]:
        """The items at each file, and under each folder."""
        places: dict[str, set[int]] = defaultdict(set)
        for item, path in self._files:
            while item not in places[path]:
                places[path].add(item)
                path = os.path.dirname(path)
        return dict(places)

    def _endings(self, length: int) -> dict[tuple[str, ...], list[str]]:
        endings = defaultdict(list)
        for place in self._places:
            parts = PurePath(folded(place)).parts[-length:]
            stem, extension = os.path.splitext(parts[-1])
            for name in {parts[-1], stem if extension[1:2].isalpha() else parts[-1]}:
                endings[*parts[:-1], name].append(place)
        return endings

    def _values_of(self, key: LabelKey) -> dict[str, set[int]]:
        pairs: list[tuple[int | None, str | None]] = []
        for item in self._store.items.get():
            pairs.append((item.id, str(item.id) if key is ITEM else item.meta.get(key.name)))
            pairs.append((item.id, item.group if key.is_group else None))
        if key.is_group:
            pairs += self._store.items.found_groups().items()
        if key.in_file_names:
            pairs += [(item, name) for item, path in self._files for name in _names_in(path, key)]
        values = defaultdict(set)
        for item_id, value in pairs:
            if item_id and value:
                values[folded(value)].add(item_id)
        return values


def _names_in(path: str, key: LabelKey) -> Iterator[str]:
    """`1234` from `1234.jpg`, `1234_a.jpg`, `bale-1234.jpg` or `1234/top.jpg`, but not from `9_1234.jpg`."""
    file = PurePath(folded(path))
    words = "|".join(sorted(key.headers, key=len, reverse=True))
    for name in (file.stem, re.sub(rf"^({words})[\W_]*", "", file.stem)):
        yield name
        yield from (name[: gap.start()] for gap in re.finditer(r"[\W_]|(?<=\d)[ab]$", name))
    yield file.parent.name
    yield re.sub(rf"^({words})[\W_]*", "", file.parent.name)
