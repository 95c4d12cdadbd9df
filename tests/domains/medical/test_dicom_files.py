"""Which files are read, and what is said of the others."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import get_decoder

from domain_cbir import sources
from domain_cbir.errors import UnusableFile
from domain_cbir.registry import domain_named
from tests.domains.scans import (
    CT,
    LOSSLESS,
    MR,
    as_bytes,
    baseline_jpeg,
    ct,
    distances,
    encoded,
    mr,
    pictures,
    stacks,
    write,
)

COMPRESSED = [*LOSSLESS, uid.JPEGBaseline8Bit]


def compressed(syntax):
    (dataset,) = mr(MR[:1])
    if syntax == uid.JPEGBaseline8Bit:
        dataset.set_pixel_data((MR[0] // 5).astype(np.uint8), "MONOCHROME2", 8)
    return encoded(dataset, syntax)


def bare(dataset, **encoding):
    stream = io.BytesIO()
    del dataset.file_meta
    dataset.save_as(stream, **encoding)
    return stream.getvalue()


def test_dicom_is_found_by_content(folder, indexed):
    slices = ct(np.tile(CT, (2, 1, 1)))
    files = {
        "0001": as_bytes(slices[0]),
        "B.IMA": as_bytes(slices[1]),
        "C.DCM": as_bytes(slices[2]),
        "no preamble.jpg": as_bytes(slices[3])[128:],
        "no magic word": as_bytes(slices[4])[132:],
        "no meta, implicit": bare(slices[5], implicit_vr=True, little_endian=True),
        "no meta, explicit": bare(slices[6], implicit_vr=False, little_endian=True),
        "poses as TIFF": b"II*\0" + as_bytes(slices[7])[4:],
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    collection, skipped = indexed()
    assert (stacks(collection), skipped) == ([[str(folder / name) for name in files]], {})


def test_a_zip_of_a_study_is_read_like_its_folder(tmp_path, folder, indexed):
    write(ct(series="zipped"), tmp_path / "study" / "ct")
    write(mr(), tmp_path / "study" / "mr")
    shutil.make_archive(folder / "study", "zip", tmp_path / "study")
    write(ct(), folder / "plain")
    collection, skipped = indexed()
    assert skipped == {}
    assert stacks(collection)[1] == [f"{folder}/study.zip/ct/00{number}.dcm" for number in (1, 2, 3, 4)]
    found = distances(collection, folder / "plain")
    assert found["ct"] == 0 < found["mr"]
    assert distances(collection, folder / "study.zip/ct/002.dcm")["plain"] == 0


def test_everything_else_on_a_cd_is_skipped_with_its_reason(folder, indexed):
    no_pixels = {"PixelData": None}
    screen = {"ImageOrientationPatient": None}
    others = {
        "DICOMDIR": {"SOPClassUID": uid.MediaStorageDirectoryStorage, **no_pixels},
        "modality SR": {"SOPClassUID": uid.BasicTextSRStorage, "Modality": "SR", **no_pixels},
        "RT Dose": {"SOPClassUID": uid.RTDoseStorage, "Modality": "RTDOSE"},
        "structure set that outlines nothing": {
            "SOPClassUID": uid.RTStructureSetStorage,
            "Modality": "RTSTRUCT",
            **no_pixels,
        },
        "describes no segment": {"SOPClassUID": uid.SegmentationStorage, "Modality": "SEG"},
        "Spectroscopy": {"SOPClassUID": uid.MRSpectroscopyStorage, "Modality": "MR", **no_pixels},
        "screen capture": {"SOPClassUID": uid.SecondaryCaptureImageStorage, **screen},
        "dose screen": {"SeriesDescription": "Dose Report", **screen},
        "screen": {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        "colour": {"PhotometricInterpretation": "PALETTE COLOR"},
        "no pixel data": no_pixels,
        "8192 pixels a side": {"Rows": 60_000},
        "50,000 frames": {"NumberOfFrames": 2_000_000},
    }
    files = {reason: as_bytes(ct(series=reason, **tags)[0]) for reason, tags in others.items()}
    files |= {"not a DICOM file": b"MZ\x90\0" + bytes(999), "a photo": baseline_jpeg(MR[0].astype(np.uint8))}
    for reason, data in files.items():
        (folder / reason).write_bytes(data)
    paths = write(ct(SeriesDescription="Low dose chest"), folder / "ct")
    collection, skipped = indexed()
    assert stacks(collection) == [paths]
    assert {name for name, reason in skipped.items() if name in reason} == files.keys()


def test_a_syntax_that_nothing_decodes_is_named(folder, indexed):
    dataset = compressed(uid.JPEGBaseline8Bit)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    write([dataset], folder)
    (reason,) = indexed()[1].values()
    assert "MPEG2 Main Profile / Main Level (1.2.840.10008.1.2.4.100)" in reason
    assert "pip" not in reason


@pytest.mark.parametrize(
    ("syntax", "package"),
    [(uid.JPEGExtended12Bit, "pylibjpeg-libjpeg"), (uid.JPEG2000Lossless, "pylibjpeg-openjpeg")],
)
def test_a_missing_decoder_comes_with_its_install_command(syntax, package, monkeypatch):
    monkeypatch.delitem(get_decoder(syntax)._available, "pylibjpeg", raising=False)
    dataset = compressed(uid.JPEG2000Lossless)
    dataset.file_meta.TransferSyntaxUID = syntax
    with pytest.raises(UnusableFile, match=rf"\({syntax}\).*pip install {package}$"):
        pictures(dataset)


def test_faults_in_tags_that_are_not_needed_cost_nothing(folder, indexed):
    faults = [
        {"SpecificCharacterSet": "ISO_IR 192", "SeriesDescription": "crâne".encode("latin-1")},
        {"SliceThickness": b"5,0", "KVP": b"n/a", "InstanceNumber": b"one", "WindowCenter": b"?"},
        {"PatientBirthDate": b"19701399", "AcquisitionTime": b"10:15:00", "EchoTime": b"NaN"},
        {"SpecificCharacterSet": "ISO_IR 100"},
    ]
    paths = write([ct(**tags)[number] for number, tags in enumerate(faults)], folder)
    last = Path(paths[-1])
    last.write_bytes(last.read_bytes().replace(b"ISO_IR 100", b"NO SUCH ON"))
    collection, skipped = indexed()
    assert (stacks(collection), skipped) == ([paths], {})


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, *LOSSLESS]
)
@pytest.mark.parametrize("kept", [140, 500, -100])
def test_a_truncated_file_is_reported_and_the_rest_of_its_series_indexed(syntax, kept, folder, indexed):
    paths = write([encoded(one, syntax) for one in ct()], folder)
    broken = Path(paths.pop(1))
    broken.write_bytes(broken.read_bytes()[:kept])
    collection, skipped = indexed()
    assert stacks(collection) == [paths]
    assert "truncated" in skipped["002.dcm"]


@pytest.mark.parametrize("syntax", COMPRESSED)
def test_a_frame_that_stops_short_is_never_made_up(syntax):
    dataset = compressed(syntax)
    assert pictures(dataset).std() > 20
    frame = get_frame(dataset.PixelData, 0)
    dataset.PixelData = encapsulate([frame[: len(frame) * 3 // 4]])
    with pytest.raises(UnusableFile, match="truncated"):
        pictures(dataset)


@pytest.mark.parametrize("syntax", COMPRESSED[1:])
def test_a_frame_of_another_size_than_promised_is_refused(syntax):
    dataset = compressed(syntax)
    dataset.Rows, dataset.Columns = 32, 128
    with pytest.raises(UnusableFile, match="damaged"):
        pictures(dataset)


def test_no_damaged_header_kills_the_process_that_decodes_it(folder):
    """A small query has no worker to lose, so this reads as it does, in a process that may die."""
    for syntax in COMPRESSED:
        dataset = compressed(syntax)
        frame = get_frame(dataset.PixelData, 0)
        for at in range(80):
            for flip in 0x02, 0x18:
                dataset.PixelData = encapsulate([frame[:at] + bytes([frame[at] ^ flip]) + frame[at + 1 :]])
                (folder / f"{syntax} {at} {flip}").write_bytes(as_bytes(dataset))
    script = """if True:
        import json, pathlib, sys
        from domain_cbir.registry import domain_named
        from domain_cbir.indexing.reader import Reader
        from domain_cbir.sources import LocalFile
        reader = Reader(domain_named("medical"), b"", ())
        files = pathlib.Path(sys.argv[1]).iterdir()
        print(json.dumps([reader.read(LocalFile(str(file))).problem for file in files]))
    """
    run = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, check=True, timeout=300)
    assert {problem.split(";")[0] for problem in json.loads(run.stdout) if problem} == {
        "truncated or damaged DICOM"
    }


def test_a_deflated_file_may_not_inflate_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(sources.source, "MAX_FILE_BYTES", 100_000)
    small, large = (
        encoded(ct(np.zeros((1, side, side), np.int16))[0], uid.DeflatedExplicitVRLittleEndian)
        for side in (200, 300)
    )
    assert len(as_bytes(large)) < 2000
    assert len(pictures(small)) == 1
    with pytest.raises(UnusableFile, match="larger than the limit"):
        pictures(large)
    syntax = b"\x02\x00\x10\x00UI"  # however far into the meta information it stands
    for vr in b"OB", b"UN":
        filler = b"\x02\x00\x04\x00" + vr + bytes(2) + (9000).to_bytes(4, "little") + bytes(9000)
        with pytest.raises(UnusableFile, match="larger than the limit"):
            list(domain_named("medical").open(as_bytes(large).replace(syntax, filler + syntax), b"").frames)
