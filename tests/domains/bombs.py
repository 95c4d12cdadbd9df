"""Small files that claim, or unpack to, far more than they are. Each name starts with words of its reason."""

import bz2
import io
import struct
import zipfile
import zlib

import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from tests.domains.damage import photo_files, zipped
from tests.domains.scans import CT, MR, as_bytes, ct, encoded, mr

MIB = 1 << 20
PIXEL_DATA = b"\xe0\x7f\x10\0"
PER_FRAME, CONTENT = b"\x00\x52\x30\x92", b"\x40\x00\x30\xa7"
ITEM, UNDEFINED = b"\xfe\xff\x00\xe0", b"\xff\xff\xff\xff"


def patched(data, landmark, offset, format, *values):
    changed = bytearray(data)
    struct.pack_into(format, changed, data.index(landmark) + offset, *values)
    return bytes(changed)


def deflated(head, mebibytes, block=bytes(MIB)):
    """`head`, then so many blocks. After a full flush, one packed block can stand for them all."""
    packer = zlib.compressobj(wbits=-15)
    start, each = (packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH) for part in (head, block))
    return start + each * mebibytes + packer.flush()


def slice_with(syntax=uid.ExplicitVRLittleEndian, frame=lambda sound: sound, **tags):
    dataset = encoded(ct(CT[:1])[0], syntax)
    if syntax.is_compressed:
        dataset.PixelData = encapsulate([frame(get_frame(dataset.PixelData, 0))])
    dataset.update(tags)
    return as_bytes(dataset)


def before_pixels(element):
    return slice_with().replace(PIXEL_DATA, element + PIXEL_DATA)


def sequence(tag, body):
    return tag + b"SQ\0\0" + struct.pack("<I", len(body)) + body


def deflated_slice(head, mebibytes, block=bytes(MIB)):
    sound = slice_with(uid.DeflatedExplicitVRLittleEndian)
    end_of_meta = 144 + struct.unpack_from("<I", sound, 140)[0]
    return sound[:end_of_meta] + deflated(head, mebibytes, block)


