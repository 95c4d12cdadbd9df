"""A genetic algorithm selects among 11 features and then weighs them, on corel1000."""

from itertools import pairwise

import numpy as np

from domain_cbir import Profile
from workflows.common.tables import print_table
from workflows.inputs.sets import COREL, TEST, TRAIN
from workflows.measuring.scoring import Scorer
from workflows.papers.study import Study, print_claims, print_scores

EVALUATIONS = 100 * (100 + 300)  # `select` gives the first quarter to selection
QUERIES = 100


def reproduce(study: Study) -> None:
    collection = COREL.indexed(study.data, study.work / "method3", "method3")
    fits = [
        collection.fit(
            "select",
            "ga",
            where=TRAIN,
            rivals=True,
            preset="published",
            fitness="precision_plus_recall",
            queries=QUERIES,
            budget=study.size(EVALUATIONS),
            seed=seed,
        )
        for seed in range(study.seeds)
    ]
    stages = {
        "6 features": ["method3_baseline"],
        "11 features": ["method3"],
        "selected": [fit.rivals["selection alone"] for fit in fits],
        "weighted": [fit.features for fit in fits],
    }
    scorer = Scorer(collection, TEST)
    scores = {name: scorer.by_seed(each) for name, each in stages.items()}
    print_scores(COREL.name, scores, scorer.groups, "precision", "recall", "map")
    claims = [(later, earlier) for earlier, later in pairwise(stages)]
    print_claims(claims, scores, scorer.groups, "precision", "map")
    print_table(
        ("P@20 of", *stages),
        (
            (label, *(f"{one['precision'][:, scorer.labels == label].mean():.3f}" for one in scores.values()))
            for label in np.unique(scorer.labels)
        ),
    )
    weights = np.array([[term.weight for term in Profile.parse(fit.features).terms] for fit in fits])
    kept = np.array([[term.weight > 0 for term in Profile.parse(one).terms] for one in stages["selected"]])
    print_table(
        ("feature", f"selected, of {study.seeds} seeds", "mean weight"),
        (
            (f"`{term.name}`", kept[:, place].sum(), f"{weights[:, place].mean():.2f}")
            for place, term in enumerate(Profile.parse("method3").terms)
        ),
    )
