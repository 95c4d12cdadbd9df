"""Frames as JPEG for the browser. The latest stay in memory, and none goes to disk."""

import io
from collections import OrderedDict
from threading import Lock

import numpy as np
from PIL import Image

from domain_cbir import Collection, Item
from domain_cbir.results import Origin
from domain_cbir.web.refusals import Refused

MEMORY_BYTES = 128 << 20
THUMBNAIL = 256
_NEIGHBOURS = 8

Windows = dict[str, bytes]


class Pictures:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._kept: OrderedDict[tuple[Origin, int | None, int], Windows] = OrderedDict()
        self._bytes = 0
        self._lock = Lock()

    def of(self, item: Item, frame: int, side: int) -> Windows:
        """One frame in each of its windows."""
        if frame >= item.frames:
            raise Refused(404, f"There is no frame {frame}. Choose from 0 to {item.frames - 1}.")
        wanted = item.origins[frame]
        with self._lock:
            if (key := (wanted, item.calibration, side)) in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        # A file of many frames is decoded from its start, so those that a reader scrolls to next come along.
        near = (
            item.origins[max(frame - _NEIGHBOURS, 0) : frame + _NEIGHBOURS] if side > THUMBNAIL else [wanted]
        )
        made = {}
        for origin, preview in self._collection.previews(
            [one for one in near if one.path == wanted.path], side
        ):
            if isinstance(preview, str):
                raise Refused(404, f"No picture: the file {preview}.")
            made[origin] = {name: jpeg(picture) for name, picture in preview.items()}
            self._keep((origin, item.calibration, side), made[origin])
        return made[wanted]

    def _keep(self, key: tuple[Origin, int | None, int], windows: Windows) -> None:
        with self._lock:
            self._bytes += _size(windows) - _size(self._kept.get(key, {}))
            self._kept[key] = windows
            while self._bytes > MEMORY_BYTES:
                self._bytes -= _size(self._kept.popitem(last=False)[1])


def usual_window(names: list[str]) -> str:
    """They run from dark to dense, so for CT it is soft tissue."""
    return names[len(names) // 2]


def jpeg(picture: np.ndarray) -> bytes:
    """With colour at full resolution, because a classer looks at specks."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=93, subsampling=0)
    return file.getvalue()


def _size(windows: Windows) -> int:
    return sum(map(len, windows.values()))
