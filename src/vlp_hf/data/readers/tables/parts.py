"""One table as splits of a task's rows."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from vlp_hf.data.readers.files import Files
from vlp_hf.data.readers.source import Source
from vlp_hf.data.readers.tables.cells import EmptyCell, is_empty
from vlp_hf.data.readers.tables.fields import Fields
from vlp_hf.data.readers.tables.formats import Cells, Table
from vlp_hf.data.readers.tables.headers import FIELDS, naming_advice
from vlp_hf.data.readers.tables.objects import read_boxes, require_sized
from vlp_hf.data.readers.tables.split_column import split_column
from vlp_hf.data.schema import Row, detection_row, truth
from vlp_hf.data.splits import standard_name
from vlp_hf.errors import InputError

_TARGETS = {"vqa": "answers", "classification": "label"}

Part = tuple[str, Callable[[], Iterable[Row]]]
"""A split's name, and a way to read some of its rows."""


def required_fields(source: Source, split: str | None) -> list[str]:
    """A test set needs no answers, and no labels to classify."""
    target = _TARGETS.get(source.task)
    may_lack_it = (split or "").startswith("test") or source.options.columns.get(target or "", "") is None
    return [name for name in FIELDS[source.task] if not (name == target and may_lack_it)]


def table_parts(
    source: Source, table: Table, name: str | None, folder: Path, files: Files, column_wins: bool = False
) -> list[Part]:
    """The table's splits: those of its split column, or else the one that its file or folder gives as its `name`.

    A column may not call `train` what the name holds out, unless `column_wins`.
    """
    source.position = (table.path, None)
    fields = Fields(source, table, required_fields(source, name), folder, files)
    if source.task == "detection" and not source.options.box_format:
        require_sized(cells[fields.columns["objects"][0]] for cells in table.rows())
    column = split_column(source, table, fields.columns, name)
    splits = column.splits if column else {"": name or "train"}
    is_held_out = standard_name(name or "") in ("validation", "test")
    is_settled = column_wins or "split" in source.options.columns
    if column and is_held_out and not is_settled and "train" in map(standard_name, splits.values()):
        title = table.header[column.place]
        raise InputError(
            f"its path says {name!r}, but the column {title!r} marks rows as train. Does that column give the split? "
            f"{naming_advice('split', title)} If not, use split=none."
        )

    def rows(split: str) -> Iterator[Row]:
        folder_split = split if name or column else ""
        needs_answers = _TARGETS.get(source.task) in required_fields(source, split)
        for number, cells in enumerate(table.rows()):
            try:
                fields.check_length(cells)
                cell = column.read(cells[column.place]) if column else ""
                if cell not in splits:
                    raise EmptyCell("split")
                if splits[cell] == split:
                    yield from _rows(source, fields, cells, f"{name or split}-{number}", folder_split, needs_answers)
            except EmptyCell as error:
                if source.options.missing_images != "skip":
                    filled = [cell for cell in cells if not is_empty(cell)]
                    raise InputError(f"{error} The row holds {reprlib.repr(filled)}.") from error
                source.skip("with an empty cell", source.place)

    return [(split, partial(rows, split)) for split in dict.fromkeys(splits.values() or ["train"])]


def _rows(source: Source, fields: Fields, cells: Cells, row_id: str, split: str, needs_answers: bool) -> list[Row]:
    """The task's rows in one row of cells. `row_id` stands in for an id that it lacks."""
    pictures = fields.pictures(cells, split)
    if source.task == "captions":
        return [{"image": pictures[0], "caption": caption} for caption in fields.captions(cells)]
    if source.task == "detection":
        return [detection_row(pictures[0], read_boxes(cells[fields.columns["objects"][0]], source.options.box_format))]
    if source.task == "classification":
        if (labels := fields.labels(cells)) is None and needs_answers:
            raise EmptyCell("label")
        images: Row = {"images": pictures} if len(pictures) > 1 else {"image": pictures[0]}
        identifier = fields.text(cells, "identifier") or row_id
        return [images | {"identifier": identifier, "text": fields.required_text(cells, "text"), "labels": labels}]
    if source.task == "reasoning":
        return [
            {
                "images": pictures,
                "identifier": fields.text(cells, "identifier") or row_id,
                "statement": fields.required_text(cells, "statement"),
                "label": truth(fields.required_text(cells, "label")),
            }
        ]
    questions, answers = fields.questions(cells), fields.answers(cells)
    if needs_answers and not all(answers):
        raise EmptyCell("answers")
    choices = {"choices": fields.choices(cells) or None} if "choices" in fields.columns else {}
    question_id = fields.text(cells, "question_id") or row_id
    return [
        {
            "image": pictures[0],
            "question_id": f"{question_id}-{turn}" if turn else question_id,
            "question": question,
            "answers": answers[turn],
            "answer_type": fields.text(cells, "answer_type"),
            **choices,
        }
        for turn, question in enumerate(questions)
    ]
