"""Recognises DICOM by content, and decides whether an object is a CT or MR slice."""

import io
import re

import pydicom
from pydicom import config, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import get_decoder

from domain_cbir.domains.medical.nifti.volumes import Volume, VolumeHeader, starts_like_nifti
from domain_cbir.domains.medical.tags import DAMAGED, Tags, inflated, malformed, reason_for, stream_of
from domain_cbir.errors import UnusableFile

LOCALIZER = "a localizer"
_MODALITY_OF_CLASS = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
IMAGE_CLASSES = (  # those that may hold a CT or MR slice
    *_MODALITY_OF_CLASS,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)
SEGMENTATION_CLASSES = (uid.SegmentationStorage, uid.UID("1.2.840.10008.5.1.4.1.1.66.7"))  # and label maps
REPORT_CLASSES = (
    *(uid.EnhancedSRStorage, uid.ComprehensiveSRStorage),
    *(uid.Comprehensive3DSRStorage, uid.ExtensibleSRStorage),
)
PRESENTATION_CLASSES = (
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.PseudoColorSoftcopyPresentationStateStorage,
)
ANNOTATION_CLASSES = (
    *SEGMENTATION_CLASSES,
    uid.RTStructureSetStorage,
    *REPORT_CLASSES,
    *PRESENTATION_CLASSES,
)
ANNOTATION_MODALITIES = ("SEG", "RTSTRUCT", "SR", "PR")
_TRANSFER_SYNTAX = 0x00020010
_SCREEN_TYPES = re.compile(r"SCREEN ?SAVE|DOSE|\bPROT\b")
_SCREEN_NAMES = re.compile(r"dose[ _]?(report|info|record|summary)|patient protocol|screen ?save", re.I)
_LOCALIZER_NAMES = re.compile(
    r"locali[sz]er|scout|topogram|surview|scanogram|(3|three|tri)[ _-]?(pl|plane|planar)[ _-]?loc", re.I
)
# Elsewhere these words mean other things, as in a skeletal survey by CT.
_MR_LOCALIZER_NAMES = re.compile(r"(^|[^a-z])(survey|pilot|loc)([^a-z]|$)", re.I)
# In MR too they may: "whole body survey STIR", "pilot study MPRAGE", "T1 post needle loc".
_DIAGNOSTIC_NAMES = re.compile(
    r"(^|[^a-z])(t1|t2|pd|dwi|dti|adc|swi|tof|wb|post|gad|mets?)w?([^a-z]|$)"
    r"|stir|flair|dixon|rage|contrast|study|skelet|marrow|metasta|whole.?body",
    re.I,
)
_THINNEST_LOCALIZER_MM = 4
_FOR_SURGERY = re.compile(r"stereota|stealth|brainlab|neuro.?nav", re.I)  # here the frame is the localizer
_COLOUR = re.compile(r"A?RGB|YBR|PALETTE|HSV|CMYK|XYB")
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")


def starts_like_dicom(head: bytes) -> bool:
    """Return whether a file has the magic word or, as a bare data set, a first tag that one would have."""
    if b"DICM" in (head[128:132], head[:4]):
        return True
    return len(head) > 128 and head[:2] in _FIRST_GROUPS and 0 in head[2:4]


def parse(data: bytes) -> pydicom.Dataset:
    """Parse a file, with or without its preamble and meta information, or raise `UnusableFile`.

    A NIfTI volume gives the header that it would have as DICOM.
    """
    if starts_like_nifti(data):
        return VolumeHeader(Volume.read(data))
    if data.startswith(b"DICM") and data[128:132] != b"DICM":
        data = bytes(128) + data  # only the preamble was cut off
    try:
        dataset = _read(data)
    except MemoryError:
        raise
    except Exception as error:  # the parser reports damage with many types of error
        raise UnusableFile(reason_for(error)) from error
    if not Tags(dataset.file_meta).text("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.add_new(
            "TransferSyntaxUID", "UI", uid.ImplicitVRLittleEndian if implicit else explicit
        )
    return dataset


def _read(data: bytes) -> pydicom.Dataset:
    """pydicom would inflate a deflated data set whole, and that can be a thousand times the file."""
    deflated = uid.DeflatedExplicitVRLittleEndian
    # Searching is far quicker than parsing the meta information twice.
    if data.find(deflated.encode(), 0, _end_of_meta(data)) >= 0:
        stream = stream_of(data)
        read_preamble(stream, force=True)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
        if Tags(meta).text("TransferSyntaxUID") == deflated:
            dataset = read_dataset(stream_of(inflated(memoryview(data)[stream.tell() :])), False, True)
            dataset.file_meta = pydicom.FileMetaDataset(meta)
            return dataset
    return pydicom.dcmread(stream_of(data), force=True)


