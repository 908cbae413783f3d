"""A user's own tables: CSV, TSV, JSON Lines, Parquet, files beside their images, and `datasets` objects."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset, IterableDataset
from PIL import Image

from vlp_hf.data.layouts.columns import Columns, header_fit
from vlp_hf.data.schema import Row, Splits, undecoded
from vlp_hf.data.source import Source
from vlp_hf.data.splits import chained, check_shards, join_spellings, split_in
from vlp_hf.errors import InputError

Records = Callable[[], Iterable[Mapping[str, Any]]]

_DELIMITERS = ",;\t|"
_OPENING_LINES = 20
_JSON = (".json", ".jsonl", ".ndjson")
_parse_json = partial(json.loads, parse_int=str, parse_float=str)  # a number stays as it was typed


def files(source: Source) -> Splits:
    """A table, or a folder of them. A `split` column, or else a file's name or folder, gives the split."""
    suffixes = "csv|tsv|jsonl|ndjson|parquet"
    found = source.matching(rf"(?i)metadata\.({suffixes})") or source.matching(rf"(?i).+\.({suffixes})")
    if source.is_file:
        found = source.matching(rf"(?i).+\.({suffixes}|json|txt|tab)")
    named = [(split_in(source.within(path)), path) for path, _ in found]
    check_shards(named)
    return chained(
        part
        for split, path in named
        for part in _splits(
            source, partial(read_records, source, path), path.parent, split, path.suffix.lower() in _JSON
        )
    )


def sidecars(source: Source) -> Splits:
    """WebDataset shards and their unpacked form: `x.jpg` with its caption in `x.txt` or its columns in `x.json`."""

    def records(images: list[Path]) -> Iterator[Mapping[str, Any]]:
        for image in images:
            text, fields = image.with_suffix(".txt"), image.with_suffix(".json")
            with source.at((image, None)):
                record = _parse_json(fields.read_bytes()) if fields.is_file() else {}
                yield (
                    record
                    | {"image": str(image)}
                    | ({"caption": text.read_text("utf-8-sig")} if text.is_file() else {})
                )

    if source.is_file:
        return {}
    names, extensions = set(source.files.names), Image.registered_extensions()
    images = [name for name in sorted(names) if Path(name).suffix.lower() in extensions]
    described = [name for name in images if any(Path(name).stem + suffix in names for suffix in (".txt", ".json"))]
    if 2 * len(described) <= len(images):
        return {}
    by_split: dict[str, list[Path]] = {}
    for path in chain.from_iterable(map(source.files.named, images)):
        by_split.setdefault(split_in(source.within(path).removesuffix(path.name)), []).append(path)
    return chained(
        part
        for split, paths in by_split.items()
        for part in _splits(source, partial(records, paths), source.path, split, ragged=True)
    )


def in_memory(source: Source, datasets: Mapping[str, Dataset | IterableDataset]) -> Splits:
    """`datasets` objects by split. Image paths are relative to the working directory."""

    def records(split: str) -> Iterator[Mapping[str, Any]]:
        dataset = undecoded(datasets[split].with_format(None))
        classes = {name: kind.names for name, kind in (dataset.features or {}).items() if isinstance(kind, ClassLabel)}
        if source.task == "reasoning":  # its label is a number already
            classes = {name: names for name, names in classes.items() if {*map(str.lower, names)} == {"true", "false"}}
        for record in source.each(f"{source.path}, split {split}", dataset):
            yield record | {name: dict(enumerate(names)).get(record[name]) for name, names in classes.items()}

    if len(datasets) > 1:
        source.columns.setdefault("split", None)
    return chained(part for split in datasets for part in _splits(source, partial(records, split), Path.cwd(), split))


def _splits(
    source: Source, records: Records, folder: Path, default: str, ragged: bool = False
) -> Iterator[tuple[str, Callable[[], Iterable[Row]]]]:
    """The parts of one table. `ragged` records, as JSON's are, may each bring new columns."""
    header = dict.fromkeys(chain.from_iterable(records() if ragged else islice(records(), 1)))
    if not header:
        raise InputError("there are no rows to read. Check the file.")
    with source.at((source.position[0], None)):
        columns = Columns(source, header, folder, default)

    splits = join_spellings(map(columns.split_of, records()) if columns.has_splits else [default])

    def rows(split: str) -> Iterator[Row]:
        for number, record in enumerate(records()):
            if splits[columns.split_of(record)] == split:
                yield from columns.rows(record, number)

    return ((split, partial(rows, split)) for split in dict.fromkeys(splits.values()))


def read_records(source: Source, path: Path) -> Iterable[Mapping[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        batches = pq.ParquetFile(path).iter_batches(batch_size=256)
        return source.each(path, (record for batch in batches for record in batch.to_pylist()))
    if suffix not in _JSON:
        return _delimited(source, path)
    if next(source.lines(path), "").lstrip().startswith("["):
        return source.each(path, _parse_json(path.read_bytes()))
    return map(_parse_json, source.lines(path))


def _delimited(source: Source, path: Path) -> Iterator[Mapping[str, Any]]:
    """The header is the first of the opening lines that names the task's columns, and it shows the delimiter."""
    with closing(source.lines(path)) as lines:
        opening = list(islice(lines, _OPENING_LINES))
    candidates = [
        (next(csv.reader([line], delimiter=mark, skipinitialspace=True)), mark)
        for line in opening
        for mark in _DELIMITERS
    ]
    if not candidates:
        return
    with source.at((path, None)):
        header, delimiter = max(candidates, key=lambda each: (header_fit(source, each[0]), len(each[0]) > 1))
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = source.each(path, csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True))
        if header not in rows:  # which also reads past it
            raise InputError("a name in the header has a line break. Put the header on one line.")
        for cells in rows:
            if "".join(cells[len(header) :]).strip():
                raise InputError(f"it has more cells than the header. Put quotes around text with {delimiter!r}.")
            if "".join(cells).strip():
                yield dict(zip(header, chain(cells, [""] * len(header)), strict=False))
