"""Looks at what lies under the user's paths before anything is changed."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import TypeVar

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError, SkipKind, UnusableFile
from domain_cbir.registry import DOMAINS, domain_named
from domain_cbir.results import NothingUsable, Skipped
from domain_cbir.sources import ZIP_SIGNATURE, File, Skips, Source, Walk, remote_of

_Seen = TypeVar("_Seen")


def sources_under(
    domain: Domain, roots: list[str], ignored: Collection[str], skips: Skips
) -> Iterator[Source]:
    """Yield the domain's sources under `roots`, on a drive or in its remote. The rest go into `skips`."""
    for remote, some in groupby(roots, lambda root: domain.remote if remote_of(root) else None):
        if remote:
            yield from (source for root in some for source in remote.sources_under(root, skips))
        else:
            walk = Walk(list(some), ignored.__contains__)
            yield from recognised(domain, walk, skips)
            skips |= walk.problems


def recognised(domain: Domain, files: Iterable[File], skips: Skips) -> Iterator[File]:
    """Yield the files that are in the domain's formats. The others go into `skips`."""
    for file in files:
        try:
            check_format(domain, file)
        except UnusableFile as error:
            skips.add(Skipped.of(file.path, error))
        else:
            yield file


def check_format(domain: Domain, file: File) -> None:
    """Raise `UnusableFile`, saying what the file is, unless it starts like one of the domain's."""
    head = file.head()
    if domain.recognises(head):
        return
    if not head:
        reason = "an empty file"
    elif file.member is not None and head.startswith(ZIP_SIGNATURE):
        reason = "a zip inside a zip; unpack the outer one, then index the folder"
    else:
        kinds = (f"{other.file_kind}, " for other in map(domain_named, DOMAINS) if other.recognises(head))
        reason = f"{next(kinds, '')}not {domain.file_kind}"
    raise UnusableFile(reason, SkipKind.OTHER_FORMAT)


def are_recognised(domain: Domain, files: Iterable[File]) -> list[bool]:
    """Say of each file whether it is surely in the domain's formats. A worker may do this for the writer."""
    return [bool(_if_as_stamped(file, lambda one: domain.recognises(one.head()))) for file in files]


def digests_of(files: Iterable[File]) -> list[str | None]:
    """Return the digest of each file, where that is sure. A worker may do this for the writer."""
    return [_if_as_stamped(file, File.digest) for file in files]


def _if_as_stamped(file: File, look_at: Callable[[File], _Seen]) -> _Seen | None:
    """Whatever is amiss may be the fault of the worker's mount, so the writer must see it for itself."""
    try:
        seen = look_at(file)
    except UnusableFile:
        return None
    return seen if file.is_as_stamped() else None


def require_input(domain: Domain, roots: list[str], ignored: Collection[str]) -> None:
    """Raise unless at least one file under `roots` is in the domain's formats."""
    require_files(roots)
    skips = Skips()
    if not any(sources_under(domain, roots, ignored, skips)):
        raise nothing_usable(domain, roots, skips)


def require_files(roots: list[str]) -> None:
    """Raise if one of the paths is in a remote."""
    for root in roots:
        if remote := remote_of(root):
            raise CbirError(
                f"{root} is in {remote.noun}, and `index` takes files. Use `domain-cbir {remote.command}`."
            )


def nothing_usable(domain: Domain, roots: list[str], skips: Mapping[str, Skipped]) -> NothingUsable:
    """Return the error for paths that gave no item, with the commonest reasons."""
    where = ", ".join(roots[:3]) + (" and the other paths" if len(roots) > 3 else "")
    counts = Counter(one.reason for one in skips.values()).most_common(3)
    reasons = " / ".join(reason + f" ({count:,} files)" * (count > 1) for reason, count in counts)
    if domain.remote and remote_of(roots[0]):
        return NothingUsable(domain.remote.nothing_usable(where, reasons), skips.values())
    return NothingUsable(
        f"Nothing {'in' if os.path.isdir(roots[0]) else 'at'} {where} can be used in a {domain.name} "
        f"collection: {reasons or 'no files'}. Check that these are the files you meant.",
        skips.values(),
    )
