"""What a user has said is CT or MR, for the files that do not say so themselves."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from domain_cbir.errors import CbirError
from domain_cbir.sources import is_under_any
from domain_cbir.store.connection import connected

MODALITIES = "CT", "MR"


@dataclass
class StatedModalities:
    """Holds what was said of paths in this process. What was said at `index` is in the `collections`."""

    collections: list[Path] = field(default_factory=list)
    _by_root: dict[str, str] = field(default_factory=dict)

    def state(self, roots: list[str], modality: str) -> str:
        """Note what lies under these paths, and return the modality as it is spelled in `meta`."""
        if (spelled := modality.strip().upper().removesuffix("I")) not in MODALITIES:
            raise CbirError(f"{modality[:40]!r} is not a modality. Choose CT or MR.")
        self._by_root = {root: said for root, said in self._by_root.items() if root not in roots}
        self._by_root |= dict.fromkeys(roots, spelled)
        return spelled

    def of_path(self, path: str) -> str | None:
        """Return what was last said of a path."""
        said = (modality for root, modality in reversed(self._by_root.items()) if is_under_any(path, {root}))
        return next(said, None)

    def as_indexed(self, digest: str) -> str | None:
        """Return the modality with which these bytes are stored, so that they are always read alike."""
        sql = "SELECT json_extract(meta, '$.modality') FROM contents WHERE digest = ?"
        for path in self.collections:
            if path.is_file() and path.stat().st_size:
                # Not `database.opened`: this runs in workers, and within other connections' transactions.
                with connected(path) as db:
                    if row := db.execute(sql, [digest]).fetchone():
                        return cast(str | None, row[0])
        return None
