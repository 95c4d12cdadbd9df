"""What the API returns. `as_json` gives each in the form that `--json` prints."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, Self

from domain_cbir.errors import CbirError, SkipKind, UnusableFile

if TYPE_CHECKING:
    import numpy as np

ITEMS = "items"  # the corpus that every collection has

IDS = {"ids": True}  # marks a field that holds an id, or a list of them
_PLAIN = frozenset({str, int, float, bool, type(None)})

Contours = list[list[tuple[float, float]]]  # closed lines, each a list of points across and down
# Called with the name of a stage, the steps done, and the steps in all if that is known.
Progress = Callable[[str, int, int | None], None]


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


class SpanId(int):
    """The id of an item or a lesion in one of several collections. It is written as `name#id`.

    It is the number that its own `collection` knows. It never equals a bare number, or another's id.
    """

    collection: str  # the file's path
    name: str

    def __new__(cls, number: int, collection: str, name: str) -> Self:
        own = super().__new__(cls, number)
        own.collection, own.name = collection, name
        return own

    def __getnewargs__(self) -> tuple[int, str, str]:  # type: ignore[override]
        return int(self), self.collection, self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SpanId) and (int(self), self.collection) == (int(other), other.collection)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((int(self), self.collection))

    def __repr__(self) -> str:
        return f"{self.name}#{int(self)}"


class Calibration(Protocol):
    """How an instrument's pictures are corrected as they are decoded. Only its domain knows more of it."""

    @property
    def id(self) -> int: ...


@dataclass(frozen=True)
class Origin:
    """Where a frame came from: frame `number` of a file or zip member whose bytes had this `digest`."""

    path: str
    file: str
    member: str | None
    number: int
    digest: str
    calibration: Calibration | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Item:
    """A stack or a photo. `id` is None for a query that is not in the collection.

    `calibration` is the id of the one that its photo was read with. `found_meta` is what its files say,
    without the columns of label files. `kept` are those columns, less any that pages may not show.
    `label` is the first of its `labels`.
    """

    id: int | None = field(metadata=IDS)
    paths: list[str]
    frames: int
    label: str | None
    group: str | None
    meta: dict[str, str]
    origins: Sequence[Origin] = field(repr=False, compare=False, metadata={"json": False})
    calibration: int | None = field(default=None, kw_only=True)
    labels: list[str] = field(default_factory=list, kw_only=True)
    kept: dict[str, str] = field(default_factory=dict, kw_only=True)
    found_meta: dict[str, str] = field(
        default_factory=dict, kw_only=True, repr=False, compare=False, metadata={"json": False}
    )

    @property
    def collection(self) -> str | None:
        """The path of the collection that holds it, if several were searched."""
        return self.id.collection if isinstance(self.id, SpanId) else None


@dataclass(frozen=True)
class Match:
    """A frame of the query, and the frame of the hit that is nearest to it. Frames count from 0."""

    query_frame: int
    frame: int
    path: str
    distance: float


@dataclass(frozen=True)
class BlockMap:
    """A value for each block, row by row. `edges` are where blocks meet along a side, in 0..1."""

    edges: list[float]
    values: list[list[float]]


@dataclass(frozen=True)
class Place:
    """A box in a frame: x, y, width and height in its pixels. `outline` is that in 0..1 of its preview."""

    frame: int
    path: str
    box: tuple[int, int, int, int]
    outline: tuple[float, float, float, float] = field(repr=False, metadata={"json": False})


@dataclass(frozen=True)
class Hit(Item):
    """An item found. The values of `contributions`, by feature, add up to `distance`.

    A `likely_duplicate` has the query's pictures, but is of another group. It does not vote. `differences`
    say how it was taken otherwise than the query, such as in another plane.
    """

    rank: int
    distance: float
    matches: list[Match]
    contributions: dict[str, float]
    blocks: dict[str, BlockMap] = field(repr=False, metadata={"json": False})
    place: Place | None = None
    judged_relevant: bool = False
    likely_duplicate: bool = False
    differences: list[str] = field(default_factory=list)

    @property
    def example_id(self) -> int:
        """The id by which judgements and votes name it: its item's, unless it is only a part of that."""
        return self.id or 0

    @property
    def provisional(self) -> bool:
        """Whether no person has vouched for it, so that it neither votes nor teaches."""
        return False

    def remarks(self) -> list[str]:
        """Return a few words each on what sets such a hit apart from its item, for people."""
        return []

    def own_columns(self) -> dict[str, object]:
        """Return what a table of such hits shows beyond the columns of items."""
        return {}


