"""`forget`: erases a group or some items, down to the bytes on disk."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError
from domain_cbir.indexing.groups import regroup
from domain_cbir.indexing.lock import one_run_at_a_time
from domain_cbir.indexing.recorder import marks_of, marks_of_id, marks_of_person
from domain_cbir.results import Progress
from domain_cbir.search.listing import one_item
from domain_cbir.spelling import as_value, bare, first_few
from domain_cbir.store.database import Store
from domain_cbir.store.erasure import Traces
from domain_cbir.store.records import Content, KnownFile
from domain_cbir.store.saved_searches import erase_searches, searches_about
from domain_cbir.store.side_folders import server_folder
from domain_cbir.upkeep.kept_files import copies_among, delete_copies


@dataclass(frozen=True)
class Forgotten:
    """Ids of what was `erased`, or would be. The source files at `paths` are never touched.

    The files at `copies` were kept from uploads, and are deleted. `searches` counts saved ones.
    `parts` has what was marked in the items, under a name such as `lesions`.
    `related` items share a group with the erased ones, and stay. So do the `profiles` that learned from them.
    """

    erased: bool
    items: list[int]
    samples: list[int]
    sessions: int
    judgements: int
    paths: list[str]
    related: list[int]
    profiles: list[str]
    copies: list[str]
    searches: int
    parts: dict[str, list[int]]


def preview(store: Store, domain: Domain, group: str | None, items: Sequence[int]) -> Forgotten:
    """Say what `forget` would erase."""
    with store.reading():
        traces = _traces(store, domain, group, items)
        related, searches = _related(store, traces), _searches(store, domain, traces, group)
    return _report(store, traces, related, searches, erased=False)


def forget(
    store: Store, domain: Domain, group: str | None, items: Sequence[int], progress: Progress
) -> Forgotten:
    """Erase a group and some items, mark them with tombstones, and rewrite the file without them."""
    with one_run_at_a_time(store, progress):  # or a run of `index` might put back what it has just read
        with store.writing():
            traces = _traces(store, domain, group, items)
            related, searches = _related(store, traces), _searches(store, domain, traces, group)
            links = store.items.links_of(traces.items)
            store.erasure.tombstones.add(_marks(store, domain, traces, by_id=group is not None))
            store.erasure.erase(traces)
            erase_searches(store.connection, searches)
            delete_copies(copies_among(store, traces.sources))  # while a failure still brings the rows back
            regroup(store, domain, links)
            store.settings.new_revision(shrunk=True)
            store.settings.update(unswept="yes")
        _sweep(store, progress)
    return _report(store, traces, related, searches, erased=True)


def is_cut_short(store: Store) -> bool:
    """Whether rows were erased, but their bytes may still lie in the file, its log or the cache."""
    return bool(store.settings.get("unswept"))


def _sweep(store: Store, progress: Progress) -> None:
    progress("Rewriting the file, once its readers are done", 0, None)
    try:
        store.rewrite()
    except CbirError as error:
        raise CbirError(
            f"The rows are erased, but their bytes may remain until `forget` is run again. {error}"
        ) from error
    # Last, since a reader that began earlier may have added to the cache.
    if left := store.drop_stale_cache() + store.drop_abandoned_caches():
        raise CbirError(
            f"The rows are erased, but {len(left)} files in {left[0].parent} cannot be deleted. "
            "Stop the programs that use the collection, and run `forget` again."
        )
    for upload in server_folder(store.path).glob("uploads-*/*"):
        shutil.rmtree(upload, ignore_errors=True)  # the workbench's, of which nothing says whose they are
    with store.writing():
        store.settings.remove("unswept")


def _traces(store: Store, domain: Domain, group: str | None, items: Sequence[int]) -> Traces:
    if is_cut_short(store):  # the same command must finish it, though it no longer finds anything
        items = [item.id or 0 for item in store.items.get(items)]
    named = [one_item(store, item).id or 0 for item in items]
    if group is None:
        return store.erasure.traces(named, [], None)
    stored = _stored_names(store, domain, group)
    members = [
        *_items_in(store, domain, stored),
        *_items_by_column(store, domain, group),
        *store.erasure.items_named(store, group),
    ]
    theirs = store.erasure.traces(members, stored, group)
    if not (theirs.contents or theirs.samples or theirs.mentions or theirs.statements or is_cut_short(store)):
        # The ID is not repeated, since errors end up in logs.
        raise CbirError(
            f"No {domain.group_noun} has that ID, so nothing was erased. Give it as in the files "
            "or the label file, or name the items by the ids that `items` lists."
        )
    return store.erasure.traces([*named, *members], stored, group) if named else theirs


def _items_in(store: Store, domain: Domain, groups: list[str]) -> list[int]:
    """A label file may call one group by the number that is another's ID."""
    rows = store.erasure.items_of(groups)
    by_label = [str(one.item) for one in rows if not one.in_files]
    by_header = [str(one.item) for one in rows if not one.in_force]
    if by_label and by_header:
        raise CbirError(
            f"That ID is in the headers of the items {first_few(by_header)}, but a label file gave it to "
            f"others as their group: {first_few(by_label)}. Nothing was erased. Name the right ones: --item."
        )
    persons = defaultdict(list)
    for one in rows:
        if one.in_files:
            persons[one.person].append(str(one.item))
    if len(persons) > 1:
        choices = first_few(
            [f"--group {name} (items {first_few(own)})" for name, own in persons.items()], "; "
        )
        raise CbirError(
            f"{len(persons)} {domain.group_noun}s share that ID, so nothing was erased. "
            f"`items` shows their files. Name the right one: {choices}."
        )
    return [one.item for one in rows]


