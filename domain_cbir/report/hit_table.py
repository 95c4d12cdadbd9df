"""A search's hits as CSV, at little cost for each, since a table may hold whole rankings."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TextIO

from domain_cbir.results import Hit, Item, Result
from domain_cbir.spelling import listed
from domain_cbir.tables.text import write_csv

_HEADERS = "query", "rank", "id", "distance", "label", "group", "path", "frames", "best_match"


def write_hits(
    results: Sequence[Result], file: TextIO, proof_of: Callable[[Item], Mapping[str, str]] = lambda item: {}
) -> None:
    """Write a row for each hit. `query` and `path` are first files; `best_match` holds the nearest frame.

    The columns that a corpus adds to its hits and queries come last, with those of the hits' proof between.
    If several collections were searched, each hit's `collection` comes before them.
    A query that could not be searched with has one row, with no hit and with its `problem`.
    """
    first = next((hit for result in results for hit in _ranked(result)[0][:1]), None)
    distinct = {
        id(hit): hit for result in results for hit in (result.ranking.hits if result.ranking else result.hits)
    }
    keys = list(dict.fromkeys(key for hit in distinct.values() for key in proof_of(hit)))
    added = [*(first.own_columns() if first else ()), *(f"kept_{key}" for key in keys)]
    added += results[0].own_columns() if results else ()
    has_rough = not all(result.reliable for result in results)
    has_problems = any(result.problem for result in results)
    is_spanned = bool(first and first.collection)
    header = [
        *_HEADERS,
        *["collection"] * is_spanned,
        *added,
        *["less_reliable"] * has_rough,
        *["problem"] * has_problems,
    ]
    write_csv([header], file)
    cells: dict[tuple[int, int], str] = {}  # of an example and its nearest frame, which many queries share
    for result in results:
        query, own = _joined([result.query.paths[0]]), list(result.own_columns().values())
        own += ["no" if result.reliable else "yes"] * has_rough
        own += [result.problem] * has_problems
        if result.problem:
            write_csv([[result.query.paths[0], *[None] * (len(header) - 1 - len(own)), *own]], file)
        end, lines = f",{_joined(own)}\r\n" if own else "\r\n", []
        for rank, (hit, distance, frame) in enumerate(zip(*_ranked(result), strict=True), start=1):
            if (shared := cells.get(key := (hit.example_id, frame))) is None:
                facts = listed(hit.labels), hit.group, hit.paths[0], hit.frames, hit.origins[frame].path
                further = *[hit.collection] * is_spanned, *hit.own_columns().values()
                shared = cells[key] = _joined([*facts, *further, *map(proof_of(hit).get, keys)])
            lines.append(f"{query},{rank},{hit.id},{distance},{shared}{end}")
        file.write("".join(lines))


def _ranked(result: Result) -> tuple[list[Hit], list[float], list[int]]:
    """The hits, their rounded distances and their nearest frames."""
    if ranking := result.ranking:
        return ranking.hits, ranking.distances.astype(float).round(6).tolist(), ranking.best_frames
    frames = [min(hit.matches, key=lambda match: match.distance).frame for hit in result.hits]
    return result.hits, [round(hit.distance, 6) for hit in result.hits], frames


def _joined(cells: Iterable[object]) -> str:
    text = io.StringIO()
    write_csv([cells], text)
    return text.getvalue().removesuffix("\r\n")
