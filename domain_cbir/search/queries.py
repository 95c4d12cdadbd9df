"""Makes queries from paths, from an item's id, or from files that were read before. Nothing is stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import cast

import numpy as np

from domain_cbir.domain import GUESS, Domain
from domain_cbir.errors import CbirError, SkipKind
from domain_cbir.features.profile import Profile
from domain_cbir.indexing.groups import groups_of_queries
from domain_cbir.indexing.reader import Reader, fetched
from domain_cbir.indexing.recorder import is_edit
from domain_cbir.indexing.stacks import Stack, divided_by_kin, key_of, stack_family
from domain_cbir.indexing.survey import nothing_usable, sources_under
from domain_cbir.ranking.ranker import Vectors, thinned
from domain_cbir.registry import part
from domain_cbir.results import Item, Place, Progress, Result, Skipped
from domain_cbir.search.listing import items_of_group, one_item
from domain_cbir.search.read_ahead import Drafts, drafts_read_ahead
from domain_cbir.sources import Paths, Skips, Source, remote_of, resolve_roots
from domain_cbir.store.database import Store, own_paths
from domain_cbir.store.files import NO_PICTURE
from domain_cbir.store.records import Candidate, Content
from domain_cbir.store.scan_cache import Scan

_NEAREST_TO_A_GUESS = 3


@dataclass(frozen=True)
class Query:
    """What is searched with: the vectors of some frames of an item, which need not be indexed.

    `own` are the ids of the indexed items that it is, or is part of, and `kin` those of its group. `key`
    identifies its frames, and `frames` are those of them that `vectors` holds.

    A query that is only a part of its frames has a `place`. `example` is its id in the corpus, if it is
    there. It is compared only with examples of its `kind`. One that is not `reliable` is a guess at a file.
    `unknown_kin` says why `kin` may lack some of its group, and what to do about that.
    """

    item: Item
    vectors: Vectors
    own: list[int]
    kin: list[int]
    key: str
    frames: Sequence[int]
    place: Place | None = None
    example: int | None = None
    kind: str | None = None
    reliable: bool = True
    caveats: Sequence[str] = ()
    unknown_kin: str | None = None

    def result(self) -> Result:
        """Return its result as it is before anything is found."""
        found = Result(self.item, [], list(self.frames), place=self.place, reliable=self.reliable)
        return replace(found, caveats=list(self.caveats))

    def cut_to(self, first: int, last: int) -> "Query":
        """Return the query with only these slices, counted from 1."""
        if not 1 <= first <= last <= self.item.frames:
            raise CbirError(
                f"The query has no slices {first} to {last}. Choose from 1 to {self.item.frames}."
            )
        vectors = {key: matrix[first - 1 : last] for key, matrix in self.vectors.items()}
        return replace(self, vectors=vectors, frames=range(first - 1, last))


@dataclass(frozen=True)
class Reading:
    """A decoded query. Its group is looked up at each search, as more may have been indexed since."""

    item: Item
    stack: Stack = field(repr=False, metadata={"json": False})


Asked = Paths | int | Reading | Sequence[int | Reading]
# Gives a query the ids of a search that spans other stores too. It has a stack, unless it is a stored item.
Widen = Callable[[Query, Stack | None], Query]


class Readings(list[Reading]):
    """One reading for each item found under some paths, and the files there that gave none."""

    def __init__(self, readings: Iterable[Reading], skipped: list[Skipped]) -> None:
        super().__init__(readings)
        self.skipped = skipped


class FileNames:
    """Finds the group that a new file's name points to. By default a name tells nothing.

    A domain overrides this with a subclass, as `FILE_NAMES` in its module `queries`.
    """

    def __init__(self, store: Store, domain: Domain) -> None:
        self.store, self.domain = store, domain

    def items_named_by(self, path: str) -> list[int]:
        """Return the ids of indexed items whose group the file is named after."""
        return []


def queries_for(
    store: Store,
    domain: Domain,
    scan: Scan | None,
    asked: Asked,
    group: str | None,
    progress: Progress,
    widen: Widen | None = None,
) -> tuple[list[Query], list[Skipped]]:
    """Make the queries that were asked for, and list the files that gave none.

    `group` is the one that the user says the queries belong to. They have the vectors that the `scan` of the
    items compares, or none without one.
    """
    profile = scan.ranker.profile if scan else Profile(())
    if isinstance(asked, Integral):
        return [_query_of_item(store, domain, scan, int(asked), group, widen)], []
    if several := listed_queries(asked):
        each = (queries_for(store, domain, scan, one, group, progress, widen)[0] for one in several)
        return [query for queries in each for query in queries], []
    if not isinstance(asked, Reading):
        if scan and drafts_read_ahead().are_coming:  # load the kernels while the other core has work
            plain = scan.ranker.plain
            plain.distances(thinned(plain.frames_of(0), 2), np.arange(1))
        stacks, skipped = _read_stacks(store, domain, profile, resolve_roots(cast(Paths, asked)), progress)
        return _queries_of(store, domain, stacks, group, scan, widen), skipped
    stack = _with_features(store, domain, profile, asked, progress)
    (query,) = _queries_of(store, domain, [stack], group, scan, widen)
    return [replace(query, vectors={key: query.vectors[key] for key in profile.extractors})], []


def listed_queries(asked: Asked) -> list[int | Reading]:
    """Return the ids and readings that were asked for in a list. Paths give none."""
    is_listed = isinstance(asked, list | tuple) and all(isinstance(one, Integral | Reading) for one in asked)
    return list(cast(Sequence[int | Reading], asked)) if is_listed else []


def file_names(store: Store, domain: Domain) -> FileNames:
    """Return what finds a new file's group by its name."""
    naming = part(domain.name, "queries")
    return (naming.FILE_NAMES if naming else FileNames)(store, domain)


