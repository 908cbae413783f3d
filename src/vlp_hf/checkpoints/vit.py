"""Vision Transformers of timm and transformers, as the start of a ViLT."""

import math
from os import PathLike
from typing import Any

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn
from transformers import AutoConfig

from vlp_hf.checkpoints.checkpoint import Checkpoint, Weights, block_renames, count_layers, rename
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.checkpoints.timm_models import is_timm_model, load_timm_model
from vlp_hf.errors import InputError

_EMBEDDER = "model.visual_embedder"

TIMM_RENAMES = {
    r"(cls|reg|dist)_token$|pos_embed$": r"\g<0>",
    r"patch_embed\.proj": f"{_EMBEDDER}.projection",
    r"norm_pre": f"{_EMBEDDER}.norm",
    r"(fc_)?norm(?=\.)": "model.encoder.norm",
    r"head|attn_pool": None,
    **block_renames(
        "blocks",
        {
            "norm1": "attention_residual.norm",
            "norm2": "mlp_residual.norm",
            "ls1.gamma": "attention_residual.scale",
            "ls2.gamma": "mlp_residual.scale",
            "attn.qkv": "attention.qkv",
            "attn.proj": "attention.output",
            "mlp.fc1": "mlp.expand",
            "mlp.fc2": "mlp.contract",
        },
    ),
}

TRANSFORMERS_RENAMES = {
    r"embeddings\.cls_token|embeddings\.class_embedding": "cls_token",
    r"embeddings\.distillation_token": "dist_token",
    r"embeddings\.register_tokens": "reg_token",
    r"embeddings\.position_embedding(s$|\.weight)": "pos_embed",
    r"embeddings\.patch_embedding(s\.projection)?": f"{_EMBEDDER}.projection",
    r"pre_layrnorm": f"{_EMBEDDER}.norm",
    r"(post_)?layernorm": "model.encoder.norm",
    r"embeddings\.(mask_token|position_ids)|pooler|head": None,
    **block_renames(
        r"encoder\.layers?",
        {
            "(?:layernorm_before|norm1|layer_norm1)": "attention_residual.norm",
            "(?:layernorm_after|norm2|layer_norm2)": "mlp_residual.norm",
            "layer_scale1.lambda1": "attention_residual.scale",
            "layer_scale2.lambda1": "mlp_residual.scale",
            "(?:attention.attention.query|self_attn.q_proj)": "attention.query",
            "(?:attention.attention.key|self_attn.k_proj)": "attention.key",
            "(?:attention.attention.value|self_attn.v_proj)": "attention.value",
            "(?:attention.output.dense|self_attn.out_proj)": "attention.output",
            "(?:intermediate.dense|mlp.fc1|mlp.weights_in)": "mlp.expand",
            "(?:output.dense|mlp.fc2|mlp.weights_out)": "mlp.contract",
        },
    ),
}

_TIMM_ACTIVATIONS = {"GELU": "gelu", "QuickGELU": "quick_gelu", "GELUTanh": "gelu_pytorch_tanh"}


def read_vit(name_or_path: str | PathLike[str], image_size: int | None = None, **hub_options: Any) -> Checkpoint:
    """Read a ViT, with its positions resized for `image_size` if that is given."""
    name = str(name_or_path)
    repository = Repository(name, hub_options)
    if is_timm_model(repository):
        weights, settings = _from_timm(load_timm_model(name, **hub_options), name)
    else:
        weights, settings = _from_transformers(repository)
    weights = finish_vit(weights)
    settings = vit_shape(weights) | settings
    if image_size is not None:
        side = image_size // settings["patch_size"]
        positions = weights[f"{_EMBEDDER}.positions"].permute(2, 0, 1)[None]
        positions = nn.functional.interpolate(positions, (side, side), mode="bilinear")
        weights[f"{_EMBEDDER}.positions"] = positions[0].permute(1, 2, 0).contiguous()
    weights = {key: tensor.float() for key, tensor in weights.items()}
    return Checkpoint(name, "vlp_vilt", settings, lambda: weights, whole=False)


