"""`query`: the search."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.options import (
    Conditions,
    Db,
    Html,
    Json,
    ProfileName,
    Verbose,
    open_collection,
    parsed_where,
    save_page,
)
from domain_cbir.cli.terminal import place_of, say
from domain_cbir.report.spreadsheet import write_hits
from domain_cbir.results import Hit, Result

if TYPE_CHECKING:
    from domain_cbir.domains.base import Domain


def query(
    db: Db,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders and zips.")],
    k: Annotated[int, typer.Option("-k", min=1, help="Hits for each query.")] = 10,
    profile: ProfileName = None,
    where: Conditions = None,
    same_group: Annotated[bool, typer.Option("--same-group", help="Allow the same patient or bale.")] = False,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="The query's patient or bale, if its files do not say.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Never shortlist, however many slices.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, one row a hit.")] = False,
    html: Html = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Find the items most like each series, slice or photo under PATH.

    Example: `domain-cbir query scans.db new_case/ -k 5 --where modality=CT --html similar.html`
    """
    if csv and json:
        raise typer.BadParameter("choose one of --csv and --json.", param_hint="--csv")
    conditions = parsed_where(where)
    collection = open_collection(db)
    with terminal.progress_bar() as progress:
        results = collection.search(
            paths,
            k,
            profile=profile,
            where=conditions,
            same_group=same_group,
            group=group,
            exact=exact,
            progress=progress,
        )
    terminal.note_skipped(results.skipped, every=verbose)
    if html:
        from domain_cbir.report.query_page import query_page

        save_page(html, query_page(collection, results))
    if json:
        terminal.print_json(results)
    elif csv:
        write_hits(results, sys.stdout)
    else:
        show_results(results, collection.domain)


def show_results(results: Sequence[Result], domain: "Domain") -> None:
    headers = "rank", "distance", "id", "label", "what", "best match", "files"
    for number, result in enumerate(results):
        asked = result.query
        facts = [
            domain.caption(asked.meta),
            f"{asked.frames} slices" if asked.frames > 1 else "",
            f"indexed as item {asked.id}" if asked.id else "",
            asked.label,
        ]
        if number:
            say()
        say(place_of(asked) + (f" ({', '.join(filter(None, facts))})" if any(facts) else ""), style="bold")
        rows = [
            (
                hit.rank,
                f"{hit.distance:.3f}",
                hit.id,
                hit.label,
                domain.caption(hit.meta),
                _best(hit),
                place_of(hit),
            )
            for hit in result.hits
        ]
        if rows:
            terminal.print_table(headers, rows, right=headers[:3])
        else:
            say("No other item is left. Try --same-group, or fewer --where conditions.")


def _best(hit: Hit) -> str:
    best = min(hit.matches, key=lambda match: match.distance)
    ours = f"{best.query_frame + 1} to " if len(hit.matches) > 1 else ""
    return f"slice {ours}{best.frame + 1} of {hit.frames}" if ours or hit.frames > 1 else ""
