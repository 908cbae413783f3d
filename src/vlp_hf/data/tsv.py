"""The TSV files of VinVL and Oscar: no header, no quoting, arrays as base64, and byte offsets in a `.lineidx`."""

import base64
from collections.abc import Iterable, Iterator
from itertools import accumulate
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vlp_hf.errors import InputError


def read_rows(path: str | PathLike[str]) -> Iterator[list[str]]:
    """The cells of each row."""
    with Path(path).open("rb") as file:
        yield from (_cells(line, path) for line in file)


def read_row(path: str | PathLike[str], offset: int) -> list[str]:
    """The cells of the row that starts at a byte offset."""
    with Path(path).open("rb") as file:
        file.seek(max(offset - 1, 0))
        if (offset and file.read(1) != b"\n") or not (line := file.readline()):
            raise InputError(f"No row of {path} starts at byte {offset}. Its index is out of date: delete the index.")
    return _cells(line, path)


def row_offsets(path: str | PathLike[str]) -> list[int]:
    """Where each row starts: from the `.lineidx` if it still fits the file, or else by reading the file."""
    index = Path(path).with_suffix(".lineidx")
    numbers = index.read_bytes().split() if index.is_file() else []
    offsets = list(map(int, numbers)) if all(map(bytes.isdigit, numbers)) else []
    with Path(path).open("rb") as file:
        if offsets:
            file.seek(max(offsets[-1] - 1, 0))
            if file.read(1) == b"\n" and file.readline() and not file.read(1):
                return offsets
            file.seek(0)
        return list(accumulate(map(len, file), initial=0))[:-1]


def keys(path: str | PathLike[str]) -> list[str]:
    """The first cell of each row, without reading the rest, which may be megabytes long."""
    found = []
    with Path(path).open("rb") as file:
        for offset in row_offsets(path):
            file.seek(offset)
            found.append(_cells(file.readline(4096).partition(b"\t")[0], path)[0])
    return found


def write_rows(path: str | PathLike[str], rows: Iterable[Iterable[object]]) -> None:
    """Write rows, and their `.lineidx` beside them."""
    path = Path(path)
    with path.open("wb") as file, path.with_suffix(".lineidx").open("wb") as index:
        for number, row in enumerate(rows, start=1):
            cells = list(map(str, row))
            if any(mark in cell for cell in cells for mark in "\t\n\r"):
                raise InputError(f"{path}, row {number}: a cell of {cells[0]!r} has a tab or a line break. Remove it.")
            index.write(b"%d\n" % file.tell())
            file.write("\t".join(cells).encode() + b"\n")


def encode_array(array: ArrayLike) -> str:
    """Base64 of the values as row-major little-endian float32."""
    return base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()


def decode_array(text: str) -> np.ndarray:
    """The flat float32 array that `encode_array` wrote."""
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4").astype(np.float32)


def _cells(line: bytes, path: str | PathLike[str]) -> list[str]:
    try:
        return line.decode().rstrip("\r\n").split("\t")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, or is damaged. Fetch it again.") from error
