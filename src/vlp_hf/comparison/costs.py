"""What one prediction costs: time, parameters and operations."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch
from PIL import Image
from transformers import PreTrainedModel, ProcessorMixin

from vlp_hf import zoo
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLForObjectDetection
from vlp_hf.modeling.operations import count_operations, seconds_of
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.images import ImageSource
from vlp_hf.processing.regions import DetectorSource
from vlp_hf.processing.tokenizers import word_tokenizer
from vlp_hf.search.embedders import ClipEmbedder

_SECONDS, _MIN_ROUNDS, _MAX_ROUNDS = 0.5, 3, 51
_FULL_SIZE: dict[str, tuple[str, dict[str, Any]]] = {
    "ViLT-B/32": ("vilt", {}),
    "Pixel-BERT R50": ("pixel_bert", {}),
    "Pixel-BERT X152": ("pixel_bert", {"backbone": "resnext152_32x8d"}),
    "VinVL base, X152-C4": ("vinvl", {}),
}
_QUESTION = "What color is the shirt of the man on the left?"


@torch.no_grad()
def measure(model: PreTrainedModel, processor: ProcessorMixin, image: ImageSource, text: str) -> dict[str, float]:
    """For one text and one image, or a list of them for reasoning.

    Visual embedding runs from the image to its tokens, any detector included, and fusion from there to the logits.
    For a dual encoder they are its two towers.
    """
    if not is_fusion_model(model):
        embedder = ClipEmbedder(model, processor)
        towers = {"visual": lambda: embedder.embed_images([image]), "fusion": lambda: embedder.embed_texts([text])}
        return _costs_of(towers, list(model.parameters()))
    source = processor.region_source
    if source is not None:
        source.to(model.device)
    blind = model.config.fusion == "text_only"

    def embed() -> tuple[Any, Any, Any]:
        images, index = processor.read_images([image])
        return images, index, model.model.embed_images(**processor.image_processor(images).to(model.device))

    images, index, visual_tokens = embed()
    inputs = processor.encode_pairs([text], images, index) | {"image_index": index}
    inputs = {name: tensor.to(model.device) for name, tensor in inputs.items() if name != "word_ids"}
    parts = {
        "visual": (lambda: None) if blind else embed,
        "fusion": lambda: model(**inputs, visual_tokens=visual_tokens),
    }
    unused = (*model.idle_modules, *(() if model.task in ("retrieval", "classification") else ("model.text_tower",)))
    weights = [weight for name, weight in model.named_parameters() if not name.startswith(unused)]
    weights += source.networks.parameters() if source is not None and not blind else []
    return _costs_of(parts, weights)


def _costs_of(parts: Mapping[str, Callable[[], object]], weights: list[torch.Tensor]) -> dict[str, float]:
    operations = sum(map(count_operations, parts.values()))
    return {f"{name}_ms": 1000 * _median_seconds(part) for name, part in parts.items()} | {
        "parameters": sum(weight.numel() for weight in weights),
        "operations": operations,
    }


def _median_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _MIN_ROUNDS or (len(times) < _MAX_ROUNDS and sum(times) < _SECONDS):
        times.append(seconds_of(work))
    return statistics.median(times)


def full_size_costs(device: torch.device) -> dict[str, dict[str, float]]:
    """The papers' VQA models, with random weights, on a 640x480 picture. The detector keeps 36 regions."""
    picture = Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).convert("RGB")
    costs = {}
    for name, (approach, settings) in _FULL_SIZE.items():
        sources = {}
        if zoo.approach_named(approach).processor_class.reads_regions:
            detector = VinVLForObjectDetection(VinVLDetectorConfig(min_detections=36, max_detections=36))
            sources = {"region_source": DetectorSource(detector, VinVLDetectorImageProcessor())}
        tokenizer = word_tokenizer([_QUESTION])
        model, processor = zoo.create(
            approach, "vqa", None, tokenizer, sources, vocab_size=30522, num_labels=3129, **settings
        )
        costs[name] = measure(model.to(device).eval(), processor, picture, _QUESTION)
    return costs
