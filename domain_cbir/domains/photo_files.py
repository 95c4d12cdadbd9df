"""Decodes a photo to upright 8-bit sRGB, keeping its true brightness."""

import io
import warnings

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from domain_cbir.errors import UnusableFile
from domain_cbir.features.picture import Picture

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
MAX_PIXELS = 160_000_000
_TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels; save a smaller copy"
_COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_ADOBE_RGB_GAMMA = 563 / 256
_ADOBE_RGB_TO_SRGB = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]])


def is_photo(head: bytes) -> bool:
    if head[128:132] == b"DICM":  # a DICOM preamble may pose as TIFF
        return False
    Image.init()
    tests = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
    return any(accepts and accepts(head) is True for accepts in tests)


def decode(data: bytes) -> Picture:
    """The first page of the file. Transparent pixels take the mean visible colour, and are marked."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise UnusableFile(_TOO_LARGE)
            file.load()
            exif, profile = file.getexif(), file.info.get("icc_profile")
            bits = np.max(exif.get(ExifTags.Base.BitsPerSample, 16)) if file.format == "TIFF" else 16
            inverted = file.format == "TIFF" and exif.get(ExifTags.Base.PhotometricInterpretation) == 0
            adobe_rgb = not profile and _camera_says_adobe_rgb(exif)
            ImageOps.exif_transpose(file, in_place=True)
            image, alpha = _colour_and_alpha(file, int(bits), inverted)
            rgb = np.asarray(_to_srgb(image, profile))
    except UnusableFile:
        raise
    except Image.DecompressionBombError as error:
        raise UnusableFile(_TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        raise UnusableFile("damaged, or a rare variant of its format; save it again as PNG") from error
    except Exception as error:  # decoders report damage with many types of error
        raise UnusableFile("truncated or damaged; copy it again from its source") from error
    return _without_hidden_colours(_from_adobe_rgb(rgb) if adobe_rgb else rgb, alpha)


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
        return image.convert("RGB")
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
