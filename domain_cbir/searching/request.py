"""What a user asks of a search, checked once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from domain_cbir.errors import CbirError, require_whole
from domain_cbir.feedback.learners import require_learner


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `Collection.search` that hold for each of its queries."""

    k: int
    same_group: bool
    exact: bool
    slices: tuple[int, int] | None
    box: tuple[int, int, int, int] | None
    verdicts: dict[int, bool]
    learner: str | None
    session: str | None
    seed: int
    may_vote: bool  # not among hits that were chosen for their label

    def __post_init__(self) -> None:
        require_whole("k", self.k, 1)
        require_whole("seed", self.seed, 0)
        require_learner(self.learner or "auto")
        for name, numbers, count in (("slices", self.slices, 2), ("box", self.box, 4)):
            if numbers is not None and len(numbers) != count:
                raise CbirError(f"{name} cannot be {numbers!r}. Give {count} whole numbers.")
            for number in numbers or ():
                require_whole(f"A number of {name}", number, -(2**31))
        if self.session is not None and not re.fullmatch(r"\w[\w .-]{0,63}", self.session):
            raise CbirError(
                f"{self.session!r} cannot name a session. Use up to 64 letters, digits and hyphens."
            )
        if self.box and self.has_feedback:
            raise CbirError(
                "Feedback is on whole items, so it cannot refine a box. Leave out one of the two."
            )

    @property
    def has_feedback(self) -> bool:
        return bool(self.verdicts or self.session)


def verdicts_of(relevant: Iterable[int], irrelevant: Iterable[int]) -> dict[int, bool]:
    yes, no = list(relevant), list(irrelevant)
    for item in (*yes, *no):
        require_whole("An item's id", item, 1)
    if both := set(yes) & set(no):
        raise CbirError(f"Item {min(both)} is judged both relevant and irrelevant. Choose one.")
    return dict.fromkeys(map(int, yes), True) | dict.fromkeys(map(int, no), False)
