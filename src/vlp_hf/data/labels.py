"""From a table's labels to the settings of a classifier."""

import re
import statistics
from collections import Counter
from typing import Any

from datasets import Dataset

from vlp_hf.data.answers import count_spellings
from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError, require_choice
from vlp_hf.processing.classification_collator import number_in
from vlp_hf.processing.spelling import answer_key
from vlp_hf.tasks import MULTI_LABEL, REGRESSION, SINGLE_LABEL

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_SEPARATOR = re.compile(r"[,;|]")
_MIN_MEASURED = 20  # so many different fractions, each in one or two rows, are no classes
_ASK = "Say which with problem_type; in a recipe, model.config.problem_type="


def label_settings(dataset: Dataset, problem_type: str | None = None, balance: bool = False) -> dict[str, Any]:
    """The config fields that suit a training set: its labels' names, their kind, and the number of images.

    Args:
        dataset: rows of the task `classification`.
        problem_type: "single_label_classification", "multi_label_classification" or "regression". It is needed where
            the labels could be of more than one kind, as whole numbers can.
        balance: weigh each class by the inverse of its frequency.
    """
    counts = count_spellings(dataset, "labels")
    sizes = {len(labels or ()) for labels in column_values(dataset, "labels")}
    if not counts:
        raise InputError("These rows have no labels. Name a split that has them.")
    problem_type = problem_type or _kind_of(counts, sizes)
    require_choice("problem_type", problem_type, (SINGLE_LABEL, MULTI_LABEL, REGRESSION))
    if problem_type != MULTI_LABEL and sizes != {1}:
        raise InputError(f"{problem_type} needs one label a row, and a row has {max(sizes - {1})}. Use {MULTI_LABEL}.")
    num_images = len(next(column_values(dataset, "image_ids"))) if "image_ids" in dataset.column_names else 1
    settings = {"problem_type": problem_type, "images_per_text": num_images}
    if problem_type == REGRESSION:
        if balance:
            raise InputError("Regression has no classes to balance. Remove that setting.")
        rows = zip(column_values(dataset, "labels"), column_values(dataset, "text"), strict=True)
        values = [number_in(label, text) for (label,), text in rows]
        scale = {"target_mean": statistics.fmean(values), "target_std": statistics.pstdev(values) or 1.0}
        return settings | scale | {"id2label": {0: "value"}}
    if problem_type == SINGLE_LABEL and len(counts) < 2:
        raise InputError(f"Every row has the label {min(counts)!r}. A classifier needs at least two classes.")
    names = sorted(counts, key=_natural_order)
    if balance and problem_type == SINGLE_LABEL:
        settings["class_weights"] = [len(dataset) / (len(names) * counts[name]) for name in names]
    elif balance:
        settings["class_weights"] = [max(len(dataset) - counts[name], 1) / counts[name] for name in names]
    return settings | {"id2label": dict(enumerate(names))}


def _kind_of(counts: Counter[str], sizes: set[int]) -> str:
    if sizes != {1}:
        return MULTI_LABEL
    if len(counts) > 2 and all(map(_NUMBER.fullmatch, counts)):
        has_fractions = any("." in answer_key(label) for label in counts)
        if has_fractions and len(counts) >= max(_MIN_MEASURED, counts.total() / 2):
            return REGRESSION
        examples = ", ".join(sorted(counts, key=_natural_order)[:5])
        raise InputError(
            f"Labels such as {examples} could be classes or a score. {_ASK}{SINGLE_LABEL} or {REGRESSION}."
        )
    if 2 * sum(bool(_NUMBER.fullmatch(label)) for label in counts) > len(counts) > 2:
        word = next(label for label in counts if not _NUMBER.fullmatch(label))
        raise InputError(
            f"Most labels are numbers, but one is {word!r}. Correct it, if they are a score. If they are "
            f"classes, say so with problem_type; in a recipe, model.config.problem_type={SINGLE_LABEL}."
        )
    parts = Counter(part for label in counts for part in set(map(answer_key, _SEPARATOR.split(label))))
    for label in counts:
        separator = _SEPARATOR.search(label)
        if separator and any(parts[answer_key(part)] > 1 for part in _SEPARATOR.split(label)):
            raise InputError(
                f"The label {label!r} could be one class or several labels. For several, set the data option "
                f"answer_separator to {separator[0]!r}. For one, set problem_type to {SINGLE_LABEL}."
            )
    return SINGLE_LABEL


def _natural_order(label: str) -> list[tuple[int, str]]:
    """`2` comes before `10`, and `no` before `Yes`."""
    parts = re.split(r"([0-9]{1,18})", label.casefold())
    return [(int(part), "") if place % 2 else (0, part) for place, part in enumerate(parts)]
