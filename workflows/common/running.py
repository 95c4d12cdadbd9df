"""What the programs share at their edges: errors, and the folder that they work in."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from domain_cbir import CbirError

WorkFolder = Annotated[
    Path | None, typer.Option(file_okay=False, help="Keep the collections here, to index only once.")
]


def run(*commands: Callable[..., None]) -> None:
    """Several commands become subcommands. A request that cannot be met ends in its message alone."""
    # Typer's own tracebacks show variables, which may hold a patient's name.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    for command in commands:
        app.command()(command)
    try:
        app()
    except (CbirError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


@contextmanager
def working_in(folder: Path | None) -> Iterator[Path]:
    """The folder given, or else a temporary one."""
    with TemporaryDirectory() as temporary:
        chosen = Path(folder or temporary).resolve()
        chosen.mkdir(parents=True, exist_ok=True)
        yield chosen
