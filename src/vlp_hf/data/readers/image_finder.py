"""From the image paths that a table lists to the files that they mean."""

import os
import posixpath
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import groupby, islice
from pathlib import Path

from vlp_hf.data.image_ids import Picture, picture_at
from vlp_hf.data.readers.files import Files
from vlp_hf.data.splits import shared_start, split_kind
from vlp_hf.errors import InputError

_PATHS_TRIED = 10_000


class ImageFinder:
    """Paths start from `folder`. They are looked for among `files` only if none of them leads to a file from there.

    So one missing picture is never replaced by its namesake in `masks/` or `thumbnails/`.

    Args:
        all_paths: every path of the table, which are read only once one is not found.
        is_given: whether the user named the `files`, which may then stand in for the folder that all paths share.
    """

    def __init__(self, folder: Path, files: Files, all_paths: Callable[[], Iterable[str]], is_given: bool) -> None:
        self._folder, self._files, self._all_paths, self._is_given = str(folder), files, all_paths, is_given
        self.picture = lru_cache(maxsize=256)(self._picture)

    def _picture(self, path: str, name: object, split: str) -> Picture:
        """The picture at `path`, for a row of `split`. `name` is the set's id for it."""
        if "://" in path:
            raise InputError(f"the image {path} is a URL, and URLs are not fetched. Download it and give its path.")
        path = _normalized(path)
        picture = picture_at(os.path.normpath(os.path.join(self._folder, path)), name)  # noqa: PTH118
        if picture.found:
            return picture
        file = self._files.at(path) if self._is_in_place else self._files.find(path, split) or self._moved(path)
        return picture_at(file, name) if file else picture

    @cached_property
    def _is_in_place(self) -> bool:
        paths = (_normalized(path) for path, _ in islice(groupby(self._all_paths()), _PATHS_TRIED))
        return any(os.path.isfile(os.path.join(self._folder, path)) or self._files.at(path) for path in paths)  # noqa: PTH113, PTH118

    @cached_property
    def _shared_folders(self) -> list[str]:
        folders = {tuple(_normalized(path).split("/")[:-1]) for path in self._all_paths()}
        return shared_start(folders)

    def _moved(self, path: str) -> Path | None:
        """The file at `path` without leading folders that tell no two rows apart, as after a move between machines."""
        *folders, name = path.split("/")
        kinds = {split_kind("/".join(folders)), split_kind(self._files.root.name)} - {None}
        if len(kinds) > 1:
            return None
        for count in range(1, len(self._shared_folders) + 1):
            if (folders[count:] or self._is_given) and (file := self._files.at("/".join([*folders[count:], name]))):
                return file
        return None


def _normalized(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))
