"""The fusion models' tasks."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path
from transformers import PreTrainedModel, TrainingArguments

from vlp_hf import zoo
from vlp_hf.checkpoints import known_answers
from vlp_hf.checkpoints.answer_lists import read_answers
from vlp_hf.data import build_answer_vocabulary, label_settings
from vlp_hf.errors import InputError
from vlp_hf.evaluation.options import Evaluation
from vlp_hf.evaluation.predictions import Scores
from vlp_hf.evaluation.rows import Rows, release_device, with_regions
from vlp_hf.evaluation.trained_rows import remember_options
from vlp_hf.processing import collators
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.processing.spelling import Spellings
from vlp_hf.tasks import REGRESSION, TASKS, Task
from vlp_hf.training.corpora import DataSection, load_rows
from vlp_hf.training.job import Job
from vlp_hf.training.recipe import Recipe
from vlp_hf.training.sampling import ImageGroupSampler
from vlp_hf.training.start import ModelSection
from vlp_hf.utils import ranks
from vlp_hf.utils.sections import parse_fields, require_known
from vlp_hf.utils.seeds import data_seed

_SET_BY_THE_TABLE = ("id2label", "label2id", "images_per_text", "target_mean", "target_std")


def parse(recipe: Recipe) -> tuple[ModelSection, DataSection, Evaluation, dict[str, Any]]:
    start, data = ModelSection.parse(recipe.model, "model"), DataSection.parse(recipe.data, "data")
    config_fields = {field.name for each in zoo.APPROACHES.values() for field in fields(each.config_class)}
    require_known(start.config | start.new.config, config_fields, "model.config")
    options = Evaluation.parse(recipe.evaluation, "evaluation")
    options.check_split(data.eval_split)
    options.check_task(recipe.task)
    if recipe.task != "vqa" and (data.answers or data.fresh_answers or data.min_answer_count > 1):
        raise InputError(f"Recipe key data: {recipe.task} has no answers. Remove the settings that are about them.")
    if recipe.task != "classification" and data.balance_classes:
        raise InputError(f"Recipe key data.balance_classes: {recipe.task} has no classes. Remove it.")
    return start, data, options, _collator_options(TASKS[recipe.task], recipe.collator)


def prepare(recipe: Recipe, args: TrainingArguments) -> Job:
    task, (start, data, options, collator_options) = TASKS[recipe.task], parse(recipe)
    max_unreadable = task.max_unreadable if data.max_unreadable is None else data.max_unreadable

    with ranks.main_first():  # the others find its downloads and tables cached
        train_rows, eval_rows = load_rows(data, task.data_task, keep_missing=max_unreadable > 0)
        model, processor = start.start(recipe.task, _label_settings(recipe.task, start, data, train_rows))
    if recipe.task == "vqa" and eval_rows is not None:
        _require_scorable_choices(model, processor, eval_rows)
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
    main_score = "pearson" if model.config.problem_type == REGRESSION else None
    return Job(model, processor, collator, train_rows, eval_rows, score, sampler, max_unreadable, main_score)


def _label_settings(task: str, start: ModelSection, data: DataSection, rows: Rows) -> dict[str, Any]:
    """The config fields that follow from the training rows."""
    if task == "vqa":
        return {"id2label": dict(enumerate(_answers(start, data, rows)))}
    if task != "classification":
        return {}
    saved = start.opened.settings if start.opened and start.opened.task == task else {}
    given = start.config if start.opened else start.new.config | start.config
    if data.balance_classes and given.get("class_weights"):
        raise InputError("data.balance_classes sets model.config.class_weights. Give only one of them.")
    if name := next((name for name in _SET_BY_THE_TABLE if name in given), None):
        raise InputError(f"Recipe key model.config.{name} has no effect, as the table's labels set it. Remove it.")
    settings: dict[str, Any] = {"class_weights": given.get("class_weights")}
    settings |= label_settings(rows.dataset, given.get("problem_type"), data.balance_classes)
    known = Spellings({int(index): label for index, label in saved.get("id2label", {}).items()})
    has_every_label = None not in map(known.find, settings["id2label"].values())
    if has_every_label and saved.get("problem_type") == settings["problem_type"] and not data.balance_classes:
        return {name: settings[name] for name in ("class_weights", "images_per_text")}  # so its head goes on as it is
    return settings


def _require_scorable_choices(model: PreTrainedModel, processor: FusionProcessor, rows: Rows) -> None:
    """So that a run does not find out only after its training."""
    if "choices" in rows.dataset.column_names:
        known = Spellings(model.config.id2label)
        unseen = (
            choice for choices in rows.column("choices") for choice in choices or () if known.find(choice) is None
        )
        if (first := next(unseen, None)) is not None:
            model.describe_answers([first], processor)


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
