"""The detector's settings."""

from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig

from vlp_hf.errors import InputError, require_format, require_kind

FORMAT_VERSION = 1


class VinVLDetectorConfig(PreTrainedConfig):
    """The defaults are X152-C4 with the settings that made VinVL's released features. See docs/detector.md.

    Class 0 of `id2label` is the background and entry 0 of `id2attribute` is "no attribute". A detector with an empty
    `id2attribute` has no attribute head.
    """

    model_type = "vinvl_detector"
    format_version: int = FORMAT_VERSION

    # The ResNet. Without a pyramid, its fourth stage (res5) runs on regions.
    depths: Sequence[int] = (3, 8, 36, 3)
    block: str = "bottleneck"
    stem_channels: int = 64
    res2_channels: int = 256
    num_groups: int = 32
    width_per_group: int = 8
    stride_in_1x1: bool = False
    batch_norm_eps: float = 0.0

    use_fpn: bool = False
    fpn_channels: int = 256
    fpn_head_size: int = 1024
    size_divisor: int = 1

    anchor_sizes: Sequence[float] = (32, 64, 128, 256, 512)
    aspect_ratios: Sequence[float] = (0.5, 1.0, 2.0)
    pooler_resolution: int = 14
    pooler_sampling_ratio: int = 0
    box_weights: Sequence[float] = (10.0, 10.0, 5.0, 5.0)

    id2attribute: Any = None
    label_embedding_size: int = 256
    attribute_hidden_size: int = 512

    # Extraction. With a pyramid the first two counts are per level, and `fpn_proposals` is their total.
    proposals_before_nms: int = 6000
    proposals_after_nms: int = 300
    fpn_proposals: int = 1000
    proposal_nms_threshold: float = 0.7
    legacy_nms: bool = True
    nms_filter: int = 1
    nms_threshold: float = 0.5
    regress_boxes: bool = False
    score_threshold: float = 0.2
    min_detections: int = 10
    max_detections: int = 100
    attribute_threshold: float = 0.05
    max_attributes: int = 16

    # Training. These fields never change a prediction.
    train_frozen_stages: int = 0
    train_proposals_before_nms: int = 12000
    train_proposals_after_nms: int = 2000
    train_fpn_proposals: int = 2000
    train_anchors_per_image: int = 256
    train_regions_per_image: int = 384
    train_positive_fraction: float = 0.5
    train_attribute_weight: float = 1.25

    def __post_init__(self, **kwargs: Any) -> None:
        if self.id2label is None:
            kwargs.setdefault("num_labels", 1595)
        if self.id2attribute is None:
            self.id2attribute = {index: f"ATTRIBUTE_{index}" for index in range(525)}
        self.id2attribute = {int(index): name for index, name in self.id2attribute.items()}
        super().__post_init__(**kwargs)
        self.check()

    def check(self) -> None:
        """Refuse settings that cannot work."""
        for name in VinVLDetectorConfig.__annotations__:
            require_kind(name, getattr(self, name), like=getattr(VinVLDetectorConfig, name))
        require_format("This detector", self.format_version, FORMAT_VERSION)
        rules = {
            "block": (self.block in ("basic", "bottleneck"), "basic or bottleneck"),
            "depths": (len(self.depths) == 4 and min(self.depths) > 0, "four positive block counts"),
            "anchor_sizes": (not self.use_fpn or len(self.anchor_sizes) == 5, "one size for each of the five levels"),
            "num_labels": (self.num_labels > 1, "at least 2, as class 0 is the background"),
            "nms_filter": (self.nms_filter in (0, 1, 2), "0, 1 or 2"),
            "score_threshold": (0 <= self.score_threshold <= 1, "from 0 to 1"),
            "min_detections": (self.min_detections >= 0, "0 or more"),
            "max_detections": (self.max_detections > 0, "positive"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise InputError(f"The detector's {name} is {getattr(self, name)!r}, but must be {expected}.")

    @property
    def strides(self) -> tuple[int, ...]:
        """Pixels per cell of each feature map."""
        return (4, 8, 16, 32, 64) if self.use_fpn else (16,)

    @property
    def stage_channels(self) -> list[int]:
        """The output widths of the stem and the four stages."""
        return [self.stem_channels, *(self.res2_channels * 2**stage for stage in range(4))]

    @property
    def feature_size(self) -> int:
        """The width of a region's feature."""
        return self.fpn_head_size if self.use_fpn else self.stage_channels[-1]

    def prediction_settings(self) -> dict[str, Any]:
        """The fields that bear on predictions and differ from their defaults, so that a new field changes nothing."""
        names = [name for name in VinVLDetectorConfig.__annotations__ if not name.startswith("train_")]
        settings = {name: getattr(self, name) for name in names}
        settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
        changed = {name: value for name, value in settings.items() if value != getattr(VinVLDetectorConfig, name)}
        return {**changed, "id2label": self.id2label}
