"""Fills templates, and writes pages."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from domain_cbir.errors import CbirError

# The first ones differ for colour-blind readers too.
COLOURS = (
    *("#0b6bcb", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#3d3d3d", "#c9bd22", "#7a62c9", "#8c6d46", "#9fd6c2", "#a8a8a8"),
)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values, colours=COLOURS)


def write_page(path: Path, page: str) -> None:
    """Only a page is ever overwritten: a slip on the command line must not cost a collection or a scan."""
    if path.is_dir():
        raise CbirError(f"{path} is a folder. Name a file for the page, such as {path / 'report.html'}.")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise CbirError(
            f"{path} exists and is not a page, so it was left alone. Choose a name ending in .html."
        )
    try:
        os.makedirs(path.parent, exist_ok=True)
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise CbirError(
            f"The page {path} cannot be written ({error.strerror}). Choose another place."
        ) from error


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("domain_cbir.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
