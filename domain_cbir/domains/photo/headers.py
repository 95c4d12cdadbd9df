"""Recognises a photo, and refuses by its header one that cannot be used or would cost too much."""

import io
import math
from importlib.util import find_spec

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImagePalette, TiffImagePlugin

from domain_cbir.errors import UnusableFile

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
MAX_PIXELS = 160_000_000
# These decoders hold several copies of the picture, some at four bytes a value.
COSTLY_FORMATS, MAX_COSTLY_PIXELS = ("WEBP", "JPEG2000", "AVIF", "HEIF"), 64_000_000
MAX_SIDE = 65_535
DAMAGED = "truncated or damaged; copy it again from its source"
_RAW = "a camera's RAW file; develop it, and save it as TIFF or JPEG"
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"}
_RAW_STARTS = (b"FUJIFILMCCD-RAW", b"IIRO", b"IIRS", b"MMOR", b"IIU\0")  # Fujifilm, Olympus and Panasonic
_JPEG_XL_STARTS = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_REDUCED_OR_MASK, _OLD_REDUCED = 0b101, 2  # in TIFF's NewSubfileType, and its SubfileType
_MOST_THUMBNAILS, _LARGEST_THUMBNAIL = 32, 256
# A bit for each block of JPEG, and deflate's best. Pillow makes up the pixels that a file has no room for.
_MOST_JPEG_PIXELS_A_BYTE, _MOST_PNG_BITS_A_BYTE = 8 * 64, 8 * 1032
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_MOST_USUAL_SCANS = 100
_JPEG_END, _PNG_END, _MOST_PADDING = b"\xff\xd9", b"IEND\xaeB`\x82", 1024
_Tag = ExifTags.Base


def is_photo(head: bytes) -> bool:
    """Whether a file with these first bytes is a photo, if only in a format that `opened` refuses."""
    if head[128:132] == b"DICM":  # a DICOM preamble may pose as TIFF
        return False
    Image.init()
    tests = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
    if _is_heic(head) or _lack_of_decoder(head):
        return True
    return any(accepts and accepts(head) is True for accepts in tests)


def opened(data: bytes) -> ImageFile.ImageFile:
    """Open a photo and check its header, without decoding its pixels."""
    if reason := _lack_of_decoder(data[:256]):
        raise UnusableFile(reason)
    stream = _Rationed(data)
    file = _opened_heic(stream) if _is_heic(data[:256]) else Image.open(stream, formats=FORMATS)
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        _turn_to_full_picture(file, data)
    stream.left = None
    most = MAX_COSTLY_PIXELS if file.format in COSTLY_FORMATS else MAX_PIXELS
    if file.width * file.height > most or max(file.size) > MAX_SIDE:
        raise UnusableFile(too_large(most))
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        _check_tiff(file.tag_v2)
        _repair_palette(file)
    elif not _has_room(file, data):
        raise UnusableFile(DAMAGED)
    elif file.format == "PNG" and (file.mode, data[24]) == ("RGB", 16) and "transparency" in file.info:
        # Pillow keeps the high byte of each pixel, but not of the colour that stands for transparent.
        file.info["transparency"] = tuple(value >> 8 for value in file.info["transparency"])
    return file


def too_large(most: int = MAX_PIXELS) -> str:
    """Give the reason for refusing a photo of over `most` pixels."""
    return (
        f"beyond the limit of {most // 10**6} megapixels or {MAX_SIDE:,} pixels a side; save a smaller copy"
    )


def is_finished(data: bytes) -> bool:
    """Whether a photo that decodes has also been written to its end.

    A decoder may not need the last bytes, and takes for pixels the zeros that a copy reserves for the rest.
    """
    if data.startswith(b"\xff\xd8"):
        return data.find(_JPEG_END, _first_scan(data)) >= 0
    if data.startswith(b"\x89PNG"):
        return _PNG_END in data
    return any(data[-_MOST_PADDING:])


def _first_scan(data: bytes) -> int:
    """Where a JPEG's own pixels begin, past the segments that may hold a whole thumbnail."""
    start = 2
    while data[start : start + 1] == b"\xff" and data[start + 1 : start + 2] != b"\xda":
        is_filling = data[start + 1 : start + 2] == b"\xff"
        start += 1 if is_filling else 2 + int.from_bytes(data[start + 2 : start + 4])
    return start


def is_planar(file: Image.Image) -> bool:
    """Whether it is a TIFF that stores each channel apart."""
    return isinstance(file, TiffImagePlugin.TiffImageFile) and file.tag_v2.get(_Tag.PlanarConfiguration) == 2


def is_plain(file: ImageFile.ImageFile, data: bytes) -> bool:
    """Whether it takes one pass of libjpeg-turbo, zlib or Pillow's own C code, none of which prints."""
    codecs = {tile.codec_name for tile in file.tile}
    if codecs == {"jpeg"}:  # every scan is a pass over the whole picture
        return _count_scans(data) <= _MOST_USUAL_SCANS
    return file.format not in COSTLY_FORMATS and not is_planar(file) and codecs <= {"raw", "zip", "gif"}


