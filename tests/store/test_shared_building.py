"""Threads that need the same array from the cache wait for one of them to build it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from domain_cbir import Collection
from domain_cbir.store import database
from domain_cbir.store.scan_cache import ScanCache


def test_an_array_is_built_once_for_all_who_ask_meanwhile(tmp_path):
    path, builders = Collection.create(tmp_path / "a.db", "photo").path, []
    all_ask, second_builder = threading.Barrier(4), threading.Event()

    def build():
        builders.append(threading.get_ident())
        if builders[1:]:
            second_builder.set()
        second_builder.wait(0.3)  # the others' chance to begin
        return np.arange(3)

    def ask(_):
        with database.opened(path) as store, store.reading():
            all_ask.wait(60)
            return ScanCache(store).remember("counted", build).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(4))) == [[0, 1, 2]] * 4
    assert len(builders) == 1
