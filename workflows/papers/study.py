"""What every experiment is given, and the tables that each prints."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workflows.common.tables import print_table
from workflows.measuring.estimates import Estimate
from workflows.measuring.scoring import Scores

TITLES = {
    "map": "mAP",
    "precision_curve": "mean of P@k",
    "precision": "P@20",
    "recall": "R@20",
    "f1": "F1@20",
}


@dataclass(frozen=True)
class Study:
    data: Path
    work: Path
    out: Path
    seeds: int
    effort: float

    def size(self, published: int) -> int:
        return max(4, round(published * self.effort))


def print_scores(title: str, contenders: Mapping[str, Scores], groups: np.ndarray, *measures: str) -> None:
    print_table(
        (title, *(TITLES[measure] for measure in measures)),
        (
            (name, *(Estimate.of(one[measure], groups) for measure in measures))
            for name, one in contenders.items()
        ),
    )


def print_claims(
    claims: Iterable[tuple[str, str]], contenders: Mapping[str, Scores], groups: np.ndarray, *measures: str
) -> None:
    """Each claim names the better contender, then the worse. They are paired by query and by seed."""

    def judged(better: str, worse: str, measure: str) -> str:
        gain = Estimate.of(contenders[better][measure] - contenders[worse][measure], groups)
        return f"{gain.signed}, {gain.verdict}"

    print_table(
        ("claim", *(f"gain in {TITLES[measure]}" for measure in measures)),
        ((" > ".join(pair), *(judged(*pair, measure) for measure in measures)) for pair in claims),
    )