def _stored_names(store: Store, domain: Domain, group: str) -> list[str]:
    """The group as a header or a label file would have left it, and as `items` shows it."""
    hashed = domain.stored_group(group, store.settings.secret)
    # An ID may really be spelled 7.0, so that form comes first.
    if hashed and not store.erasure.items_of([hashed]):
        plain = domain.stored_group(as_value(group), store.settings.secret)
        hashed = plain if plain and store.erasure.items_of([plain]) else hashed
    spelled = [name for name in store.erasure.groups() if as_value(name) == as_value(group)]
    return [hashed, *spelled] if hashed else spelled


def _items_by_column(store: Store, domain: Domain, group: str) -> list[int]:
    """A group's ID is in `meta` where the label file gave its items another group."""
    headers = {header for key in domain.label_keys if key.is_group for header in key.headers}
    columns = [column for column in store.items.meta_keys() if bare(column) in headers]
    return [item for column in columns for item in store.items.having(column, [group.strip()])]


def _marks(store: Store, domain: Domain, traces: Traces, *, by_id: bool) -> Iterator[object]:
    """By which `index` knows the erased files again, and any other scan of a person erased `by_id`."""
    erased = set(traces.items)
    staying = {stated for item, stated in store.items.stated_ids().items() if item not in erased}
    for source, digest in traces.sources:
        if content := store.files.content(digest):
            yield from marks_of(source, content)
            if by_id:
                yield from marks_of_person(content)
            if by_id and content.group not in staying:
                yield from marks_of_id(domain, content, arriving=False)
    for file in _unusable_beside(store, {source.path for source, _ in traces.sources}):
        yield from marks_of(file.source, Content(file.digest, file.digest))


def _unusable_beside(store: Store, erased: set[str]) -> list[KnownFile]:
    """Reports and damaged files in a folder that held only what is erased. Their paths may name a person."""
    theirs = {folder for path in erased for folder in PurePath(path).parents}
    unusable, in_use = [], set()
    for file in store.files:
        if file.problem:
            unusable.append(file)
        elif file.source.path not in erased:
            in_use.add(os.path.dirname(file.source.path))
    for folder in map(PurePath, in_use if unusable else ()):
        theirs.difference_update([folder, *folder.parents])
    return [file for file in unusable if theirs.intersection(PurePath(file.source.path).parents)]


def _searches(store: Store, domain: Domain, traces: Traces, group: str | None) -> list[int]:
    items = store.items.get(traces.items)
    identifiers = [item.meta.get(key.name) for item in items for key in domain.label_keys]
    return searches_about(store.connection, traces.items, list(filter(None, [group, *identifiers])))


def _related(store: Store, traces: Traces) -> list[int]:
    groups = set(filter(None, store.items.groups_of(traces.items).values()))
    return sorted({one.item for one in store.erasure.items_of(groups) if one.in_force} - set(traces.items))


def _report(
    store: Store, traces: Traces, related: list[int], searches: list[int], *, erased: bool
) -> Forgotten:
    """It reads the source files, so no transaction should wait for it."""
    # Users delete the files that are listed, and the next CD has another person under the same names.
    paths = {
        source.path for source, digest in traces.sources if source.digest_if_readable() in (digest, None)
    }
    copies = copies_among(store, traces.sources)
    return Forgotten(
        erased=erased,
        items=traces.items,
        samples=traces.samples,
        sessions=len(traces.sessions),
        judgements=traces.judgements,
        paths=sorted(paths.difference(copies)),
        related=related,
        profiles=traces.profiles,
        copies=copies,
        searches=len(searches),
        parts=traces.parts,
    )
