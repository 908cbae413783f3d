"""Pixel-BERT, VinVL and ViLT for Hugging Face transformers."""

import importlib
from types import ModuleType

from vlp_hf.conversion import convert, convert_detector
from vlp_hf.errors import InputError
from vlp_hf.hub.model import HubModel
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLDetectorModel, VinVLForObjectDetection
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.grid import Grid, image_sizes
from vlp_hf.modeling.pixel_bert import (
    PixelBertConfig,
    PixelBertForCaptioning,
    PixelBertForClassification,
    PixelBertForImageTextRetrieval,
    PixelBertForMaskedLM,
    PixelBertForPreTraining,
    PixelBertForQuestionAnswering,
    PixelBertForVisualReasoning,
    PixelBertModel,
    PixelBertPreTrainedModel,
)
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups import optimized
from vlp_hf.modeling.vilt import (
    ViLTConfig,
    ViLTForCaptioning,
    ViLTForClassification,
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
    VinVLForClassification,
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
from vlp_hf.processing.classification_collator import ClassificationCollator
from vlp_hf.processing.collators import (
    CaptioningCollator,
    MaskedLMCollator,
    PreTrainingCollator,
    QuestionAnsweringCollator,
    RetrievalCollator,
    VisualReasoningCollator,
)
from vlp_hf.processing.detection_collator import DetectionCollator
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.drawing import draw_regions
from vlp_hf.processing.pixel_bert import PixelBertImageProcessor, PixelBertProcessor
from vlp_hf.processing.pixels import PixelImageProcessor
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.randaugment import RandAugment
from vlp_hf.processing.regions import DetectorSource, Regions, RegionSource, region_vectors
from vlp_hf.processing.tokenizers import word_tokenizer
from vlp_hf.processing.vilt import ViLTImageProcessor, ViLTProcessor
from vlp_hf.processing.vinvl import VinVLImageProcessor, VinVLProcessor
from vlp_hf.sources import OpenVocabularySource
from vlp_hf.zoo import create, load, register_approach, register_detector

__version__ = "0.1.0"

__all__ = [
    "CaptioningCollator",
    "ClassificationCollator",
    "DetectionCollator",
    "DetectorSource",
    "FusionConfig",
    "FusionModel",
    "FusionPreTrainedModel",
    "FusionProcessor",
    "Grid",
    "HubModel",
    "InputError",
    "MaskedLMCollator",
    "OpenVocabularySource",
    "PixelBertConfig",
    "PixelBertForCaptioning",
    "PixelBertForClassification",
    "PixelBertForImageTextRetrieval",
    "PixelBertForMaskedLM",
    "PixelBertForPreTraining",
    "PixelBertForQuestionAnswering",
    "PixelBertForVisualReasoning",
    "PixelBertImageProcessor",
    "PixelBertModel",
    "PixelBertProcessor",
    "PixelImageProcessor",
    "PreTrainingCollator",
    "QuestionAnsweringCollator",
    "RandAugment",
    "RegionSource",
    "Regions",
    "RetrievalCollator",
    "ViLTConfig",
    "ViLTForCaptioning",
    "ViLTForClassification",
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
    "VinVLForClassification",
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
    "VisualTokens",
    "convert",
    "convert_detector",
    "create",
    "draw_answers",
    "draw_detections",
    "draw_gallery",
    "draw_heat_map",
    "draw_regions",
    "image_sizes",
    "load",
    "optimized",
    "pipeline",
    "region_vectors",
    "register_approach",
    "word_attention",
    "word_tokenizer",
]

register_approach(ViLTPreTrainedModel, ViLTProcessor)
register_approach(PixelBertPreTrainedModel, PixelBertProcessor)
register_approach(VinVLPreTrainedModel, VinVLProcessor)
register_detector()
register_pipelines()


def __getattr__(name: str) -> ModuleType:
    """Import on first use the parts that need `datasets` and `evaluate`."""
    if name in ("comparison", "data", "evaluation", "metrics", "training"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
