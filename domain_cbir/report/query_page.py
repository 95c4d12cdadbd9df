"""The page of a search: each query beside its hits, and what made each distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from domain_cbir.collection import Collection
from domain_cbir.errors import CbirError
from domain_cbir.report import pages
from domain_cbir.report.pages import render
from domain_cbir.results import ITEMS, Hit, Item, Origin, Place, Result

if TYPE_CHECKING:
    from domain_cbir.spanning.span import Span

MAX_HITS = 2500
SLICES_SHOWN = 5
SIDE = 256
EXAMPLES_SHOWN = 3  # of each label of a differential
_CLOSE_UP_FROM, _CLOSE_UP_SIDE = 512, 160
_CLOSE_UP_SPANS = 2.2, 0.12  # times the box's longer side; and the least, as a share of the picture


class _Shown(NamedTuple):
    """A frame to draw. One that is not `alike` stands in for a series that its case lacks."""

    item: Item
    frame: int
    distance: float | None
    alike: bool = True


@dataclass(frozen=True)
class _Figure:
    """`views` are data URIs by name. Without any, `absent` says why."""

    shown: _Shown
    views: dict[str, str]
    absent: str


@dataclass(frozen=True)
class _Card:
    item: Item
    figures: list[_Figure]
    heat_maps: dict[str, str]
    outline: tuple[float, ...] | None
    others: list[int]


@dataclass(frozen=True)
class _CloseUp:
    """The surroundings of a place. `views` are data URIs by name, and `outline` is its box in them."""

    views: dict[str, str]
    outline: tuple[float, ...]


def query_page(collection: "Collection | Span", results: Sequence[Result], *, notice: str = "") -> str:
    """Return a search's report as one HTML file that needs no other. Pictures are read from their files."""
    if (count := sum(len(result.hits) for result in results)) > MAX_HITS:
        raise CbirError(
            f"{count} hits are over a page's limit of {MAX_HITS}. Query fewer files, or lower -k."
        )
    origins = (
        shown.item.origins[shown.frame]
        for result in results
        for item in (result.query, *result.hits, *result.untuned_voters)
        for shown in _shown(result, item)
    )
    views: dict[Origin, dict[str, str] | str] = {
        origin: preview
        if isinstance(preview, str)
        else {name: pages.data_uri(one) for name, one in preview.items()}
        for origin, preview in collection.previews(origins, SIDE)
    }
    choices = [list(one) for one in views.values() if isinstance(one, dict) and len(one) > 1]
    return render(
        collection.domain,
        "query.html",
        notice,
        sections=[_section(result, views) | _differential(collection, result) for result in results],
        view_names=choices[0] if choices else [],
        first_view=collection.view_for(next((one for one in results if one.frames), results[0]))
        if choices
        else "",
        contours=collection.contours(hit for one in results for hit in (*one.hits, *one.untuned_voters)),
        searched=[] if isinstance(collection, Collection) else list(collection.names),
        heat_scale=pages.heat_scale(),
    )


