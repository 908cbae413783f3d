"""The one way in: any source to a task's table."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict, Image

from vlp_hf.data import scenes
from vlp_hf.data.cache import saved_table
from vlp_hf.data.hub import as_datasets
from vlp_hf.data.layouts import find_splits
from vlp_hf.data.layouts.tables import in_memory
from vlp_hf.data.regions import RegionColumn
from vlp_hf.data.schema import COLUMNS, Row, Splits, features_of
from vlp_hf.data.source import Source, existing
from vlp_hf.data.splits import select, standard_names
from vlp_hf.errors import InputError

_MISSING_IMAGE_POLICIES = ("error", "skip", "keep")


def load_dataset(source: Any, task: str, split: str | None = None, **options: Any) -> Dataset | DatasetDict:
    """Read a data set into the columns of a task.

    Args:
        source: `"scenes"`, a file, folder or archive as downloaded, a `datasets` object, or a Hub data set id.
        task: `captions`, `vqa`, `reasoning` or `detection`.
        split: `train`, `validation`, `test`, a set's own name, or several joined by `+`. Without it, a single table
            gives a `Dataset` and a set with several splits a `DatasetDict`.
        **options: `images` (the folder or archive of the images), `missing_images` (`error`, `skip` or `keep`),
            `columns` (our name to the source's), `answers` (the answer list of an Oscar set) and `config` (of a Hub
            data set). For `"scenes"`, the arguments of `scenes.splits`.

    Examples:
        >>> load_dataset("scenes", task="vqa", split="train", size=10).column_names
        ['image', 'image_id', 'question_id', 'question', 'answers', 'answer_type']
    """
    if task not in COLUMNS:
        raise InputError(f"There is no task {task!r}. Choose from: {', '.join(COLUMNS)}.")
    load = _load_scenes if isinstance(source, str) and source == "scenes" else _load
    _check_options(options, scenes.splits if load is _load_scenes else load)
    return load(source, task, split, **options)


def _check_options(options: Mapping[str, Any], function: Callable[..., Any]) -> None:
    parameters = inspect.signature(function).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"This source has no option {unknown[0]!r}. Choose from: {', '.join(known)}.")


def _load_scenes(name: str, task: str, split: str | None, **options: Any) -> Dataset | DatasetDict:
    splits = scenes.splits(task, **options)
    source = Source(Path(name), task)
    with source.reporting():
        return _tables(source, splits, split, "error")


def _load(
    given: Any,
    task: str,
    split: str | None,
    *,
    images: str | Path | None = None,
    missing_images: str = "error",
    columns: Mapping[str, Any] | None = None,
    answers: str | Path | None = None,
    config: str | None = None,
) -> Dataset | DatasetDict:
    if missing_images not in _MISSING_IMAGE_POLICIES:
        raise InputError(f"missing_images is {missing_images!r}. Choose from: {', '.join(_MISSING_IMAGE_POLICIES)}.")
    datasets = as_datasets(given, config)
    path = existing(given) if datasets is None else Path(given if isinstance(given, str | Path) else "The data set")
    source = Source(path, task, images, columns, answers)
    with source.reporting():
        return _tables(
            source, find_splits(source) if datasets is None else in_memory(source, datasets), split, missing_images
        )


def _tables(source: Source, splits: Splits, split: str | None, missing_images: str) -> Dataset | DatasetDict:
    def table(names: Iterable[str]) -> Dataset:
        rows = _stored(source, chain.from_iterable(splits[name]() for name in names), missing_images)
        if (first := next(rows, None)) is None:
            raise InputError("there are no rows to read. Check the path and the split.")
        reference = first["images"][0] if "images" in first else first["image"]
        image = RegionColumn() if "offset" in reference else Image()
        return saved_table(chain([first], rows), features_of(source.task, image, first))

    if split is not None:
        source.position = (source.path, None)
        return table(select(str(split), splits))
    if len(splits) <= 1:
        return table(splits)
    return DatasetDict({name: table([own_name]) for name, own_name in standard_names(splits).items()})


def _stored(source: Source, rows: Iterable[Row], missing_images: str) -> Iterator[Row]:
    """The rows as the table holds them, with each picture as its reference and its id."""
    skipped, first_skipped = 0, ""
    for row in rows:
        if not isinstance(text := row.get("caption", row.get("question", row.get("statement", ""))), str):
            raise InputError(f"{text!r} is not text. Correct it, or remove the row.")
        pictures = row["images"] if "images" in row else [row["image"]]
        missing = [picture.reference["path"] for picture in pictures if not picture.found]
        if missing and missing_images == "error":
            raise InputError(
                f"the image {missing[0]} is missing. Give its folder as `images`, or set missing_images to 'skip'; "
                "in a recipe, both go under data.options."
            )
        if missing and missing_images == "skip":
            skipped, first_skipped = skipped + 1, first_skipped or f"{missing[0]} ({source.place})"
        elif "images" in row:
            yield row | {"images": [each.reference for each in pictures], "image_ids": [each.id for each in pictures]}
        else:
            yield row | {"image": pictures[0].reference, "image_id": pictures[0].id}
    if skipped:
        warnings.warn(f"Skipped {skipped} rows whose image is missing, the first being {first_skipped}.", stacklevel=2)
