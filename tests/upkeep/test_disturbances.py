"""Kills, full disks, and many processes at once."""

import json
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from domain_cbir import Collection
from tests.builders import write_labels, write_photo
from tests.upkeep.disturbing import REFUSED

ROOT = Path(__file__).parents[2]
WRITER = """
import sys
from pathlib import Path
from domain_cbir import Collection

collection, folder = Collection.open(sys.argv[1]), Path(sys.argv[2])
for batch in sorted(folder.glob("batch*")):
    collection.index(batch, workers=1)
    collection.label(batch.with_name(f"labels-{batch.name}.csv"))
    collection.search(1, relevant=[2], session=f"{folder.name} {batch.name}")
"""


@pytest.mark.parametrize(
    ("job", "trials"),
    [("first_index", 36), ("later_index", 36), ("label", 24), ("tune", 24), ("activate", 24), ("forget", 15)],
)
def test_after_a_kill_or_a_full_disk_check_passes_and_finishing_gives_the_same(tmp_path, job, trials):
    finished = subprocess.run(
        [sys.executable, "-m", "tests.upkeep.disturbing", tmp_path, job, str(trials)],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    report = json.loads(finished.stdout)
    assert (report["expected"]["problems"], len(report["expected"]["hits"]) > 1) == ([], True)
    for trial in report["trials"]:
        assert (trial["problems"], trial["outcome"]) == ([], report["expected"]), trial["step"]
    endings = Counter(trial["status"] for trial in report["trials"])
    assert endings.keys() <= {-signal.SIGALRM, REFUSED, 0}, finished.stderr
    assert (endings[-signal.SIGALRM] >= trials // 3, endings[REFUSED] > 0) == (True, True), endings


def test_two_writers_and_several_readers_lose_nothing(album, tmp_path):
    labels, batches = {}, 5
    for writer in (0, 1):
        for batch in range(batches):
            folder, name = tmp_path / f"writer{writer}", f"batch{batch}"
            rows = [
                (write_photo(folder / f"{name}/{n}.png", [writer, batch, n]), f"{writer}-{batch}")
                for n in range(3)
            ]
            write_labels(folder / f"labels-{name}.csv", "path,label", rows)
            labels |= {str(path): label for path, label in rows}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, album.path, tmp_path / f"writer{writer}"])
        for writer in (0, 1)
    ]

    def read(number):
        reader, seen = Collection.open(album.path), []
        is_writing = True
        while is_writing:  # the last turn begins after the writers' end
            is_writing = any(writer.poll() is None for writer in writers)
            if number:
                seen.append(1 + len(reader.search(1, k=100)[0].hits))
            else:
                copy = Collection.open(reader.backup(tmp_path / f"backups/{len(seen)}.db"))
                assert reader.check().problems + copy.check().problems == []
                seen.append(copy.info().items)
        return seen

    with ThreadPoolExecutor() as readers:
        counts = list(readers.map(read, range(4)))
    assert [writer.returncode for writer in writers] == [0, 0]
    for seen in counts:  # whole batches only, and never fewer than before
        assert (seen == sorted(seen), {count % 3 for count in seen}, seen[-1]) == (True, {0}, 9 + len(labels))
    assert {item.paths[0]: item.label for item in album.items()[9:]} == labels
    assert [session.relevant for session in album.sessions()] == [[2]] * 2 * batches
    assert album.check().ok
