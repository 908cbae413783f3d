"""A row's answers and label, in the forms that tables and data sets hold them."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

from vlp_hf.errors import InputError

_TRUTHS = {"true": 1, "false": 0}


def as_plain(value: object) -> Any:
    """An array or a tensor as Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def answers_in(cell: object) -> list[str]:
    """The answers in a text or number, a record with an `answer`, or a list or array of those."""
    cell = as_plain(cell)
    if isinstance(cell, list | tuple):
        return [answer for each in cell for answer in answers_in(each)]
    if isinstance(cell, Mapping) and "answer" in cell:
        return answers_in(cell["answer"])
    if isinstance(cell, str) or (isinstance(cell, Number) and cell == cell):  # pandas fills an empty cell with NaN
        return [str(cell)]
    raise InputError(f"An answer must be a text, a number or a record with the key answer, not {cell!r}.")


def choices_in(cell: object) -> list[str]:
    """The choices of one multiple-choice question."""
    choices = as_plain(cell)
    if not isinstance(choices, list | tuple) or not choices or not all(isinstance(c, str | Number) for c in choices):
        raise InputError(f"choices must be one question's list of texts, not {choices!r}.")
    return list(map(str, choices))


def label_in(cell: object, num_labels: int) -> int:
    """A class's number, from itself or from true or false."""
    cell = as_plain(cell)
    classes = {str(label): label for label in range(num_labels)} | _TRUTHS
    label = classes.get(cell.strip().lower()) if isinstance(cell, str) else cell
    if label is None or label not in range(num_labels):
        raise InputError(f"A label must be true, false or a whole number below {num_labels}, not {cell!r}.")
    return int(label)
