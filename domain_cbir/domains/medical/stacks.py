"""Divides the slices of one series into stacks, and orders each along its normal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import cv2
import numpy as np

from domain_cbir.domain import Arrangement
from domain_cbir.domains.medical.dicom_files import LOCALIZER, is_localizer
from domain_cbir.domains.medical.intensity import (
    SMALLEST_JUDGED,
    mr_signal,
    sample_of,
    spread_of,
    structure_of,
)
from domain_cbir.domains.medical.series import divided_by
from domain_cbir.domains.medical.slices import MAX_SLICES, TOO_MANY_SLICES, Slice, orientation_of, spacing_of
from domain_cbir.sources import digest_of

SAME_COSINE = 0.01  # about half a degree
SAME_SPACING_MM = 0.005
SAME_ECHO_MS = 0.2  # cine sequences adjust the echo time a little from slice to slice
SAME_PLACE_MM = 0.02
SMALLEST_MAIN_STACK = 3
MOST_SHARED_BY_SLABS = 2  # slices
SHARED_BY_SLABS = "at a place that two slabs of one CT scan share, which is counted once"

_COMPONENTS = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY", "ADC", "W", "WATER", "F", "FAT", "IP", "OP"}
_B_VALUE = (
    "DiffusionBValue",
    (0x0019, "SIEMENS MR HEADER", 0x0C),
    (0x2001, "Philips Imaging DD 001", 0x03),
    (0x0043, "GEMS_PARM_01", 0x39),
)
_GE_COMPONENT = (0x0043, "GEMS_PARM_01", 0x2F)
# These may vary within a stack, so they divide slices only where the stacks would otherwise interleave.
_PASS_MARKS = (
    ("StackID",),
    ("TemporalPositionIndex", "TemporalPositionIdentifier"),
    ("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase"),
    ("FrameType", "ImageType"),
    ("ConvolutionKernel",),
    ("SliceThickness",),
    ("DiffusionGradientOrientation",),
    ("AcquisitionNumber", "FrameAcquisitionNumber"),
)
_CLOCKS = (
    ("TriggerTime", "NominalCardiacTriggerDelayTime"),
    ("AcquisitionDate",),
    ("FrameAcquisitionDateTime", "AcquisitionTime"),
)


ONLY_AIR = "only the noise of the air beside the body; the rest of its stack is used"
# Of `structure_of`. A coil's correction or a round field of view gives noise some structure.
_PLAIN_NOISE, _SHAPED_NOISE = 0.15, 0.5
_LESS_STRUCTURE = 0.4  # than the stack's most, so that a stack that is noisy throughout stays whole
_DIM = 0.15  # of the stack's highest contrast
_STANDS_OUT = 8  # standard deviations, as a fingertip or a vessel does from the noise around it

_Content = Sequence[float] | None


def facts_of(piece: Slice, number: int, modality: str) -> dict[str, Any]:
    """Return what `arrange` needs to know of one slice, which is frame `number` of its file."""
    tags, orientation = piece.tags, orientation_of(piece.tags)
    components = sorted(_COMPONENTS.intersection(tags.words("FrameType", "ImageType")))
    echo: float = 0
    contrast = None
    if modality == "MR":
        echo = tags.number("EffectiveEchoTime", "EchoTime") or 0
        b_value = (tags.number(*_B_VALUE) or 0) % 1e9  # GE adds multiples of this
        contrast = [tags.text("EchoNumbers"), b_value, tags.text("ComplexImageComponent", _GE_COMPONENT)]
    return {
        "kind": _token([piece.stored.shape, components, contrast]),
        "orientation": None if orientation is None else orientation.ravel().round(6).tolist(),
        "spacing": spacing_of(tags),
        "echo": echo,
        "position": piece.position,
        "marks": [_token_of_text(tags.text(*names)) for names in _PASS_MARKS],
        "time": [tags.number(*names) or 0 for names in _CLOCKS],
        "order": [tags.number("InstanceNumber") or 0, number],
        "location": tags.number("SliceLocation") if not tags.has("NumberOfFrames") else None,
        "localizer": is_localizer(tags, modality),
        "by_folder": not tags.text("SeriesInstanceUID"),
        "concatenates": modality == "MR",
        "content": _content_of(piece, modality),
    }


def _token(value: object) -> str:
    """Facts are stored, and a header may hold any text. Only equality matters here, so a digest serves."""
    return digest_of(ascii(value).encode())[:8]


_token_of_text = lru_cache(maxsize=64)(_token)  # the slices of a stack share theirs


@dataclass
class _Member:
    index: int
    facts: Mapping[str, Any]
    depth: float = 0.0


_Stack = list[_Member]


def arrange(facts: Sequence[Mapping[str, Any]], folders: Sequence[str]) -> Arrangement:
    """Divide one series' slices into stacks, given the `facts_of` and the folder of each."""
    members = [_Member(index, one) for index, one in enumerate(facts)]
    left_out = {member.index: LOCALIZER for member in members if member.facts["localizer"]}
    groups = divided_by(
        (member for member in members if member.index not in left_out),
        lambda member: (member.facts["kind"], member.facts["by_folder"] and folders[member.index]),
    )
    for name, tolerance in (
        ("orientation", SAME_COSINE),
        ("spacing", SAME_SPACING_MM),
        ("echo", SAME_ECHO_MS),
    ):
        groups = [part for group in groups for part in _cluster(group, name, tolerance)]
    stacks = [stack for group in groups for stack in _passes(group)]
    stacked = {member.index for stack in stacks for member in stack}
    left_out |= {one.index: SHARED_BY_SLABS for group in groups for one in group if one.index not in stacked}
    main = [stack for stack in stacks if len(stack) >= SMALLEST_MAIN_STACK]
    for stack in stacks:
        if len(stack) == 1 and main and all(_crosses(stack[0], other[0]) for other in main):
            left_out[stack[0].index] = LOCALIZER  # the picture on which a reformat shows its slices
        elif len(stack) > MAX_SLICES:
            left_out |= dict.fromkeys((member.index for member in stack), TOO_MANY_SLICES)
        else:
            places = _only_air([member.facts.get("content") for member in stack])
            left_out |= {stack[place].index: ONLY_AIR for place in places}
    kept = ([member.index for member in stack if member.index not in left_out] for stack in stacks)
    return Arrangement([stack for stack in kept if stack], left_out)


