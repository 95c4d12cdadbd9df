"""The commands that search: `query`, with its rounds of feedback, and `sessions`."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.extension import NO_OPTIONS, DomainOptions, commands_of, corpus_cells, own_options
from domain_cbir.cli.index import items
from domain_cbir.cli.options import (
    GROUP,
    Conditions,
    Db,
    Html,
    Json,
    LabelledOnly,
    ProfileName,
    Scheduler,
    Seed,
    Text,
    Verbose,
    open_collection,
    parsed_where,
    save_page,
)
from domain_cbir.cli.terminal import counted, note, say
from domain_cbir.errors import CbirError
from domain_cbir.results import ITEMS, Case, Hit, Item, Result, Results, Vote, as_json
from domain_cbir.spelling import first_few, listed

if TYPE_CHECKING:
    from domain_cbir.collection import Collection
    from domain_cbir.domain import Domain
    from domain_cbir.spanning.span import Span

_HELP = "Judge by rank: `1 3-5 -2` makes 1, 3, 4 and 5 relevant, and 2 not. `u` undoes a round. Enter ends."
_MOST_HITS_INDENTED = 1000
_EXAMPLES_SHOWN, _PROBLEMS_SHOWN = 3, 20
_RANKS = re.compile(r"([+-]?)(\d{1,6})(?:-(\d{1,6}))?")


def query(
    db: Db,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="PATH...", help="Files, folders and zips.")
    ] = None,
    domain_options: DomainOptions = NO_OPTIONS,
    k: Annotated[int, typer.Option("-k", min=1, help="Hits for each query.")] = 10,
    also: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DB",
            help="Search this collection too, as one with the first. It repeats.",
            readable=False,
        ),
    ] = None,
    scheduler: Scheduler = None,
    profile: ProfileName = None,
    where: Conditions = None,
    text: Text = None,
    labelled: LabelledOnly = False,
    same_group: Annotated[bool, typer.Option("--same-group", help=f"Allow the same {GROUP}.")] = False,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The query's {GROUP}, if its files do not say.")
    ] = None,
    cases: Annotated[
        bool | None,
        typer.Option(
            "--cases/--no-cases",
            help=f"One hit for each {GROUP}, and one list a study. Tables of scans do so unasked.",
            show_default=False,
        ),
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Never shortlist, however many slices.")] = False,
    slices: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Search with these slices, or this one, from 1.")
    ] = None,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,WIDTH,HEIGHT", help="Find this region of one slice, in pixels.")
    ] = None,
    relevant: Annotated[list[int] | None, typer.Option(metavar="ID", help="A good hit. It repeats.")] = None,
    irrelevant: Annotated[list[int] | None, typer.Option(metavar="ID", help="A bad hit. It repeats.")] = None,
    learner: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto, fish, fish_plain, cuckoo, pso, ga or gsa.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep judgements under this name.")
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Judge hits round by round.")
    ] = False,
    seed: Seed = 0,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, one row a hit.")] = False,
    html: Html = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Find the items most like each series, slice or photo under PATH.

    Example: `domain-cbir query scans.db new_case/ -k 5 --where modality=CT --html similar.html`
    """
    if csv + json + interactive > 1:
        raise typer.BadParameter("choose one of --csv, --json and --interactive.", param_hint="--csv")
    conditions, region = (
        parsed_where(where, labelled=labelled),
        _numbers(box, r"-?\d{1,9}", (4,), "--box", "120,80,64,48"),
    )
    ends = _numbers(slices, r"\d{1,9}", (1, 2), "--slices", "10-20")
    is_new_process = "cv2" not in sys.modules  # whose threads a fork would lack
    span = _span([db, *(also or ())], scheduler) if also or scheduler is not None else None
    collection = span.collections[0] if span else open_collection(db)
    options = own_options(collection.domain, "query", domain_options)
    if text and not (paths or any(options.values())):
        if span:
            raise typer.BadParameter(
                "without a PATH it lists one collection's items, and cannot span.", param_hint="--text"
            )
        if csv or html or interactive or box or slices or session or relevant or irrelevant:
            raise typer.BadParameter(
                "without a PATH it only lists items, so nothing is ranked.", param_hint="--text"
            )
        items(db, where, text, labelled, json)
        return
    session = session or (f"{datetime.now():%Y-%m-%d-%H%M%S}" if interactive else None)
    by_case = collection.domain.lists_cases and not (csv or json) if cases is None else cases

    def search(**judgements: Any) -> Results:
        with terminal.progress_bar() as progress:
            run = partial(
                (span or collection).search,
                k=k,
                profile=profile,
                where=conditions,
                text=text,
                same_group=same_group,
                group=group,
                exact=exact,
                slices=(ends[0], ends[-1]) if ends else None,
                box=(region[0], region[1], region[2], region[3]) if region else None,
                learner=learner,
                session=session,
                seed=seed,
                explain=bool(html) or not csv,
                cases=by_case,
                progress=progress,
                **judgements,
            )
            return commands_of(collection.domain).query(collection, run, paths or [], **options)

    is_plain = is_new_process and not (span or box or profile or options)
    with _reading_ahead(collection, paths) if is_plain and paths else span or nullcontext():
        results = search(relevant=relevant or (), irrelevant=irrelevant or ())
    terminal.note_skipped(results.skipped, every=verbose)
    if forgotten := [
        terminal.short(one.path) for one in results.skipped if one.path.endswith(db.suffix or ".db")
    ]:
        note(
            f"To search {first_few(forgotten)} too, put --also before each.",
            style="yellow",
        )
    _note_problems(results, every=verbose)
    if interactive and session:
        results = _refine(
            results,
            search,
            lambda: collection.undo(session),
            lambda found: show_results(found, collection.domain),
        )
        terminal.note(f"To carry on later: --session {session}")
    if html:
        from domain_cbir.report.query_page import query_page

        save_page(html, query_page(span or collection, results))
    if json:
        _print_json(results)
    elif csv:
        from domain_cbir.report.hit_table import write_hits

        write_hits(results, sys.stdout, collection.domain.proof_of)
    elif not interactive:
        show_results(results, collection.domain)


