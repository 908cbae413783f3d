"""The `region-features` pipeline."""

from collections.abc import Sequence
from typing import Any

from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import VinVLForObjectDetection
from vlp_hf.pipelines.object_detection import DetectorPipeline
from vlp_hf.processing.regions import DEFAULT_BACKBONE, DetectorSource, HubDetectorSource, Regions, RegionSource


class RegionFeaturesPipeline(DetectorPipeline):
    """An image to its `Regions`: `boxes`, `labels`, `scores`, `attributes` and `features`.

    `pipe(image, boxes=[[10, 20, 200, 300]])` describes those boxes in place of the detector's own. An open-vocabulary
    detector takes `labels` of your own. With one that has no features, they are pooled from the timm ResNet `backbone`.
    """

    def __init__(self, *args: Any, backbone: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.source: RegionSource
        if isinstance(self.model, VinVLForObjectDetection):
            self.source = DetectorSource(self.model, self.image_processor)
        elif self.open_vocabulary is not None:
            self.source = self.open_vocabulary
        else:
            self.source = HubDetectorSource(self.model, self.image_processor, backbone or DEFAULT_BACKBONE)
        if backbone is not None and not isinstance(self.source, HubDetectorSource):
            raise InputError("This detector has features of its own, so backbone has no effect. Leave it out.")

    def _forward(self, inputs: Any, boxes: Any = None, labels: Sequence[str] | None = None) -> list[Regions]:
        (images,) = inputs
        source = self.source if labels is None else self._source_for(labels) or self.source
        return source(images, None if boxes is None else [boxes] * len(images))
