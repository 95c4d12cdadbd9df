"""What two machines must have in common to give the same numbers, and to refuse the same files."""

import hashlib
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

PACKAGES = (
    *("domain-cbir", "numba", "numpy", "opencv-python-headless", "pywavelets"),
    *("pillow", "pydicom", "pyjpegls", "python-gdcm"),
    *("pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg"),
)


@cache  # a process goes on with the code that it loaded, whatever is installed later
def installed() -> dict[str, str]:
    versions = {name: next((one.version for one in distributions(name=name)), "none") for name in PACKAGES}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Python": python, **versions, "domain-cbir source": _source_digest()}


def difference_from(wanted: dict[str, str]) -> str | None:
    """Completes "The worker ...". None if this process has what is wanted."""
    here = installed()
    unlike = [
        f"{name} {here.get(name, 'none')} in place of {version}"
        for name, version in wanted.items()
        if here.get(name) != version
    ]
    return f"has {', '.join(unlike)}" if unlike else None


def _source_digest() -> str:
    """Two checkouts may differ under one version number."""
    modules = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(one.read_text("utf-8") for one in modules).encode()).hexdigest()[:12]
