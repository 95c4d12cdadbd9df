"""Looks at what lies under the user's paths before anything is changed."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError, UnusableFile
from domain_cbir.indexing.reading import check_format
from domain_cbir.sources import Source, Walk


def recognised(domain: Domain, sources: Iterable[Source], skipped: dict[str, str]) -> Iterator[Source]:
    """The sources in the domain's formats. The others go into `skipped`, each with its reason."""
    for source in sources:
        try:
            check_format(domain, source)
        except UnusableFile as error:
            skipped[source.path] = str(error)
        else:
            yield source


def require_input(domain: Domain, roots: list[str], ignored: Collection[str]) -> None:
    """Raise unless at least one file under `roots` is in the domain's formats."""
    skipped: dict[str, str] = {}
    walk = Walk(roots, ignored.__contains__)
    if not any(recognised(domain, walk, skipped)):
        raise nothing_usable(domain, roots, skipped | walk.problems)


def nothing_usable(domain: Domain, roots: list[str], reasons: Mapping[str, str]) -> CbirError:
    where = ", ".join(roots[:3]) + (" and the other paths" if len(roots) > 3 else "")
    if list(reasons) == roots[:1]:
        found = reasons[roots[0]]
    else:
        counts = Counter(reasons.values()).most_common(3)
        found = " / ".join(f"{count} x {reason}" for reason, count in counts) or "no files"
    return CbirError(
        f"Nothing {'in' if os.path.isdir(roots[0]) else 'at'} {where} can be used in a {domain.name} "
        f"collection: {found}. Check the path, and that the collection is of the right domain."
    )
