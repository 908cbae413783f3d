"""The `region-features` pipeline."""

from os import PathLike
from typing import Any

from transformers import Pipeline

from vlp_hf.modeling.detector import VinVLForObjectDetection
from vlp_hf.processing.images import ImageSource
from vlp_hf.processing.regions import DEFAULT_BACKBONE, DetectorSource, HubDetectorSource, Regions, RegionSource


class RegionFeaturesPipeline(Pipeline):
    """An image to its `Regions`: `boxes`, `labels`, `scores`, `attributes` and `features`.

    ```python
    pipe = pipeline("region-features", model="facebook/detr-resnet-50")
    pipe("photo.jpg")["labels"]
    pipe("photo.jpg", boxes=[[10, 20, 200, 300]])["features"]
    ```

    With a detector that is not VinVL's, features are pooled from the timm ResNet named by `backbone`.
    """

    _load_image_processor = True
    _load_processor = _load_tokenizer = _load_feature_extractor = _load_video_processor = False

    def __init__(self, *args: Any, backbone: str = DEFAULT_BACKBONE, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.source: RegionSource = (
            DetectorSource(self.model, self.image_processor)
            if isinstance(self.model, VinVLForObjectDetection)
            else HubDetectorSource(self.model, self.image_processor, backbone)
        )

    def __call__(self, image: Any, **kwargs: Any) -> Any:
        """One image gives a dict and a list gives a list. `boxes` replace the detector's own, in every image."""
        if isinstance(image, list | tuple):
            return [self(one, **kwargs) for one in image]
        return super().__call__(image, **{**kwargs, "batch_size": 1})  # a source takes images one by one anyway

    def _sanitize_parameters(self, boxes: Any = None) -> tuple[dict, dict, dict]:
        return {}, {} if boxes is None else {"boxes": [boxes]}, {}

    def preprocess(self, image: ImageSource) -> dict[str, ImageSource]:
        return {"image": image}

    def _forward(self, inputs: dict[str, ImageSource], boxes: Any = None) -> Regions:
        return self.source([inputs["image"]], boxes)[0]

    def postprocess(self, regions: Regions) -> Regions:
        return regions

    def save_pretrained(self, save_directory: str | PathLike[str], **kwargs: Any) -> None:
        # The stock method copies this file into the folder, which then asks for `trust_remote_code`.
        self.model.save_pretrained(save_directory, **kwargs)
        self.image_processor.save_pretrained(save_directory)
