"""Selects items by id, by conditions and words, and a page at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from domain_cbir.domain import Domain
from domain_cbir.errors import NotFound, require_whole
from domain_cbir.results import Item
from domain_cbir.search.conditions import Condition, Sign, StoredValues, conditions_of, no_such_key, words_of
from domain_cbir.search.conditions import Where as Where
from domain_cbir.spelling import as_value
from domain_cbir.store.database import Store
from domain_cbir.store.lookups import COLUMNS

_LARGEST_COUNT = 2**62


class NoSuchItem(NotFound):
    """An id that no item has, or has any longer."""


@dataclass(frozen=True)
class Page:
    """One page of items. `total` counts those on all pages."""

    total: int
    items: list[Item]


def one_item(store: Store, item_id: int) -> Item:
    """Return the item with this id, or raise `NoSuchItem`."""
    require_whole("An item's id", item_id, 1)
    for item in store.items.get([int(item_id)]):
        return item
    raise NoSuchItem(f"There is no item {item_id}. It may have been removed: look in the list of items.")


def page_of(store: Store, domain: Domain, where: Where | None, text: str, offset: int, limit: int) -> Page:
    """Return one page of the items that meet `where` and hold every word of `text`."""
    require_whole("offset", offset, 0, _LARGEST_COUNT)
    require_whole("limit", limit, 1, _LARGEST_COUNT)
    words = words_of(text) if any(map(str.isalnum, text)) else text.split()[:1]
    total, ids = store.items.page(ids_where(store, domain, where), words, offset, limit)
    items = {item.id: item for item in store.items.get(ids)}
    return Page(total, [items[one] for one in ids])


def ids_where(
    store: Store, domain: Domain, where: Where | None, text: str | None = None, other_keys: Sequence[str] = ()
) -> set[int] | None:
    """Select the items that meet every condition, and have the words. None if none is given.

    A condition on a key that no item has is refused, unless it is among the `other_keys`.
    """
    return items_meeting(store, domain, conditions_of(where), words_of(text), other_keys)


def items_meeting(
    store: Store,
    domain: Domain,
    conditions: Sequence[Condition],
    words: Sequence[str] = (),
    other_keys: Sequence[str] = (),
) -> set[int] | None:
    """Do as `ids_where`, with conditions and words that have been read."""
    if not (conditions or words):
        return None
    values = store.items.values
    needed, barred = [store.items.text.having(words)] if words else [], []
    for key, own in by_key(
        conditions, list(dict.fromkeys([*COLUMNS, *values.meta_keys(), *other_keys]))
    ).items():
        stored = values.of(key)
        meant = [_with_stored_groups(store, domain, one, stored) for one in own] if key == "group" else own
        one_of, none_of = StoredValues(key, stored, respeller(domain, key)).chosen(meant)
        needed += [] if one_of is None else [values.holders(key, one_of)]
        barred += [values.holders(key, none_of)] if none_of else []
    ids, *others = sorted(needed, key=len) or [values.everything()]
    ids = reduce(lambda kept, other: kept[np.isin(kept, other)], others, ids)
    return set(reduce(lambda kept, other: kept[~np.isin(kept, other)], barred, ids).tolist())


def by_key(conditions: Iterable[Condition], known: Sequence[str]) -> dict[str, list[Condition]]:
    """Gather conditions by their key, which must be a `known` one."""
    gathered: dict[str, list[Condition]] = {}
    for condition in (one.among(known) for one in conditions):
        if condition.key not in known:
            raise no_such_key(condition.key, known)
        gathered.setdefault(condition.key, []).append(condition)
    return gathered


def respeller(domain: Domain, key: str) -> Callable[[str], str]:
    """Return the function that gives a typed value of this key the domain's spelling."""
    return partial(domain.stored_value, key)


def items_of_group(store: Store, domain: Domain, name: str) -> list[int]:
    """List the items of the group with exactly this name, or this ID."""
    return store.items.having("group", [name, stored_group(store, domain, name)])


def stored_group(store: Store, domain: Domain, name: str) -> str:
    """Return a group's name as it is stored. A hash is of a header's spelling, or else of the plain form."""
    exact, plain = (domain.stored_group(one, store.settings.secret) or one for one in (name, as_value(name)))
    return exact if exact == plain or store.items.having("group", [exact]) else plain


def _with_stored_groups(store: Store, domain: Domain, condition: Condition, stored: list[str]) -> Condition:
    """A name may be stored as a hash, and an ID in the files may lead to groups of other names."""
    if condition.sign not in (Sign.IS, Sign.IS_NOT):
        return condition
    names = [stored_group(store, domain, text) for text in condition.values]
    found = {*names, *store.items.groups_with_id(names)}.intersection(stored)
    return replace(condition, values=(*condition.values, *(f'"{group}"' for group in found)))
