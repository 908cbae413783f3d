"""The `data` section of a fusion model's recipe: the rows to train on, and those to score."""

from pathlib import Path
from typing import Any, Self

import pydantic
from datasets import Dataset, IterableDataset

from vlp_hf.data import hold_out, load_dataset, mix
from vlp_hf.data.readers.streaming import stream_captions
from vlp_hf.data.regions.column import RegionColumn
from vlp_hf.data.schema import column_values
from vlp_hf.data.splits import MissingSplit, standard_name
from vlp_hf.errors import InputError
from vlp_hf.evaluation.rows import Rows, load_scored_split
from vlp_hf.utils.sections import Section


class Corpus(Section):
    source: str
    split: str = "train"
    options: dict[str, Any] = {}


class DataSection(Section):
    source: str | None = None
    shards: list[str] = []  # files or patterns of captions to stream, in place of `source` and `mix`
    max_unreadable: float | None = pydantic.Field(None, ge=0, lt=1)  # the share of training rows that may be skipped
    train_split: str = "train"
    eval_source: str | None = None  # by default `source`
    eval_split: str | None = "validation"  # which a source that has none gives up from its training rows
    options: dict[str, Any] = {}  # for `load_dataset`
    mix: list[Corpus] = []  # further training corpora
    weights: list[float] | None = None  # the share of `source` and of each of `mix`; by default their sizes
    eval_images: pydantic.PositiveInt | None = None  # evaluate on this many images' rows only
    texts_per_image: pydantic.PositiveInt = 1  # rows of one image that stay together in a batch
    group_by_shape: bool = True  # fill a batch with images of like shape, for which each process reads all headers
    answers: str | None = None  # a file with the answer list; by default it is built from the training rows
    fresh_answers: bool = False  # drop the answers that `model.checkpoint` knows and the training rows lack
    min_answer_count: pydantic.PositiveInt = 1
    balance_classes: bool = False  # in classification, weigh each class by the inverse of its frequency
    cache_dir: str | None = None  # for regions and a frozen CNN's features

    @pydantic.model_validator(mode="after")
    def _has_rows(self) -> Self:
        lacks_scored_source = "eval_split" in self.model_fields_set and self.eval_split and not self.eval_source
        if self.source is None and (lacks_scored_source or not self.shards):
            raise ValueError("name a data set in data.source.")
        if self.weights is not None and not self.mix:
            raise ValueError("weights has no effect without mix. Set it to null.")
        if self.answers and self.fresh_answers:
            raise ValueError("answers names the whole list, so fresh_answers has no effect. Remove one of them.")
        return self

    @property
    def wants_validation(self) -> bool:
        """Whether the run is scored on validation rows that it does not train on."""
        trained = {standard_name(name.strip()) for name in self.train_split.split("+")}
        return standard_name(self.eval_split or "") == "validation" and "validation" not in trained


def load_rows(data: DataSection, task: str, keep_missing: bool) -> tuple[Rows | IterableDataset, Rows | None]:
    """The training and evaluation rows. With `keep_missing`, training is left to count and skip unreadable images."""
    scored = _named_evaluation_set(data, task)
    if data.shards:
        return _stream(data, task), scored and Rows(scored).of_first_images(data.eval_images)

    train = _load(data.source, task, data.train_split, data.options, keep_missing)
    if scored is None and data.wants_validation:
        train, scored = hold_out(train)
        if scored is None and "eval_split" in data.model_fields_set:
            raise InputError(
                f"{data.source} has no validation rows, and too few images to spare any. Set data.eval_split=null."
            )
        if scored and keep_missing:
            scored = Rows(scored).readable().dataset
    others = [_load(other.source, task, other.split, other.options, keep_missing) for other in data.mix]
    train_rows = Rows(mix([train, *others], weights=data.weights) if others else train)
    return train_rows, Rows(scored).of_first_images(data.eval_images) if scored else None


def _named_evaluation_set(data: DataSection, task: str) -> Dataset | None:
    """None where the validation rows are yet to be taken from the training rows, or none are wanted."""
    is_named = "eval_split" in data.model_fields_set
    if data.eval_source:
        split = None if data.eval_split == "validation" else data.eval_split  # so that a lone table is scored whole
        return load_scored_split(data.eval_source, task, split, data.options)
    if data.source is None or data.eval_split is None or not (is_named or data.wants_validation):
        return None
    if data.train_split == "all" and data.wants_validation:  # which includes any validation split
        return None
    try:
        return load_dataset(data.source, task, data.eval_split, **data.options)
    except MissingSplit:
        if not data.wants_validation or (data.shards and is_named):
            raise
        return None


def _stream(data: DataSection, task: str) -> IterableDataset:
    if task != "captions":
        raise InputError("Recipe key data.shards: only captions are streamed. Use data.source for this task.")
    return stream_captions(data.shards, data.options.get("columns"))


def _load(source: Any, task: str, split: str, options: dict[str, Any], keep_missing: bool) -> Dataset:
    policy: dict[str, Any] = {"missing_images": "keep"} if keep_missing and source != "scenes" else {}
    dataset = load_dataset(source, task, split, **policy | options)
    if policy and isinstance(dataset.features.get("image"), RegionColumn):  # only images are skipped
        paths = set(column_values(dataset, "image", "path"))
        if lost := next((path for path in paths if not Path(path).is_file()), None):
            raise InputError(f"There are no regions for {lost}. Add them, or set missing_images to 'skip'.")
    return dataset
