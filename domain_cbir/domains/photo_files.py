"""Decodes a photo to upright 8-bit sRGB, keeping its true brightness."""

import io
import warnings
from datetime import datetime

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin

from domain_cbir.errors import UnusableFile
from domain_cbir.features.picture import Picture

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
MAX_PIXELS = 160_000_000
_TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels; save a smaller copy"
_COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_HEIC_BRANDS = (b"ftypheic", b"ftypheix")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ADOBE_RGB_GAMMA = 563 / 256
_ADOBE_RGB_TO_SRGB = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]])


def is_photo(head: bytes) -> bool:
    if head[128:132] == b"DICM":  # a DICOM preamble may pose as TIFF
        return False
    Image.init()
    tests = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
    return head[4:12] in _HEIC_BRANDS or any(accepts and accepts(head) is True for accepts in tests)


def decode(data: bytes) -> Picture:
    """The first page of the file. Transparent pixels take the mean visible colour, and are marked."""
    try:
        with warnings.catch_warnings(action="ignore"), _open(data) as file:
            file.load()
            tags = file.tag_v2 if isinstance(file, TiffImagePlugin.TiffImageFile) else Image.Exif()
            bits = np.max(tags.get(ExifTags.Base.BitsPerSample, 16))
            inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
            profile, (turn, adobe_rgb) = file.info.get("icc_profile"), _camera_notes(file)
            image, alpha = _colour_and_alpha(
                file if turn is None else file.transpose(turn), int(bits), inverted
            )
            rgb = np.asarray(_to_srgb(image, profile))
    except (UnusableFile, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnusableFile(_TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        raise UnusableFile("damaged, or a rare variant of its format; save it again as PNG") from error
    except Exception as error:  # decoders report damage with many types of error
        raise UnusableFile("truncated or damaged; copy it again from its source") from error
    return _without_hidden_colours(_from_adobe_rgb(rgb) if adobe_rgb and not profile else rgb, alpha)


def time_taken(data: bytes) -> str:
    """When the camera took the photo, if EXIF says. An edit keeps this, and the next photo does not."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as file:
            # PNG's own method would decode the pixels again, to look for EXIF behind them.
            exif = Image.Image.getexif(file)
            stated = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(stated.strip("\0 "), "%Y:%m:%d %H:%M:%S").isoformat()
    except Exception:  # absent, or broken in one of many ways
        return ""


def turned_upright(grid: np.ndarray, data: bytes, *, undo: bool = False) -> np.ndarray:
    """Values laid as the file's pixels are stored, turned as `decode` turns those; or turned back."""
    with warnings.catch_warnings(action="ignore"), _open(data) as file:
        turn = _camera_notes(file)[0]
    if turn is None:
        return grid
    quarters = Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270
    if undo and turn in quarters:  # every other turn undoes itself
        turn = quarters[turn is quarters[0]]
    planes = (Image.fromarray(plane.copy()).transpose(turn) for plane in np.moveaxis(grid, 2, 0))
    return np.dstack([np.asarray(plane) for plane in planes])


def _open(data: bytes) -> Image.Image:
    """The file with its header read and checked, and its pixels not yet."""
    if data[4:12] in _HEIC_BRANDS:
        raise UnusableFile("a HEIC photo, which cannot be decoded; export it as JPEG")
    file = Image.open(io.BytesIO(data), formats=FORMATS)
    if file.width * file.height > MAX_PIXELS:
        raise UnusableFile(_TOO_LARGE)
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        # Most RAW formats are TIFF, and their first page is only a preview.
        is_preview = file.tag_v2.get(ExifTags.Base.NewSubfileType) == 1
        if data[8:11] == b"CR\2" or (is_preview and ExifTags.Base.SubIFDs in file.tag_v2):
            raise UnusableFile("a camera's RAW file; develop it, and save it as TIFF or JPEG")
        if file.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
            return _open_with_libtiff(data)
    elif file.format == "PNG" and (file.mode, data[24]) == ("RGB", 16) and "transparency" in file.info:
        # Pillow keeps the high byte of each pixel, but not of the colour that stands for transparent.
        file.info["transparency"] = tuple(value >> 8 for value in file.info["transparency"])
    return file


def _open_with_libtiff(data: bytes) -> Image.Image:
    """Pillow's own reader takes uncompressed planes for 8-bit whatever they are, and returns noise."""
    before, TiffImagePlugin.READ_LIBTIFF = TiffImagePlugin.READ_LIBTIFF, True
    try:
        return Image.open(io.BytesIO(data), formats=["TIFF"])
    finally:
        TiffImagePlugin.READ_LIBTIFF = before


def _camera_notes(file: Image.Image) -> tuple[Image.Transpose | None, bool]:
    """From EXIF: how to turn the loaded picture upright, and whether it is in Adobe RGB."""
    turn = None
    try:
        exif = file.getexif()
        turn = _TO_UPRIGHT.get(exif.get(ExifTags.Base.Orientation, 1))
        return turn, _camera_says_adobe_rgb(exif)
    except Exception:  # editors leave EXIF broken in many ways, and viewers show the picture all the same
        return turn, False


def _colour_and_alpha(image: Image.Image, bits: int, inverted: bool) -> tuple[Image.Image, np.ndarray | None]:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        values = np.asarray(image)
        grey = _to_eight_bits(values, bits)
        hidden = image.info.get("transparency")
        alpha = None if hidden is None else np.where(values == hidden, 0, 255)
        return Image.fromarray(255 - grey if inverted and values.dtype.kind == "u" else grey), alpha
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        return image.convert(image.mode[:-1]), np.asarray(image.getchannel("A"))
    return image if image.mode in _COLOUR_SPACES else image.convert("RGB"), None


def _to_eight_bits(values: np.ndarray, bits: int) -> np.ndarray:
    if values.dtype.kind == "f":
        if not (values.min() >= 0 and values.max() <= 1):
            raise UnusableFile("floating-point values outside 0..1 have no known white; save it as 16-bit")
        return np.rint(values * 255).astype(np.uint8)
    if bits > 16 or values.min() < 0:
        raise UnusableFile("signed or 32-bit values have no known white; save it as unsigned 16-bit")
    return (values >> bits - 8).astype(np.uint8)  # the high byte, as Pillow takes for 16-bit colour


def _to_srgb(image: Image.Image, embedded: bytes | None) -> Image.Image:
    if not embedded:
        return image if image.mode == "RGB" else image.convert("RGB")  # which would copy it
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        if profile.profile.xcolor_space.strip() != _COLOUR_SPACES[image.mode]:
            return image.convert("RGB")  # left over from before the picture changed mode
        srgb, intent = ImageCms.createProfile("sRGB"), ImageCms.Intent.RELATIVE_COLORIMETRIC
        return ImageCms.buildTransform(profile, srgb, image.mode, "RGB", intent).apply(image)
    except (OSError, ImageCms.PyCMSError) as error:
        raise UnusableFile("its colour profile is damaged; export it again as sRGB") from error


def _camera_says_adobe_rgb(exif: Image.Exif) -> bool:
    """Cameras set to Adobe RGB embed no profile: they write this interoperability index."""
    if ExifTags.IFD.Interop not in exif.get_ifd(ExifTags.IFD.Exif):
        return False
    return exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"


def _from_adobe_rgb(rgb: np.ndarray) -> np.ndarray:
    to_linear = (np.arange(256, dtype=np.float32) / 255) ** _ADOBE_RGB_GAMMA
    linear = cv2.transform(to_linear[rgb], _ADOBE_RGB_TO_SRGB).clip(0, 1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(encoded * 255).astype(np.uint8)


def _without_hidden_colours(rgb: np.ndarray, alpha: np.ndarray | None) -> Picture:
    if alpha is None or alpha.min() == 255:
        return Picture(rgb)
    if alpha.max() == 0:
        return Picture(np.full_like(rgb, 255))
    opacity = alpha.astype(np.float32)[..., None] / alpha.max()
    visible = opacity[..., 0] >= 0.5
    filling = rgb[visible].mean(axis=0).astype(np.float32)
    return Picture(np.rint(filling + opacity * (rgb - filling)).astype(np.uint8), visible)
