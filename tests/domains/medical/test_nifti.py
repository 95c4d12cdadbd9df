"""NIfTI volumes are read as their DICOM is, and masks mark lesions."""

import gzip
import struct

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domain_cbir import CbirError, Collection, Span, query_page
from domain_cbir.domains.medical.domain import DOMAIN, Medical
from domain_cbir.domains.medical.nifti.names import VolumeName
from domain_cbir.domains.medical.nifti.volumes import Volume
from domain_cbir.errors import UnusableFile
from tests.builders import counts, slices, write_labels, write_scan


def image_of(patient, anatomy="ct_chest", kind=nibabel.Nifti1Image):
    """The series of `write_scan`, by the formula of the DICOM standard and with x and y turned to RAS."""
    series = slices(patient, anatomy)
    first = series[0]
    values = [
        one.pixel_array * one.get("RescaleSlope", 1.0) + one.get("RescaleIntercept", 0) for one in series
    ]
    across, down = np.reshape(first.ImageOrientationPatient, (2, 3)).astype(float)
    start, second = (np.array(one.ImagePositionPatient, float) for one in series[:2])
    affine = np.eye(4)
    affine[:3] = np.transpose(
        [across * first.PixelSpacing[1], down * first.PixelSpacing[0], second - start, start]
    )
    return kind(np.transpose(values).astype(np.int16), np.diag([-1, -1, 1, 1]) @ affine)


def mask_of(image, values=(1,)):
    marked = np.zeros(image.shape, np.uint8)
    for at, value in enumerate(values):
        marked[20 + 6 * at : 26 + 6 * at, 30:40, 1:3] = value
    return nibabel.Nifti1Image(marked, image.affine)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


@pytest.fixture
def scans(tmp_path):
    return Collection.at(tmp_path / "scans.db", "medical")


@pytest.fixture(scope="module")
def dicom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dicom")
    for patient, anatomy in ("A", "ct_chest"), ("B", "mr_brain"), ("C", "ct_chest"):
        write_scan(folder / patient, patient, anatomy)
    collection = Collection.at(folder / "scans.db", "medical")
    collection.index(folder, workers=1)
    return collection


@settings(max_examples=20)
@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_any_order_of_axes_gives_the_pixels_and_places_of_the_dicom(order, signs):
    turned = image_of("A").as_reoriented(np.transpose([order, signs]))
    volume, series = Volume.read(turned.to_bytes()), slices("A")
    for at, dataset in enumerate(series):
        units = dataset.pixel_array * dataset.RescaleSlope + dataset.RescaleIntercept
        assert np.array_equal(volume.stored[0, at], units)
        assert volume.position_of(at) == pytest.approx(list(dataset.ImagePositionPatient), abs=1e-3)


def _qform_only(image):
    image.set_qform(image.affine, 1)
    image.set_sform(None, 0)
    return image


def _scaled(image):
    return nibabel.Nifti1Image(image.get_fdata() + 0.001, image.affine, dtype=np.uint16)


def _big_endian(image):
    return nibabel.Nifti1Image(image.get_fdata(), image.affine, nibabel.Nifti1Header(endianness=">"))


@pytest.mark.parametrize(("patient", "anatomy"), [("A", "ct_chest"), ("B", "mr_brain")])
@pytest.mark.parametrize(
    "form", [_qform_only, _scaled, _big_endian, lambda one: nibabel.Nifti2Image(one.get_fdata(), one.affine)]
)
def test_a_volume_equals_its_dicom(dicom, tmp_path, form, patient, anatomy):
    (result,) = dicom.search(save(form(image_of(patient, anatomy)), tmp_path / "scan.nii.gz"), 1)
    assert f"/{patient}/" in result.hits[0].paths[0].replace("\\", "/")
    assert result.hits[0].distance < 0.02
    assert result.query.meta["modality"] == anatomy[:2].upper()


def test_real_volumes_and_masks_equal_their_dicom(real_data, tmp_path):
    found = {}
    for form in "dicom", "nifti":
        found[form] = Collection.at(tmp_path / f"{form}.db", "medical")
        found[form].index(real_data / "outlined_scans" / form / "STS_025", workers=1)
    results = found["dicom"].search(real_data / "outlined_scans/nifti/STS_025", 1)
    assert [one.hits[0].distance < 0.02 for one in results] == [True, True]
    ours, theirs = (
        [(one.place.frame, one.place.box, one.frames) for one in each.lesions()] for each in found.values()
    )
    assert (len(ours), sorted(ours)) == (2, sorted(theirs))


