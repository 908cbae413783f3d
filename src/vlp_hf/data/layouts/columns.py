"""A user's own records to a task's rows, whatever the columns are called."""

import ast
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from PIL import Image

from vlp_hf.data.pictures import Picture, own_id, picture_at, picture_of
from vlp_hf.data.schema import Box, Row, detection_row, truth
from vlp_hf.data.source import Source
from vlp_hf.errors import InputError

# Our name for a column, then others that mean the same. "a+b" is two columns that make one list.
_HEADERS = {
    "image": "image image_path image_file image_name file_name file_path file path img photo jpg png",
    "images": "images left+right left_image+right_image image_left+image_right image_0+image_1 image_1+image_2",
    "caption": "caption captions text txt sentence sentences description",
    "statement": "statement sentence text",
    "answers": "answers answer",
}
_REQUIRED = {
    "captions": ("image", "caption"),
    "vqa": ("image", "question", "answers"),
    "reasoning": ("images", "statement", "label"),
    "detection": ("image", "objects"),
}
_OPTIONAL = ("image_id", "question_id", "answer_type", "identifier", "split")


class Columns:
    """Turns the records of one table into rows. Image paths are relative to `folder`."""

    def __init__(self, source: Source, header: Iterable[str], folder: Path, split: str) -> None:
        header = list(header)
        self._source, self._split = source, split
        self._headers = match_headers(source, header)
        for name in _REQUIRED[source.task]:
            if name not in self._headers and not (name == "answers" and self._may_lack_answers(split)):
                raise InputError(
                    f"no column {source.columns.get(name, name)!r} among {header}. "
                    f"Rename one, or set columns={{{name!r}: its name}}; in a recipe, data.options.columns.{name}."
                )
        self._file = lru_cache(maxsize=1024)(partial(_file, source, str(folder)))

    @property
    def has_splits(self) -> bool:
        return "split" in self._headers

    def split_of(self, record: Mapping[str, Any]) -> str:
        return self._required_text(record, "split").lower() if self.has_splits else self._split

    def rows(self, record: Mapping[str, Any], number: int) -> Iterator[Row]:
        """The record's rows. `number` stands in for an id that it lacks."""
        task, row_id = self._source.task, f"{self._split}-{number}"
        if task == "reasoning":
            yield {
                "images": [self._picture(image) for image in self._required_list(record, "images")],
                "identifier": _text(self._cell(record, "identifier")) or row_id,
                "statement": self._required_text(record, "statement"),
                "label": truth(self._required_text(record, "label")),
            }
            return
        picture = self._picture(self._cell(record, "image"), _text(self._cell(record, "image_id")))
        if task == "captions":
            yield from ({"image": picture, "caption": text} for text in self._texts(record, "caption"))
        elif task == "detection":
            yield detection_row(picture, _boxes(self._cell(record, "objects")))
        else:
            unanswered = not self._list(record, "answers") and self._may_lack_answers(self.split_of(record))
            yield {
                "image": picture,
                "question_id": _text(self._cell(record, "question_id")) or row_id,
                "question": self._required_text(record, "question"),
                "answers": [] if unanswered else self._texts(record, "answers"),
                "answer_type": _text(self._cell(record, "answer_type")),
            }

    def _may_lack_answers(self, split: str) -> bool:
        return split.lower().startswith("test") or self._source.columns.get("answers", "") is None

    def _cell(self, record: Mapping[str, Any], name: str) -> Any:
        return record.get(self._headers[name][0]) if name in self._headers else None

    def _list(self, record: Mapping[str, Any], name: str) -> list[Any]:
        values = (value for header in self._headers.get(name, []) for value in cell_values(header, record.get(header)))
        return [value for value in values if not _is_empty(value)]

    def _required_list(self, record: Mapping[str, Any], name: str) -> list[Any]:
        values = self._list(record, name)
        if len(values) < (len(self._headers[name]) if name == "images" else 1):
            raise _empty(name)
        return values

    def _texts(self, record: Mapping[str, Any], name: str) -> list[str]:
        return list(map(_text, self._required_list(record, name)))

    def _required_text(self, record: Mapping[str, Any], name: str) -> str:
        if text := _text(self._cell(record, name)):
            return text
        raise _empty(name)

    def _picture(self, image: Any, name: str = "") -> Picture:
        name = own_id(name)
        if isinstance(image, Mapping):
            image = image.get("bytes") or image.get("path")
        if isinstance(image, Image.Image):
            image.save(file := io.BytesIO(), "PNG")
            image = file.getvalue()
        if isinstance(image, bytes):
            return picture_of(image, name or "image")
        if _is_empty(image):
            raise _empty("image")
        return self._file(_text(image), name or None)


