"""Named profiles, and which of them is in force."""

import json
from dataclasses import dataclass

from sqlite_utils import Database

from domain_cbir.features.profile import Profile, Term
from domain_cbir.results import ITEMS
from domain_cbir.store.settings import Settings

DEFAULT = "default"  # the features that the collection was indexed with, untuned


@dataclass(frozen=True)
class NamedProfile:
    """A profile with its name, and the `run` that tuned it.

    Its `outdated` features had another extractor when it was saved.
    """

    name: str
    profile: Profile
    run: int | None = None
    created: str | None = None
    outdated: tuple[str, ...] = ()


class Profiles:
    """The profiles of one corpus. Its default one is the value `features` of its `settings`."""

    def __init__(self, db: Database, corpus: str = ITEMS, settings: Settings | None = None) -> None:
        self._db, self._corpus, self._settings = db, corpus, settings or Settings(db)

    def names(self) -> list[str]:
        return [DEFAULT, *(name for name, corpus in self.corpora().items() if corpus == self._corpus)]

    def corpora(self) -> dict[str, str]:
        """Return the corpus of every saved profile, by its name. No two corpora share a name."""
        return dict(self._db.execute("SELECT name, corpus FROM profiles ORDER BY rowid"))

    def get(self, name: str) -> NamedProfile | None:
        if name == DEFAULT:
            return NamedProfile(DEFAULT, self.default())
        sql = "SELECT definition, run, created FROM profiles WHERE name = ? AND corpus = ?"
        if not (row := self._db.execute(sql, [name, self._corpus]).fetchone()):
            return None
        definition, run, created = row
        profile = from_definition(definition)
        return NamedProfile(name, profile, run, created, profile.changed_since(json.loads(definition)))

    def default(self) -> Profile:
        return Profile.parse(self._settings["features"])

    def add(self, name: str, profile: Profile, run: int | None) -> None:
        sql = "INSERT INTO profiles VALUES (?, ?, ?, strftime('%Y-%m-%dT%H:%M:%SZ'), ?)"
        self._db.execute(sql, [name, definition_of(profile), run, self._corpus])

    def run_of(self, profile: Profile) -> int | None:
        """The run that tuned a profile equal to this one."""
        sql = "SELECT max(run) FROM profiles WHERE definition = ? AND corpus = ?"
        return self._db.execute(sql, [definition_of(profile), self._corpus]).fetchone()[0]

    def activations(self) -> list[str]:
        """The names in the order that they came into force. The last is active."""
        sql = "SELECT profile FROM activations WHERE corpus = ? ORDER BY id"
        return [DEFAULT, *(name for (name,) in self._db.execute(sql, [self._corpus]))]

    def active(self) -> NamedProfile:
        return self.get(self.activations()[-1]) or NamedProfile(DEFAULT, self.default())

    def activate(self, name: str) -> None:
        if name != self.activations()[-1]:
            self._db.execute("INSERT INTO activations (profile, corpus) VALUES (?, ?)", [name, self._corpus])

    def roll_back(self) -> None:
        sql = "DELETE FROM activations WHERE id = (SELECT max(id) FROM activations WHERE corpus = ?)"
        self._db.execute(sql, [self._corpus])

    def kept_features(self) -> dict[str, Term]:
        """Return the features that every frame has vectors of, by their keys."""
        return self.default().extractors | self.active().profile.extractors

    def kept(self) -> Profile:
        """Return those features as one profile."""
        return Profile(tuple(self.kept_features().values()))


def definition_of(profile: Profile) -> str:
    return json.dumps(profile.as_data())


def from_definition(definition: str | bytes) -> Profile:
    from domain_cbir.ranking.definitions import profile_from  # loads Numba

    return profile_from(json.loads(definition))
