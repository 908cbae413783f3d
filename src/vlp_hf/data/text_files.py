"""Text files in the encodings that Excel and Notepad write."""

import codecs
import io
import warnings
from pathlib import Path

from bs4.dammit import UnicodeDammit

from vlp_hf.errors import InputError

_ENCODINGS = ["utf-8", "windows-1252"]  # and UTF-16, which its byte order mark shows


def read_text(path: Path) -> str:
    content = path.read_bytes()
    if content in (b"", codecs.BOM_UTF8):  # which the library takes for a failure
        return ""
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    if decoded.contains_replacement_characters or decoded.original_encoding not in (
        *_ENCODINGS,
        "utf-16le",
        "utf-16be",
    ):
        raise InputError("it is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    if decoded.original_encoding == "windows-1252":
        warnings.warn(f"{path} is not UTF-8, and is read as Windows-1252.", stacklevel=1)
    return decoded.unicode_markup or ""


def as_file(text: str) -> io.TextIOWrapper:
    """`text`, to be read by line. A `StringIO` would take four times the memory."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
