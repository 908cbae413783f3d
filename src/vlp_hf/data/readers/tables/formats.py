"""Files and `datasets` objects as tables: a header, and rows of cells."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset, Features, IterableDataset

from vlp_hf.data.readers.source import Source
from vlp_hf.data.readers.tables.cells import as_text, is_empty, parse_json
from vlp_hf.data.readers.tables.headers import fields_in
from vlp_hf.data.readers.text_files import open_text, read_text
from vlp_hf.data.schema import undecoded
from vlp_hf.errors import InputError

Cells = Sequence[Any]
Records = Callable[[], Iterable[Mapping[str, Any]]]

ABSENT = float("nan")  # the cell of a key that its record lacks

_DELIMITERS = ",;\t|"
_OPENING_ROWS = 20
_OPENING_CHARACTERS = 100_000


@dataclass
class Table:
    """`rows()` are at least as long as the header. A file may hold several tables, each a `part`: a sheet or a key."""

    path: Path
    header: list[str]
    rows: Callable[[], Iterable[Cells]]
    part: str = ""


def read_tables(source: Source, path: Path) -> list[Table]:
    source.position = (path, None)
    tables = READERS[path.suffix.lower()](source, path)
    source.position = (path, None)
    return [table for table in tables if table.header]


def from_records(path: Path, records: Records, header: Iterable[str] | None = None, part: str = "") -> Table:
    """Without a `header`, each record may bring new columns."""
    if header is None:
        header = chain.from_iterable(record.keys() for record in records())
    titles = list(dict.fromkeys(header))
    return Table(path, titles, lambda: ([each.get(title, ABSENT) for title in titles] for each in records()), part)


def from_dataset(source: Source, dataset: Dataset | IterableDataset, split: str) -> Table:
    dataset = undecoded(dataset.with_format(None))

    def records() -> Iterator[Mapping[str, Any]]:
        return _with_class_names(source, source.each(f"{source.path}, split {split}", dataset), dataset.features or {})

    return from_records(source.path, records, list(dataset.features or next(iter(dataset), {})))


def _parquet(source: Source, path: Path) -> list[Table]:
    schema = pq.read_schema(path)
    features = Features.from_arrow_schema(schema) if b"huggingface" in (schema.metadata or {}) else {}

    def records() -> Iterator[Mapping[str, Any]]:
        with pq.ParquetFile(path) as file:
            batches = map(pa.RecordBatch.to_pylist, file.iter_batches(batch_size=256))
            yield from _with_class_names(source, source.each(path, chain.from_iterable(batches)), features)

    return [from_records(path, records, schema.names)]


def _with_class_names(
    source: Source, records: Iterable[dict[str, Any]], features: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    def named(value: Any, feature: Any) -> Any:
        if isinstance(value, list):
            return [named(each, getattr(feature, "feature", None)) for each in value]
        if isinstance(value, dict) and isinstance(feature, dict):
            return {key: named(each, feature.get(key)) for key, each in value.items()}
        if not isinstance(feature, ClassLabel):
            return value
        if source.task == "reasoning" and {*map(str.lower, feature.names)} not in ({"true", "false"}, {"yes", "no"}):
            return value  # its label is a number already
        return None if value is None or value < 0 else feature.names[value]

    labelled = {name: feature for name, feature in features.items() if "ClassLabel" in repr(feature)}
    return (record | {name: named(record[name], kind) for name, kind in labelled.items()} for record in records)


def _json(source: Source, path: Path) -> list[Table]:
    """JSON Lines, a list of records, or an object that has such lists under its keys or is itself one record."""
    with closing(source.lines(path)) as file:
        opening = [line.strip() for line in islice(file, 2)]
    if not opening:
        return []
    if len(opening) == 2 and opening[0].startswith("{") and opening[0].endswith("}"):
        return [from_records(path, lambda: map(parse_json, source.lines(path)))]
    source.position = (path, None)
    content = parse_json(read_text(path))
    lists = {"": content}
    if isinstance(content, dict):
        lists = {"": [content]} | {key: value for key, value in content.items() if _is_records(value)}
    return [from_records(path, partial(source.each, path, records), part=key) for key, records in lists.items()]


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _workbook(source: Source, path: Path) -> list[Table]:
    def opened() -> closing[openpyxl.Workbook]:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
                return closing(openpyxl.load_workbook(path, read_only=True, data_only=True))
        except (KeyError, OSError, zipfile.BadZipFile) as error:
            raise InputError("it is not a whole Excel workbook. Save it again as .xlsx, with no password.") from error

    def grid(name: str) -> Iterator[Cells]:
        with opened() as book:
            book[name].reset_dimensions()  # some programs write wrong ones
            yield from book[name].iter_rows(values_only=True)

    with opened() as book:
        names = [sheet.title for sheet in book.worksheets]
    return [_from_grid(source, path, partial(grid, name), name) for name in names]


def _delimited(source: Source, path: Path) -> list[Table]:
    """The delimiter is the one with which the opening rows give the best header."""
    with open_text(path) as file:
        opening = file.read(_OPENING_CHARACTERS)

    def fit(delimiter: str) -> tuple[int, bool]:
        rows = csv.reader(io.StringIO(opening, newline=""), delimiter=delimiter, skipinitialspace=True)
        return max((_fit(source, cells) for cells in islice(rows, _OPENING_ROWS)), default=(0, False))

    delimiter = max(_DELIMITERS, key=fit)
    # Spaces after a delimiter belong to the cell, unless they hide its opening quote.
    skips_spaces = re.search(rf'{re.escape(delimiter)} +"(?!")', opening) is not None

    def grid() -> Iterator[Cells]:
        with open_text(path) as file:
            if delimiter in ",;":
                yield from csv.reader(file, delimiter=delimiter, skipinitialspace=skips_spaces, strict=True)
            else:
                yield from _split_with_stray_quotes(file, delimiter)

    return [_from_grid(source, path, grid)]


def _split_with_stray_quotes(lines: Iterator[str], delimiter: str) -> Iterator[Cells]:
    """Tabs and bars are often written with no quoting, where the `csv` module lets one quote swallow many rows.

    Here quotes count only if they enclose a whole cell, and not both a delimiter and a line break.
    """
    mark = re.escape(delimiter)
    open_cell = re.compile(rf'(?:^|[{mark}\r\n])"(?:[^"{mark}]|"")*+\Z')
    quoted = rf'"((?:[^"{mark}]|"")*+|(?:[^"\r\n]|"")*+)"'
    cell = re.compile(rf"(?:{quoted}|([^{mark}\r\n]*))(?:({mark})|\r\n?|\n|\Z)")
    for text in lines:
        if '"' not in text:
            yield text.rstrip("\r\n").split(delimiter)
            continue
        while len(text) < _OPENING_CHARACTERS and open_cell.search(text) and (line := next(lines, "")):
            text += line
        cells: list[str] = []
        for match in cell.finditer(text):
            inside_quotes, bare, goes_on = match.groups()
            if match[0] or cells:  # and not the empty match at the end
                cells.append(bare if inside_quotes is None else inside_quotes.replace('""', '"'))
            if cells and not goes_on:
                yield cells
                cells = []


def _from_grid(source: Source, path: Path, grid: Callable[[], Iterable[Cells]], part: str = "") -> Table:
    """The header is the first of the opening rows that names most of the task's columns."""
    origin = f"{path}, sheet {part}" if part else path
    opening = list(islice(source.each(origin, grid()), _OPENING_ROWS))
    place = max(range(len(opening)), key=lambda place: _fit(source, opening[place]), default=0)
    header = list(map(as_text, opening[place])) if opening else []

    def rows() -> Iterator[Cells]:
        for cells in islice(source.each(origin, grid()), place + 1, None):
            if len(cells) < len(header):
                cells = [*cells, *[""] * (len(header) - len(cells))]
            if not (is_empty(cells[0]) and all(map(is_empty, cells))):
                yield cells

    return Table(path, header, rows, part)


def _fit(source: Source, cells: Cells) -> tuple[int, bool]:
    titles = list(map(as_text, cells))
    return len(fields_in(source, titles)), sum(map(bool, titles)) > 1


READERS: dict[str, Callable[[Source, Path], list[Table]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), _delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _json),
    ".parquet": _parquet,
    ".xlsx": _workbook,
}
