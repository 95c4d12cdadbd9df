import pytest

from domain_cbir import Collection
from tests.builders import write_album


@pytest.fixture
def album(tmp_path):
    """Nine labelled photos, searched once so that there is a cache."""
    write_album(tmp_path / "album")
    collection = Collection.create(tmp_path / "photos.db", "photo", features="hsv_histogram,lbp")
    collection.index(tmp_path / "album", label_from_folder=True)
    collection.search(1)
    return Collection.open(collection.path)
