"""Files to items to frames. A new domain is one `Domain` subclass and one line here."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from domain_cbir.errors import CbirError

if TYPE_CHECKING:
    from domain_cbir.domains.base import Domain

# By name, so that a cotton lab never waits for the DICOM libraries to load.
DOMAINS = {
    "medical": ("domain_cbir.domains.medical", "Medical"),
    "cotton": ("domain_cbir.domains.cotton", "Cotton"),
    "photo": ("domain_cbir.domains.photo", "Photo"),
}


@cache
def domain_named(name: str) -> "Domain":
    if name not in DOMAINS:
        raise CbirError(f"There is no domain {name!r}. Choose one of: {', '.join(DOMAINS)}.")
    module, attribute = DOMAINS[name]
    return getattr(import_module(module), attribute)()
