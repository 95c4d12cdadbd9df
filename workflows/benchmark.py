"""Search speed beside FAISS, in one run: `python -m workflows.benchmark`.

Both sides scan every vector, so the time does not depend on the values, which are synthetic.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import faiss
import numba
import numpy as np
import typer

from domain_cbir import Measure, Profile, Ranker
from workflows.shortlist import measure_shortlist
from workflows.tables import print_table
from workflows.timing import median_seconds

K = 10
BLOCKS, BINS, FULL_BLOCK = 484, 128, 16384
CHECKED_QUERIES = 10


def main(
    photos: Annotated[int, typer.Option(min=100, help="Cotton photos.")] = 1960,
    vectors: Annotated[int, typer.Option(min=100, help="Vectors of 68 values.")] = 1_000_000,
    series: Annotated[int, typer.Option(min=1, help="Series for the shortlist's recall.")] = 12_000,
    data: Annotated[
        Path | None,
        typer.Option(envvar="DOMAIN_CBIR_DATA", exists=True, help="The shortlist needs the real sets."),
    ] = None,
) -> None:
    """Time one warm query, and check that both sides return the same items."""
    print(f"{os.cpu_count()} cores, FAISS {faiss.__version__}, Numba {numba.__version__}\n")
    headers = "query", "peer", "ours", "theirs", "as fast", "on one thread", f"same top {K}"
    print_table(headers, [cotton_row(photos), weighted_row(vectors)])
    if data:
        columns = "shortlist of", "queries", f"recall@{K}", "worst query", "as fast as exhaustive"
        print_table(columns, [measure_shortlist(data, series, 50)])


def cotton_row(photos: int) -> tuple[str, ...]:
    random = np.random.default_rng(0)
    colours = random.dirichlet(np.full(BINS, 0.2), photos + CHECKED_QUERIES)
    histograms = np.stack(
        [random.multinomial(FULL_BLOCK, one, BLOCKS).astype(np.uint16).ravel() for one in colours]
    )
    queries, stored = histograms[:CHECKED_QUERIES], histograms[CHECKED_QUERIES:]
    profile = Profile.parse("lab_blocks")
    ranker = Ranker(profile, {profile.terms[0].key: stored})
    index = faiss.IndexFlat(BLOCKS * BINS, faiss.METRIC_L1)
    index.add(stored.astype(np.float32))
    race = _race(ranker, queries, index, queries.astype(np.float32))
    return f"{photos:,} photos x {BLOCKS} blocks x {BINS} bins", "`IndexFlat`, L1", *race


def weighted_row(count: int) -> tuple[str, ...]:
    """FAISS has no weights, so it is handed vectors that are already multiplied by them."""
    random = np.random.default_rng(0)
    stored, queries = random.random((count, 68), np.float32), random.random((CHECKED_QUERIES, 68), np.float32)
    weights, unused = random.random(68, np.float32), np.ones(68, np.float32)
    profile = Profile.parse("method5")
    ranker = Ranker(
        profile, {profile.terms[0].key: stored}, measures=[Measure("euclidean", weights, unused, unused)]
    )
    index = faiss.IndexFlatL2(68)
    index.add(stored * np.sqrt(weights))
    return (
        f"{count:,} x 68, weighted",
        "`IndexFlatL2`",
        *_race(ranker, queries, index, queries * np.sqrt(weights)),
    )


def _race(
    ranker: Ranker, queries: np.ndarray, index: faiss.Index, their_queries: np.ndarray
) -> tuple[str, ...]:
    def ours(number: int = 0) -> np.ndarray:
        return ranker.nearest({ranker.profile.terms[0].key: queries[number : number + 1]}, K)[0]

    def theirs(number: int = 0) -> np.ndarray:
        return index.search(their_queries[number : number + 1], K)[1][0]

    same = sum(np.array_equal(ours(number), theirs(number)) for number in range(len(queries)))
    threaded, alone, peer = median_seconds(ours, _on_one_thread(ours), theirs)
    times = f"{threaded * 1e3:.1f} ms", f"{peer * 1e3:.1f} ms"
    return *times, f"{peer / threaded:.1f}x", f"{peer / alone:.1f}x", f"{same} of {len(queries)}"


def _on_one_thread(call: Callable[[], object]) -> Callable[[], None]:
    def alone() -> None:
        threads = numba.get_num_threads()
        numba.set_num_threads(1)
        call()
        numba.set_num_threads(threads)

    return alone


if __name__ == "__main__":
    typer.run(main)
