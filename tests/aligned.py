"""Tiny random stand-ins for the pretrained networks that tie words to pictures."""

import tempfile
from functools import cache
from pathlib import Path

import tiny
import torch
import transformers

import vlp_hf

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
NAMES = ["circle", "star", "cross"]
APPROACHES = ["vilt", "pixel_bert", "vinvl"]
_FOLDER = tempfile.TemporaryDirectory()


def tokenizer():
    words = tiny.word_tokenizer([*tiny.TEXTS, *tiny.ANSWERS, "photo of image"])
    return transformers.BertTokenizer(vocab=words.get_vocab(), model_input_names=["input_ids"])  # as SigLIP's own


@cache
def folder(name):
    """The saved stand-in: "siglip", "clip", "owlvit", "owlv2", "bert" or "vit"."""
    torch.manual_seed(0)
    model, processor = _build(name)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    path = Path(_FOLDER.name, name)
    model.save_pretrained(path)
    processor.save_pretrained(path)
    return str(path)


def _build(name):
    words = tokenizer()
    vision = SIZES | {"image_size": 32, "patch_size": 8}
    text = SIZES | {"vocab_size": len(words), "max_position_embeddings": 12}
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    if name == "bert":
        return transformers.BertModel(transformers.BertConfig(**SIZES, vocab_size=len(words))), words
    if name == "vit":
        return transformers.ViTModel(transformers.ViTConfig(**vision)), transformers.ViTImageProcessor()
    square = {"height": 32, "width": 32}
    prefix, head, pixels = {
        "siglip": ("Siglip", "Model", {"size": square}),
        "clip": ("CLIP", "Model", {"size": {"shortest_edge": 32}, "crop_size": square}),
        "owlvit": ("OwlViT", "ForObjectDetection", {"size": square}),
        "owlv2": ("Owlv2", "ForObjectDetection", {"size": square}),
    }[name]
    projection = {} if name == "siglip" else {"projection_dim": 16 if name == "clip" else 32}
    config = getattr(transformers, f"{prefix}Config")(text_config=text, vision_config=vision, **projection)
    model = getattr(transformers, prefix + head)(config)
    if name == "siglip":
        model.logit_scale.data.fill_(2.0)
        model.logit_bias.data.fill_(-1.0)
    if name.startswith("owl"):
        for layer in (*model.box_head.children(), *model.class_head.children()):
            if isinstance(layer, torch.nn.Linear):
                layer.reset_parameters()  # transformers' own start saturates every box and score
    images = getattr(transformers, f"{prefix}ImageProcessor")(**pixels)
    return model, getattr(transformers, f"{prefix}Processor")(images, words)


def detector(name="owlvit", **settings):
    return vlp_hf.RegionSource.from_pretrained(folder(name), **{"labels": NAMES, "min_detections": 3} | settings)


def create(approach, task, dual_encoder="siglip", **settings):
    """A seeded model that starts from the stand-ins, in eval mode, and its processor."""
    starts = {"encoder": folder("bert"), "dual_encoder": dual_encoder and folder(dual_encoder)}
    if approach == "vilt":
        starts |= {"encoder": folder("vit"), "word_embeddings": folder("bert")}
    if approach == "vinvl":
        starts["processor_settings"] = {"region_source": detector(max_detections=4)}
    if task == "vqa":
        settings = {"id2label": dict(enumerate(tiny.ANSWERS)), "answers_by_name": True} | settings
    if task == "classification":
        settings = {"id2label": dict(enumerate(tiny.ANSWERS))} | settings
    torch.manual_seed(0)
    model, processor = vlp_hf.create(approach, task, **starts, **settings)
    return model.eval(), processor


@torch.no_grad()
def logits_of(name, texts, images):
    """The dual encoder's own logits `(texts, images)`, by transformers alone."""
    model = transformers.AutoModel.from_pretrained(folder(name))
    pixels = transformers.AutoImageProcessor.from_pretrained(folder(name), backend="pil")(images, return_tensors="pt")
    ids = tokenizer()(texts, padding="max_length", max_length=12, return_tensors="pt")["input_ids"]
    return model(input_ids=ids, **pixels).logits_per_text


def count_images(network):
    """A list that gains the size of each batch of images that `network` is run on."""
    counts = []
    network.register_forward_hook(lambda _, __, output: counts.append(len(output.last_hidden_state)))
    return counts
