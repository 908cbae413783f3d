"""The tables that we write, which people open in spreadsheets."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.cell import WriteOnlyCell

from vlp_hf.data.readers.tables.formats import ABSENT, Cells
from vlp_hf.errors import InputError
from vlp_hf.utils.writing import draft_file, flush

TABLE_SUFFIXES = (".csv", ".jsonl", ".xlsx", ".parquet")

_FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER_OR_DASH = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+]")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MAX_EXCEL_ROWS, _MAX_EXCEL_CHARACTERS, _MAX_EXCEL_INTEGER = 1_048_575, 32_767, 10**15


def escape_formula(cell: object) -> Any:
    """`cell`, with a leading quote if a spreadsheet would run it as a formula. It does not run `-5`."""
    if not isinstance(cell, str) or _NUMBER_OR_DASH.fullmatch(cell.strip()):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def require_new_file(path: Path, suffixes: Sequence[str] = TABLE_SUFFIXES) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. The output must be a new file.")
    if path.suffix.lower() not in suffixes or not path.parent.is_dir():
        raise InputError(f"The output {path} must be a new {' or '.join(suffixes)} file in a folder that exists.")


def require_room(path: Path, num_rows: int) -> None:
    if path.suffix.lower() == ".xlsx" and num_rows > _MAX_EXCEL_ROWS:
        raise InputError(f"Excel holds {_MAX_EXCEL_ROWS:,} rows, and there are {num_rows:,}. Write .csv or .jsonl.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Cells]) -> None:
    """Write a .csv, .jsonl, .xlsx or .parquet file, whole or not at all."""
    writers = {".csv": _write_csv, ".jsonl": _write_json_lines, ".xlsx": _write_workbook, ".parquet": _write_parquet}
    with draft_file(path) as draft:
        writers[path.suffix.lower()](draft, header, rows)
        flush(draft)


def as_records(header: Sequence[str], rows: Iterable[Cells]) -> Iterable[dict[str, Any]]:
    """A title that occurs again becomes `title.1`, as in pandas."""
    keys: list[str] = []
    for title in header:
        keys.append(next(key for key in (title, *(f"{title}.{n + 1}" for n in range(len(keys)))) if key not in keys))
    return ({key: cell for key, cell in zip(keys, cells, strict=True) if cell is not ABSENT} for cells in rows)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_for_json)


def _for_json(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return float(value) if isinstance(value, Decimal) else str(value)


def _write_parquet(path: Path, header: Sequence[str], rows: Iterable[Cells]) -> None:
    (titles,) = as_records(header, [header])
    columns = [_arrow_column([None if cell is ABSENT else cell for cell in cells]) for cells in zip(*rows, strict=True)]
    pq.write_table(pa.table(columns, names=list(titles)), path)


def _arrow_column(cells: list[Any]) -> pa.Array:
    """A column whose cells are of several types becomes text."""
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(
            None if cell is None else str(_flat(cell)).encode(errors="backslashreplace").decode() for cell in cells
        )


def _write_json_lines(path: Path, header: Sequence[str], rows: Iterable[Cells]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:  # a file's name may be any bytes
        file.writelines(f"{as_json(record)}\n" for record in as_records(header, rows))


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Cells]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([escape_formula(_flat(cell)) for cell in cells] for cells in chain([header], rows))


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Cells]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    for number, cells in enumerate(chain([header], rows), 1):
        values = [_excel_value(_flat(cell)) for cell in cells]
        if any(isinstance(value, str) and len(value) > _MAX_EXCEL_CHARACTERS for value in values):
            raise InputError(f"Row {number} has a cell that is too long for Excel. Write .csv or .jsonl.")
        row = [WriteOnlyCell(sheet, value) for value in values]
        for cell in row:
            if isinstance(cell.value, str):
                cell.data_type = "s"  # and never a formula
        sheet.append(row)
    book.save(path)


def _excel_value(value: object) -> Any:
    """What Excel cannot hold exactly becomes text, with control characters in its own escape."""
    if isinstance(value, int | float | Decimal) and abs(float(value)) < _MAX_EXCEL_INTEGER:
        return value
    if value is None or (isinstance(value, date | time) and getattr(value, "tzinfo", None) is None):
        return value
    return _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))


def _flat(cell: object) -> Any:
    if cell is ABSENT:
        return None
    return as_json(cell) if isinstance(cell, list | dict) else cell