def _end_of_meta(data: bytes) -> int:
    """Where the meta information ends or, unless it is of the usual form, where the file does."""
    at = 132 if data[128:132] == b"DICM" else 0
    while data.startswith(b"\x02\x00", at):
        if (vr := data[at + 4 : at + 6]) == b"OB":
            at += 12 + int.from_bytes(data[at + 8 : at + 12], "little")
        elif vr in (b"UL", b"UI", b"SH", b"AE"):
            at += 8 + int.from_bytes(data[at + 6 : at + 8], "little")
        else:
            return len(data)
    return at


def class_of(tags: Tags) -> str:
    return tags.text("SOPClassUID", "MediaStorageSOPClassUID")


def modality_of(tags: Tags) -> str:
    """Return "CT" or "MR", or raise `UnusableFile` with what the object is instead."""
    sop_class = uid.UID(class_of(tags))
    if sop_class == uid.MediaStorageDirectoryStorage:
        raise UnusableFile("a DICOMDIR, which only lists other files")
    stated = tags.text("Modality").upper()
    if not (stated or sop_class.type == "SOP Class" or tags.has("PixelData")):
        raise UnusableFile(DAMAGED)  # it ends before it says what it is
    modality = _MODALITY_OF_CLASS.get(sop_class, stated)
    captured = sop_class.startswith(uid.SecondaryCaptureImageStorage)
    other_class = sop_class.type == "SOP Class" and sop_class not in _MODALITY_OF_CLASS and not captured
    if modality not in ("CT", "MR") or other_class:
        kind = sop_class.name.removesuffix(" Storage") if sop_class.type else "unknown class"
        named = f", modality {stated}" if re.fullmatch(r"[A-Z]{2,10}", stated) else ""
        raise UnusableFile(f"not a CT or MR image ({kind}{named})")
    placed = tags.for_frame(0).values("ImageOrientationPatient")
    named_as_screen = not placed and _SCREEN_NAMES.search(tags.text("SeriesDescription"))
    if named_as_screen or _SCREEN_TYPES.search(tags.text("ImageType").upper()) or (captured and not placed):
        raise UnusableFile("a dose screen or another screen capture")
    if not tags.has("PixelData"):
        raise UnusableFile("has no pixel data, so it is truncated, damaged or only a header; copy it again")
    if _COLOUR.match(photometric := tags.text("PhotometricInterpretation")):
        raise UnusableFile("a colour rendering, without the scanner's values")
    if photometric not in ("MONOCHROME1", "MONOCHROME2"):
        raise malformed("PhotometricInterpretation")
    if tags.number("SamplesPerPixel") != 1:
        raise malformed("SamplesPerPixel")
    return modality


def other_kind(sop_class: str) -> str | None:
    """Return the name of a standard class that holds no CT or MR slice. An unknown class may hold one."""
    name, kind, *_ = uid.UID_dictionary.get(sop_class, ("", ""))
    return name.removesuffix(" Storage") if kind == "SOP Class" and sop_class not in IMAGE_CLASSES else None


def lacks_decoder(file: bytes) -> bool:
    """Return whether no installed decoder reads the transfer syntax in this file's meta information."""
    syntax = _transfer_syntax(file)
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        return bool(syntax)
    if syntax == uid.JPEGExtended12Bit:  # the other plugins offer it, but only for 8 bits
        return "pylibjpeg" not in decoder.available_plugins
    return not decoder.is_available


def _transfer_syntax(file: bytes) -> uid.UID:
    """Empty for a damaged file, which the worker that decodes it will report."""
    stream = io.BytesIO(file)
    try:
        read_preamble(stream, force=False)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag > _TRANSFER_SYNTAX)
        text = meta.get_item(_TRANSFER_SYNTAX).value.decode().strip(" \0")
    except Exception:  # pydicom has many errors for a header that is not one
        text = ""
    return uid.UID(text, config.IGNORE)


def is_localizer(tags: Tags, modality: str) -> bool:
    """Return whether a slice is a localizer, by its type or else by its series' description."""
    image_type = tags.words("FrameType", "ImageType")
    if "LOCALIZER" in image_type:
        return True
    name = tags.text("SeriesDescription")
    # A "functional localizer" is an fMRI experiment, and "scout" in a CT slice's name is a protocol's.
    echo_planar = "EP" in tags.words("ScanningSequence") or tags.text("EchoPlanarPulseSequence") == "YES"
    if echo_planar or "MOSAIC" in image_type or (modality == "CT" and "AXIAL" in image_type):
        return False
    if _LOCALIZER_NAMES.search(name):
        return not _FOR_SURGERY.search(name)
    # Losing a diagnostic series is worse than keeping a localizer, so any doubt keeps it.
    thin = 0 < (tags.number("SliceThickness") or 0) < _THINNEST_LOCALIZER_MM
    diagnostic = thin or _DIAGNOSTIC_NAMES.search(name)
    return modality == "MR" and bool(_MR_LOCALIZER_NAMES.search(name)) and not diagnostic
