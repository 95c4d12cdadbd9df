"""Particle swarm weighs the blocks of cotton photos, on cotton_linter."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from domain_cbir import Collection, Item
from workflows.inputs.sets import LINTER, LINTER_BY_SURFACE
from workflows.measuring.scoring import Scorer, Scores, stacked
from workflows.papers.block_sizes import print_query_times
from workflows.papers.study import Study, print_claims, print_scores

EVALUATIONS = 32 * 100  # the paper gives the particles, but not the iterations
BLOCKS_ACROSS, FOLDS = 22, 5
GIVEN = "1,2,1\n2,4,2\n1,2,1\n"  # stands in for a user, who trusts the middle of the photo most
RIVALS = ("equal blocks", "0/1 blocks", "given blocks")


def reproduce(study: Study) -> None:
    for one in (LINTER, LINTER_BY_SURFACE):
        collection = one.indexed(study.data, study.work / "method2", "method2")
        scorer = Scorer(collection)
        runs = [cross_validate(collection, scorer, study, seed) for seed in range(study.seeds)]
        scores = {name: stacked([run[name] for run in runs]) for name in runs[0]}
        print_scores(one.name, scores, scorer.groups, "precision", "recall", "f1", "map")
        print_claims([("PSO", rival) for rival in RIVALS], scores, scorer.groups, "precision", "recall")
    print_query_times(collection, study.size(1960))


def cross_validate(collection: Collection, scorer: Scorer, study: Study, seed: int) -> dict[str, Scores]:
    """Each query is answered with weights that were learned without any photo of its group."""
    folds = _deal(collection, study.work / "folds.csv", seed)
    given = study.work / "given.csv"
    given.write_text(GIVEN, encoding="utf-8")
    fold_of_query = np.array([folds[item] for item in scorer.ids])
    scores: dict[str, Scores] = defaultdict(dict)
    for fold in np.unique(fold_of_query):
        fit = collection.fit(
            "blocks",
            "pso",
            where={"fold": [str(other) for other in range(FOLDS) if other != fold]},
            rivals=True,
            preset="published",
            fitness="f1",
            grid=BLOCKS_ACROSS,
            block_weights=given,
            budget=study.size(EVALUATIONS),
            seed=seed,
        )
        held_out = fold_of_query == fold
        for name, features in (fit.rivals | {"PSO": fit.features}).items():
            for measure, values in scorer.scores(features).items():
                scores[name].setdefault(measure, np.full_like(values, np.nan))[held_out] = values[held_out]
    return scores


def _deal(collection: Collection, file: Path, seed: int) -> dict[int | None, int]:
    """Deals whole groups into folds, label by label, and stores each item's as its `fold`."""
    groups: dict[object, list[Item]] = defaultdict(list)
    for item in collection.items():
        groups[item.group or item.id].append(item)
    random = np.random.default_rng(seed)
    order = sorted(groups.values(), key=lambda group: (group[0].label or "", random.random()))
    dealt = [(item, turn % FOLDS) for turn, group in enumerate(order) for item in group]
    with open(file, "w", newline="", encoding="utf-8") as opened:
        rows = ((item.paths[0], item.label, fold) for item, fold in dealt)
        csv.writer(opened).writerows([("path", "label", "fold"), *rows])
    collection.label(file)
    return {item.id: fold for item, fold in dealt}
