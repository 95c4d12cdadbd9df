"""Writes a report's file. A slip on the command line must not cost a collection, a scan or a sheet."""

from collections.abc import Callable
from pathlib import Path

from domain_cbir.errors import CbirError


def save(path: Path, data: bytes, kind: str, example: str, may_replace: Callable[[Path], bool]) -> None:
    """`example` is a good name for a file of this `kind`."""
    if path.is_dir():
        raise CbirError(f"{path} is a folder. Name a file for the {kind}, such as {path / example}.")
    if path.is_file() and path.stat().st_size and not may_replace(path):
        raise CbirError(
            f"{path} exists and is not a {kind}, so it was left alone. "
            f"Choose a new name ending in {Path(example).suffix}."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise CbirError(
            f"The {kind} {path} cannot be written ({error.strerror}). Choose another place."
        ) from error
