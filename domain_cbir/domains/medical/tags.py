"""Reads DICOM attributes, within limits, and repairs a malformed one that has only one reading.

An attribute that is absent or empty reads as nothing. A malformed one that cannot be repaired stops the file
if the picture depends on it, and reads as nothing if not.
"""

import io
import math
import re
import zlib
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import Any

from pydicom import Dataset, Sequence
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_sequence
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag
from pydicom.valuerep import AMBIGUOUS_VR, VR

from domain_cbir.decoders import mute
from domain_cbir.errors import UnusableFile
from domain_cbir.sources import MAX_EXPANSION, most_unpacked, require_within_limit

# They quote the values that they dislike.
mute("pydicom", "pydicom.pixels.decoders.base", "pydicom.pixels.utils")

DAMAGED = "truncated or damaged DICOM; copy it again from its source"
MAX_ITEMS = 1_000_000
_ITEM, _BIG_ENDIAN_ITEM = b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00"
_FREE_READS, _READS_AN_ITEM = 100_000, 60  # an element takes two or three
_SMALLEST_ELEMENT = 8

# A keyword, or a private element as (group, creator, offset).
Name = str | tuple[int, str, int]

_LONGEST_REMEMBERED = 256  # bytes
_LONGEST_VALUE = 1 << 16  # bytes, of any that is read here but pixels and sequences
_PIXEL_DATA = 0x7FE00010
_PRIVATE_BLOCKS = range(0x10, 0x100)
_READ_WITH_OTHERS = {*AMBIGUOUS_VR, VR.SQ, VR.UN}  # their meaning depends on other elements

MAX_DEPTH = 32
_NEEDED_SEQUENCES = {
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "PixelMeasuresSequence"),
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelValueTransformationSequence"),
    "MREchoSequence",
}

_Check = Callable[[list[float]], bool]

_ABSURD = 1e18  # no attribute comes near it, and sums and products of smaller ones stay finite
_PLAUSIBLE_SPACING = 1e-6, 1e6
_MOST_SKEW = 0.1  # the cosine between a row and a column: about 6 degrees off square
_SEPARATOR = re.compile(r" *[,;/] *| +")
_THOUSANDS = re.compile(r"-?[1-9]\d?,\d{3}")


class _Elements:
    """The values of one data set's elements, as pydicom parses them.

    That parsing takes longer than decoding the pixels. But the files of a series repeat nearly all their
    values, so each is parsed once.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        # By plain numbers, since pydicom's tags compare slowly.
        self._by_tag = dict(zip(map(int, dataset.keys()), dataset.values(), strict=True))
        self._found: dict[Name, list[Any] | None] = {}
        encodings = dataset.original_character_set
        self._encodings = (encodings,) if isinstance(encodings, str) else tuple(encodings)
        self._has_encoding = any(self._encodings)

    def has(self, keyword: str) -> bool:
        return keyword_dict.get(keyword) in self._by_tag

    def values(self, name: Name) -> list[Any] | None:
        """Return an element's values: none if it is absent or empty, and None if it cannot be parsed."""
        if isinstance(name, str) and keyword_dict.get(name) not in self._by_tag:  # as most are
            return []
        if name not in self._found:
            self._found[name] = self._looked_up(name)
        return self._found[name]

    def _looked_up(self, name: Name) -> list[Any] | None:
        try:
            tag = keyword_dict[name] if isinstance(name, str) else self._private_tag(*name)
            return self._values_at(tag) if tag is not None and tag in self._by_tag else []
        except (UnusableFile, MemoryError):
            raise
        except Exception:  # pydicom parses a value on first use, and fails in as many ways as it is broken
            return None

    def items(self, name: Name) -> list[Dataset] | None:
        """Return a sequence's items, as `values` does."""
        values = self.values(name)
        if values and isinstance(values[0], bytes) and values[0].startswith(_ITEM):
            # A private sequence that pydicom does not know. Its items are in implicit VR (PS3.5, 6.2.2).
            return self._sequence(values[0], implicit=True, little_endian=True)
        return values if all(isinstance(value, Dataset) for value in values or []) else None

    def states(self, keyword: str) -> bool:
        """Return whether there is a value, however malformed."""
        element = self._by_tag.get(tag_for_keyword(keyword) or 0)
        value = None if element is None else element.value
        return bool(value.strip(b" \0")) if isinstance(value, bytes) else value not in (None, "")

    def raw(self, keyword: str) -> bytes:
        element = self._by_tag.get(tag_for_keyword(keyword) or 0)
        is_raw = isinstance(element, RawDataElement) and element.is_little_endian
        return (element.value or b"") if is_raw else b""  # type: ignore[union-attr]

    def _private_tag(self, group: int, creator: str, offset: int) -> int | None:
        for tag in sorted(_creator_tags(group).intersection(self._by_tag)):
            if self._values_at(tag) == [creator]:
                return group << 16 | (tag & 0xFF) << 8 | offset
        return None

    def _values_at(self, tag: int) -> list[Any] | None:
        raw = self._by_tag[tag]
        length = len(raw.value or b"") if isinstance(raw, RawDataElement) else 0
        if 0 < length <= _LONGEST_REMEMBERED and self._has_encoding:
            form = raw.VR, raw.is_implicit_VR, raw.is_little_endian  # type: ignore[union-attr]
            if (known := _parsed_alone(tag, raw.value, *form, self._encodings)) is not None:
                return list(known)
        if length > _LONGEST_VALUE and tag != _PIXEL_DATA and isinstance(raw, RawDataElement):
            return self._long_sequence(raw)
        return _listed(self.dataset[tag].value)

    def _long_sequence(self, raw: RawDataElement) -> list[Dataset] | None:
        data = raw.value or b""
        is_public = dictionary_has_tag(raw.tag)
        if not (dictionary_VR(raw.tag) == VR.SQ if is_public else data.startswith(_ITEM)):
            return None
        return self._sequence(data, raw.is_implicit_VR, raw.is_little_endian)

    def _sequence(self, data: bytes, implicit: bool, little_endian: bool) -> list[Dataset]:
        try:
            encodings = list(self._encodings)
            return list(read_sequence(stream_of(data), implicit, little_endian, len(data), encodings))
        except MemoryError:
            raise
        except Exception as error:
            raise UnusableFile(reason_for(error)) from error


