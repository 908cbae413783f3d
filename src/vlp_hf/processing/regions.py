"""The regions of an image, the interface of the sources that find them, and three of those.

Models are reached through the Auto classes, which `vlp_hf.detection` fills.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NotRequired, Self, TypedDict

import numpy as np
import torch
import xxhash
from PIL import Image
from torchvision.ops import batched_nms, clip_boxes_to_image
from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING as DETECTORS
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForObjectDetection,
    BaseImageProcessor,
    PreTrainedModel,
)

from vlp_hf.checkpoints import for_any_repository
from vlp_hf.checkpoints.detector import vocabulary_settings
from vlp_hf.checkpoints.repository import Repository, split_hub_options
from vlp_hf.checkpoints.timm_resnet import read_timm_resnet
from vlp_hf.errors import InputError, require_format, require_kind
from vlp_hf.processing.detector import VinVLDetectorImageProcessor, scale_boxes
from vlp_hf.processing.images import ImageSource, read_image

FORMAT_VERSION = 1
DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
DEFAULT_SOURCE = "google/owlvit-base-patch32"

_DETECTOR_TYPE = "vinvl_detector"
_SOURCE_FILE = "region_source.json"
_EDGES = ("shortest_edge", "longest_edge")

Name = str | PathLike[str]


class Regions(TypedDict):
    """The regions of one image."""

    features: np.ndarray  # float32 (regions, feature): pooled, without the box values
    boxes: np.ndarray  # float32 (regions, 4): x1, y1, x2, y2 in the image's own pixels
    labels: list[str]  # the tags, which may differ in number from the regions
    scores: np.ndarray  # float32, one a label
    attributes: list[list[str]]  # one list a label, best first
    image_size: tuple[int, int]  # height, width
    source: str  # the fingerprint of the source that made them, or "" if unknown
    attribute_scores: NotRequired[list[list[float]]]
    box_values: NotRequired[np.ndarray]  # (regions, 6), where an imported file came with its own


def region_vectors(regions: Regions) -> np.ndarray:
    """What VinVL's fusion model reads, (regions, feature + 6): the feature, x1/W, y1/H, x2/W, y2/H, w/W and h/H."""
    height, width = regions["image_size"]
    boxes = np.asarray(regions["boxes"], np.float32).reshape(-1, 4)
    geometry = np.hstack([boxes, boxes[:, 2:] - boxes[:, :2]]) / np.array([width, height] * 3, np.float32)
    return np.hstack([regions["features"], regions.get("box_values", geometry)], dtype=np.float32)


