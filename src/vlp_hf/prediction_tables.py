"""Predictions from tables and into them. Its readers import `datasets`, which one photo should not wait for."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import xxhash

from vlp_hf.data.cache import CacheError, stamp
from vlp_hf.data.options import Options
from vlp_hf.data.pictures import Picture
from vlp_hf.data.source import MALFORMED, Source
from vlp_hf.data.splits import name_splits
from vlp_hf.data.spreadsheets import as_json, as_records, require_new_file, require_room, write_table
from vlp_hf.data.tables.cells import EmptyCell
from vlp_hf.data.tables.fields import Fields
from vlp_hf.data.tables.formats import ABSENT, READERS, Cells, Table, read_tables
from vlp_hf.data.tables.headers import fields_in
from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.prediction import RETRIEVAL, Row, chunk_size, in_chunks, predict_items, rank_gallery, ranked, report_errors
from vlp_hf.prediction_journal import Journal
from vlp_hf.processing.images import walk
from vlp_hf.training import ranks
from vlp_hf.training.trained_rows import data_options_for

_DATA_TASKS = {"visual-question-answering": "vqa", "visual-reasoning": "reasoning"}


@dataclass
class PredictedTable:
    """A table's own cells, and for each row an outcome: its `predictions`, or an `error`."""

    header: list[str]
    rows: list[Cells]
    outcomes: list[Row]

    @classmethod
    def from_rows(cls, rows: Sequence[Row]) -> Self:
        """From what `predict_files` gives."""
        header = [name for name in rows[0] if name not in ("predictions", "error")]
        return cls(header, [[row[name] for name in header] for row in rows], list(rows))

    @property
    def num_errors(self) -> int:
        return sum("error" in outcome for outcome in self.outcomes)

    def records(self) -> list[Row]:
        """The rows as JSON holds them."""
        return [json.loads(as_json(record)) for record in as_records(*self._nested())]

    def write(self, path: Path) -> None:
        write_table(path, *(self._nested() if path.suffix.lower() == ".jsonl" else self._flat()))

    def _nested(self) -> tuple[list[str], Iterator[Cells]]:
        pairs = zip(self.rows, self.outcomes, strict=True)
        rows = ([*cells, outcome.get("predictions", []), outcome.get("error", ABSENT)] for cells, outcome in pairs)
        return self._header_with(["predictions", "error"]), rows

    def _flat(self) -> tuple[list[str], Iterator[Cells]]:
        results = [ranked(outcome.get("predictions", [])) for outcome in self.outcomes]
        width = max(1, *map(len, results))
        endings = ["", *(f"_{rank}" for rank in range(2, width + 1))]
        titles = [name + ending for ending in endings for name in ("prediction", "score")]

        def row(cells: Cells, pairs: list[tuple[str, float]], outcome: Row) -> Cells:
            padding = [None] * 2 * (width - len(pairs))
            return [*cells, *(value for pair in pairs for value in pair), *padding, outcome.get("error")]

        return self._header_with([*titles, "error"]), map(row, self.rows, results, self.outcomes)

    def _header_with(self, titles: list[str]) -> list[str]:
        def unused(title: str) -> str:
            return unused(f"model_{title}") if title in self.header else title

        return [*self.header, *map(unused, titles)]


@dataclass
class _Request:
    """What one row asks of the pipeline: an item for each of its texts, or else why it cannot be asked."""

    items: list[Row] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    error: str | None = None


def predict_table(
    pipe: BatchPipeline,
    path: Path,
    output: Path | None = None,
    data_options: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> PredictedTable:
    """Answer each row of a table. Under torchrun, the processes share the rows.

    Args:
        output: a new file to write. A job that was killed before it could do so goes on where it stopped.
        data_options: `columns` and `images`, as for `load_dataset`.
        settings: what the pipeline was made with. Rows that a killed job answered with others are answered again.
    """
    if output is not None:
        ranks.gather(lambda: require_new_file(output))
    header, rows, requests = _read(pipe, path, data_options or {})
    if output is not None:
        require_room(output, len(rows))
    journal = Journal(output) if output else None
    table = PredictedTable(header, rows, _predict(pipe, requests, journal, settings or {}))
    report_errors(table.outcomes)
    if output and journal and ranks.rank() == 0:
        table.write(output)
        journal.remove()
    return table


def _read(pipe: BatchPipeline, path: Path, given: Mapping[str, Any]) -> tuple[list[str], list[Cells], list[_Request]]:
    """The table's header and rows without their embedded images, for which the output has no place."""
    if not path.is_file() or path.suffix.lower() not in READERS:
        raise InputError(f"{path} is not a table. Name a CSV, TSV, JSON, JSON Lines, Parquet or .xlsx file.")
    options = data_options_for(pipe.model.name_or_path, path, given)
    defaults = Options.parse(options.pop("defaults"))
    source = Source(path.absolute(), _DATA_TASKS.get(pipe.task, "captions"), Options.parse(options), defaults)
    names = ("image", "text") if pipe.task == RETRIEVAL else pipe.fields
    with source.reporting():
        table = _only_table(source)
        required = ["caption" if name == "text" else name for name in names]
        fields = Fields(source, table, required, source.path.parent, source.files)
        split = name_splits([path.name], source.folder_name)[0] or ""
        rows, requests = [], []
        for cells in table.rows():
            requests.append(_request(pipe, names, source, fields, cells, split))
            rows.append([ABSENT if _is_embedded(cell) else cell for cell in cells[: len(table.header)]])
        if not rows:
            raise InputError("there are no rows to read. Check the file.")
    kept = [place for place in range(len(table.header)) if any(cells[place] is not ABSENT for cells in rows)]
    return [table.header[place] for place in kept], [[cells[place] for place in kept] for cells in rows], requests


def _only_table(source: Source) -> Table:
    tables = read_tables(source, source.path)
    if not tables:
        raise InputError("there are no rows to read. Check the file.")
    fits = [len(fields_in(source, table.header) - {"answers", "label"}) for table in tables]
    best = [table for table, fit in zip(tables, fits, strict=True) if fit == max(fits)]
    if len(best) > 1 and max(fits):
        raise InputError(f"it holds the tables {best[0].part!r} and {best[1].part!r}. Save one as a file of its own.")
    return best[0]


def _is_embedded(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_is_embedded, cell))
    return isinstance(cell.get("bytes") if isinstance(cell, Mapping) else cell, bytes)


