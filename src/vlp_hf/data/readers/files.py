"""The files of a download, whether they lie in folders or in archives."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vlp_hf.data.readers import archives
from vlp_hf.data.splits import split_kind
from vlp_hf.errors import InputError
from vlp_hf.processing.images import walk


class _Entry(NamedTuple):
    archive: str  # its path under the root, or "" for a file of the root itself
    member: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.member}".lstrip("/")

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return f"{self.archive}/{self.member.rpartition('/')[0]}"

    @property
    def places(self) -> list[str]:
        """Where the file would lie if its archive were unpacked in place, or into a folder of the archive's name."""
        if not self.archive:
            return [self.member]
        folder, slash, name = self.archive.rpartition("/")
        return [f"{folder}{slash}{self.member}", f"{folder}{slash}{name.partition('.')[0]}/{self.member}"]


class Files:
    """Finds files in a folder or an archive. An archive is unpacked only when one of its files is wanted."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders = {"": root} if root.is_dir() else {}  # by archive
        self._damage: list[InputError] = []

    @property
    def names(self) -> set[str]:
        return {entry.name for entry in self._entries}

    def named(self, name: str) -> list[Path]:
        """Every file of this name. An archive counts only if no such file lies unpacked."""
        entries = [entry for entry in self._index.get(_key(name), []) if entry.name == name]
        return list(map(self._path, _preferring(entries, lambda entry: not entry.archive)))

    def select(self, is_wanted: Callable[[str], bool], archived: bool) -> list[Path]:
        """The files whose name is wanted: those in the root's archives, or else the others."""
        entries = (entry for entry in self._entries if bool(entry.archive) == archived)
        return [self._path(entry) for entry in entries if is_wanted(entry.name)]

    def within(self, path: Path) -> str:
        """Where a file lies under the root, by way of its archive if it came from one."""
        by_folder = self._folders.items()
        archive, folder = next((archive, folder) for archive, folder in reversed(by_folder) if folder in path.parents)
        return Path(archive, path.relative_to(folder)).as_posix()

    def at(self, path: str) -> Path | None:
        """The file at exactly this path under the root. An image's suffix may be left out."""
        path = _composed(path)
        return self._only(path, [entry for entry in self._like(path) if path in _spellings(entry, path)])

    def find(self, path: str, split: str = "") -> Path | None:
        """The file whose own path ends with `path`, at any depth, and which is not in another split's folder."""
        path = _composed(path)
        entries = [
            entry
            for entry in self._like(path)
            if any(f"/{self.root.name}/{place}".endswith(f"/{path}") for place in _spellings(entry, path))
        ]
        if own := [entry for entry in entries if split and split in entry.folder.split("/")]:
            entries = own
        elif "/" not in path and (kind := split_kind(split)):
            # Validation rows are often drawn from the training photos, and then have no folder of their own.
            may_borrow = kind == "validation" and kind not in self._split_kinds
            entries = [entry for entry in entries if may_borrow or split_kind(entry.folder) in (kind, None)]
            entries = _preferring(entries, lambda entry: split_kind(entry.folder) == kind)
        if not entries:
            self.require_whole()
        return self._only(path, _preferring(entries, lambda entry: split in entry.folder))

    def require_whole(self) -> None:
        """A damaged archive is an error only where its files may be the ones that are wanted."""
        if self._entries is not None and self._damage:
            raise self._damage[0]

    def _only(self, path: str, entries: list[_Entry]) -> Path | None:
        entries = _preferring(entries, lambda entry: not entry.archive)
        if len(entries) > 1:
            raise InputError(
                f"{path} could be {entries[0]} or {entries[1]}. Write more of its path, or give its folder as `images`."
            )
        return self._path(entries[0]) if entries else None

    def _like(self, path: str) -> list[_Entry]:
        return self._index.get(_key("/".join(path.split("/")[-2:])), [])

    @cached_property
    def _index(self) -> dict[str, list[_Entry]]:
        """The entries by name, and by folder and name, as many sets call every picture alike."""
        index, root = defaultdict(list), self.root.name
        for entry in self._entries:
            name = _key(entry.name)
            index[name].append(entry)
            for folder in {f"{root}/{place}".rsplit("/", 2)[-2] for place in entry.places}:
                index[f"{_composed(folder)}/{name}"].append(entry)
        return index

    @cached_property
    def _entries(self) -> list[_Entry]:
        members = archives.members(self.root) if self.root.is_file() else walk(self.root)
        entries = [_Entry("", member) for member in members]
        for archive in [entry for entry in entries if archives.is_archive(entry.member)]:
            try:
                entries += [_Entry(archive.member, member) for member in archives.members(self._path(archive))]
            except InputError as error:
                self._damage.append(error)
        return entries

    @cached_property
    def _split_kinds(self) -> set[str | None]:
        return {split_kind(entry.folder) for entry in self._entries if is_image(entry.name)}

    def _path(self, entry: _Entry) -> Path:
        if entry.archive not in self._folders:
            archive = self._path(_Entry("", entry.archive)) if entry.archive else self.root
            self._folders[entry.archive] = archives.unpack(archive)
        return self._folders[entry.archive] / entry.member


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _image_suffixes()


@cache
def _image_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def _without_image_suffix(path: str) -> str:
    return path.rpartition(".")[0] if is_image(path) else path


def _composed(path: str) -> str:
    """macOS stores accents as characters of their own."""
    return unicodedata.normalize("NFC", path)


def _key(path: str) -> str:
    return _without_image_suffix(_composed(path))


def _spellings(entry: _Entry, wanted: str) -> list[str]:
    """An entry's places, without their image suffix if the wanted path has none."""
    return list(map(_composed if is_image(wanted) else _key, entry.places))


def _preferring(entries: list[_Entry], is_better: Callable[[_Entry], bool]) -> list[_Entry]:
    return list(filter(is_better, entries)) or entries
