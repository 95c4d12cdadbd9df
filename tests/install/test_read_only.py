"""With nowhere to keep a cache. Files stand where the folders would go, since modes do not bind root."""

import os
import resource
import subprocess
import sys
from functools import partial

import pytest

PROGRAM = """
from domain_cbir.compiled import kernel

@kernel()
def doubled(number):
    return 2 * number

print(doubled(21), sum(doubled.stats.cache_hits.values()))
"""
ARRAYS = """
import sys
import numpy as np
from domain_cbir.compiled import kernel

@kernel()
def roots(count):
    found = np.empty(count)
    for at in range(count):
        found[at] = np.sqrt(at)
    return found

print(roots(10)[9], "numba.np.linalg" in sys.modules)
"""
CHART = """
from domain_cbir.report.charts import line_chart

print(line_chart({"line": ([0, 1], [0, 1])}, "across", "up")[:4])
"""


@pytest.fixture
def run(tmp_path):
    """Runs a program from a folder that takes no `__pycache__`, and gives the words that it prints."""
    (tmp_path / "__pycache__").touch()
    kept = {name: os.environ[name] for name in os.environ if not name.startswith(("XDG_", "NUMBA_", "MPL"))}

    def run(program, **options):
        if not (file := tmp_path / "program.py").exists():
            file.write_text(program)
        environment = kept | {"HOME": str(tmp_path / "home")}
        return subprocess.check_output(
            [sys.executable, "-B", file], env=environment, text=True, **options
        ).split()

    return run


def test_kernels_are_kept_in_the_home_folder(run):
    assert [run(PROGRAM), run(PROGRAM)] == [["42", "0"], ["42", "1"]]


def test_a_kept_kernel_runs_without_the_compiler(run):
    assert [run(ARRAYS), run(ARRAYS)] == [["3.0", "True"], ["3.0", "False"]]


def test_kernels_and_charts_need_no_home_folder(run, tmp_path):
    (tmp_path / "home").touch()
    assert run(PROGRAM + CHART) == ["42", "0", "<svg"]


def test_kernels_need_no_room_in_the_home_folder(run):
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))
    assert run(PROGRAM, preexec_fn=no_room) == ["42", "0"]