def _request(
    pipe: BatchPipeline, names: Sequence[str], source: Source, fields: Fields, cells: Cells, split: str
) -> _Request:
    try:
        fields.check_length(cells)
        pictures = fields.pictures(cells, fields.text(cells, "split") or split)
        paths = [picture.reference["path"] for picture in pictures]
        if missing := [picture.id for picture in pictures if not picture.found]:
            raise InputError(f"there is no image {missing[0]}. Correct the path, or give its folder as --images.")
        if names[0] == "images" and len(paths) != pipe.model.config.num_images:
            raise InputError(f"the statement needs {pipe.model.config.num_images} images; got {len(paths)}.")
        image = {names[0]: paths if names[0] == "images" else paths[0]}
        if len(names) == 1:
            return _Request([image], pictures)
        return _Request([image | {names[1]: text} for text in _texts(fields, cells, names[1])], pictures)
    except CacheError:
        raise
    except (*MALFORMED, KeyError) as error:
        cause = f"the {error.name} cell is empty." if isinstance(error, EmptyCell) else error
        return _Request(error=f"row {source.position[1] or 1}: {cause}")


def _texts(fields: Fields, cells: Cells, name: str) -> list[str]:
    if name == "question":
        return fields.questions(cells)
    return [fields.required_text(cells, name)] if name == "statement" else fields.captions(cells)


def _predict(
    pipe: BatchPipeline, requests: list[_Request], journal: Journal | None, settings: Mapping[str, Any]
) -> list[Row]:
    """Retrieval ranks all of the table's images for each row's text."""
    gallery = _gallery(requests) if pipe.task == RETRIEVAL else {}
    gallery_ids = [picture.id for request in requests for picture in request.pictures] if gallery else []
    described = json.dumps([_model_stamp(pipe), pipe.task, settings, gallery_ids], default=str)
    job = xxhash.xxh3_64_intdigest(described.encode())
    finished = journal.read() if journal else {}

    def key(request: _Request) -> str:
        """A picture's id changes with its file, so an edited row or photo is answered again."""
        asked = json.dumps([request.items, [picture.id for picture in request.pictures]])
        return xxhash.xxh3_128_hexdigest(asked.encode(), seed=job)

    def answer(chunk: list[_Request]) -> list[Row]:
        known = [{"error": each.error} if each.error else finished.get(key(each)) for each in chunk]
        waiting = [request for request, outcome in zip(chunk, known, strict=True) if outcome is None]
        if not waiting:
            return list(filter(None, known))
        items = [item for request in waiting for item in request.items]
        results = iter(rank_gallery(pipe, items, gallery) if gallery else predict_items(pipe, items))
        outcomes = [_joined([next(results) for _ in request.items]) for request in waiting]
        if journal:
            pairs = zip(waiting, outcomes, strict=True)
            journal.add({key(request): outcome for request, outcome in pairs if "error" not in outcome})
        return [outcome or outcomes.pop(0) for outcome in known]

    size = len(requests) if gallery else chunk_size(pipe)  # each call for retrieval may embed the whole gallery
    return ranks.map_shares(lambda share: in_chunks(answer, list(share), size), requests)


def _joined(results: list[Row]) -> Row:
    """The outcome of a row. One with several texts has a list of their predictions."""
    if errors := [result["error"] for result in results if "error" in result]:
        return {"error": errors[0]}
    predictions = [result["predictions"] for result in results]
    return {"predictions": predictions if len(predictions) > 1 else predictions[0]}


def _gallery(requests: list[_Request]) -> dict[str | bytes, str]:
    """A file goes by its path, and an embedded image by the first record that holds it."""
    here = f"{Path.cwd()}{os.sep}"
    names: dict[str | bytes, str] = {}
    for number, request in enumerate(requests, 1):
        for picture in request.pictures:
            path = picture.reference["path"]
            names.setdefault(path, f"image of record {number}" if picture.is_embedded else path.removeprefix(here))
    return names


def _model_stamp(pipe: BatchPipeline) -> str:
    name = pipe.model.name_or_path
    if not (name and Path(name).is_dir()):
        return f"{name}@{getattr(pipe.model.config, '_commit_hash', None)}"
    weights = (Path(name, file) for file in walk(Path(name)) if file.endswith((".safetensors", ".bin", "config.json")))
    return stamp(*map(Path.resolve, weights))
