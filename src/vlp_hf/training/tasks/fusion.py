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
from vlp_hf.data import build_answer_vocabulary, load_dataset, mix, scenes
from vlp_hf.processing import collators
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.processing.tokenizers import word_tokenizer
from vlp_hf.training import evaluation
from vlp_hf.training.evaluation import Evaluation
from vlp_hf.training.job import Job
from vlp_hf.training.predictions import Predictions, Scores
from vlp_hf.training.recipe import Recipe, Section, require_known
from vlp_hf.training.rows import Rows, with_regions
from vlp_hf.training.sampling import ImageGroupSampler


@dataclass(frozen=True)
class Task:
    data_task: str
    collator: type[collators.Collator]
    predict: Callable[[Any, Any, Rows, Evaluation], Predictions]


TASKS = {
    "pretraining": Task("captions", collators.PreTrainingCollator, evaluation.pretraining_losses),
    "masked_lm": Task("captions", collators.MaskedLMCollator, evaluation.masked_lm_losses),
    "vqa": Task("vqa", collators.QuestionAnsweringCollator, evaluation.predict_answers),
    "reasoning": Task("reasoning", collators.VisualReasoningCollator, evaluation.predict_verdicts),
    "retrieval": Task("captions", collators.RetrievalCollator, evaluation.predict_rankings),
    "captioning": Task("captions", collators.CaptioningCollator, evaluation.predict_captions),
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


class Corpus(Section):
    source: str
    split: str = "train"
    options: dict[str, Any] = {}


class DataSection(Section):
    source: str
    train_split: str = "train"
    eval_split: str | None = None
    options: dict[str, Any] = {}  # for `load_dataset`
    mix: list[Corpus] = []  # further training corpora
    weights: list[float] | None = None  # the share of `source` and of each of `mix`; by default their sizes
    eval_images: pydantic.PositiveInt | None = None  # evaluate on this many images' rows only
    texts_per_image: pydantic.PositiveInt = 1  # rows of one image that stay together in a batch
    answers: str | None = None  # a file with the answer list; by default it is built from the training rows
    min_answer_count: pydantic.PositiveInt = 1
    cache_dir: str | None = None  # for regions and a frozen CNN's features


def prepare(recipe: Recipe, args: TrainingArguments) -> Job:
    task = TASKS[recipe.task]
    start, data = ModelSection.parse(recipe.model, "model"), DataSection.parse(recipe.data, "data")
    options = Evaluation.parse(recipe.evaluation, "evaluation")
    options.check_split(data.eval_split)
    collator_options = _collator_options(task, recipe.collator)

    corpora = [load_dataset(data.source, task.data_task, data.train_split, **data.options)]
    corpora += [load_dataset(other.source, task.data_task, other.split, **other.options) for other in data.mix]
    train_rows, eval_rows = Rows(mix(corpora, weights=data.weights) if data.mix else corpora[0]), None
    if data.eval_split is not None:
        eval_rows = Rows(load_dataset(data.source, task.data_task, data.eval_split, **data.options))
        eval_rows = eval_rows.of_first_images(data.eval_images)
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

    def score(model: Any, rows: Rows) -> Scores:
        return task.predict(model, processor, rows, options).scores()

    collator = task.collator(processor, model.config, **collator_options)
    return Job(model, processor, collator, train_rows, eval_rows, score, sampler)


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