def sessions(
    db: Db,
    undo: Annotated[str | None, typer.Option(metavar="NAME", help="Take back its last round.")] = None,
    unmark: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take its marks off the hits that --hit names.")
    ] = None,
    hit: Annotated[list[int] | None, typer.Option(metavar="ID", help="For --unmark. It repeats.")] = None,
    delete: Annotated[str | None, typer.Option(metavar="NAME", help="Remove it and its judgements.")] = None,
    json: Json = False,
) -> None:
    """List the sessions of feedback, undo a round, take marks off, or delete one.

    Example: `domain-cbir sessions scans.db --undo nodule`
    """
    if sum(map(bool, (undo, unmark, delete))) > 1:
        raise typer.BadParameter("give one of --undo, --unmark and --delete.")
    if bool(unmark) != bool(hit):
        raise typer.BadParameter("--unmark and --hit go together, as in --unmark nodule --hit 12.")
    collection = open_collection(db)
    if unmark and hit:
        collection.unmark(unmark, hit)
    if undo:
        collection.undo(undo)
    if delete:
        collection.delete_session(delete)
    found = collection.sessions()
    if json:
        terminal.print_json(found)
    elif found:
        headers = "name", "for", "started", "learner", "query", "rounds", "relevant", "irrelevant"
        rows = (
            (
                one.name,
                of,
                one.started,
                one.learner,
                one.item,
                one.rounds,
                *map(len, (one.relevant, one.irrelevant)),
            )
            for one, of in zip(found, corpus_cells([one.corpus for one in found]), strict=True)
        )
        terminal.print_table(headers, rows, right=headers[4:])
    else:
        note("No sessions yet. `query --session NAME` begins one.")


def show_results(results: Sequence[Result], domain: "Domain") -> None:
    """Print a table of hits for each query, with its vote."""
    for number, result in enumerate(results):
        if number:
            say()
        say(_heading(result, domain), style="bold")
        for place, item in enumerate(result.series if result.series[1:] else (), start=1):
            say(f"  series {place}: {_described(item, domain)}")
        if result.problem:
            say("It was not searched with.")
            continue
        if result.hits:
            _show_hits(result, result.hits, domain)
        else:
            left = result.corpus.removesuffix("s")
            say(f"No other {left} is left. Try --same-group, fewer filters or words, or fewer --irrelevant.")
        _show_verdicts(result)
        if result.differential and result.corpus != ITEMS:
            _show_differential(result)
        if result.untuned_voters:
            say("These voters are not among the hits above:")
            _show_hits(result, result.untuned_voters, domain)


def _reading_ahead(collection: "Collection", paths: list[str]) -> AbstractContextManager[None]:
    from domain_cbir.search.read_ahead import reading_ahead

    return reading_ahead(collection.path, collection.domain, paths)


def _span(paths: list[Path], scheduler: str | None) -> "Span":
    from domain_cbir.spanning.span import Span  # here, so that --help does not wait for NumPy

    return Span(paths, scheduler=scheduler)


def _heading(result: Result, domain: "Domain") -> str:
    if result.series[1:]:
        return f"A study of {len(result.series)} series"
    return _described(result.query, domain, result.remarks())


def _described(asked: Item, domain: "Domain", remarks: Sequence[str] = ()) -> str:
    facts = [
        domain.caption(asked.meta),
        f"{asked.frames} slices" if asked.frames > 1 else "",
        f"indexed as item {asked.id}" if asked.id else "",
        *remarks,
        listed(asked.labels),
    ]
    return commands_of(domain).place_of(asked) + (
        f" ({', '.join(filter(None, facts))})" if any(facts) else ""
    )


