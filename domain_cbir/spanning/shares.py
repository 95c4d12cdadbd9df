"""A share is one collection's part of the work of a search. It is ranked here, or by a Dask worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.layers import Anchors, LayeredProfile, LayeredRanker, features_of
from domain_cbir.ranking.measure import Measure
from domain_cbir.ranking.ranker import Ranker
from domain_cbir.registry import domain_named
from domain_cbir.search.corpus import Corpus
from domain_cbir.store import database
from domain_cbir.store.scan_cache import Scan
from domain_cbir.workers.keepers import Lacking

Question = Callable[[Ranker], Any]  # it pickles

_kept: dict[tuple[Path, str], "Share"] = {}  # in a worker's process, by the collection and the corpus


class Outdated(Lacking):
    """A worker sees another state of a collection than the search does."""


class Share:
    """A corpus's scan, which ranks by the `measures` of all the collections in place of its own."""

    def __init__(self, corpus: Corpus, scan: Scan, measures: Sequence[Measure]) -> None:
        self.path, self.kind, self.scan, self.measures = corpus.store.path, type(corpus), scan, list(measures)
        self._rankers: dict[Profile, Ranker] = {}

    def ranker(self, profile: Profile) -> Ranker:
        """Return the ranker by the scan's own profile, or by its features with other weights."""
        if profile not in self._rankers:
            own, plain = self.scan.ranker, self.scan.ranker.plain
            ranker = Ranker(
                features_of(profile),
                plain.vectors,
                plain.starts,
                self.measures,
                plain.derived,
                plain.remembered,
            )
            if isinstance(profile, LayeredProfile):
                mapped = own.vectors[profile.layer.name]
                ranker = LayeredRanker(profile, ranker, Anchors.of(ranker), lambda name, build: mapped)
            self._rankers[profile] = ranker
        return self._rankers[profile]

    def errand(self, profile: Profile, question: Question) -> "Errand":
        """Return the task by which a worker puts a question to its own copy of `ranker(profile)`."""
        scanned = self.scan.ranker.profile
        return Errand(self.path, self.kind, self.scan.revision, scanned, self.measures, profile, question)


@dataclass(frozen=True, eq=False)
class Errand:
    """A question for a share, with all that another process needs to open it. That keeps it mapped."""

    path: Path
    kind: type[Corpus]
    revision: str
    scanned: Profile
    measures: Sequence[Measure]
    profile: Profile
    question: Question

    def __call__(self) -> Any:
        try:
            with database.opened(self.path) as store, store.reading():
                corpus = self.kind(store, domain_named(store.settings["domain"]))
                if corpus.settings.get("revision") != self.revision:
                    raise Outdated("It has another state of the collection than this machine has.")
                return self.question(self._share(corpus).ranker(self.profile))
        except Lacking:
            raise
        except CbirError as error:  # another worker may well have the file
            _kept.pop((self.path, self.kind.name), None)
            raise Lacking(str(error)) from error

    def _share(self, corpus: Corpus) -> Share:
        share = _kept.get(place := (self.path, corpus.name))
        scan = corpus.scan(self.scanned, share.scan if share else None)
        if not (share and share.scan is scan and _values(share.measures) == _values(self.measures)):
            share = _kept[place] = Share(corpus, scan, self.measures)
        return share


def _values(measures: Sequence[Measure]) -> list[bytes]:
    return [array.tobytes() for one in measures for array in (one.weights, one.low, one.span)]
