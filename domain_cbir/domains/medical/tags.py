"""Forgiving access to DICOM attributes: one that is absent, empty or malformed reads as nothing."""

import math
from typing import Any

from pydicom import Dataset

from domain_cbir.domains.medical.elements import Elements, Name


class Tags:
    """Looks through `layers` in order, as a frame looks through its own groups, the shared ones, the file."""

    def __init__(self, *layers: Dataset | Elements) -> None:
        self._layers = [layer if isinstance(layer, Elements) else Elements(layer) for layer in layers]

    def for_frame(self, number: int) -> "Tags":
        per_frame = self.values("PerFrameFunctionalGroupsSequence")[number : number + 1]
        groups = [*per_frame, *self.values("SharedFunctionalGroupsSequence")]
        return Tags(*(macro for group in groups for macro in _macros(group)), *self._layers)

    def has(self, keyword: str) -> bool:
        return any(layer.has(keyword) for layer in self._layers)

    def states(self, keyword: str) -> bool:
        """Whether there is a value, however malformed."""
        try:
            return any(layer.dataset.get(keyword) not in (None, "") for layer in self._layers)
        except Exception:  # as in `Elements.values`
            return True

    def values(self, *names: Name) -> list[Any]:
        """The values of the first of `names` that has any."""
        for name in names:
            for layer in self._layers:
                if found := layer.values(name):
                    return found
        return []

    def text(self, *names: Name) -> str:
        return "\\".join(str(value).strip(" \0") for value in self.values(*names))

    def words(self, *names: Name) -> list[str]:
        return self.text(*names).upper().split("\\")

    def numbers(self, *names: Name, count: int | None = None) -> list[float] | None:
        try:
            numbers = [float(value) for value in self.values(*names)]
        except (TypeError, ValueError):
            return None
        usable = numbers and all(map(math.isfinite, numbers)) and count in (None, len(numbers))
        return numbers if usable else None

    def number(self, *names: Name) -> float | None:
        numbers = self.numbers(*names)
        return numbers[0] if numbers else None


def _macros(group: Dataset) -> list[Dataset]:
    """The items of a functional group's public sequences, and those nested in them."""
    elements = Elements(group)
    nested = (item for name in group.dir() if name.endswith("Sequence") for item in elements.values(name))
    return [macro for item in nested if isinstance(item, Dataset) for macro in (item, *_macros(item))]
