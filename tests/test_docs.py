"""The docs' commands run, and their links lead somewhere. The cotton guide is run in its domain's tests."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import httpx2
import numpy as np
import pytest

from domain_cbir import Collection
from domain_cbir.domains.medical.demo import ANATOMIES, phantom, series_of, write_series
from domain_cbir.domains.medical.pacs import access
from tests.builders import slices, write_album, write_labels, write_photo, write_scan
from tests.pacs.servers import FakeWeb
from tests.web.parts import serving

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL, *sorted(ROOT.glob("datasets/*.md"))]
GUIDES = ["README.md", "docs/clinicians.md", "docs/cotton.md", "docs/tuning.md", "docs/reference/methods.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the examples speak of."""
    monkeypatch.chdir(tmp_path)
    for number, anatomy in enumerate(["ct_chest", "ct_chest", "ct_head", "ct_head"], start=1):
        write_scan(tmp_path / f"archive/case-0{number}", f"patient {number}", anatomy)
    chest = ANATOMIES["ct_chest"]
    write_series(series_of(phantom(chest, np.random.default_rng(0), 8, 256), chest, "new"), Path("new_case"))
    Path("findings.csv").write_text(blocks("docs/clinicians.md", "csv")[0])
    Path("reports.csv").write_text(blocks("docs/clinicians.md", "csv")[1])
    Path("lesions.csv").write_text(blocks("docs/clinicians.md", "csv")[2])
    photos = write_album(tmp_path / "references")
    write_labels(tmp_path / "grades.csv", "path,label", [(path, path.parent.name) for path in photos])
    write_photo(tmp_path / "sample.jpg", 0)


@pytest.fixture
def pacs(monkeypatch):
    for variable in [name for name in os.environ if name.startswith(access.VARIABLE)]:
        monkeypatch.delenv(variable)
    with FakeWeb(slices("in the PACS", StudyDate="20240610", AccessionNumber="A1234567")) as server:
        yield server


@pytest.fixture
def follow(files, pacs, cli, monkeypatch):
    """Does what a page's `sh` blocks say, line by line, and gives all that was printed."""

    def do(line):
        assert "://" not in line or line.startswith("export "), "only the test's own PACS may be asked"
        match shlex.split(line.removeprefix(".venv/bin/"), comments=True):
            case ["make", target]:  # CI runs the tests through it, and the demo from the wheel
                return subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)
            case ["export", setting] if setting.startswith(f"{access.VARIABLE}="):
                monkeypatch.setenv(access.VARIABLE, pacs.address)
                return ""
            case ["domain-cbir", "serve", db]:
                with serving(db) as (_, address), httpx2.Client(timeout=60, trust_env=False) as browser:
                    return browser.get(address, follow_redirects=True).raise_for_status().text
            case ["domain-cbir", *arguments, ">", file]:
                Path(file).write_text(do(shlex.join(["domain-cbir", *arguments])))
                return ""
            case ["domain-cbir", *arguments]:
                outcome = cli(*arguments)
                assert outcome.code == 0, f"{line}\n{outcome.err}"
                return outcome.out
        pytest.fail(f"This test cannot run: {line}")

    def follow(page, *, tune_with=""):
        lines = "".join(blocks(page, "sh")).replace("domain-cbir tune", f"domain-cbir tune {tune_with}")
        return "".join(do(line) for line in lines.splitlines() if line)

    return follow


def indexed(db, domain, folder="references", **options):
    collection = Collection.at(db, domain)
    collection.index(folder, label_from_folder=True, **options)
    return collection


def test_the_readme(follow, capsys):
    Path("demo").mkdir()
    indexed("demo/medical.db", "medical", "archive")
    assert "domain-cbir demo" in follow("README.md")
    exec(blocks("README.md", "python")[0], {})
    assert "nodule" in capsys.readouterr().out.splitlines()[0]


def test_the_clinicians_guide(follow):
    follow("docs/clinicians.md")
    scans = Collection.open("scans.db")
    assert [item.label for item in scans.items()] == ["nodule", "nodule", "normal", "normal", None]
    assert [(one.name, one.rounds) for one in scans.sessions()] == [("nodule", 2)]
    assert [lesion.label for lesion in scans.lesions()] == ["metastasis", "hamartoma", "metastasis"]


def test_the_tuning_guide(follow):
    write_album(Path("references"), each=6)
    indexed("lots.db", "cotton", block_size=256)
    other = Collection.create("other.db", "cotton")
    follow("docs/tuning.md")
    assert [profile.name for profile in other.profiles()] == ["default", "trial"]


def test_the_published_methods(follow):
    photos, lots = indexed("photos.db", "photo"), indexed("lots.db", "cotton")
    indexed("album.db", "photo", features="method4")
    indexed("scans.db", "medical", "archive", features="method5")
    follow("docs/reference/methods.md", tune_with="--budget 100")
    assert [run.optimizer for run in photos.runs() + lots.runs()] == ["gsa", "ga", "pso"]


def test_the_python_examples_run(files):
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert (names["report"].added, names["rows"][0], Path("similar.html").exists()) == (9, 0, True)


def test_the_example_of_several_collections_runs(files):
    indexed("chest.db", "medical", ["archive/case-01", "archive/case-02"], workers=1)
    indexed("head.db", "medical", ["archive/case-03", "archive/case-04"], workers=1)
    names = {}
    exec(blocks("docs/reference/spanning.md", "python")[0], names)
    assert [hit.id.name for hit in names["more"][0].hits] == ["chest", "head", "head"]


def test_the_optimizers_example_finds_its_peak():
    names = {}
    exec(blocks("docs/reference/optimizers.md", "python")[0], names)
    assert names["best"].point == pytest.approx([0.3] * 5, abs=0.05)


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_has_no_command_in_a_block_that_is_not_run(page):
    rest = re.sub(r"```sh\n.*?```", "", (ROOT / page).read_text(), flags=re.S)
    assert re.findall(r"^ *domain-cbir .*", rest, re.M) == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    assert page not in MANUAL or f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text()
