import gc
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from domain_cbir.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection of garbage walks all the libraries that the tests imported


@pytest.fixture(scope="session")
def real_data():
    """The folder of the real data sets. Without it a user's run skips, and CI fails."""
    folder = os.environ.get("DOMAIN_CBIR_DATA")
    if not folder or not Path(folder).is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs the real data sets: set DOMAIN_CBIR_DATA (see datasets/README.md)")
    return Path(folder).resolve()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `domain-cbir` with these arguments, in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["domain-cbir", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
