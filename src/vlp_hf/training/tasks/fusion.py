"""The fusion models' tasks."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path
from transformers import PreTrainedModel, TrainingArguments

from vlp_hf import zoo
from vlp_hf.checkpoints import known_answers
from vlp_hf.checkpoints.answer_lists import read_answers
from vlp_hf.data import build_answer_vocabulary
from vlp_hf.errors import InputError
from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.predictions import Scores
from vlp_hf.evaluation.rows import Rows, release_device, with_regions
from vlp_hf.evaluation.trained_rows import remember_options
from vlp_hf.processing import collators
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.tasks import TASKS, Task
from vlp_hf.training.corpora import DataSection, load_rows
from vlp_hf.training.job import Job
from vlp_hf.training.recipe import Recipe
from vlp_hf.training.sampling import ImageGroupSampler
from vlp_hf.training.start import ModelSection
from vlp_hf.utils import ranks
from vlp_hf.utils.sections import parse_fields, require_known
from vlp_hf.utils.seeds import data_seed


def parse(recipe: Recipe) -> tuple[ModelSection, DataSection, Evaluation, dict[str, Any]]:
    start, data = ModelSection.parse(recipe.model, "model"), DataSection.parse(recipe.data, "data")
    config_fields = {field.name for each in zoo.APPROACHES.values() for field in fields(each.config_class)}
    require_known(start.config | start.new.config, config_fields, "model.config")
    options = Evaluation.parse(recipe.evaluation, "evaluation")
    options.check_split(data.eval_split)
    options.check_task(recipe.task)
    if recipe.task != "vqa" and (data.answers or data.fresh_answers or data.min_answer_count > 1):
        raise InputError(f"Recipe key data: {recipe.task} has no answers. Remove the settings that are about them.")
    return start, data, options, _collator_options(TASKS[recipe.task], recipe.collator)


def prepare(recipe: Recipe, args: TrainingArguments) -> Job:
    task, (start, data, options, collator_options) = TASKS[recipe.task], parse(recipe)
    max_unreadable = task.max_unreadable if data.max_unreadable is None else data.max_unreadable

    with ranks.main_first():  # the others find its downloads and tables cached
        train_rows, eval_rows = load_rows(data, task.data_task, keep_missing=max_unreadable > 0)
        labels = {"id2label": dict(enumerate(_answers(start, data, train_rows)))} if recipe.task == "vqa" else {}
        model, processor = start.start(recipe.task, labels)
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
    if "augment" not in collator_options:
        model.model.cache_features(Path(data.cache_dir or cached_assets_path("vlp_hf"), "features"))

    def score(model: PreTrainedModel, rows: Rows) -> Scores:
        scores = task.predict(model, processor, rows, options).scores()
        release_device(processor)
        return scores

    collator = task.collator(processor, model.config, **collator_options)
    return Job(model, processor, collator, train_rows, eval_rows, score, sampler, max_unreadable)


def _answers(start: ModelSection, data: DataSection, rows: Rows) -> list[str]:
    if data.answers:
        return read_answers(data.answers)
    known = known_answers(start.opened) if start.opened and not data.fresh_answers else []
    return build_answer_vocabulary(rows.dataset, data.min_answer_count, known)


def _collator_options(task: Task, given: dict[str, Any]) -> dict[str, Any]:
    options = dict(given)
    augment = {"augment": RandAugment()} if options.pop("randaugment", False) else {}
    hidden = ("processor", "config", "pool", "augment")
    require_known(
        given, {field.name for field in fields(task.collator)}.difference(hidden) | {"randaugment"}, "collator"
    )
    return parse_fields(options, task.collator, "collator") | augment
