"""The one way in: any source to a task's table."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict, Image

from vlp_hf.data import scenes
from vlp_hf.data.answers import mark_exact
from vlp_hf.data.cache import saved_table
from vlp_hf.data.readers.layouts import no_data, public_splits
from vlp_hf.data.readers.library import as_datasets
from vlp_hf.data.readers.options import Options
from vlp_hf.data.readers.source import Source, existing
from vlp_hf.data.readers.tables import dataset_splits, own_splits
from vlp_hf.data.regions.column import RegionColumn
from vlp_hf.data.schema import COLUMNS, Row, Splits, features_of
from vlp_hf.data.splits import select, standard_names
from vlp_hf.errors import InputError, require_choice, require_settings


def load_dataset(
    source: Any, task: str, split: str | None = None, *, defaults: Mapping[str, Any] | None = None, **options: Any
) -> Dataset | DatasetDict:
    """Read a data set into the columns of a task.

    Args:
        source: `"scenes"`, a file, folder or archive as downloaded, a `datasets` object, or a Hub data set id.
        task: `captions`, `vqa`, `classification`, `reasoning` or `detection`.
        split: `train`, `validation`, `test`, a set's own name, several joined by `+`, or `all`. Without it, a single
            table gives a `Dataset` and a set with several splits a `DatasetDict`.
        defaults: the `table_options` in a trained model's config. They count where they fit the source.
        **options: `images` (the folder or archive of the images), `missing_images` (`error`, `skip` or `keep`),
            `columns` (our name to the source's), `answer_separator` (between several answers in a cell),
            `exact_answers` (keeps `Red` and `red` apart), `box_format` (`xywh` or `xyxy`), `answers` (the answer
            list of an Oscar set), and `config` and `revision` (of a Hub data set). For `"scenes"`, the arguments of
            `scenes.splits`.

    Examples:
        >>> load_dataset("scenes", task="vqa", split="train", size=10).column_names
        ['image', 'image_id', 'question_id', 'question', 'answers', 'answer_type']
    """
    require_choice("task", task, COLUMNS)
    if isinstance(source, str) and source == "scenes":
        return _load_scenes(task, split, options)
    return _load(source, task, split, Options.parse(options), Options.parse(defaults or {}))


def _load_scenes(task: str, split: str | None, options: Mapping[str, Any]) -> Dataset | DatasetDict:
    parameters = inspect.signature(scenes.splits).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    require_settings("This source", options, names)
    splits = scenes.splits(task, **options)
    source = Source(Path("scenes"), task)
    with source.reporting():
        return _tables(source, splits, split, is_exact=True)


def _load(given: Any, task: str, split: str | None, options: Options, defaults: Options) -> Dataset | DatasetDict:
    datasets = as_datasets(given, split, options)
    path = existing(given) if datasets is None else Path(given if isinstance(given, str | Path) else "The data set")
    source = Source(path, task, options, defaults)
    with source.reporting():
        if task not in ("vqa", "classification"):
            options.refuse(["answer_separator", "exact_answers", "answers"], f"the task {task} has no answers")
        if task != "detection":
            options.refuse(["box_format"], f"the task {task} has no boxes")
        if datasets is None and (splits := public_splits(source)):
            return _tables(source, splits, split, is_exact=True)
        options.refuse(["answers"], "this is not one of Oscar's sets")
        splits = own_splits(source) if datasets is None else dataset_splits(source, datasets)
        if not splits:
            raise no_data(source)
        is_exact = (options if "exact_answers" in options.model_fields_set else defaults).exact_answers
        return _tables(source, splits, split, is_exact)


def _tables(source: Source, splits: Splits, split: str | None, is_exact: bool) -> Dataset | DatasetDict:
    def table(names: Iterable[str]) -> Dataset:
        rows = _stored(source, chain.from_iterable(splits[name]() for name in names))
        if (first := next(rows, None)) is None:
            raise InputError("there are no rows to read. Check the path and the split.")
        reference = first["images"][0] if "images" in first else first["image"]
        image = RegionColumn() if "offset" in reference else Image()
        dataset = saved_table(chain([first], rows), features_of(source.task, image, first))
        return mark_exact(dataset) if is_exact and source.task in ("vqa", "classification") else dataset

    if split is not None:
        source.position = (source.path, None)
        return table(select(str(split), splits))
    if len(splits) <= 1:
        return table(splits)
    return DatasetDict({name: table([own_name]) for name, own_name in standard_names(splits).items()})


def _stored(source: Source, rows: Iterable[Row]) -> Iterator[Row]:
    """The rows as the table holds them, with each picture as its reference and its id."""
    policy, num_images = source.options.missing_images, 0
    for row in rows:
        if not isinstance(text := row.get("caption", row.get("question", row.get("statement", ""))), str):
            raise InputError(f"{text!r} is not text. Correct it, or remove the row.")
        pictures = row["images"] if "images" in row else [row["image"]]
        num_images = num_images or len(pictures)
        if source.task == "classification" and len(pictures) != num_images:
            raise InputError(f"it has {len(pictures)} images, and the first row has {num_images}. Give all as many.")
        missing = [picture.reference["path"] for picture in pictures if not picture.found]
        if missing and policy == "error":
            raise InputError(
                f"the image {missing[0]} is missing. Give its folder as `images`, or set missing_images to 'skip'; "
                "in a recipe, both go under data.options."
            )
        if missing and policy == "skip":
            source.skip("whose image is missing", f"{missing[0]} ({source.place})")
        elif "images" in row:
            yield row | {"images": [each.reference for each in pictures], "image_ids": [each.id for each in pictures]}
        else:
            yield row | {"image": pictures[0].reference, "image_id": pictures[0].id}
    for reason, (count, first) in source.skipped.items():
        warnings.warn(f"Skipped {count} rows {reason}, the first being {first}.", stacklevel=2)
    source.skipped.clear()
