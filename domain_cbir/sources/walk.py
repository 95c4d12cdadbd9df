"""Lists the files under some paths: each once, in order, and without what systems keep for themselves."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from domain_cbir.errors import CbirError, SkipKind, UnusableFile
from domain_cbir.results import Skipped
from domain_cbir.sources.archives import SLASH, ZIP_SIGNATURE
from domain_cbir.sources.files import File, LocalFile, ZipMember, stamp_of, unreadable, zip_at
from domain_cbir.sources.paths import Paths, canonical, real_path
from domain_cbir.sources.source import Skips, remote_of

_CLUTTER = {"__macosx", "thumbs.db", ".ds_store", "desktop.ini"}
_SYSTEM_FOLDERS = {
    *("$recycle.bin", "recycler", "system volume information", "dfsrprivate", "found.000"),  # Windows
    *("network trash folder", "temporary items", "lost+found"),  # macOS and Linux
    *("#recycle", "#snapshot", "@eadir", "@sharesnap", "@tmp"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
    *("~snapshot", "~snapsht"),  # NetApp
    *("__pycache__", "_vti_cnf"),
}
_PREVIEW_FOLDER_ENDINGS = (".lrdata",)  # Lightroom
_MEMBERS_OF_DOCUMENTS = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}
_HIDDEN = "one of several files of this name in its zip, of which the last is read; unpack it, keeping all"
_SYSTEM_FOLDER = "hidden, or kept by a system or a program for itself; to read such a folder, name it"


def resolve_roots(paths: Paths) -> list[str]:
    """Return the user's paths in their stored form. Those of files and folders must exist."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise CbirError("No path was given. Name at least one file or folder.")
    return list(dict.fromkeys(_root(os.fspath(path)) for path in given))


@dataclass
class Walk:
    """Iterates over the files under `roots`, and notes in `problems` each place that it cannot enter.

    Unless it `opens` files, a zip is listed as any other file, and is left to the caller to have `opened`.
    A hidden or system folder is entered only if it is a root. Otherwise it is among the `problems`, with a
    separator at its end, and `passed_over` has it or, in a zip, its members.
    """

    roots: list[str]
    ignored: Callable[[str], bool] = lambda path: False
    opens: bool = True
    problems: Skips = field(default_factory=Skips)
    passed_over: set[str] = field(default_factory=set)

    def __iter__(self) -> Iterator[File]:
        files = self._listed()
        return (one for file in files for one in self.opened(file)) if self.opens else files

    def opened(self, file: File) -> list[File]:
        """Return the members of a zip, or any other file itself. One that cannot be read gives nothing."""
        try:
            is_zip = file.member is None and file.head().startswith(ZIP_SIGNATURE)
            return list(self._content_among(_members(file), file.path)) if is_zip else [file]
        except (OSError, UnusableFile) as error:
            self._note(file.path, error)
            return []

    def _listed(self) -> Iterator[File]:
        # Links go last, so that a folder is listed under its real name whenever that is under a root.
        pending, visited = deque[str | os.DirEntry[str]](self.roots), set[str]()
        while pending:
            path = os.fspath(entry := pending.popleft())
            is_plain = not isinstance(entry, str)
            is_folder = not is_plain and os.path.isdir(path)
            place = real_path(path) if is_folder else path
            if place in visited or (self.ignored(path) if is_plain else self._is_ignored(path)):
                continue
            visited.add(place)
            try:
                if is_folder:
                    self._enter(path, pending)
                elif not is_plain and path in self.roots and (members := _members_at(path)):
                    yield from self._content_among(members, path)
                else:
                    yield _stamped(path)
            except (OSError, UnusableFile) as error:
                self._note(path, error)

    def _note(self, path: str, error: OSError | UnusableFile) -> None:
        self.problems.add(Skipped.of(path, unreadable(error) if isinstance(error, OSError) else error))

    def _is_ignored(self, path: str) -> bool:
        """Through a link too: closing a collection's file would drop the locks that SQLite holds on it."""
        return self.ignored(path) or (os.path.islink(path) and self.ignored(real_path(path)))

    def _enter(self, folder: str, pending: deque[str | os.DirEntry[str]]) -> None:
        """Plain files stay entries, so that the drive need not be asked again what they are."""
        with os.scandir(folder) as listing:
            entries = sorted(filter(self._is_content, listing), key=os.fspath)
        if not entries and folder in self.roots:
            raise UnusableFile("an empty folder; if it is a drive, connect it", SkipKind.UNREADABLE)
        own = (entry for entry in reversed(entries) if not entry.is_symlink())
        pending.extendleft(entry if entry.is_file() else entry.path for entry in own)
        pending.extend(entry.path for entry in entries if entry.is_symlink())

    def _is_content(self, entry: os.DirEntry[str]) -> bool:
        if is_clutter(entry.name):
            return False
        if entry.is_file(follow_symlinks=False):
            return True
        if is_system_folder(entry.name) and os.path.isdir(entry) and not self._is_ignored(entry.path):
            self._pass_over(entry.path, entry.path)
            return False
        return True

    def _pass_over(self, folder: str, path: str) -> None:
        """Note that `path`, at or in a system `folder`, is left out; unless that is walked as a root."""
        if folder not in self.roots:
            self.problems.add(Skipped(folder + os.sep, _SYSTEM_FOLDER, SkipKind.SYSTEM_FOLDER))
            self.passed_over.add(path)

    def _content_among(self, members: list[File], named: str) -> Iterator[File]:
        """The members of one zip, but for those in system folders below the path that is `named`."""
        hidden = zip_at(members[0].file).hidden
        for one in members:
            if folder := _system_folder_of(one.path, named):
                self._pass_over(folder, one.path)
                continue
            if one.member in hidden:
                self.problems.add(Skipped(one.path, _HIDDEN, SkipKind.COPY))
            yield one


