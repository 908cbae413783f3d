"""A user's own data: tables, folders of them, images with a file beside each, and `datasets` objects.

`formats` turns a file into rows of cells, `headers` says which column holds each field, `fields` reads their values,
and `rows` makes a task's splits of them. This module finds the tables.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset, IterableDataset

from vlp_hf.data.readers.files import Files, is_image
from vlp_hf.data.readers.source import MALFORMED, Source
from vlp_hf.data.readers.tables.cells import parse_json
from vlp_hf.data.readers.tables.formats import READERS, Table, from_dataset, from_records, read_tables
from vlp_hf.data.readers.tables.headers import FIELDS, fields_in, missing_column
from vlp_hf.data.readers.tables.parts import required_fields, table_parts
from vlp_hf.data.readers.text_files import read_text
from vlp_hf.data.schema import Splits
from vlp_hf.data.splits import chained, check_shards, name_splits, split_in
from vlp_hf.errors import InputError

_SIDECAR_SUFFIXES = (".txt", ".json")  # files of these kinds are often not tables at all


def own_splits(source: Source) -> Splits:
    """The splits of the source's tables, or else of the files beside its images."""
    tables, others = _find_tables(source)
    if tables:
        return _table_splits(source, tables)
    lists_images = any(FIELDS[source.task][0] in fields_in(source, table.header) for table in others)
    if not (source.is_file or lists_images) and (splits := _sidecar_splits(source)):
        return splits
    if others:
        raise _incomplete(source, max(others, key=lambda table: len(fields_in(source, table.header))))
    if source.is_file and source.path.suffix.lower() in READERS:
        raise InputError("there are no rows to read. Check the file.")
    return {}


def dataset_splits(source: Source, datasets: Mapping[str, Dataset | IterableDataset]) -> Splits:
    """`datasets` objects by split. Image paths start from the working directory."""
    if len(datasets) > 1:
        source.options.columns.setdefault("split", None)
    return chained(
        part
        for split, dataset in datasets.items()
        for part in table_parts(source, from_dataset(source, dataset, split), split, Path.cwd(), source.files, True)
    )


def _find_tables(source: Source) -> tuple[list[Table], list[Table]]:
    """The tables that have the task's columns, and the others. Archives are unpacked only if none lies outside them."""
    if source.is_file:
        return _sorted_out(source, [source.path] if source.path.suffix.lower() in READERS else [])
    image_stems = {name.rpartition(".")[0] for name in source.files.names if is_image(name)}

    def may_be_table(name: str) -> bool:
        stem, dot, suffix = name.rpartition(".")
        is_sidecar = dot + suffix.lower() in _SIDECAR_SUFFIXES and stem in image_stems
        return dot + suffix.lower() in READERS and not is_sidecar and not name.startswith("~$")  # Excel's lock file

    tables, others = _sorted_out(source, source.files.select(may_be_table, archived=False))
    if not tables:
        tables, archived = _sorted_out(source, source.files.select(may_be_table, archived=True))
        others += archived
    return tables, others


def _sorted_out(source: Source, paths: list[Path]) -> tuple[list[Table], list[Table]]:
    tables: list[Table] = []
    others: list[Table] = []
    for path in paths:
        for table in _tables_in(source, path):
            (others if _lacking(source, table) else tables).append(table)
    if any(table.path.stem.lower() == "metadata" for table in tables):  # the Hub's name for an image folder's table
        tables = [table for table in tables if table.path.stem.lower() == "metadata" or _split_of(source, table)]
    found = {_split_of(source, table) for table in tables}
    for table in others:  # a slip in the header of `val.csv` must not make the split vanish
        if tables and _split_of(source, table) not in {None, *found} and fields_in(source, table.header):
            raise _incomplete(source, table)
    return tables, others


def _tables_in(source: Source, path: Path) -> list[Table]:
    """A download's notes and settings need not be readable."""
    try:
        return read_tables(source, path)
    except MALFORMED:
        is_named = split_in(path.name) or path.stem.lower() in ("metadata", "captions", "questions")
        if source.is_file or is_named or path.suffix.lower() not in _SIDECAR_SUFFIXES:
            raise
        return []


def _place(source: Source, table: Table) -> str:
    return f"{source.within(table.path)}/{table.part}".rstrip("/")


def _split_of(source: Source, table: Table) -> str | None:
    return name_splits([_place(source, table)], source.folder_name)[0]


def _lacking(source: Source, table: Table) -> list[str]:
    present = fields_in(source, table.header)
    return [name for name in required_fields(source, _split_of(source, table)) if name not in present]


def _incomplete(source: Source, table: Table) -> InputError:
    source.position = (table.path, None)
    return missing_column(source, table.header, _lacking(source, table)[0])


def _table_splits(source: Source, tables: list[Table]) -> Splits:
    places = [_place(source, table) for table in tables]
    names = name_splits(places, source.folder_name)
    source.position = (source.path, None)
    check_shards((name or "train", Path(place)) for name, place in zip(names, places, strict=True))
    # Tables in several folders each keep to their own, where the others' pictures may have the same names.
    folders = {table.path.parent for table in tables}
    files = {folder: source.files if len(folders) == 1 else Files(folder) for folder in folders}
    return chained(
        part
        for name, table in zip(names, tables, strict=True)
        for part in table_parts(source, table, name, table.path.parent, files[table.path.parent])
    )


def _sidecar_splits(source: Source) -> Splits:
    """WebDataset shards and their unpacked form: `x.jpg` with its caption in `x.txt` or its columns in `x.json`."""

    def records(images: list[Path]) -> Iterator[Mapping[str, Any]]:
        for image in images:
            text, fields = image.with_suffix(".txt"), image.with_suffix(".json")
            with source.at((image, None)):
                record = parse_json(read_text(fields)) if fields.is_file() else {}
                caption = {"caption": read_text(text)} if text.is_file() else {}
                yield record | {"image": str(image)} | caption

    names = source.files.names
    images = sorted(filter(is_image, names))
    described = [name for name in images if any(Path(name).stem + suffix in names for suffix in _SIDECAR_SUFFIXES)]
    if 2 * len(described) <= len(images):
        return {}
    source.files.require_whole()
    paths = [path for name in images for path in source.files.named(name)]
    folders = {path.parent: path for path in paths}
    places = [source.within(path).removesuffix(path.name) + "metadata" for path in folders.values()]
    split_of_folder = dict(zip(folders, name_splits(places, source.folder_name), strict=True))
    by_split = defaultdict(list)
    for path in paths:
        by_split[split_of_folder[path.parent]].append(path)
    return chained(
        part
        for split, paths in by_split.items()
        for part in table_parts(
            source, from_records(source.path, partial(records, paths)), split, source.path, source.files
        )
    )
