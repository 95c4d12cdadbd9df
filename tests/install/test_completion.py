import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "bash": ".bash_completions/domain-cbir.sh",
    "zsh": ".zfunc/_domain-cbir",
    "fish": ".config/fish/completions/domain-cbir.fish",
}
LEFT_TO_THE_SHELL = {"bash": (0, ""), "zsh": (0, "_files"), "fish": (1, "")}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("shell", FILES)
def test_it_is_installed_for_the_users_shell(shell, home, cli, monkeypatch):
    monkeypatch.setattr("shellingham.detect_shell", lambda: (shell, shell))
    assert cli("--install-completion").code == 0
    assert f"_DOMAIN_CBIR_COMPLETE=complete_{shell}" in (home / FILES[shell]).read_text()


@pytest.mark.parametrize("shell", FILES)
@pytest.mark.parametrize("line", ["query sc", "query scans.db ar", "index scans.db archive --labels f"])
def test_paths_are_left_to_the_shell(shell, line, cli, monkeypatch):
    variables = {
        "_DOMAIN_CBIR_COMPLETE": f"complete_{shell}",
        "_TYPER_COMPLETE_ARGS": f"domain-cbir {line}",
        "_TYPER_COMPLETE_FISH_ACTION": "is-args",
        "COMP_WORDS": f"domain-cbir {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    outcome = cli()
    assert (outcome.code, outcome.out.strip()) == LEFT_TO_THE_SHELL[shell]


def test_bash_completes_words_and_loads_nothing_heavy(home, cli, monkeypatch):
    monkeypatch.setattr("shellingham.detect_shell", lambda: ("bash", "bash"))
    session = f"""{cli("--show-completion").out}
    COMP_WORDS=(domain-cbir index scans.db --domain co) COMP_CWORD=4
    _domain_cbir_completion domain-cbir
    echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPROFILEIMPORTTIME": "1"}
    ended = subprocess.run(["bash", "-c", session], env=environment, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert (ended.stdout, "typer" in loaded) == ("cotton\n", True)
    assert loaded & {"numpy", "numba", "cv2", "pydicom", "fastapi", "matplotlib"} == set()
