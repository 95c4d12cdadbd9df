"""A profile says which features a ranking uses: each with its settings, distance and weight.

Users write one as comma-separated terms, each `name[:setting=value]...`, with `/` between a list's numbers.
"""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features import embedding, models
from domain_cbir.features.blocks import blocks_across
from domain_cbir.features.catalogue import FEATURES, PRESETS
from domain_cbir.features.feature import MAX_BINS, Bins, Feature, numbers
from domain_cbir.features.picture import Subject

DISTANCES = ("manhattan", "euclidean", "root", "chi_square", "relative")
_IDENTITY = ("digest", "size")  # of a model: stored with its term, but not typed
_ALWAYS = ("distance", "weight", "parts")


@dataclass(frozen=True)
class Term:
    """One feature of a profile, with its settings, distance and weight."""

    name: str
    settings: tuple[tuple[str, Any], ...]  # only those that differ from the feature's defaults
    distance: str
    weight: float = 1.0
    parts: tuple[float, ...] = ()  # the relative weight of each value or block; none means equal

    @property
    def feature(self) -> Feature:
        return FEATURES[self.name]

    @property
    def options(self) -> dict[str, Any]:
        """Every setting, with defaults filled in."""
        return self.feature.defaults | dict(self.settings)

    @cached_property
    def key(self) -> str:
        """The name of its stored values. Terms that differ only in distance or weight share them."""
        # A model counts by its digest alone, so its folder may move.
        settings = (pair for pair in self.settings if not (pair[0] == "model" and self.feature.pretrained))
        return f"{self.name}@{self.feature.version}{_spelled(settings)}"

    @property
    def title(self) -> str:
        """The term as typed, less its weights."""
        own = [] if self.distance == self.feature.distance else [("distance", self.distance)]
        return self.name + _spelled([*(pair for pair in self.settings if pair not in self._identity), *own])

    @property
    def _identity(self) -> list[tuple[str, Any]]:
        return [pair for pair in self.settings if pair[0] in _IDENTITY and self.feature.pretrained]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.feature.dtype)

    @property
    def size(self) -> int:
        """The length of its vectors."""
        size = self.feature.size
        return size if isinstance(size, int) else size(**self.options)

    @property
    def part_count(self) -> int:
        """How many blocks it has or, with no blocks, how many values."""
        return blocks_across(self.options["block_size"]) ** 2 if self.distance == "blocks" else self.size

    def with_settings(self, **settings: Any) -> "Term":
        """Return a copy with these settings changed. They are not checked."""
        changed = (
            pair for pair in (self.options | settings).items() if pair[1] != self.feature.defaults[pair[0]]
        )
        return replace(self, settings=tuple(sorted(changed)))

    def extract(self, picture: Subject) -> np.ndarray:
        """Compute a picture's vector, as it is stored."""
        feature = self.feature
        return feature.function(*feature.view(picture), **dict(self.settings)).astype(feature.dtype).ravel()

    def extract_all(self, views: Sequence[tuple[Any, ...]]) -> np.ndarray:
        """Compute (views, size) from what `Feature.view` gave, if the function takes its arrays stacked."""
        stacked = map(np.stack, zip(*views, strict=True))
        return self.feature.function(*stacked, **dict(self.settings)).astype(self.dtype)

    def __str__(self) -> str:
        weight = [] if self.weight == self.feature.weight == 1 else [("weight", self.weight)]
        parts = [("parts", self.parts)] if self.parts else []
        return self.title + _spelled([*self._identity, *weight, *parts])


@dataclass(frozen=True)
class Profile:
    """The terms that a ranking adds up."""

    terms: tuple[Term, ...]

    @classmethod
    def parse(
        cls,
        text: str | Iterable[str],
        *,
        default: str = "",
        block_size: int | None = None,
        replacing: "Profile | None" = None,
    ) -> "Profile":
        """Read feature names, preset names and `default`. A term given twice keeps its last weight.

        The features must all describe what those of `default` do, such as whole pictures.
        A model without a digest takes the one it has in `default`, or else is loaded to find it.
        So one that cannot be loaded is refused here, and the text of a profile reads back without torch.
        A model that has two forms keeps the one that it has in the profile that this one is `replacing`.
        """
        held = (
            [term.options["digest"] for term in replacing.terms if term.feature.pretrained]
            if replacing
            else []
        )
        terms = list(_terms(text if isinstance(text, str) else ",".join(text), default, held))
        if block_size is not None:
            if not any("block_size" in term.options for term in terms):
                raise CbirError(
                    "A block size needs a block feature. Add lab_blocks or hsv_blocks to the features."
                )
            resize = f":block_size={block_size}"
            terms = [_term(f"{term}{resize}") if "block_size" in term.options else term for term in terms]
        terms = list({term.title: term for term in terms}.values())
        if not any(term.weight for term in terms):
            raise CbirError("No feature with a weight was named. Try: --features default")
        profile = cls(tuple(terms))
        profile.require_subject(next(_terms(default, ""), terms[0]).feature.subject)
        return profile

    @classmethod
    def from_data(cls, data: Any) -> "Profile":
        """Read what `as_data` gave."""
        features = data.get("features") if isinstance(data, dict) else None
        if not (isinstance(features, list) and all(isinstance(term, str) for term in features)):
            raise CbirError("It has no list of `features`. Make one with `profiles --export`.")
        return cls.parse(features)

    def as_data(self) -> dict[str, Any]:
        """Return the JSON values in which the profile is stored and exported."""
        return {"features": list(map(str, self.terms))} | (
            {"versions": self.versions} if self.versions else {}
        )

    @property
    def subject(self) -> str:
        """What its features describe: see `Feature.subject`."""
        return self.terms[0].feature.subject

    def require_subject(self, subject: str) -> None:
        """Raise an error unless all its features describe this kind of thing."""
        for term in self.terms:
            if (own := term.feature.subject) != subject:
                fitting = ", ".join(name for name, one in FEATURES.items() if one.subject == subject)
                raise CbirError(
                    f"The feature {term.name} describes a {own}, and these features are for a {subject}. "
                    f"Choose from: {fitting}."
                )

    @property
    def versions(self) -> dict[str, int]:
        """The version of each of its features that is past its first."""
        return {term.name: term.feature.version for term in self.terms if term.feature.version != 1}

    def changed_since(self, data: dict[str, Any]) -> tuple[str, ...]:
        """Name its features whose version has changed since `as_data` gave `data`."""
        then = data.get("versions", {})
        return tuple(sorted({one.name for one in self.terms if then.get(one.name, 1) != one.feature.version}))

    @property
    def block_size(self) -> int | None:
        """The block size of its first block feature, if it has one."""
        return next((term.options["block_size"] for term in self.terms if "block_size" in term.options), None)

    @property
    def extractors(self) -> dict[str, Term]:
        """One term for each vector that must be stored, by its key."""
        return {term.key: term for term in self.terms}

    def load_models(self) -> None:
        """Raise unless every model that it names can be loaded, and is unchanged."""
        for term in self.terms:
            if term.feature.pretrained:
                embedding.load(**term.options)

    @property
    def shares(self) -> dict[str, float]:
        """Each term's share of the weight, by its title."""
        total = sum(term.weight for term in self.terms)
        return {term.title: term.weight / total for term in self.terms}

    def __str__(self) -> str:
        return ",".join(map(str, self.terms))


