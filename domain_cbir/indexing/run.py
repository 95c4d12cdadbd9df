"""One run of `index`: decode what is new, note what is gone, and assemble the items."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice

from domain_cbir.decoders import quiet_decoders
from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError, SkipKind, UnusableFile
from domain_cbir.features.profile import Profile, Term
from domain_cbir.indexing.assembly import assemble
from domain_cbir.indexing.lock import one_run_at_a_time
from domain_cbir.indexing.pool import Pool, delegated, in_batches, read_prepared
from domain_cbir.indexing.reader import Reader
from domain_cbir.indexing.recorder import Prepared, Recorder, forgotten
from domain_cbir.indexing.survey import are_recognised, digests_of, nothing_usable, recognised, require_files
from domain_cbir.results import IndexReport, Progress, Skipped
from domain_cbir.sources import File, Skips, Source, Walk, is_under_any, volume_of
from domain_cbir.store.database import Store, own_paths
from domain_cbir.store.records import KnownFile

COMMIT_SECONDS = 3.0  # a kill undoes this much work, and what the workers have in hand
_HEADERS_PER_COMMIT = 100
_LOOKED_UP_AT_ONCE = 512
_HEADS_IN_A_BATCH = 1024
_HASHED_IN_A_BATCH, _COST_OF_OPENING = 512 << 20, 256 << 10  # bytes
_STAYS = "in a hidden or system folder, but indexed earlier, so it stays; `forget --item` removes it"


class IndexRun:
    """Brings the store up to date with the files under some paths."""

    def __init__(
        self,
        store: Store,
        domain: Domain,
        workers: Pool,
        progress: Progress,
        calibration: int | str | None = None,
        *,
        reread: bool = False,
        readmit: bool = False,
    ) -> None:
        """`reread` decodes known files too. `readmit` takes in what was forgotten."""
        self._calibration, self._reread = calibration, reread
        self._recorder = Recorder(store, domain, readmit=readmit)
        self._store, self._domain, self._workers, self._progress = store, domain, workers, progress
        self._seen: set[int] = set()
        self._skipped = Skips()
        self._found = self._decoded = 0
        self._volume_of = lru_cache(maxsize=64)(volume_of)

    def run(
        self,
        roots: list[str],
        profile: Profile | None,
        *,
        prune: bool,
        ignored: set[str],
        label: Callable[[set[int], set[int]], list[int]] | None,
    ) -> IndexReport:
        """Index the files under `roots`, and report what changed.

        `label` is given the items under the roots, and those that have changed folder.
        It runs in the transaction that makes them, since the next run could no longer tell which had.
        It returns those that lie in several folders.
        """
        require_files(roots)
        store = self._store
        with one_run_at_a_time(store, self._progress):
            ignored = ignored | own_paths(store.path)
            walk = Walk(roots, ignored.__contains__, opens=False)
            changed = list(self._recognised(walk, self._changed(walk)))
            self._skipped |= walk.problems
            if not (changed or self._seen or self._was_emptied(roots)):
                raise nothing_usable(self._domain, roots, self._skipped)
            self._decode(changed, self._terms(profile, changed))
            self._add_evidence()
            with store.writing():
                self._note_missing(walk, prune)
                changes = assemble(store, self._domain, self._workers)
                if self._reread:
                    store.settings.new_revision()
                items = store.items.of_files(self._seen)
                torn = label(items, changes.refiled) if label else []
            store.drop_stale_cache()
        self._skipped |= {one.path: one for one in store.files.left_out(self._seen)}
        return IndexReport(
            added=len(changes.added),
            updated=len(changes.updated),
            moved=len(changes.moved),
            removed=len(changes.removed),
            unchanged=len(items - changes.added - changes.updated - changes.moved),
            decoded=self._decoded,
            overwritten=sorted(self._recorder.overwritten),
            conflicts=changes.conflicts,
            in_several_folders=torn,
            skipped=self._skipped.listed(),
            missing=sorted(
                one.source.path for one in store.files.below(roots, self._seen) if one.state == "missing"
            ),
        )

    def _terms(self, profile: Profile | None, changed: list[File]) -> tuple[Term, ...]:
        """What to extract. A model that is needed and cannot be loaded stops the run before it writes."""
        kept, wanted = self._store.profiles.kept_features(), profile.extractors if profile else {}
        # Both sets are kept whole until the end, so that a run cut short leaves one that works.
        terms = kept | wanted
        for key, term in list(terms.items()):
            try:
                if changed or key not in kept:
                    Profile((term,)).load_models()
            except CbirError:
                if profile and key not in wanted:
                    del terms[key]  # a model that is gone must not block the change that replaces it
                elif key not in kept or any(map(self._is_new, changed)):
                    raise
        return tuple(terms.values())

    def _is_new(self, source: Source) -> bool:
        digest = source.digest_if_readable()
        return digest is not None and not self._decoded_among([digest])

    def _decoded_among(self, digests: list[str]) -> set[str]:
        return set() if self._reread else self._store.files.tried(digests, self._domain.decoders)

    def _changed(self, files: Iterable[File]) -> Iterator[File]:
        files = iter(files)
        while some := list(islice(files, _LOOKED_UP_AT_ONCE)):
            self._found += len(some)
            self._progress("Looking for files", self._found, None)
            if self._reread:
                yield from some
                continue
            ids = self._store.files.unchanged(some, self._domain.decoders)
            self._seen.update(filter(None, ids))
            yield from (file for file, known in zip(some, ids, strict=True) if not known)

    def _recognised(self, walk: Walk, files: Iterable[File]) -> Iterator[File]:
        """Yield the files that are in the domain's formats, with a zip's changed members in its place."""
        batches = in_batches(files, lambda _: 1, _HEADS_IN_A_BATCH)
        for batch, answers in delegated(partial(are_recognised, self._domain), batches, self._workers):
            for file, is_recognised in zip(batch, answers or [False] * len(batch), strict=True):
                if is_recognised:
                    yield file
                elif (inside := walk.opened(file)) == [file]:
                    yield from recognised(self._domain, inside, self._skipped)
                else:
                    yield from self._recognised(walk, self._changed(inside))

    def _hashed(self, files: list[File]) -> Iterator[list[tuple[File, str | Skipped]]]:
        """Yield the files in batches, each with its digest or with why it has none."""
        batches = in_batches(files, lambda file: file.stamped_size + _COST_OF_OPENING, _HASHED_IN_A_BATCH)
        for batch, digests in delegated(digests_of, batches, self._workers):
            answers = zip(batch, digests or [None] * len(batch), strict=True)
            yield [(file, digest or _digest_of(file)) for file, digest in answers]

    def _decode(self, files: list[File], terms: tuple[Term, ...]) -> None:
        known: list[tuple[Source, str]] = []  # each with the digest under which its bytes are stored already
        decoded: list[tuple[Source, str, Prepared]] = []
        done, committed = 0, time.monotonic()

        def advance() -> None:
            nonlocal done, committed
            done += 1
            self._progress("Reading files", done, len(files))
            if time.monotonic() - committed > COMMIT_SECONDS:
                self._record(known, decoded)
                committed = time.monotonic()

        def unknown() -> Iterator[Source]:
            for hashed in self._hashed(files):
                digests = [digest for _, digest in hashed if isinstance(digest, str)]
                refused, stored = self._recorder.refused(digests), self._decoded_among(digests)
                for file, digest in hashed:
                    if isinstance(digest, Skipped):
                        self._skipped.add(digest)
                    elif digest in refused:
                        self._skipped.add(forgotten(file))
                    elif digest in stored:
                        known.append((file, digest))
                    else:
                        yield file
                        continue
                    advance()

        def calibrated(wanted: Iterable[Source]) -> Iterator[Source]:
            for source in wanted:
                try:
                    yield choose(source)
                except UnusableFile as error:
                    self._skipped.add(Skipped.of(source.path, error))
                    advance()

        reader, prepare = Reader(self._domain, self._store.settings.secret, terms), self._recorder.preparer()
        choose = self._store.calibrations.chooser(self._calibration)
        # Knowing a file again takes reading and hashing it beforehand, which a first run can be spared.
        wanted = calibrated(files if self._store.files.is_empty() else unknown())
        for source, outcome in read_prepared(reader, prepare, wanted, len(files), self._workers):
            self._decoded += 1
            if isinstance(outcome, Skipped):
                self._skipped.add(outcome)
            else:
                decoded.append((source, self._volume(source), outcome))
            advance()
        self._record(known, decoded)

    def _record(self, known: list[tuple[Source, str]], decoded: list[tuple[Source, str, Prepared]]) -> None:
        """Commit the files in both lists, and empty them."""
        with self._store.writing():
            for source, digest in known:
                self._seen.add(self._store.files.link(source, self._volume(source), digest))
            ids = self._recorder.record_all(decoded, again=self._reread)
        for (source, _, _), file_id in zip(decoded, ids, strict=True):
            if file_id:
                self._seen.add(file_id)
            else:
                self._skipped.add(forgotten(source))
        known.clear()
        decoded.clear()

    def _volume(self, source: Source) -> str:
        return self._volume_of(os.path.dirname(source.file))

    def _add_evidence(self) -> None:
        """Read one header of each item that was indexed before evidence was kept. No pixels are decoded."""
        lacking = [
            (one.source, one.digest)
            for one in self._store.files.without_evidence()
            if isinstance(one.source, File)
        ]
        secret = self._store.settings.secret
        for start in range(0, len(lacking), _HEADERS_PER_COMMIT):
            self._progress("Reading headers", start, len(lacking))
            with self._store.writing():
                for file, digest in lacking[start : start + _HEADERS_PER_COMMIT]:
                    with suppress(UnusableFile), quiet_decoders():
                        opened = self._domain.open(file.read_unchanged(digest), secret)
                        if opened.evidence:
                            self._store.files.add_evidence(digest, opened.evidence)

    def _was_emptied(self, roots: list[str]) -> bool:
        """Whether files were indexed here that have since been deleted, from a folder that is still there."""
        return any(self._store.files.below([root for root in roots if root not in self._skipped]))

    def _note_missing(self, walk: Walk, prune: bool) -> None:
        absent, unreachable = [], set(walk.problems)
        for one in self._store.files.below(walk.roots, but=self._seen):
            path = one.source.path
            if one.state == "present" and is_under_any(path, walk.passed_over) and one.source.exists():
                self._skipped.add(Skipped(path, _STAYS, SkipKind.SYSTEM_FOLDER))
            else:
                absent.append(one)
        self._store.files.mark((one.id for one in absent if one.state == "present"), "missing")
        if prune:
            self._store.files.mark((one.id for one in absent if self._is_deleted(one, unreachable)), "pruned")

    def _is_deleted(self, file: KnownFile, unreachable: set[str]) -> bool:
        """As opposed to being on a drive that is away, or in a place that cannot be read just now."""
        if is_under_any(file.source.path, unreachable):
            return False
        if file.source.exists():  # it holds something else now, unless it could not be read
            skipped = self._skipped.get(file.source.path)
            return not skipped or skipped.kind is not SkipKind.UNREADABLE
        return self._volume(file.source) == file.volume


def _digest_of(file: File) -> str | Skipped:
    try:
        return file.digest()
    except UnusableFile as error:
        return Skipped.of(file.path, error)
