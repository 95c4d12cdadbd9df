"""Extracts features that a collection's files were not indexed with."""

from itertools import islice

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.indexing.pool import read_all
from domain_cbir.indexing.reading import Reader
from domain_cbir.results import Progress
from domain_cbir.store.database import Store
from domain_cbir.store.records import Content

_FILES_PER_COMMIT = 32


def add_features(
    store: Store, domain: Domain, profile: Profile, workers: int | None, progress: Progress
) -> int:
    """Store the profile's vectors for every frame, or raise. Returns how many files were decoded."""
    terms = tuple(term for term in profile.extractors.values() if store.files.lacking([term.key]))
    lacking = store.files.lacking(term.key for term in terms)
    sources = {one.digest: one.source for one in lacking if one.state == "present" and one.source.exists()}
    outcomes = enumerate(read_all(Reader(domain, store.settings.secret, terms), sources.values(), workers), 1)
    while batch := list(islice(outcomes, _FILES_PER_COMMIT)):
        with store.writing():
            for _, (_, content) in batch:
                if isinstance(content, Content) and content.digest in sources:
                    store.vectors.add(content)
        progress("Extracting features", batch[-1][0], len(sources))
    if left := store.files.lacking(term.key for term in terms):
        raise CbirError(
            f"The features stay as they were, because {len(left)} indexed files are missing or have changed, "
            f"such as {left[0].source.path}. Connect their drive, or index their folder with --prune; "
            "then run this again."
        )
    return len(sources)
