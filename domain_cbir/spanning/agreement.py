"""Finds the one profile by which several collections are searched, or says how they differ."""

from collections.abc import Sequence
from dataclasses import replace

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.layers import LayeredProfile
from domain_cbir.search.corpus import Part
from domain_cbir.spelling import first_few
from domain_cbir.store.profiles import DEFAULT, NamedProfile
from domain_cbir.tuning import profiles


def agreed_profile(parts: Sequence[Part], name: str | None) -> NamedProfile:
    """Return the profile of this name, or the active one. Every part that has such a one must have the same.

    A saved profile need be in only one of them. Its `run` is an outer id, of the part that tuned it.
    """
    saved = [part for part in parts if name and part.corpus.profiles.get(name.strip().lower())]
    (home, first), *others = found = [(part, _find(part, name)) for part in saved or parts]
    for part, named in others:
        if difference := _difference(named.profile, first.profile):
            raise CbirError(
                f"{_path(part)} cannot be searched with {_path(home)}, because its profile {named.name} "
                f"{difference}. {_remedy(parts, home, first, named)}"
            )
    if isinstance(first.profile, LayeredProfile) and first.profile.layer.relative:
        raise CbirError(
            f"The profile {first.name} has a {first.profile.layer.name}, which is made of one collection's "
            "own items, so its distances cannot be compared with another's. Search with --profile default."
        )
    runs = (part.outer(named.run) for part, named in found if named.run)
    return replace(first, run=next(runs, None))


def _find(part: Part, name: str | None) -> NamedProfile:
    try:
        return profiles.find(part.corpus, name)
    except CbirError as error:
        raise CbirError(f"{_path(part)}: {error}") from error


def _difference(theirs: Profile, ours: Profile) -> str | None:
    """Complete "its profile ...", unless the two give the same distances."""
    their_terms, our_terms = ({(one.key, one.distance): one for one in each.terms} for each in (theirs, ours))
    lacking = [our_terms[key] for key in our_terms if key not in their_terms]
    further = [their_terms[key] for key in their_terms if key not in our_terms]
    for term in further:
        if term.feature.pretrained and any(one.title == term.title for one in lacking):
            return f"has {term.title} from another model, or from another form of it"
    if lacking or further:
        sides = ("has", further), ("lacks", lacking)
        return " and ".join(
            f"{verb} {first_few([one.title for one in terms])}" for verb, terms in sides if terms
        )
    if _layer(theirs) != _layer(ours):
        return "was tuned otherwise"
    for key, term in their_terms.items():
        if (term.weight, term.parts) != (our_terms[key].weight, our_terms[key].parts):
            return f"weighs {term.title} otherwise"
    return None


def _layer(profile: Profile) -> object:
    return (profile.layer, profile.share) if isinstance(profile, LayeredProfile) else None


def _remedy(parts: Sequence[Part], home: Part, ours: NamedProfile, theirs: NamedProfile) -> str:
    defaults = [part.corpus.profiles.default() for part in parts]
    if {ours.name, theirs.name} != {DEFAULT} and not any(_difference(one, defaults[0]) for one in defaults):
        tuned = theirs.name if ours.name == DEFAULT else ours.name
        choices = "--profile default" + f" or --profile {tuned}" * (ours.name != theirs.name)
        return f"Search with {choices}, or give all one profile with `profiles --export` and `--import`."
    return (
        f"Give it the same features with `index --features`, which for {_path(home)} are {ours.profile}. "
        "Or list features that all have, with --profile."
    )


def _path(part: Part) -> str:
    return str(part.corpus.store.path)
