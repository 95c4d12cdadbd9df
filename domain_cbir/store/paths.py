"""File names in columns. SQLite's text is Unicode, but a name on disk is any bytes."""

import os

from domain_cbir.rigs import Calibration
from domain_cbir.sources import Source


def stored_name(name: str) -> str | bytes:
    return name if name.encode(errors="replace").decode() == name else os.fsencode(name)


def source_of(
    file: str | bytes, member: str | None, stamp: str = "", calibration: Calibration | None = None
) -> Source:
    return Source(os.fsdecode(file), member, stamp, calibration)
