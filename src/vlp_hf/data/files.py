"""The files of a download, whether they lie in folders or in archives."""

import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vlp_hf.data.cache import unpacked
from vlp_hf.errors import InputError
from vlp_hf.processing.images import walk

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")


class _Entry(NamedTuple):
    container: Path  # a folder or an archive
    member: str

    def __str__(self) -> str:
        return f"{self.container.as_posix()}/{self.member}"


class Files:
    """Finds files by name in a folder or an archive. A zip is unpacked only when one of its files is wanted."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders = {root: root} if root.is_dir() else {}
        self._archives: dict[Path, str] = {}  # the name of the archive that each unpacked folder came from

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def within(self, path: Path) -> str:
        """Where a file lies under the root, by way of its archive if it came from one."""
        folder = next(parent for parent in path.parents if parent == self.root or parent in self._archives)
        return Path(self._archives.get(folder, ""), path.relative_to(folder)).as_posix()

    def named(self, name: str) -> list[Path]:
        """Every file of this name. An archive counts only if no such file lies unpacked."""
        entries = self._entries.get(name, [])
        return [self._path(entry) for entry in [entry for entry in entries if entry.container == self.root] or entries]

    def find(self, name: str, split: str = "") -> Path | None:
        """The file whose path best agrees with `name`, which may include folders; then one in a folder of `split`."""
        wanted = PurePosixPath(name.replace("\\", "/"))
        entries = self._entries.get(wanted.name, [])
        if len(entries) > 1:

            def fit(entry: _Entry) -> tuple[int, bool, bool]:
                place = str(entry).removeprefix(self.root.as_posix())
                shared = sum(takewhile(bool, map(str.__eq__, reversed(place.split("/")), reversed(wanted.parts))))
                return shared, split in place.removesuffix(wanted.name), entry.container == self.root

            entries = sorted(entries, key=fit, reverse=True)
            if fit(entries[0]) == fit(entries[1]):
                raise InputError(f"{name} could be {entries[0]} or {entries[1]}. Give the right folder as `images`.")
        return self._path(entries[0]) if entries else None

    @cached_property
    def _entries(self) -> dict[str, list[_Entry]]:
        entries = [_Entry(self.root, member) for member in self._members(self.root)]
        for archive in [self._path(entry) for entry in entries if entry.member.endswith(ARCHIVE_SUFFIXES)]:
            entries += [_Entry(archive, member) for member in self._members(archive)]
        by_name = defaultdict(list)
        for entry in entries:
            by_name[entry.member.rpartition("/")[2]].append(entry)
        return by_name

    def _members(self, container: Path) -> list[str]:
        if container.suffix == ".zip" and container.is_file():
            with _reading(container), zipfile.ZipFile(container) as archive:
                return [name for name in archive.namelist() if not name.endswith("/") and "/._" not in name]
        return list(walk(self._folder(container)))  # listing a tar takes as long as unpacking it

    def _path(self, entry: _Entry) -> Path:
        return self._folder(entry.container) / entry.member

    def _folder(self, container: Path) -> Path:
        if container not in self._folders:
            self._folders[container] = _unpacked_archive(container)
            self._archives[self._folders[container]] = container.name
        return self._folders[container]


def _unpacked_archive(path: Path) -> Path:
    """The folder in the cache that holds the files of a zip or tar archive."""

    def unpack(folder: Path) -> None:
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as zip_file:
                zip_file.extractall(folder)
        else:
            with tarfile.open(path) as tar_file:
                tar_file.extractall(folder, filter="data")

    with _reading(path):
        return unpacked(path, unpack)


@contextmanager
def _reading(archive: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise InputError(f"Cannot unpack {archive}: {error}. Download it again.") from error
