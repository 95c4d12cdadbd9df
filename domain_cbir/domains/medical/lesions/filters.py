"""Selects lesions by conditions and words, which look at a lesion first and at its item next."""

from collections.abc import Sequence

from domain_cbir.domain import Domain
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.search.conditions import StoredValues, Where, conditions_of, words_of
from domain_cbir.search.listing import by_key, items_meeting, respeller
from domain_cbir.store.lookups import COLUMNS

_OWN = "label", "source"


def lesions_where(
    store: MedicalStore, domain: Domain, where: Where | None, text: str | None, other_keys: Sequence[str] = ()
) -> set[int] | None:
    """Select the lesions that meet every condition and have every word. None if none is given.

    `other_keys` are as for `ids_where`.
    """
    conditions, words, lesions = conditions_of(where), words_of(text), store.lesions
    if not (conditions or words):
        return None
    of_items, kept = [*COLUMNS, *store.items.meta_keys(), *other_keys], lesions.kept_keys()
    keyed = by_key(conditions, list(dict.fromkeys([*_OWN, *of_items, *kept])))
    inherited = [one for key, some in keyed.items() if key not in (*_OWN, *kept) for one in some]
    ids = set(lesions.ids(items_meeting(store, domain, inherited, (), other_keys)))
    for key in keyed.keys() & {*_OWN, *kept}:
        values = lesions.values_of(key)
        stored = StoredValues(key, set(values.values()), respeller(domain, key))
        one_of, none_of = stored.chosen(keyed[key])
        ids = {
            one
            for one in ids
            if (one_of is None or values.get(one) in one_of) and values.get(one) not in none_of
        }
    for word in words:
        by_item = lesions.ids(store.items.text.having([word]).tolist())
        ids &= {*by_item, *lesions.text.having([word]).tolist()}
    return ids
