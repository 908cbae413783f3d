"""ViLT checkpoints: the authors' files, and transformers' repos."""

from pathlib import Path
from typing import Any

from vlp_hf.checkpoints import vit
from vlp_hf.checkpoints.bert import EMBEDDING_PARTS
from vlp_hf.checkpoints.checkpoint import Checkpoint, Renames, Weights, rename
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.errors import InputError

_CLASSIFIER_PARTS = {"0": "dense", "1": "norm", "3": "output"}
_SHARED_SETTINGS = (
    "attention_probs_dropout_prob",
    "hidden_act",
    "hidden_dropout_prob",
    "hidden_size",
    "id2label",
    "image_size",
    "initializer_range",
    "intermediate_size",
    "max_position_embeddings",
    "modality_type_vocab_size",
    "num_attention_heads",
    "num_hidden_layers",
    "patch_size",
    "type_vocab_size",
    "vocab_size",
)


def _renames(embeddings: str, classifiers: dict[str, str]) -> Renames:
    """What the two formats name alike."""
    return {
        **{rf"{embeddings}text_embeddings\.{part}": ours for part, ours in EMBEDDING_PARTS.items()},
        rf"{embeddings}token_type_embeddings": "model.modalities",
        r"pooler\.dense": "model.pooler",
        r"mlm_score\.bias": "mlm_head.output.bias",
        **{
            rf"{theirs}\.{part}": f"{ours}.{our_part}"
            for theirs, ours in {"mlm_score": "mlm_head", "mpp_score": "patch_head"}.items()
            for part, our_part in {
                "transform.dense": "dense",
                "transform.LayerNorm": "norm",
                "decoder": "output",
            }.items()
        },
        **{
            rf"{theirs}\.{part}": f"{ours}.{our_part}"
            for theirs, ours in classifiers.items()
            for part, our_part in _CLASSIFIER_PARTS.items()
        },
        r"itm_score\.fc": "match_head.output",
        r"rank_output": "rank_head.output",
    }


def convert_original(weights: Weights, source: str) -> Weights:
    weights = {key.removeprefix("transformer."): tensor for key, tensor in weights.items()}
    classifiers = {"vqa_classifier": "answer_head", "nlvr2_classifier": "reasoning_head"}
    renames = {**_renames("", classifiers), "mask_token": "model.visual_embedder.mask_token", **vit.TIMM_RENAMES}
    return _finish(rename(weights, renames, source), source)


def convert_transformers(weights: Weights, config: dict[str, Any], source: str) -> Weights:
    weights = {key.removeprefix("vilt."): tensor for key, tensor in weights.items()}
    classifier = "reasoning_head" if config.get("num_images", -1) > 0 else "answer_head"
    renames = {**_renames(r"embeddings\.", {"classifier": classifier}), **vit.TRANSFORMERS_RENAMES}
    weights = rename(weights, renames, source)
    if "mlm_head.dense.weight" in weights and config.get("tie_word_embeddings"):  # a tied matrix is saved once
        weights.setdefault("mlm_head.output.weight", weights["model.text_embeddings.words.weight"].clone())
    return _finish(weights, source)


def _finish(weights: Weights, source: str) -> Weights:
    if not {"pos_embed", "model.visual_embedder.projection.weight"} <= weights.keys():
        raise InputError(f"{source} lacks ViLT's patch projection or positions.")
    if "rank_head.output.bias" in weights:  # the matching head beside it is stale
        weights = {key: tensor for key, tensor in weights.items() if not key.startswith("match_head.")}
    if (mask_token := weights.get("model.visual_embedder.mask_token")) is not None:
        weights["model.visual_embedder.mask_token"] = mask_token.flatten()
    return vit.finish_vit(weights)


def read_original(path: Path) -> Checkpoint:
    """Read one of the authors' `.ckpt` files."""
    contents = read_torch_file(path)
    state = contents.get("state_dict", contents) if isinstance(contents, dict) else {}
    if "text_embeddings.word_embeddings.weight" not in state:
        raise InputError(f"{path} is not a ViLT checkpoint. For any other model, name its folder.")
    weights = convert_original(state, str(path))
    recorded = contents.get("hyper_parameters", {}).get("config", {})
    settings = vit.vit_shape(weights)
    settings |= {
        "num_attention_heads": recorded.get("num_heads", max(settings["hidden_size"] // 64, 1)),
        "vocab_size": len(weights["model.text_embeddings.words.weight"]),
        "max_position_embeddings": len(weights["model.text_embeddings.positions.weight"]),
        "modality_type_vocab_size": len(weights["model.modalities.weight"]),
        "patch_weight": float("patch_head.output.bias" in weights),
    }
    if "answer_head.output.bias" in weights:
        settings["num_labels"] = len(weights["answer_head.output.bias"])
    processor = {"size": recorded.get("image_size", settings["image_size"]), "size_divisor": 32}
    return Checkpoint(str(path), "vlp_vilt", settings, lambda: weights, processor, has_tokenizer=False)


def recognises(config: dict[str, Any]) -> bool:
    return config.get("model_type") == "vilt"


def read_repository(repository: Repository, config: dict[str, Any]) -> Checkpoint:
    """Read a repo of transformers' ViLT. Its one epsilon serves the text; the blocks were trained with 1e-6."""
    settings = {"hidden_dropout_prob": 0.0} | {key: config[key] for key in _SHARED_SETTINGS if key in config}
    settings["activation_dropout_prob"] = settings["hidden_dropout_prob"]
    settings["text_layer_norm_eps"] = config.get("layer_norm_eps", 1e-12)
    if config.get("num_images", -1) > 0:
        settings["num_images"] = settings["reasoning_hidden_scale"] = config["num_images"]
    preprocessing = repository.json("processor_config.json").get("image_processor")
    preprocessing = preprocessing or repository.json("preprocessor_config.json")
    processor = {
        key: preprocessing[key] for key in ("size", "size_divisor", "image_mean", "image_std") if key in preprocessing
    }
    return Checkpoint(
        repository.name,
        "vlp_vilt",
        settings,
        lambda: convert_transformers(repository.weights(), config, repository.name),
        processor,
        has_tokenizer=bool(repository.file("vocab.txt") or repository.file("tokenizer.json")),
    )
