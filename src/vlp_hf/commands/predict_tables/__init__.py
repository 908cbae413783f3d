"""Predictions from tables and into them. Its readers import `datasets`, which one photo should not wait for."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

from vlp_hf.commands.predict_files import Row, chunk_size, in_chunks, predict_items, rank_gallery, report_errors
from vlp_hf.commands.predict_tables.journal import Journal
from vlp_hf.commands.predict_tables.predicted_table import PredictedTable, as_vector
from vlp_hf.commands.predict_tables.requests import Request, read_requests
from vlp_hf.data.cache import stamp
from vlp_hf.data.spreadsheets import TABLE_SUFFIXES, require_new_file, require_room
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.processing.images import walk
from vlp_hf.utils import ranks

__all__ = ["PredictedTable", "predict_table", "require_output"]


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
        ranks.gather(lambda: require_output(pipe, output))
    header, rows, requests = read_requests(pipe, path, data_options or {})
    if output is not None:
        require_room(output, len(rows))
    journal = Journal(output) if output else None
    table = PredictedTable(header, rows, _predict(pipe, requests, journal, settings or {}), pipe.gives_vectors)
    report_errors(table.outcomes)
    if output and journal and ranks.rank() == 0:
        table.write(output)
        journal.remove()
    return table


def require_output(pipe: BatchPipeline, output: Path) -> None:
    require_new_file(output, (".parquet", ".jsonl") if pipe.gives_vectors else TABLE_SUFFIXES)


def _predict(
    pipe: BatchPipeline, requests: list[Request], journal: Journal | None, settings: Mapping[str, Any]
) -> list[Row]:
    """Retrieval ranks all of the table's images for each row's text."""
    gallery = _gallery(requests) if pipe.ranks_images else {}
    gallery_ids = [picture.id for request in requests for picture in request.pictures] if gallery else []
    described = json.dumps([_model_stamp(pipe), pipe.task, settings, gallery_ids], default=str)
    job = xxhash.xxh3_64_intdigest(described.encode())
    finished = journal.read() if journal else {}

    def key(request: Request) -> str:
        """A picture's id changes with its file, so an edited row or photo is answered again."""
        asked = json.dumps([request.items, [picture.id for picture in request.pictures]])
        return xxhash.xxh3_128_hexdigest(asked.encode(), seed=job)

    def answer(chunk: list[Request]) -> list[Row]:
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

    def answer_compactly(chunk: list[Request]) -> list[Row]:
        return list(map(as_vector, answer(chunk))) if pipe.gives_vectors else answer(chunk)

    size = len(requests) if gallery else chunk_size(pipe)  # each call for retrieval may embed the whole gallery
    return ranks.map_shares(lambda share: in_chunks(answer_compactly, list(share), size), requests)


def _joined(results: list[Row]) -> Row:
    """The outcome of a row. One with several texts has a list of their predictions."""
    if errors := [result["error"] for result in results if "error" in result]:
        return {"error": errors[0]}
    predictions = [result["predictions"] for result in results]
    return {"predictions": predictions if len(predictions) > 1 else predictions[0]}


def _gallery(requests: list[Request]) -> dict[str | bytes, str]:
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
