"""Reads from a volume's path what its header cannot say: whose it is, and which sequence it holds."""

import re
from dataclasses import dataclass

from domain_cbir.domains.medical.privacy import keyed_hash
from domain_cbir.evidence import Evidence

_SEQUENCES = {
    "T1": "t1|t1w|t1n|t1c|t1ce|t1gd|mprage",
    "T2": "t2|t2w",
    "FLAIR": "flair|t2f",
    "STIR": "stir",
    "ADC": "adc",
    "DWI": r"dwi|hbv|b\d{1,4}",
    "PD": "pd|pdw",
    "SWI": "swi",
}
_MASK = re.compile(
    r"masks?|seg(s|m|mentations?)?|dseg|labels?(tr|ts|va?l?)?|labelmap|gt|truth|rois?|annotations?"
)
# Words that say what a file or folder holds, and not whose it is.
_ROLES = re.compile(
    "|".join(_SEQUENCES.values())
    + rf"|{_MASK.pattern}|ground|lesions?|tumou?rs?|nodules?|gtv|images?(tr|ts|va?l?)?|im|img|imgs|imaging"
    r"|volumes?|vol|scans?|data|orig|ct|cta|mri?|fs|pre|post|arterial|venous|anat|func|bold|nifti|nii|gz"
    r"|ax|axial|tra|cor|coronal|sag|sagittal"
)
_BIDS_SUBJECT = re.compile(r"(?<![a-z0-9])sub-[a-z0-9]+")
_BIDS_SESSION = re.compile(r"(?<![a-z0-9])ses-[a-z0-9]+")
_CHANNEL = re.compile(r"(?<=\d)_000\d$")  # nnU-Net's number for a case's sequence


@dataclass(frozen=True)
class VolumeName:
    """A path in lower case, as its `folders` and its file's `stem`. None of its words may be stored."""

    folders: tuple[str, ...]
    stem: str

    @classmethod
    def of(cls, path: str) -> "VolumeName":
        *folders, name = re.split(r"[\\/]", path.casefold())
        return cls(tuple(folders), _CHANNEL.sub("", re.sub(r"(\.nii)?(\.gz)?$", "", name, count=1)))

    @property
    def sequence(self) -> str | None:
        """The MR sequence, if its name states just one."""
        words = _words(self.stem)
        named = [
            name
            for name, spellings in _SEQUENCES.items()
            if any(re.fullmatch(spellings, one) for one in words)
        ]
        special = [name for name in named if name not in ("T1", "T2")]
        return next(iter(special or named)) if len(special or named) == 1 else None

    @property
    def session(self) -> str:
        """Its visit, where a patient's volumes are of several."""
        return "".join(_BIDS_SESSION.findall(self.stem))

    @property
    def says_mask(self) -> bool:
        return any(map(_MASK.fullmatch, _words(f"{self.stem} {''.join(self.folders[-1:])}")))

    @property
    def says_lesion(self) -> bool:
        """Whether a mask of this name marks lesions, and not an organ."""
        words = _words(_BIDS_SUBJECT.sub("", self.stem))
        return _names_a_lesion(" ".join(word for word in words if not _MASK.fullmatch(word)))

    def evidence(self, secret: bytes, *, is_mask: bool) -> Evidence:
        """Return the evidence of its `patient`, which no DICOM file can share."""
        return Evidence(keyed_hash(ascii(["NIfTI", *self.patient(is_mask=is_mask)]), secret))

    def patient(self, *, is_mask: bool) -> tuple[str, ...]:
        """Return what the paths of one patient's volumes have in common.

        That is the name up to its last number or, with none, the words that are no `_ROLES`. A name such as
        `CT_image` leaves nothing, so its folder is the patient. Folders such as `imagesTr` do not count.
        """
        folders = [one for one in self.folders if not all(map(_ROLES.fullmatch, _words(one)))]
        if subject := _BIDS_SUBJECT.search(self.stem):
            ends = (at for at, one in enumerate(folders) if one in (subject[0], "derivatives"))
            return *folders[: next(ends, None)], subject[0]
        words = [word for word in _words(self.stem) if not _ROLES.fullmatch(word)]
        if numbered := [at for at, word in enumerate(words) if re.search(r"\d", word)]:
            words = words[: numbered[-1] + 1]
        elif is_mask:
            words = list(filter(_names_a_lesion, words))
        return (*folders, " ".join(words)) if words else tuple(folders)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _names_a_lesion(name: str) -> bool:
    from domain_cbir.domains.medical.lesions.annotations.naming import Naming  # slow to load

    return Naming(name).is_lesion()
