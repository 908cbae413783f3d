"""The files of a region store, written so that a kill at any moment loses no finished image.

A writer appends each image to a journal, and now and then rewrites the journal as one part of the table. A journal
whose writer has died is rewritten by the next writer.
"""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from datasets import Features, List, Value
from filelock import FileLock, Timeout

from vlp_hf.errors import InputError, require_format
from vlp_hf.utils.writing import draft_file, write_whole

FORMAT_VERSION = 1
DESCRIPTION_FILE = "region_store.json"
_IMAGES_PER_PART = 500


def columns(feature_size: int) -> Features:
    text, number = Value("string"), Value("float32")
    return Features(
        image_id=text,
        features=List(List(number, length=feature_size)),
        boxes=List(List(number, length=4)),
        labels=List(text),
        scores=List(number),
        attributes=List(List(text)),
        attribute_scores=List(List(number)),
        image_size=List(Value("int32")),
        box_values=List(List(number, length=6)),
        file_digest=text,
    )


def read_description(folder: Path) -> dict[str, Any]:
    """What made the store: `fingerprint`, `settings` and `feature_size`."""
    try:
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a region store. Make one with `vlp-hf extract`.") from error
    require_format(folder, description["format_version"], FORMAT_VERSION)
    return description


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=2) + "\n")


class PartWriter:
    """Appends images to the journal of the writer called `name`."""

    def __init__(self, folder: Path, name: str, feature_size: int) -> None:
        self._folder, self._name, self._schema = folder, name, columns(feature_size).arrow_schema
        self._file: BinaryIO | None = None
        self._count = 0

    def add(self, image_id: str, regions: Mapping[str, Any], file_digest: str = "") -> None:
        row = {**regions, "image_id": image_id, "file_digest": file_digest}
        batch = pa.record_batch([_cell(row.get(field.name), field.type) for field in self._schema], self._schema)
        if self._file is None:
            self._file = (self._folder / f"part-{time.time_ns()}.{self._name}.journal").open("wb")
            self._file.write(self._schema.serialize())
        self._file.write(batch.serialize())
        self._file.flush()
        self._count += 1
        if self._count % _IMAGES_PER_PART == 0:
            self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
        _finish_journals(self._folder, self._name)


@contextlib.contextmanager
def writing(folder: Path, name: str, fingerprint: str, feature_size: int, settings: Any) -> Iterator[PartWriter]:
    """Open or create a store. Writers of different names work at once; one of the same name waits its turn."""
    wanted = {"fingerprint": fingerprint, "feature_size": feature_size}
    if folder.is_dir() and (files := [path.name for path in folder.glob("[!.]*")]) and DESCRIPTION_FILE not in files:
        raise InputError(f"{folder} holds other files. Give an empty folder or a region store.")
    folder.mkdir(parents=True, exist_ok=True)
    with _lock(folder, "description"):
        if not (folder / DESCRIPTION_FILE).exists():
            write_json(folder / DESCRIPTION_FILE, {"format_version": FORMAT_VERSION, **wanted, "settings": settings})
    description = read_description(folder)
    for key, value in wanted.items():
        if description[key] != value:
            raise InputError(
                f"{folder} holds regions whose {key} is {description[key]!r}, not {value!r}. Use another folder."
            )
    with _lock(folder, name):
        _finish_journals(folder, name)
        for other in {path.suffixes[0][1:] for path in folder.glob("part-*.journal")}:
            with contextlib.suppress(Timeout), _lock(folder, other).acquire(blocking=False):
                _finish_journals(folder, other)
        with contextlib.closing(PartWriter(folder, name, feature_size)) as writer:
            yield writer


def _lock(folder: Path, name: str) -> FileLock:
    return FileLock(folder / f".{name}.lock")


def _finish_journals(folder: Path, name: str) -> None:
    for journal in folder.glob(f"part-*.{name}.journal"):
        batches, content = [], journal.read_bytes()
        with contextlib.suppress(pa.ArrowInvalid, OSError):  # the last image may be cut short
            for batch in pa.ipc.open_stream(content):
                batches.append(batch)
        if batches:
            table = pa.Table.from_batches(batches).combine_chunks()
            with (
                draft_file(journal.with_suffix(".arrow")) as draft,
                pa.ipc.new_stream(str(draft), table.schema) as stream,
            ):
                stream.write_table(table)
        journal.unlink()


def _cell(value: object, kind: pa.DataType) -> pa.Array:
    """A column of one row. A matrix is handed over whole, not number by number."""
    if isinstance(value, np.ndarray) and value.ndim == 2:
        rows = pa.FixedSizeListArray.from_arrays(value.astype(np.float32).ravel(), type=kind.value_type)
        return pa.ListArray.from_arrays([0, len(value)], rows, type=kind)
    return pa.array([value], kind)
