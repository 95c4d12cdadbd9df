"""The bytes that pydicom is given to parse, bounded so that a small file cannot cost gigabytes."""

import io
import zlib

from domain_cbir.errors import UnusableFile
from domain_cbir.sources import MAX_EXPANSION, most_unpacked, require_within_limit

DAMAGED = "truncated or damaged DICOM; copy it again from its source"
MAX_ITEMS = 1_000_000
_ITEM_TAGS = (b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00")
_FREE_READS, _READS_AN_ITEM = 100_000, 60  # an element takes two or three
_SMALLEST_ELEMENT = 8


def stream_of(data: bytes) -> io.BytesIO:
    return io.BytesIO(data) if len(data) <= _FREE_READS * _SMALLEST_ELEMENT else _Rationed(data)


class _Rationed(io.BytesIO):
    """pydicom takes any eight bytes for an element or an item, so zeros make millions of objects."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._data, self._reads, self._most = data, 0, _FREE_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        if self._reads == _FREE_READS:
            items = sum(map(self._data.count, _ITEM_TAGS))
            if items > MAX_ITEMS:
                raise UnusableFile(
                    f"beyond the limit of {MAX_ITEMS:,} items in its sequences; export single slices"
                )
            self._most += _READS_AN_ITEM * items
        if self._reads > self._most:
            raise UnusableFile(DAMAGED)
        return super().read(size)


def reason_for(error: Exception) -> str:
    """Of a failure to parse. pydicom replaces an error that a stream raises between items with its own."""
    ours = (one for one in (error, error.__context__) if isinstance(one, UnusableFile))
    return str(next(ours, DAMAGED))


def inflated(packed: memoryview) -> bytes:
    inflater, whole, step = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO(), 1 << 14
    for at in range(0, len(packed), step):
        whole.write(inflater.decompress(packed[at : at + step]))
        require_within_limit(whole.tell())
        if whole.tell() > most_unpacked(len(packed)):
            raise UnusableFile(
                f"inflates to more than the limit of {MAX_EXPANSION} times its size; export it uncompressed"
            )
        if inflater.eof:
            return whole.getvalue()
    raise UnusableFile(DAMAGED)
