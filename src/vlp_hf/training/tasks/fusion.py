"""The fusion models' tasks."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import pydantic
import torch
from huggingface_hub import cached_assets_path
from transformers import TrainingArguments

from vlp_hf import zoo
from vlp_hf.checkpoints import known_answers, open_checkpoint
from vlp_hf.checkpoints.answers import read_answers
from vlp_hf.data import build_answer_vocabulary, scenes
from vlp_hf.data.answers import answer_key_for
from vlp_hf.errors import InputError
from vlp_hf.processing import collators
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.processing.tokenizers import word_tokenizer
from vlp_hf.training import evaluation, ranks
from vlp_hf.training.corpora import DataSection, load_rows
from vlp_hf.training.evaluation import Evaluation
from vlp_hf.training.job import Job
from vlp_hf.training.predictions import Predictions, Scores
from vlp_hf.training.recipe import Recipe, Section, parse_fields, require_known
from vlp_hf.training.rows import Rows, release_device, with_regions
from vlp_hf.training.sampling import ImageGroupSampler
from vlp_hf.training.seeds import data_seed
from vlp_hf.training.trained_rows import remember_options


@dataclass(frozen=True)
class Task:
    data_task: str
    collator: type[collators.Collator]
    predict: Callable[[Any, Any, Rows, Evaluation], Predictions]
    max_unreadable: float = 0.0


TASKS = {
    "pretraining": Task("captions", collators.PreTrainingCollator, evaluation.pretraining_losses, 0.05),
    "masked_lm": Task("captions", collators.MaskedLMCollator, evaluation.masked_lm_losses, 0.05),
    "vqa": Task("vqa", collators.QuestionAnsweringCollator, evaluation.predict_answers),
    "reasoning": Task("reasoning", collators.VisualReasoningCollator, evaluation.predict_verdicts),
    "retrieval": Task("captions", collators.RetrievalCollator, evaluation.predict_rankings),
    "captioning": Task("captions", collators.CaptioningCollator, evaluation.predict_captions),
}

_SCENE_PIECE_LENGTHS = {"scenes": None, "scenes_in_pieces": 4}  # whole word masking needs words of several tokens


class ModelSection(Section):
    checkpoint: str | None = None  # a model to go on from; otherwise a new one is made
    approach: str | None = None
    encoder: str | None = None
    tokenizer: str | None = None  # "scenes" and "scenes_in_pieces" are made offline, for the drawn scenes
    config: dict[str, Any] = {}
    processor: dict[str, Any] = {}

    @pydantic.model_validator(mode="after")
    def _has_a_start(self) -> Self:
        if not (self.checkpoint or self.approach):
            raise ValueError("name a saved model in model.checkpoint, or an approach in model.approach.")
        return self


def parse(recipe: Recipe) -> tuple[ModelSection, DataSection, Evaluation, dict[str, Any]]:
    start, data = ModelSection.parse(recipe.model, "model"), DataSection.parse(recipe.data, "data")
    config_fields = {field.name for each in zoo.APPROACHES.values() for field in fields(each.config_class)}
    require_known(start.config, config_fields, "model.config")
    options = Evaluation.parse(recipe.evaluation, "evaluation")
    options.check_split(data.eval_split)
    if recipe.task != "vqa" and (data.answers or data.fresh_answers or data.min_answer_count > 1):
        raise InputError(f"Recipe key data: {recipe.task} has no answers. Remove the settings that are about them.")
    return start, data, options, _collator_options(TASKS[recipe.task], recipe.collator)


def prepare(recipe: Recipe, args: TrainingArguments) -> Job:
    task, (start, data, options, collator_options) = TASKS[recipe.task], parse(recipe)
    max_unreadable = task.max_unreadable if data.max_unreadable is None else data.max_unreadable

    with ranks.main_first():  # the others find its downloads and tables cached
        train_rows, eval_rows = load_rows(data, task.data_task, keep_missing=max_unreadable > 0)
        labels = {"id2label": dict(enumerate(_answers(start, data, train_rows)))} if recipe.task == "vqa" else {}
        model, processor = _start(start, recipe.task, labels)
    remember_options(model.config, data.options)
    if not model.loss_weights:
        raise InputError("Every objective has the weight 0. Give one a weight, such as model.config.mlm_weight=1.")

    sampler = None
    if isinstance(train_rows, Rows):
        train_rows = with_regions(train_rows, processor, data.cache_dir, args.device, max_unreadable > 0)
        if train_rows.regions is not None:  # from here on, this is the source that the model knows
            processor.region_fingerprint = train_rows.regions.fingerprint
        if issubclass(task.collator, collators.FalsePairCollator):
            collator_options["pool"] = train_rows
        shape = train_rows.aspect_ratio if data.group_by_shape else None
        sampler = ImageGroupSampler(
            train_rows.image_ids(), args.train_batch_size, data.texts_per_image, shape, data_seed(args)
        )
    if eval_rows is not None:
        eval_rows = with_regions(eval_rows, processor, data.cache_dir, args.device)
    embedder = model.model.visual_embedder
    if hasattr(embedder, "cache_features") and "augment" not in collator_options:
        embedder.cache_features(Path(data.cache_dir or cached_assets_path("vlp_hf"), "features"))

    def score(model: Any, rows: Rows) -> Scores:
        scores = task.predict(model, processor, rows, options).scores()
        release_device(processor)
        return scores

    collator = task.collator(processor, model.config, **collator_options)
    return Job(model, processor, collator, train_rows, eval_rows, score, sampler, max_unreadable)


def _start(start: ModelSection, task: str, labels: dict[str, Any]) -> tuple[Any, Any]:
    if start.checkpoint:
        config_class = zoo.approach_of(open_checkpoint(start.checkpoint)).config_class
    else:
        config_class = zoo.approach_named(start.approach or "").config_class
    tokenizer: Any = start.tokenizer
    if tokenizer in _SCENE_PIECE_LENGTHS:
        tokenizer = word_tokenizer(scenes.WORDS, _SCENE_PIECE_LENGTHS[tokenizer])
    settings = parse_fields(start.config, config_class, "model.config") | labels
    if start.checkpoint:
        return zoo.load(
            start.checkpoint, task, start.processor | {"tokenizer": tokenizer}, dtype=torch.float32, **settings
        )
    return zoo.create(start.approach or "", task, start.encoder, tokenizer, start.processor, **settings)


def _answers(start: ModelSection, data: DataSection, rows: Rows) -> list[str]:
    if data.answers:
        return read_answers(data.answers)
    known = known_answers(start.checkpoint) if start.checkpoint and not data.fresh_answers else []
    key = answer_key_for(rows.dataset)
    known_keys = set(map(key, known))
    answers = build_answer_vocabulary(rows.dataset, data.min_answer_count)
    return [*known, *(answer for answer in answers if key(answer) not in known_keys)]


def _collator_options(task: Task, given: dict[str, Any]) -> dict[str, Any]:
    options = dict(given)
    augment = {"augment": RandAugment()} if options.pop("randaugment", False) else {}
    hidden = ("processor", "config", "pool", "augment")
    require_known(
        given, {field.name for field in fields(task.collator)}.difference(hidden) | {"randaugment"}, "collator"
    )
    return parse_fields(options, task.collator, "collator") | augment
