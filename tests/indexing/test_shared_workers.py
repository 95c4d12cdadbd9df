"""How files are handed to workers, which the threads of one process share, as the workbench's do."""

import os

from domain_cbir.indexing import pool
from domain_cbir.sources import LocalFile
from domain_cbir.workers.base import ThisProcess


def test_a_file_is_not_blamed_for_crashes_that_were_not_its_own(tmp_path):
    class Unlucky:
        """Its worker dies in its batch and again in its turn alone, as when another thread's files crash."""

        def read(self, source):
            tries = len(os.listdir(source.file))
            (tmp_path / str(tries)).touch()
            return os._exit(1) if tries < 2 else "read"

    assert [outcome for _, outcome in pool.read_all(Unlucky(), [LocalFile(str(tmp_path))], 1)] == ["read"]


def test_batches_grow_and_then_shrink_and_hold_few_large_files():
    class Counting(ThisProcess):
        def given(self, job):
            submit = super().given(job)
            return lambda batch: sizes.append(len(batch)) or submit(batch)

    class Quick:
        models = ()

        def read(self, source):
            return source.file

    for size, largest, last in (1000, 256, 64), (100 << 20, 3, 3):
        sizes, files = [], [LocalFile(str(number), None, f"{size}:0:0") for number in range(2000)]
        outcomes = pool.read_prepared(Quick(), None, files, len(files), Counting())
        assert [outcome for _, outcome in outcomes] == [file.file for file in files]
        assert (sizes[0], max(sizes), sizes[-1] <= last) == (1, largest, True)
