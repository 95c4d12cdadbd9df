"""Forgiving access to DICOM attributes: one that is absent, empty or malformed reads as nothing."""

import math
from typing import Any

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue

# A keyword, or a private element as (group, creator, offset).
Name = str | tuple[int, str, int]


class Tags:
    """Looks through `layers` in order, as a frame looks through its own groups, the shared ones, the file."""

    def __init__(self, *layers: Dataset) -> None:
        self._layers = layers

    def for_frame(self, number: int) -> "Tags":
        per_frame = self.values("PerFrameFunctionalGroupsSequence")[number : number + 1]
        groups = [*per_frame, *self.values("SharedFunctionalGroupsSequence")]
        return Tags(*(macro for group in groups for macro in _macros(group)), *self._layers)

    def has(self, keyword: str) -> bool:
        return any(keyword in layer for layer in self._layers)

    def states(self, keyword: str) -> bool:
        """Whether there is a value, however malformed."""
        try:
            return any(layer.get(keyword) not in (None, "") for layer in self._layers)
        except Exception:  # as in `_values`
            return True

    def values(self, *names: Name) -> list[Any]:
        """The values of the first of `names` that has any."""
        for name in names:
            for layer in self._layers:
                if found := _values(layer, name):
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


def _values(layer: Dataset, name: Name) -> list[Any]:
    try:
        if isinstance(name, str):
            value = layer.get(name)
        else:
            group, creator, offset = name
            value = layer.private_block(group, creator)[offset].value
    except Exception:  # pydicom parses a value on first use, and fails in as many ways as values are broken
        return []
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, MultiValue | list | Sequence) else [value]


def _macros(group: Dataset) -> list[Dataset]:
    """The items of a functional group's public sequences, and those nested in them."""
    nested = (
        value for keyword in group.dir() if keyword.endswith("Sequence") for value in _values(group, keyword)
    )
    return [macro for item in nested if isinstance(item, Dataset) for macro in (item, *_macros(item))]
