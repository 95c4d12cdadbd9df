from itertools import count

import pytest

from domain_cbir import Collection


@pytest.fixture
def folder(tmp_path):
    """Where a test puts its input."""
    (tmp_path / "input").mkdir()
    return (tmp_path / "input").resolve()


@pytest.fixture
def indexed(tmp_path, folder):
    """Indexes the input into a new collection. Gives that, and the reason for each file skipped, by path."""
    numbers = count()

    def index(domain="medical", root=folder):
        collection = Collection.create(tmp_path / f"{next(numbers)}.db", domain)
        report = collection.index(root)
        return collection, {one.path.removeprefix(f"{root}/"): one.reason for one in report.skipped}

    return index
