"""The fusion models' tasks."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pydantic
import torch
from huggingface_hub import cached_assets_path
from transformers import TrainingArguments

from vlp_hf import zoo
from vlp_hf.checkpoints import open_checkpoint
from vlp_hf.checkpoints.answers import read_answers
from vlp_hf.data import build_answer_vocabulary, load_dataset, scenes
from vlp_hf.errors import InputError
from vlp_hf.processing import collators
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.processing.tokenizers import word_tokenizer
from vlp_hf.training import evaluation
from vlp_hf.training.job import Job
from vlp_hf.training.recipe import Recipe, Section, require_known
from vlp_hf.training.rows import Rows, with_regions
from vlp_hf.training.sampling import ImageGroupSampler


@dataclass(frozen=True)
class Task:
    data_task: str
    collator: type[collators.Collator]
    score: Callable[[Any, Any, Rows, int], evaluation.Scores]


TASKS = {
    "pretraining": Task("captions", collators.PreTrainingCollator, evaluation.score_pretraining),
    "masked_lm": Task("captions", collators.MaskedLMCollator, evaluation.score_masked_lm),
    "vqa": Task("vqa", collators.QuestionAnsweringCollator, evaluation.score_vqa),
    "reasoning": Task("reasoning", collators.VisualReasoningCollator, evaluation.score_reasoning),
    "retrieval": Task("captions", collators.RetrievalCollator, evaluation.score_retrieval),
    "captioning": Task("captions", collators.CaptioningCollator, evaluation.score_captioning),
}


class ModelSection(Section):
    checkpoint: str | None = None  # a model to go on from; otherwise a new one is made
    approach: str | None = None
    encoder: str | None = None
    tokenizer: str | None = None  # "scenes" makes one offline for the drawn scenes
    config: dict[str, Any] = {}
    processor: dict[str, Any] = {}

    @pydantic.model_validator(mode="after")
    def _has_a_start(self) -> Self:
        if not (self.checkpoint or self.approach):
            raise ValueError("name a saved model in model.checkpoint, or an approach in model.approach.")
        return self


class DataSection(Section):
    source: str
    train_split: str = "train"
    eval_split: str | None = None
    options: dict[str, Any] = {}  # for `load_dataset`
    eval_images: pydantic.PositiveInt | None = None  # evaluate on this many images' rows only
    texts_per_image: pydantic.PositiveInt = 1  # rows of one image that stay together in a batch
    answers: str | None = None  # a file with the answer list; by default it is built from the training rows
    min_answer_count: pydantic.PositiveInt = 1
    cache_dir: str | None = None  # for regions and a frozen CNN's features


class EvaluationSection(Section):
    batch_size: pydantic.PositiveInt = 64


def prepare(recipe: Recipe, args: TrainingArguments) -> Job:
    task = TASKS[recipe.task]
    start, data = ModelSection.parse(recipe.model, "model"), DataSection.parse(recipe.data, "data")
    batch_size = EvaluationSection.parse(recipe.evaluation, "evaluation").batch_size
    collator_options = _collator_options(task, recipe.collator)

    def rows_of(split: str) -> Rows:
        return Rows(load_dataset(data.source, task.data_task, split, **data.options))

    train_rows = rows_of(data.train_split)
    eval_rows = None if data.eval_split is None else rows_of(data.eval_split).of_first_images(data.eval_images)
    labels = {"id2label": dict(enumerate(_answers(data, train_rows)))} if recipe.task == "vqa" else {}
    model, processor = _start(start, recipe.task, labels)

    train_rows = with_regions(train_rows, processor, data.cache_dir, args.device)
    if train_rows.regions is not None:  # from here on, this is the source that the model knows
        processor.region_fingerprint = train_rows.regions.fingerprint
    if eval_rows is not None:
        eval_rows = with_regions(eval_rows, processor, data.cache_dir, args.device)
    embedder = model.model.visual_embedder
    if hasattr(embedder, "cache_features") and "augment" not in collator_options:
        embedder.cache_features(Path(data.cache_dir or cached_assets_path("vlp_hf"), "features"))
    if issubclass(task.collator, collators.FalsePairCollator):
        collator_options["pool"] = train_rows
    sampler = ImageGroupSampler(
        train_rows.image_ids(), args.train_batch_size, data.texts_per_image, train_rows.aspect_ratio, args.seed
    )

    def score(model: Any, rows: Rows) -> evaluation.Scores:
        return task.score(model, processor, rows, batch_size)

    collator = task.collator(processor, model.config, **collator_options)
    return Job(model, processor, collator, train_rows, eval_rows, score, sampler)


def evaluate(
    name_or_path: str,
    source: str,
    task: str | None = None,
    split: str | None = None,
    max_images: int | None = None,
    batch_size: int = 64,
    dtype: str = "auto",
    **data_options: Any,
) -> evaluation.Scores:
    """Score a saved model on a data set: by default on its own task, and on the validation split or only table."""
    model, processor = zoo.load(name_or_path, task, dtype=dtype)
    if model.task not in TASKS:
        raise InputError(f"{name_or_path} has no head to evaluate. Fine-tune it first.")
    zoo.require_trained(model)
    model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    chosen = TASKS[model.task]
    dataset = load_dataset(source, chosen.data_task, split, **data_options)
    if isinstance(dataset, dict):
        if "validation" not in dataset:
            raise InputError(f"{source} has the splits {', '.join(dataset)}. Choose one with --split.")
        dataset = dataset["validation"]
    rows = with_regions(Rows(dataset).of_first_images(max_images), processor, None, model.device)
    return {"examples": len(rows), **chosen.score(model, processor, rows, batch_size)}


def _start(start: ModelSection, task: str, labels: dict[str, Any]) -> tuple[Any, Any]:
    if start.checkpoint:
        config_class = zoo.approach_of(open_checkpoint(start.checkpoint)).config_class
    else:
        config_class = zoo.approach_named(start.approach or "").config_class
    require_known(start.config, [field.name for field in dataclasses.fields(config_class)], "model.config")
    tokenizer = word_tokenizer(scenes.WORDS) if start.tokenizer == "scenes" else start.tokenizer
    settings = start.config | labels
    if start.checkpoint:
        return zoo.load(
            start.checkpoint, task, start.processor | {"tokenizer": tokenizer}, dtype=torch.float32, **settings
        )
    return zoo.create(start.approach or "", task, start.encoder, tokenizer, start.processor, **settings)


def _answers(data: DataSection, rows: Rows) -> list[str]:
    return read_answers(data.answers) if data.answers else build_answer_vocabulary(rows.dataset, data.min_answer_count)


def _collator_options(task: Task, given: dict[str, Any]) -> dict[str, Any]:
    fields = {field.name for field in dataclasses.fields(task.collator)} - {"processor", "config", "pool", "augment"}
    require_known(given, [*fields, "randaugment"], "collator")
    options = dict(given)
    return options | {"augment": RandAugment()} if options.pop("randaugment", False) else options