def test_each_volume_of_a_4d_file_is_an_item(scans, tmp_path):
    first, second = image_of("B", "mr_brain"), image_of("D", "mr_brain")
    both = nibabel.Nifti1Image(np.stack([first.get_fdata(), second.get_fdata()], -1), first.affine)
    scans.index(save(both, tmp_path / "in/dwi.nii"), workers=1)
    assert [[one.number for one in item.origins] for item in scans.items()] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_what_the_user_says_of_the_modality_holds_from_then_on(scans, tmp_path):
    path = save(image_of("A"), tmp_path / "in/scan.nii")
    scans.index(path, workers=1)
    with pytest.raises(CbirError, match="indexed as CT"):
        Collection.open(scans.path).search(path, modality="MR")
    assert counts(scans.index(path, modality="mr", workers=1)) == {"updated": 1}
    later = Collection.open(scans.path)
    later.index(path, reread=True, workers=1)
    (item,) = later.items()
    ((_, views),) = later.previews(item.origins[:1])
    assert (item.id, item.meta["modality"], list(views)) == (1, "MR", ["MR"])
    with pytest.raises(CbirError, match="Choose CT or MR"):
        later.index(path, modality="PET")
    span = Span([Collection.create(tmp_path / "first.db", "medical").path, scans.path])
    assert [list(views) for _, views in span.previews(item.origins[:1])] == [["MR"]]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("p1/ct.nii.gz", "p1/ct_mask.nii.gz"),
        ("imagesTr/case_017_0000.nii.gz", "labelsTr/case_017.nii.gz"),
        ("volume-3.nii", "segmentation-3.nii"),
        ("case_00001/imaging.nii.gz", "case_00001/segmentation.nii.gz"),
        ("sub-01/anat/sub-01_ct.nii", "derivatives/manual/sub-01/anat/sub-01_label-lesion_mask.nii"),
        ("Smith.nii", "Smith-tumour.nii"),
    ],
)
def test_a_mask_marks_its_scan_even_if_it_comes_first(scans, tmp_path, image, mask):
    scan = image_of("A")
    assert scans.index(save(mask_of(scan), tmp_path / "in" / mask), workers=1).added == 0
    save(scan, tmp_path / "in" / image)
    save(image_of("C"), tmp_path / "in/other_9.nii")
    report = scans.index(tmp_path / "in", workers=1)
    (lesion,) = scans.lesions()
    assert (report.added, report.skipped, lesion.place.box, lesion.frames) == (2, [], (20, 30, 6, 10), 2)
    assert lesion.place.path == str(tmp_path / "in" / image)


def test_a_mask_that_is_renamed_to_fit_its_scan_then_marks_it(scans, tmp_path):
    save(scan := image_of("A"), tmp_path / "in/case7.nii")
    mask = save(mask_of(scan), tmp_path / "in/case8_mask.nii")
    assert scans.index(tmp_path / "in", workers=1).lesions == 0
    mask.rename(mask.with_name("case7_mask.nii"))
    assert scans.index(tmp_path / "in", workers=1).lesions == 1


def test_a_mask_that_a_sheet_names_too_is_one_lesion(scans, tmp_path):
    save(scan := image_of("A"), tmp_path / "in/ct.nii")
    save(mask_of(scan), tmp_path / "in/ct_mask.nii")
    sheet = write_labels(tmp_path / "in/l.csv", "path,mask,label", [("ct.nii", "ct_mask.nii", "cyst")])
    for _ in range(2):
        scans.index(tmp_path / "in", labels=sheet, workers=1)
        assert [one.label for one in scans.lesions()] == ["cyst"]


@pytest.mark.parametrize(
    ("name", "values", "reason"), [("liver_mask", (1,), "organ"), ("seg", (1, 2), "mask_value")]
)
def test_a_mask_that_may_be_an_organ_marks_nothing(scans, tmp_path, name, values, reason):
    save(scan := image_of("A"), tmp_path / "p1/ct.nii")
    save(mask_of(scan, values), tmp_path / f"p1/{name}.nii")
    report = scans.index(tmp_path / "p1", workers=1)
    assert (report.added, scans.lesions(), [reason in one.reason for one in report.skipped]) == (
        1,
        [],
        [True],
    )


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a/BraTS_001/BraTS_001_t1ce.nii.gz", "a/BraTS_001/BraTS_001_flair.nii.gz", True),
        ("a/case_001_0000.nii", "a/case_001_0001.nii", True),
        ("a/T1/jones.nii", "a/T2/jones.nii", True),
        ("a/sub-01/ses-1/anat/sub-01_ses-1_T1w.nii", "a/sub-01/ses-2/dwi/sub-01_ses-2_dwi.nii", True),
        ("a/case_0000.nii", "a/case_0001.nii", False),
        ("a/1.nii", "a/2.nii", False),
        ("a/p1/t1.nii", "a/p2/t1.nii", False),
        ("a/sub-01/sub-01_T1w.nii", "b/sub-01/sub-01_T1w.nii", False),
    ],
)
def test_paths_tell_patients(one, other, same):
    assert (VolumeName.of(one).patient(is_mask=False) == VolumeName.of(other).patient(is_mask=False)) == same


