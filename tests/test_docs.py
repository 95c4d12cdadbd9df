import re
from pathlib import Path

import pytest

from tests.builders import write_album, write_labels, write_photo, write_scan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("datasets/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the examples speak of."""
    monkeypatch.chdir(tmp_path)
    findings = [(f"archive/{name}", "ct_chest" if name in "AB" else "ct_head") for name in "ABCD"]
    for folder, anatomy in [*findings, ("new_case", "ct_head")]:
        write_scan(tmp_path / folder, folder, anatomy)
    write_labels(tmp_path / "findings.csv", "path,label", findings)
    photos = write_album(tmp_path / "references")
    write_labels(tmp_path / "grades.csv", "path,label", [(path, path.parent.name) for path in photos])
    write_photo(tmp_path / "sample.jpg", 0)


def test_the_readme_examples_run(files, cli, capsys):
    lines = [line.split()[1:] for line in blocks("README.md", "sh")[1].splitlines() if line]
    assert [cli(*line).code for line in lines] == [0] * len(lines)
    exec(blocks("README.md", "python")[0], {})
    assert "ct_head" in capsys.readouterr().out.splitlines()[0]


def test_the_python_examples_run(files):
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert (names["report"].added, names["rows"][0], Path("similar.html").exists()) == (9, 0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.parent.name != "docs" or f"(docs/{page.name})" in PAGES[0].read_text()
