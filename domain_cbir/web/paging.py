"""Lists that take several pages."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]


def last_page(total: int, size: int) -> int:
    return max(-(-total // size), 1)


def paging(number: int, total: int, size: int, **kept: str | list[str]) -> dict[str, object]:
    """The links to the pages on either side, which keep the filters."""
    last = last_page(total, size)

    def link(to: int) -> str:
        return f"?{urlencode({key: one for key, one in kept.items() if one} | {'page': to}, doseq=True)}"

    return {
        "number": number,
        "last": last,
        "previous": link(min(number - 1, last)) if number > 1 else None,
        "next": link(number + 1) if number < last else None,
    }
