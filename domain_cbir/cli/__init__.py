"""The `domain-cbir` command. Each command mirrors a method of `Collection`."""

import atexit
import errno
import gc
import io
import re
import sys
from typing import Annotated

import typer

from domain_cbir.cli import demo, index, search, serve, tuning, upkeep, watch
from domain_cbir.cli.extension import Command, with_domain_options
from domain_cbir.cli.options import GROUP
from domain_cbir.cli.terminal import note
from domain_cbir.errors import CbirError
from domain_cbir.registry import parts

_NO_MEMORY = (
    "There is not enough memory for this command. Close other programs, raise any cap on memory, "
    "or give it less at a time; then run it again."
)
# OpenCV, PyTorch, Numba, the loader of libraries and `threading` have no type of error for it.
_SAYS_NO_MEMORY = re.compile(
    r"(insufficient|out of|allocate) memory|bad_alloc|failed to map segment|can't start new thread",
    re.I,
)


def create_app(called: str = "") -> typer.Typer:
    """Put together the core's commands and those of every domain, or for speed only the one `called`."""
    app = typer.Typer(
        name="domain-cbir",
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # its tracebacks show variables, which may hold a person's name
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    every = [(panel, command) for panel, commands in _panels().items() for command in commands]
    named = [(panel, command) for panel, command in every if command.__name__.replace("_", "-") == called]
    for panel, command in named or every:
        about = (command.__doc__ or "").replace("{group}", GROUP)
        app.command(help=about, rich_help_panel=panel)(with_domain_options(command))
    return app


def _panels() -> dict[str, list[Command]]:
    panels: dict[str, list[Command]] = {
        "Fill a collection": [demo.demo, index.index, watch.watch, index.label, index.items, index.info],
        "Search": [search.query, search.sessions, serve.serve, serve.users],
        "Score and tune": [tuning.evaluate, tuning.tune, tuning.sweep, tuning.runs, tuning.profiles],
    }
    for module in parts("commands"):
        for panel, commands in module.COMMANDS.panels.items():
            panels.setdefault(panel, []).extend(commands)
    last = upkeep.check, upkeep.backup, upkeep.relocate, upkeep.export, upkeep.forget
    panels.setdefault("Look after it", []).extend(last)
    return panels


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("domain-cbir"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find similar CT and MRI series, cotton samples and photos. To see it work: `domain-cbir demo`"""


def main() -> None:
    """Run the command that the arguments name. A failure is one message, and the status 1."""
    # Imports make many objects that last. Looking among them for garbage takes a fifth of a query's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be any bytes
    if failure := _run():
        note(f"Error: {failure}", style="red")
        sys.exit(1)


def _run() -> str | None:
    """Return why the command failed, to be shown once the traceback no longer holds the memory."""
    try:
        create_app(*sys.argv[1:2])(prog_name="domain-cbir")
    except CbirError as error:
        return str(error)
    except Exception as error:
        if _is_lack_of_memory(error):
            return _NO_MEMORY
        if not isinstance(error, OSError):
            raise
        return f"{error}. Check that path's permissions, and the free space on its disk."
    return None


def _is_lack_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or bool(_SAYS_NO_MEMORY.search(str(error)))
        or (error.__context__ is not None and _is_lack_of_memory(error.__context__))
    )
