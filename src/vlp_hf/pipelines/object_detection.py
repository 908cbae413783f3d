"""The `object-detection` pipeline, and what it shares with `region-features`."""

from os import PathLike
from typing import Any

from transformers import AutoImageProcessor, AutoModelForObjectDetection

from vlp_hf.checkpoints import split_hub_options
from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.processing.images import read_image

_EDGES = ("xmin", "ymin", "xmax", "ymax")


class DetectorPipeline(BatchPipeline):
    """Runs VinVL's detector, or any of transformers'."""

    _load_image_processor = True

    def __init__(self, model: Any, processor: Any = None, image_processor: Any = None, **kwargs: Any) -> None:
        if kwargs.pop("optimize", None):
            raise InputError("optimize speeds up fusion models only. For a detector, try dtype='bfloat16'.")
        image_processor = image_processor or processor
        if image_processor is None:
            if not model.name_or_path:
                raise InputError("This model has no saved image processor. Pass image_processor=.")
            image_processor = AutoImageProcessor.from_pretrained(model.name_or_path)
        super().__init__(model, image_processor=image_processor, **kwargs)

    @classmethod
    def load(cls, name_or_path: str | PathLike[str], **kwargs: Any) -> tuple[Any, Any]:
        try:
            model = AutoModelForObjectDetection.from_pretrained(name_or_path, **kwargs)
            return model, AutoImageProcessor.from_pretrained(name_or_path, **split_hub_options(kwargs)[0])
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load {name_or_path} as a detector: {str(error).splitlines()[0]}") from error


class ObjectDetectionPipeline(DetectorPipeline):
    """`pipe(image, threshold=0.5, top_k=)` returns `[{"label", "score", "box"}, ...]`, best first.

    The results are those of transformers' pipeline of this name, which takes fewer forms of image and one size a batch.
    """

    def _forward(self, inputs: Any, threshold: float = 0.5, top_k: int | None = None) -> list[list[dict[str, Any]]]:
        (images,) = inputs
        return [self._detect(read_image(image), threshold)[:top_k] for image in images]

    def _detect(self, picture: Any, threshold: float) -> list[dict[str, Any]]:
        inputs = self.image_processor(images=[picture], return_tensors="pt").to(self.device, self.dtype)
        (found,) = self.image_processor.post_process_object_detection(
            self.model(**inputs), threshold, [picture.size[::-1]]
        )
        rows = zip(found["scores"].tolist(), found["labels"].tolist(), found["boxes"].int().tolist(), strict=True)
        return [
            {"label": self.model.config.id2label[label], "score": score, "box": dict(zip(_EDGES, box, strict=True))}
            for score, label, box in sorted(rows, reverse=True)
        ]
