"""The filters that a page offers, found from the collection's own values."""

from collections import Counter, defaultdict

from domain_cbir import Collection
from domain_cbir.web.site import VIEWER_FIELDS

_SAMPLE, _MOST_FILTERS, _MOST_VALUES, _MOST_CHOICES = 200, 2, 12, 200


def filter_choices(collection: Collection) -> dict[str, dict[str, int]]:
    """The commonest values of the label, and of the keys that sort the first items into few kinds."""
    tallies = {key: Counter(collection.tally(key)) for key in ("label", *_keys_of_few_values(collection))}
    return {key: dict(sorted(tally.most_common(_MOST_CHOICES))) for key, tally in tallies.items() if tally}


def _keys_of_few_values(collection: Collection) -> list[str]:
    values = defaultdict(list)
    for item in collection.page(limit=_SAMPLE).items:
        for key, value in collection.domain.meta_for_pages(item).items():
            values[key].append(value)
    # The first items may be the many series of a few studies, but an identifier is never a kind.
    kinds = {key: len(set(listed)) for key, listed in values.items() if key not in VIEWER_FIELDS}
    few = [key for key, count in kinds.items() if 1 < count <= min(_MOST_VALUES, len(values[key]) / 3)]
    return sorted(few, key=kinds.__getitem__)[:_MOST_FILTERS]
