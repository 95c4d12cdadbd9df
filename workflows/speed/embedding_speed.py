"""`index` with `embedding` on the CPU, beside plain PyTorch. It needs Linux and the extra `deep`.

Each side has a new process and all the cores. It first does one file, which loads its libraries and its
model, and then all the files.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from workflows.measuring.memory import with_peak_megabytes
from workflows.measuring.timing import seconds_of

_PEER = "PyTorch and transformers, in float32"


def embedding_rows(data: Path) -> Iterator[tuple[str, ...]]:
    """On the real CT and MR slices of `ct_mr_regions`: once the model is loaded, and with its loading."""
    files = sorted((data / "ct_mr_regions").rglob("*.dcm"))
    (ours, our_peak), (theirs, their_peak) = (
        with_peak_megabytes(_start_and_run, side, files) for side in (_index, _embed_plainly)
    )
    work, peaks = f"index {len(files)} CT and MR slices with `embedding`", (our_peak, their_peak)
    rates = (f"{run / len(files) * 1e3:.0f} ms a file" for _, run in (ours, theirs))
    yield work, _PEER, *rates, f"{theirs[1] / ours[1]:.1f}x as fast", *(f"{peak:.0f}" for peak in peaks)
    totals = (f"{sum(side):.1f} s" for side in (ours, theirs))
    yield "the same, from a cold start", _PEER, *totals, f"{sum(theirs) / sum(ours):.1f}x as fast", "", ""


def _start_and_run(side: Callable[[list[Path]], None], files: list[Path]) -> tuple[float, float]:
    return seconds_of(partial(side, files[:1])), seconds_of(partial(side, files))


def _index(files: list[Path]) -> None:
    from domain_cbir import Collection

    with TemporaryDirectory() as work:
        report = Collection.at(Path(work, "new.db"), "medical").index(files, features="default,embedding")
    if report.skipped or report.decoded != len(files):
        raise RuntimeError(f"Not every file was indexed: {report}")


def _embed_plainly(files: list[Path]) -> None:
    from workflows.peers.plain_embedding import embed

    embed(files)