@dataclass(frozen=True)
class Pair:
    """The `hit` that one of the query's `series`, counted from 0, was compared with.

    It is not `alike` if the case has no series of that sort, so that its nearest stands in.
    """

    series: int
    hit: Hit
    alike: bool = True


@dataclass(frozen=True)
class Case:
    """One group that was found, with a pair for each series of the query.

    `others` are the `example_id` of the group's further hits, which take no place in the list.
    """

    rank: int
    distance: float
    group: str | None
    pairs: list[Pair]
    others: list[int] = field(metadata=IDS)


@dataclass(frozen=True)
class Vote:
    """The label that the similar hits give a query, with one voter for each group.

    `confidence` is the chance that `label` is right. `shares` are by label, largest first; a voter with
    several labels counts for each. `voter_ids` are hits, nearest first; if `untuned`, they are those of
    the untuned ranking, because the profile has learned from the query's own group.
    """

    label: str
    confidence: float
    shares: dict[str, float]
    voters: int
    voter_ids: list[int] = field(metadata=IDS)
    untuned: bool


@dataclass(frozen=True)
class Candidate:
    """One label of a differential. `share` is its part of the vote, and not the chance that it is right.

    `examples` are the `example_id` of each voter that has it, nearest first. For a label without one, they
    are its nearest by the features, which are the result's `other_examples`.
    """

    label: str
    share: float
    examples: list[int] = field(metadata=IDS)


class NoVote(StrEnum):
    """Why a result has no vote."""

    OUTSIDE = "Nothing here is really similar."
    NO_VOTERS = "None of the hits shown is a similar, labelled item of another group."
    UNPROVEN = (
        "On these labelled items, the vote has not been shown to beat guessing the commonest label. "
        "More labels or tuning may change that."
    )
    RARE_LABEL = "The leading label is too rare for its votes to have been measured."
    CHOSEN_BY_LABEL = "The hits were chosen by their label."
    CHOSEN_BY_TEXT = "The hits were chosen by their text, which may state their label."
    FEEDBACK = "The hits follow your judgements, and no vote has been measured on such hits."
    BOX = "Labels describe whole items, and no vote has been measured on a box."
    STUDY = "None has been measured on several series at once. Search with one series for its vote."
    GUESSED = "None has been measured on a query whose values had to be guessed."


@dataclass(frozen=True)
class Session:
    """The judgements that hold for one query. `item` is that query, if it is indexed."""

    name: str | None
    item: int | None
    learner: str
    started: str | None
    rounds: int
    relevant: list[int]
    irrelevant: list[int]
    corpus: str = ITEMS
    author: str | None = None  # the workbench's user who began it

    @property
    def verdicts(self) -> dict[int, bool]:
        return dict.fromkeys(self.relevant, True) | dict.fromkeys(self.irrelevant, False)


@dataclass(frozen=True, eq=False)
class Ranking:
    """A query's hits in bulk, nearest first. `best_frames` has the frame of each that is nearest the query.

    Other queries share the `hits`, which therefore have no rank, distance or explanation of their own.
    """

    hits: list[Hit]
    distances: "np.ndarray"
    best_frames: list[int]


@dataclass(frozen=True)
class Result:
    """One query's hits, with either their `vote` or, in `no_vote`, the reason why there is none.

    `outside` says that nothing found is really like the query.
    `frames` are those of the query that were searched with, and `place` is its box.
    If the vote is `untuned`, `untuned_voters` are those of its voters that are not among the `hits`, with
    their ranks and distances in that ranking. The `differential` lists the voters' labels, likeliest first.
    `corpus` says what the hits are, `notice` why the search was not the usual one, and `problem` why
    a query of a batch could not be searched with at all.
    `caveats` are sentences on why the hits may mislead. A query whose values were guessed is not `reliable`.
    A search by case has one hit for each of its `cases`, and lists the query's `series`, longest first.
    A search that was not to `explain` has a `ranking` in place of hits and a vote.
    """

    query: Item
    hits: list[Hit]
    frames: list[int]
    vote: Vote | None = None
    outside: bool = False
    place: Place | None = None
    feedback: Session | None = None
    no_vote: NoVote | None = None
    untuned_voters: list[Hit] = field(default_factory=list)
    other_examples: list[Hit] = field(default_factory=list, kw_only=True)
    differential: list[Candidate] = field(default_factory=list)
    corpus: str = ITEMS
    notice: str | None = None
    problem: str | None = None
    reliable: bool = True
    caveats: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    series: list[Item] = field(default_factory=list)
    ranking: Ranking | None = field(default=None, repr=False, metadata={"json": False})

    def remarks(self) -> list[str]:
        """Return a few words each on what the query is beyond its item, for people."""
        return []

    def own_columns(self) -> dict[str, object]:
        """Return what a table shows of such a query beyond its file."""
        return {}


