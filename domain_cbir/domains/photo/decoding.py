"""Decodes a photo to upright 8-bit sRGB."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from domain_cbir.decoders import isolated, quiet_decoders, require_room_to_decode
from domain_cbir.domains.photo import headers
from domain_cbir.domains.photo.colour_spaces import Encoding, srgb_and_alpha, without_hidden_colours
from domain_cbir.domains.photo.colour_tags import primary_properties, stated_colours
from domain_cbir.errors import UnusableFile
from domain_cbir.features.picture import Picture

_Made = TypeVar("_Made")
_MIRRORED, _UPSIDE_DOWN, _BOTH = 1, 0, -1  # as `cv2.flip` has them
# By EXIF orientation: whether to transpose, and then how to flip.
_TO_UPRIGHT = {
    1: (False, None),
    2: (False, _MIRRORED),
    3: (False, _BOTH),
    4: (False, _UPSIDE_DOWN),
    5: (True, None),
    6: (True, _MIRRORED),
    7: (True, _BOTH),
    8: (True, _UPSIDE_DOWN),
}
_UNDOING = {6: 8, 8: 6}  # every other turn undoes itself
_LONGEST_TEXT = 64
_HAS_SIMPLEJPEG = find_spec("simplejpeg") is not None  # it has no wheel for the newest Python


def decode(data: bytes) -> Picture:
    """Decode a file's first full picture. Transparent pixels take the mean colour, and are marked."""
    return decode_into(lambda picture: picture, data)


def decode_into(make: Callable[[Picture], _Made], data: bytes) -> _Made:
    """Return `make(decode(data))`. `make` runs beside the decoder, so the full picture need not travel."""
    with quiet_decoders():
        with _failure_as_damage():
            file = headers.opened(data)
        if headers.is_plain(file, data):
            return make(_picture(file, data))
        pixels = file.width * file.height
        file.close()
        del file  # WebP's decoder holds its canvases until then
        return isolated(partial(_decode_alone, make, data), pixels)


class Shot(NamedTuple):
    """What a photo's header says of its taking. What it does not say is empty.

    `taken` is in ISO form. `size` has the long side first.
    """

    taken: str = ""
    make: str = ""
    model: str = ""
    serial: str = ""
    size: tuple[int, int] = (0, 0)


def shot_of(data: bytes) -> Shot:
    """Read when a photo was taken, and by which camera, without decoding it."""
    shot, tags = Shot(), ExifTags.Base
    # Any of it may be absent, or broken in one of many ways.
    with suppress(Exception), quiet_decoders(), headers.opened(data) as file:
        shot = Shot(size=(max(file.size), min(file.size)))
        # PNG's own method would decode the pixels again, to look for EXIF behind them.
        exif = Image.Image.getexif(file)
        shot = shot._replace(make=_text(exif.get(tags.Make)), model=_text(exif.get(tags.Model)))
        details = exif.get_ifd(ExifTags.IFD.Exif)
        shot = shot._replace(serial=_text(details.get(tags.BodySerialNumber)))
        taken = datetime.strptime(_text(details[tags.DateTimeOriginal]), "%Y:%m:%d %H:%M:%S")
        shot = shot._replace(taken=taken.isoformat())
    return shot


