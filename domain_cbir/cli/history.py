"""`runs` and `profiles`: what has been tuned, and what is in force."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.options import Db, Html, Json, open_collection, save_page
from domain_cbir.cli.terminal import counted, note, say
from domain_cbir.runs import ProfileInfo, Run

if TYPE_CHECKING:
    from domain_cbir.collection import Collection


def runs(
    db: Db,
    ids: Annotated[
        list[int] | None, typer.Argument(metavar="[RUN]...", help="Compare these in full.")
    ] = None,
    html: Html = None,
    json: Json = False,
) -> None:
    """List the tunings and sweeps, or compare some.

    Example: `domain-cbir runs scans.db 1 2 --html runs.html`
    """
    collection = open_collection(db)
    found = collection.runs(ids or None)
    if html:
        save_runs_page(html, collection, found)
    if json:
        terminal.print_json(found)
        return
    for run in found if ids else []:
        show_run(run)
        say()
    if len(found) > 1 or (found and not ids):
        headers = (
            "run",
            "started",
            "kind",
            "method",
            "optimizer",
            "seed",
            "baseline",
            "tuned",
            "outcome",
            "profile",
        )
        terminal.print_table(headers, map(_summary, found), right=("run", "seed", "baseline", "tuned"))
    if not found:
        note("No runs yet. `tune` and `sweep` make them.")


def profiles(
    db: Db,
    activate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Rank by this one from now on.")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the one active before.")] = False,
    export: Annotated[str | None, typer.Option(metavar="NAME", help="Print this one as JSON.")] = None,
    import_file: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Add an exported one.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Another name for the one imported.")] = None,
    json: Json = False,
) -> None:
    """List, activate, roll back, export or import profiles.

    Example: `domain-cbir profiles scans.db --export weights-1 > weights.json`
    """
    if sum(map(bool, (activate, rollback, export, import_file))) > 1 or (name and not import_file):
        raise typer.BadParameter(
            "give one of --activate, --rollback, --export, and --import with its --name."
        )
    collection = open_collection(db)
    if export:
        terminal.print_json(collection.export_profile(export))
        return
    if import_file:
        note(f"Imported {collection.import_profile(import_file, name).name}. --activate puts it in force.")
    with terminal.progress_bar() as progress:
        if activate:
            collection.activate(activate, progress=progress)
        elif rollback:
            collection.rollback(progress=progress)
    if json:
        terminal.print_json(collection.profiles())
    else:
        rows = (("*" * one.active, one.name, one.run, _shares(one)) for one in collection.profiles())
        terminal.print_table(("active", "name", "run", "features"), rows, right=("active", "run"))


def show_run(run: Run) -> None:
    say(f"Run {run.run}: {run.kind} of {run.method} by {run.optimizer}, seed {run.seed}", style="bold")
    if run.trials:
        say(f"{counted(len(run.trials), 'trial')}, {sum(trial.pruned for trial in run.trials)} pruned.")
    if run.best_settings:
        say("Best: " + ", ".join(f"{key}={value:.4g}" for key, value in run.best_settings.items()))
    if run.contenders:
        _show_scores(run)
    say(run.verdict, style="green" if run.activated else "")
    if run.profile:
        say(
            f"The profile {run.profile} "
            + ("was activated." if run.activated else "was saved, and not activated.")
        )


def save_runs_page(path: Path, collection: "Collection", found: Sequence[Run]) -> None:
    from domain_cbir.report.runs_page import runs_page

    save_page(path, runs_page(collection, found))


def _show_scores(run: Run) -> None:
    def span(interval: tuple[float, float] | None, style: str) -> str:
        return " to ".join(format(bound, style) for bound in interval or ())

    fitness = run.options["fitness"]
    headers = (
        "held out",
        "mAP",
        "95% interval",
        "gain",
        "of the gain",
        "P@10",
        f"F1@{run.options['k']}",
        fitness,
    )
    rows = [
        (
            f"baseline ({run.options['baseline']})" if name == "baseline" else name,
            f"{one.map:.3f}",
            span(one.map_interval, ".3f"),
            *(("", "") if name == "baseline" else (f"{one.gain:+.3f}", span(one.gain_interval, "+.3f"))),
            f"{one.precision_at_10:.3f}",
            f"{one.f1:.3f}",
            "" if fitness in ("map", "f1") else f"{one.fitness:.3f}",
        )
        for name, one in run.contenders.items()
    ]
    terminal.print_table(headers, rows, right=headers[1:])
    if run.options.get("apart"):
        say("Each query was ranked among the items held out with it, and P@10 is scaled up from there.")
    if run.method in run.rivals:
        say("For `tuned`, each half of the groups chose the other's method, so the choice flatters nothing.")
    things = "judgements" if run.options.get("from_feedback") else "labelled items"
    say(f"{run.queries:,} queries among {run.items:,} {things}, in {counted(run.folds, 'fold')}.")


def _summary(run: Run) -> tuple[object, ...]:
    scores = (one and f"{one.map:.3f}" for one in (run.baseline, run.tuned))
    outcome = "activated" if run.activated else run.status
    return run.run, run.started, run.kind, run.method, run.optimizer, run.seed, *scores, outcome, run.profile


def _shares(profile: ProfileInfo) -> str:
    shares = (f"{title.partition(':')[0]} {share:.0%}" for title, share in profile.weights.items() if share)
    return ", ".join(shares) + ("; blocks weighted" if profile.blocks else "")
