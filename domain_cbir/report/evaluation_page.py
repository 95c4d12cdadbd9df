"""The page of an evaluation: scores with their intervals, by label, and the precision curves."""

from domain_cbir.collection import Collection
from domain_cbir.report.charts import line_chart
from domain_cbir.report.pages import render
from domain_cbir.results import Evaluation


def evaluation_page(collection: Collection, evaluation: Evaluation, *, notice: str = "") -> str:
    """The HTML of one file that needs no other."""
    by_rank, by_recall = evaluation.precision_curve, evaluation.precision_recall
    chance = ("a random ranking", evaluation.chance)
    ranks, recalls = range(1, len(by_rank) + 1), [level / 10 for level in range(len(by_recall))]
    charts = [
        line_chart({"this ranking": (ranks, by_rank)}, "items returned, k", "precision at k", level=chance),
        line_chart({"this ranking": (recalls, by_recall)}, "recall", "interpolated precision", level=chance),
    ]
    return render(
        "evaluation.html", notice=notice or collection.domain.notice, evaluation=evaluation, charts=charts
    )
