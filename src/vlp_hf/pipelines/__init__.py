"""One pipeline per task."""

from os import PathLike
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES
from transformers.pipelines import PIPELINE_REGISTRY

from vlp_hf.checkpoints import split_hub_options
from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import FusionPipeline
from vlp_hf.pipelines.captioning import ImageCaptioningPipeline
from vlp_hf.pipelines.fill_mask import VisualFillMaskPipeline
from vlp_hf.pipelines.matching import ImageTextMatchingPipeline
from vlp_hf.pipelines.object_detection import ObjectDetectionPipeline
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf.pipelines.reasoning import VisualReasoningPipeline
from vlp_hf.pipelines.region_features import RegionFeaturesPipeline
from vlp_hf.pipelines.retrieval import ImageTextRetrievalPipeline
from vlp_hf.releases import default_model
from vlp_hf.sources import OpenVocabularySource
from vlp_hf.zoo import fetch_checkpoint, task_of

PIPELINES: dict[str, Any] = {
    "visual-question-answering": VisualQuestionAnsweringPipeline,
    "visual-reasoning": VisualReasoningPipeline,
    "image-text-matching": ImageTextMatchingPipeline,
    "image-text-retrieval": ImageTextRetrievalPipeline,
    "visual-fill-mask": VisualFillMaskPipeline,
    "image-captioning": ImageCaptioningPipeline,
    "object-detection": ObjectDetectionPipeline,
    "region-features": RegionFeaturesPipeline,
}
_ALIASES = {"vqa": "visual-question-answering"}
_TASK_OF_HEAD = {
    "vqa": "visual-question-answering",
    "reasoning": "visual-reasoning",
    "retrieval": "image-text-matching",
    "pretraining": "image-text-matching",
    "masked_lm": "visual-fill-mask",
    "captioning": "image-captioning",
}


def register_pipelines() -> None:
    """Make our tasks known to `transformers.pipeline`."""
    for task, pipeline_class in PIPELINES.items():
        if issubclass(pipeline_class, FusionPipeline):
            name = default_model(task)
            default = name and {"model": (name, "main")}
            PIPELINE_REGISTRY.register_pipeline(task, pipeline_class, pipeline_class, default, "multimodal")
    detectors = transformers.AutoModelForObjectDetection, transformers.AutoModelForZeroShotObjectDetection
    released = {"model": (default_model("region-features"), "main")}
    PIPELINE_REGISTRY.register_pipeline("region-features", RegionFeaturesPipeline, detectors, released, "image")
    PIPELINE_REGISTRY.task_aliases.update(_ALIASES)
    # transformers 5 refuses the names of the tasks that it removed, even once they are registered again.
    for task in (*PIPELINES, *_ALIASES):
        getattr(transformers.pipelines, "REMOVED_TASKS", {}).pop(task, None)


def pipeline(task: str | None = None, model: Any = None, processor: Any = None, **kwargs: Any) -> Any:
    """A pipeline for `task`, by default that of the model's head.

    `model` is a model or anything that `load` takes, by default the task's released one. Other arguments are those of
    `transformers.pipeline`, such as `device`, `dtype`, `revision` and `batch_size`, and the task's own options.
    `optimize` takes any of "int8", "merge" and "cuda-graphs", as a list or joined by commas.
    """
    loading, kwargs = split_hub_options(kwargs)
    task = resolve_task(task, model, **loading)
    if model is None and (model := default_model(task)) is None:
        raise InputError(f"No released model for {task} is on the Hub. Name one: pass model=.")
    loading |= kwargs.pop("model_kwargs", None) or {}
    if "torch_dtype" in kwargs:  # its older name
        kwargs.setdefault("dtype", kwargs.pop("torch_dtype"))
    loading |= {name: value for name in ("dtype", "device_map") if (value := kwargs.pop(name, None)) is not None}
    if isinstance(model, str | PathLike):
        model, saved_processor = PIPELINES[task].load(model, **loading)
        processor = processor or saved_processor
    elif idle := {name for name, value in loading.items() if value is not None} - {"dtype"}:
        raise InputError(f"{min(idle)} has no effect on a model that is already loaded. Pass the model's name.")
    elif (dtype := loading.get("dtype", "auto")) != "auto":
        model = model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    if "device_map" in loading and not hasattr(model, "hf_device_map"):  # a map onto one device leaves no trace
        kwargs.setdefault("device", model.device)
    return PIPELINES[task](model, processor, task=task, **kwargs)


def resolve_task(task: str | None, model: Any, **hub_options: Any) -> str:
    """The full name of `task`, or without one the task of the model's head."""
    if task is not None:
        if (task := _ALIASES.get(task, task)) not in PIPELINES:
            raise InputError(f"There is no task {task}. Choose from {', '.join(PIPELINES)}.")
        return task
    if model is None:
        raise InputError(f"Name a model, or one of the tasks {', '.join(PIPELINES)}.")
    if isinstance(model, str | PathLike):
        model = fetch_checkpoint(model, hub_options)
    config = getattr(model, "config", model)
    if config.model_type in (*MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES, *OpenVocabularySource.model_types):
        return "object-detection"
    if (head := task_of(model)) not in _TASK_OF_HEAD:
        raise InputError(f"This {config.model_type} model has no vlp_hf head. Fine-tune it with vlp-hf train.")
    return _TASK_OF_HEAD[head]
