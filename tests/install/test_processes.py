"""A user's program, with and without `multiprocessing`."""

import subprocess
import sys

import pytest

from domain_cbir import Collection
from tests.builders import write_album, write_photo

SOONER_THAN_WORKERS_TIME_OUT = 100
WORK = """
import multiprocessing, sys

def work(photos):
    added = photos.index("more", label_from_folder=True, workers=1).added
    print(added, photos.search("album/red/0.png", 1)[0].hits[0].label, flush=True)

def warm():
    from domain_cbir import Collection
    photos = Collection.open("photos.db")
    photos.search(1)
    return photos
"""
UNGUARDED = """
print("started", flush=True)
multiprocessing.set_start_method("spawn")
work(warm())
"""
GUARDED = """
if __name__ == "__main__":
    print("started", flush=True)
    multiprocessing.set_start_method("spawn")
    child = multiprocessing.Process(target=work, args=(warm(),), daemon={daemon})
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""
PROGRAMS = {
    "no guard": UNGUARDED,
    "child": GUARDED.format(daemon=False),
    "daemonic child": GUARDED.format(daemon=True),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_runs_once_and_ends_under_spawn(program, tmp_path):
    write_album(tmp_path / "album")
    write_photo(tmp_path / "more/grey/0.png", 0)
    photos = Collection.at(tmp_path / "photos.db", "photo")
    photos.index(tmp_path / "album", label_from_folder=True)
    photos.search(1)  # so that the program does not spend its time on compiling
    (tmp_path / "program.py").write_text(WORK + PROGRAMS[program])
    ended = subprocess.run(
        [sys.executable, "program.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=SOONER_THAN_WORKERS_TIME_OUT,
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "started\n1 red\n", "")
