"""Gives each of some named things, such as collections, to one Dask worker, which keeps it open."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from threading import Lock
from typing import TYPE_CHECKING, Any, cast

from domain_cbir.errors import CbirError
from domain_cbir.workers import cluster_at
from domain_cbir.workers.base import Crashed

if TYPE_CHECKING:
    from domain_cbir.workers.cluster import Cluster

_MOST_CRASHES = 3  # of one errand, which may itself be what kills each worker that gets it


class Lacking(CbirError):
    """A worker cannot run an errand, though another may. The message says why, in whole sentences."""


class Keepers:
    """Sends each errand to the worker that keeps the thing of its name. Another stands in for a lost one.

    The same `names` and workers always give the same keepers, so a later program finds them warm.
    """

    def __init__(self, scheduler: str, names: Sequence[str]) -> None:
        self._scheduler, self._names, self._connecting = scheduler, sorted(names), Lock()
        self._cluster: Cluster | None = None
        self._stand_ins: dict[str, str] = {}  # for the things that their own keepers lack

    def answers(self, errands: Mapping[str, Callable[[], Any]]) -> list[Any]:
        """Run the errands side by side, and return every answer in order, or raise."""
        cluster = self._connected()
        try:
            return self._answers(cluster, errands)
        except Lacking:
            raise
        except BaseException:
            self.close()  # so the tasks are dropped, and the next call finds a scheduler that has restarted
            raise

    def close(self) -> None:
        """Leave the scheduler. A later errand connects again."""
        with self._connecting:
            if self._cluster:
                self._cluster.close()
            self._cluster = None

    def _connected(self) -> "Cluster":
        with self._connecting:
            self._cluster = self._cluster or cast("Cluster", cluster_at(self._scheduler))
            return self._cluster

    def _answers(self, cluster: "Cluster", errands: Mapping[str, Callable[[], Any]]) -> list[Any]:
        answers: dict[str, Any] = {}
        refusals: dict[str, dict[str, Lacking]] = {name: {} for name in errands}
        crashes = Counter[str]()
        while waiting := [name for name in errands if name not in answers]:
            choices = preferences(self._names, cluster.workers())
            keepers = {name: self._keeper(name, choices[name], refusals[name]) for name in waiting}
            sent = {name: cluster.send_to(worker, errands[name]) for name, worker in keepers.items()}
            for name, worker in keepers.items():
                try:
                    answers[name] = cluster.answer_from(worker, sent[name])
                except Lacking as refusal:
                    refusals[name][worker] = refusal
                except Crashed as crash:
                    crashes[name] += 1
                    if crashes[name] == _MOST_CRASHES:
                        raise CbirError(
                            f"{_MOST_CRASHES} times, a worker was lost while it had {name}, perhaps for lack "
                            "of memory. Check the workers, or leave out --scheduler."
                        ) from crash
                else:
                    if refusals[name]:
                        self._stand_ins[name] = worker
        return [answers[name] for name in errands]

    def _keeper(self, name: str, workers: list[str], refusals: Mapping[str, Lacking]) -> str:
        if willing := [worker for worker in workers if worker not in refusals]:
            return stand_in if (stand_in := self._stand_ins.get(name, "")) in willing else willing[0]
        worker, refusal = next(iter(refusals.items()))
        raise type(refusal)(
            f"No worker of {self._scheduler} can use {name}. The one at {worker} says: {refusal} "
            "A worker needs that file, or an up-to-date copy of it, at the same path."
        )


def preferences(names: Sequence[str], workers: Sequence[str]) -> dict[str, list[str]]:
    """List the workers for each name, with its keeper first. None keeps more than an even share.

    The order comes from a hash of the pair, so few things move when a worker comes or goes.
    """
    most, kept, chosen = math.ceil(len(names) / len(workers)), Counter[str](), {}
    for name in names:
        lots = {worker: sha256(ascii((name, worker)).encode()).digest() for worker in workers}
        chosen[name] = sorted(workers, key=lambda worker: (kept[worker] >= most, lots[worker]))
        kept[chosen[name][0]] += 1
    return chosen
