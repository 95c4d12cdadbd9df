import pytest

from workflows import benchmark, sets, shortlist, timing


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


def test_the_benchmark_finds_the_same_items_as_faiss(monkeypatch):
    monkeypatch.setattr(timing, "_SETTLE_SECONDS", 0)
    assert benchmark.cotton_row(100)[-1] == benchmark.weighted_row(5000)[-1] == "10 of 10"


def test_a_small_collection_is_not_shortlisted_so_its_recall_is_whole(real_data):
    assert shortlist.measure_shortlist(real_data, 30, 3)[2] == "1.000"
