"""Pixel-BERT, VinVL and ViLT for Hugging Face transformers."""

import importlib
from types import ModuleType

from vlp_hf.detection import (
    DetectionCollator,
    DetectorSource,
    Regions,
    RegionSource,
    VinVLDetectorConfig,
    VinVLDetectorImageProcessor,
    VinVLDetectorModel,
    VinVLForObjectDetection,
    convert_detector,
    draw_regions,
    region_vectors,
)
from vlp_hf.errors import InputError
from vlp_hf.modeling.pixel_bert import (
    PixelBertConfig,
    PixelBertForCaptioning,
    PixelBertForImageTextRetrieval,
    PixelBertForMaskedLM,
    PixelBertForPreTraining,
    PixelBertForQuestionAnswering,
    PixelBertForVisualReasoning,
    PixelBertModel,
    PixelBertPreTrainedModel,
)
from vlp_hf.modeling.speedups import optimized
from vlp_hf.modeling.vilt import (
    ViLTConfig,
    ViLTForCaptioning,
    ViLTForImageTextRetrieval,
    ViLTForMaskedLM,
    ViLTForPreTraining,
    ViLTForQuestionAnswering,
    ViLTForVisualReasoning,
    ViLTModel,
    ViLTPreTrainedModel,
)
from vlp_hf.modeling.vinvl import (
    VinVLConfig,
    VinVLForCaptioning,
    VinVLForImageTextRetrieval,
    VinVLForMaskedLM,
    VinVLForPreTraining,
    VinVLForQuestionAnswering,
    VinVLForVisualReasoning,
    VinVLModel,
    VinVLPreTrainedModel,
)
from vlp_hf.pictures import draw_answers, draw_detections, draw_gallery, draw_heat_map, word_attention
from vlp_hf.pipelines import pipeline, register_pipelines
from vlp_hf.processing.collators import (
    CaptioningCollator,
    MaskedLMCollator,
    PreTrainingCollator,
    QuestionAnsweringCollator,
    RetrievalCollator,
    VisualReasoningCollator,
)
from vlp_hf.processing.pixel_bert import PixelBertImageProcessor, PixelBertProcessor
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.processing.vilt import ViLTImageProcessor, ViLTProcessor
from vlp_hf.processing.vinvl import VinVLImageProcessor, VinVLProcessor
from vlp_hf.zoo import create, load, register_approach

__all__ = [
    "CaptioningCollator",
    "DetectionCollator",
    "DetectorSource",
    "InputError",
    "MaskedLMCollator",
    "PixelBertConfig",
    "PixelBertForCaptioning",
    "PixelBertForImageTextRetrieval",
    "PixelBertForMaskedLM",
    "PixelBertForPreTraining",
    "PixelBertForQuestionAnswering",
    "PixelBertForVisualReasoning",
    "PixelBertImageProcessor",
    "PixelBertModel",
    "PixelBertProcessor",
    "PreTrainingCollator",
    "QuestionAnsweringCollator",
    "RandAugment",
    "RegionSource",
    "Regions",
    "RetrievalCollator",
    "ViLTConfig",
    "ViLTForCaptioning",
    "ViLTForImageTextRetrieval",
    "ViLTForMaskedLM",
    "ViLTForPreTraining",
    "ViLTForQuestionAnswering",
    "ViLTForVisualReasoning",
    "ViLTImageProcessor",
    "ViLTModel",
    "ViLTProcessor",
    "VinVLConfig",
    "VinVLDetectorConfig",
    "VinVLDetectorImageProcessor",
    "VinVLDetectorModel",
    "VinVLForCaptioning",
    "VinVLForImageTextRetrieval",
    "VinVLForMaskedLM",
    "VinVLForObjectDetection",
    "VinVLForPreTraining",
    "VinVLForQuestionAnswering",
    "VinVLForVisualReasoning",
    "VinVLImageProcessor",
    "VinVLModel",
    "VinVLProcessor",
    "VisualReasoningCollator",
    "convert_detector",
    "create",
    "draw_answers",
    "draw_detections",
    "draw_gallery",
    "draw_heat_map",
    "draw_regions",
    "load",
    "optimized",
    "pipeline",
    "region_vectors",
    "register_approach",
    "word_attention",
]

register_approach(ViLTPreTrainedModel, ViLTProcessor)
register_approach(PixelBertPreTrainedModel, PixelBertProcessor)
register_approach(VinVLPreTrainedModel, VinVLProcessor)
register_pipelines()


def __getattr__(name: str) -> ModuleType:
    """Import on first use the parts that need `datasets` and `evaluate`."""
    if name in ("comparison", "data", "metrics", "training"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