def _cluster(members: _Stack, name: str, tolerance: float) -> list[_Stack]:
    """Divide by a number or a vector, joining values within `tolerance` of a part's first."""
    alike = divided_by(members, lambda member: repr(member.facts[name]))
    alike.sort(key=lambda part: repr(part[0].facts[name]))
    values = np.array(np.broadcast_arrays(*(np.atleast_1d(same[0].facts[name] or 0) for same in alike)))
    parts, waiting = [], np.arange(len(alike))
    while len(waiting):
        near = np.abs(values[waiting] - values[waiting[0]]).max(axis=1) <= tolerance
        parts.append([member for at in waiting[near] for member in alike[at]])
        waiting = waiting[~near]
    return parts


def _passes(members: _Stack) -> Iterator[_Stack]:
    """Order slices of one geometry, as one stack for each pass that the scanner made over them."""
    normal = _normal(members[0])
    if normal is None or not all(member.facts["position"] for member in members):
        yield _without_positions(members)
        return
    for member in members:
        member.depth = float(np.dot(member.facts["position"], normal))
    yield from _separate(sorted(members, key=lambda member: member.depth))


def _without_positions(members: _Stack) -> _Stack:
    located = all(member.facts["location"] is not None for member in members)
    return sorted(
        members, key=lambda member: (member.facts["location"] if located else 0, member.facts["order"])
    )