def match_headers(source: Source, header: Iterable[str]) -> dict[str, list[str]]:
    """For each of our columns that the header has, the header's own spelling. Case and separators do not matter."""
    names = (*_REQUIRED[source.task], *_OPTIONAL)
    if unknown := [name for name in source.columns if name not in names]:
        raise InputError(f"`columns` maps {unknown[0]!r}, which the task lacks. Choose from: {', '.join(names)}.")
    spellings: dict[str, list[str]] = {}
    for title in header:
        spellings.setdefault(_plain(title), []).append(title)
    matched = {}
    for name in names:
        choices = [choice.split("+") for choice in _HEADERS.get(name, name).split()]
        if name in source.columns:
            given = source.columns[name]
            choices = [[given] if isinstance(given, str) else list(given)] if given else []
        elif name in ("answers", "caption"):
            choices.append([title for title in spellings if re.fullmatch(rf"{name.rstrip('s')}\d+", title)])
        for choice in filter(None, choices):
            titles = [spellings.get(_plain(title), []) for title in choice]
            if all(titles):
                if twice := next((same for same in titles if len(same) > 1), None):
                    raise InputError(f"two columns are called {twice[0]!r}. Rename one of them.")
                matched[name] = [same[0] for same in titles]
                break
    return matched


def header_fit(source: Source, header: Iterable[str]) -> int:
    """How many of the task's required columns a header has."""
    return len(match_headers(source, header).keys() & _REQUIRED[source.task])


def _plain(title: str) -> str:
    return re.sub(r"[\s_-]+", "", title.lower())


def _file(source: Source, folder: str, path: str, name: str | None) -> Picture:
    if "://" in path:
        raise InputError(f"the image {path} is a URL, and URLs are not fetched. Download it and give its path.")
    path = path.replace("\\", "/")
    base = str(source.images.root) if source.images else folder
    picture = picture_at(os.path.normpath(os.path.join(base, path)), name)  # noqa: PTH118
    return source.picture(path, name) if source.images and not picture.found else picture


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip()) or value != value


def _empty(name: str) -> InputError:
    return InputError(f"the {name} cell is empty. Fill it in, or remove the row.")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Mapping) and (key := next(filter(value.__contains__, ("answer", "raw", "text")), None)):
        return _text(value[key])  # as VQA's and Karpathy's records are on the Hub
    if isinstance(value, Mapping | list | bytes):
        raise InputError(f"{value!r:.60} is not text. Give one text in this cell.")
    return "" if _is_empty(value) else json.dumps(value) if isinstance(value, bool) else str(value)


def cell_values(header: str, cell: Any) -> list[Any]:
    """The values of a cell. Only under a plural header is text such as `["a", "b"]` a list."""
    if isinstance(cell, str) and cell.lstrip().startswith("[") and _plain(header).endswith("s"):
        try:
            return json.loads(cell, parse_int=str, parse_float=str)
        except ValueError:
            return ast.literal_eval(cell.strip())  # as pandas writes a list
    return cell if isinstance(cell, list) else [cell]


def _boxes(objects: Any) -> list[Box]:
    objects = json.loads(objects) if isinstance(objects, str) else objects
    boxes, labels = objects["boxes"], map(_text, objects["labels"])
    attributes, crowds = objects.get("attributes") or [()] * len(boxes), objects.get("is_crowd") or [0] * len(boxes)
    return list(map(Box._make, zip(boxes, labels, attributes, map(bool, map(truth, crowds)), strict=True)))
