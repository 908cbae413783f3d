"""One pipeline per task."""

from os import PathLike
from typing import Any

import transformers
from transformers.pipelines import PIPELINE_REGISTRY

from vlp_hf import zoo
from vlp_hf.checkpoints import split_hub_options
from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import FusionPipeline
from vlp_hf.pipelines.captioning import ImageCaptioningPipeline
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf.pipelines.retrieval import ImageTextRetrievalPipeline

PIPELINES: dict[str, type[FusionPipeline]] = {
    "visual-question-answering": VisualQuestionAnsweringPipeline,
    "image-captioning": ImageCaptioningPipeline,
    "image-text-retrieval": ImageTextRetrievalPipeline,
}


def register_pipelines() -> None:
    """Make our tasks known to `transformers.pipeline`."""
    for task, pipeline_class in PIPELINES.items():
        # transformers 5 refuses the names of the tasks that it removed, even once they are registered again.
        getattr(transformers.pipelines, "REMOVED_TASKS", {}).pop(task, None)
        PIPELINE_REGISTRY.register_pipeline(task, pipeline_class, pt_model=pipeline_class, type="multimodal")


def pipeline(task: str, model: Any = None, processor: Any = None, **kwargs: Any) -> Any:
    """A pipeline for `task`. `model` is a model, or anything that `load` takes.

    Other arguments are those of `transformers.pipeline`, such as `device`, `dtype` and `batch_size`.
    """
    if model is None:
        raise InputError(f"Name a model for {task}: pass model=.")
    if task not in PIPELINES:
        if task not in PIPELINE_REGISTRY.get_supported_tasks():
            raise InputError(
                f"There is no task {task}. Choose from {', '.join(PIPELINES)}, region-features, object-detection."
            )
        return transformers.pipeline(
            task, str(model) if isinstance(model, PathLike) else model, processor=processor, **kwargs
        )
    pipeline_class = PIPELINES[task]
    if isinstance(model, str | PathLike):
        loading, kwargs = split_hub_options(kwargs)
        loading |= kwargs.pop("model_kwargs", {}) | {
            name: kwargs.pop(name) for name in ("dtype", "device_map") if name in kwargs
        }
        model, saved_processor = zoo.load(model, pipeline_class.model_task, **loading)
        processor = processor or saved_processor
    return pipeline_class(model, processor, task=task, **kwargs)