def is_system_folder(name: str) -> bool:
    """Return whether a folder of this name is hidden, or is a system's bin, snapshots or thumbnails."""
    name = name.lower()
    is_hidden = name.startswith(".") and name not in (".", "..")
    return is_hidden or name in _SYSTEM_FOLDERS or name.endswith(_PREVIEW_FOLDER_ENDINGS)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is a file manager's note, which never holds a picture of the user's."""
    return name.startswith("._") or name.lower() in _CLUTTER


def _stamped(path: str) -> File:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise UnusableFile("not a regular file")
    return LocalFile(path, None, stamp_of(path, status))


def _root(path: str) -> str:
    if remote := remote_of(path):
        return remote.canonical(path)
    root = canonical(path)
    if not (path and (os.path.exists(root) or _members_at(root))):
        raise CbirError(f"{path} does not exist. Check the spelling, and that its drive is connected.")
    return root


def _system_folder_of(path: str, named: str) -> str | None:
    """The outermost one on the way from `named` down to the member at `path`."""
    end = len(named)
    for name in SLASH.split(path[end + 1 :])[:-1]:
        end += 1 + len(name)
        if is_system_folder(name):
            return path[:end]
    return None


def _members(file: File) -> list[File]:
    archive = zip_at(file.file)
    if _MEMBERS_OF_DOCUMENTS & archive.entries.keys():
        return [file]  # a spreadsheet or a program, which is a zip only underneath
    members: list[File] = [
        ZipMember(file.file, name, archive.stamp_of(name))
        for name in sorted(archive.entries)
        if not name.endswith(("/", "\\")) and not any(map(is_clutter, SLASH.split(name)))
    ]
    return members or [file]


def _members_at(path: str) -> list[File]:
    """The members that a path into a zip names, as if the zip were a folder."""
    parent = next((one for one in Path(path).parents if os.path.isfile(one)), None)
    if parent is None:
        return []
    name = Path(path).relative_to(parent).as_posix()
    try:
        members = _members(LocalFile(str(parent)))
    except UnusableFile:
        return []
    return [
        one
        for one in members
        if f"{one.member}/".replace("\\", "/").startswith(f"{name}/".replace("\\", "/"))
    ]
