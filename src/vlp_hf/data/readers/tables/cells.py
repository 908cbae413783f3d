"""What a cell means: a text as it was typed, or a list as JSON, pandas, NumPy and `datasets` write one."""

import ast
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from vlp_hf.errors import InputError

parse_json = json.JSONDecoder(parse_float=Decimal).decode  # so that 1.50 stays as it was typed

_MAX_DEPTH = 100
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
# The end of a value, and the space before a next one: NumPy writes no commas.
_VALUE_END = re.compile(rf"({_STRING}|[\w.)\]}}])(\s++(?=[^,:)\]}}]))?", re.DOTALL)


class EmptyCell(InputError):
    """A row lacks a value that its task needs."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the {name} cell is empty. Fill it in, or set missing_images to 'skip' to leave the row out.")
        self.name = name


def is_empty(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value != value


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Mapping) and (key := next(filter(value.__contains__, ("answer", "raw", "text")), None)):
        return as_text(value[key])  # as VQA's and Karpathy's records are on the Hub
    if isinstance(value, Mapping | list | bytes):
        raise InputError(f"{value!r:.60} is not text. Give one text in this cell.")
    return "" if is_empty(value) else json.dumps(value) if isinstance(value, bool) else str(value)


def as_list(cell: object, is_plural: bool, separator: str | None = None) -> list[Any]:
    """A cell's values. Under a header that `is_plural`, text in brackets that is no list is a mistake."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    text = cell.strip()
    if text.startswith("[") and text.endswith("]"):
        if (values := parse_literal(text)) is not None:
            return values
        if is_plural:
            raise InputError(f"{text!r:.60} could be a list or one text. Write it as a list of quoted texts.")
    return text.split(separator) if separator else [text]


def parse_literal(text: str) -> Any:
    """The list or record that `text` spells, or None if it spells none."""
    if "[" * _MAX_DEPTH in text:
        raise InputError("a cell is nested too deeply to be data. Check the file.")
    try:
        return parse_json(text)
    except ValueError:
        source = _VALUE_END.sub(lambda match: match[1] + ("," if match[2] else ""), text)
    try:
        return _value(ast.parse(source, mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, MemoryError):  # the last is how Python's parser refuses deep nesting
        return None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Call(ast.Name("array") | ast.Attribute(ast.Name("np")), [wrapped]):  # such as np.int64(3)
            return _value(wrapped)
        case ast.Name("nan"):
            return None
        case ast.Constant(value) if value is ...:
            raise InputError("a list was cut short with '...' when it was saved. Save the table as Parquet or JSON.")
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a literal")
