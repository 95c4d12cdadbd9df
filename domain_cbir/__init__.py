"""Find similar CT and MRI series, cotton samples and photos. Start with `Collection`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from domain_cbir.errors import CbirError, Conflict, SkipKind
from domain_cbir.registry import exported_names
from domain_cbir.results import (
    Case,
    Evaluation,
    Hit,
    IndexReport,
    Info,
    Item,
    LabelReport,
    NothingUsable,
    NoVote,
    Pair,
    Result,
    Results,
    Session,
    SpanId,
    Vote,
    as_json,
)
from domain_cbir.runs import Fit, FitOptions, ProfileInfo, Run, TuningOptions

if TYPE_CHECKING:
    from domain_cbir.collection import Collection
    from domain_cbir.features.picture import Picture
    from domain_cbir.features.profile import Profile
    from domain_cbir.ranking.measure import Measure
    from domain_cbir.ranking.ranker import Ranker
    from domain_cbir.report.pages import write_page
    from domain_cbir.report.query_page import query_page
    from domain_cbir.report.score_pages import evaluation_page, runs_page
    from domain_cbir.search.listing import NoSuchItem, Page
    from domain_cbir.search.notebook import Marks
    from domain_cbir.search.queries import Reading, Readings
    from domain_cbir.sources.walk import is_system_folder
    from domain_cbir.spanning.span import Span
    from domain_cbir.store.saved_searches import SavedSearch
    from domain_cbir.upkeep.checkup import Checkup
    from domain_cbir.upkeep.erasure import Forgotten
    from domain_cbir.upkeep.relocation import Relocated
    from domain_cbir.watching.loop import Update

# Loaded on first use, so that `domain-cbir --help` does not wait for NumPy.
_MODULE_OF = {
    "Checkup": "domain_cbir.upkeep.checkup",
    "Collection": "domain_cbir.collection",
    "Forgotten": "domain_cbir.upkeep.erasure",
    "Marks": "domain_cbir.search.notebook",
    "Measure": "domain_cbir.ranking.measure",
    "NoSuchItem": "domain_cbir.search.listing",
    "Page": "domain_cbir.search.listing",
    "Picture": "domain_cbir.features.picture",
    "Profile": "domain_cbir.features.profile",
    "Ranker": "domain_cbir.ranking.ranker",
    "Reading": "domain_cbir.search.queries",
    "Readings": "domain_cbir.search.queries",
    "Relocated": "domain_cbir.upkeep.relocation",
    "SavedSearch": "domain_cbir.store.saved_searches",
    "Span": "domain_cbir.spanning.span",
    "Update": "domain_cbir.watching.loop",
    "evaluation_page": "domain_cbir.report.score_pages",
    "is_system_folder": "domain_cbir.sources.walk",
    "query_page": "domain_cbir.report.query_page",
    "runs_page": "domain_cbir.report.score_pages",
    "write_page": "domain_cbir.report.pages",
}

__all__ = [
    "Case",
    "CbirError",
    "Checkup",
    "Collection",
    "Conflict",
    "Evaluation",
    "Fit",
    "FitOptions",
    "Forgotten",
    "Hit",
    "IndexReport",
    "Info",
    "Item",
    "LabelReport",
    "Marks",
    "Measure",
    "NoSuchItem",
    "NoVote",
    "NothingUsable",
    "Page",
    "Pair",
    "Picture",
    "Profile",
    "ProfileInfo",
    "Ranker",
    "Reading",
    "Readings",
    "Relocated",
    "Result",
    "Results",
    "Run",
    "SavedSearch",
    "Session",
    "SkipKind",
    "Span",
    "SpanId",
    "TuningOptions",
    "Update",
    "Vote",
    "as_json",
    "evaluation_page",
    "is_system_folder",
    "query_page",
    "runs_page",
    "write_page",
]


__all__ += exported_names()


def __getattr__(name: str) -> Any:
    if not (module := _MODULE_OF.get(name) or exported_names().get(name)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(module), name)
