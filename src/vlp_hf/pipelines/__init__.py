"""One pipeline per task."""

from os import PathLike
from typing import Any

import torch
import transformers
from transformers import BaseImageProcessor, PreTrainedModel, ProcessorMixin
from transformers.pipelines import PIPELINE_REGISTRY

from vlp_hf import zoo
from vlp_hf.checkpoints import Checkpoint, split_hub_options
from vlp_hf.checkpoints.releases import default_model
from vlp_hf.errors import InputError, require_choice
from vlp_hf.pipelines.base import BatchPipeline, FusionPipeline
from vlp_hf.tasks import TASKS, pipeline_classes

PIPELINES = pipeline_classes()
_TRANSFORMERS_OWN = ("feature-extraction", "zero-shot-image-classification")  # there, they go on serving other models
_ALIASES = {"vqa": "visual-question-answering"}


def register_pipelines() -> None:
    """Make our tasks known to `transformers.pipeline`."""
    for task, pipeline_class in PIPELINES.items():
        if issubclass(pipeline_class, FusionPipeline) and task not in _TRANSFORMERS_OWN:
            name = default_model(task)
            default = name and {"model": (name, "main")}
            PIPELINE_REGISTRY.register_pipeline(task, pipeline_class, pipeline_class, default, "multimodal")
    detectors = transformers.AutoModelForObjectDetection, transformers.AutoModelForZeroShotObjectDetection
    released = {"model": (default_model("region-features"), "main")}
    PIPELINE_REGISTRY.register_pipeline("region-features", PIPELINES["region-features"], detectors, released, "image")
    PIPELINE_REGISTRY.task_aliases.update(_ALIASES)
    # transformers 5 refuses the names of the tasks that it removed, even once they are registered again.
    for task in (*PIPELINES, *_ALIASES):
        getattr(transformers.pipelines, "REMOVED_TASKS", {}).pop(task, None)


def pipeline(
    task: str | None = None,
    model: PreTrainedModel | zoo.Loadable | None = None,
    processor: ProcessorMixin | BaseImageProcessor | str | None = None,
    **kwargs: Any,
) -> BatchPipeline:
    """A pipeline for `task`, by default that of the model's head.

    `model` is a model or anything that `load` takes, by default the task's released one. Other arguments are those of
    `transformers.pipeline`, such as `device`, `dtype`, `revision` and `batch_size`, and the task's own options.
    `optimize` takes any of "int8", "merge" and "cuda-graphs", as a list or joined by commas.

    Examples:
        >>> import vlp_hf
        >>> from PIL import Image
        >>> settings = {"num_hidden_layers": 1, "id2label": {0: "no", 1: "yes"}}
        >>> model, _ = vlp_hf.create("vilt", "vqa", tokenizer=vlp_hf.word_tokenizer(["is it red"]), **settings)
        >>> answers = vlp_hf.pipeline(model=model)(Image.new("RGB", (64, 64), "red"), "is it red")
        >>> sorted(each["answer"] for each in answers)
        ['no', 'yes']
    """
    loading, kwargs = _split_loading_options(kwargs)
    if task is not None:
        task = _ALIASES.get(task, task)
        require_choice("task", task, PIPELINES)
    if model is None:
        model = _released_model(task)
    if isinstance(model, str | PathLike):
        model = zoo.fetch_checkpoint(model, loading)
    task = task or _default_task(model)
    if isinstance(model, Checkpoint):
        loaded, processor = PIPELINES[task].load(model, processor, **loading)
    else:
        loaded = _with_loading_options(model, loading)
    if "device_map" in loading and not hasattr(loaded, "hf_device_map"):  # a map onto one device leaves no trace
        kwargs.setdefault("device", loaded.device)
    return PIPELINES[task](loaded, processor=processor, task=task, **kwargs)


def _with_loading_options(model: PreTrainedModel, loading: dict[str, Any]) -> PreTrainedModel:
    if idle := {name for name, value in loading.items() if value is not None} - {"dtype"}:
        raise InputError(f"{min(idle)} has no effect on a model that is already loaded. Pass the model's name.")
    dtype = loading.get("dtype", "auto")
    if dtype == "auto":
        return model
    return model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)


def _split_loading_options(kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments for `from_pretrained`, and those for the pipeline."""
    loading, kwargs = split_hub_options(kwargs)
    loading |= kwargs.pop("model_kwargs", None) or {}
    if "torch_dtype" in kwargs:  # its older name
        kwargs.setdefault("dtype", kwargs.pop("torch_dtype"))
    loading |= {name: value for name in ("dtype", "device_map") if (value := kwargs.pop(name, None)) is not None}
    return loading, kwargs


def _released_model(task: str | None) -> str:
    if task is None:
        raise InputError(f"Name a model, or one of the tasks {', '.join(PIPELINES)}.")
    if (name := default_model(task)) is None:
        raise InputError(f"No released model for {task} is on the Hub. Name one: pass model=.")
    return name


def _default_task(model: PreTrainedModel | Checkpoint) -> str:
    if (head := zoo.task_of(model)) is None:
        config = model if isinstance(model, Checkpoint) else model.config
        raise InputError(f"This {config.model_type} model has no vlp_hf head. Fine-tune it with vlp-hf train.")
    return TASKS[head].default_pipeline
