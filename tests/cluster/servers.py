"""A real `dask scheduler` and its `dask worker` processes, on free ports of loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Even with no dashboard, each serves its health over HTTP, by default to every network.
_LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
# They stay up beside other tests.
_RESTFUL = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Servers:
    """They run in `folder`, and all write to one log."""

    def __init__(self, folder, *options):
        self.folder, self._processes = folder, []
        self.scheduler = self._start("scheduler", "--port", "0", *options)

    def add_worker(self, *options):
        self._start("worker", "--memory-limit", "0", "--local-directory", self.folder, *options)

    @property
    def address(self):
        def written():
            with suppress(OSError, ValueError):
                return json.loads((self.folder / "scheduler.json").read_text())["address"]

        return until(written)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _start(self, command, *options):
        line = [sys.executable, "-m", "dask", command, *_LOOPBACK, "--scheduler-file", "scheduler.json"]
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                [*line, *options],
                cwd=self.folder,
                env=_RESTFUL | os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
