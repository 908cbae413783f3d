"""The two frozen towers of a dual encoder, whose embeddings of a text and of an image can be compared."""

import json
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig, Side, build_tower
from vlp_hf.errors import InputError
from vlp_hf.modeling.feature_cache import CachingModule, precision_on
from vlp_hf.modeling.speedups.linear import use_faster_linear

_BATCH_SIZE = 32  # training batches are far larger than a tower has memory for


class Tower(CachingModule):
    """A network that never learns, and so needs to run only once for each input."""

    def __init__(self, config: DualEncoderConfig, side: Side) -> None:
        super().__init__()
        self.config = config
        self.network: PreTrainedModel = use_faster_linear(build_tower(config, side))
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False).requires_grad_(False)

    @torch.no_grad()
    def _once_each(self, embed: Callable[[Tensor], Tensor], inputs: Tensor, identities: Tensor) -> Tensor:
        """`embed(inputs)`, where rows with equal `identities` have equal results."""
        if torch.compiler.is_compiling():
            return embed(inputs)

        def compute(places: Sequence[int]) -> Tensor:
            return torch.cat([embed(batch) for batch in inputs[list(places)].split(_BATCH_SIZE)])

        if (cache := self.active_cache) is None:
            return compute(range(len(inputs)))
        recipe = f"{type(self).__name__} {json.dumps(self.config, sort_keys=True)} {precision_on(inputs.device)}"
        return torch.stack(cache.outputs(self.network, recipe, identities, compute))


class TextTower(Tower):
    def __init__(self, config: DualEncoderConfig) -> None:
        super().__init__(config, "text")

    def forward(self, tower_ids: Tensor) -> Tensor:
        """Unit vectors `(texts, embedding)` for the processor's `tower_ids` `(texts, length)`."""
        return self._once_each(self._embed, tower_ids, tower_ids)

    def _embed(self, tower_ids: Tensor) -> Tensor:
        output = self.network(input_ids=tower_ids)
        return _unit(output.text_embeds if self.config["model_type"] == "clip" else output.pooler_output)


class ImageTower(Tower):
    """Embeds a whole image, and any boxes in it, in one pass.

    Args:
        pixel_mean, pixel_std: how the pixels that it is given were normalised, if that was for another network.
    """

    def __init__(
        self,
        config: DualEncoderConfig,
        pixel_mean: Sequence[float] | None = None,
        pixel_std: Sequence[float] | None = None,
    ) -> None:
        super().__init__(config, "vision")
        self.pixel_mean, self.pixel_std = pixel_mean or config["image_mean"], pixel_std or config["image_std"]
        self.image_size = config["image_size"]

    def forward(self, pixel_values: Tensor) -> Tensor:
        """Unit vectors `(images, 10, embedding)` for the boxes of `windows`."""
        levels, boxes = self._levels(pixel_values), windows(pixel_values.device)[1:]
        return self._once_each(lambda batch: self._embed(batch, boxes), levels, (levels * 255).round().short())

    @torch.no_grad()
    def embed_boxes(self, pixel_values: Tensor, boxes: Tensor) -> Tensor:
        """Unit vectors `(images, 1 + boxes, embedding)`: the whole image's, then those of `boxes`, in fractions."""
        return self._embed(self._levels(pixel_values), boxes)

    def _levels(self, pixel_values: Tensor) -> Tensor:
        """The pixels from 0 to 1."""
        if pixel_values.shape[1:] != (3, self.image_size, self.image_size):
            raise InputError(
                f"The dual encoder takes squares of {self.image_size} pixels, not {tuple(pixel_values.shape[1:])}. "
                "Use the model's processor, and leave its size as it is."
            )
        pixels = pixel_values.float()
        return pixels * _channels(self.pixel_std, pixels) + _channels(self.pixel_mean, pixels)

    def _embed(self, levels: Tensor, boxes: Tensor) -> Tensor:
        pixels = (levels - _channels(self.config["image_mean"], levels)) / _channels(self.config["image_std"], levels)
        output = self.network(pixel_values=pixels.to(self.network.dtype))
        overlaps = _overlaps(boxes, self.image_size // self.network.config.patch_size)
        if self.config["model_type"] == "clip":
            whole, parts = output.image_embeds, self._average(output.last_hidden_state[:, 1:], overlaps)
        else:
            whole, parts = output.pooler_output, self._attend(output.last_hidden_state, overlaps)
        return _unit(torch.cat([whole[:, None], parts], 1))

    def _attend(self, patches: Tensor, overlaps: Tensor) -> Tensor:
        """SigLIP's own pooling head, with its attention held to each box."""
        head = self.network.head
        probes = head.probe.expand(patches.shape[0], overlaps.shape[0], -1)
        pooled, _ = head.attention(probes, patches, patches, attn_mask=overlaps.log().to(patches.dtype))
        return pooled + head.mlp(head.layernorm(pooled))

    def _average(self, patches: Tensor, overlaps: Tensor) -> Tensor:
        """CLIP pools by its class token alone, so a box is the mean of its patches, projected as that token is."""
        shares = (overlaps / overlaps.sum(1, keepdim=True)).to(patches.dtype)
        return self.network.visual_projection(shares @ self.network.vision_model.post_layernorm(patches))


def windows(device: torch.device) -> Tensor:
    """Ten boxes as x1, y1, x2, y2: the whole image, then three rows of three overlapping ones of half its side."""
    starts = torch.tensor([[x / 4, y / 4] for y in range(3) for x in range(3)], device=device)
    whole = torch.tensor([[0.0, 0.0, 1.0, 1.0]], device=device)
    return torch.cat([whole, torch.cat([starts, starts + 0.5], 1)])


def _overlaps(boxes: Tensor, side: int) -> Tensor:
    """The share of each patch `(boxes, side * side)` that lies in each box. It is never quite 0, so no box is empty."""
    edges = torch.arange(side, device=boxes.device)
    starts, ends = boxes[:, :2, None] * side, boxes[:, 2:, None] * side
    across, down = (ends.minimum(edges + 1) - starts.maximum(edges)).clamp(min=0).unbind(1)
    return (down[:, :, None] * across[:, None, :]).flatten(1).clamp(min=1e-20)


def _channels(values: Sequence[float], like: Tensor) -> Tensor:
    return like.new_tensor(values).view(3, 1, 1)


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors.float(), dim=-1)