def _terms(text: str, default: str, held: Sequence[str] = ()) -> Iterator[Term]:
    text = models.shielded(text, chain(["default"], PRESETS, FEATURES), ["model", *_IDENTITY, *_ALWAYS])
    for token in filter(None, "".join(text.lower().split()).split(",")):
        name = token.partition(":")[0]
        if name != "default" and name not in PRESETS.data and (name in FEATURES or name not in PRESETS):
            yield _term(token, default, held)
            continue
        if not (members := default if name == "default" else PRESETS[name]):
            raise CbirError("`default` differs from one collection to the next. Name its features instead.")
        if token != name:
            raise CbirError(f"The preset {name} takes no settings. Give them to its features: {members}")
        yield from _terms(members, "")


def _term(token: str, default: str = "", held: Sequence[str] = ()) -> Term:
    name, *assignments = token.split(":")
    if name not in FEATURES:
        known = ["default", *PRESETS, *FEATURES]
        close = difflib.get_close_matches(name[:80], known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise CbirError(f"There is no feature {name[:80]!r}.{hint} The names are: {', '.join(known)}.")
    feature = FEATURES[name]
    term, settings = Term(name, (), feature.distance, feature.weight), {}
    for setting, _, text in (assignment.partition("=") for assignment in assignments):
        try:
            if setting == "distance":
                term = replace(term, distance=_distance(feature, text))
            elif setting == "weight":
                term = replace(term, weight=_weight(text))
            elif setting == "parts":
                term = replace(term, parts=_parts(text))
            elif setting in feature.defaults:
                settings[setting] = feature.reader(setting)(text)
            else:
                raise ValueError(f"its settings are {', '.join([*feature.defaults, *_ALWAYS])}")
        except ValueError as error:
            typed = models.unshielded(text)[:40]
            raise CbirError(f"The feature {name} cannot take {setting}={typed}: {error}.") from error
    term = term.with_settings(**settings)
    if feature.pretrained:
        term = _identified(term, default, held)
    axes = [value for setting, value in term.options.items() if isinstance(feature.reader(setting), Bins)]
    if math.prod(map(len, axes)) > MAX_BINS:
        raise CbirError(f"The feature {name} would have more than {MAX_BINS} bins. Give it fewer.")
    if term.parts and len(term.parts) != term.part_count:
        raise CbirError(f"The feature {name} has {term.part_count} parts, not {len(term.parts)}. Weigh each.")
    return term


def _identified(term: Term, default: str, held: Sequence[str]) -> Term:
    if term.options["digest"] and term.options["size"]:
        return term
    if term.options["digest"] or term.options["size"]:
        raise CbirError(f"The feature {term.name} finds its own digest and size. Give both, or neither.")
    model = models.settled(term.options["model"]) if term.settings else models.DEFAULT_MODEL
    for known in _terms(default, ""):
        if known.options.get("model") == model:
            return replace(term, settings=known.settings)
    return term.with_settings(model=model, **embedding.identity(model, held))


def _parts(text: str) -> tuple[float, ...]:
    weights = numbers(text)
    if min(weights) < 0 or max(weights) < 1e-9:
        raise ValueError("give each part's weight, zero or more, and not all zero")
    return weights


def _distance(feature: Feature, text: str) -> str:
    allowed = ("blocks",) if feature.distance == "blocks" else DISTANCES
    if text not in allowed:
        raise ValueError(f"choose from {', '.join(allowed)}")
    return text


def _weight(text: str) -> float:
    weights = numbers(text)
    if len(weights) > 1 or weights[0] < 0:
        raise ValueError("give one number, zero or more")
    return weights[0]


def _spelled(settings: Iterable[tuple[str, Any]]) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, str):
            return models.spelled(value)
        return "/".join(map(spell, value)) if isinstance(value, tuple) else str(value).removesuffix(".0")

    return "".join(f":{name}={spell(value)}" for name, value in settings)
