"""What each row of a table asks of a pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from vlp_hf.commands.predict_files import Row
from vlp_hf.data.cache import CacheError
from vlp_hf.data.image_ids import Picture
from vlp_hf.data.readers.options import Options
from vlp_hf.data.readers.source import MALFORMED, Source
from vlp_hf.data.readers.tables.cells import EmptyCell
from vlp_hf.data.readers.tables.fields import Fields
from vlp_hf.data.readers.tables.formats import ABSENT, READERS, Cells, Table, read_tables
from vlp_hf.data.readers.tables.headers import FIELDS, fields_in
from vlp_hf.data.splits import name_splits
from vlp_hf.errors import InputError
from vlp_hf.evaluation.trained_rows import data_options_for
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.processing.images import read_image
from vlp_hf.tasks import TASKS


@dataclass
class Request:
    """What one row asks of the pipeline: an item for each of its texts, or else why it cannot be asked."""

    items: list[Row] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    error: str | None = None


def read_requests(
    pipe: BatchPipeline, path: Path, given: Mapping[str, Any]
) -> tuple[list[str], list[Cells], list[Request]]:
    """The table's header and rows without their embedded images, for which the output has no place."""
    if not path.is_file() or path.suffix.lower() not in READERS:
        raise InputError(f"{path} is not a table. Name a CSV, TSV, JSON, JSON Lines, Parquet or .xlsx file.")
    options = data_options_for(pipe.model.name_or_path, path, given)
    defaults = Options.parse(options.pop("defaults"))
    source = Source(path.absolute(), _data_task(pipe), Options.parse(options), defaults)
    with source.reporting():
        table = _only_table(source)
        columns = _columns_to_read(pipe, source, table)
        fields = Fields(source, table, list(columns.values()), source.path.parent, source.files)
        split = name_splits([path.name], source.folder_name)[0] or ""
        rows, requests = [], []
        for cells in table.rows():
            requests.append(_request(pipe, columns, source, fields, cells, split))
            rows.append([ABSENT if _is_embedded(cell) else cell for cell in cells[: len(table.header)]])
        if not rows:
            raise InputError("there are no rows to read. Check the file.")
    kept = [place for place in range(len(table.header)) if any(cells[place] is not ABSENT for cells in rows)]
    return [table.header[place] for place in kept], [[cells[place] for place in kept] for cells in rows], requests


def _data_task(pipe: BatchPipeline) -> str:
    if pipe.gives_vectors:
        return "classification"  # whose text may have any of the usual titles
    return TASKS[pipe.model_task].data_task if len(pipe.fields) > 1 else "captions"


def _columns_to_read(pipe: BatchPipeline, source: Source, table: Table) -> dict[str, str]:
    """For each of the pipeline's fields, the table's. Embeddings are of whichever of the two it has."""
    names = ("image", "text") if pipe.ranks_images else pipe.fields
    columns = dict(zip(names, FIELDS[source.task], strict=False))
    if not pipe.gives_vectors:
        return columns
    present = fields_in(source, table.header)
    return {name: column for name, column in columns.items() if column in present} or columns


def _only_table(source: Source) -> Table:
    tables = read_tables(source, source.path)
    if not tables:
        raise InputError("there are no rows to read. Check the file.")
    fits = [len(fields_in(source, table.header) - {"answers", "label"}) for table in tables]
    best = [table for table, fit in zip(tables, fits, strict=True) if fit == max(fits)]
    if len(best) > 1 and max(fits):
        raise InputError(f"it holds the tables {best[0].part!r} and {best[1].part!r}. Save one as a file of its own.")
    return best[0]


def _is_embedded(cell: object) -> bool:
    if isinstance(cell, list):
        return any(map(_is_embedded, cell))
    return isinstance(cell.get("bytes") if isinstance(cell, Mapping) else cell, bytes)


def _request(
    pipe: BatchPipeline, columns: dict[str, str], source: Source, fields: Fields, cells: Cells, split: str
) -> Request:
    try:
        fields.check_length(cells)
        request = Request([{}])
        for name, column in columns.items():
            if name in ("image", "images"):
                request.pictures = fields.pictures(cells, fields.text(cells, "split") or split)
                request.items = [{name: _image_input(pipe, name, request.pictures)}]
            else:
                request.items = [request.items[0] | {name: text} for text in _texts(fields, cells, column)]
        if source.task == "vqa" and (choices := fields.choices(cells)):
            request.items = [item | {"choices": choices} for item in request.items]
        return request
    except CacheError:
        raise
    except (*MALFORMED, KeyError) as error:
        cause = f"the {error.name} cell is empty." if isinstance(error, EmptyCell) else error
        return Request(error=f"row {source.position[1] or 1}: {cause}")


def _image_input(pipe: BatchPipeline, name: str, pictures: list[Picture]) -> str | list[str]:
    paths = [picture.reference["path"] for picture in pictures]
    if missing := [picture.id for picture in pictures if not picture.found]:
        raise InputError(f"there is no image {missing[0]}. Correct the path, or give its folder as --images.")
    needed = pipe.model.num_images if name == "images" else 1
    if len(paths) != needed:
        raise InputError(f"the model needs {needed} images for a text; got {len(paths)}.")
    if pipe.ranks_images:  # where every row depends on every image
        _require_readable(pictures[0].id, paths[0])
    return paths if name == "images" else paths[0]


@lru_cache(maxsize=2**16)
def _require_readable(image_id: str, path: str) -> None:
    read_image(path)


def _texts(fields: Fields, cells: Cells, name: str) -> list[str]:
    if name == "question":
        return fields.questions(cells)
    return fields.captions(cells) if name == "caption" else [fields.required_text(cells, name)]
