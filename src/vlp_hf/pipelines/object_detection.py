"""The `region-features` and `object-detection` pipelines."""

from os import PathLike
from typing import Any

from transformers import AutoImageProcessor, AutoModelForObjectDetection

from vlp_hf.checkpoints import split_hub_options
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import VinVLForObjectDetection
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.processing.images import read_image
from vlp_hf.processing.regions import DEFAULT_BACKBONE, DetectorSource, HubDetectorSource, Regions, RegionSource

_EDGES = ("xmin", "ymin", "xmax", "ymax")


class DetectorPipeline(BatchPipeline):
    """Runs VinVL's detector, or any of transformers'."""

    _load_image_processor = True

    def __init__(self, model: Any, processor: Any = None, image_processor: Any = None, **kwargs: Any) -> None:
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


class RegionFeaturesPipeline(DetectorPipeline):
    """An image to its `Regions`: `boxes`, `labels`, `scores`, `attributes` and `features`.

    `pipe(image, boxes=[[10, 20, 200, 300]])` describes those boxes in place of the detector's own. With a detector
    that is not VinVL's, features are pooled from the timm ResNet named by `backbone`.
    """

    def __init__(self, *args: Any, backbone: str = DEFAULT_BACKBONE, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.source: RegionSource = (
            DetectorSource(self.model, self.image_processor)
            if isinstance(self.model, VinVLForObjectDetection)
            else HubDetectorSource(self.model, self.image_processor, backbone)
        )

    def _forward(self, inputs: Any, boxes: Any = None) -> list[Regions]:
        (images,) = inputs
        return self.source(images, None if boxes is None else [boxes] * len(images))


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
