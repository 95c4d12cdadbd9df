import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
DECODERS_OF_PYDICOM = {"pyjpegls", "pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg", "python-gdcm"}
HELD_TO_A_VERSION = {"urllib3"}
BROUGHT_BY = {"distributed": "dask"}


def imported_modules():
    for file in (ROOT / "domain_cbir").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_what_is_declared_is_what_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name, some in project["optional-dependencies"].items() if name != "dev" for line in some
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"] + extras}
    modules = {name.partition(".")[0] for name in imported_modules()} - {
        *sys.stdlib_module_names,
        "domain_cbir",
    }
    providers = packages_distributions()
    packages = {canonicalize_name(providers.get(module, [module])[0]) for module in modules}
    needed = {BROUGHT_BY.get(package, package) for package in packages}
    assert declared == needed | DECODERS_OF_PYDICOM | HELD_TO_A_VERSION
