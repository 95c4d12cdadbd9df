"""Feedback at the terminal: the loop of `query --interactive`, and `sessions`."""

import re
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.options import Db, Json, open_collection
from domain_cbir.cli.terminal import note
from domain_cbir.errors import CbirError
from domain_cbir.results import Results

_HELP = "Judge by rank: `1 3-5 -2` makes 1, 3, 4 and 5 relevant, and 2 not. `u` undoes a round. Enter ends."
_RANKS = re.compile(r"([+-]?)(\d{1,6})(?:-(\d{1,6}))?")


def sessions(
    db: Db,
    undo: Annotated[str | None, typer.Option(metavar="NAME", help="Take back its last round.")] = None,
    delete: Annotated[str | None, typer.Option(metavar="NAME", help="Remove it and its judgements.")] = None,
    json: Json = False,
) -> None:
    """List the sessions of feedback, undo a round, or delete one.

    Example: `domain-cbir sessions scans.db --undo nodule`
    """
    if undo and delete:
        raise typer.BadParameter("give one of --undo and --delete.")
    collection = open_collection(db)
    if undo:
        collection.undo(undo)
    if delete:
        collection.delete_session(delete)
    found = collection.sessions()
    if json:
        terminal.print_json(found)
    elif found:
        headers = "name", "started", "learner", "query", "rounds", "relevant", "irrelevant"
        rows = (
            (one.name, one.started, one.learner, one.item, one.rounds, len(one.relevant), len(one.irrelevant))
            for one in found
        )
        terminal.print_table(headers, rows, right=headers[3:])
    else:
        note("No sessions yet. `query --session NAME` begins one.")


def refine(
    results: Results,
    search: Callable[..., Results],
    undo: Callable[[], object],
    show: Callable[[Results], None],
) -> Results:
    """Show the hits and take judgements on them, until an empty line."""
    show(results)
    note(_HELP)
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline().strip().lower()
        if line in ("", "q", "quit"):
            return results
        try:
            if line in ("u", "undo"):
                undo()
                results = search()
            else:
                results = search(**_judgements(line, [hit.id or 0 for hit in results[0].hits]))
        except CbirError as error:
            note(str(error), style="red")
        else:
            show(results)


def _judgements(line: str, ids: list[int]) -> dict[str, list[int]]:
    judged: dict[str, list[int]] = {"relevant": [], "irrelevant": []}
    for word in line.replace(",", " ").split():
        ranks = _RANKS.fullmatch(word)
        if not (ranks and 1 <= int(ranks[2]) <= int(ranks[3] or ranks[2]) <= len(ids)):
            raise CbirError(f"{word} is not among the ranks 1 to {len(ids)}. {_HELP}")
        judged["irrelevant" if ranks[1] == "-" else "relevant"] += ids[
            int(ranks[2]) - 1 : int(ranks[3] or ranks[2])
        ]
    return judged
