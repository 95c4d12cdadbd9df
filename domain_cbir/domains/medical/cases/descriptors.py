"""Reads what a clinician filters on from a header: age, sex, plane, contrast, MR sequence and year.

Whatever the header does not tell, or tells with an anonymiser's stand-in, is left out.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache

import numpy as np

from domain_cbir.domains.medical.tags import Tags
from domain_cbir.spelling import bare

KEYS = "age", "sex", "plane", "contrast", "sequence", "study_year"
OLDEST = 90  # so few people are older that their age would point to them
_FIRST_SCAN, _LAST_STAND_IN_BIRTH = 1971, date(1901, 1, 1)
_AGE = re.compile(r"(\d{1,3}) ?([DWMY]?)")
_IN_A_YEAR = {"D": 365, "W": 52, "M": 12, "Y": 1, "": 1}
_LEAST_COSINE = 0.8  # between a slice's normal and the nearest axis: about 37 degrees
_PLANES = "sagittal", "coronal", "axial"


def _words(pattern: str) -> re.Pattern[str]:
    """Underscores part the words of a description too."""
    return re.compile(rf"(?<![a-z0-9])({pattern})(?![a-z])", re.I)


_WITHOUT_CONTRAST = _words(
    r"(non?|pre|without|w/?o|ohne|sans)[\W_]?(iv[\W_]?)?(con(tr(ast)?)?|gado?|gd|km)|non?[\W_]?enh(anced)?|unenhanced"
    r"|plain|nativ[e]?|nc[ce]t|c-|w/?o(?![\W_]*(fs|fat|moco))"
    r"|pre(?![\W_]*(op|surg|treat|biop|monitor|scan|rt))"
)
_WITH_CONTRAST = _words(
    r"(with|w/?|post)[\W_]?(iv[\W_]?)?(con(tr(ast)?)?|gado?|gd)|gado?|gd|ce|cect|ct[pv]?a|dce|t1c|t1ce"
    r"|arterial|venous|portal|nephrographic|post$|c\+|\w+\w ?\+ ?c"
)
_NO_AGENT = re.compile(r"no(ne)?|0+|n|nil|without.*|no(n)?contrast|nativ(e)?|plain")
_NOT_INJECTED = re.compile(r"oral|po|rectal|water|barium|gastrografin|na|unknown|")
# The kinds that timing cannot tell, or would mistake. The first that fits is taken.
_NAMED_SEQUENCES = {
    "localizer": _words(r"locali[sz]er|scout|survey|pilot"),
    "ADC": _words(r"[de]?adc|apparent.diffusion"),
    "DWI": _words(r"dwi|dti|diff(usion)?|tracew?"),
    "SWI": _words(r"swi|swan|swip"),
    "MRA": _words(r"tof|mra|angio(graphy)?"),
    "T1": _words(r"t1w?[\W_]*(flair|tirm)"),
    "FLAIR": _words(r"(t2w?|3d)?flair|da(rk)?[\W_]?fl(uid)?|fluid.attenuated"),
    "STIR": _words(r"stir"),
    "T2star": _words(r"t2 ?(\*|_?star)"),
    "SSFP": _words(r"b?ssfp|fiesta|true?fisp?|trufi|btfe|bffe"),
}
_WEIGHTINGS = {
    "T1": _words(r"(3d|[es])?t1(w|c|ce)?(?!\d)|mp[\W_]?rage|f?spgr|vibe|lava|thrive|bravo"),
    "T2": _words(r"(3d|[es])?t2w?(?!\d)"),
    "PD": _words(r"pdw?|proton.density"),
}
SEQUENCES = tuple(dict.fromkeys([*_WEIGHTINGS, *_NAMED_SEQUENCES, "EPI"]))
_CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "sex": {"F": ("female", "woman"), "M": ("male", "man"), "O": ("other",)},
    "plane": {"axial": ("ax", "tra", "transverse"), "coronal": ("cor",), "sagittal": ("sag",), "oblique": ()},
    "contrast": {"yes": ("y", "true", "1", "with"), "no": ("n", "false", "0", "without", "none")},
    "sequence": {name: (f"{name.lower()}w",) for name in SEQUENCES},
}


def descriptors_of(tags: Tags, modality: str) -> dict[str, str]:
    """Return all that a file's header tells but the plane, which may differ between its frames."""
    sex = tags.text("PatientSex").upper()
    found = {
        "age": _age(tags),
        "sex": sex if sex in _CHOICES["sex"] else None,
        "contrast": _contrast(tags),
        "sequence": _sequence(tags) if modality == "MR" else None,
        "study_year": _year(tags.text("StudyDate", "SeriesDate", "AcquisitionDate")),
    }
    return {key: str(value) for key, value in found.items() if value is not None}


def plane_named(orientation: Sequence[float] | None) -> dict[str, str]:
    """Return the meta that names the plane of a slice with these direction cosines."""
    if not orientation:
        return {}
    normal = np.abs(np.cross(orientation[:3], orientation[3:]))
    return {"plane": _PLANES[normal.argmax()] if normal.max() >= _LEAST_COSINE else "oblique"}


