"""Finds, describes, imports and activates profiles."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError
from domain_cbir.features.blocks import block_edges
from domain_cbir.features.catalogue import FEATURES, PRESETS
from domain_cbir.features.profile import Profile
from domain_cbir.results import BlockMap, Progress
from domain_cbir.runs import ProfileInfo, Run
from domain_cbir.search.corpus import Corpus
from domain_cbir.store.profiles import DEFAULT, NamedProfile

if TYPE_CHECKING:
    from domain_cbir.ranking.definitions import ProfileFile

_RENEW = "Run `index` on any of the collection's folders, which puts it out of force. Then `tune` again."


def find(corpus: Corpus, name: str | None) -> NamedProfile:
    """Return the active profile for no name; else a saved one, or the one that a list of features spells."""
    if not name:
        return _up_to_date(corpus.profiles.active(), _RENEW)
    if saved := corpus.profiles.get(name.strip().lower()):
        return _up_to_date(saved)
    try:
        profile = Profile.parse(name, default=corpus.settings["features"], replacing=corpus.profiles.kept())
    except CbirError as error:
        if re.search("[:,]", name):
            raise
        if name.strip().lower() in corpus.profiles.corpora():
            raise CbirError(_unknown(corpus, name)) from error
        raise CbirError(f"{_unknown(corpus, name)} As a feature: {error}") from error
    return NamedProfile(name, profile, corpus.profiles.run_of(profile))


def saved(corpus: Corpus, name: str) -> NamedProfile:
    """Return a saved profile, even one that is out of date."""
    if not (named := corpus.profiles.get(name.strip().lower())):
        raise CbirError(_unknown(corpus, name))
    return named


def describe(corpus: Corpus, named: NamedProfile) -> ProfileInfo:
    """Return what users are shown of a profile."""
    blocks = {}
    for term in named.profile.terms:
        if term.parts and term.distance == "blocks":
            edges = block_edges(term.options["block_size"]).tolist()
            weights = np.reshape(term.parts, (len(edges) - 1, -1)) / np.mean(term.parts)
            blocks[term.title] = BlockMap(edges, weights.tolist())
    active = named.name == corpus.profiles.activations()[-1]
    features, shares = str(named.profile), named.profile.shares
    return ProfileInfo(named.name, active, named.run, named.created, features, shares, blocks, corpus.name)


def free_name(corpus: Corpus, name: str) -> str:
    """Return a name for a new profile as it is stored, or raise `CbirError` if it cannot be used."""
    name = name.strip().lower()
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise CbirError(f"{name!r} cannot name a profile. Use up to 64 letters, digits, dots and hyphens.")
    if name in (DEFAULT, *corpus.profiles.corpora(), *FEATURES, *PRESETS):
        raise CbirError(f"The name {name} is taken, by a profile or a feature. Choose another with --name.")
    return name


def exported(named: NamedProfile, domain: Domain) -> dict[str, Any]:
    """Return a profile as JSON values."""
    return {"name": named.name, "domain": domain.name, **_up_to_date(named).profile.as_data()}


def require_domain(export: "ProfileFile", domain: Domain, path: Path) -> None:
    """Raise an error if an exported profile is another domain's."""
    if export.domain not in ("", domain.name):
        raise CbirError(
            f"{path} is a profile of another domain, {export.domain[:40]!r}, and this collection is "
            f"{domain.name}. Import it into a collection of its own kind."
        )


def add_export(corpus: Corpus, export: "ProfileFile", name: str | None) -> NamedProfile:
    """Save an exported profile under `name`, or under its own."""
    export.profile.require_subject(corpus.subject)
    with corpus.store.writing():
        name = free_name(corpus, name or export.name)
        corpus.profiles.add(name, export.profile, corpus.profiles.run_of(export.profile))
        return saved(corpus, name)


def activate(corpus: Corpus, name: str | None, progress: Progress, *, won: Run | None = None) -> NamedProfile:
    """Put a saved profile in force or, for None, the one before the present one.

    What it needs is extracted first, so a failure or a kill leaves the old one working.
    The run that `won` it its place is saved in the same transaction.
    """
    from domain_cbir.indexing.lock import one_run_at_a_time

    store = corpus.store
    corpus.renew_features(progress)
    with one_run_at_a_time(store, progress):
        earlier = corpus.profiles.activations()[:-1]
        if name is None and not earlier:
            raise CbirError("No profile has been activated, so there is none to roll back. `tune` makes one.")
        named = _up_to_date(saved(corpus, earlier[-1] if name is None else name))
        corpus.add_features(named.profile, progress)
        with store.reading():
            if not corpus.is_empty():
                corpus.cache().scan(named.profile)  # proves that it works, and spares the next query a wait
        with store.writing():
            corpus.profiles.roll_back() if name is None else corpus.profiles.activate(named.name)
            if won:
                store.runs.save(won)
            if corpus.vectors.keep_only(corpus.profiles.kept_features()):
                corpus.settings.new_revision(shrunk=True)  # so that the cache lets go of them too
        store.drop_stale_cache()
    return named


def _up_to_date(
    named: NamedProfile, advice: str = "Choose another profile, or `tune` again."
) -> NamedProfile:
    if named.outdated:
        raise CbirError(
            f"The profile {named.name} was made for another release's extractor of "
            f"{', '.join(named.outdated)}, and does not hold for this one's values. {advice}"
        )
    return named


def _unknown(corpus: Corpus, name: str) -> str:
    if other := corpus.profiles.corpora().get(name.strip().lower()):
        return f"The profile {name} ranks {other}, not {corpus.name}. `profiles` lists the others."
    return f"There is no profile {name!r}. The collection has: {', '.join(corpus.profiles.names())}."
