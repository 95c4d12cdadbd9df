import logging
import os
import signal
import sys
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import pytest

from domain_cbir import CbirError, Collection
from domain_cbir.features import embedding
from domain_cbir.features.profile import Term
from domain_cbir.indexing import pool, run
from domain_cbir.indexing.pool import _confirmed, _read_with_receipt
from domain_cbir.indexing.reader import Reader
from domain_cbir.registry import domain_named
from domain_cbir.results import Skipped
from domain_cbir.sources import LocalFile, Walk
from domain_cbir.workers import cluster_at
from tests.builders import write_album, write_photo, write_scan
from tests.cluster.servers import until
from tests.tuning.samples import copy_of, table

NAME = "Doe^Jane"


def stored(collection):
    names = "files", "contents", "frames", "features", "vectors", "items", "placements"
    return {name: table(collection, f"SELECT * FROM {name}") for name in names}


def twins(folder, domain):
    """Two empty collections with one key, so that their groups hash alike."""
    first = Collection.create(folder / "local.db", domain)
    return first, copy_of(first, folder / "spread.db")


def test_the_collection_equals_the_local_one(scheduler, servers, tmp_path, cli):
    scans = tmp_path / "scans"
    first, *_ = write_scan(scans / NAME, NAME, PatientName=NAME)
    (scans / NAME / "cut.dcm").write_bytes(first.read_bytes()[:-900])
    (scans / NAME / "copy.dcm").write_bytes(first.read_bytes())
    with zipfile.ZipFile(scans / "cd.zip", "w") as archive:
        for path in write_scan(tmp_path / "cd", "B", "ct_head", count=12):
            archive.write(path, path.name)
    local, spread = twins(tmp_path, "medical")
    for options in [], ["--features", "default,glcm"]:  # the second extracts a feature for what is indexed
        here = cli("index", local.path, scans, "--json", *options).json
        assert cli("index", spread.path, scans, "--json", "--scheduler", scheduler, *options).json == here
        assert (len(here["skipped"]), here["decoded"] > 15) == (2, True)
        assert stored(spread) == stored(local)
    assert NAME not in servers.log


def test_the_writer_opens_no_file_that_the_workers_find_as_it_was_stamped(scheduler, tmp_path, monkeypatch):
    write_scan(tmp_path / "first", "A")
    write_scan(tmp_path / "later", "B")
    collection = Collection.create(tmp_path / "scans.db", "medical")
    collection.index(tmp_path / "first", scheduler=scheduler)
    monkeypatch.setattr(run, "_HEADS_IN_A_BATCH", 2)
    monkeypatch.setattr(run, "_HASHED_IN_A_BATCH", 1)
    monkeypatch.setattr(LocalFile, "_stored_pieces", None)  # in this process alone
    assert collection.index(tmp_path / "later", scheduler=scheduler).decoded == 4


