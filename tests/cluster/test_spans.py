import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from domain_cbir import CbirError
from domain_cbir.ranking import ranker
from domain_cbir.spanning import shares
from domain_cbir.workers import cluster_at
from domain_cbir.workers.keepers import Keepers, Lacking, preferences
from tests.builders import write_scan
from tests.cluster.servers import until
from tests.spanning.hospital import anonymous, shared_hospital


@pytest.fixture
def hospital(tmp_path_factory):
    return shared_hospital(tmp_path_factory.getbasetemp())


@pytest.fixture
def copy(hospital, tmp_path):
    return hospital.copied(tmp_path)


def kept(scheduler, paths):
    """For each worker, its lasting process and the identity of each scan that this keeps of these files."""

    def look():
        return os.getpid(), {
            path.stem: id(one.scan) for (path, _), one in shares._kept.items() if path in paths
        }

    with cluster_at(scheduler) as cluster:
        return {one: cluster.answer_from(one, cluster.send_to(one, look)) for one in cluster.workers()}


def test_two_workers_keep_their_shares_and_find_what_one_collection_does(
    scheduler, servers, observer, copy, cli, tmp_path, monkeypatch
):
    query, (north, south, east) = copy.folder / "new", copy.paths
    with copy.span(scheduler=scheduler) as span:
        results = span.search(query, 99)
        assert anonymous(results) == anonymous(copy.whole.search(query, 99))
        first = kept(scheduler, copy.paths)
        assert sorted(len(scans) for _, scans in first.values()) == [1, 2]

        options = "--also", south, "--also", east, "--scheduler", scheduler, "-k", 99, "--json"
        hits = cli("query", north, query, *options).json[0]["hits"]
        assert [(hit["id"], hit["distance"]) for hit in hits] == [
            (str(hit.id), hit.distance) for hit in results[0].hits
        ]
        assert kept(scheduler, copy.paths) == first

        write_scan(tmp_path / "arrival", "P99", "ct_head")
        for collection in copy.parts[2], copy.whole:
            collection.index(tmp_path / "arrival", workers=1)
            collection.forget("P20")
        assert anonymous(span.search(query, 99)) == anonymous(copy.whole.search(query, 99))
        for name, value in {"LONGEST_EXACT": 1, "EXHAUSTIVE_PAIRS": 0, "ROUNDS": ((1, 1, 5, 0),)}.items():
            monkeypatch.setattr(ranker, name, value)
        assert anonymous(span.search(query)) == anonymous(copy.whole.search(query))
    records = observer.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler.transition_log))
    assert "domain_cbir_errand" in records
    assert "south" not in records + servers.log + repr(observer.get_events())


def test_a_worker_that_is_lost_during_a_search_changes_no_hit(scheduler, observer, hospital):
    query = hospital.folder / "new"
    expected = anonymous(hospital.whole.search(query, 99))
    worker = next(one for one, facts in observer.scheduler_info()["workers"].items() if facts["nanny"])
    pid = observer.run(os.getpid, workers=[worker])[worker]
    with hospital.span(scheduler=scheduler) as span, ThreadPoolExecutor(1) as thread:
        assert anonymous(span.search(query, 99)) == expected
        os.kill(pid, signal.SIGSTOP)  # so that it keeps whatever it is given
        try:
            search = thread.submit(span.search, query, 99)
            until(lambda: observer.processing()[worker])
        finally:
            os.kill(pid, signal.SIGKILL)
        assert anonymous(search.result()) == expected
        assert worker not in observer.nthreads()


def test_a_frozen_worker_is_passed_over_and_none_left_is_an_error(scheduler, observer, monkeypatch):
    frozen, sound = sorted(
        pids := observer.run(os.getpid), key=lambda one: preferences(["a"], list(pids))["a"].index(one)
    )
    keepers = Keepers(scheduler, ["a"])
    assert keepers.answers({"a": os.getppid}) == [pids[frozen]]
    monkeypatch.setattr("domain_cbir.workers.cluster.SILENT_SECONDS", 3)
    os.kill(pids[frozen], signal.SIGSTOP)
    try:
        assert keepers.answers({"a": os.getppid}) == [pids[sound]]
        os.kill(pids[sound], signal.SIGSTOP)
        monkeypatch.setattr("domain_cbir.workers.cluster.SILENT_SECONDS", 0.5)
        monkeypatch.setattr("domain_cbir.workers.cluster.PATIENCE_SECONDS", 2)
        with pytest.raises(CbirError, match="has no workers"):
            keepers.answers({"a": os.getppid})
    finally:
        for pid in pids.values():
            os.kill(pid, signal.SIGCONT)
        keepers.close()


def test_what_a_worker_lacks_goes_to_another_or_is_an_error(scheduler, observer):
    pids = observer.run(os.getpid)
    last = pids[preferences(["a"], list(pids))["a"][1]]

    def only_there():
        if os.getppid() != last:
            raise Lacking("It is not here.")
        return "found"

    keepers = Keepers(scheduler, ["a"])
    assert keepers.answers({"a": only_there}) == ["found"]
    last = None
    with pytest.raises(CbirError, match=r"No worker of .* can use a. The one at .* says: It is not here"):
        keepers.answers({"a": only_there})
    keepers.close()


def test_a_search_starts_again_if_a_collection_changes_under_it(scheduler, copy, tmp_path, monkeypatch):
    errand, query = shares.Share.errand, copy.folder / "new"
    arrivals = [write_scan(tmp_path / f"Q{number}", f"Q{number}", count=1) for number in range(4)]

    def while_indexing(share, *arguments):
        if share.path == copy.paths[1] and arrivals:
            copy.parts[1].index(arrivals.pop(), workers=1)
        return errand(share, *arguments)

    monkeypatch.setattr(shares.Share, "errand", while_indexing)
    with copy.span(scheduler=scheduler) as span:
        with pytest.raises(CbirError, match=r"south.db. The one at .* another state of the collection"):
            span.search(query, 99)
        assert sum("/Q" in hit.paths[0] for hit in span.search(query, 99)[0].hits) == 4


@given(st.integers(1, 30), st.integers(1, 8))
def test_no_worker_keeps_more_than_an_even_share(things, count):
    workers = [f"tcp://node:{port}" for port in range(count)]
    chosen = preferences(names := list(map(str, range(things))), workers)
    assert max(Counter(own[0] for own in chosen.values()).values()) == -(-things // count)
    assert all(sorted(own) == workers for own in chosen.values())
    assert preferences(names, workers[::-1]) == chosen
