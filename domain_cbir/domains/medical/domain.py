"""CT and MR series from DICOM and NIfTI files. An item is a stack, and its group is the patient."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from domain_cbir.domain import GUESS, Arrangement, Decoded, Domain, LabelKey, Opened, Plane, Provenance
from domain_cbir.domains.medical import dicom_files, key_images, patients, pictures, privacy, series, stacks
from domain_cbir.domains.medical.cases import descriptors
from domain_cbir.domains.medical.nifti import volumes
from domain_cbir.domains.medical.nifti.modalities import StatedModalities
from domain_cbir.domains.medical.nifti.names import VolumeName
from domain_cbir.domains.medical.pacs.client import PacsClient
from domain_cbir.domains.medical.pictures import plane_of
from domain_cbir.domains.medical.slices import MAX_FRAMES, Slice, decode_slices
from domain_cbir.domains.medical.tags import Tags
from domain_cbir.errors import UnusableFile
from domain_cbir.evidence import Evidence, Persons
from domain_cbir.results import Item, Result


class Medical(Domain):
    """The domain of CT and MR. Its `remote` holds the settings for any PACS that the user has named."""

    name = "medical"
    file_kind = "a DICOM file"
    decoder_packages = (
        "pydicom",
        "nibabel",
        "python-gdcm",
        "pyjpegls",
        "pylibjpeg-openjpeg",
        "pylibjpeg-libjpeg",
    )
    default_features = "thumbnail:weight=4,rgb_histogram:weight=2,oriented_gradients"
    item_noun, group_noun = "case", "patient"
    usual_view = "soft tissue"
    lists_cases = True
    notice = "A research aid, not a diagnosis."
    quick_files = 400
    label_keys = (
        LabelKey("series_uid", ("seriesuid", "seriesinstanceuid", "series")),
        LabelKey("study_uid", ("studyuid", "studyinstanceuid", "study")),
        LabelKey("accession_number", ("accessionnumber", "accession", "accessionno", "accno")),
        LabelKey("patient_id", ("patientid", "patient", "subjectid", "subject", "mrn"), is_group=True),
    )

    def __init__(self) -> None:
        self.remote: PacsClient = PacsClient()
        self.modalities = StatedModalities()

    def recognises(self, head: bytes) -> bool:
        return dicom_files.starts_like_dicom(head) or volumes.starts_like_nifti(head)

    def open(self, data: bytes, secret: bytes) -> Opened:
        return self.open_at(data, secret, "")

    def open_at(self, data: bytes, secret: bytes, path: str) -> Opened:
        if volumes.starts_like_nifti(data):
            from domain_cbir.domains.medical.nifti.opening import open_volume

            return open_volume(data, secret, path, self._open_dataset)
        return self._open_dataset(dicom_files.parse(data), secret)

    def evidence_under(self, secrets: Sequence[bytes], data: bytes, path: str) -> list[Evidence | None]:
        if volumes.starts_like_nifti(data):
            return [VolumeName.of(path).evidence(secret, is_mask=False) for secret in secrets]
        dataset = dicom_files.parse(data)
        tags = Tags(dataset, dataset.file_meta)
        return [patients.evidence_of(tags, secret) for secret in secrets]

    def as_stated(self, data: bytes, path: str, digest: str) -> bytes:
        if not volumes.starts_like_nifti(data):
            return data
        modality = self.modalities.of_path(path) or self.modalities.as_indexed(digest)
        return volumes.stated_to_be(data, modality) if modality else data

    def also_reading(self, collections: Sequence[Path]) -> None:
        self.modalities.collections += collections

    def for_rough_queries(self) -> Domain:
        return _KeyImages(self.modalities)

    def _open_dataset(self, dataset: Dataset, secret: bytes) -> Opened:
        tags = Tags(dataset, dataset.file_meta)
        if dicom_files.class_of(tags) in dicom_files.ANNOTATION_CLASSES:
            from domain_cbir.domains.medical.lesions.annotations.reading import open_annotation

            if opened := open_annotation(dataset, tags, secret):
                return opened
        modality, slices = dicom_files.modality_of(tags), decode_slices(dataset, tags, range(MAX_FRAMES))
        evidence = patients.evidence_of(tags, secret)
        patient, of_file = evidence.stated_id if evidence else None, series.facts_of(tags)
        frames = (_frame(piece, number, modality, of_file) for number, piece in slices)
        meta = {"modality": modality, **privacy.safe_meta(tags), **descriptors.descriptors_of(tags, modality)}
        family, clan = series.family_of(tags, patient, modality), series.clan_of(tags, patient, meta)
        return Opened(frames, family, evidence, meta, clan)

    def is_edit(self, before: Provenance, after: Provenance) -> bool:
        if "format" in before.meta or "format" in after.meta:  # with no UIDs, other voxels are another scan
            return before.facts.get("instance") == after.facts.get("instance")
        return series.is_edit(before, after)

    def tell_apart(self, evidence: Sequence[Evidence]) -> Persons:
        return patients.tell_apart(evidence)

    def id_qualifiers(self, evidence: Evidence, *, arriving: bool) -> list[tuple[object, ...]]:
        return patients.id_qualifiers(evidence.clues, arriving=arriving)

    def divide(self, frames: Sequence[Provenance]) -> list[list[int]]:
        return series.divide(frames)

    def arrange(self, facts: Sequence[Mapping[str, Any]], folders: Sequence[str]) -> Arrangement:
        return stacks.arrange(facts, folders)

    def previews(self, data: bytes, numbers: Sequence[int], side: int) -> dict[int, dict[str, np.ndarray]]:
        if key_image := _key_image(data):
            sketch = key_images.sketch_of(*key_images.scan_in(key_image[0]), side)
            return {number: {"blurred, to hide any text": sketch} for number in numbers}
        _, modality, slices = _read(data, set(numbers))
        return {number: _shown(piece, modality, side) for number, piece in slices}

    def study_of(self, item: Item) -> str | None:
        meta = item.found_meta
        return f"visit {meta.get('visit')}" if meta.get("format") == volumes.FORMAT else meta.get("study_uid")

    def sort_of(self, meta: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(meta.get(key, "") for key in ("modality", "sequence", "plane"))

    def differences(self, query: Mapping[str, str], hit: Mapping[str, str]) -> list[str]:
        ours, theirs = query.get("plane"), hit.get("plane")
        return [f"{theirs}, not {ours}"] if ours and theirs and ours != theirs else []

    def caveats(self, result: Result) -> list[str]:
        if not result.reliable:
            meta = result.query.found_meta
            window = f" in a {meta['window']} window" if "window" in meta else ""
            read_as = f": it was read as {meta['modality']}{window}" if "modality" in meta else ""
            return [
                "This is a key image or a screenshot, so the hits are less reliable than with the scan's own "
                f"file. Its values were guessed{read_as}."
            ]
        others, count = sum(bool(hit.differences) for hit in result.hits), len(result.hits)
        if not others or 2 * others < count:
            return []
        some = f"{others} of the {count} hits are" if others < count else "Every hit is"
        return [
            f"{some} in another plane than the query, which is {result.query.found_meta['plane']}. "
            "Pictures in different planes say little about each other."
        ]

    def caption(self, meta: Mapping[str, str]) -> str:
        keys = ("sequence", "format") if "format" in meta else ("body_part", "series_description")
        return " · ".join(filter(None, map(meta.get, ("modality", *keys))))

    def item_meta(self, meta: Mapping[str, str], facts: Mapping[str, Any]) -> dict[str, str]:
        return {**meta, **descriptors.plane_named(facts.get("orientation"))}

    def stored_value(self, key: str, text: str) -> str:
        return descriptors.stored_value(key, text)

    def proof_of(self, item: Item) -> Mapping[str, str]:
        return item.kept

    def meta_for_pages(self, item: Item) -> Mapping[str, str]:
        return item.found_meta  # `meta` may hold columns that an earlier release stored unmasked

    def name_for_pages(self, item: Item) -> str:
        return self.caption(item.found_meta)  # folders are often named after patients

    def meta_to_share(self, item: Item) -> list[tuple[str, str]]:
        identifiers = {key.name for key in self.label_keys}
        return [(key, value) for key, value in item.found_meta.items() if key not in identifiers]

    def may_show(self, key: str) -> bool:
        return key in privacy.HEADER_KEYS or key in ("format", "visit")

    def stored_group(self, name: str, secret: bytes) -> str | None:
        return privacy.given_group(name, secret)

    def planes(self, data: bytes, numbers: Sequence[int]) -> dict[int, Plane]:
        if key_images.starts_like_picture(data):
            raise UnusableFile(
                "it is a key image, which has no scale or true values; draw on the scan itself"
            )
        _, modality, slices = _read(data, set(numbers))
        return {number: plane_of(piece, modality) for number, piece in slices}


class _KeyImages(Medical):
    """Reads key images and screenshots, which are searched with and never indexed."""

    def __init__(self, modalities: StatedModalities) -> None:
        super().__init__()
        self.modalities = modalities

    def recognises(self, head: bytes) -> bool:
        return key_images.starts_like_picture(head) or dicom_files.starts_like_dicom(head)

    def open_at(self, data: bytes, secret: bytes, path: str) -> Opened:
        if not (key_image := _key_image(data)):
            raise UnusableFile("not a key image")
        (shown, tags), frames = key_image, []
        stated = self.modalities.of_path(path) or (tags and tags.text("Modality").upper())
        for meta, piece in key_images.guesses(*key_images.scan_in(shown)):
            if stated not in ("CT", "MR") or stated == meta["modality"]:
                with suppress(UnusableFile):  # no CT has such values, so it is not in this window
                    frames.append(
                        Decoded(pictures.for_features(piece, meta["modality"]), facts={GUESS: meta})
                    )
        if not frames:
            raise UnusableFile("a picture that is no CT in any usual window; search with the DICOM file")
        evidence = patients.evidence_of(tags, secret) if tags else None
        return Opened(iter(frames), None, evidence, {"format": key_images.FORMAT})


def _key_image(data: bytes) -> tuple[np.ndarray, Tags | None] | None:
    """Return what a key image shows, with its header if it has one. A scan gives None."""
    if key_images.starts_like_picture(data):
        return key_images.shown_in_picture(data), None
    if uid.SecondaryCaptureImageStorage.encode() not in data[:4096]:  # spares parsing a scan twice
        return None
    dataset = dicom_files.parse(data)
    tags = Tags(dataset, dataset.file_meta)
    return (key_images.shown_in_capture(dataset, tags), tags) if key_images.is_capture(tags) else None


def _read(data: bytes, wanted: Container[int]) -> tuple[Tags, str, Iterator[tuple[int, Slice]]]:
    dataset = dicom_files.parse(data)
    tags = Tags(dataset, dataset.file_meta)
    return tags, dicom_files.modality_of(tags), decode_slices(dataset, tags, wanted)


def _shown(piece: Slice, modality: str, side: int) -> dict[str, np.ndarray]:
    if privacy.may_have_burned_in_text(piece.tags):
        raise UnusableFile("it has burned-in text, which may name the patient")
    return pictures.for_people(piece, modality, side)


def _frame(piece: Slice, number: int, modality: str, of_file: Mapping[str, Any]) -> Decoded:
    facts = {**stacks.facts_of(piece, number, modality), **of_file}
    instance = piece.tags.text("SOPInstanceUID")
    identity = series.identity_of(instance, number, facts) if instance else None
    return Decoded(pictures.for_features(piece, modality), identity, facts)


DOMAIN = Medical()
