"""Lesions as a corpus, so that the core ranks, scores and tunes them as it does items."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from domain_cbir.domain import Box, Domain
from domain_cbir.domains.medical.lesions.filters import lesions_where
from domain_cbir.domains.medical.lesions.lookups import LesionLookups
from domain_cbir.domains.medical.lesions.records import LESIONS, LesionSource
from domain_cbir.domains.medical.lesions.results import LesionHit
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.results import Origin, Progress
from domain_cbir.search.corpus import Corpus, Entry, Pictures, Row, unranked
from domain_cbir.search.listing import Where
from domain_cbir.store.database import Store

if TYPE_CHECKING:
    from domain_cbir.indexing.reader import Extractor


class LesionCorpus(Corpus):
    """The lesions that have vectors. A lesion's kind is its modality, and a proposed one is provisional."""

    name, noun, subject = LESIONS, "lesion", "lesion"
    store: MedicalStore

    def __init__(self, store: Store, domain: Domain) -> None:
        super().__init__(store, domain)
        self._lesions, self._lookups = self.store.lesions, LesionLookups(store.connection)
        self.settings, self.profiles = self._lesions.settings, self._lesions.profiles
        self.vectors = self._lesions.vectors

    def is_empty(self) -> bool:
        return not self._lookups.any()

    def how_to_fill(self) -> str:
        return "Mark some with `label` and a sheet of boxes, or `index` their DICOM annotations"

    def digests(self) -> list[str]:
        return self._lookups.digests()

    def meta_keys(self) -> list[str]:
        return [*super().meta_keys(), *self._lesions.kept_keys()]

    def entries(self, ids: Collection[int]) -> dict[int, Entry]:
        lesions = list(self._lesions.get(ids))
        items = {item.id: unranked(item) for item in self.store.items.get({one.item for one in lesions})}
        entries, frames = {}, self._lookups.described_frames(ids)
        for one in lesions:
            item = items[one.item]
            meta = {key: text for key, text in item["meta"].items() if key not in item["kept"]} | one.kept
            own = item.copy()
            own.update(label=one.label, labels=one.labels, kept=one.kept, meta=item["found_meta"] | meta)
            hit = LesionHit(
                **own,
                place=one.place,
                lesion=one.id,
                proposed=one.source is LesionSource.PROPOSED,
                size_mm=one.size_mm,
            )
            entries[one.id] = Entry(hit, frames[one.id])
        return entries

    def items_of(self, ids: Iterable[int]) -> dict[int, int]:
        return self._lesions.items_of(ids)

    def in_items(self, items: Iterable[int]) -> list[int]:
        return self._lookups.in_items(items)

    def where(self, conditions: Where | None, text: str | None = None) -> set[int] | None:
        return lesions_where(self.store, self.domain, conditions, text, self.keys_elsewhere)

    def labelled(
        self, ids: Iterable[int] | None = None, most: int = -1, kind: str | None = None
    ) -> list[Row]:
        return self._lookups.labelled(ids, most, kind)

    def of_kind(self, kind: str) -> list[int]:
        return self._lookups.of_modality(kind)

    def kinds_of(self, ids: Iterable[int]) -> dict[int, str]:
        return self._lookups.modalities_of(ids)

    def pictures(self, ids: Sequence[int], rows_of: Callable[[int], np.ndarray]) -> Pictures:
        boxes = self._lesions.described(ids)
        return _Boxes(self.domain, [boxes[one][row] for one in ids for row in rows_of(len(boxes[one]))])

    def add_features(self, profile: Profile, progress: Progress) -> None:
        from domain_cbir.domains.medical.lesions.marking import add_lesion_features

        add_lesion_features(self.store, self.domain, profile, None, progress)

    def renew_features(self, progress: Progress) -> None:
        from domain_cbir.domains.medical.lesions.marking import renew_lesions
        from domain_cbir.indexing.lock import one_run_at_a_time

        if self.vectors.other_versions(self.profiles.kept_features()) or self.profiles.active().outdated:
            with one_run_at_a_time(self.store, progress):
                renew_lesions(self.store, self.domain, None, progress)


@dataclass(frozen=True)
class _Boxes:
    """The `Pictures` of lesions, whose slices are read again from where they were indexed."""

    domain: Domain
    boxes: list[tuple[Origin, Box]]

    def at(self, rows: np.ndarray) -> Self:
        return replace(self, boxes=[self.boxes[row] for row in rows])

    def extract(
        self, extractors: Sequence["Extractor"], progress: Progress
    ) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        from domain_cbir.domains.medical.lesions.descriptions import describe

        descriptions = describe(self.domain, cast(Sequence[Term], extractors), ([box] for box in self.boxes))
        for row, description in enumerate(descriptions):
            if isinstance(description, str):
                raise CbirError(
                    f"These features must be read from the images, which failed for a lesion in "
                    f"{self.boxes[row][0].path}: {description}. Restore the file, or `index` its new place."
                )
            progress("Describing lesions", row + 1, len(self.boxes))
            yield row, {key: vectors[0] for key, vectors in description.vectors.items()}