def dicom_bombs():
    nested = b""
    for _ in range(2000):
        nested = ITEM + struct.pack("<I", len(nested) + 12) + sequence(CONTENT, nested)
    endless = CONTENT + b"SQ\0\0" + UNDEFINED
    (mosaic,) = mr(MR[:1], ImageType=["MOSAIC"], AcquisitionMatrix=[1, 0, 0, 1])
    huge = 60_000, 60_000
    return {
        "8192 pixels a side": slice_with(Rows=65535, Columns=65535),
        "50,000 frames": slice_with(NumberOfFrames=2**31 - 1),
        "megapixels a file": slice_with(uid.JPEG2000Lossless, Rows=8192, Columns=8192, NumberOfFrames=17),
        "damaged, no such pixels": slice_with(Rows=8192, Columns=8192, NumberOfFrames=16),
        "damaged, no such frames": slice_with(uid.JPEGLSLossless, NumberOfFrames=20_000),
        "20,000 slices": slice_with(Rows=1, Columns=1, NumberOfFrames=20_001, PixelData=bytes(40_002)),
        "damaged, frames of one pixel": slice_with(Rows=1, Columns=1),
        "damaged, RLE": slice_with(uid.RLELossless, Rows=8192, Columns=8192),
        "damaged, RLE that runs on": slice_with(uid.RLELossless, lambda sound: sound + b"\x81\0" * MIB),
        "damaged, samples": slice_with(uid.RLELossless, SamplesPerPixel=65535),
        "damaged, JPEG 2000": slice_with(
            uid.JPEG2000Lossless, lambda sound: patched(sound, b"\xff\x51", 6, ">2I", *huge)
        ),
        "damaged, JPEG-LS": slice_with(
            uid.JPEGLSLossless, lambda sound: patched(sound, b"\xff\xf7", 5, ">2H", *huge)
        ),
        "damaged, JPEG": slice_with(
            uid.JPEGLosslessSV1, lambda sound: patched(sound, b"\xff\xc3", 5, ">2H", *huge)
        ),
        "damaged, 32-bit JPEG": slice_with(uid.JPEGLosslessSV1, BitsAllocated=32),
        "no pixel data, an element of 4 GB": before_pixels(b"\x29\0\x10\x10OB\0\0\xf0\xff\xff\xff"),
        "100 times its size": deflated_slice(PIXEL_DATA + b"OW\0\0\0\0\0\x70", 1800),
        "damaged, zeros": deflated_slice(endless, 24),
        "1,000,000 items": deflated_slice(endless, 24, (ITEM + bytes(4)) * (MIB // 8)),
        "32 deep": before_pixels(sequence(PER_FRAME, nested)),
        "damaged, nested without end": before_pixels((endless + ITEM + UNDEFINED) * 20_000),
        "1,024 slices": as_bytes(mosaic),
    }


def png_claiming(sound, side):
    data = patched(sound, b"IHDR", 4, ">2I", side, side)
    return patched(data, b"IHDR", 17, ">I", zlib.crc32(data[12:29]))


def tiff_claiming(sound, side):
    for tag in (b"\0\1", b"\1\1"):
        landmark = next(one for kind in (3, 4) if (one := tag + struct.pack("<HI", kind, 1)) in sound)
        sound = patched(sound, landmark, 8, "<H", side)
    return sound


def tiff_of_greedy_tags():
    tags = b"".join(struct.pack("<2H2I", tag, 7, MIB, 0) for tag in range(50_000, 55_000))
    return (b"II*\0\x08\0\0\0" + struct.pack("<H", 5000) + tags).ljust(MIB, b"\0")


def webp_claiming(side):
    stream = io.BytesIO()
    Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(stream, "WEBP", lossless=True)
    return patched(stream.getvalue(), b"VP8L", 9, "<I", (side - 1) << 14 | side - 1)


def photo_bombs():
    sound, bombs = photo_files(), {}
    for reason, side in ("160 megapixels", 60_000), ("damaged", 12_000):
        bombs |= {
            f"{reason}, PNG": png_claiming(sound["PNG"], side),
            f"{reason}, JPEG": patched(sound["JPEG"], b"\xff\xc0", 5, ">2H", side, side),
            f"{reason}, progressive": patched(sound["JPEG progressive"], b"\xff\xc2", 5, ">2H", side, side),
            f"{reason}, TIFF": tiff_claiming(sound["TIFF"], side),
            f"{reason}, LZW": tiff_claiming(sound["TIFF LZW"], side),
            f"{reason}, BMP": patched(sound["BMP"], b"BM", 18, "<2i", side, side),
            f"{reason}, PPM": sound["PPM"].replace(b"40 30", b"%d %d" % (side, side)),
            f"{reason}, GIF": patched(sound["GIF"], b",\0\0\0\0(\0", 5, "<2H", side, side),
        }
    return bombs | {
        "megapixels, WebP": webp_claiming(9000),
        "megapixels, AVIF": patched(sound["AVIF"], b"ispe", 8, ">2I", 9000, 9000),
        "megapixels, JPEG 2000": patched(sound["JPEG2000"], b"ihdr", 4, ">2I", 9000, 9000),
        "damaged, JPEG 2000": patched(sound["JPEG2000"], b"\xff\x51", 6, ">2I", 60_000, 60_000),
        "a side, one column": patched(sound["BMP"], b"BM", 18, "<2i", 1, 150_000_000),
        "damaged, tags": tiff_of_greedy_tags(),
    }


def zip_of_packed(members, method=zipfile.ZIP_DEFLATED):
    """Each member is its packed bytes and the size that it claims."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, (packed, size) in members.items():
            archive.writestr(name, packed)
            archive.filelist[-1].compress_type, archive.filelist[-1].file_size = method, size
    return stream.getvalue()


def zip_bombs(sound):
    """Each member starts as the `sound` file does, so that it is taken for an image."""
    huge, large = ((deflated(sound, size), len(sound) + size * MIB) for size in (1900, 300))
    # One block of bzip2 that holds 32 MiB of zeros, which is the same number of bits however often it comes.
    packed = "".join(f"{byte:08b}" for byte in bz2.compress(bytes(32 * MIB)))
    block = packed[32 : packed.rindex(f"{0x177245385090:048b}")]
    blocks = np.packbits([bit == "1" for bit in packed[:32] + block * 100]).tobytes()
    return {
        "100 times its size, one.zip": zip_of_packed({"huge": huge}),
        "100 times its size, many.zip": zip_of_packed(dict.fromkeys(map(str, range(20)), large)),
        "cannot be unpacked, bzip2.zip": zip_of_packed({"liar": (blocks, 1000)}, zipfile.ZIP_BZIP2),
        "a zip inside a zip": zipped({"inner.zip": zipped({"inner.zip": zipped({"image": sound})})}),
    }
