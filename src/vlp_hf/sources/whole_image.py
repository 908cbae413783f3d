"""Any source's regions, as a dual encoder sees them too."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig, read_towers
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.errors import InputError
from vlp_hf.modeling.towers import ImageTower
from vlp_hf.processing.pixel_bert import PixelBertImageProcessor
from vlp_hf.processing.pixels import tower_settings
from vlp_hf.processing.regions import Name, RegionSource

_BASE_FOLDER = "regions"
_TOWER_FILE = "image_tower.safetensors"
_LABEL = "image"


class WholeImageSource(RegionSource):
    """Puts a region for the whole image before those of `base`, and starts the features of each with the dual
    encoder's embedding of its box.
    """

    kind = "whole_image"

    def __init__(self, base: RegionSource, config: DualEncoderConfig, weights: dict[str, Tensor]) -> None:
        self.base, self.tower = base, ImageTower(config)
        self.tower.network.load_state_dict(weights)
        super().__init__(self.tower.to(base.model.device), PixelBertImageProcessor(**tower_settings(config)))
        self.networks.extend(base.networks)

    @classmethod
    def around(cls, base: RegionSource, dual_encoder: Name, **hub: Any) -> Self:
        towers = read_towers(dual_encoder, **hub)
        return cls(base.base if isinstance(base, cls) else base, towers.config, towers.vision)

    @classmethod
    def _load(cls, name: Name, hub: dict[str, Any], saved: dict[str, Any], options: dict[str, Any]) -> Self:
        if (weights := Repository(name, hub).file(_TOWER_FILE)) is None:
            raise InputError(f"The region source in {name} lacks {_TOWER_FILE}.")
        inner = hub | {"subfolder": str(PurePosixPath(hub.get("subfolder", ""), _BASE_FOLDER))}
        return cls(RegionSource.from_pretrained(name, **inner, **options), saved["dual_encoder"], load_file(weights))

    @property
    def feature_size(self) -> int:
        return self.tower.config["embedding_size"] + self.base.feature_size

    @property
    def embedding_size(self) -> int:
        return self.base.embedding_size

    def embed_names(self, names: Sequence[str]) -> Tensor:
        return self.base.embed_names(names)

    @property
    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, "regions": self.base.settings, **tower_settings(self.tower.config)}

    def _save_networks(self, folder: Name) -> None:
        self.base.save_pretrained(Path(folder, _BASE_FOLDER))
        save_file(self.tower.network.state_dict(), Path(folder, _TOWER_FILE))

    def _own_settings(self) -> dict[str, Any]:
        return {"dual_encoder": self.tower.config}

    def _find(self, picture: Image.Image, boxes: Any) -> dict[str, Any]:
        found = self.base._find(picture, boxes)
        regions, own_features = found["boxes"].float().cpu(), found["features"].float().cpu()
        seen = torch.tensor(self.image_processor.visible_box(picture.height, picture.width))
        fractions = (regions - seen[:2].repeat(2)) / (seen[2:] - seen[:2]).repeat(2)
        device = self.tower.network.device
        pixels = self.image_processor([picture])["pixel_values"]
        (embeddings,) = self.tower.embed_boxes(pixels.to(device), fractions.to(device)).cpu()

        mean = own_features.sum(0, keepdim=True) / max(len(own_features), 1)
        found["features"] = torch.cat([embeddings, torch.cat([mean, own_features])], 1)
        found["boxes"] = torch.cat([torch.tensor([[0.0, 0.0, *picture.size]]), regions])
        if "labels" in found:
            found["labels"] = [_LABEL, *found["labels"]]
            found["scores"] = torch.cat([torch.ones(1), found["scores"].cpu()])
        for name in found.keys() & {"attributes", "attribute_scores"}:
            found[name] = [[], *found[name]]
        return found
