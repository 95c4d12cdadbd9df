import pytest

from workflows.inputs import archive, sets
from workflows.speed import growth, search_speed


@pytest.mark.parametrize(
    ("one", "queries", "least_map", "k", "least_precision"),
    [
        (sets.REGIONS, 66, 0.78, 1, 0.93),
        (sets.LINTER, 125, 0.72, 10, 0.78),
        (sets.COREL, 800, 0.55, 10, 0.75),
        (sets.TUMOURS, 932, 0.43, 10, 0.6),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_defaults_reach_their_targets(indexed, one, queries, least_map, k, least_precision):
    scores = indexed(one).evaluate(where=one.scored)
    assert scores.queries == queries
    assert scores.map >= least_map
    assert scores.precision_at[k] >= least_precision


@pytest.fixture
def in_this_process(monkeypatch):
    """A new interpreter for each side only serves to measure memory."""
    for module in search_speed, growth:
        monkeypatch.setattr(module, "with_peak_megabytes", lambda work, *given: (work(*given), 0))


@pytest.mark.usefixtures("in_this_process")
def test_the_benchmark_finds_the_same_items_as_faiss(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(search_speed, "QUERIES", 3)
    monkeypatch.setattr(search_speed, "_MOST_EXTRACTED", 12)
    assert search_speed.cotton_row(real_data, tmp_path, 260)[4].endswith("same top 10 in 3 of 3")
    assert search_speed.export_row(real_data, tmp_path, 30)[4].endswith("same top 10 in 30 of 30")


@pytest.mark.usefixtures("in_this_process")
def test_faiss_ranks_an_archive_as_the_exhaustive_search_does(real_data, tmp_path, monkeypatch):
    volumes = archive.real_volumes(real_data)
    collection = archive.grown_to(10, tmp_path / "a.db", volumes)
    ranker = collection.ranker()[1]
    queries = [ranker.frames_of(item) for item in (2, 7)]
    assert search_speed._faiss_series(collection.path, queries)[1] == [
        ranker.nearest(one)[0].tolist() for one in queries
    ]
    assert "recall@10 1.000" in search_speed.series_row(collection, volumes, tmp_path, 2)[4]
    ranked, searched = search_speed.slice_rows(collection, volumes, tmp_path, 2)
    assert "recall@10 1.000" in ranked[4]
    assert "recall@10 1.000" in searched[4]
    monkeypatch.setattr(search_speed, "QUERIES", 4)
    monkeypatch.setattr(search_speed, "_MOST_SERIES", 4)
    assert search_speed.weighted_row(volumes, tmp_path, 20_000)[4].endswith("same top 10 in 4 of 4")
    growth.adding_row(collection, collection, volumes, count=1)
    assert collection.info().items == 18
