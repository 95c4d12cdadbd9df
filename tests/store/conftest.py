import pytest

from domain_cbir.store.vectors import VectorTable


@pytest.fixture
def rows_read(monkeypatch):
    """How many items' vectors were read through SQL, by each call."""
    counts, original = [], VectorTable.of_frames
    monkeypatch.setattr(
        VectorTable, "of_frames", lambda *given: counts.append(len(given[2])) or original(*given)
    )
    return counts
