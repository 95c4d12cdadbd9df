"""A Dask cluster on this machine alone, started as a user would start it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
_SECONDS_TO_START = 120


@contextmanager
def cluster_on_loopback(folder: Path, workers: int) -> Iterator[str]:
    """Yield the scheduler's address once all its workers, which divide the cores, have joined it."""
    threads = max((os.cpu_count() or 1) // workers, 1)
    with TemporaryDirectory(dir=folder) as own, ExitStack() as running:
        file, log = Path(own, "scheduler.json"), Path(own, "log")

        def start(*words: str) -> None:
            line = [sys.executable, "-m", "dask", *words, *_LOOPBACK, "--scheduler-file", str(file)]
            with log.open("a") as output:
                process = subprocess.Popen(line, stderr=output, start_new_session=True)
            running.callback(process.wait)
            running.callback(os.killpg, process.pid, signal.SIGKILL)

        start("scheduler", "--port", "0")
        for _ in range(workers):
            start("worker", "--nthreads", str(threads), "--no-nanny", "--local-directory", own)
        deadline = time.monotonic() + _SECONDS_TO_START
        while log.read_text().count("Registered to:") < workers:
            if time.monotonic() > deadline:
                raise OSError(f"The Dask cluster did not start. Its log says:\n{log.read_text()}")
            time.sleep(0.2)
        yield json.loads(file.read_text())["address"]