def _count_scans(data: bytes) -> int:
    """`data.count` would take several times as long. A marker may begin at an even byte or an odd one."""
    pairs = (np.frombuffer(data, "<u2", (len(data) - first) // 2, first) for first in (0, 1))
    return sum(int(np.count_nonzero(one == 0xDAFF)) for one in pairs)


class _Rationed(io.BytesIO):
    """Pillow loads the value of every tag of a TIFF, and thousands of tags may each claim the whole file."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.left: int | None = 4 * len(data) + (1 << 20)

    def read(self, size: int | None = -1, /) -> bytes:
        piece = super().read(size)
        if self.left is not None:
            self.left -= len(piece)
            if self.left < 0:
                raise UnusableFile(DAMAGED)
        return piece


def _brands(head: bytes) -> set[bytes]:
    end = min(int.from_bytes(head[:4]), len(head)) if head[4:8] == b"ftyp" else 0
    return {head[start : start + 4] for start in range(8, end, 4)}


def _is_heic(head: bytes) -> bool:
    """AVIF and HEIC share a container, and may name their codec only among the later brands."""
    return bool(_brands(head) & _HEIC_BRANDS) and not _brands(head) & {b"avif", b"avis"}


def _opened_heic(stream: io.BytesIO) -> ImageFile.ImageFile:
    from pillow_heif import HeifImageFile  # not registered with Pillow, which the user's program shares

    return HeifImageFile(stream)


def _lack_of_decoder(head: bytes) -> str | None:
    """The reason to refuse a photo whose format is known but is not read."""
    if _is_heic(head) and not find_spec("pillow_heif"):
        return "a HEIC photo, whose decoder is an extra; run: pip install 'domain-cbir[heic]'"
    if head.startswith(_JPEG_XL_STARTS):
        return "a JPEG XL photo, which cannot be decoded; export it as JPEG"
    is_canons = b"crx " in _brands(head) or (head.startswith(b"II*\0") and head[8:11] == b"CR\2")
    return _RAW if is_canons or head.startswith(_RAW_STARTS) else None


def _has_room(file: Image.Image, data: bytes) -> bool:
    pixels = file.width * file.height
    if file.format == "PNG":
        return pixels * data[24] * _PNG_CHANNELS[data[25]] <= _MOST_PNG_BITS_A_BYTE * len(data)
    return file.format not in ("JPEG", "MPO") or pixels <= _MOST_JPEG_PIXELS_A_BYTE * len(data)


def _turn_to_full_picture(file: TiffImagePlugin.TiffImageFile, data: bytes) -> None:
    # Most RAW formats are TIFF, and their first page is only a preview.
    if file.tag_v2.get(_Tag.NewSubfileType) == 1 and _Tag.SubIFDs in file.tag_v2:
        raise UnusableFile(_RAW)
    if file.tag_v2.next and (page := _full_page(data)):
        file.info.pop("icc_profile", None)  # Pillow would keep it for a page that has none
        file.seek(page)


def _full_page(data: bytes) -> int:
    """The number of a TIFF's first page that is not a thumbnail or a mask. 0 if there is none."""
    with Image.open(_Rationed(data), formats=["TIFF"]) as file:
        assert isinstance(file, TiffImagePlugin.TiffImageFile)
        if not _is_marked_as_minor(file):
            return int(_is_unmarked_thumbnail(file))
        for page in range(1, _MOST_THUMBNAILS):
            if not file.tag_v2.next:
                break
            file.seek(page)
            if not _is_marked_as_minor(file):
                return page
    return 0


def _is_marked_as_minor(file: TiffImagePlugin.TiffImageFile) -> bool:
    tags = file.tag_v2
    return (
        bool(tags.get(_Tag.NewSubfileType, 0) & _REDUCED_OR_MASK)
        or tags.get(_Tag.SubfileType) == _OLD_REDUCED
    )


def _is_unmarked_thumbnail(file: TiffImagePlugin.TiffImageFile) -> bool:
    """Whether the first page is small, and the next has its shape and at least twice its size."""
    width, height = file.size
    if max(width, height) > _LARGEST_THUMBNAIL:
        return False
    try:
        file.seek(1)
        return file.width >= 2 * width and math.isclose(
            file.width / file.height, width / height, rel_tol=0.05
        )
    except Exception:  # damage behind a sound page does not cost it
        return False


def _repair_palette(file: TiffImagePlugin.TiffImageFile) -> None:
    """TIFF's colours go up to 65,535, but some programs write 0..255, which would all be black."""
    if file.palette and max(colours := file.tag_v2[_Tag.ColorMap]) < 256:
        file.palette = ImagePalette.raw("RGB;L", bytes(colours))


def _check_tiff(tags: TiffImagePlugin.ImageFileDirectory_v2) -> None:
    if _Tag.PhotometricInterpretation not in tags and tags.get(_Tag.BitsPerSample) in ((8,), (16,), (32,)):
        raise UnusableFile("a grey TIFF that does not say whether 0 is black or white; save it again as PNG")
    width, height = int(tags[_Tag.ImageWidth]), int(tags[_Tag.ImageLength])
    across, down = int(tags.get(_Tag.TileWidth, width)), int(tags.get(_Tag.TileLength, height))
    if across * down > MAX_PIXELS:  # libtiff makes room for a whole tile, however small the picture
        raise UnusableFile(too_large())
    if _Tag.TileOffsets not in tags:
        down = int(tags.get(_Tag.RowsPerStrip) or height)
    # Pillow leaves black the parts for which there is no strip or tile.
    parts = tags.get(_Tag.TileOffsets) or tags.get(_Tag.StripOffsets)
    if parts and len(parts) < -(-width // across) * -(-height // down):
        raise UnusableFile(DAMAGED)