def test_a_worker_killed_half_way_changes_nothing(scheduler, observer, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_GROWTH", 1)  # so that files are left to hand out, however quick
    write_album(tmp_path / "album", each=40)
    local, spread = twins(tmp_path, "photo")
    workers = observer.run(lambda dask_worker: (dask_worker.name, os.getpid()))
    (victim,) = (address for address, (name, _) in workers.items() if name == "replaceable")
    pid, killings = workers[victim][1], []

    def kill_with_tasks_in_hand():
        try:
            until(lambda: observer.processing()[victim])
        finally:
            os.kill(pid, signal.SIGKILL)

    def progress(stage, done, total):
        if (stage, done) == ("Reading files", 10):
            os.kill(pid, signal.SIGSTOP)  # so that it keeps whatever it is given
            killings.append(thread.submit(kill_with_tasks_in_hand))

    with ThreadPoolExecutor(1) as thread:
        report = spread.index(tmp_path / "album", scheduler=scheduler, progress=progress)
    assert [killing.exception() for killing in killings] == [None]
    assert (report, stored(spread)) == (local.index(tmp_path / "album"), stored(local))


def test_pictures_for_a_model_come_back_to_the_writer(scheduler, tmp_path, monkeypatch):
    class Brightness:
        batch = 2

        def __call__(self, pictures):
            return [picture.mean(axis=(0, 1)) for picture in pictures]

    monkeypatch.setattr(embedding, "load", lambda **_: Brightness())  # in this process alone
    reader = Reader(domain_named("photo"), b"", (Term("embedding", (), "euclidean"),))
    sources = [LocalFile(str(path)) for path in write_album(tmp_path, each=1)]
    with cluster_at(scheduler) as cluster:
        frames = [content.frames[0] for _, content in pool.read_all(reader, sources, cluster)]
    assert [vector.argmax() for frame in frames for vector in frame.vectors.values()] == [0, 1, 2]


def test_a_crashing_decoder_costs_its_file_and_no_worker(scheduler, observer):
    class Fragile:
        def read(self, source):
            return os.abort() if source.file == "50" else f"read {source.file}"

    before = observer.nthreads()
    with cluster_at(scheduler) as cluster:
        outcomes = dict(pool.read_all(Fragile(), [LocalFile(str(number)) for number in range(60)], cluster))
    assert list(outcomes.values()) == [
        Skipped(str(n), pool.CRASHED, "undecoded") if n == 50 else f"read {n}" for n in range(60)
    ]
    assert observer.nthreads() == before


def test_nothing_that_a_task_says_or_raises_reaches_the_cluster(scheduler, servers, observer):
    def blurt(name):
        print(name, flush=True)
        os.write(2, name.encode())
        logging.error(name)
        warnings.warn(name, stacklevel=1)
        raise ValueError(name)

    with cluster_at(scheduler) as cluster, pytest.raises(ValueError, match="Jane"):
        list(cluster.map(blurt, [NAME]))
    records = observer.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler.transition_log))
    assert "domain_cbir_task" in records
    assert "Jane" not in records + servers.log + repr(observer.get_events())


def test_files_are_batched_and_few_are_held_at_any_time(scheduler, observer):
    class Quick:
        def read(self, source):
            return "read"

    def held():
        return observer.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    numbers = count()
    with cluster_at(scheduler) as cluster:
        outcomes = pool.read_all(Quick(), (LocalFile(str(number)) for number in numbers), cluster)
        assert [source.file for source, _ in islice(outcomes, 3000)] == list(map(str, range(3000)))
        in_flight = 4 * cluster.slots
        assert 2 * in_flight < next(numbers) - 3000 <= 64 * in_flight
        until(lambda: held() <= in_flight + 2)  # the batch in hand, and the job
    until(lambda: held() == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, for a path that differs by process")
@pytest.mark.parametrize("fault", ["cannot read", "finds other bytes"])
def test_a_worker_with_another_view_stops_the_run_and_blames_no_file(
    scheduler, servers, tmp_path, monkeypatch, fault
):
    monkeypatch.chdir(tmp_path)
    name = f"{NAME} {fault}.png"
    write_photo(tmp_path / name, 0)
    if fault == "finds other bytes":
        status = (tmp_path / name).stat()
        time.sleep(0.02)  # a tick of the drive's clock
        (servers.folder / name).write_bytes((tmp_path / name).read_bytes()[:200].ljust(status.st_size))
        os.utime(servers.folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("link.png").symlink_to(f"/proc/self/cwd/{name}")
    collection = Collection.create("photos.db", "photo")
    with pytest.raises(CbirError, match=rf"A worker on .* {fault} .*link\.png\. Mount the same files"):
        collection.index("link.png", scheduler=scheduler)
    assert not any(stored(collection).values())
    assert "link.png" not in servers.log


@pytest.mark.parametrize("change", [lambda path: write_photo(path, 1, noise=0), Path.unlink])
def test_a_file_that_changes_meanwhile_is_not_put_down_to_the_worker(tmp_path, change):
    path = write_photo(tmp_path / "a.png", 0)
    (source,) = Walk([str(path)])
    read = Reader(domain_named("photo"), b"", ()).read
    report = _read_with_receipt(read, None, replace(source, stamp="of a copy"))
    assert _confirmed(source, report).frames
    change(path)
    assert _confirmed(source, report) == _confirmed(source, replace(report, digest="0"))
    assert _confirmed(source, report).reason.startswith("changed or became unreadable")
