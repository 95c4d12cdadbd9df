import pytest

from domain_cbir import Collection
from tests.builders import write_album, write_labels, write_scan
from workflows import cotton, medical, photo


def runs_in(out, domain):
    assert {page.name for page in out.glob("*.html")} == {"untuned.html", "runs.html", "active.html"}
    return Collection.open(out / f"{domain}.db", domain).runs()


def test_series_are_tuned_from_a_label_file(program, tmp_path):
    rows = [(f"scans/{name}", "ct_chest" if name in "ABC" else "ct_head") for name in "ABCDEF"]
    for folder, anatomy in rows:
        write_scan(tmp_path / folder, folder, anatomy, count=2)
    labels = write_labels(tmp_path / "labels.csv", "path,label", [*rows, ("scans/gone", "ct_head")])
    code, said = program(
        medical.main, tmp_path / "scans", tmp_path / "out", "--labels", labels, "--budget", 8
    )
    assert (code, "Label rows not applied: 1" in said) == (0, True)
    assert [(run.method, run.items) for run in runs_in(tmp_path / "out", "medical")] == [("weights", 6)]


def test_cotton_blocks_are_compared_with_the_weights_given(program, tmp_path):
    write_album(tmp_path / "lint", 2)
    (tmp_path / "grid.csv").write_text("1,0\n1,1\n")
    options = "--block-weights", tmp_path / "grid.csv", "--budget", 8
    assert program(cotton.main, tmp_path / "lint", tmp_path / "out", *options)[0] == 0
    weights, blocks = runs_in(tmp_path / "out", "cotton")
    assert (weights.method, "given blocks" in blocks.rivals) == ("weights", True)


def test_photos_take_the_optimizer_and_seed_into_both_stages(program, tmp_path):
    write_album(tmp_path / "album", 2)
    options = "--extraction", "--optimizer", "ga", "--seed", 3, "--budget", 8
    assert program(photo.main, tmp_path / "album", tmp_path / "out", *options)[0] == 0
    runs = runs_in(tmp_path / "out", "photo")
    assert [(run.optimizer, run.seed) for run in runs] == [("ga", 3)] * 2
    assert runs[0].method == "extraction"


@pytest.mark.parametrize(("folder", "message"), [("album/red", "at least two"), ("absent", "absent")])
def test_a_request_that_cannot_be_met_ends_in_its_message(program, tmp_path, folder, message):
    write_album(tmp_path / "album", 2)
    code, said = program(photo.main, tmp_path / folder, tmp_path / "out")
    assert (code, said.splitlines()[-1].startswith("Error: "), message in said) == (1, True, True)
