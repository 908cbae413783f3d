"""What a reader works from: the user's path and options, and the place that it has reached."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import yaml

from vlp_hf.data.files import ARCHIVE_SUFFIXES, Files
from vlp_hf.data.pictures import Picture, picture_at
from vlp_hf.errors import InputError

Record = TypeVar("Record")

_ANNOTATION_FOLDERS = {"annotations", "karpathy", "questions"}


class Source:
    """A file, folder or archive to read.

    Readers take their records through `each`, so that whatever goes wrong is reported with its file and row.
    """

    def __init__(
        self,
        path: Path,
        task: str,
        images: str | Path | None = None,
        columns: Mapping[str, str] | None = None,
        answers: str | Path | None = None,
    ) -> None:
        self.path, self.task, self.columns, self.answers = path, task, dict(columns or {}), answers
        self.is_file = path.is_file() and not path.name.endswith(ARCHIVE_SUFFIXES)
        root = path.parent if self.is_file else path
        self.files = Files(root.parent if root.name in _ANNOTATION_FOLDERS and self.is_file else root)
        self.images = Files(existing(images)) if images else None
        self._place: tuple[object, int | None] = (path, None)

    def matching(self, pattern: str) -> list[tuple[Path, re.Match[str]]]:
        """The source's files whose whole name matches a regular expression."""
        names = [self.path.name] if self.is_file else sorted(self.files.names)
        matches = filter(None, map(re.compile(pattern).fullmatch, names))
        return [(path, match) for match in matches for path in self._named(match[0])]

    def _named(self, name: str) -> list[Path]:
        return [self.path] if self.is_file else self.files.named(name)

    def beside(self, path: Path, name: str) -> Path | None:
        """A file that belongs with `path`: next to it, or else anywhere in the download."""
        return path.parent / name if (path.parent / name).is_file() else self.files.find(name)

    def required(self, path: Path, name: str) -> Path:
        """As `beside`, for a file that `path` cannot be read without."""
        if found := self.beside(path, name):
            return found
        raise InputError(f"it needs {name}. Put that file in {path.parent}.")

    def picture(self, file_name: str, name: object = None, split: str = "") -> Picture:
        """The image of this file name, wherever the download or the `images` option has it."""
        files = self.images or self.files
        return picture_at(files.find(file_name, split) or files.root / file_name, name)

    def json(self, path: Path) -> Any:
        self._place = (path, None)
        return json.loads(path.read_bytes())

    def yaml(self, path: Path) -> Any:
        self._place = (path, None)
        return yaml.safe_load(path.read_bytes())

    def lines(self, path: Path) -> Iterator[str]:
        """The lines of a text file that are not blank."""
        self._place = (path, None)
        with path.open(encoding="utf-8-sig") as file:
            yield from (line.rstrip("\n") for line in self.each(path, file) if line.strip())

    def each(self, origin: object, records: Iterable[Record]) -> Iterator[Record]:
        """The records of `origin`, noting which one is being read."""
        self._place = (origin, None)
        for number, record in enumerate(records, start=1):
            self._place = (origin, number)
            yield record
        self._place = (origin, None)

    @property
    def place(self) -> str:
        origin, number = self._place
        return f"{origin}, row {number}" if number else str(origin)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn what a malformed record raises into an error that says where the record is."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from error
        except UnicodeError as error:
            raise InputError(f"{self._place[0]} is not UTF-8 text. Save it as UTF-8.") from error
        except KeyError as error:
            raise InputError(f"{self.place}: {error} is missing. Add it, or remove the row.") from error
        except (ValueError, TypeError, IndexError, AttributeError, OSError, yaml.YAMLError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{self.place} is not as its format requires ({cause}). Correct it.") from error


def existing(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()  # a linked file keeps its neighbours
