"""Takes decoded files into the store. It keeps out the forgotten, and tells an edit from an overwrite."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter

from domain_cbir.domain import Domain
from domain_cbir.errors import SkipKind
from domain_cbir.evidence import Evidence
from domain_cbir.indexing.stacks import provenance_of
from domain_cbir.results import Skipped
from domain_cbir.sources import File, Source
from domain_cbir.store.database import Store
from domain_cbir.store.erasure import hashes_of
from domain_cbir.store.records import Content, ContentRows

FORGOTTEN = "erased with `forget`, and so left out; to take it in again, add --readmit"

# A content ready to be stored, with the hashes that a tombstone of it would have, if there are any at all.
Prepared = tuple[ContentRows, list[str]]


class Recorder:
    """Stores decoded files. With `readmit`, what was forgotten is taken in too.

    `overwritten` gathers the paths that now hold another picture.
    """

    def __init__(self, store: Store, domain: Domain, *, readmit: bool) -> None:
        self._store, self._domain, self._readmit = store, domain, readmit
        self._tombstones = store.erasure.tombstones
        self._renewed: set[str] = set()  # the digests whose stored decoding is of this run
        self.overwritten: list[str] = []

    @cached_property
    def _any_forgotten(self) -> bool:
        return self._tombstones.any()

    def refuses(self, source: Source) -> bool:
        """Return whether a source is known to be forgotten before it is fetched."""
        return self._keeps_out and self._tombstones.has(_marks_of_file(source, None))

    def refused(self, digests: Sequence[str]) -> set[str]:
        """Return the digests of those files that are known to be forgotten before they are decoded."""
        if not self._keeps_out:
            return set()
        hashes = hashes_of(map(_mark_of_bytes, digests), self._store.settings.secret)
        buried = self._tombstones.among(hashes)
        return {digest for digest, one in zip(digests, hashes, strict=True) if one in buried}

    @property
    def _keeps_out(self) -> bool:
        return self._any_forgotten and not self._readmit

    def preparer(self) -> Callable[[Source, Content], Prepared]:
        """Return the function, which any worker can run, that makes a content ready for `record_all`."""
        return partial(_prepared, self._domain, self._store.settings.secret if self._keeps_out else None)

    def record_all(
        self, decoded: Sequence[tuple[Source, str, Prepared]], *, again: bool = False
    ) -> list[int | None]:
        """Do as `record` for each source and its volume. Those that have no past go in together."""
        files, digests = self._store.files, [rows.digest for _, _, (rows, _) in decoded]
        buried = self._tombstones.among(one for _, _, (_, hashes) in decoded for one in hashes)
        first_with = {digest: at for at, digest in reversed(list(enumerate(digests)))}
        are_new = files.are_new([source for source, _, _ in decoded], digests)
        lifts = self._readmit and self._any_forgotten
        are_plain = (
            is_new and first_with[rows.digest] == at and buried.isdisjoint(hashes) and not lifts
            for at, (is_new, (_, _, (rows, hashes))) in enumerate(zip(are_new, decoded, strict=True))
        )
        ids: list[int | None] = []
        for is_plain, run in groupby(zip(are_plain, decoded, strict=True), itemgetter(0)):
            some = [(source, volume, rows) for _, (source, volume, (rows, _)) in run]
            ids += files.add_new(some) if is_plain else [self._record(*one, again=again) for one in some]
            if is_plain and again:
                self._renewed.update(rows.digest for _, _, rows in some)
        return ids

    def record(self, source: Source, volume: str, content: Content, *, again: bool = False) -> int | None:
        """Store a file that was just decoded, and return its id. None means that it is forgotten.

        `again` puts it in the place of an earlier decoding of the same bytes.
        """
        return self._record(source, volume, ContentRows.of(content), again=again)

    def _record(self, source: Source, volume: str, rows: ContentRows, *, again: bool) -> int | None:
        files, content = self._store.files, rows.without_vectors()
        if self._any_forgotten:
            marks = _marks_on_arrival(self._domain, source, content)
            if self._readmit:
                self._tombstones.lift([*marks, *marks_of_id(self._domain, content, arriving=False)])
            elif self._tombstones.has(marks):
                return None
        # Renewing gives new ids to all files with these bytes, so it must not follow the recording of one.
        if again and rows.digest not in self._renewed:
            self._renewed.add(rows.digest)
            files.renew(rows)
        else:
            files.add(rows)
        edited, displaced = [], False
        for earlier in files.ever_at(source):
            before = files.content(earlier.digest) if earlier.digest != content.digest else None
            if before and not content.problem and is_edit(self._domain, before, content):
                edited.append(earlier.id)
            else:
                displaced |= bool(before and content.frames) and earlier.state == "present"
        files.mark(edited, "replaced")
        if displaced:
            self.overwritten.append(source.path)
        return files.link(source, volume, content.digest)


def forgotten(source: Source) -> Skipped:
    """Return the skip for a source that `forget` erased."""
    return Skipped(source.path, FORGOTTEN, SkipKind.FORGOTTEN)


def is_edit(domain: Domain, before: Content, after: Content) -> bool:
    """Return whether a file that held one content and now holds the other still shows the same thing."""
    if not (before.frames and after.frames):  # an attachment
        return before.family == after.family
    frames = [{(frame.identity, frame.pixels) for frame in content.frames} for content in (before, after)]
    if frames[0] & frames[1]:  # as when it was de-identified in place
        return True
    if before.family != after.family and before.meta != after.meta:
        return False
    return domain.is_edit(*(provenance_of(content, content.frames[0]) for content in (before, after)))


def marks_of(source: Source, content: Content) -> Iterator[object]:
    """Yield what a forgotten file is known by when it comes again: as it was, moved, or encoded anew."""
    yield from _marks_of_file(source, content.digest)
    for frame in content.frames:
        yield "frame", frame.pixels, "" if frame.identity.startswith(content.digest) else frame.identity


def marks_of_person(content: Content) -> list[object]:
    """Return what a forgotten person is known by even if their ID is shared: the ID with all details."""
    if not content.group:
        return []
    clues = sorted(content.evidence.clues.items()) if content.evidence else []
    return [("person", content.group, clues)]


def marks_of_id(domain: Domain, content: Content, *, arriving: bool) -> list[object]:
    """Return what a forgotten person is known by if nobody who stays has their ID."""
    if not content.group:
        return []
    qualifiers = domain.id_qualifiers(content.evidence or Evidence(content.group), arriving=arriving)
    return [("person", content.group, *qualifier) for qualifier in qualifiers]


def _prepared(domain: Domain, secret: bytes | None, source: Source, content: Content) -> Prepared:
    hashes = hashes_of(_marks_on_arrival(domain, source, content), secret) if secret else []
    return ContentRows.of(content), hashes


def _marks_on_arrival(domain: Domain, source: Source, content: Content) -> list[object]:
    return [
        *marks_of(source, content),
        *marks_of_person(content),
        *marks_of_id(domain, content, arriving=True),
    ]


def _mark_of_bytes(digest: str) -> object:
    return "file", digest


def _marks_of_file(source: Source, digest: str | None) -> list[object]:
    marks: list[object] = [_mark_of_bytes(digest)] if digest else []
    return marks if isinstance(source, File) else [*marks, ("instance", source.path)]
