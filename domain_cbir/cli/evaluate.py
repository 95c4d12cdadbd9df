"""`evaluate`: how well the ranking finds items of the same label."""

from typing import Annotated

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.options import (
    Conditions,
    Db,
    Html,
    Json,
    ProfileName,
    Seed,
    open_collection,
    parsed_where,
    save_page,
)
from domain_cbir.cli.terminal import counted, say
from domain_cbir.results import Agreement, Evaluation, Scores


def evaluate(
    db: Db,
    profile: ProfileName = None,
    where: Conditions = None,
    queries: Annotated[int, typer.Option(min=1, help="With more labelled items, sample this many.")] = 2000,
    seed: Seed = 0,
    html: Html = None,
    json: Json = False,
) -> None:
    """Score the ranking on the labelled items, leaving out each query's patient or bale.

    Example: `domain-cbir evaluate scans.db --html quality.html`
    """
    conditions = parsed_where(where)
    collection = open_collection(db)
    with terminal.progress_bar() as progress:
        scores = collection.evaluate(
            profile=profile, where=conditions, queries=queries, seed=seed, progress=progress
        )
    if html:
        from domain_cbir.report.evaluation_page import evaluation_page

        save_page(html, evaluation_page(collection, scores))
    if json:
        terminal.print_json(scores)
    else:
        _show(scores)
        for kind, agreement in scores.agreement.items():
            _show_agreement(kind, agreement)
        if collection.domain.is_graded and not scores.agreement:
            say("Grades are scored too once the references are measured, which the first `grade` does.")


def _show(evaluation: Evaluation) -> None:
    headers = "label", "queries", "mAP", "95% interval", "P@1", "P@10", "P@20", "recall@20"
    rows = [_row(label, scores) for label, scores in evaluation.per_label.items()]
    terminal.print_table(headers, [*rows, _row("(all)", evaluation)], right=headers[1:])
    say(
        f"{counted(evaluation.items, 'labelled item')} in {counted(evaluation.groups, 'group')}. "
        f"A random ranking has a precision of {evaluation.chance:.3f}."
    )
    if evaluation.tuned_on:
        say(
            f"The profile was tuned on {evaluation.tuned_on:,} of them. Of those, "
            f"{evaluation.cross_validated:,} are queries, each for a version of it tuned without them."
        )
    if evaluation.untuned_map is not None:
        say(
            "Each was ranked among the items held out with it, and P@k is scaled up from there. "
            f"Ranked so, the untuned profile has mAP {evaluation.untuned_map:.3f}."
        )
    if evaluation.unscored:
        whole = f", among them all of {', '.join(evaluation.unscored_labels[:10])}" * bool(
            evaluation.unscored_labels
        )
        say(f"Not queries, as they have nothing to find: {counted(evaluation.unscored, 'item')}{whole}.")


def _row(name: str, scores: Scores) -> tuple[object, ...]:
    interval = scores.intervals["map"]
    figures = (f"{value:.3f}" for value in (*map(scores.precision_at.get, (1, 10, 20)), scores.recall_at[20]))
    return name, scores.queries, f"{scores.map:.3f}", interval and "{:.3f}-{:.3f}".format(*interval), *figures


def _show_agreement(kind: str, agreement: Agreement) -> None:
    def rate(name: str, value: float) -> str:
        interval = agreement.intervals[name]
        return f"{value:.3f}" + (" ({:.3f}-{:.3f})".format(*interval) if interval else "")

    near = "" if agreement.within_one is None else f", within one {rate('within_one', agreement.within_one)}"
    say()
    say(
        f"The {kind} grade of {counted(agreement.photos, 'photo')}, each with its bale left out: "
        f"exact {rate('exact', agreement.exact)}{near}."
    )
    rows = ((own, *(count or "." for count in row.values())) for own, row in agreement.confusion.items())
    terminal.print_table(("own \\ suggested", *agreement.confusion), rows, right=list(agreement.confusion))
