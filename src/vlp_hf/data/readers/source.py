"""What a reader works from: the user's path and options, and the place that it has reached."""

import csv
import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import yaml

from vlp_hf.data.cache import CacheError
from vlp_hf.data.image_ids import Picture, picture_at
from vlp_hf.data.readers.archives import is_archive
from vlp_hf.data.readers.files import Files
from vlp_hf.data.readers.image_finder import ImageFinder
from vlp_hf.data.readers.options import Options
from vlp_hf.data.readers.text_files import open_text
from vlp_hf.errors import InputError

Position = tuple[object, int | None]  # a file, and a row of it counted from 1

_ANNOTATION_FOLDERS = {"annotations", "karpathy", "questions"}
MALFORMED = (ValueError, TypeError, IndexError, AttributeError, SyntaxError, OSError, csv.Error, yaml.YAMLError)


class Source:
    """A file, folder or archive to read.

    Readers take their records through `each`, so that whatever goes wrong is reported with its file and row.
    """

    def __init__(self, path: Path, task: str, options: Options | None = None, defaults: Options | None = None) -> None:
        self.path, self.task = path, task
        self.options, self.defaults = options or Options(), defaults or Options()
        self.is_file = path.is_file() and not is_archive(path.name)
        root = path.parent if self.is_file else path
        self.folder_name = root.name
        self.files = Files(root.parent if root.name in _ANNOTATION_FOLDERS and self.is_file else root)
        self.images = Files(existing(self.options.images)) if self.options.images else None
        self.skipped: dict[str, tuple[int, str]] = {}  # for each reason, how many rows, and the first
        self.position: Position = (path, None)
        self._parsed = lru_cache(maxsize=1)(lambda path: json.loads(path.read_bytes()))  # recognised first, then read

    def matching(self, pattern: str) -> list[tuple[Path, re.Match[str]]]:
        """The source's files whose whole name matches a regular expression."""
        names = [self.path.name] if self.is_file else sorted(self.files.names)
        matches = filter(None, map(re.compile(pattern).fullmatch, names))
        return [(path, match) for match in matches for path in self._named(match[0])]

    def _named(self, name: str) -> list[Path]:
        return [self.path] if self.is_file else self.files.named(name)

    def is_json_with(self, *keys: str) -> bool:
        """Whether the source is one JSON file whose object has these keys, whatever its name."""
        return set(keys) <= self._json_keys

    @cached_property
    def _json_keys(self) -> set[str]:
        with suppress(ValueError, AttributeError):  # JSON Lines, or a list
            return set(self.json(self.path).keys()) if self.is_file and self.path.suffix == ".json" else set()
        return set()

    def yaml_files_with(self, key: str) -> list[Path]:
        settings = {path: self.yaml(path) for path, _ in self.matching(r".+\.ya?ml")}
        return [path for path, content in settings.items() if isinstance(content, dict) and key in content]

    def within(self, path: Path) -> str:
        """The part of a file's path that may name its split."""
        if self.is_file:
            return path.name
        return f"{self.path.name}/{self.files.within(path)}" if self.path.is_file() else self.files.within(path)

    def to_device_of(self, path: Path, name: str) -> Path | None:
        """A file that belongs with `path`: next to it, or else anywhere in the download."""
        return path.parent / name if (path.parent / name).is_file() else self.files.find(name)

    def required(self, path: Path, name: str) -> Path:
        """As `beside`, for a file that `path` cannot be read without."""
        if found := self.to_device_of(path, name):
            return found
        raise InputError(f"it needs {name}. Put that file in {path.parent}.")

    def picture(self, file_name: str, name: object = None, split: str = "") -> Picture:
        """The image of this file name, wherever the download or the `images` option has it."""
        files = self.images or self.files
        return picture_at(files.find(file_name, split) or files.root / file_name, name)

    def image_finder(self, folder: Path, files: Files, all_paths: Callable[[], Iterable[str]]) -> ImageFinder:
        """For a file in `folder` that lists images by path. The `images` option replaces `folder` and `files`."""

        def paths() -> Iterator[str]:
            position = self.position
            try:
                yield from all_paths()
            finally:
                self.position = position

        if self.images:
            return ImageFinder(self.images.root, self.images, paths, is_given=True)
        return ImageFinder(folder, files, paths, is_given=False)

    def skip(self, reason: str, place: str) -> None:
        count, first = self.skipped.get(reason, (0, place))
        self.skipped[reason] = (count + 1, first)

    def json(self, path: Path) -> Any:
        self.position = (path, None)
        return self._parsed(path)

    def yaml(self, path: Path) -> Any:
        self.position = (path, None)
        return yaml.safe_load(path.read_bytes())

    def lines(self, path: Path) -> Generator[str, None, None]:
        """The lines of a text file that are not blank."""
        self.position = (path, None)
        with open_text(path) as file:
            yield from (line.rstrip("\r\n") for line in self.each(path, file) if line.strip())

    def each[Record](self, origin: object, records: Iterable[Record]) -> Iterator[Record]:
        """The records of `origin`, noting which one is being read."""
        self.position = (origin, 1)
        for number, record in enumerate(records, start=1):
            self.position = (origin, number)
            yield record
            self.position = (origin, number + 1)  # which `records` may fail to parse
        self.position = (origin, None)

    @contextmanager
    def at(self, position: Position) -> Iterator[None]:
        """Blame `position` for whatever goes wrong inside."""
        before, self.position = self.position, position
        yield
        self.position = before

    @property
    def place(self) -> str:
        origin, number = self.position
        return f"{origin}, row {number}" if number else str(origin)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn what a malformed record raises into an error that says where the record is."""
        try:
            yield
        except CacheError:
            raise
        except InputError as error:
            error.args = (f"{self.place}: {error}",)
            raise
        except RecursionError as error:
            raise InputError(f"{self.place} is nested too deeply to be data. Check the file.") from error
        except UnicodeError as error:
            raise InputError(f"{self.position[0]} is not UTF-8 text throughout. Save it as UTF-8.") from error
        except json.JSONDecodeError as error:
            near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
            raise InputError(f"{self.place} is not JSON near {near!r} ({error}). Correct it.") from error
        except KeyError as error:
            raise InputError(f"{self.place}: {error} is missing. Add it, or remove the row.") from error
        except MALFORMED as error:
            if getattr(error, "errno", None):  # the system's fault, and not the file's
                raise InputError(f"Cannot read {self.place}: {error}") from error
            cause = " ".join(str(error).split())
            raise InputError(f"{self.place} is not as its format requires ({cause}). Correct it.") from error


def existing(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()  # a linked file keeps its neighbours
