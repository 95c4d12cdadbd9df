"""Forgiving access to DICOM attributes: one that is absent, empty or malformed reads as nothing."""

from functools import cached_property
from typing import Any

from pydicom import Dataset

from domain_cbir.domains.medical.elements import Elements, Name
from domain_cbir.errors import UnusableFile

MAX_DEPTH = 32
_ABSURD = 1e18  # no attribute comes near it, and sums and products of smaller ones stay finite


class Tags:
    """Looks through `layers` in order, as a frame looks through its own groups, the shared ones, the file."""

    def __init__(self, *layers: Dataset | Elements) -> None:
        self._layers = [layer if isinstance(layer, Elements) else Elements(layer) for layer in layers]

    def for_frame(self, number: int) -> "Tags":
        own = [macro for group in self._per_frame[number : number + 1] for macro in _macros(group)]
        return Tags(*own, *self._shared, *self._layers)

    @cached_property
    def _per_frame(self) -> list[Any]:
        return self.values("PerFrameFunctionalGroupsSequence")

    @cached_property
    def _shared(self) -> list[Elements]:
        return [
            macro for group in self.values("SharedFunctionalGroupsSequence")[:1] for macro in _macros(group)
        ]

    def has(self, keyword: str) -> bool:
        return any(layer.has(keyword) for layer in self._layers)

    def states(self, keyword: str) -> bool:
        """Whether there is a value, however malformed."""
        return any(layer.states(keyword) for layer in self._layers)

    def every_text(self, keyword: str) -> list[str]:
        """From each layer that states one. A malformed one is empty."""
        return [Tags(layer).text(keyword) for layer in self._layers if layer.states(keyword)]

    def values(self, *names: Name) -> list[Any]:
        """The values of the first of `names` that has any."""
        for name in names:
            for layer in self._layers:
                if found := layer.values(name):
                    return found
        return []

    def text(self, *names: Name) -> str:
        """A sequence is no text: printed, its items would show whatever they hold."""
        values = (value for value in self.values(*names) if not isinstance(value, Dataset))
        return "\\".join(str(value).strip(" \0") for value in values)

    def words(self, *names: Name) -> list[str]:
        return self.text(*names).upper().split("\\")

    def numbers(self, *names: Name, count: int | None = None) -> list[float] | None:
        try:
            numbers = [float(value) for value in self.values(*names)]
        except (TypeError, ValueError, OverflowError):
            return None
        usable = numbers and all(abs(one) < _ABSURD for one in numbers) and count in (None, len(numbers))
        return numbers if usable else None

    def number(self, *names: Name) -> float | None:
        numbers = self.numbers(*names)
        return numbers[0] if numbers else None


def _macros(group: object) -> list[Elements]:
    """The items of a functional group's public sequences, and those nested in them."""
    return _nested_in(Elements(group), 0) if isinstance(group, Dataset) else []


def _nested_in(elements: Elements, depth: int) -> list[Elements]:
    if depth > MAX_DEPTH:
        raise UnusableFile(f"has sequences nested beyond the limit of {MAX_DEPTH} deep; export it again")
    names = (name for name in elements.dataset.dir() if name.endswith("Sequence"))
    items = (Elements(item) for name in names for item in elements.values(name) if isinstance(item, Dataset))
    return [macro for item in items for macro in (item, *_nested_in(item, depth + 1))]
