"""The fork that decodes a command's query. It must never change an answer, whatever becomes of it."""

import json
import subprocess
import sys

import pytest

from domain_cbir import Collection, as_json
from tests.builders import write_scan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there is the query read ahead")
# The command waits until the helper has ended, and then says how many files it decoded itself.
COMMAND = """
import multiprocessing, os, signal, sys
from domain_cbir.cli import main, terminal

def progress_bar(bar=terminal.progress_bar):
    for helper in multiprocessing.active_children():
        helper.join()
    return bar()

def hook(event, arguments, command=os.getpid(), fatal=os.environ["FATAL"]):
    if event == "open" and str(arguments[0]).endswith(".dcm") and _is_decoding(sys._getframe()):
        if os.getpid() == command:
            print("decoded", file=sys.stderr)
        elif str(arguments[0]) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

def _is_decoding(frame):
    return frame and (frame.f_code.co_qualname == "Reader.draft" or _is_decoding(frame.f_back))

terminal.progress_bar = progress_bar
sys.addaudithook(hook)
main()
"""


@pytest.mark.parametrize(("fatal", "left"), [(None, 0), (1, 2)])
def test_the_command_decodes_only_what_its_helper_did_not(tmp_path, monkeypatch, fatal, left):
    for patient in "AB":
        write_scan(tmp_path / "scans" / patient, patient)
    scans = Collection.at(tmp_path / "scans.db", "medical")
    scans.index(tmp_path / "scans", workers=1)
    files = sorted(write_scan(tmp_path / "new", "C"))
    monkeypatch.setenv("FATAL", str(files[fatal]) if fatal else "")
    command = [sys.executable, "-c", COMMAND, "query", scans.path, tmp_path / "new", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.split() == ["decoded"] * left
    assert json.loads(done.stdout) == as_json(scans.search(tmp_path / "new"))