def stored_value(key: str, text: str) -> str:
    """Spell a filter's value as it is stored, or raise `ValueError` for one that no scan can have."""
    if key in ("age", "study_year"):
        if not re.fullmatch(r"\d+([.,]\d+)?", text):
            raise ValueError(
                f"write a number, or a range such as {'60..80' if key == 'age' else '2020..2024'}"
            )
        if key == "age" and float(text.replace(",", ".")) > OLDEST:
            raise ValueError(f"every age over {OLDEST} is stored as {OLDEST}. Write age>={OLDEST}")
        return text
    for value, others in _CHOICES.get(key, {}).items():
        if bare(text) in (value.lower(), *others):
            return value
    if key in _CHOICES:
        raise ValueError(f"choose from {', '.join(_CHOICES[key])}")
    return text


def _age(tags: Tags) -> int | None:
    """`000Y` is what an anonymiser writes. A scanner gives a baby's age in days, weeks or months."""
    stated = _AGE.fullmatch(tags.text("PatientAge").upper())
    if stated and (int(stated[1]) or stated[2] not in "Y"):
        years = int(stated[1]) // _IN_A_YEAR[stated[2]]
    else:
        born, seen = _date(tags.text("PatientBirthDate")), _date(tags.text("StudyDate"))
        if not (born and seen and _LAST_STAND_IN_BIRTH < born < seen and seen.year >= _FIRST_SCAN):
            return None
        years = seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day))
    return min(years, OLDEST) if years < 130 else None  # 999Y stands for unknown


def _date(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(re.sub(r"[-./]", "", text))
    return None


def _year(day: str) -> int | None:
    """A date before the first scanner was shifted by an anonymiser. So was one far in the future."""
    year = int(day[:4]) if re.match(r"[0-9]{4}", day) else 0
    return year if _FIRST_SCAN <= year < 2100 else None


def _contrast(tags: Tags) -> str | None:
    """The description comes first, since a scanner may put the study's agent on its plain series too."""
    description = tags.text("SeriesDescription")
    is_plain, is_enhanced = _contrast_named(description)
    if is_plain:
        return (
            None
            if _WITH_CONTRAST.search(_WITHOUT_CONTRAST.sub(" ", description)) or "/wo" in description.lower()
            else "no"
        )
    agent, route = bare(tags.text("ContrastBolusAgent")), bare(tags.text("ContrastBolusRoute"))
    if _NO_AGENT.fullmatch(agent):
        return None if is_enhanced else "no"
    is_injected = (
        "iv" in route
        or "intraven" in route
        or not (_NOT_INJECTED.fullmatch(agent) or route in ("oral", "po"))
    )
    if tags.items(
        "ContrastBolusAgentSequence"
    ):  # an Enhanced file, whose frames may be from before and after
        frames = map(tags.for_frame, range(len(tags.frame_groups) or 1))
        given = {frame.text("ContrastBolusAgentAdministered").upper() != "NO" for frame in frames}
        return None if len(given) > 1 else "yes" if given.pop() else "no"
    return "yes" if is_enhanced or is_injected else None


@lru_cache(maxsize=4)  # the slices of a series share their description
def _contrast_named(description: str) -> tuple[bool, bool]:
    """Whether it speaks of a plain scan, and whether of an enhanced one."""
    return bool(_WITHOUT_CONTRAST.search(description)), bool(_WITH_CONTRAST.search(description))


@lru_cache(maxsize=4)
def _sequences_named(stated: str) -> tuple[str | None, list[str]]:
    """The kind that timing cannot tell, if one is named, and the weightings that are."""
    named = next((name for name, pattern in _NAMED_SEQUENCES.items() if pattern.search(stated)), None)
    return named, [name for name, pattern in _WEIGHTINGS.items() if pattern.search(stated)]


def _sequence(tags: Tags) -> str | None:
    stated = " | ".join(
        [*tags.words("ImageType"), tags.text("AcquisitionContrast"), tags.text("SeriesDescription")]
    )
    named, weightings = _sequences_named(stated)
    # Timing comes before a weighting's name, where "T1" may be a vertebra, and "PD T2" is two echoes.
    return named or _by_timing(tags) or (weightings[0] if len(weightings) == 1 else None)


def _by_timing(tags: Tags) -> str | None:
    """Only where textbooks agree. A plain gradient echo may have any weighting."""
    kinds, variants = set(tags.words("ScanningSequence")), set(tags.words("SequenceVariant"))
    if "EP" in kinds:
        return "DWI" if tags.number("DiffusionBValue") else "EPI"
    repetition, echo, inversion, flip = (
        tags.number(name) or 0 for name in ("RepetitionTime", "EchoTime", "InversionTime", "FlipAngle")
    )
    if not (repetition and echo):
        return None
    if "IR" in kinds or ("SE" in kinds and inversion):
        fitting = {
            "STIR": 100 <= inversion <= 260 and "GR" not in kinds,
            "FLAIR": inversion >= 1600 and echo >= 70,
            "T1": 300 <= inversion <= 1300 and echo <= 30,
        }
    elif "SE" in kinds:
        fitting = {
            "T1": repetition <= 900 and echo <= 30,
            "T2": repetition >= 1000 and echo >= 65,
            "PD": repetition >= 1500 and echo <= 45,
        }
    else:
        fitting = {
            "SSFP": "GR" in kinds
            and "SS" in variants
            and "SP" not in variants
            and repetition <= 5
            and flip >= 35
        }
    return next((name for name, fits in fitting.items() if fits), None)
