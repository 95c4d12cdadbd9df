"""Turns stored frames into items, keeping each item's id through moves, edits and added frames.

It reads the store alone, in one transaction, so a run that is killed loses no decoding.
Workers stack the families that are wholly new, from the rows that they are sent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from domain_cbir.domain import Domain
from domain_cbir.indexing.groups import regroup
from domain_cbir.indexing.pool import Pool, delegated, in_batches
from domain_cbir.indexing.stacks import Stack, Stacks, is_there, key_of, provenance_of, stack_family
from domain_cbir.sources import File, Source
from domain_cbir.store.database import Store
from domain_cbir.store.records import Candidate, CandidateRow, Content, Placement, candidate_from, names_in
from domain_cbir.workers.base import ThisProcess

_FRAMES_IN_A_BATCH = 1000
_NO_WORKERS = ThisProcess()


@dataclass
class Changes:
    """The ids of the items that an assembly changed. Those `refiled` now lie in a folder of another name."""

    added: set[int] = field(default_factory=set)
    updated: set[int] = field(default_factory=set)
    moved: set[int] = field(default_factory=set)
    removed: set[int] = field(default_factory=set)
    refiled: set[int] = field(default_factory=set)
    conflicts: list[str] = field(default_factory=list)


def assemble(store: Store, domain: Domain, workers: Pool = _NO_WORKERS) -> Changes:
    """Make or update the items of every family that is pending. Call it inside a transaction."""
    assembly = _Assembly(store, domain)
    families = store.files.pending_families()
    # An edited photo is a new family, so every item without frames must be known before any is added.
    waiting = []
    for plan in map(assembly.plan, assembly.rows(family for family, has_items in families if has_items)):
        if len(plan.ids) == len(plan.stacking.stacks):
            assembly.apply(plan)  # it adds none, so it need not wait in memory
        else:
            waiting.append(plan)
    for plan in waiting:
        assembly.apply(plan)
    batches = in_batches(assembly.rows(family for family, _ in families), len, _FRAMES_IN_A_BATCH)
    for batch, layouts in delegated(partial(_layouts_if_new, domain), batches, workers):
        for rows, layout in zip(batch, layouts or [None] * len(batch), strict=True):
            if layout and not assembly.may_inherit(rows):
                assembly.add(layout)
            else:
                assembly.apply(assembly.plan(rows))
    changes = assembly.changes
    store.follow_frames(assembly.saved | changes.removed)
    store.items.remove(changes.removed)
    store.files.finish_assembly()
    is_changed = changes.added or changes.updated or changes.removed
    if is_changed or assembly.links:
        changes.conflicts += regroup(store, domain, assembly.links)
    if is_changed:
        store.settings.new_revision(grown=True, shrunk=bool(changes.removed or assembly.dropped))
    return changes


@dataclass(frozen=True)
class _Plan:
    stacking: Stacks
    ids: dict[int, int]  # the item that each stack continues, by the stack's index
    sources_before: dict[int, set[Source]]


class _Outline(NamedTuple):
    """What is stored of a stack. `content` is that of its first frame."""

    key: str
    content: Content
    meta: dict[str, str]
    frames: list[tuple[int, int]]  # the ids of each one's file and of itself

    @classmethod
    def of(cls, domain: Domain, stack: Stack) -> "_Outline":
        content, frames = stack[0].content, [(one.file_id, one.frame_id) for one in stack]
        return cls(key_of(stack), content, domain.item_meta(content.meta, stack[0].frame.facts), frames)


class _Layout(NamedTuple):
    """The new items of one family, and its frames that are in none."""

    outlines: list[_Outline]
    left_out: list[Placement]


def _layouts_if_new(domain: Domain, families: list[list[CandidateRow]]) -> list[_Layout | None]:
    """Stack each family that has no past, and no copies: which of those counts depends on the drives."""
    layouts: list[_Layout | None] = []
    for rows in families:
        candidates = list(map(candidate_from, rows))
        is_new = all(one.state == "present" and not one.is_placed for one in candidates)
        if is_new and len({one.frame.identity for one in candidates}) == len(candidates):
            stacking = stack_family(domain, candidates)
            layouts.append(
                _Layout([_Outline.of(domain, one) for one in stacking.stacks], _left_out(stacking))
            )
        else:
            layouts.append(None)
    return layouts


def _left_out(stacking: Stacks) -> list[Placement]:
    return [(one.file_id, one.frame_id, None, None, reason) for one, reason in stacking.left_out.items()]


class _Assembly:
    def __init__(self, store: Store, domain: Domain) -> None:
        self._store, self._domain = store, domain
        self.changes = Changes()
        self._replaced_at: dict[str, int] = {}
        # Frames that were in an item and are in none yet. The cache must not keep the features of any left.
        self.dropped: set[tuple[str, str]] = set()
        self.links: set[str] = set()  # identifiers that the items had, or have now
        self.saved: set[int] = set()
        self._planned: set[str] = set()

    def rows(self, families: Iterable[str]) -> Iterator[list[CandidateRow]]:
        """The frames of each family that has not had its turn, with those of any that clans join to it."""
        for family in families:
            if family not in self._planned:
                self._planned |= (related := self._store.files.related_families(family))
                yield self._store.files.candidates(related)

    def plan(self, rows: list[CandidateRow]) -> _Plan:
        items, candidates = self._store.items, list(map(candidate_from, rows))
        items.unplace(candidates)
        stacking = stack_family(
            self._domain, (one for one in candidates if one.state in ("present", "missing"))
        )
        placed, sources_before = defaultdict(list), defaultdict(set)
        for one in candidates:
            if one.item is not None and one.position is not None:
                placed[one.frame.identity].append(one)
                sources_before[one.item].add(one.source)
                self.dropped.add((one.frame.identity, one.frame.pixels))
                if one.state == "replaced":
                    self._replaced_at[one.source.path] = one.item
        ids: dict[int, int] = {}
        if placed:
            self.links |= items.links_of(sources_before)
            earlier = {one: self._earlier(one, placed) for stack in stacking.stacks for one in stack}
            ids = _continuations(stacking.stacks, earlier, items.entered(sources_before))
        self.changes.removed |= sources_before.keys() - ids.values()
        return _Plan(stacking, ids, sources_before)

    def _earlier(self, one: Candidate, placed: Mapping[str, list[Candidate]]) -> tuple[int, bool] | None:
        """The item that held this frame or an earlier version of it, and whether its pixels are the same."""
        namesakes = placed.get(one.frame.identity, [])
        if same := [old for old in namesakes if old.frame.pixels == one.frame.pixels]:
            return same[0].item or 0, True
        for old in namesakes:
            if self._domain.is_edit(*(provenance_of(each.content, each.frame) for each in (old, one))):
                return old.item or 0, False
        return None

    def apply(self, plan: _Plan) -> None:
        items, stacking = self._store.items, plan.stacking
        item_of: dict[Candidate, int] = {}
        for index, stack in enumerate(stacking.stacks):
            known = plan.ids.get(index) or self._inherit(stack)
            item, is_new = self._save(known, _Outline.of(self._domain, stack))
            before, now = plan.sources_before.get(item, set()), {one.source for one in stack}
            if before and _folder_names(before).isdisjoint(_folder_names(now)):
                self.changes.refiled.add(item)
            if is_new:
                (self.changes.updated if known else self.changes.added).add(item)
            elif before != now:
                self.changes.moved.add(item)
            for one in stack:
                item_of[one] = item
                self.dropped.discard((one.frame.identity, one.frame.pixels))
        items.place(_left_out(stacking))
        items.place(
            [
                (copy.file_id, copy.frame_id, item_of.get(chosen), None, stacking.reason_for(copy))
                for copy, chosen in stacking.copies.items()
            ]
        )
        self._store.files.mark({copy.file_id for copy in stacking.copies if not is_there(copy)}, "missing")

    def may_inherit(self, rows: list[CandidateRow]) -> bool:
        """Whether any of these frames may take over from one that an item has lost."""
        return bool(self.dropped or self._replaced_at) and any(
            frame in self.dropped or path in self._replaced_at for path, frame in map(names_in, rows)
        )

    def add(self, layout: _Layout) -> None:
        for outline in layout.outlines:
            self.changes.added.add(self._save(None, outline)[0])
        self._store.items.place(layout.left_out)

    def _save(self, known: int | None, outline: _Outline) -> tuple[int, bool]:
        items = self._store.items
        item, is_new = items.save(known, outline.key, outline.content, outline.meta)
        items.place([(file, frame, item, at, None) for at, (file, frame) in enumerate(outline.frames)])
        self.saved.add(item)
        if evidence := outline.content.evidence_or_id:
            self.links |= evidence.identifiers
        return item, is_new

    def _inherit(self, stack: Stack) -> int | None:
        """The item, about to be removed, whose file was edited into one of this stack's."""
        for one in stack:
            item = self._replaced_at.get(one.source.path)
            if item is not None and item in self.changes.removed:
                self.changes.removed.remove(item)
                return item
        return None