def _text(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return " ".join(text.replace("\0", " ").split())[:_LONGEST_TEXT]


def turned_upright(grid: np.ndarray, data: bytes, *, undo: bool = False) -> np.ndarray:
    """Turn a grid that is laid as the file's pixels are, as `decode` turns those; or turn it back."""
    with quiet_decoders(), headers.opened(data) as file:
        orientation = _heic_orientation(data) if file.format == "HEIF" else _orientation(file)
    return _turned(grid.copy(), _UNDOING.get(orientation, orientation) if undo else orientation)


def _heic_orientation(data: bytes) -> int:
    """The turn that its decoder has made already, as EXIF would number it."""
    corners = shown = np.arange(4, dtype=np.uint8).reshape(2, 2)
    for kind, body in primary_properties(memoryview(data)):
        if kind == b"irot":
            shown = np.rot90(shown, body[0] & 3)
        elif kind == b"imir":
            shown = np.flip(shown, body[0] & 1)
    return next(one for one in _TO_UPRIGHT if np.array_equal(_turned(corners.copy(), one), shown))


def _decode_alone(make: Callable[[Picture], _Made], data: bytes) -> _Made:
    with _failure_as_damage():
        file = headers.opened(data)
        if headers.is_planar(file):
            file = _open_with_libtiff(data)
    return make(_picture(file, data))


def _picture(file: Image.Image, data: bytes) -> Picture:
    """This closes the file, which frees Pillow's copy of the pixels."""
    with _failure_as_damage(), closing(file):
        rgb, alpha = _sound_jpeg(file, data), None
        if rgb is None:
            rgb, alpha = _converted(file, data)
        orientation = _orientation(file)
    rgb = _turned(rgb, orientation)
    return without_hidden_colours(rgb, None if alpha is None else _turned(alpha, orientation))


def _sound_jpeg(file: Image.Image, data: bytes) -> np.ndarray | None:
    """Decode an sRGB JPEG straight into an array, in 0.6 of Pillow's time. Both use libjpeg-turbo.

    Any other file gives None, as does one with the least fault: Pillow judges what can be made of it.
    """
    is_colour_jpeg = file.format in ("JPEG", "MPO") and file.mode == "RGB"
    if not (_HAS_SIMPLEJPEG and is_colour_jpeg) or stated_colours(file, data):
        return None
    import simplejpeg

    rgb = np.empty((file.height, file.width, 3), np.uint8)  # no more than the size that was checked
    with suppress(ValueError):
        if simplejpeg.decode_jpeg(data, buffer=rgb, strict=True).shape == rgb.shape:
            return rgb
    return None


def _converted(file: Image.Image, data: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    _load(file)
    tags = file.tag_v2 if isinstance(file, TiffImagePlugin.TiffImageFile) else Image.Exif()
    bits = int(np.max(tags.get(ExifTags.Base.BitsPerSample, 16)))
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return srgb_and_alpha(file, Encoding(bits, inverted, stated_colours(file, data)))


def _load(file: Image.Image) -> None:
    try:
        file.load()
    except OSError:
        if file.format in headers.COSTLY_FORMATS or file.info.get("progressive"):
            require_room_to_decode(file.width * file.height)
        raise


@contextmanager
def _failure_as_damage() -> Iterator[None]:
    try:
        yield
    except (UnusableFile, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnusableFile(headers.too_large()) from error
    except Image.UnidentifiedImageError as error:
        raise UnusableFile("damaged, or a rare variant of its format; save it again as PNG") from error
    except Exception as error:  # decoders report damage with many types of error
        if "MAX_TEXT" in str(error):
            raise UnusableFile(
                "a PNG with more notes than the limit; save it without its metadata"
            ) from error
        if "out of memory" in str(error).lower():
            raise MemoryError from error
        raise UnusableFile(headers.DAMAGED) from error


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """The flips are in place, so this may overwrite `values`."""
    transposed, flip = _TO_UPRIGHT[orientation]
    turned = cv2.transpose(values) if transposed else values
    return turned if flip is None else cv2.flip(turned, flip, dst=turned if turned.flags.writeable else None)


def _open_with_libtiff(data: bytes) -> ImageFile.ImageFile:
    """Pillow's own reader takes uncompressed planes for 8-bit whatever they are, and returns noise."""
    before, TiffImagePlugin.READ_LIBTIFF = TiffImagePlugin.READ_LIBTIFF, True
    try:
        return headers.opened(data)
    finally:
        TiffImagePlugin.READ_LIBTIFF = before


def _orientation(file: Image.Image) -> int:
    """Of the loaded picture, from EXIF."""
    try:
        stated = file.getexif().get(ExifTags.Base.Orientation)
        return int(stated) if stated in _TO_UPRIGHT else 1
    except Exception:  # editors leave EXIF broken in many ways, and viewers show the picture all the same
        return 1
