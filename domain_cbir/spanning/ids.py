"""Rewrites the ids in a search's results, which pass from each collection's own to outer ones, and back."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

from domain_cbir.results import Candidate, Case, Item, Pair, Ranking, Result, Vote

Record = TypeVar("Record")
_HOLDERS = Result, Ranking, Item, Case, Pair, Vote, Candidate


def with_ids(record: Record, convert: Callable[[int], int]) -> Record:
    """Copy a result, a part of one or a list of them, with each id put through `convert`."""
    copies: dict[int, Any] = {}  # the rankings of many queries share their hits

    def copied(value: Any, *, is_id: bool) -> Any:
        if isinstance(value, list):
            has_ids = value and (is_id or isinstance(value[0], _HOLDERS))
            return [copied(one, is_id=is_id) for one in value] if has_ids else value
        if not isinstance(value, _HOLDERS):
            return convert(value) if is_id and value is not None else value
        if id(value) not in copies:
            own = {
                one.name: copied(getattr(value, one.name), is_id="ids" in one.metadata)
                for one in fields(value)
            }
            copies[id(value)] = replace(value, **own)
        return copies[id(value)]

    return cast(Record, copied(record, is_id=False))
