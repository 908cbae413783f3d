"""A recipe's `TrainingArguments`, fitted to the devices at hand."""

import logging
from typing import Any

import torch
from transformers import TrainingArguments

from vlp_hf.errors import InputError
from vlp_hf.tasks import TASKS
from vlp_hf.training.recipe import Recipe
from vlp_hf.utils.sections import parse_fields

logger = logging.getLogger(__name__)

_DEFAULTS = {
    "remove_unused_columns": False,
    "logging_steps": 0.05,
    "save_total_limit": 2,
    "report_to": "none",
    "disable_tqdm": False,  # or it would follow the level of transformers' logging
}
_COUNTS = ("per_device_train_batch_size", "gradient_accumulation_steps", "num_train_epochs")
# Fields of `TrainingArguments` that a recipe would not read, and what does their work.
_REPLACED = {
    "resume_from_checkpoint": "Run the same command to resume, or start from model.checkpoint.",
    "per_device_eval_batch_size": "Use evaluation.batch_size.",
    "eval_accumulation_steps": "Use evaluation.batch_size.",
    "train_sampling_strategy": "Use data.group_by_shape and data.texts_per_image.",
    "length_column_name": "Use data.group_by_shape and data.texts_per_image.",
    "do_train": "A recipe always trains.",
    "do_eval": "Use data.eval_split.",
    "do_predict": "Use vlp-hf predict.",
    "batch_eval_metrics": "The task's own metrics are computed.",
    "include_for_metrics": "The task's own metrics are computed.",
    "prediction_loss_only": "The task's own metrics are computed.",
}
_PLATEAU_SCHEDULERS = ("reduce_lr_on_plateau", "greedy")


def parse_settings(recipe: Recipe) -> dict[str, Any]:
    on_cpu = not torch.accelerator.is_available()
    settings: dict[str, Any] = _DEFAULTS | {"use_cpu": on_cpu, "dataloader_pin_memory": not on_cpu} | recipe.training
    if settings.get("bf16") == "auto":
        settings["bf16"] = _has_native_bf16(settings["use_cpu"]) and not settings.get("fp16")
        if torch.cuda.is_available() and not (settings["use_cpu"] or settings["bf16"]):  # such as Colab's T4
            settings.setdefault("fp16", True)
    if name := next((name for name in settings if name in _REPLACED), None):
        raise InputError(f"Recipe key training.{name} has no effect. {_REPLACED[name]}")
    if recipe.optimizer.lr_drops and settings.get("lr_scheduler_type", "constant") != "constant":
        raise InputError(
            "optimizer.lr_drops replaces training.lr_scheduler_type. Set the first to [], or the second to constant."
        )
    follows_score = settings.get("lr_scheduler_type") in _PLATEAU_SCHEDULERS
    if follows_score or settings.get("load_best_model_at_end") or settings.get("save_strategy") == "best":
        settings.setdefault("metric_for_best_model", TASKS[recipe.task].main_score)
    settings = parse_fields(settings, TrainingArguments, "training", hidden=["output_dir"])
    if name := next((name for name in _COUNTS if settings.get(name, 1) <= 0), None):
        raise InputError(f"Recipe key training.{name}: {settings[name]} must be above 0.")
    return settings


def training_arguments(recipe: Recipe) -> TrainingArguments:
    settings = parse_settings(recipe)
    try:
        args = TrainingArguments(recipe.output_dir, **settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"Recipe key training: {error}") from error
    if args.lr_scheduler_type in _PLATEAU_SCHEDULERS:  # transformers would always want the score to fall
        direction = {"mode": "max" if args.greater_is_better else "min"}
        args.lr_scheduler_kwargs = direction | (args.lr_scheduler_kwargs or {})
    avoid_data_parallel(args)
    if recipe.global_batch_size is not None:
        _reach(recipe.global_batch_size, args)
    return args


def avoid_data_parallel(args: TrainingArguments) -> None:
    """`nn.DataParallel` cuts each tensor on its own, which parts texts from the images that they share."""
    if args.n_gpu > 1:
        logger.warning("Using one of %d GPUs. To use them all, launch with torchrun --nproc-per-node=gpu.", args.n_gpu)
        args._n_gpu = 1


def _reach(global_batch_size: int, args: TrainingArguments) -> None:
    """Accumulate the largest batches that fit a device and add up to `global_batch_size` exactly."""
    if args.gradient_accumulation_steps != 1:
        raise InputError("global_batch_size sets training.gradient_accumulation_steps. Give only one of them.")
    share, rest = divmod(global_batch_size, args.world_size)
    if rest:
        raise InputError(
            f"{args.world_size} processes cannot share the global_batch_size {global_batch_size} evenly. "
            "Change one of them."
        )
    size = next(size for size in range(min(args.per_device_train_batch_size, share), 0, -1) if share % size == 0)
    args.per_device_train_batch_size, args.gradient_accumulation_steps = size, share // size


def _has_native_bf16(on_cpu: bool) -> bool:
    """Emulated bfloat16 can be ten times slower than float32."""
    if not on_cpu:
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))