def stored_vectors(scan: Scan, example: int) -> Vectors:
    """Copy the features of one of a scan's examples."""
    stored = scan.ranker.plain.frames_of(int(scan.numbers([example])[0]))
    return {key: np.array(frames) for key, frames in stored.items()}


def read_apart(store: Store, domain: Domain, roots: list[str], progress: Progress) -> Readings:
    """Decode the items under these paths in worker processes, with every feature that is kept."""
    every_feature = store.profiles.kept()
    stacks, skipped = _read_stacks(store, domain, every_feature, roots, progress, most_in_this_process=0)
    items = [query.item for query in _queries_of(store, domain, stacks, None, None)]
    return Readings(map(Reading, items, stacks), skipped)


def _likeliest(stack: Stack, scan: Scan, kin: list[int]) -> Stack:
    """Of guesses at one file, keep that which is most like the items of other groups."""
    others = np.flatnonzero(~np.isin(scan.ids, kin))

    def gap(guess: Candidate) -> float:
        vectors = {key: guess.frame.vectors[key][None] for key in scan.ranker.profile.extractors}
        among = others if len(others) else None
        return float(scan.ranker.plain.nearest(vectors, _NEAREST_TO_A_GUESS, among=among)[1].mean())

    best = min(stack, key=gap)
    return [replace(best, content=replace(best.content, meta=best.content.meta | best.frame.facts[GUESS]))]


def _query_of_item(
    store: Store, domain: Domain, scan: Scan | None, item_id: int, group: str | None, widen: Widen | None
) -> Query:
    """Make a query from the stored vectors of an item, whose files need not be there."""
    item = one_item(store, item_id)
    kin = store.items.grouped_with([item_id])
    if group is not None:
        kin += items_of_group(store, domain, group)
    query = Query(item, {}, [item_id], kin, store.items.key_of(item_id), range(item.frames), example=item_id)
    query = widen(query, None) if widen else query
    return replace(query, vectors=stored_vectors(scan, query.own[0])) if scan else query


def _queries_of(
    store: Store,
    domain: Domain,
    stacks: list[Stack],
    group: str | None,
    scan: Scan | None,
    widen: Widen | None = None,
) -> list[Query]:
    def query_of(stack: Stack, groups: list[str]) -> Query:
        query = _query(store, domain, stack, groups, group, names)
        return widen(query, stack) if widen else query

    names = file_names(store, domain)
    found = groups_of_queries(store, domain, [stack[0].content.evidence_or_id for stack in stacks])
    queries, caveats_of = [], store.calibrations.caveats()
    for stack, groups in zip(stacks, found, strict=True):
        is_guessed = GUESS in stack[0].frame.facts
        query = query_of(stack[:1] if is_guessed else stack, groups)
        if is_guessed and scan:
            query = query_of(_likeliest(stack, scan, query.kin), groups)
        queries.append(replace(query, caveats=caveats_of(stack[0].source)))
    return queries


def _query(
    store: Store,
    domain: Domain,
    stack: Stack,
    found_groups: list[str],
    group: str | None,
    names: FileNames,
) -> Query:
    content, origins = stack[0].content, [one.origin for one in stack]
    own = own_items(store, domain, stack)
    meta = domain.item_meta(content.meta, stack[0].frame.facts)
    item = Item(
        None,
        list(dict.fromkeys(one.path for one in origins)),
        len(stack),
        None,
        min(found_groups, default=None),
        meta,
        origins,
        calibration=content.calibration.id if content.calibration else None,
        found_meta=meta,
    )
    for indexed in store.items.get(own[:1]):
        item = replace(item, id=indexed.id, label=indexed.label, group=indexed.group, meta=indexed.meta)
        item = replace(item, labels=indexed.labels, kept=indexed.kept)
    vectors = {key: np.stack([one.frame.vectors[key] for one in stack]) for key in stack[0].frame.vectors}
    kin = store.items.grouped_with(own, found_groups)
    if group is not None:
        kin += items_of_group(store, domain, group)
    elif not own:
        kin += store.items.grouped_with(names.items_named_by(item.paths[0]))
    return Query(
        item,
        vectors,
        own,
        kin,
        key_of(stack),
        range(len(stack)),
        example=item.id,
        reliable=GUESS not in stack[0].frame.facts,
    )