def _shown(result: Result, item: Item) -> list[_Shown]:
    """Choose the frames of a card. For a study, they are the middle of each series, or its matches."""
    if not result.series[1:]:
        return [_Shown(item, *each) for each in _frames_shown(result, item)]
    if not isinstance(item, Hit):
        return [_Shown(one, one.frames // 2, None) for one in result.series[:SLICES_SHOWN]]
    return [
        _Shown(pair.hit, pair.hit.matches[len(pair.hit.matches) // 2].frame, pair.hit.distance, pair.alike)
        for pair in result.cases[item.rank - 1].pairs[:SLICES_SHOWN]
    ]


def _frames_shown(result: Result, item: Item) -> list[tuple[int, float | None]]:
    """Choose some of the query's frames, evenly spaced; or a hit's match for each, with its distance."""
    if place := item.place if isinstance(item, Hit) else result.place:
        return [(place.frame, item.distance if isinstance(item, Hit) else None)]
    count = min(len(result.frames), SLICES_SHOWN)
    places = [(2 * place + 1) * len(result.frames) // (2 * count) for place in range(count)]
    if isinstance(item, Hit):
        return [(item.matches[place].frame, item.matches[place].distance) for place in places]
    return [(result.frames[place], None) for place in places]


def _differential(collection: "Collection | Span", result: Result) -> dict[str, object]:
    """Where the hits are places, give each label of the differential close-ups of its nearest examples."""
    if result.corpus == ITEMS or not (result.differential and result.place):
        return {"differential": [], "close_up": None}
    hits = {hit.example_id: hit for hit in (*result.other_examples, *result.untuned_voters, *result.hits)}
    rows = [
        (one, [hits[example] for example in one.examples[:EXAMPLES_SHOWN]]) for one in result.differential
    ]
    places = [(hit, hit.place) for _, examples in rows for hit in examples if hit.place]
    origins = [item.origins[place.frame] for item, place in ((result.query, result.place), *places)]
    previews = dict(collection.previews(origins, _CLOSE_UP_FROM))

    def close_up(item: Item, place: Place | None) -> _CloseUp | None:
        views = previews[item.origins[place.frame]] if place else ""
        return _close_up(views, place) if place and not isinstance(views, str) else None

    return {
        "differential": [(one, [(hit, close_up(hit, hit.place)) for hit in some]) for one, some in rows],
        "close_up": close_up(result.query, result.place),
    }


def _close_up(views: dict[str, np.ndarray], place: Place) -> _CloseUp:
    size = np.array(next(iter(views.values())).shape[1::-1])
    corner, sides = np.reshape(place.outline, (2, 2)) * size
    span = min(max(_CLOSE_UP_SPANS[0] * sides.max(), _CLOSE_UP_SPANS[1] * size.max()), size.min())
    start = (corner + (sides - span) / 2).clip(0, size - span)
    (left, top), shape = start.tolist(), (_CLOSE_UP_SIDE, _CLOSE_UP_SIDE)
    area = left, top, min(left + span, size[0]), min(top + span, size[1])
    crops = {
        name: Image.fromarray(view).resize(shape, Image.Resampling.BICUBIC, area)
        for name, view in views.items()
    }
    uris = {name: pages.data_uri(np.asarray(crop)) for name, crop in crops.items()}
    return _CloseUp(uris, (*((corner - start) / span), *(sides / span)))


def _section(result: Result, views: dict[Origin, dict[str, str] | str]) -> dict[str, object]:
    maps = [one for hit in result.hits for one in hit.blocks.values()]
    hottest = max((value for one in maps for row in one.values for value in row), default=0)

    others = {id(hit): case.others for hit, case in zip(result.hits, result.cases, strict=False)}

    def card(item: Item) -> _Card:
        figures = []
        for shown in _shown(result, item):
            found = views[shown.item.origins[shown.frame]]
            figures.append(_Figure(shown, {}, found) if isinstance(found, str) else _Figure(shown, found, ""))
        blocks = item.blocks if isinstance(item, Hit) else {}
        heat_maps = {name: pages.heat_map(one, hottest) for name, one in blocks.items()}
        place = item.place if isinstance(item, Hit) else result.place
        return _Card(item, figures, heat_maps, place.outline if place else None, others.get(id(item), []))

    return {
        "result": result,
        "is_series": (len(result.frames) > 1 or len(result.series) > 1) and not result.place,
        "is_study": len(result.series) > 1,
        "query": card(result.query),
        "hits": [card(hit) for hit in result.hits],
        # The key and its scales are the other ranking's.
        "untuned_voters": [card(replace(hit, contributions={}, blocks={})) for hit in result.untuned_voters],
        "features": list(result.hits[0].contributions) if result.hits else [],
        "farthest": max((hit.distance for hit in result.hits), default=0) or 1,
        "hottest": hottest,
    }