def _folder_names(sources: set[Source]) -> set[str]:
    return {source.folder_name for source in sources if isinstance(source, File)}


def _continuations(
    stacks: list[Stack],
    earlier: Mapping[Candidate, tuple[int, bool] | None],
    entered: Mapping[int, tuple[object, ...]],
) -> dict[int, int]:
    """Pair stacks with items, one to one. Items that people have `entered` something for come first.

    Such an item never vanishes into another, unless they entered the same for both: its frames are taken
    out, and added to `stacks` as one of their own.
    """
    shared: Counter[tuple[int, int]] = Counter()
    for index, stack in enumerate(stacks):
        for item, same_pixels in filter(None, map(earlier.get, stack)):
            shared[index, item] += 1 + same_pixels
    ids: dict[int, int] = {}
    paired: set[int] = set()
    pairs = sorted(shared, key=lambda pair: (pair[1] not in entered, -shared[pair]))
    for index, item in pairs:
        if index not in ids and item not in paired:
            ids[index] = item
            paired.add(item)
    for index, item in pairs:
        if item in entered and item not in paired and entered[item] != entered[ids[index]]:
            own = {one for one in stacks[index] if (earlier[one] or (None,))[0] == item}
            ids[len(stacks)] = item
            paired.add(item)
            stacks.append([one for one in stacks[index] if one in own])
            stacks[index] = [one for one in stacks[index] if one not in own]
    return ids
