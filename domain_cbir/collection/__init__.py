"""The public API. It only wires the rooms below; each module here holds the methods of one job."""

from typing import Self

from domain_cbir.collection.base import Features, File, absolute, domain_at
from domain_cbir.collection.finding import Finding
from domain_cbir.collection.lab import Lab
from domain_cbir.collection.learning import Learning
from domain_cbir.collection.pacs import FillingFromPacs
from domain_cbir.collection.upkeep import Upkeep
from domain_cbir.domains import DOMAINS, domain_named
from domain_cbir.errors import CbirError
from domain_cbir.store import database


class Collection(FillingFromPacs, Finding, Learning, Lab, Upkeep):
    """One SQLite file of one domain's items. Each call opens it anew, so there is nothing to close."""

    @classmethod
    def create(
        cls, path: File, domain: str, *, features: Features = "default", block_size: int | None = None
    ) -> Self:
        """Make an empty collection of `medical`, `cotton` or `photo` items where no file is yet."""
        collection = cls(absolute(path), domain_named(domain))
        profile = collection._parse(features, block_size)
        if not database.is_vacant(collection.path):
            raise CbirError(f"{collection.path} exists already. Open it, or choose another name.")
        collection._create(profile)
        return collection

    @classmethod
    def open(cls, path: File, domain: str | None = None) -> Self:
        """Open a collection. With a `domain`, it must be of that one."""
        return cls(absolute(path), domain_at(absolute(path), domain))

    @classmethod
    def at(cls, path: File, domain: str | None = None) -> Self:
        """Open a collection or, if there is none, let the first `index` that finds input create it."""
        if not database.is_vacant(absolute(path)):
            return cls.open(path, domain)
        if domain is None:
            raise CbirError(
                f"There is no collection at {path}. To make one, add --domain {'|'.join(DOMAINS)}."
            )
        return cls(absolute(path), domain_named(domain))
