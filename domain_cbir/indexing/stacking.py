"""Chooses one copy of each frame of a family, and has the domain divide them into items."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from domain_cbir.domains.base import Domain
from domain_cbir.sources import digest_of
from domain_cbir.store.records import Candidate

DUPLICATE = "a copy of another file, which is counted once"
OTHER_VERSION = "has the UID of another file but other pixels; only one of them is counted"

Stack = list[Candidate]


@dataclass(frozen=True)
class Stacking:
    """`copies` maps each frame that lost to its twin that was chosen."""

    stacks: list[Stack]
    left_out: dict[Candidate, str]
    copies: dict[Candidate, Candidate]

    def reason_for(self, copy: Candidate) -> str:
        chosen = self.copies[copy]
        same = chosen.frame.pixels == copy.frame.pixels
        return self.left_out.get(chosen, DUPLICATE if same else OTHER_VERSION)


def stack_family(domain: Domain, candidates: Iterable[Candidate]) -> Stacking:
    twins = defaultdict(list)
    for candidate in candidates:
        twins[candidate.frame.identity].append(candidate)
    chosen: list[Candidate] = []
    copies: dict[Candidate, Candidate] = {}
    for _, same in sorted(twins.items()):
        best = same[0] if len(same) == 1 else min(same, key=_preference)
        chosen.append(best)
        copies |= {other: best for other in same if other is not best}
    folders = [os.path.dirname(one.source.path) for one in chosen]
    arrangement = domain.arrange([one.frame.facts for one in chosen], folders)
    stacks = [[chosen[index] for index in stack] for stack in arrangement.stacks]
    left_out = {chosen[index]: reason for index, reason in arrangement.left_out.items()}
    return Stacking(sorted(stacks, key=lambda stack: stack[0].source.path), left_out, copies)


def key_of(stack: Stack) -> str:
    """Names a stack by its frames alone, so that ties break alike in every collection that holds it."""
    return digest_of(" ".join(f"{one.frame.identity}/{one.frame.pixels}" for one in stack).encode())[:32]


def is_there(candidate: Candidate) -> bool:
    return candidate.state == "present" and candidate.source.exists()


def _preference(candidate: Candidate) -> tuple[bool, str, bool, bool, str]:
    # Pixels come before the place so far, so that the order of indexing cannot change a ranking.
    source, is_new = candidate.source, candidate.position is None
    return not is_there(candidate), candidate.frame.pixels, source.is_remote, is_new, source.path
