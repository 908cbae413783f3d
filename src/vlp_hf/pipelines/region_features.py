"""The `region-features` pipeline."""

from typing import Any

from vlp_hf.modeling.detector import VinVLForObjectDetection
from vlp_hf.pipelines.object_detection import DetectorPipeline
from vlp_hf.processing.regions import DEFAULT_BACKBONE, DetectorSource, HubDetectorSource, Regions, RegionSource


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
