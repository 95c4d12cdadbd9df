"""The methods that list and search a collection."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from domain_cbir.collection.base import Base
from domain_cbir.labels.names import meta_key
from domain_cbir.results import Info, Item, Origin, Progress, Results, Session, no_progress
from domain_cbir.searching.filters import Where, ids_where
from domain_cbir.searching.previews import Preview, previews
from domain_cbir.sources import Paths, resolve_roots
from domain_cbir.store import database

if TYPE_CHECKING:  # Numba and the worker pool are slow to load, so each waits for the method that needs it
    from domain_cbir.ranking.ranker import Ranker


class Finding(Base):
    def items(self, *, where: Where | None = None) -> list[Item]:
        with self._reading() as store:
            return list(store.items.get(ids_where(store, self.domain, where)))

    def info(self) -> Info:
        with self._reading() as store:
            return Info(
                path=str(self.path),
                domain=self.domain.name,
                format=store.format,
                features=store.settings["features"],
                profile=store.profiles.activations()[-1],
                labels=dict(sorted(Counter(label for _, label, _ in store.items.labelled()).items())),
                meta_keys=store.items.meta_keys(),
                unfinished=store.files.is_unfinished(),
                bytes=self.path.stat().st_size,
                **store.items.counts(),
            )

    def search(
        self,
        paths: Paths,
        k: int = 10,
        *,
        profile: str | None = None,
        where: Where | None = None,
        same_group: bool = False,
        group: str | None = None,
        exact: bool = False,
        slices: tuple[int, int] | None = None,
        box: tuple[int, int, int, int] | None = None,
        relevant: Iterable[int] = (),
        irrelevant: Iterable[int] = (),
        learner: str | None = None,
        session: str | None = None,
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> Results:
        """The `k` nearest items to each item under `paths`: never itself, nor by default its group.

        `group` names the queries' patient or bale, where their files do not.
        `exact` compares a long series with every item of a large collection, and not with a shortlist.
        `slices` are the first and last to search with, from 1. `box` is x, y, width and height on one.
        `relevant` and `irrelevant` are ids to learn from. A `session` stores them, and adds its earlier ones.
        """
        from domain_cbir.searching.queries import read_queries
        from domain_cbir.searching.request import Request, verdicts_of
        from domain_cbir.searching.search import answer_all, store_round

        verdicts, may_vote = verdicts_of(relevant, irrelevant), "label" not in map(meta_key, where or {})
        request = Request(k, same_group, exact, slices, box, verdicts, learner, session, seed, may_vote)
        roots = resolve_roots(paths)
        with database.opened(self.path) as store:
            with store.reading():
                scan, ids = self._scanning(store, profile), ids_where(store, self.domain, where)
                queries, skipped = read_queries(
                    store, self.domain, scan.ranker.profile, roots, group, progress
                )
                results = answer_all(store, self.domain, scan, request, queries, ids, progress)
            store_round(store, request, queries[0], results)
        results.skipped[:0] = skipped
        return results

    def sessions(self) -> list[Session]:
        with self._reading() as store:
            return store.sessions.all()

    def undo(self, session: str) -> Session:
        """Take back a session's last round of judgements."""
        with database.opened(self.path) as store, store.writing():
            store.sessions.undo(session)
            return store.sessions.get(session)

    def delete_session(self, session: str) -> None:
        with database.opened(self.path) as store, store.writing():
            store.sessions.delete(session)

    def ranker(self, profile: str | None = None) -> tuple[list[int], "Ranker"]:
        """The arrays behind a search, and the id of each of the ranker's items."""
        with self._reading() as store:
            scan = self._scanning(store, profile)
            return scan.ids.tolist(), scan.ranker

    def previews(self, origins: Iterable[Origin], side: int = 256) -> Iterator[tuple[Origin, Preview]]:
        """Each of these frames, from items' `origins`, with its pictures or the reason why it has none."""
        return previews(self.domain, origins, side)