def _from_timm(vit: Any, name: str) -> tuple[Weights, dict[str, Any]]:
    plain = isinstance(vit, VisionTransformer) and type(vit.blocks[0]) is Block and vit.pos_embed is not None
    if not plain or not isinstance(vit.blocks[0].norm1, nn.LayerNorm):
        raise InputError(f"{name} is not a plain ViT, with pre-norm blocks, LayerNorm and a table of positions.")
    block = vit.blocks[0]
    gated = block.mlp.fc1.out_features == 2 * block.mlp.fc2.in_features
    activation = type(block.mlp.act).__name__
    if activation not in (("SiLU",) if gated else _TIMM_ACTIVATIONS):
        raise InputError(f"{name} uses the activation {activation}, which is not supported.")
    return rename(vit.state_dict(), TIMM_RENAMES, name), {
        "num_attention_heads": block.attn.num_heads,
        "layer_norm_eps": block.norm1.eps,
        "hidden_act": "swiglu" if gated else _TIMM_ACTIVATIONS[activation],
        "image_mean": vit.pretrained_cfg["mean"],
        "image_std": vit.pretrained_cfg["std"],
    }


def _from_transformers(repository: Repository) -> tuple[Weights, dict[str, Any]]:
    weights = repository.weights()
    anchor = next((key for key in weights if "embeddings.patch_embedding" in key), None)
    if anchor is None:
        raise InputError(f"{repository.name} is not a Vision Transformer: it has no patch embedding.")
    prefix = anchor[: anchor.index("embeddings.")]
    trunk = {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
    trunk = rename(trunk, TRANSFORMERS_RENAMES, repository.name)
    if "pos_embed" not in trunk:
        raise InputError(f"{repository.name} has no table of positions.")
    config = AutoConfig.from_pretrained(repository.name, **repository.hub_options)
    config = getattr(config, "vision_config", config)
    preprocessing = repository.json("preprocessor_config.json")
    return trunk, {
        "num_attention_heads": config.num_attention_heads,
        "layer_norm_eps": config.layer_norm_eps,
        "hidden_act": "swiglu" if getattr(config, "use_swiglu_ffn", False) else config.hidden_act,
        **{key: preprocessing[key] for key in ("image_mean", "image_std") if key in preprocessing},
    }


def finish_vit(weights: Weights) -> Weights:
    """Reshape what renaming alone does not bring into our layout."""
    weights = dict(weights)
    for key in [key for key in weights if ".qkv." in key]:
        for part, tensor in zip(("query", "key", "value"), weights.pop(key).chunk(3), strict=True):
            weights[key.replace("qkv", part)] = tensor.clone()
    projection = weights[f"{_EMBEDDER}.projection.weight"] = weights[f"{_EMBEDDER}.projection.weight"].flatten(1)
    for key in [key for key in weights if key.startswith(("model.encoder.layers.", f"{_EMBEDDER}.projection."))]:
        if key.endswith(".weight"):
            weights.setdefault(key.removesuffix("weight") + "bias", weights[key].new_zeros(len(weights[key])))

    width = len(projection)
    tokens = [
        weights.pop(name).reshape(-1, width) for name in ("cls_token", "dist_token", "reg_token") if name in weights
    ]
    global_tokens = torch.cat([projection.new_zeros(0, width), *tokens])
    table = weights.pop("pos_embed").reshape(-1, width)
    side = math.isqrt(len(table))
    leading = table[: len(table) - side**2]  # the global tokens that have a position come first
    weights[f"{_EMBEDDER}.global_tokens"] = global_tokens
    weights[f"{_EMBEDDER}.global_positions"] = nn.functional.pad(leading, (0, 0, 0, len(global_tokens) - len(leading)))
    weights[f"{_EMBEDDER}.positions"] = table[len(leading) :].reshape(side, side, width).clone()
    return weights


def vit_shape(weights: Weights) -> dict[str, Any]:
    """The settings that the weights' shapes give."""
    width, patch_values = weights[f"{_EMBEDDER}.projection.weight"].shape
    patch_size = math.isqrt(patch_values // 3)
    return {
        "hidden_size": width,
        "num_hidden_layers": count_layers(weights),
        "intermediate_size": weights["model.encoder.layers.0.mlp.contract.weight"].shape[1],
        "layer_scale": "model.encoder.layers.0.mlp_residual.scale" in weights,
        "patch_size": patch_size,
        "image_size": patch_size * len(weights[f"{_EMBEDDER}.positions"]),
        "num_global_tokens": len(weights[f"{_EMBEDDER}.global_tokens"]),
        "patch_layer_norm": f"{_EMBEDDER}.norm.weight" in weights,
    }
