"""The values of a task's fields in a table's rows. Training and `predict` both read rows through this."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from vlp_hf.data.image_ids import Picture, own_id, picture_of
from vlp_hf.data.readers.files import Files
from vlp_hf.data.readers.source import Source
from vlp_hf.data.readers.tables.cells import EmptyCell, as_list, as_text, is_empty
from vlp_hf.data.readers.tables.formats import Cells, Table
from vlp_hf.data.readers.tables.headers import fields_in, match_columns, missing_column, naming_advice, plain
from vlp_hf.errors import InputError
from vlp_hf.processing.spelling import answer_key

_ROLES = {"human": "user", "gpt": "assistant"}


class Fields:
    """Reads the fields of one table. Image paths start from `folder`, and are otherwise looked for among `files`."""

    def __init__(self, source: Source, table: Table, required: Sequence[str], folder: Path, files: Files) -> None:
        self._source, self._table = source, table
        self.columns = match_columns(source, table.header)
        self._is_conversation = "question" not in self.columns and "conversation" in self.columns
        for name in required:
            if name not in self.columns and name not in fields_in(source, table.header):
                raise missing_column(source, table.header, name)
        self._is_plural = [plain(title).endswith("s") for title in table.header]
        self._image_field = "images" if "images" in self.columns else "image"
        self._finder = source.image_finder(folder, files, self._image_paths)

    def check_length(self, cells: Cells) -> None:
        surplus = cells[len(self._table.header) :]
        if surplus and not all(map(is_empty, surplus)):
            raise InputError(
                f"it has more cells than the header: {surplus!r}. Put quotes around text with a delimiter."
            )

    def text(self, cells: Cells, name: str) -> str:
        """The field's text, or "" if it has none."""
        return as_text(cells[self.columns[name][0]]) if name in self.columns else ""

    def required_text(self, cells: Cells, name: str) -> str:
        if text := self.text(cells, name):
            return text
        raise EmptyCell(name)

    def values(self, cells: Cells, name: str, separator: str | None = None) -> list[Any]:
        """The values in the field's columns, each of which may hold a list."""
        return [
            value
            for place in self.columns.get(name, ())
            for value in as_list(cells[place], self._is_plural[place], separator)
            if not is_empty(value)
        ]

    def captions(self, cells: Cells) -> list[str]:
        if captions := self.values(cells, "caption"):
            return list(map(as_text, captions))
        raise EmptyCell("caption")

    def questions(self, cells: Cells) -> list[str]:
        if not self._is_conversation:
            return [self.required_text(cells, "question")]
        if (questions := [question for question, _ in self._exchanges(cells)]) and all(questions):
            return questions
        raise EmptyCell("question")

    def answers(self, cells: Cells) -> list[list[str]]:
        """The answers to each of the row's `questions`."""
        separator = self._separator
        if choices := self.choices(cells):
            return [self._right_choices(cells, choices)]
        if self._is_conversation:
            lists = [answer.split(separator) if separator else [answer] for _, answer in self._exchanges(cells)]
        else:
            lists = [self.values(cells, "answers", separator)]
        return [list(filter(None, map(as_text, answers))) for answers in lists]

    def choices(self, cells: Cells) -> list[str]:
        """Empty for a question that offers none."""
        choices = list(map(as_text, self.values(cells, "choices", self._separator)))
        if len(choices) == 1:
            raise InputError(
                f"its only choice is {choices[0]!r}. Write the choices as a list, or give answer_separator."
            )
        return choices

    def labels(self, cells: Cells) -> list[str] | None:
        """None where the cells are empty. A row to which no label applies has `[]` in its cell."""
        if all(is_empty(cells[place]) for place in self.columns.get("label", ())):
            return None
        return list(filter(None, map(as_text, self.values(cells, "label", self._separator))))

    @property
    def _separator(self) -> str | None:
        return self._source.options.answer_separator or self._source.defaults.answer_separator

    def _right_choices(self, cells: Cells, choices: list[str]) -> list[str]:
        if index := answer_key(self.text(cells, "correct_choice_idx")):
            if not index.isdecimal() or int(index) >= len(choices):
                raise InputError(f"correct_choice_idx is {index}, but counts its {len(choices)} choices from 0.")
            return [choices[int(index)]]
        answers = list(map(as_text, self.values(cells, "answers", self._separator)))
        for answer in answers:
            if answer_key(answer) not in map(answer_key, choices):
                raise InputError(
                    f"its answer {answer!r} is none of its choices. Does the column count them from 0? "
                    f"{naming_advice('correct_choice_idx')}"
                )
        return answers

    def pictures(self, cells: Cells, split: str) -> list[Picture]:
        images = self.values(cells, self._image_field)
        if len(images) < len(self.columns[self._image_field]):
            raise EmptyCell(self._image_field)
        if self._image_field == "images" or (self._source.task == "classification" and len(images) > 1):
            return [self._picture(image, None, split) for image in images]
        if len(images) > 1:
            raise InputError(f"it has {len(images)} images, where the task takes one. Keep one of them.")
        has_id = self.columns.get("image_id", self.columns["image"]) != self.columns["image"]
        name = own_id(self.text(cells, "image_id")) if has_id else None
        return [self._picture(images[0], name or None, split)]

    def _picture(self, image: Any, name: str | None, split: str) -> Picture:
        if isinstance(image, str):
            return self._finder.picture(image.strip(), name, split)
        image = _content_or_path(image)
        if isinstance(image, Image.Image):
            image.save(file := io.BytesIO(), "PNG")
            image = file.getvalue()
        if isinstance(image, bytes):
            return picture_of(image, name or "image")
        if is_empty(image):
            raise EmptyCell("image")
        return self._finder.picture(as_text(image), name, split)

    def _image_paths(self) -> Iterator[str]:
        for cells in self._table.rows():
            images = (image for place in self.columns[self._image_field] for image in as_list(cells[place], False))
            paths = (path for path in map(_content_or_path, images) if isinstance(path, str | int))
            yield from filter(None, map(as_text, paths))

    def _exchanges(self, cells: Cells) -> list[tuple[str, str]]:
        """Each of the user's turns with its reply, as LLaVA and chat templates write them."""
        exchanges: list[tuple[str, str]] = []
        for turn in self.values(cells, "conversation"):
            role, content = (turn["from"], turn["value"]) if "from" in turn else (turn["role"], turn["content"])
            parts = [part.get("text") for part in content] if isinstance(content, list) else [content]
            text = " ".join(filter(None, map(as_text, parts)))
            if (role := _ROLES.get(role, role)) == "user":
                exchanges.append((text.replace("<image>", "").strip(), ""))
            elif role == "assistant" and exchanges and not exchanges[-1][1]:
                exchanges[-1] = (exchanges[-1][0], text)
            elif role != "system":
                raise InputError(f"a turn from {role!r} answers no question. Let the user and the assistant alternate.")
        return exchanges


def _content_or_path(image: Any) -> Any:
    return image.get("bytes") or image.get("path") if isinstance(image, Mapping) else image
