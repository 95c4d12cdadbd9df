"""A medical collection's store: what its lists hide, its lesions, and what it holds of a PACS."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sqlite_utils import Database

from domain_cbir.domains.medical.cases.tables import IDENTIFIERS, CaseErasure, Cases
from domain_cbir.domains.medical.lesions.records import LESIONS
from domain_cbir.domains.medical.lesions.tables import Lesions
from domain_cbir.domains.medical.pacs.address import series_path
from domain_cbir.domains.medical.privacy import HEADER_KEYS
from domain_cbir.spelling import by_value
from domain_cbir.store.database import Store
from domain_cbir.store.items import Items
from domain_cbir.store.profiles import Profiles
from domain_cbir.store.settings import Settings

if TYPE_CHECKING:
    from domain_cbir.store.scan_cache import CorpusTables


class PacsTables:
    """What a collection holds of one PACS, and what one run has seen of it.

    Its lists are temporary tables, which SQLite keeps out of memory and out of the collection.
    """

    def __init__(self, store: Store, address: str) -> None:
        self._db = db = store.connection
        self._address = address
        for table in ("seen_studies", "seen_series"):
            db.execute(f"DROP TABLE IF EXISTS temp.{table}")
            db.execute(f"CREATE TEMP TABLE {table} (name TEXT PRIMARY KEY) WITHOUT ROWID")

    def is_new_study(self, uid: str) -> bool:
        """True only the first time."""
        return self._db.execute("INSERT OR IGNORE INTO seen_studies VALUES (?)", [uid]).rowcount > 0

    def see(self, series: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO seen_series VALUES (?)", [series])

    def has_seen(self, series: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM seen_series WHERE name = ?", [series]).fetchone())

    def known_series(self) -> Iterator[str]:
        """No cursor stays open between two of them, so the caller may write."""
        sql = "SELECT min(member) FROM files WHERE file = ? AND member > ?"
        after = ""
        while member := self._db.execute(sql, [self._address, after]).fetchone()[0]:
            series = series_path(member) or member
            after = f"{series}/instances0"
            yield series

    def count_items(self, but: set[int]) -> int:
        """Those with an instance in the series seen, as their own or as a copy."""
        rows = self._db.execute(
            """
            SELECT DISTINCT item FROM seen_series CROSS JOIN files
                ON files.file = ? AND member > name || '/' AND member < name || '0'
            JOIN placements ON placements.file = files.id WHERE item IS NOT NULL AND state = 'present'
            """,
            [self._address],
        )
        return sum(item not in but for (item,) in rows)


class _Scans(Items):
    """File names and unmasked columns may name a patient, so no page's search or count gives them away."""

    SEARCHED = (
        "label",
        *(f"json_extract(found_meta, '$.{key}')" for key in ("modality", "body_part", "plane", "sequence")),
        *(f"json_extract(found_meta, '$.{whose}_description')" for whose in ("series", "study")),
    )
    IDENTIFIERS = IDENTIFIERS

    def tally(self, key: str) -> dict[str, int]:
        if not (key in HEADER_KEYS and key in self.unchecked_keys()):
            return super().tally(key)
        sql = """
            SELECT entry.value, count(*) FROM items, json_each(json_patch(found_meta, given_meta)) AS entry
            WHERE entry.key = ? GROUP BY 1
        """
        return by_value(dict(self._db.execute(sql, [key])))


class MedicalStore(Store):
    """A store that has `lesions` too."""

    def __init__(self, path: Path, db: Database) -> None:
        super().__init__(path, db)
        self.items = _Scans(db, self.calibrations)
        self.erasure, self.cases = CaseErasure(db), Cases(self.connection)
        self.lesion_notes: list[str] = []  # about those that lost slices in this connection's assemblies
        settings = Settings(db, "lesion_")
        self.lesions = Lesions(self.connection, settings, Profiles(db, LESIONS, settings))

    def corpora(self) -> list["CorpusTables"]:
        return [self, self.lesions]

    def domain_readers(self) -> dict[str, Callable[[], object]]:
        lesions = self.lesions
        return {
            "a lesion": lambda: all(lesions.get()) and all(lesions.stored([one]) for one in lesions.ids()),
            "a profile of lesions": lambda: all(map(lesions.profiles.get, lesions.profiles.names()[1:])),
        }

    def follow_frames(self, items: Collection[int]) -> None:
        from domain_cbir.domains.medical.lesions.anchors import follow_slices

        self.lesion_notes += follow_slices(self.lesions, items)


STORE = MedicalStore
