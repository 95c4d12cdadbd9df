"""Extracts features that a collection's files were not indexed with."""

from dataclasses import replace
from itertools import islice

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.indexing.lock import one_run_at_a_time
from domain_cbir.indexing.pool import Pool, read_all
from domain_cbir.indexing.reader import Reader, has_same_pictures
from domain_cbir.results import Progress, Skipped
from domain_cbir.store.database import Store
from domain_cbir.store.profiles import DEFAULT

_FILES_PER_COMMIT = 32


def switch_features(store: Store, domain: Domain, profile: Profile, workers: Pool, progress: Progress) -> int:
    """Make these the collection's features. Returns how many files were decoded."""
    with one_run_at_a_time(store, progress):
        decoded = add_features(store, domain, profile, workers, progress)
        _settle_on(store, profile, DEFAULT)  # whatever was tuned, was tuned for the old features
    return decoded


def has_outdated_features(store: Store) -> bool:
    """Return whether another version of an extractor made any of the stored vectors."""
    return bool(
        store.vectors.other_versions(store.profiles.kept_features()) or store.profiles.active().outdated
    )


def renew_features(store: Store, domain: Domain, workers: Pool, progress: Progress) -> int:
    """Extract anew whatever another version of its extractor made. Returns how many files were decoded."""
    if not has_outdated_features(store):
        return 0
    with one_run_at_a_time(store, progress):
        active, default = store.profiles.active(), store.profiles.default()
        # What was tuned on the old values does not hold for the new.
        kept = default.extractors if active.outdated else store.profiles.kept_features()
        decoded = add_features(store, domain, Profile(tuple(kept.values())), workers, progress)
        _settle_on(store, default, DEFAULT if active.outdated else active.name)
    return decoded


def add_features(store: Store, domain: Domain, profile: Profile, workers: Pool, progress: Progress) -> int:
    """Store the profile's vectors for every frame, or raise. Returns how many files were decoded."""
    terms = tuple(term for term in profile.extractors.values() if store.files.lacking([term.key]))
    lacking = store.files.lacking(term.key for term in terms)
    sources = {one.digest: one.source for one in lacking if one.state == "present" and one.source.exists()}
    digests = {source: digest for digest, source in sorted(sources.items(), key=lambda entry: entry[1].path)}
    read = read_all(Reader(domain, store.settings.secret, terms), digests, workers)
    outcomes = enumerate(((digests[source], content) for source, content in read), 1)
    reasons: dict[str, str] = {}
    while batch := list(islice(outcomes, _FILES_PER_COMMIT)):
        with store.writing():
            for _, (digest, content) in batch:
                if isinstance(content, Skipped):
                    reasons[digest] = content.reason
                elif has_same_pictures(content.digest, digest):
                    store.vectors.add(replace(content, digest=digest))
                    reasons[digest] = content.problem or ""
        progress("Extracting features", batch[-1][0], len(sources))
    if left := store.files.lacking(term.key for term in terms):
        source, reason = left[0].source, reasons.get(left[0].digest)
        others = f" ({len(left) - 1:,} more files are in the way too)" if left[1:] else ""
        cause = f": {reason}" if reason else f" is missing or has changed. {source.next_step}"
        raise CbirError(f"The features cannot change{others}. {source.path}{cause}. Then run this again.")
    return len(sources)


def _settle_on(store: Store, default: Profile, active: str) -> None:
    """In one step, put these in force and drop every other feature's values."""
    with store.writing():
        store.settings.update(features=str(default))
        store.profiles.activate(active)
        store.vectors.keep_only(store.profiles.kept_features())
        store.settings.new_revision(shrunk=True)
    store.drop_stale_cache()
