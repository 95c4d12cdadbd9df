"""Keeps who the patient is out of the collection."""

import hmac
import re

from domain_cbir.domains.medical.tags import Tags

_PLACEHOLDER = re.compile(
    r"|0+|x+|anon|anonymous|anonymi[sz]ed?|anonym|deidentified|unknown|none|null|na|noid|removed|redacted"
    r"|(anonymous|anon|unknown)?(patient|patientid|id)"
)
_IDENTIFYING_COLUMN = re.compile(
    r"^(full|first|last|given|family|middle|maiden|sur|fore|patient|patients|pt|subject)?(name|names)$"
    r"|(patient|subject).*(name|id$|no$|number)|^(patient|subject|pid|mrn|ssn|dob|born)$|birth|medicalrecord"
    r"|^(nom|prenom|nombre|apellidos?|nome|vorname|nachname|姓名|患者姓名)$|geburt|naissance|nacimiento|出生"
)
_META = {
    "body_part": "BodyPartExamined",
    "series_description": "SeriesDescription",
    "study_description": "StudyDescription",
    "study_uid": "StudyInstanceUID",
    "series_uid": "SeriesInstanceUID",
    "accession_number": "AccessionNumber",
}


def keyed_hash(text: str, secret: bytes) -> str:
    return hmac.new(secret, text.strip().casefold().encode(errors="replace"), "sha256").hexdigest()[:16]


def patient_group(tags: Tags, secret: bytes) -> str | None:
    """The patient's hash. An ID that anonymisers give to everyone says nothing, so the study stands in."""
    patient = tags.text("PatientID")
    if _PLACEHOLDER.fullmatch(_letters_and_digits(patient)):
        patient = tags.text("StudyInstanceUID", "FrameOfReferenceUID", "SeriesInstanceUID")
    return keyed_hash(patient, secret) if patient else None


def safe_meta(tags: Tags) -> dict[str, str]:
    """The attributes that `meta` holds, less any name, birth date or ID that was typed into them."""
    meta = {key: tags.text(keyword) for key, keyword in _META.items()}
    if identifiers := _identifier_patterns(tags):
        pattern = re.compile(rf"(?<![^\W_])({'|'.join(identifiers)})(?![^\W_])", re.I)
        for key in ("series_description", "study_description", "accession_number"):
            meta[key] = pattern.sub("***", meta[key])
    return {key: value for key, value in meta.items() if value}


def names_a_patient(column: str) -> bool:
    return bool(_IDENTIFYING_COLUMN.search(_letters_and_digits(column)))


def _identifier_patterns(tags: Tags) -> list[str]:
    names = re.findall(r"[^\W\d_]{2,}", tags.text("PatientName"))
    patient = tags.text("PatientID")
    words = [*names, "".join(names), "".join(reversed(names)), patient if len(patient) > 3 else ""]
    patterns = [re.escape(word) for word in sorted(words, key=len, reverse=True) if word]
    if born := re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", tags.text("PatientBirthDate")):
        year, month, day = born.groups()
        patterns += [
            r"\W?".join(order) for order in ((year, month, day), (day, month, year), (month, day, year))
        ]
    return patterns


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
