"""Tiny random models of every approach, and rows to feed them."""

import json
from pathlib import Path

import numpy as np
import strips  # noqa: F401
import torch
from PIL import Image

import vlp_hf
from vlp_hf import tasks
from vlp_hf.processing.tokenizers import word_tokenizer

DETECTOR = Path(__file__).parent / "golden" / "vinvl" / "detector_c4"
TEXTS = ["a red circle", "two small blue squares on the left", "what color is the cross ?", "a star"]
SIZES = [(64, 96), (128, 64), (64, 64), (64, 96)]
ANSWERS = ["red", "blue", "two"]
TAGS = list(json.loads((DETECTOR / "labelmap.json").read_text())["label_to_idx"])
TASKS = [name for name in tasks.TASKS if name != "detection"]
COLLATORS = {name: tasks.TASKS[name].collator for name in TASKS}
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "activation_dropout_prob": 0.0,
    "classifier_dropout": 0.0,
    "num_negatives": 3,
    "max_generation_length": 6,
}
BACKBONE = {
    "backbone": "resnet10t",
    "backbone_kwargs": {"channels": [8, 8, 16, 16], "stem_width": 8, "zero_init_last": False},
}
APPROACHES = ["vilt", "pixel_bert", "vinvl", "strips"]


def create(approach, task=None, processor_settings=None, **settings):
    """A seeded model in eval mode, and its processor."""
    torch.manual_seed(0)
    own, own_processor = {
        "vilt": lambda: ({"image_size": 64, "patch_size": 16}, {}),
        "pixel_bert": lambda: (BACKBONE | {"pool_size": 1}, {"size": 64}),
        "vinvl": lambda: ({}, {"region_source": region_source()}),
        "strips": lambda: ({}, {}),
    }[approach]()
    labels = {"id2label": dict(enumerate(ANSWERS))} if task in ("vqa", "classification") else {}
    tokenizer = word_tokenizer(TEXTS + ANSWERS + TAGS)
    model, processor = vlp_hf.create(
        approach, task, None, tokenizer, own_processor | (processor_settings or {}), **ENCODER | own | labels | settings
    )
    return model.eval(), processor


def region_source():
    return vlp_hf.DetectorSource(*vlp_hf.convert_detector(DETECTOR / "vinvl_tiny_c4.pth", DETECTOR / "config.yaml"))


def images():
    generator = np.random.default_rng(0)
    blocks = (generator.integers(0, 256, (4, 4, 3), dtype=np.uint8) for _ in SIZES)
    return [Image.fromarray(block).resize(size[::-1]) for block, size in zip(blocks, SIZES, strict=True)]


def rows(task, processor=None):
    """Rows for `task`. With a `processor`, each image is read once beforehand, as a region store would hold it."""
    pictures = images() if processor is None else processor.read(images())

    def row(place):
        if task == "reasoning":
            return {"images": [pictures[place], pictures[place - 1]], "text": TEXTS[place], "label": place % 2}
        answers = {"answers": [ANSWERS[place % 3]]} if task == "vqa" else {}
        label = {"label": ANSWERS[place % 3]} if task == "classification" else {}
        return {"image": pictures[place], "text": TEXTS[place], **answers, **label}

    return [row(place) for place in range(len(TEXTS))]


def inputs(processor, some_rows):
    return processor([row.get("images") or row["image"] for row in some_rows], [row["text"] for row in some_rows])