@dataclass(frozen=True)
class Skipped:
    """A file that gave no item. `reason` is for people, and `kind` is for programs."""

    path: str
    reason: str
    kind: SkipKind = SkipKind.UNUSABLE

    @classmethod
    def of(cls, path: str, error: UnusableFile) -> "Skipped":
        """Return the skip that an error stands for."""
        return cls(path, str(error), error.kind)


class NothingUsable(CbirError):
    """The paths that were given hold no item. `skipped` has the files that were found there."""

    def __init__(self, message: str, skipped: Iterable[Skipped] = ()) -> None:
        super().__init__(message)
        self.skipped = list(skipped)


class Results(list[Result]):
    """One result for each item found under a query's paths, and the files there that gave none."""

    def __init__(self, results: Iterable[Result] = (), skipped: Iterable[Skipped] = ()) -> None:
        super().__init__(results)
        self.skipped = list(skipped)


@dataclass(frozen=True, slots=True)
class Unmatched:
    """A row of a label file that was not applied. `row` is the number that a spreadsheet shows."""

    row: int
    key: str
    reason: str


@dataclass(frozen=True)
class LabelReport:
    """`matched` counts the rows applied, and `items` the items that they named.

    `read_as_empty` counts the rows whose label or group was such as `NA`, and `undecided` those of a
    sheet of suggested grades that gave no label. `kept_columns` are all that `keep` has named so far.
    `columns` says what each header was understood as, where the domain knows headers of its own.
    """

    matched: int
    items: int
    unmatched: list[Unmatched]
    ignored_columns: list[str]
    read_as_empty: int = 0
    undecided: int = 0
    kept_columns: list[str] = field(default_factory=list)
    columns: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class IndexReport:
    """The five counts are of items. `decoded` counts the files that had to be decoded.

    `overwritten` files hold another picture now, which is a new item and inherits nothing.
    `in_several_folders` are the items that could not be labelled from their folder's name.
    `conflicts` are sentences that say where identifiers contradict other evidence.
    """

    added: int
    updated: int
    moved: int
    removed: int
    unchanged: int
    decoded: int
    skipped: list[Skipped]
    missing: list[str]
    overwritten: list[str]
    labels: LabelReport | None = None
    in_several_folders: list[int] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Scores:
    """Means over `queries`, with 95% `intervals` under the keys `map`, `precision_at_10` and so on.

    The queries of a single group give None for an interval.
    """

    queries: int
    map: float
    precision_at: dict[int, float]
    recall_at: dict[int, float]
    intervals: dict[str, tuple[float, float] | None]


@dataclass(frozen=True)
class Evaluation(Scores):
    """`chance` is the precision of a random ranking. `unscored` queries had no relevant item to find.

    `precision_curve[i]` is P@(i + 1). `precision_recall[i]` is the interpolated precision at recall i / 10.
    Of the items that the profile was `tuned_on`, those `cross_validated` are queries for the version of it
    that was tuned without them, and the rest are not queries. Where that ranks each query among part of the
    items, `untuned_map` is the default profile's score on the same parts. `agreement` holds a
    domain's own scores.
    """

    per_label: dict[str, Scores]
    precision_curve: list[float]
    precision_recall: list[float]
    chance: float
    items: int
    groups: int
    unscored: int
    unscored_labels: list[str]
    features: str
    tuned_on: int = 0
    cross_validated: int = 0
    untuned_map: float | None = None
    agreement: dict[str, Any] = field(default_factory=dict)
    corpus: str = ITEMS


@dataclass(frozen=True)
class Info:
    path: str
    domain: str
    format: int
    features: str
    profile: str
    items: int
    frames: int
    files: int
    missing_files: int
    groups: int
    labels: dict[str, int]
    unlabelled: int
    meta_keys: list[str]
    unfinished: bool
    bytes: int


def as_json(value: Any) -> Any:
    """Results as plain lists, dictionaries, text and numbers."""
    if (kind := type(value)) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        return [one if type(one) in _PLAIN else as_json(one) for one in value]
    if kind is SpanId:
        return str(value)
    if is_dataclass(kind):
        place = {"collection": value.collection} if isinstance(value, Item) and value.collection else {}
        value = {name: getattr(value, name) for name in _shown_fields(value.__class__)} | place
    elif not isinstance(value, Mapping):
        return value
    return {str(key): one if type(one) in _PLAIN else as_json(one) for key, one in value.items()}


@cache
def _shown_fields(kind: Any) -> list[str]:
    return [one.name for one in fields(kind) if one.metadata.get("json", True)]
