"""The answer list of a question-answering head, in the forms that it is published in."""

import json
import pickle
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from vlp_hf.errors import InputError


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which could run code")


def read_answers(path: str | PathLike[str]) -> list[str]:
    """The answers in label order, from a list, an id-to-name map or a name-to-id map, saved as JSON or `.pkl`."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            answers = _PlainDataUnpickler(file, encoding="utf-8").load() if path.suffix == ".pkl" else json.load(file)
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"Cannot read the answers in {path}: {error}. Save them as a JSON list.") from error
    if isinstance(answers, dict):
        answers = _in_label_order(answers, path)
    if not (answers and isinstance(answers, list) and all(isinstance(answer, str) for answer in answers)):
        raise InputError(f"{path} must hold a list of answers as strings, or a map between answers and their ids.")
    return answers


def _in_label_order(answers: dict[Any, Any], path: Path) -> list[Any]:
    # The values tell the direction: keys such as "2" may be ids or answers.
    if all(isinstance(value, int) for value in answers.values()):
        names = {str(label): name for name, label in answers.items()}
    else:
        names = {str(label): name for label, name in answers.items()}
    try:
        return [names[str(label)] for label in range(len(answers))]
    except KeyError as error:
        raise InputError(f"{path} has no answer with id {error}. Ids must count from 0 without a gap.") from None