class RegionSource(ABC):
    """Finds the regions of images. An image's regions never depend on the others in the call.

    ```python
    source = RegionSource.from_pretrained("google/owlvit-base-patch32", labels=["cat", "remote control"])
    (regions,) = source(["photo.jpg"])
    ```
    """

    kind: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]] = ()  # of the plain models that are sources of this kind
    kinds: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            RegionSource.kinds[cls.kind] = cls

    def __init__(self, model: PreTrainedModel, image_processor: BaseImageProcessor) -> None:
        self.model, self.image_processor = model.eval(), image_processor
        self.networks = torch.nn.ModuleList([model])

    @staticmethod
    def from_pretrained(
        name_or_path: Name = DEFAULT_SOURCE,
        device: torch.device | str | None = None,
        dual_encoder: Name | None = None,
        **options: Any,
    ) -> "RegionSource":
        """Load a saved source, OWL-ViT, a VinVL detector, any other object detector, or a timm ResNet for its grid.

        A `dual_encoder` adds a region for the whole image, and its own features to every region.
        `options` are the Hub's, such as `subfolder`, and the settings that docs/regions.md lists for each kind.
        """
        hub, options = split_hub_options(options)
        hub = {name: value for name, value in hub.items() if value is not None}
        saved = _read_json(name_or_path, _SOURCE_FILE, hub)
        require_format(name_or_path, (saved or {}).get("format_version", 1), FORMAT_VERSION)
        kind = saved["kind"] if saved else _kind_of(name_or_path, hub)
        source = RegionSource.kinds[kind]._load(name_or_path, hub, saved, options)
        if dual_encoder is not None:
            source = source.with_whole_image(dual_encoder, **for_any_repository(hub))
        return source if device is None else source.to(device)

    def with_whole_image(self, dual_encoder: Name, **hub_options: Any) -> "RegionSource":
        """This source, with a region for the whole image and the features of `dual_encoder`."""
        return self.kinds["whole_image"].around(self, dual_encoder, **hub_options)

    def __call__(self, images: Sequence[ImageSource], boxes: Sequence[Any] | None = None) -> list[Regions]:
        """The regions of each image, or of its `boxes`, given as x1, y1, x2, y2 in its own pixels."""
        if not isinstance(images, list | tuple):
            raise InputError(f"A region source takes a list of images, not {type(images).__name__}.")
        if boxes is not None and len(boxes) != len(images):
            raise InputError(f"Got {len(boxes)} lists of boxes for {len(images)} images. Give one list an image.")
        results = []
        for index, picture in enumerate(map(self.read, images)):
            with torch.no_grad():
                found = self._find(picture, None if boxes is None else boxes[index])
            labels = found.get("labels", [])
            results.append(
                Regions(
                    features=found["features"].float().numpy(force=True),
                    boxes=found["boxes"].float().numpy(force=True),
                    labels=labels,
                    scores=found.get("scores", torch.zeros(0)).float().numpy(force=True),
                    attributes=found.get("attributes") or [[] for _ in labels],
                    attribute_scores=found.get("attribute_scores") or [[] for _ in labels],
                    image_size=(picture.height, picture.width),
                    source=self.fingerprint,
                )
            )
        return results

    def read(self, image: ImageSource) -> Image.Image:
        return read_image(image, bit_depth=getattr(self.image_processor, "bit_depth", None))

    @property
    def feature_size(self) -> int:
        return self.model.config.feature_size

    @property
    def embedding_size(self) -> int:
        """How many of a region's last features can be compared with `embed_names`."""
        return 0

    def embed_names(self, names: Sequence[str]) -> torch.Tensor:
        """`(names, embedding)`. The product with a region's features is the logit that the region has that name."""
        raise InputError(f"A {self.kind} source does not know names. Use one such as {DEFAULT_SOURCE}.")

    @property
    def settings(self) -> dict[str, Any]:
        """Everything but the weights that bears on the regions."""
        pixels = {name: getattr(self.image_processor, name) for name in (*_EDGES, "image_mean", "image_std")}
        return {"kind": self.kind, **self.model.config.prediction_settings(), **pixels}

    @property
    def fingerprint(self) -> str:
        """A digest of the settings and weights. The weights are read once: make a new source after training them."""
        settings = json.loads(json.dumps(self.settings), parse_int=float)  # so that 1 and 1.0 agree
        digest = xxhash.xxh3_64_hexdigest(json.dumps([settings, self._weight_digests], sort_keys=True).encode())
        return f"{self.kind}-{digest}"

    def to(self, device: torch.device | str | None) -> Self:
        """Move to a device, or change to a dtype, which rounds the weights and so changes the `fingerprint`."""
        self.networks.to(device)
        if isinstance(device, torch.dtype):
            vars(self).pop("_weight_digests", None)
        return self

    def save_pretrained(self, folder: Name) -> None:
        """Write all that `from_pretrained` needs, weights included."""
        self._save_networks(folder)
        description = {"format_version": FORMAT_VERSION, "kind": self.kind, **self._own_settings()}
        Path(folder, _SOURCE_FILE).write_text(json.dumps(description, indent=2) + "\n")

    def _save_networks(self, folder: Name) -> None:
        self.model.save_pretrained(folder)
        self.image_processor.save_pretrained(folder)

    @staticmethod
    def _confident(ranked: torch.Tensor, scores: torch.Tensor, limits: Mapping[str, Any]) -> torch.Tensor:
        """Those of the `ranked` boxes that reach the threshold, but no fewer and no more than the `limits` allow."""
        count = int((scores[ranked] >= limits["score_threshold"]).sum())
        return ranked[: min(max(count, limits["min_detections"]), limits["max_detections"])]

    @cached_property
    def _weight_digests(self) -> list[str]:
        # Without their names, which transformers changes between releases.
        tensors = (tensor for tensor in self.networks.state_dict().values() if tensor.is_floating_point())
        return sorted(
            {xxhash.xxh3_64_hexdigest(tensor.float().contiguous().numpy(force=True).data) for tensor in tensors}
        )

    def _own_settings(self) -> dict[str, Any]:
        return {}

    def _inputs(self, picture: Image.Image, boxes: Any) -> Any:
        return self.image_processor([picture], boxes=None if boxes is None else [boxes]).to(self.model.device)

    def _pool(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        inputs = self._inputs(picture, boxes)
        features = self.model(inputs["pixel_values"], [inputs["boxes"][0].to(self.model.device)])
        return {"features": features, "boxes": torch.as_tensor(np.asarray(boxes)).reshape(-1, 4)}

    @classmethod
    @abstractmethod
    def _load(cls, name: Name, hub: dict[str, Any], saved: dict[str, Any], options: dict[str, Any]) -> Self:
        """`saved` is the folder's own description, or empty if `name` is a plain model."""

    @abstractmethod
    def _find(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        """`features` and `boxes`, and any `labels`, `scores`, `attributes` and `attribute_scores`."""


class DetectorSource(RegionSource):
    """A `VinVLForObjectDetection`: boxes, tags, attributes and features from one network."""

    kind = "detector"
    model_types = (_DETECTOR_TYPE,)

    @classmethod
    def _load(cls, name: Name, hub: dict[str, Any], saved: dict[str, Any], options: dict[str, Any]) -> Self:
        edges = _take(options, _EDGES)
        refuse_unknown(options, [*type(AutoConfig.for_model(_DETECTOR_TYPE)).__annotations__, *_EDGES])
        model = load_whole(AutoModelForObjectDetection, name, **hub, **options)
        return cls(model, VinVLDetectorImageProcessor.from_pretrained(name, **hub, **edges))

    def _find(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        outputs, config = self.model(**self._inputs(picture, boxes)), self.model.config
        (found,) = self.image_processor.post_process_object_detection(outputs, target_sizes=[picture.size[::-1]])
        attributes, scores = (found.get(name, torch.zeros(0)).tolist() for name in ("attributes", "attribute_scores"))
        return {
            **found,
            "labels": [config.id2label[label] for label in found["labels"].tolist()],
            "attributes": [[config.id2attribute[slot] for slot in slots if slot] for slots in attributes],
            "attribute_scores": [[score for score in slots if score] for slots in scores],
        }


class HubDetectorSource(RegionSource):
    """Boxes and tags from any object detector of transformers, and their features from an ImageNet ResNet's C4."""

    kind = "hub_detector"
    _LIMITS: ClassVar = {"score_threshold": 0.5, "min_detections": 1, "max_detections": 100, "nms_threshold": 0.7}

    def __init__(
        self,
        detector: Any,
        detector_processor: BaseImageProcessor,
        backbone: Any = DEFAULT_BACKBONE,
        image_processor: VinVLDetectorImageProcessor | None = None,
        **limits: Any,
    ) -> None:
        refuse_unknown(limits, [*self._LIMITS, "backbone", *_EDGES])
        self.limits = checked_limits(limits, self._LIMITS)
        model = _imagenet_backbone(backbone) if isinstance(backbone, str | PathLike) else backbone
        super().__init__(model.to(detector.device), image_processor or VinVLDetectorImageProcessor())
        self.detector, self.detector_processor = detector.eval(), detector_processor
        self.networks.append(detector)

    @classmethod
    def _load(cls, name: Name, hub: dict[str, Any], saved: dict[str, Any], options: dict[str, Any]) -> Self:
        edges, place = _take(options, _EDGES), hub
        if saved:
            place = {**hub, "subfolder": str(PurePosixPath(hub.get("subfolder", ""), "detector"))}
            image_processor = VinVLDetectorImageProcessor.from_pretrained(name, **hub, **edges)
            options = {**saved["limits"], "backbone": load_whole(AutoModel, name, **hub), **options}
        else:
            image_processor = VinVLDetectorImageProcessor(**edges)
        detector_processor = AutoImageProcessor.from_pretrained(name, **place, backend="torchvision")
        if edges and "shortest_edge" in dict(detector_processor.size):  # other detectors need their one size
            detector_processor.size = type(detector_processor.size)(**{e: getattr(image_processor, e) for e in _EDGES})
        detector = load_whole(AutoModelForObjectDetection, name, **place)
        return cls(detector, detector_processor, image_processor=image_processor, **options)

    @property
    def settings(self) -> dict[str, Any]:
        processor, config = self.detector_processor.to_dict(), self.detector.config
        detector = {name: processor.get(name) for name in ("size", "image_mean", "image_std", "do_normalize")}
        detector |= {"model_type": config.model_type, "id2label": config.id2label}
        return {**super().settings, **self.limits, "detector": detector}

    def _save_networks(self, folder: Name) -> None:
        self.detector.save_pretrained(Path(folder, "detector"))
        self.detector_processor.save_pretrained(Path(folder, "detector"))
        super()._save_networks(folder)

    def _own_settings(self) -> dict[str, Any]:
        return {"limits": self.limits}

    def _find(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        if boxes is not None:
            return self._pool(picture, boxes)
        size, limits = picture.size[::-1], self.limits
        # A sliver would be resized to nothing. Boxes are relative, so stretching it does no harm.
        shown = picture.resize([max(side, max(picture.size) // 16) for side in picture.size])
        inputs = self.detector_processor(images=[shown], return_tensors="pt")
        outputs = self.detector(**inputs.to(self.detector.device, self.detector.dtype))
        (found,) = self.detector_processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[size])
        boxes, scores = clip_boxes_to_image(found["boxes"].float().cpu(), size), found["scores"].float().cpu()
        labels = found["labels"].cpu()
        kept = self._confident(batched_nms(boxes, scores, labels, limits["nms_threshold"]), scores, limits)
        names = [self.detector.config.id2label[label] for label in labels[kept].tolist()]
        return {**self._pool(picture, boxes[kept]), "labels": names, "scores": scores[kept]}


class GridSource(RegionSource):
    """The paper's baseline: each cell of an ImageNet ResNet's last map is a region, and there are no tags."""

    kind = "grid"
    _STRIDE = 32
    _SIZE: ClassVar[dict[str, Any]] = {
        "shortest_edge": 400,
        "longest_edge": 667,
    }  # at most 13 x 21 = 273 cells, as in the paper

    @classmethod
    def _load(cls, name: Name, hub: dict[str, Any], saved: dict[str, Any], options: dict[str, Any]) -> Self:
        refuse_unknown(options, _EDGES)
        if saved:
            image_processor = VinVLDetectorImageProcessor.from_pretrained(name, **hub, **options)
            return cls(load_whole(AutoModel, name, **hub), image_processor)
        address = f"{name}@{hub['revision']}" if "revision" in hub else Path(name, hub.get("subfolder", "")).as_posix()
        return cls(_imagenet_backbone(address), VinVLDetectorImageProcessor(**(cls._SIZE | options)))

    def _find(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        if boxes is not None:
            return self._pool(picture, boxes)
        pixels = self._inputs(picture, None)["pixel_values"]
        (grid,), (height, width) = self.model.grid_features(pixels), pixels.shape[-2:]
        corners = torch.cartesian_prod(*map(torch.arange, grid.shape[1:])).flip(1).float()
        cells = clip_boxes_to_image(torch.cat([corners, corners + 1], 1) * self._STRIDE, (height, width))
        return {"features": grid.flatten(1).T, "boxes": scale_boxes(cells, (width, height), picture.size)}


def _kind_of(name: Name, hub: dict[str, Any]) -> str:
    config = Repository(name, hub).config()
    for kind, source in RegionSource.kinds.items():
        if config.get("model_type") in source.model_types:
            return kind
    if "architecture" in config:  # timm's word
        return GridSource.kind
    if "model_type" in config and type(AutoConfig.from_pretrained(name, **hub)) in DETECTORS:
        return HubDetectorSource.kind
    raise InputError(f"{name} is not a region source. Name an object detector, or a ResNet such as {DEFAULT_BACKBONE}.")


def _read_json(name: Name, filename: str, hub: dict[str, Any]) -> dict[str, Any]:
    """The file's content, or nothing if the folder or repository lacks it."""
    if Path(name).is_file():
        raise InputError(f"{name} is a file, not a folder. Convert an original detector with `vlp-hf convert`.")
    return Repository(name, hub).json(filename)


def load_whole(auto_class: Any, name: Name, **options: Any) -> Any:
    # Otherwise an Auto class takes an adapter at the repository's root for this model's.
    options["adapter_kwargs"] = {"subfolder": options.get("subfolder", "")}
    model, report = auto_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Name a trained detector.")
    return model


def _imagenet_backbone(name: Name) -> Any:
    settings, weights = read_timm_resnet(str(name))
    model = AutoModel.from_config(AutoConfig.for_model(_DETECTOR_TYPE, **settings, **vocabulary_settings(["object"])))
    model.load_state_dict(weights)
    return model


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def checked_limits(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The limits on a detector's boxes."""
    for name, value in given.items():
        require_kind(name, value, like=defaults.get(name))
    limits = {**defaults, **given}
    if not (limits["min_detections"] >= 0 and limits["max_detections"] > 0):
        raise InputError(f"min_detections must be 0 or more, and max_detections positive; got {given}.")
    return limits


def refuse_unknown(options: Mapping[str, Any], known: Sequence[str]) -> None:
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"This region source has no setting {unknown[0]!r}. Choose from: {', '.join(known)}.")
