"""Text files in the encodings that Excel and Notepad write."""

import warnings
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

from bs4.dammit import UnicodeDammit

_CODECS = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}  # these drop a byte order mark
_LEGACY = "windows-1252"


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16 or Windows-1252. The first line that is not ASCII shows which, and the rest must agree."""
    with path.open("rb") as file:
        line = next(filterfalse(bytes.isascii, file), b"")
    sample = UnicodeDammit(line + b"\n", user_encodings=["utf-8", _LEGACY])
    encoding = _CODECS.get(sample.detector.sniffed_encoding or sample.original_encoding or "", _LEGACY)
    if encoding == _LEGACY:
        warnings.warn(f"{path} is not UTF-8, and is read as Windows-1252.", stacklevel=1)
    return path.open(encoding=encoding, newline="")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()