def test_no_name_reaches_an_item_or_a_page_and_all_pictures_work(scans, tmp_path):
    for patient in "AC":
        (scan := image_of(patient)).header["descrip"] = scan.header["db_name"] = b"Quuxley"
        save(scan, tmp_path / f"in/Zzyzx_{patient}.nii.gz")
        save(mask_of(scan), tmp_path / f"in/Zzyzx_{patient}_mask.nii.gz")
    scans.index(tmp_path / "in", workers=1)
    results = scans.search(1, slices=(2, 2), box=(20, 30, 6, 10))
    page = query_page(scans, results)
    assert [hit.id for hit in results[0].hits] == [2]
    assert not any(text in page.lower() for text in ("zzyzx", "quuxley", "no picture"))
    assert b"Quuxley" not in scans.path.read_bytes()
    ((_, view),) = scans.slice_views(scans.item(1).origins[:1])
    assert (view.sides.left, view.values.min()) == ("R", -1000)
    assert scans.export_lesions(tmp_path / "out.csv").lesions == 2


def test_another_scan_at_the_same_path_inherits_nothing_and_a_cleaned_header_does(scans, tmp_path):
    path = save(scan := image_of("A"), tmp_path / "in/scan.nii")
    scans.index(
        path, labels=write_labels(tmp_path / "l.csv", "path,label", [("in/scan.nii", "x")]), workers=1
    )
    scan.header["descrip"] = b"cleaned"
    scans.index(save(scan, path), workers=1)
    assert [(one.id, one.label) for one in scans.items()] == [(1, "x")]
    scans.index(save(image_of("C"), path), prune=True, workers=1)
    assert [one.label for one in scans.items()] == [None]


def _patched(offset, form, *values):
    def patch(data):
        struct.pack_into(form, data, offset, *values)
        return data

    return patch


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:200], "ends within its header"),
        (lambda data: data[:-10], "fewer voxels"),
        (lambda data: gzip.compress(data)[:-200], "gzip"),
        (_patched(42, "<3h", 8000, 8000, 8000), "beyond the limit"),
        (_patched(42, "<h", -4), "dimensions"),
        (_patched(70, "<h", 999), "datatype"),
        (_patched(70, "<h", 128), "colours"),
        (_patched(108, "<f", float("nan")), "vox_offset"),
        (_patched(112, "<f", float("inf")), "scl_slope"),
        (_patched(280, "<4f", 0, 0, 0, 0), "where its voxels lie"),
        (_patched(344, "4s", b"ni1"), "one .nii file"),
    ],
)
def test_a_malformed_file_costs_only_itself(scans, tmp_path, damage, reason):
    save(image_of("A"), tmp_path / "in/good.nii")
    (tmp_path / "in/bad.nii").write_bytes(damage(bytearray(image_of("C").to_bytes())))
    report = scans.index(tmp_path / "in", workers=1)
    assert (report.added, [reason in one.reason for one in report.skipped]) == (1, [True])


SOUND = image_of("A").to_bytes()


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(st.sampled_from([*range(40, 128), *range(252, 328)]), st.binary(min_size=1, max_size=4))
def test_any_header_gives_pictures_or_a_reason(offset, junk):
    try:
        frame = next(DOMAIN.open(SOUND[:offset] + junk + SOUND[offset + len(junk) :], b"").frames, None)
    except UnusableFile as error:
        assert str(error)  # noqa: PT017
    else:
        assert frame is None or frame.picture.rgb.shape == (128, 128, 3)


def test_a_volume_that_an_earlier_release_skipped_is_taken(scans, tmp_path, monkeypatch):
    write_scan(tmp_path / "in/A", "A")
    save(image_of("C"), tmp_path / "in/c.nii.gz")
    with monkeypatch.context() as earlier:
        earlier.setattr(Medical, "recognises", lambda self, head: b"DICM" in head)
        assert len(scans.index(tmp_path / "in", workers=1).skipped) == 1
    assert counts(scans.index(tmp_path / "in", workers=1)) == {"added": 1, "unchanged": 1}
