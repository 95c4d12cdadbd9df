import shutil
import sys

import pytest
from filelock import FileLock

from domain_cbir import Collection
from tests.builders import write_labels, write_photo, write_scan
from workflows.common.running import run

# Near enough that rankings make mistakes.
TINTS = {"warm": (131, 128, 126), "grey": (128, 128, 128), "cool": (126, 128, 131)}


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """Stand-ins for the real sets, with the same layout."""
    data = tmp_path_factory.mktemp("data")
    for name, each in {"corel1000": 10, "brain_tumor_mri": 4, "cotton_linter": 6}.items():
        rows = [(f"{label}/{n}.png", label, f"{label}{n // 2}") for label in TINTS for n in range(each)]
        for seed, (path, label, _) in enumerate(rows):
            write_photo(data / name / path, seed, TINTS[label])
        write_labels(data / name / "labels.csv", "path,label,surface", rows)
        write_labels(data / name / "train.csv", "path,label,surface", rows[::2])
    rows = [(f"{label}/{n}", label, f"{label}{n}") for label in ("ct_chest", "mr_brain") for n in range(3)]
    for path, label, patient in rows:
        write_scan(data / "ct_mr_regions" / path, patient, label, count=2)
    write_labels(data / "ct_mr_regions/labels.csv", "path,label,group", rows)
    return data


@pytest.fixture(scope="session")
def indexed(real_data, tmp_path_factory, worker_id):
    """Gives a fresh copy of a real set's collection. Each set is indexed once, for all workers."""
    own = tmp_path_factory.getbasetemp()
    shared = (own if worker_id == "master" else own.parent) / "real-sets"

    def copy_of(one):
        with FileLock(shared / f"{one.name}.lock"):
            original = one.indexed(real_data, shared)
            return Collection.open(shutil.copy(original.path, tmp_path_factory.mktemp("copy")))

    return copy_of


@pytest.fixture
def program(monkeypatch, capsys):
    """Runs a workflow's command in this process, and gives its exit code and all that it printed."""

    def call(command, *arguments):
        monkeypatch.setattr(sys, "argv", ["workflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            run(command)
        return stop.value.code or 0, "".join(capsys.readouterr())

    return call