@cache
def _creator_tags(group: int) -> frozenset[int]:
    return frozenset(group << 16 | block for block in _PRIVATE_BLOCKS)


@lru_cache(maxsize=1024)
def _parsed_alone(
    tag: int, value: bytes, vr: str | None, implicit: bool, little_endian: bool, encodings: tuple[str, ...]
) -> list[Any] | None:
    """None if these bytes do not say it all."""
    raw = RawDataElement(BaseTag(tag), vr, len(value), value, 0, implicit, little_endian)
    element = convert_raw_data_element(raw, encoding=list(encodings))
    return None if element.VR in _READ_WITH_OTHERS else _listed(element.value)


def _listed(value: Any) -> list[Any]:
    values = list(value) if isinstance(value, MultiValue | list | Sequence) else [value]
    return [] if all(one is None or (isinstance(one, str) and not one) for one in values) else values


class Tags:
    """Attributes, looked up through `layers` in order: a frame's groups, the shared ones, the file."""

    def __init__(self, *layers: Dataset | _Elements) -> None:
        self._layers = [layer if isinstance(layer, _Elements) else _Elements(layer) for layer in layers]

    def for_frame(self, number: int) -> "Tags":
        own = [macro for group in self.frame_groups[number : number + 1] for macro in _macros(group)]
        return Tags(*own, *self._shared, *self._layers)

    def under(self, item: Dataset) -> "Tags":
        """Return the same, but with a sequence's item looked through first."""
        return Tags(item, *self._layers)

    @cached_property
    def frame_groups(self) -> list[Dataset]:
        return self.items("PerFrameFunctionalGroupsSequence")

    @cached_property
    def _shared(self) -> list[_Elements]:
        groups = self.items("SharedFunctionalGroupsSequence")
        return [macro for group in groups[:1] for macro in _macros(group)]

    def has(self, keyword: str) -> bool:
        return any(layer.has(keyword) for layer in self._layers)

    def raw(self, keyword: str) -> bytes:
        """Return a value's little-endian bytes, however many, unless pydicom has parsed them already."""
        return next(filter(None, (layer.raw(keyword) for layer in self._layers)), b"")

    def every_text(self, keyword: str) -> list[str]:
        """Return the text from each layer that states one. A malformed one is empty."""
        return [Tags(layer).text(keyword) for layer in self._layers if layer.states(keyword)]

    def values(self, *names: Name) -> list[Any]:
        """Return the values of the first of `names` that has any."""
        return self._first(names)[1]

    def _first(self, names: tuple[Name, ...]) -> tuple[Name, list[Any]]:
        for name in names:
            for layer in self._layers:
                if found := layer.values(name):
                    return name, found
                if found is None and name in _NEEDED:
                    raise malformed(name)
        return "", []

    def items(self, name: Name) -> list[Dataset]:
        """Return the items of a sequence."""
        return next(filter(None, (_items(layer, name) for layer in self._layers)), [])

    def text(self, *names: Name) -> str:
        """Return the values as one text. A sequence gives none, as its items may hold anything."""
        if not (values := self._first(names)[1]):
            return ""
        if len(values) == 1 and isinstance(values[0], str):  # as most are
            return str(values[0]).strip(" \0")
        return "\\".join([str(value).strip(" \0") for value in values if not isinstance(value, Dataset)])

    def words(self, *names: Name) -> list[str]:
        return self.text(*names).upper().split("\\")

    def numbers(self, *names: Name) -> list[float] | None:
        name, values = self._first(names)
        if not values:
            return None
        numbers = _numbers_in(values, name)
        if numbers is None and name in _NEEDED:
            raise malformed(name)
        return numbers

    def number(self, *names: Name) -> float | None:
        numbers = self.numbers(*names)
        return numbers[0] if numbers else None


def malformed(name: Name) -> UnusableFile:
    """Return the error for a malformed attribute. Its value is not quoted, since it may be any text."""
    return UnusableFile(f"damaged: its {name} has no usable value; export it again from its source")


