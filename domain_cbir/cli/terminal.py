"""Tables, notes and progress bars. Results go to standard output, and all else to standard error."""

import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from domain_cbir.results import Progress, Skipped, as_json

EXAMPLES = 3
_NEVER_FOLD, _LONGEST_BELOW = 100_000, 200
_SECONDS_BETWEEN_UPDATES = 0.05  # of a bar, which is too slow to be told of every file
_SECONDS_BETWEEN_LOG_LINES = 10


def plain(value: object) -> Text:
    """Turn a value into text in which neither markup nor the terminal's control codes act."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", "" if value is None else str(value)))


def say(message: str = "", style: str = "") -> None:
    """Print a line of the result."""
    Console().print(plain(message), style=style, soft_wrap=True)


def note(message: str, style: str = "") -> None:
    """Print a line that is no part of the result, on standard error."""
    Console(stderr=True).print(plain(message), style=style, soft_wrap=True)


def print_json(value: object) -> None:
    json.dump(as_json(value), sys.stdout, indent=1)  # piece by piece, as a report may have a million rows
    print()


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Iterable[str] = (),
    below: Sequence[Mapping[str, str]] = (),
) -> None:
    """Print a table without its empty columns. Those named in `right` are aligned to the right.

    Each row may have some named texts `below` it, of which the start is shown.
    """
    cells = [[plain(value) for value in row] for row in rows]
    shown = [at for at in range(len(headers)) if any(row[at] for row in cells)]
    columns = (
        Column(plain(headers[at]), justify="right" if headers[at] in right else "left") for at in shown
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in cells:
        table.add_row(*(row[at] for at in shown))
    # A long line is left for the terminal to wrap, so that a path can still be copied whole.
    console = Console(width=_NEVER_FOLD)
    for row_number, line in enumerate(console.render_lines(table, pad=False), start=-1):
        text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
        text.rstrip()
        console.print(text, soft_wrap=True)
        for key, value in below[row_number].items() if 0 <= row_number < len(below) else ():
            start = " ".join(value.split())
            start = start if len(start) <= _LONGEST_BELOW else f"{start[:_LONGEST_BELOW]}..."
            console.print(plain(f"      {key}: {start}"), style="dim", soft_wrap=True)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def short(path: str | Path) -> str:
    """Return the path from the current folder, if it lies under it."""
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


def note_skipped(skipped: Sequence[Skipped], *, every: bool) -> None:
    """List the skipped files by reason: a few examples of each, or `every` one."""
    paths = defaultdict(list)
    for one in skipped:
        paths[one.reason].append(one.path)
    for reason, same in sorted(paths.items(), key=lambda entry: -len(entry[1])):
        kind = "folder" if all(path.endswith(os.sep) for path in same) else "file"
        note(f"Skipped {counted(len(same), kind)}: {reason}", style="yellow")
        note_list(map(short, same), every=every)


def note_list(lines: Iterable[str], *, every: bool, most: int = EXAMPLES) -> None:
    """List `every` line, or the first few and how many more there are."""
    listed = list(lines)
    for line in listed if every else listed[:most]:
        note(f"  {line}")
    if len(listed) > most and not every:
        note(f"  and {len(listed) - most:,} more; --verbose lists all")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show progress as a bar on a terminal. A log gets a line now and then, for a stage that lasts."""
    from rich import progress as bars

    console = Console(stderr=True)
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        tasks: dict[str, bars.TaskID] = {}
        logged = shown = time.monotonic()

        def show(stage: str, done: int, total: int | None) -> None:
            nonlocal logged, shown
            if stage in tasks and done != total and time.monotonic() - shown < _SECONDS_BETWEEN_UPDATES:
                return
            shown = time.monotonic()
            if stage not in tasks:
                for finished in list(tasks):
                    bar.remove_task(tasks.pop(finished))
                tasks[stage] = bar.add_task(stage, total=total)
                logged = time.monotonic()
            bar.update(tasks[stage], completed=done, total=total)
            if bar.disable and time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES:
                note(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))
                logged = time.monotonic()

        yield show