def own_items(store: Store, domain: Domain, stack: Stack) -> list[int]:
    """List the items that hold any of these frames, or an earlier state of one of their files."""

    def was_edited(digest: str, now: Content) -> bool:
        before = store.files.content(digest)
        return before is not None and is_edit(domain, before, now)

    holding = store.items.holding(stack)
    if own := [item for item, same, digest in holding if same or was_edited(digest, stack[0].content)]:
        return own
    files = {one.source: one.content for one in stack}
    earlier = ((old, now) for source, now in files.items() for old in store.files.ever_at(source))
    return sorted(store.items.of_files(old.id for old, now in earlier if was_edited(old.digest, now)))


def _with_features(
    store: Store, domain: Domain, profile: Profile, reading: Reading, progress: Progress
) -> Stack:
    """Return its stack. Its files are read again only if the collection has gained a feature since."""
    if profile.extractors.keys() <= reading.stack[0].frame.vectors.keys():
        return reading.stack
    for stack in _read_stacks(store, domain, profile, resolve_roots(reading.item.paths), progress)[0]:
        if key_of(stack) == key_of(reading.stack):
            return stack
    raise CbirError("The query's files have changed since they were read. Read them again.")


def _read_stacks(
    store: Store,
    domain: Domain,
    profile: Profile,
    roots: list[str],
    progress: Progress,
    most_in_this_process: int | None = None,
) -> tuple[list[Stack], list[Skipped]]:
    """Assemble the files under these paths into items, exactly as `index` would."""
    skipped = Skips()
    sources = list(dict.fromkeys(sources_under(domain, roots, own_paths(store.path), skipped)))
    frames: list[Candidate] = []
    most = domain.quick_files if most_in_this_process is None else most_in_this_process
    contents = _contents(store, domain, profile, sources, most)
    for done, (source, content) in enumerate(contents, start=1):
        progress("Reading the query", done, len(sources))
        if isinstance(content, Skipped):
            skipped.add(content)
        elif content.problem:
            skipped.add(Skipped(source.path, content.problem))
        elif not content.frames:
            skipped.add(Skipped(source.path, NO_PICTURE, SkipKind.ATTACHMENT))
        else:
            frames += [Candidate(source, content, frame) for frame in content.frames]
    stacks = []
    for candidates in divided_by_kin(frames):
        stacking = stack_family(domain, candidates)
        stacks += stacking.stacks
        skipped |= {one.path: one for one in stacking.skipped()}
    order = {source: place for place, source in enumerate(sources)}
    stacks.sort(key=lambda stack: min(order[one.source] for one in stack))
    # Beside real items, a rough file is a query only if it was named. A CD's previews are not.
    left = [root for root in roots if not remote_of(root) and (root in skipped or not stacks)]
    if left and (rough := domain.for_rough_queries()):
        stacks += _guesses(store, rough, profile, left, most, skipped)
    if not stacks:
        raise nothing_usable(domain, roots, skipped)
    return stacks, skipped.listed()


def _guesses(
    store: Store, rough: Domain, profile: Profile, roots: list[str], most_in_this_process: int, skipped: Skips
) -> Iterator[Stack]:
    """Read again what was `skipped` under these paths, as rough queries. A stack holds one file's guesses."""
    found = dict.fromkeys(sources_under(rough, roots, own_paths(store.path), Skips()))
    sources = [source for source in found if source.path in skipped]
    for source, content in _contents(store, rough, profile, sources, most_in_this_process):
        if isinstance(content, Skipped) or content.problem:
            if skipped[source.path].kind is SkipKind.OTHER_FORMAT:  # else the first reason says more
                skipped.add(
                    content if isinstance(content, Skipped) else Skipped(source.path, content.problem or "")
                )
        elif content.frames and GUESS in content.frames[0].facts:
            del skipped[source.path]
            yield [Candidate(source, content, frame) for frame in content.frames]


def _contents(
    store: Store, domain: Domain, profile: Profile, sources: list[Source], most_in_this_process: int
) -> Iterator[tuple[Source, Content | Skipped]]:
    unknown, calibrated = [], store.calibrations.chooser(may_guess=True)
    ahead = drafts_read_ahead()
    for source in sources:
        if content := _stored(store, profile, source, ahead):
            yield source, content
        else:
            unknown.append(calibrated(source))
    reader = Reader(domain, store.settings.secret, tuple(profile.extractors.values()))
    if len(unknown) <= most_in_this_process:
        yield from reader.completed((one, ahead.draft(reader, one)) for one in fetched(domain, unknown))
    else:
        from domain_cbir.indexing.pool import read_all

        yield from read_all(reader, unknown)


def _stored(store: Store, profile: Profile, source: Source, ahead: Drafts) -> Content | None:
    """The file's content with its vectors, if the collection has them already."""
    known = store.files.at(source)
    digest = known.digest if known and known.source.stamp == source.stamp else ahead.digest(source)
    if not (digest and (content := store.files.content(digest))):
        return None
    vectors = {key: store.vectors.of_content(digest, term) for key, term in profile.extractors.items()}
    if not all(vectors.values()):
        return None
    frames = [
        replace(frame, vectors={key: rows[frame.number] for key, rows in vectors.items()})
        for frame in content.frames
    ]
    return replace(content, frames=frames)
