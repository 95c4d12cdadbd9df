"""What a search for lesions returns."""

from dataclasses import dataclass, field

from domain_cbir.results import IDS, Hit, Result


@dataclass(frozen=True, kw_only=True)
class LesionHit(Hit):
    """A lesion found. `id` is its item's, while `label`, `labels`, `kept` and `place` are its own.

    A `proposed` one was found by the program, and no person has accepted it.
    """

    lesion: int = field(metadata=IDS)
    proposed: bool
    size_mm: float | None

    @property
    def example_id(self) -> int:
        return self.lesion

    @property
    def provisional(self) -> bool:
        return self.proposed

    def remarks(self) -> list[str]:
        return [*["proposed"] * self.proposed, *([f"{self.size_mm:.0f} mm"] if self.size_mm else [])]

    def own_columns(self) -> dict[str, object]:
        place = (self.place.frame + 1, *self.place.box) if self.place else (None,) * 5
        return {
            "lesion": self.lesion,
            "proposed": "yes" if self.proposed else "no",
            "size_mm": self.size_mm and round(self.size_mm, 1),
            **dict(zip(("slice", "x", "y", "width", "height"), place, strict=True)),
        }


@dataclass(frozen=True, kw_only=True)
class LesionResult(Result):
    """The lesions like one query. `row` is the query's in a sheet.

    If the query is a stored lesion, `lesion` is its id, and `proposed` says whether it is only a proposal.
    """

    lesion: int | None = field(default=None, metadata=IDS)
    proposed: bool = False
    row: int | None = None

    def remarks(self) -> list[str]:
        numbers = ("row", self.row), ("proposed lesion" if self.proposed else "lesion", self.lesion)
        return [f"{name} {number}" for name, number in numbers if number]

    def own_columns(self) -> dict[str, object]:
        return {"query_row": self.row} if self.row else {}
