import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_each_module_at_the_top_is_a_documented_program():
    page = (ROOT / "docs/workflows.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^(?:\| )?`([a-z_]+)[ `]", page, re.MULTILINE))
    assert {path.stem for path in ROOT.glob("workflows/[!_]*.py")} <= documented


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("name", ["accuracy", "compare_optimizers", "grading", "regions", "reproduce"])
def test_a_folder_without_the_sets_ends_in_a_message(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--data", str(tmp_path)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module(f"workflows.{name}", run_name="__main__")
    assert stop.value.code == 1
    assert re.search(r"holds no set \w+\. .*datasets/README", capsys.readouterr().err)