def _items(elements: _Elements, name: Name) -> list[Dataset]:
    items = elements.items(name)
    if items is None and name in _NEEDED_SEQUENCES:
        raise malformed(name)
    return items or []


def _macros(group: Dataset) -> list[_Elements]:
    """The items of a functional group's public sequences, and those nested in them."""
    return _nested_in(_Elements(group), 0)


def _nested_in(elements: _Elements, depth: int) -> list[_Elements]:
    if depth > MAX_DEPTH:
        raise UnusableFile(f"has sequences nested beyond the limit of {MAX_DEPTH} deep; export it again")
    names = (name for name in elements.dataset.dir() if name.endswith("Sequence"))
    items = (_Elements(item) for name in names for item in _items(elements, name))
    return [macro for item in items for macro in (item, *_nested_in(item, depth + 1))]


def _numbers_in(values: list[Any], name: object) -> list[float] | None:
    """The one sound reading of the values of the attribute `name`. None if there is none, or several."""
    is_sound = _NEEDED.get(str(name), bool)
    if (numbers := _floats(values)) and is_sound(numbers):
        return numbers
    texts = "\\".join(str(value).strip(" \0") for value in values).rstrip("\\").split("\\")
    if name == "RescaleIntercept" and _THOUSANDS.fullmatch(texts[0]):
        return None  # -1,024 is as likely to be a thousand as to be one
    readings = [_floats([text.replace(",", ".") for text in texts])]
    if name in _NEEDED and len(texts) == 1 and len(parts := _SEPARATOR.split(texts[0])) > 1:
        readings.append(_floats(parts))
    sound = [numbers for numbers in readings if numbers and is_sound(numbers)]
    return sound[0] if len(sound) == 1 else None


def _floats(values: list[Any]) -> list[float] | None:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if all(abs(number) < _ABSURD for number in numbers) else None


def _is_spacing(numbers: list[float]) -> bool:
    least, most = _PLAUSIBLE_SPACING
    return len(numbers) <= 2 and all(least <= number <= most for number in numbers)


def _is_orientation(numbers: list[float]) -> bool:
    across, down = numbers[:3], numbers[3:]
    if len(numbers) != 6 or (lengths := math.hypot(*across) * math.hypot(*down)) < 0.5:
        return False
    return abs(sum(one * other for one, other in zip(across, down, strict=True))) <= _MOST_SKEW * lengths


def _counts(count: int) -> _Check:
    return lambda numbers: len(numbers) == count


# The attributes that shape a picture or choose its stack, each with the test of a sound value.
_NEEDED: dict[str, _Check] = {
    "PixelSpacing": _is_spacing,
    "PixelAspectRatio": _is_spacing,
    "ImageOrientationPatient": _is_orientation,
    "ImagePositionPatient": _counts(3),
    "RescaleSlope": lambda numbers: len(numbers) == 1 and numbers[0] != 0,
    **dict.fromkeys(("RescaleIntercept", "PixelPaddingValue", "PixelPaddingRangeLimit"), _counts(1)),
    **dict.fromkeys(("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored"), _counts(1)),
    "PixelRepresentation": lambda numbers: numbers in ([0], [1]),
    **dict.fromkeys(("EchoTime", "EffectiveEchoTime", "DiffusionBValue"), bool),
}


def stream_of(data: bytes) -> io.BytesIO:
    """Return a stream for pydicom to parse, bounded so that a small file cannot cost gigabytes."""
    return io.BytesIO(data) if len(data) <= _FREE_READS * _SMALLEST_ELEMENT else _Rationed(data)


class _Rationed(io.BytesIO):
    """pydicom takes any eight bytes for an element or an item, so zeros make millions of objects."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._data, self._reads, self._most = data, 0, _FREE_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        if self._reads == _FREE_READS:
            items = self._data.count(_ITEM) + self._data.count(_BIG_ENDIAN_ITEM)
            if items > MAX_ITEMS:
                raise UnusableFile(
                    f"beyond the limit of {MAX_ITEMS:,} items in its sequences; export single slices"
                )
            self._most += _READS_AN_ITEM * items
        if self._reads > self._most:
            raise UnusableFile(DAMAGED)
        return super().read(size)


def reason_for(error: Exception) -> str:
    """Return the reason for a failure to parse. pydicom wraps an error that a stream raises."""
    ours = (one for one in (error, error.__context__) if isinstance(one, UnusableFile))
    return str(next(ours, DAMAGED))


def inflated(packed: memoryview) -> bytes:
    """Inflate a deflated data set, within the limits for one file."""
    inflater, whole, step = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO(), 1 << 14
    for at in range(0, len(packed), step):
        whole.write(inflater.decompress(packed[at : at + step]))
        require_within_limit(whole.tell())
        if whole.tell() > most_unpacked(len(packed)):
            raise UnusableFile(
                f"inflates to more than the limit of {MAX_EXPANSION} times its size; export it uncompressed"
            )
        if inflater.eof:
            return whole.getvalue()
    raise UnusableFile(DAMAGED)
