"""Every kind of photo that users bring, in both domains that read photos."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from domain_cbir.domains.cotton.demo import GRADES, lint_photo
from domain_cbir.domains.photo import colour_spaces, decoding
from domain_cbir.errors import UnusableFile
from tests.domains.photo.files import (
    ADOBE_RGB,
    DISPLAY_P3,
    GREY,
    HOLED,
    OPAQUE,
    PHOTO,
    RANDOM,
    deep,
    exif_of,
    icc_profile,
    in_space,
    png16,
    saved,
    tiff,
)


@pytest.fixture(params=["photo", "cotton"])
def domain(request):
    return request.param


@pytest.fixture
def distances(domain, folder, indexed):
    """Indexes these files, and gives the distance from the first to each other one, by name."""

    def measure(files):
        for name, data in files.items():
            (folder / name).write_bytes(data)
        collection, skipped = indexed(domain)
        assert skipped == {}
        (result,) = collection.search(folder / next(iter(files)), k=100)
        assert len(result.hits) == len(files) - 1
        return {Path(hit.paths[0]).name: hit.distance for hit in result.hits}

    return measure


def unlike(distances):
    return {name for name, distance in distances.items() if distance > 0}


def test_every_exif_orientation_equals_the_upright_photo(distances):
    turned = PHOTO.swapaxes(0, 1)
    stored = [PHOTO, PHOTO[:, ::-1], PHOTO[::-1, ::-1], PHOTO[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    files = {"upright.bmp": saved(PHOTO, "BMP"), "untagged.png": saved(stored[2])}
    for number, pixels in enumerate(stored, start=1):
        tag = [(274, "H", 1, number)]
        files[f"{number}.png"] = saved(pixels, exif=exif_of(number))
        files[f"{number}.webp"] = saved(pixels, "WEBP", lossless=True, exif=exif_of(number))
        files[f"{number}.tif"] = tiff(pixels, extratags=tag)
        files[f"{number} zip.tif"] = tiff(pixels, extratags=tag, compression="zlib")
        files[f"{number} planar.tif"] = tiff(
            deep(pixels).transpose(2, 0, 1), extratags=tag, photometric="rgb", planarconfig="separate"
        )
    assert unlike(distances(files)) == {"untagged.png"}


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_grey_portrait_is_turned_upright(format):
    picture = decoding.decode(saved(np.rot90(GREY), format, exif=exif_of(6)))
    assert np.abs(picture.rgb[..., 0] - GREY.astype(int)).mean() < 2


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\xff\xff\xff\x7f", exif_of(9).tobytes()])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_does_not_cost_the_photo(format, exif):
    picture = decoding.decode(saved(PHOTO, format, exif=exif))
    assert np.array_equal(picture.rgb, Image.open(io.BytesIO(saved(PHOTO, format))))


def test_sixteen_bit_colour_is_scaled_by_its_depth(distances):
    files = {"8.png": saved(PHOTO), "darker.png": png16(deep(PHOTO) // 2, 2)}
    files |= {"rgb.png": png16(deep(PHOTO), 2), "rgba.png": png16(deep(PHOTO, OPAQUE) | [0, 0, 0, 255], 6)}
    for order in "<>":
        for packing in (None, "zlib"):
            options = {"byteorder": order, "compression": packing, "photometric": "rgb"}
            for layout, values in ("contig", deep(PHOTO)), ("separate", deep(PHOTO).transpose(2, 0, 1)):
                for cut in {"rowsperstrip": 7}, {"tile": (16, 16)}:
                    files[f"{order}{packing} {layout} {cut}"] = tiff(
                        values, planarconfig=layout, **options, **cut
                    )
    assert unlike(distances(files)) == {"darker.png"}


def test_grey_of_any_depth_equals_its_rgb_twin(distances):
    files = {
        "rgb.png": saved(np.dstack([GREY] * 3)),
        "8.png": saved(GREY),
        "16.png": png16(deep(GREY), 0),
        "16 with alpha.png": png16(deep(GREY, OPAQUE), 4),
        "16.pgm": b"P5 60 36 65535\n" + deep(GREY).astype(">u2").tobytes(),
        "16.jp2": saved(deep(GREY), "JPEG2000"),
        "little.tif": tiff(deep(GREY)),
        "big.tif": tiff(deep(GREY), byteorder=">"),
        "big zip.tif": tiff(deep(GREY), byteorder=">", compression="zlib"),
        "white is 0.tif": tiff(~deep(GREY), photometric="miniswhite"),
        "float.tif": tiff(GREY / np.float32(255)),
        "dim.tif": tiff(deep(GREY) // 16),
    }
    assert unlike(distances(files)) == {"dim.tif"}


@pytest.mark.parametrize("values", [GREY.astype(np.float32), GREY.astype(np.int32), -GREY.astype(np.int16)])
def test_values_with_no_known_white_are_refused(values):
    with pytest.raises(UnusableFile, match="no known white"):
        decoding.decode(tiff(values))


@pytest.mark.parametrize("space", [ADOBE_RGB, DISPLAY_P3])
def test_a_colour_profile_is_applied(space, distances):
    numbers, profile = in_space(space, 2.2), icc_profile(space, 2.2)
    files = {"srgb": saved(PHOTO), "tagged": saved(numbers, icc_profile=profile), "untagged": saved(numbers)}
    files["16"] = tiff(deep(numbers), iccprofile=profile)
    found = distances(files)
    assert found["16"] == found["tagged"] < found["untagged"] / 2
    assert np.abs(decoding.decode(files["tagged"]).rgb - PHOTO.astype(int)).mean() < 0.6


def test_a_camera_may_name_adobe_rgb_in_exif_alone():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    data = saved(in_space(ADOBE_RGB, 2.2), "JPEG", exif=exif, quality=100, subsampling=0)
    assert np.abs(decoding.decode(data).rgb - PHOTO.astype(int)).mean() < 1


def test_a_damaged_profile_is_not_guessed_at():
    with pytest.raises(UnusableFile, match="colour profile"):
        decoding.decode(saved(PHOTO, icc_profile=b"not a profile"))


def test_cmyk_and_palette_equal_their_rgb_twin(distances):
    palette = Image.fromarray(PHOTO).quantize(64)
    rgb = np.reshape(palette.getpalette(), (-1, 3)).astype(np.uint8)[np.asarray(palette)]
    inks = np.dstack([255 - rgb, 0 * GREY])
    files = {"rgb": saved(rgb), "png": saved(palette), "gif": saved(palette, "GIF"), "negative": saved(~rgb)}
    assert unlike(distances(files | {"cmyk": tiff(inks, photometric="separated")})) == {"negative"}
    jpeg = saved(Image.frombytes("CMYK", (60, 36), inks.tobytes()), "JPEG", quality=100)
    assert np.abs(decoding.decode(jpeg).rgb - rgb.astype(int)).mean() < 1


def test_the_colour_under_transparent_pixels_does_not_count(distances):
    red, blue = (np.where(HOLED[..., None], PHOTO, np.uint8(one)) for one in ([255, 0, 0], [0, 0, 255]))
    files = {
        "red": saved(np.dstack([red, HOLED])),
        "blue": saved(np.dstack([blue, HOLED])),
        "tiff": tiff(deep(blue, HOLED), extrasamples=["unassalpha"]),
        "planar": tiff(
            deep(red, HOLED).transpose(2, 0, 1),
            photometric="rgb",
            planarconfig="separate",
            extrasamples=["unassalpha"],
        ),
        "keyed": saved(blue, transparency=(0, 0, 255)),
        "keyed 16": png16(deep(red), 2, tRNS=deep(red)[0, 0].astype(">u2").tobytes()),
        "opaque": saved(red),
    }
    assert unlike(distances(files)) == {"opaque"}


def test_bands_change_nothing(monkeypatch):
    alpha = RANDOM.integers(200, size=GREY.shape, dtype=np.uint8)
    files = (
        saved(np.dstack([PHOTO, alpha]), exif=exif_of(6)),
        saved(PHOTO, icc_profile=icc_profile(ADOBE_RGB, 2.2)),
    )
    whole = [decoding.decode(data) for data in files]
    monkeypatch.setattr(colour_spaces, "_BAND_PIXELS", 300)
    for data, expected in zip(files, whole, strict=True):
        assert np.array_equal(decoding.decode(data).rgb, expected.rgb)
    assert np.array_equal(decoding.decode(files[0]).visible, np.rot90(alpha / alpha.max() >= 0.5, -1))


def test_a_png_with_too_long_a_note_is_not_called_damaged():
    with pytest.raises(UnusableFile, match="without its metadata"):
        decoding.decode(png16(deep(GREY), 0, zTXt=b"note\0\0" + zlib.compress(b"x" * 2_000_000)))


def test_damaged_files_are_skipped_with_the_reason_and_clutter_is_ignored(domain, folder, indexed):
    whole = {kind: saved(PHOTO, kind) for kind in ("JPEG", "PNG", "TIFF", "BMP")}
    files = {f"cut {kind}": data[: len(data) * 4 // 5] for kind, data in whole.items()}
    files |= {"good.txt": whole["JPEG"], "empty.jpg": b"", "notes.jpg": b"words"}
    files |= dict.fromkeys(["._good.jpg", "Thumbs.db", ".DS_Store", "__MACOSX/good.jpg"], whole["PNG"])
    files["iphone.heic"] = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(300)
    raw = io.BytesIO()
    with tifffile.TiffWriter(raw) as writer:
        writer.write(PHOTO[::4, ::4], subfiletype=1, subifds=1)
        writer.write(deep(GREY))
    files["camera.nef"] = raw.getvalue()
    (folder / "__MACOSX").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    collection, skipped = indexed(domain)
    assert [item.paths for item in collection.items()] == [[str(folder / "good.txt")]]
    assert {name: reason.split(";")[0] for name, reason in skipped.items()} == {
        **{f"cut {kind}": "truncated or damaged" for kind in whole},
        "camera.nef": "a camera's RAW file",
        "empty.jpg": "an empty file",
        "notes.jpg": "not a photo",
        "iphone.heic": "truncated or damaged",
    }


@settings(max_examples=60)
@given(st.sampled_from(["JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF"]), st.floats(0, 0.9))
def test_a_photo_cut_anywhere_is_refused(format, share):
    data = saved(PHOTO, format)
    with pytest.raises(UnusableFile, match="damaged"):
        decoding.decode(data[: int(len(data) * share)])


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_picture_is_refused_before_it_is_decoded(side):
    data = bytearray(saved(PHOTO, "BMP"))
    struct.pack_into("<2i", data, 18, side, side)
    with pytest.raises(UnusableFile, match="160 megapixels"):
        decoding.decode(bytes(data))


def test_awkward_paths_and_a_symlink_loop(domain, folder, indexed):
    paths = [folder / name / f"{name}.png" for name in ("récolte", "棉花 样品", "lot [1] (a) *")]
    for number, path in enumerate(paths):
        path.parent.mkdir()
        path.write_bytes(saved(PHOTO + 9 * number))
        (path.parent / "loop").symlink_to(folder)
    collection, skipped = indexed(domain)
    assert skipped == {}
    (result,) = collection.search(paths[1])
    assert sorted(hit.paths[0] for hit in result.hits) == sorted(map(str, paths[::2]))


def test_any_size_or_shape_is_comparable_with_the_rest(distances):
    lint, other = (lint_photo(GRADES[name], np.random.default_rng(1), 420) for name in ("spotted", "tinged"))
    alike = {"large": cv2.resize(lint, (1700, 1700)), "half": lint[::2, ::2], "portrait": lint[:, :300]}
    odd = {"white": OPAQUE, "black": ~OPAQUE, "clear": np.dstack([PHOTO, ~OPAQUE]), "dot": lint[:1, :1]}
    odd |= {"below a block": lint[:20, :30], "line": np.tile(lint[:1], (1, 9, 1))}
    pictures = {"lint": lint, "other": other, **alike, **odd}
    found = distances({name: saved(picture, compress_level=0) for name, picture in pictures.items()})
    assert np.isfinite(list(found.values())).all()
    assert max(found[name] for name in alike) < min(found["white"], found["black"])
    assert found["large"] < found["other"]


SAMPLINGS = 0x111111, 0x211111, 0x121111, 0x221111, 0x411111  # 4:4:4, 4:2:2, 4:4:0, 4:2:0 and 4:1:1


@settings(max_examples=100)
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from(SAMPLINGS), st.integers(1, 100), st.booleans())
def test_a_jpeg_has_exactly_the_pixels_that_pillow_gives(rows, columns, sampling, quality, progressive):
    """Items are known by a digest of their pixels, so no decoder may differ by a level."""
    noise = np.random.default_rng(0).integers(256, size=(rows, columns, 3), dtype=np.uint8)
    options = {
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: sampling,
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_PROGRESSIVE: int(progressive),
    }
    data = cv2.imencode(".jpg", noise, np.ravel(list(options.items())))[1].tobytes()
    assert np.array_equal(decoding.decode(data).rgb, Image.open(io.BytesIO(data)))


def test_a_jpeg_with_a_fault_that_pillow_bears_is_decoded_as_by_pillow(capfd):
    sound = saved(PHOTO, "JPEG")
    for data in sound[:-40] + sound[-2:], sound.replace(b"\xff\xda", b"stray\xff\xda"):
        assert np.array_equal(decoding.decode(data).rgb, Image.open(io.BytesIO(data)))
    assert capfd.readouterr().err == ""
