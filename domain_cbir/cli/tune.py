"""`tune` and `sweep`: learning from labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.history import save_runs_page, show_run
from domain_cbir.cli.options import Conditions, Db, Html, Json, Scheduler, Seed, open_collection, parsed_where
from domain_cbir.optimizers import OPTIMIZERS
from domain_cbir.runs import Run

if TYPE_CHECKING:
    from domain_cbir.collection import Collection

INTERRUPTED = 130  # what a shell gives for Ctrl-C
_OPTIMIZERS = ", ".join(OPTIMIZERS)

Method = Annotated[
    str, typer.Option(metavar="NAME", help="auto, weights, select, blocks, extraction, projection or graph.")
]
Start = Annotated[
    str | None, typer.Option("--profile", metavar="NAME", help="Start from this profile, not the active one.")
]
Budget = Annotated[int | None, typer.Option(help="Evaluations in each search; each method has its default.")]
Fitness = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="map (the default), precision, f1, precision_plus_recall, perf or precision_curve.",
    ),
]
Top = Annotated[int | None, typer.Option("-k", help="How many hits precision and recall look at: 20.")]
By = Annotated[
    str | None, typer.Option(metavar="feature|dimension", help="What gets a weight: each feature.")
]
Grid = Annotated[int | None, typer.Option(help="Blocks share a weight in a grid this many cells across: 8.")]
Queries = Annotated[int | None, typer.Option(help="The most training queries: 300.")]


def tune(
    db: Db,
    method: Method = "auto",
    optimizer: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{_OPTIMIZERS}; by default, pso.")
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="default|published", help="The optimizer's settings.")
    ] = "default",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one of those settings.")
    ] = None,
    from_sweep: Annotated[
        int | None, typer.Option(metavar="RUN", help="Take that sweep's best settings.")
    ] = None,
    from_feedback: Annotated[
        bool, typer.Option("--from-feedback", help="Learn from the sessions' judgements, not from labels.")
    ] = False,
    budget: Budget = None,
    fitness: Fitness = None,
    k: Top = None,
    by: By = None,
    grid: Grid = None,
    block_weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own grid of block weights, to compare with.")
    ] = None,
    queries: Queries = None,
    profile: Start = None,
    where: Conditions = None,
    name: Annotated[str | None, typer.Option(help="A name for the new profile.")] = None,
    activate: Annotated[bool, typer.Option("--activate/--no-activate", help="If it proves better.")] = True,
    seed: Seed = 0,
    html: Html = None,
    json: Json = False,
) -> None:
    """Learn a better ranking from the labels. It is activated only if it wins on items that it has not seen.

    Example: `domain-cbir tune scans.db --method weights --optimizer gsa --html tuning.html`
    """
    conditions, changes = parsed_where(where), parsed_where(settings, "--set")
    collection = open_collection(db)
    with terminal.progress_bar() as progress:
        run = collection.tune(
            method,
            optimizer,
            profile=profile,
            where=conditions,
            name=name,
            activate=activate,
            from_sweep=from_sweep,
            from_feedback=from_feedback,
            progress=progress,
            preset=preset,
            settings={key.strip(): values[-1] for key, values in changes.items()},
            block_weights=block_weights,
            budget=budget,
            fitness=fitness,
            k=k,
            by=by,
            grid=grid,
            queries=queries,
            seed=seed,
        )
    _report(collection, run, html, json)


def sweep(
    db: Db,
    optimizer: Annotated[str, typer.Option(metavar="NAME", help=f"{_OPTIMIZERS}.")] = "pso",
    trials: Annotated[int, typer.Option(min=1, help="In all: the same command with more carries on.")] = 20,
    seeds: Annotated[int, typer.Option(min=1, help="Searches in each trial.")] = 3,
    workers: Annotated[int, typer.Option(min=1, help="Trials at once. One already uses every core.")] = 1,
    scheduler: Scheduler = None,
    method: Method = "auto",
    budget: Budget = None,
    fitness: Fitness = None,
    k: Top = None,
    by: By = None,
    grid: Grid = None,
    queries: Queries = None,
    profile: Start = None,
    where: Conditions = None,
    seed: Seed = 0,
    html: Html = None,
    json: Json = False,
) -> None:
    """Search an optimizer's own settings, such as its population and rates, for `tune --from-sweep`.

    Example: `domain-cbir sweep scans.db --optimizer pso --trials 30`
    """
    conditions = parsed_where(where)
    collection = open_collection(db)
    with terminal.progress_bar() as progress:
        run = collection.sweep(
            optimizer,
            trials,
            method=method,
            seeds=seeds,
            workers=workers,
            scheduler=scheduler,
            profile=profile,
            where=conditions,
            progress=progress,
            budget=budget,
            fitness=fitness,
            k=k,
            by=by,
            grid=grid,
            queries=queries,
            seed=seed,
        )
    _report(collection, run, html, json)


def _report(collection: "Collection", run: Run, html: Path | None, json: bool) -> None:
    terminal.print_json(run) if json else show_run(run)
    if html:
        save_runs_page(html, collection, [run])
    if run.status == "interrupted":
        raise typer.Exit(INTERRUPTED)
