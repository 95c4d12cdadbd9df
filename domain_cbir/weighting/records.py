"""From a user's choices to a run's record."""

import platform
from dataclasses import fields
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from domain_cbir.errors import CbirError
from domain_cbir.runs import Run
from domain_cbir.store.database import Store
from domain_cbir.weighting.experiment import Experiment
from domain_cbir.weighting.recipe import Recipe


def recipe_for(
    store: Store, method: str, optimizer: str | None, choices: dict[str, Any], sweep: int | None = None
) -> Recipe:
    """With a `sweep`, its best settings, and whatever else it ran under that `choices` do not change."""
    known = [one.name for one in fields(Recipe)]
    if unknown := choices.keys() - known:
        raise CbirError(f"There is no option {min(unknown)!r}. Choose from: {', '.join(known)}.")
    given: dict[str, Any] = {
        name: value for name, value in (choices | {"optimizer": optimizer}).items() if value is not None
    }
    if sweep is None:
        return Recipe(method=method, **given)
    run = store.runs.get(sweep)
    if not run.best_settings:
        raise CbirError(f"Run {sweep} is not a sweep with a finished trial. `runs` lists them.")
    if optimizer not in (None, run.optimizer):
        raise CbirError(
            f"Sweep {sweep} found settings for {run.optimizer}, not {optimizer}. Leave out --optimizer."
        )
    given = {name: run.options[name] for name in Recipe().options} | given
    given |= {"optimizer": run.optimizer, "settings": run.best_settings | dict(given.get("settings", {}))}
    return Recipe(method=run.method if method == "auto" else method, **given)


def begin(kind: str, experiment: Experiment, **options: Any) -> Run:
    recipe = experiment.recipe
    packages = "domain-cbir", "numpy", "numba", *(["optuna"] if kind == "sweep" else [])
    return Run(
        kind=kind,
        method=recipe.method,
        optimizer=recipe.optimizer,
        seed=recipe.seed,
        settings=recipe.optimizer_settings,
        options={
            **recipe.options,
            "start": experiment.start.named.name[:200],
            "baseline": experiment.baseline_name,
            "apart": experiment.apart,
            "block_weights": recipe.block_weights and str(recipe.block_weights),
            "from_feedback": experiment.by_feedback,
            "labels": experiment.labels_digest,
            **options,
        },
        versions={"python": platform.python_version()} | {name: version(name) for name in packages},
        started=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        items=len(experiment.bench.items),
        queries=len(experiment.queries),
        folds=len(experiment.held_out),
    )
