"""The released Oscar and VinVL fusion models."""

from typing import Any

import torch

from vlp_hf.checkpoints.bert import MLM_RENAMES, TRUNK_RENAMES, modern_norm_names
from vlp_hf.checkpoints.checkpoint import Checkpoint, Weights, rename
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.errors import InputError

_SHARED_SETTINGS = (
    "attention_probs_dropout_prob",
    "drop_worst_after",
    "drop_worst_ratio",
    "hidden_act",
    "hidden_dropout_prob",
    "hidden_size",
    "initializer_range",
    "intermediate_size",
    "label_smoothing",
    "layer_norm_eps",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
    "type_vocab_size",
    "vocab_size",
)
_HEADS = {"vqa_text": "answer_head", "gqa": "answer_head", "nlvr": "reasoning_head", "ir": "rank_head"}
_SPECIAL_TOKENS = {"pad_token_id": "[PAD]", "bos_token_id": "[CLS]", "eos_token_id": "[SEP]", "mask_token_id": "[MASK]"}

# The published commands' arguments, for folders without a training_args.bin.
_PUBLISHED_ARGUMENTS: dict[str | None, dict[str, Any]] = {
    None: {"max_seq_length": 35, "max_img_seq_length": 50},
    "vqa_text": {"max_seq_length": 128, "max_img_seq_length": 50},
    "gqa": {"max_seq_length": 165, "max_img_seq_length": 45},
    "nlvr": {"max_seq_length": 55, "max_img_seq_length": 40, "add_od_labels": False},
    "ir": {"max_seq_length": 70, "max_img_seq_length": 70},
    "image_captioning": {"max_seq_length": 70, "max_img_seq_length": 50, "max_seq_a_length": 40, "max_gen_length": 20},
}


def recognises(config: dict[str, Any]) -> bool:
    return "img_feature_dim" in config


def read_repository(repository: Repository, config: dict[str, Any]) -> Checkpoint:
    task = config.get("finetuning_task")
    if task not in _PUBLISHED_ARGUMENTS or str(config.get("img_feature_type")).startswith("dis_code"):
        raise InputError(f"{repository.name} is an Oscar model of a kind that is not supported (task {task}).")
    weights = convert(repository.weights(), task, repository.name)
    arguments = dict(_PUBLISHED_ARGUMENTS[task])
    if path := repository.file("training_args.bin"):
        arguments |= vars(read_torch_file(path))

    settings = model_settings(config, weights) | {"use_tags": bool(arguments.get("add_od_labels", True))}
    processor = {
        "max_length": min(arguments["max_seq_length"], settings["max_position_embeddings"]),
        "max_regions": arguments["max_img_seq_length"],
        "tags_give_way": task in ("ir", "image_captioning"),
    }
    if task == "image_captioning":
        caption_length = arguments["max_gen_length" if arguments.get("scst") else "max_seq_a_length"]
        settings["max_caption_length"] = arguments["max_seq_a_length"]
        settings["max_generation_length"] = arguments["max_gen_length"]
        processor["max_tag_length"] = arguments["max_seq_length"] - caption_length
        processor["max_length"] = arguments["max_seq_a_length"] + processor["max_tag_length"]
    if vocabulary := repository.file("vocab.txt"):
        tokens = vocabulary.read_text(encoding="utf-8").split("\n")
        settings |= {name: tokens.index(token) for name, token in _SPECIAL_TOKENS.items()}
    return Checkpoint(repository.name, "vinvl", settings, lambda: weights, processor, bool(vocabulary))


def convert(stored: Weights, task: str | None, source: str) -> Weights:
    stored = {key.removeprefix("bert."): tensor for key, tensor in modern_norm_names(stored).items()}
    renames = {
        **TRUNK_RENAMES,
        **MLM_RENAMES,
        "img_embedding": "model.visual_embedder.projection",
        "LayerNorm": "model.visual_embedder.norm",
        r"cls\.seq_relationship": "match_head.output" if task is None else None,
    }
    if head := _HEADS.get(task or ""):
        last = "3" if "classifier.3.bias" in stored else "2"
        parts = {r"\.0": "dense", rf"\.{last}": "output"} | {r"\.2": "output" if last == "2" else "norm", "": "output"}
        renames |= {f"classifier{part}": f"{head}.{ours}" for part, ours in parts.items()}
    weights = rename(stored, renames, source)
    for key in ("match_head.output.weight", "match_head.output.bias"):
        if key in weights:  # there, 0 is a match and 1 has the wrong tags
            weights[key] = weights[key][[0, 2, 1] if len(weights[key]) == 3 else [1, 0]]
    if task == "image_captioning":
        weights["num_loss_calls"] = torch.zeros((), dtype=torch.long)
    return weights


def model_settings(config: dict[str, Any], weights: Weights) -> dict[str, Any]:
    """Where the config and the tensors could disagree, the tensors decide."""
    task = config.get("finetuning_task")
    epsilon = config.get("layer_norm_eps", 1e-12)
    settings: dict[str, Any] = {"label_smoothing": 0.0, "drop_worst_ratio": 0.0} if task == "image_captioning" else {}
    settings |= {key: config[key] for key in _SHARED_SETTINGS if key in config} | {
        "region_feature_size": config["img_feature_dim"],
        "region_layer_norm": "model.visual_embedder.norm.weight" in weights,
        "region_layer_norm_eps": config.get("img_layer_norm_eps", 1e-12),
        "text_layer_norm_eps": epsilon,
        "classifier_norm_eps": epsilon,
        "classifier_dropout": config.get("hidden_dropout_prob", 0.1),
    }
    if "mlm_head.output.weight" in weights:
        words = weights["model.text_embeddings.words.weight"]
        settings["tie_word_embeddings"] = torch.equal(weights["mlm_head.output.weight"], words)
    if "match_head.output.bias" in weights:
        settings["num_match_classes"] = len(weights["match_head.output.bias"])
    if head := _HEADS.get(task or ""):
        num_classes = len(weights[f"{head}.output.bias"])
        hidden_scale = len(weights.get(f"{head}.dense.bias", ())) // config["hidden_size"]
        settings["classifier_norm"] = "after_act" if f"{head}.norm.bias" in weights else "none"
        settings |= {
            "answer_head": {
                "num_labels": num_classes,
                "answer_hidden_scale": hidden_scale,
                "answer_loss": "sigmoid" if config.get("loss_type") == "bce" else "softmax",
            },
            "reasoning_head": {"reasoning_hidden_scale": hidden_scale},
            "rank_head": {"num_rank_classes": num_classes},
        }[head]
    return settings