def _note_problems(results: Results, *, every: bool) -> None:
    for notice in dict.fromkeys(result.notice for result in results if result.notice):
        note(notice, style="yellow")
    if problems := [result.problem for result in results if result.problem]:
        note(f"Of {len(results):,} queries, {len(problems):,} could not be searched with:", style="yellow")
        terminal.note_list(problems, every=every, most=_PROBLEMS_SHOWN)


def _show_hits(result: Result, hits: list[Hit], domain: "Domain") -> None:
    id_ = "id" if result.corpus == ITEMS else result.corpus.removesuffix("s")
    headers = "rank", "distance", id_, "label", "what", "best match", "note", "files"
    cases = result.cases if hits is result.hits and result.cases else [None] * len(hits)
    rows = [
        (
            hit.rank,
            f"{hit.distance:.3f}",
            hit.example_id,
            listed(hit.labels),
            domain.caption(hit.meta),
            _pairs(case) if case and case.pairs[1:] else _best(hit),
            _note(hit, result.vote, case),
            commands_of(domain).place_of(hit),
        )
        for hit, case in zip(hits, cases, strict=True)
    ]
    terminal.print_table(headers, rows, right=headers[:3], below=list(map(domain.proof_of, hits)))


def _show_differential(result: Result) -> None:
    headers = "differential", "share", "examples", f"nearest {result.corpus}"
    rows = (
        (
            one.label,
            f"{one.share:.0%}",
            len(one.examples),
            ", ".join(map(str, one.examples[:_EXAMPLES_SHOWN])),
        )
        for one in result.differential
    )
    terminal.print_table(headers, rows, right=headers[1:3])
    say("A share is the label's part of the vote. It is not the chance that the label is right.")


def _show_verdicts(result: Result) -> None:
    for caveat in result.caveats:
        say(caveat, style="yellow")
    if any(hit.likely_duplicate for hit in result.hits):
        say(
            "A likely duplicate has the query's pictures under another name, so it does not vote.",
            style="yellow",
        )
    if result.outside:
        say("Nothing here is really similar: these are only the least unlike.", style="yellow")
    elif vote := result.vote:
        others = "".join(f", then {label} {share:.0%}" for label, share in list(vote.shares.items())[1:3])
        say(
            f"Vote of {counted(vote.voters, 'hit')}: {vote.label} (confidence {vote.confidence:.2f}){others}."
        )
        if vote.untuned:
            say("The profile has learned from this case, so hits of the untuned ranking voted.")
    elif any(hit.label for hit in result.hits):
        say(f"No vote. {result.no_vote}")
    if (session := result.feedback) and session.rounds:
        yes, no = len(session.relevant), len(session.irrelevant)
        say(f"Ranked by {session.learner}, from {yes} relevant and {no} irrelevant.")


def _note(hit: Hit, vote: Vote | None, case: Case | None) -> str:
    notes = {
        "votes": vote and hit.example_id in vote.voter_ids,
        "likely duplicate": hit.likely_duplicate,
        "relevant": hit.judged_relevant,
    }
    more = [f"also {first_few(list(map(str, case.others)))}"] if case and case.others else []
    return ", ".join([*hit.remarks(), *hit.differences, *(note for note in notes if notes[note]), *more])


def _pairs(case: Case) -> str:
    """Say which item each series of the query was compared with."""
    return ", ".join(
        f"{pair.series + 1} to item {pair.hit.id}" + ("" if pair.alike else " (unlike)")
        for pair in case.pairs
    )


def _best(hit: Hit) -> str:
    if place := hit.place:
        where = f"slice {place.frame + 1} of {hit.frames} " if hit.frames > 1 else ""
        return f"{where}box {','.join(map(str, place.box))}"
    best = min(hit.matches, key=lambda match: match.distance)
    ours = f"{best.query_frame + 1} to " if len(hit.matches) > 1 else ""
    return f"slice {ours}{best.frame + 1} of {hit.frames}" if ours or hit.frames > 1 else ""


def _print_json(results: Results) -> None:
    """Print whole rankings a result to a line, which takes far less time and memory than indenting."""
    if sum(len(result.hits) for result in results) <= _MOST_HITS_INDENTED:
        terminal.print_json(results)
        return
    for place, result in enumerate(results):
        print("," if place else "[", dumps(as_json(result)))
    print("]")


def _refine(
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
                results = search(**_judgements(line, [hit.example_id for hit in results[0].hits]))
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


def _numbers(text: str | None, pattern: str, counts: tuple[int, ...], option: str, example: str) -> list[int]:
    if text is None:
        return []
    numbers = re.findall(pattern, text)
    if len(numbers) not in counts or re.sub(pattern, "", text).strip(" ,;:-x"):
        raise typer.BadParameter(f"write whole numbers, such as {example}.", param_hint=option)
    return list(map(int, numbers))
