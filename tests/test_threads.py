import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from domain_cbir import Collection, threads
from domain_cbir.threads import one_blas_thread, shared_out

MUCH = 1 << 30


@pytest.fixture(autouse=True, scope="module")
def several_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_thread_count", lambda: 2)
        yield


def numpy_threads():
    return {one["num_threads"] for one in threadpool_info() if "numpy" in one["filepath"]}


@given(count=st.integers(0, 50), steps=st.sampled_from([1, 1 << 17, MUCH]))
def test_the_pieces_cover_the_range_once_and_in_order(count, steps):
    pieces = shared_out(lambda piece: list(range(count))[piece], count, steps)
    assert [number for piece in pieces for number in piece] == list(range(count))


def test_small_work_stays_on_the_calling_thread():
    assert shared_out(lambda _: threading.get_ident(), 100, 100) == [threading.get_ident()]


def test_large_work_runs_on_two_threads_at_once():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(shared_out(lambda _: meeting.wait(), 2, MUCH)) == [0, 1]


def test_an_error_on_another_thread_reaches_the_caller():
    meeting, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def work(_):
        meeting.wait()
        return 1 / (threading.get_ident() == caller)

    with pytest.raises(ZeroDivisionError):
        shared_out(work, 2, MUCH)


def test_many_callers_can_share_out_work_that_shares_out_more():
    def total(count):
        inner = shared_out(
            lambda outer: shared_out(lambda piece: len(range(count)[outer]) * len(range(9)[piece]), 9, MUCH),
            count,
            MUCH,
        )
        return np.sum(inner)

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(total, range(10, 40))) == [9 * count for count in range(10, 40)]


def test_blas_has_one_thread_until_the_last_holder_leaves():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert numpy_threads() == {1}
        assert numpy_threads() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
def test_a_fork_does_not_wait_for_a_thread_that_it_lacks():
    with one_blas_thread._lock:
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            with one_blas_thread():
                os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def test_a_collection_works_with_one_blas_thread_and_gives_the_others_back(tmp_path):
    seen = set()
    with threadpool_limits(2, "blas"):
        Collection.create(tmp_path / "photos.db", "photo").check(
            progress=lambda *_: seen.update(numpy_threads())
        )
        assert (seen, numpy_threads()) == ({1}, {2})