def _separate(members: _Stack) -> Iterator[_Stack]:
    places = _places(members)
    for place in places:
        place.sort(key=lambda member: (member.facts["time"], member.facts["order"]))
    if not members[0].facts["concatenates"] and _are_slabs(places):
        yield [place[0] for place in places]
        return
    visits = max(map(len, places))
    for mark in range(len(_PASS_MARKS)):
        parts = divided_by(members, lambda member: member.facts["marks"][mark])  # noqa: B023
        if len(parts) == 1:
            continue
        explains_repeats = len(parts) <= visits and sum(len(_places(part)) for part in parts) > len(places)
        # MR acquires one stack's odd and even slices separately, and numbers them so.
        one_stack = "AcquisitionNumber" in _PASS_MARKS[mark] and members[0].facts["concatenates"]
        if explains_repeats or (visits == 1 and not one_stack and _interleaved(parts)):
            for part in parts:
                yield from _separate(part)
            return
    passes: list[_Stack] = [[] for _ in range(visits)]
    for place in places:
        for stack, member in zip(passes, place, strict=False):
            stack.append(member)
    yield from passes


def _are_slabs(places: list[_Stack]) -> bool:
    """Whether places repeat only where one acquisition ends and the next begins."""
    runs = [list(run) for _, run in groupby(places, len)]
    if len(runs) < 3 or len(places[0]) > 1 or len(places[-1]) > 1 or max(map(len, places)) > 2:
        return False
    for below, shared, above in zip(runs[::2], runs[1::2], runs[2::2], strict=False):
        ends = sorted([below[-1][0].facts["marks"], above[0][0].facts["marks"]])
        if shared[MOST_SHARED_BY_SLABS:] or any(
            sorted(member.facts["marks"] for member in place) != ends for place in shared
        ):
            return False
    return True


def _places(members: _Stack) -> list[_Stack]:
    places = [[members[0]]]
    for member in members[1:]:
        if member.depth - places[-1][0].depth > SAME_PLACE_MM:
            places.append([])
        places[-1].append(member)
    return places


def _interleaved(parts: list[_Stack]) -> bool:
    """Whether each part has several slices between the first and last of every other."""
    start, end = max(part[0].depth for part in parts), min(part[-1].depth for part in parts)
    return all(sum(start <= member.depth <= end for member in part) >= 2 for part in parts)


def _normal(member: _Member) -> np.ndarray | None:
    cosines = member.facts["orientation"]
    return None if cosines is None else np.cross(cosines[:3], cosines[3:])


def _crosses(first: _Member, second: _Member) -> bool:
    one, other = _normal(first), _normal(second)
    return one is not None and other is not None and abs(one @ other) < np.cos(np.radians(45))


def _content_of(piece: Slice, modality: str) -> _Content:
    """A slice's contrast in the file's units, and its structure from 0 to 1.

    None for CT and for a blank slice, whose air is drawn as air; and for one too small to judge.
    """
    if modality != "MR" or min(piece.stored.shape) < SMALLEST_JUDGED:
        return None
    signal = mr_signal(sample_of(piece.stored, 128), piece.tags).astype(np.float32)
    if not (spread := spread_of(signal)):
        return None
    lowest, highest, _, _ = cv2.minMaxLoc(cv2.medianBlur(signal, 3))
    contrast = highest - lowest
    return [contrast, 1.0 if contrast > _STANDS_OUT * spread else round(structure_of(signal), 3)]


def _only_air(contents: Sequence[_Content]) -> set[int]:
    """The places of the MR slices that hold only noise, given `_content_of` each. It is never all of them.

    Each slice is scaled by its own brightness, which would turn the air beyond the body into a texture.
    """
    known = {place: content for place, content in enumerate(contents) if content}
    most = max((structure for _, structure in known.values()), default=0)
    noise = {place for place in known if known[place][1] < min(_PLAIN_NOISE, _LESS_STRUCTURE * most)}
    dim = _DIM * max((known[place][0] for place in known.keys() - noise), default=0)
    return noise | {
        place for place, (contrast, shape) in known.items() if contrast < dim and shape < _SHAPED_NOISE
    }
