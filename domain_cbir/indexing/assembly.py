"""Turns stored frames into items, keeping each item's id through moves, edits and added slices.

It reads the store alone, in one transaction, so a run that is killed loses no decoding.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from domain_cbir.domains.base import Domain
from domain_cbir.indexing.stacking import Stack, Stacking, is_there, key_of, stack_family
from domain_cbir.sources import Source
from domain_cbir.store.database import Store
from domain_cbir.store.records import Candidate


@dataclass
class Changes:
    """Ids of items. Those `refiled` now lie in a folder of another name."""

    added: set[int] = field(default_factory=set)
    updated: set[int] = field(default_factory=set)
    moved: set[int] = field(default_factory=set)
    removed: set[int] = field(default_factory=set)
    refiled: set[int] = field(default_factory=set)
    overwritten: list[str] = field(default_factory=list)  # files whose new content took over their item


def assemble(store: Store, domain: Domain) -> Changes:
    assembly = _Assembly(store, domain)
    families = store.files.pending_families()
    # An edited photo is a new family, so every item without frames must be known before any is added.
    waiting = []
    for plan in (assembly.plan(family) for family, has_items in families if has_items):
        if len(plan.ids) == len(plan.stacking.stacks):
            assembly.apply(plan)  # it adds none, so it need not wait in memory
        else:
            waiting.append(plan)
    for plan in waiting:
        assembly.apply(plan)
    for family, has_items in families:
        if not has_items:
            assembly.apply(assembly.plan(family))
    changes = assembly.changes
    store.items.remove(changes.removed)
    store.files.finish_assembly()
    if changes.added or changes.updated or changes.removed:
        store.items.derive_groups()
        store.settings.new_revision(grown=not (changes.removed or assembly.dropped))
    return changes


@dataclass(frozen=True)
class _Plan:
    stacking: Stacking
    ids: dict[int, int]  # the item that each stack continues, by the stack's index
    sources_before: dict[int, set[Source]]


class _Assembly:
    def __init__(self, store: Store, domain: Domain) -> None:
        self._store, self._domain = store, domain
        self.changes = Changes()
        self._replaced_at: dict[str, int] = {}
        # Frames that were in an item and are in none yet. The cache must not keep the features of any left.
        self.dropped: set[tuple[str, str]] = set()

    def plan(self, family: str) -> _Plan:
        candidates = self._store.files.candidates(family)
        self._store.items.unplace(candidates)
        stacking = stack_family(
            self._domain, (one for one in candidates if one.state in ("present", "missing"))
        )
        item_of_frame, sources_before = {}, defaultdict(set)
        for one in candidates:
            if one.item is not None and one.position is not None:
                item_of_frame[one.frame.identity] = one.item
                sources_before[one.item].add(one.source)
                self.dropped.add((one.frame.identity, one.frame.pixels))
                if one.state == "replaced":
                    self._replaced_at[one.source.path] = one.item
        ids = _continuations(stacking.stacks, item_of_frame)
        self.changes.removed |= sources_before.keys() - ids.values()
        return _Plan(stacking, ids, sources_before)

    def apply(self, plan: _Plan) -> None:
        items, stacking = self._store.items, plan.stacking
        item_of: dict[Candidate, int] = {}
        for index, stack in enumerate(stacking.stacks):
            known = plan.ids.get(index) or self._inherit(stack)
            item, is_new = items.save(known, key_of(stack), stack[0].content)
            before, now = plan.sources_before.get(item, set()), {one.source for one in stack}
            if before and not {one.folder_name for one in before} & {one.folder_name for one in now}:
                self.changes.refiled.add(item)
            if is_new:
                (self.changes.updated if known else self.changes.added).add(item)
            elif before != now:
                self.changes.moved.add(item)
            for position, one in enumerate(stack):
                item_of[one] = item
                self.dropped.discard((one.frame.identity, one.frame.pixels))
                items.place(one, item, position, None)
        for one, reason in stacking.left_out.items():
            items.place(one, None, None, reason)
        for copy, chosen in stacking.copies.items():
            items.place(copy, item_of.get(chosen), None, stacking.reason_for(copy))
        self._store.files.mark({copy.file_id for copy in stacking.copies if not is_there(copy)}, "missing")

    def _inherit(self, stack: Stack) -> int | None:
        """The item, about to be removed, whose file was edited into one of this stack's."""
        for one in stack:
            item = self._replaced_at.get(one.source.path)
            if item is not None and item in self.changes.removed:
                self.changes.removed.remove(item)
                self.changes.overwritten.append(one.source.path)
                return item
        return None


def _continuations(stacks: list[Stack], item_of_frame: dict[str, int]) -> dict[int, int]:
    """Pair stacks with items, one to one, those that share most frames first."""
    shared = Counter(
        (index, item_of_frame[one.frame.identity])
        for index, stack in enumerate(stacks)
        for one in stack
        if one.frame.identity in item_of_frame
    )
    stack_of_item: dict[int, int] = {}
    ids: dict[int, int] = {}
    for (index, item), _ in shared.most_common():
        if index not in ids and item not in stack_of_item:
            ids[index], stack_of_item[item] = item, index
    return ids
