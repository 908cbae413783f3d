"""transformers' dual encoders, such as SigLIP and CLIP: whole, or as two towers that a fusion model starts from."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, TypedDict

import torch
import transformers
from transformers import CONFIG_MAPPING, MODEL_MAPPING, AutoImageProcessor, AutoModel, PreTrainedModel

from vlp_hf.checkpoints.checkpoint import Weights
from vlp_hf.checkpoints.repository import Repository, split_hub_options
from vlp_hf.errors import InputError

Side = Literal["vision", "text"]

# By name, so that `import vlp_hf` does not import them.
_TOWER_CLASSES = {
    "siglip": {"vision": "SiglipVisionModel", "text": "SiglipTextModel"},
    "clip": {"vision": "CLIPVisionModelWithProjection", "text": "CLIPTextModelWithProjection"},
}
_ABOUT_THE_FILE = ("_name_or_path", "architectures", "dtype", "transformers_version")


class DualEncoderConfig(TypedDict):
    """All that is needed to build the towers and to read their embeddings."""

    model_type: str
    vision: dict[str, Any]
    text: dict[str, Any]
    embedding_size: int
    logit_scale: float
    logit_bias: float | None  # only SigLIP's loss gives a logit a meaning of its own
    text_length: int
    image_size: int
    image_mean: list[float]
    image_std: list[float]
    resample: int  # Pillow's number for the filter
    crop: bool  # whether the square is cut from the middle of a picture, or the picture is squeezed into it


@dataclass(frozen=True)
class Towers:
    config: DualEncoderConfig
    vision: Weights
    text: Weights


def is_dual_encoder(model_type: str) -> bool:
    """Whether transformers' model of this type embeds both texts and images."""
    if model_type not in CONFIG_MAPPING or CONFIG_MAPPING[model_type] not in MODEL_MAPPING:
        return False
    model_class = MODEL_MAPPING[CONFIG_MAPPING[model_type]]
    return hasattr(model_class, "get_text_features") and hasattr(model_class, "get_image_features")


def load_dual_encoder(name_or_path: str | PathLike[str], **options: Any) -> PreTrainedModel:
    """The whole model. `options` are those of `from_pretrained`."""
    model_type = Repository(name_or_path, split_hub_options(options)[0]).config().get("model_type", "")
    if not is_dual_encoder(model_type):
        raise InputError(f"{name_or_path} does not embed both texts and images. Name a model such as SigLIP or CLIP.")
    model, report = AutoModel.from_pretrained(name_or_path, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name_or_path} lacks {len(missing)} weights of a dual encoder, such as {missing[0]}.")
    return model


def logit_scale_and_bias(model: PreTrainedModel) -> tuple[float, float | None]:
    """What turns the cosine of a text and an image into the model's logit."""
    scale, bias = getattr(model, "logit_scale", None), getattr(model, "logit_bias", None)
    return 1 / 0.07 if scale is None else scale.exp().item(), None if bias is None else bias.item()


def read_towers(name_or_path: str | PathLike[str], **hub_options: Any) -> Towers:
    model = load_dual_encoder(name_or_path, dtype=torch.float32, **hub_options)
    if model.config.model_type not in _TOWER_CLASSES:
        raise InputError(f"A model can start from SigLIP or CLIP, but {name_or_path} is a {model.config.model_type}.")
    pixels = AutoImageProcessor.from_pretrained(name_or_path, **hub_options)
    projection = {"projection_dim": model.config.projection_dim} if model.config.model_type == "clip" else {}
    # SigLIP reads neither, and transformers warns at every load that its defaults lie outside the vocabulary.
    bounds = {} if projection else {"bos_token_id": None, "eos_token_id": None}
    scale, bias = logit_scale_and_bias(model)
    config = DualEncoderConfig(
        model_type=model.config.model_type,
        vision=plain_settings(model.config.vision_config) | projection,
        text=plain_settings(model.config.text_config) | projection | bounds,
        embedding_size=projection.get("projection_dim", model.config.vision_config.hidden_size),
        logit_scale=scale,
        logit_bias=bias,
        text_length=model.config.text_config.max_position_embeddings,
        image_size=model.config.vision_config.image_size,
        image_mean=list(pixels.image_mean),
        image_std=list(pixels.image_std),
        resample=int(pixels.resample),
        crop=bool(getattr(pixels, "do_center_crop", False)),
    )
    return Towers(config, _tower_weights(model, config, "vision"), _tower_weights(model, config, "text"))


def build_tower(config: DualEncoderConfig, side: Side) -> PreTrainedModel:
    """One tower, with random weights."""
    tower_class = getattr(transformers, _TOWER_CLASSES[config["model_type"]][side])
    return tower_class._from_config(tower_class.config_class.from_dict(dict(config[side])))


def plain_settings(config: transformers.PreTrainedConfig) -> dict[str, Any]:
    """A network's config as it goes into ours, with no path in it."""
    return {key: value for key, value in config.to_diff_dict().items() if key not in _ABOUT_THE_FILE}


def _tower_weights(model: PreTrainedModel, config: DualEncoderConfig, side: Side) -> Weights:
    with torch.device("meta"):
        keys = build_tower(config, side).state_dict()
    weights = model.state_dict()
    return {key: weights[key] if key in weights else weights[f"{side}_model.{key}"] for key in keys}
