"""Tuning's speed beside its peers, and its memory: `python -m workflows.tuning_speed COMMAND`."""

import json
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from domain_cbir import CbirError, Collection, Profile
from workflows.common.running import WorkFolder, run, working_in
from workflows.common.tables import print_table
from workflows.inputs.sets import COREL, TRAIN, DataFolder
from workflows.inputs.synthetic import synthetic_collection
from workflows.measuring.timing import seconds_of
from workflows.papers import method1
from workflows.peers import extracting, mealpy_pso

QUERIES, PARTICLES, WORKING_SIDE = 100, 32, 256
Rounds = Annotated[int, typer.Option(min=1, help="The sides take turns, and each time is the median.")]
# A process inherits its parent's peak, so a small one stands between this program and the command.
_WATCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(code)
"""


def weights(
    data: DataFolder,
    mealpy_python: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="Has mealpy installed.")],
    epochs: Annotated[int, typer.Option(min=1, help="Of 32 particles.")] = 100,
    rounds: Rounds = 3,
    work: WorkFolder = None,
) -> None:
    """Weigh 11 features for 100 queries against 1,000 items, beside mealpy's PSO."""
    with working_in(work) as folder:
        collection = COREL.indexed(data, folder / "method3", "method3")
        fit = partial(
            collection.fit, "weights", "pso", preset="published", fitness="precision", queries=QUERIES
        )
        fit(budget=4)  # loads the kernels
        distances, relevant = peer_cases(collection)
        np.savez(folder / "cases.npz", distances=distances, relevant=relevant)
        times = []
        for _ in range(rounds):
            peer = _run_mealpy(mealpy_python, folder / "cases.npz", epochs)
            began = time.perf_counter()
            ours = fit(budget=peer["evaluations"])
            whole, setup = time.perf_counter() - began, seconds_of(lambda: fit(budget=4))
            times.append((whole, setup, peer["seconds"], seconds_of(lambda: peer_cases(collection))))
    whole, setup, their_search, their_setup = map(statistics.median, zip(*times, strict=True))
    point = np.array([term.weight for term in Profile.parse(ours.features).terms])
    print(
        f"{len(distances)} features x {len(relevant)} queries x {relevant.shape[1]:,} items, "
        f"{peer['evaluations']:,} evaluations, mealpy {peer['version']}. "
        f"Training P@20: ours {ours.fitness:.4f} ({mealpy_pso.precision(point, distances, relevant):.4f} by "
        f"the peer's objective), theirs {peer['fitness']:.4f}.\n"
    )
    _print_race(
        ("the search: `fit`, less a `fit` of 4 evaluations", whole - setup, their_search),
        ("with reading the collection and working out the distances", whole, their_search + their_setup),
    )


def extraction(
    data: DataFolder,
    agents: Annotated[int, typer.Option(min=1, help="The sample that the peer is timed on.")] = 20,
    evaluations: Annotated[int, typer.Option(min=4, help="Published: 50 agents x 20.")] = method1.EVALUATIONS,
    rounds: Rounds = 1,
    work: WorkFolder = None,
) -> None:
    """Run method 1, beside extracting again for each agent with OpenCV and PyWavelets."""
    with working_in(work) as folder:
        collection = COREL.indexed(data, folder / "method1", "method1")
        pictures, random = _training_pictures(collection), np.random.default_rng(0)
        sample = [(random.random(16), random.uniform(-np.pi, np.pi, 4)) for _ in range(agents)]
        method1.learn(collection, "method1", 4, 0)  # loads the kernels
        times = [
            (
                seconds_of(lambda: method1.learn(collection, "method1", evaluations, 0)),
                seconds_of(lambda: [extracting.extract(pictures, *agent) for agent in sample]),
            )
            for _ in range(rounds)
        ]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(
        f"Ours is the whole search, with decoding and ranking. The peer only extracts, from pictures that "
        f"are decoded and converted already; it is timed on {agents} agents and scaled.\n"
    )
    _print_race((f"{evaluations:,} agents x {len(pictures)} pictures", ours, theirs * evaluations / agents))


def memory(
    items: Annotated[int, typer.Option(min=20, help="Labelled synthetic photos.")] = 100_000,
    features: Annotated[str, typer.Option(help="Fewer are quicker to index.")] = "default",
    budget: Annotated[int | None, typer.Option(help="Evaluations in each search.")] = None,
    work: WorkFolder = None,
) -> None:
    """Measure the peak resident memory of `domain-cbir tune`."""
    with working_in(work) as folder:
        collection = synthetic_collection(folder / f"synthetic-{items}", items, features)
        peak, tuning = _peak_of_tuning(collection, *(["--budget", str(budget)] if budget else []))
        row = f"{collection.info().items:,}", f"{tuning['items']:,}", f"{peak / 1e6:,.0f} MB"
    print_table(("items", "tuned on", "peak memory", "time"), [(*row, f"{tuning['seconds']:.0f} s")])


def peer_cases(collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The distances and the relevance of the queries that `fit` draws at seed 0, as the peer takes them."""
    ids, ranker = collection.ranker()
    label_of = {item.id: item.label for item in collection.items()}
    labels = np.array([label_of[item] for item in ids])
    queries = np.sort(np.random.default_rng(0).choice(len(ids), min(QUERIES, len(ids)), replace=False))
    matrices = [ranker.vectors[term.key] for term in ranker.profile.terms]
    distances = np.stack(
        [
            one.between(matrix, matrix[queries]).T
            for one, matrix in zip(ranker.measures, matrices, strict=True)
        ]
    )
    relevant, rows = labels[queries, None] == labels, np.arange(len(queries))
    distances[:, rows, queries], relevant[rows, queries] = 1e9, False  # a query must not find itself
    return distances.reshape(len(distances), -1), relevant


def _run_mealpy(python: Path, cases: Path, epochs: int) -> dict[str, Any]:
    command = [str(one) for one in (python, mealpy_pso.__file__, cases, PARTICLES, epochs)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise CbirError(f"{python} cannot run mealpy: {reason}. Install it in an environment of its own.")
    return json.loads(done.stdout)


def _peak_of_tuning(collection: Collection, *options: str) -> tuple[int, dict[str, object]]:
    """The largest resident size in bytes, and the run."""
    command = [sys.executable, "-m", "domain_cbir", "tune", str(collection.path), "--json", *options]
    done = subprocess.run([sys.executable, "-c", _WATCHER, *command], capture_output=True, text=True)
    if done.returncode:
        raise CbirError(f"`domain-cbir tune` failed. {done.stderr.strip()}")
    tuning, peak = done.stdout.rsplit(maxsplit=1)
    return int(peak), json.loads(tuning)


def _training_pictures(collection: Collection) -> list[extracting.Prepared]:
    origins, pictures = [item.origins[0] for item in collection.items(where=TRAIN)], []
    for origin, views in collection.previews(origins, WORKING_SIDE):
        if isinstance(views, str):
            raise CbirError(f"{origin.path} {views}")
        pictures.append(extracting.prepare(views["photo"]))
    return pictures


def _print_race(*rows: tuple[str, float, float]) -> None:
    print_table(
        ("timed", "ours", "theirs", "as fast"),
        ((name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}x") for name, ours, theirs in rows),
    )


if __name__ == "__main__":
    run(weights, extraction, memory)
