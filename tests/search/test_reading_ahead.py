"""The fork that decodes a command's query. It must never change an answer, whatever becomes of it."""

import json
import os
import select
import signal
import subprocess
import sys

import pytest

from domain_cbir import Collection, as_json
from tests.builders import write_album, write_scan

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


# The helper stalls with the collection open, and the command is then sent a signal.
STOPPED = """
import os, signal, sys, time
from domain_cbir.cli import main, terminal

def stall_later():
    from domain_cbir.store.profiles import Profiles
    Profiles.active = lambda _: (os.write(stalls, b"."), time.sleep(90))

number, moment = int(sys.argv.pop(1)), sys.argv.pop(1)
has_stalled, stalls = os.pipe()
os.register_at_fork(after_in_child=stall_later)
terminal.progress_bar = lambda: (os.read(has_stalled, 1), signal.raise_signal(number))
if moment == "forking":
    terminal.progress_bar = lambda: sys.exit("It went on.")
    os.register_at_fork(after_in_parent=lambda: signal.raise_signal(number))
main()
"""


@pytest.mark.parametrize(
    ("number", "moment", "status"),
    [(signal.SIGINT, "forking", 130), (signal.SIGINT, "reading", 130), (signal.SIGTERM, "reading", -15)],
)
def test_a_command_that_is_stopped_leaves_no_helper(tmp_path, number, moment, status):
    photo, *_ = write_album(tmp_path / "album", each=1)
    photos = Collection.create(tmp_path / "photos.db", "photo")
    command = [sys.executable, "-c", STOPPED, str(number), moment, "query", photos.path, photo]
    has_ended, held_by_both = os.pipe()
    done = subprocess.run(command, capture_output=True, text=True, pass_fds=[held_by_both], timeout=60)
    os.close(held_by_both)
    with open(has_ended, "rb") as end:
        assert select.select([end], [], [], 60)[0]
    assert (done.returncode, done.stderr) == (status, "")
    assert number != signal.SIGINT or not os.path.exists(f"{photos.path}-wal")
