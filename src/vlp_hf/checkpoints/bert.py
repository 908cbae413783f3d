"""BERT and its kin (RoBERTa, DistilBERT, ELECTRA), as the start of a Pixel-BERT or VinVL."""

import re
from dataclasses import replace
from os import PathLike
from typing import Any

from transformers import AutoConfig

from vlp_hf.checkpoints.checkpoint import Checkpoint, Renames, Weights, block_renames, count_layers, rename
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.errors import InputError

_TEXT = "model.text_embeddings"

EMBEDDING_PARTS = {
    "word_embeddings": f"{_TEXT}.words",
    "position_embeddings": f"{_TEXT}.positions",
    "token_type_embeddings": f"{_TEXT}.segments",
    "LayerNorm": f"{_TEXT}.norm",
    "position_ids": None,
}

TRUNK_RENAMES: Renames = {
    **{rf"embeddings\.{part}": ours for part, ours in EMBEDDING_PARTS.items()},
    r"pooler\.dense": "model.pooler",
    **block_renames(
        r"(?:encoder|transformer)\.layer",
        {
            "attention.(?:self.query|q_lin)": "attention.query",
            "attention.(?:self.key|k_lin)": "attention.key",
            "attention.(?:self.value|v_lin)": "attention.value",
            "attention.(?:output.dense|out_lin)": "attention.output",
            "(?:attention.output.LayerNorm|sa_layer_norm)": "attention_residual.norm",
            "(?:intermediate.dense|ffn.lin1)": "mlp.expand",
            "(?:output.dense|ffn.lin2)": "mlp.contract",
            "(?:output.LayerNorm|output_layer_norm)": "mlp_residual.norm",
        },
    ),
}

MLM_RENAMES: Renames = {
    r"cls\.predictions\.transform\.dense|lm_head\.dense|vocab_transform": "mlm_head.dense",
    r"cls\.predictions\.transform\.LayerNorm|lm_head\.layer_norm|vocab_layer_norm": "mlm_head.norm",
    r"(cls\.predictions|lm_head)\.decoder|vocab_projector": "mlm_head.output",
    r"(cls\.predictions|lm_head)\.bias": "mlm_head.output.bias",
}

# These number positions from just after the padding id.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert")
_SUPPORTED = ("bert", "distilbert", "electra", *_OFFSET_POSITIONS)


def modern_norm_names(weights: Weights) -> Weights:
    return {re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key)): value for key, value in weights.items()}


def read_bert(name_or_path: str | PathLike[str], **hub_options: Any) -> Checkpoint:
    """Read a text encoder, with its vocabulary head if it has one."""
    repository = Repository(name_or_path, hub_options)
    saved = repository.config()
    if saved.get("model_type") not in _SUPPORTED or saved.get("position_embedding_type", "absolute") != "absolute":
        raise InputError(
            f"{repository.name} is not one of {', '.join(_SUPPORTED)} with absolute positions; "
            f"its type is {saved.get('model_type')}."
        )
    config = AutoConfig.from_pretrained(repository.name, **hub_options)
    stored = modern_norm_names(repository.weights())
    prefix = next(key for key in stored if "embeddings.word_embeddings" in key).partition("embeddings.")[0]
    trunk = {key.removeprefix(prefix): tensor for key, tensor in stored.items() if key.startswith(prefix)}
    weights = rename(trunk, TRUNK_RENAMES, repository.name) | rename(stored, {**MLM_RENAMES, "": None}, repository.name)
    weights = {key: tensor.float() for key, tensor in weights.items()}

    words, positions = weights[f"{_TEXT}.words.weight"], weights[f"{_TEXT}.positions.weight"]
    if config.model_type in _OFFSET_POSITIONS:
        positions = weights[f"{_TEXT}.positions.weight"] = positions[config.pad_token_id + 1 :].clone()
    segments = weights.get(f"{_TEXT}.segments.weight", words.new_zeros(1, words.shape[1]))
    weights[f"{_TEXT}.segments.weight"] = segments[[0, min(1, len(segments) - 1)]]  # tags need a second row
    epsilon = getattr(config, "layer_norm_eps", 1e-12)
    settings = {
        "vocab_size": len(words),
        "max_position_embeddings": len(positions),
        "pad_token_id": config.pad_token_id,
        "hidden_size": words.shape[1],
        "num_hidden_layers": count_layers(weights),
        "num_attention_heads": config.num_attention_heads,
        "intermediate_size": len(weights["model.encoder.layers.0.mlp.expand.bias"]),
        "hidden_act": getattr(config, "hidden_act", None) or config.activation,
        "layer_norm_eps": epsilon,
        "text_layer_norm_eps": epsilon,
    }
    return Checkpoint(repository.name, config.model_type, settings, lambda: weights, whole=False)


def with_text_embeddings(checkpoint: Checkpoint, bert: Checkpoint, num_positions: int) -> Checkpoint:
    """`checkpoint`, with the word, position and segment embeddings of `bert`."""
    width, wanted = bert.settings["hidden_size"], checkpoint.settings["hidden_size"]
    if width != wanted:
        raise InputError(
            f"The word embeddings of {bert.name} are {width} wide, but {checkpoint.name} is {wanted} wide. "
            "Name a text encoder of that width."
        )
    weights = checkpoint.weights | {key: tensor for key, tensor in bert.weights.items() if key.startswith(_TEXT)}
    weights[f"{_TEXT}.positions.weight"] = weights[f"{_TEXT}.positions.weight"][:num_positions].clone()
    settings = {name: bert.settings[name] for name in ("vocab_size", "pad_token_id", "text_layer_norm_eps")}
    return replace(checkpoint, settings=checkpoint.settings | settings, read_weights=lambda: weights)
