"""Predictions from tables and into them. Its readers import `datasets`, which one photo should not wait for."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlp_hf.data.layouts.columns import cell_values, match_headers
from vlp_hf.data.layouts.tables import read_records
from vlp_hf.data.source import Source
from vlp_hf.data.spreadsheets import escape_formula
from vlp_hf.errors import InputError
from vlp_hf.prediction import RETRIEVAL, Row, predict_items, rank_gallery, ranked

_DATA_TASKS = {"visual-question-answering": "vqa", "visual-reasoning": "reasoning"}


def predict_table(pipe: Any, path: Path) -> list[Row]:
    """A table's rows with their `predictions`. Retrieval ranks all of the table's images for each row's text."""
    source = Source(path, _DATA_TASKS.get(pipe.task, "captions"))
    if not source.is_file:
        raise InputError(f"{path} is not a file. Name a CSV, TSV, JSON Lines or Parquet table.")
    fields = ("image", "text") if pipe.task == RETRIEVAL else pipe.fields
    records, items = [], []
    with source.reporting():
        for record in read_records(source, path):
            items.append({field: _cell(source, record, field) for field in fields})
            if "images" in fields:
                _require_count(items[-1]["images"], pipe.model.config.num_images)
            records.append({name: value for name, value in record.items() if _is_echoed(value)})
    if not items:
        raise InputError(f"{path} has no rows.")
    rows = rank_gallery(pipe, items, _image_names(items)) if pipe.task == RETRIEVAL else predict_items(pipe, items)
    return [record | {"predictions": row["predictions"]} for record, row in zip(records, rows, strict=True)]


def _image_names(items: list[Row]) -> dict[str | bytes, str]:
    """A file goes by its path, and an embedded image by the first record that holds it."""
    names: dict[str | bytes, str] = {}
    for number, item in enumerate(items, 1):
        names.setdefault(
            item["image"], item["image"] if isinstance(item["image"], str) else f"image of record {number}"
        )
    return names


def _require_count(images: list[Any], count: int) -> None:
    if len(images) != count:
        raise InputError(f"the statement needs {count} images; got {len(images)}.")


def _is_echoed(cell: Any) -> bool:
    """Whether a cell is copied to the output, which has no place for embedded images."""
    if isinstance(cell, list):
        return not any(isinstance(each, bytes) or (isinstance(each, Mapping) and "bytes" in each) for each in cell)
    return not isinstance(cell, bytes | Mapping)


def _cell(source: Source, record: Mapping[str, Any], field: str) -> Any:
    headers = match_headers(source, record).get("caption" if field == "text" else field)
    if not headers:
        raise InputError(f"no column {field!r} among {list(record)}. Rename one.")
    values = [record[header] for header in headers]
    if any(value is None or value == "" for value in values):
        raise InputError(f"the {field} cell is empty. Fill it in, or remove the row.")
    if field == "images":
        return [_image(source, image) for header in headers for image in cell_values(header, record[header])]
    return _image(source, values[0]) if field == "image" else str(values[0])


def _image(source: Source, cell: Any) -> Any:
    image = cell.get("bytes") or cell["path"] if isinstance(cell, Mapping) else cell
    if isinstance(image, bytes):
        return image
    if not (file := source.path.parent / image.strip().replace("\\", "/")).is_file():
        raise InputError(f"there is no image {image}. Give a path from the table's folder; a URL is not fetched.")
    return str(file)


def require_new_table(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. The output must be a new file.")
    if path.suffix not in (".csv", ".jsonl") or not path.parent.is_dir():
        raise InputError(f"The output {path} must be a new .csv or .jsonl file in a folder that exists.")


def write_table(rows: list[Row], path: Path) -> None:
    """JSON Lines hold everything. A CSV file holds each row's best `prediction` and its `score`."""
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows), "utf-8")
        return
    columns = list(dict.fromkeys(name for row in rows for name in row if name != "predictions"))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape_formula, [*columns, *(_unused(name, columns) for name in ("prediction", "score"))]))
        for row in rows:
            best = next(iter(ranked(row["predictions"])), ("", ""))
            writer.writerow(map(escape_formula, [*map(row.get, columns), *best]))


def _unused(name: str, columns: list[str]) -> str:
    return _unused(f"model_{name}", columns) if name in columns else name
