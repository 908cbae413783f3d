"""The `object-detection` pipeline, and what it shares with `region-features`."""

import sys
from collections.abc import Sequence
from typing import Any

from transformers import (
    AutoImageProcessor,
    AutoModelForObjectDetection,
    AutoModelForZeroShotObjectDetection,
    AutoProcessor,
    BaseImageProcessor,
    PreTrainedModel,
)

from vlp_hf.checkpoints import Checkpoint, split_hub_options
from vlp_hf.errors import InputError
from vlp_hf.hub.card import Processor
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.processing.images import read_image
from vlp_hf.sources import OpenVocabularySource

_EDGES = ("xmin", "ymin", "xmax", "ymax")


class DetectorPipeline(BatchPipeline):
    """Runs an open-vocabulary detector, VinVL's detector, or any of transformers'."""

    model_task = "detection"
    _load_image_processor = True
    open_vocabulary: OpenVocabularySource | None = None

    def __init__(
        self,
        model: PreTrainedModel,
        processor: Processor | None = None,
        image_processor: BaseImageProcessor | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.pop("optimize", None):
            raise InputError("optimize speeds up fusion models only. For a detector, try dtype='bfloat16'.")
        if model.config.model_type in OpenVocabularySource.model_types:
            processor = processor or AutoProcessor.from_pretrained(model.name_or_path)
            super().__init__(model, processor=processor, **kwargs)
            self.open_vocabulary = OpenVocabularySource(self.model, processor)
            return
        image_processor = image_processor or processor
        if image_processor is None:
            if not model.name_or_path:
                raise InputError("This model has no saved image processor. Pass image_processor=.")
            image_processor = AutoImageProcessor.from_pretrained(model.name_or_path)
        super().__init__(model, image_processor=image_processor, **kwargs)

    @classmethod
    def load(cls, checkpoint: Checkpoint, processor: Processor | None, **kwargs: Any) -> tuple[PreTrainedModel, Any]:
        hub_options, _ = split_hub_options(kwargs)
        model_class, processor_class = AutoModelForObjectDetection, AutoImageProcessor
        if checkpoint.model_type in OpenVocabularySource.model_types:
            model_class, processor_class = AutoModelForZeroShotObjectDetection, AutoProcessor
        try:
            model = model_class.from_pretrained(checkpoint.name, **kwargs)
            return model, processor or processor_class.from_pretrained(checkpoint.name, **hub_options)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load {checkpoint.name} as a detector: {str(error).splitlines()[0]}") from error

    def _source_for(self, labels: Sequence[str] | None, **limits: float) -> OpenVocabularySource | None:
        """The open-vocabulary source for one call, or None for a detector with fixed classes."""
        if self.open_vocabulary is not None:
            return self.open_vocabulary.changed(labels, **limits)
        if labels is not None:
            raise InputError("This detector has fixed classes. For labels of your own, use one such as OWL-ViT.")
        return None


class ObjectDetectionPipeline(DetectorPipeline):
    """`pipe(image, threshold=, top_k=, labels=)` returns `[{"label", "score", "box"}, ...]`, best first.

    The results are those of transformers' pipeline of this name, which takes fewer forms of image and one size a batch.
    The default `threshold` is 0.5, or 0.1 for an open-vocabulary detector, whose scores run lower.
    """

    def _forward(
        self, inputs: Any, threshold: float | None = None, top_k: int | None = None, labels: Sequence[str] | None = None
    ) -> list[list[dict[str, Any]]]:
        (images,) = inputs
        limits = {} if threshold is None else {"score_threshold": float(threshold)}
        if (source := self._source_for(labels, min_detections=0, max_detections=sys.maxsize, **limits)) is None:
            bit_depth = getattr(self.image_processor, "bit_depth", None)
            pictures = (read_image(image, bit_depth=bit_depth) for image in images)
            return [self._detect(picture, 0.5 if threshold is None else threshold)[:top_k] for picture in pictures]
        return [
            _detections(found["scores"].tolist(), found["labels"], found["boxes"].astype(int).tolist())[:top_k]
            for found in source(images)
        ]

    def _detect(self, picture: Any, threshold: float) -> list[dict[str, Any]]:
        inputs = self.image_processor(images=[picture], return_tensors="pt").to(self.device, self.dtype)
        (found,) = self.image_processor.post_process_object_detection(
            self.model(**inputs), threshold, [picture.size[::-1]]
        )
        names = [self.model.config.id2label[label] for label in found["labels"].tolist()]
        return _detections(found["scores"].tolist(), names, found["boxes"].int().tolist())


def _detections(scores: list[float], labels: list[str], boxes: list[list[int]]) -> list[dict[str, Any]]:
    return [
        {"label": label, "score": score, "box": dict(zip(_EDGES, box, strict=True))}
        for score, label, box in sorted(zip(scores, labels, boxes, strict=True), reverse=True)
    ]
