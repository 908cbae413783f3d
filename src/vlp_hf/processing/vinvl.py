"""VinVL's processors: raw images or precomputed regions to region vectors and tags."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, TypeGuard

import numpy as np
import torch
import xxhash
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature, PreTrainedConfig, PreTrainedTokenizerBase

from vlp_hf.checkpoints import split_hub_options
from vlp_hf.errors import InputError
from vlp_hf.processing.image_processor import StrictImageProcessor
from vlp_hf.processing.images import image_key, read_image
from vlp_hf.processing.pixels import as_list
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.regions import DEFAULT_SOURCE, RegionSource, region_vectors

_SOURCE_FOLDER = "region_source"


def _is_regions(image: Any) -> TypeGuard[Any]:
    return isinstance(image, Mapping) and "features" in image


class VinVLImageProcessor(StrictImageProcessor):
    """Pads the vectors of each image's first `max_regions` regions.

    An image is what a `RegionSource` returns, or `{"features": (regions, 2054), "labels": [tag, ...]}`.
    """

    model_input_names = ["region_features", "region_mask"]
    setting_names = frozenset({"max_regions", "bit_depth"})

    def __init__(self, max_regions: int = 50, **settings: Any) -> None:
        super().__init__(max_regions=max_regions, **settings)

    def key(self, image: Any) -> Hashable:
        if not _is_regions(image):
            return image_key(image)
        return xxhash.xxh3_128_digest(self._vectors(image).numpy().tobytes()), str(image.get("labels"))

    def preprocess(self, images: Any, return_tensors: str | None = "pt") -> BatchFeature:
        """Return `region_features` `(images, regions, features)` and `region_mask` `(images, regions)`."""
        vectors = [self._vectors(image) for image in as_list(images)]
        if len(widths := {each.shape[1] for each in vectors}) > 1:
            raise InputError(f"The images' regions have different sizes: {sorted(widths)}.")
        features = pad_sequence(vectors, batch_first=True)
        mask = torch.arange(features.shape[1]) < torch.tensor([len(each) for each in vectors])[:, None]
        return BatchFeature({"region_features": features, "region_mask": mask}, tensor_type=return_tensors)

    def _vectors(self, image: Any) -> torch.Tensor:
        if not _is_regions(image):
            raise InputError(
                "VinVLImageProcessor takes regions. For raw images, use VinVLProcessor with a region_source."
            )
        vectors = region_vectors(image) if "image_size" in image else np.asarray(image["features"], np.float32)
        if vectors.ndim != 2 or not np.isfinite(vectors).all():
            raise InputError(f"Region features must be finite, one row a region; got shape {vectors.shape}.")
        return torch.tensor(vectors[: self.max_regions])


class VinVLProcessor(FusionProcessor):
    """Images and texts to VinVL's inputs. Raw images go through the `region_source`, whose labels become the tags.

    Args:
        region_source: a `RegionSource`, its name, or `{"name": ..., **settings}`. It is saved with the processor.
        use_tags: whether the tags follow the text.
        tags_give_way: whether tags get only the room that the text leaves. Otherwise the longer of the two is cut.
        max_tag_length: a fixed number of tokens for the tags and their [SEP], as in captioning.
        region_fingerprint: that of the source on which the model was trained. Regions of any other are refused.
        allow_other_source: lifts that refusal.
    """

    image_processor_type = VinVLImageProcessor
    default_max_length = 128
    reads_regions = True

    def __init__(
        self,
        image_processor: VinVLImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        max_length: int | None = None,
        region_source: Any = None,
        use_tags: bool = True,
        tags_give_way: bool = False,
        max_tag_length: int | None = None,
        region_fingerprint: str | None = None,
        allow_other_source: bool = False,
    ) -> None:
        super().__init__(image_processor, tokenizer, max_length)
        self.use_tags, self.tags_give_way, self.max_tag_length = use_tags, tags_give_way, max_tag_length
        self.region_fingerprint, self.allow_other_source = region_fingerprint, allow_other_source
        self.region_source = region_source

    @property
    def region_source(self) -> RegionSource | None:
        return self._region_source

    @region_source.setter
    def region_source(self, source: Any) -> None:
        self._region_source = as_region_source(source)
        if self._region_source is not None:
            self.region_fingerprint = self.region_fingerprint or self._region_source.fingerprint

    def read(self, images: Sequence[Any]) -> list[Any]:
        raw = [image for image in images if not _is_regions(image)]
        if raw and self.region_source is None:
            raise InputError(
                "VinVL reads regions, and this processor has no region source for raw images. Add one, as in "
                f"processor.region_source = '{DEFAULT_SOURCE}' or a converted detector's folder, and save it."
            )
        pictures = (read_image(image, bit_depth=self.image_processor.bit_depth) for image in raw)
        found = (self.region_source([picture])[0] for picture in pictures if self.region_source)
        regions = [image if _is_regions(image) else next(found) for image in images]
        for each in regions:
            self.check_source(each.get("source"))
        return regions

    def check_source(self, fingerprint: str | None) -> None:
        """Refuse regions that are known to come from a source other than the model's."""
        expected = self.region_fingerprint
        if fingerprint and expected and fingerprint != expected and not self.allow_other_source:
            raise InputError(
                f"These regions come from {fingerprint}, but the model was trained on {expected}. "
                "Use that source, or set allow_other_source=True on the processor."
            )

    def random_image(self, config: PreTrainedConfig, variant: int) -> Any:
        num_regions = min(variant + 2, self.image_processor.max_regions)
        return {"features": torch.rand(num_regions, config.region_feature_size), "labels": ["a"]}

    def tags(self, image: Any) -> str:
        labels = image.get("labels", ()) if self.use_tags else ()
        return labels if isinstance(labels, str) else " ".join(labels)

    def embed_names(self, names: Sequence[str]) -> torch.Tensor:
        """The region source's embeddings `(names, embedding)`."""
        if self.region_source is None:
            raise InputError("The answers' names are read by the region source, and this processor has none.")
        return self.region_source.embed_names(names)

    def fit(self, text_length: int, tag_length: int, max_length: int) -> tuple[int, int]:
        if self.max_tag_length is not None:
            text_room = max(max_length - self.max_tag_length - 2, 0)
            return min(text_length, text_room), min(tag_length, self.max_tag_length - 1)
        if self.tags_give_way:
            text_length = min(text_length, max_length - 2)
            return text_length, max(min(tag_length, max_length - text_length - 3), 0)
        return super().fit(text_length, tag_length, max_length)

    @classmethod
    def settings_for(cls, config: PreTrainedConfig) -> dict[str, Any]:
        return {"use_tags": config.use_tags}

    @classmethod
    def config_settings(cls, settings: dict[str, Any], dual_encoder: str | PathLike[str] | None) -> dict[str, Any]:
        source = as_region_source(settings.get("region_source"))
        if dual_encoder is not None:
            source = (source or RegionSource.from_pretrained()).with_whole_image(dual_encoder)
        elif source is not None and source.kind == "whole_image":
            raise InputError("Name the dual_encoder for the model, which passes it on to its region source.")
        settings["region_source"] = source
        if source is None:
            return {}
        return {"region_feature_size": source.feature_size + 6, "detector_embedding_size": source.embedding_size}

    def to_dict(self) -> dict[str, Any]:
        plain = copy.copy(self)
        del plain._region_source  # it is saved in a folder of its own
        return FusionProcessor.to_dict(plain) | {"region_source": self.region_source and _SOURCE_FOLDER}

    def save_pretrained(self, save_directory: str | PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        if self.region_source is not None:
            self.region_source.save_pretrained(Path(save_directory, _SOURCE_FOLDER))
        return super().save_pretrained(save_directory, push_to_hub, **kwargs)

    @classmethod
    def get_processor_dict(cls, pretrained_model_name_or_path: str | PathLike[str], **kwargs: Any) -> Any:
        hub_options, _ = split_hub_options(kwargs)
        saved, others = super().get_processor_dict(pretrained_model_name_or_path, **kwargs)
        if saved.get("region_source") and "region_source" not in kwargs:
            hub_options["subfolder"] = str(PurePosixPath(hub_options.get("subfolder") or "", _SOURCE_FOLDER))
            saved["region_source"] = RegionSource.from_pretrained(pretrained_model_name_or_path, **hub_options)
        return saved, others


def as_region_source(source: Any) -> RegionSource | None:
    if isinstance(source, Mapping):
        options = dict(source)
        if "name" not in options:
            raise InputError(f"A region source needs a name beside its settings; got {source}.")
        return RegionSource.from_pretrained(options.pop("name"), **options)
    return RegionSource.from_pretrained(source) if isinstance(source, str | PathLike) else source
