"""The detector's public names. Importing this registers them with transformers."""

import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForObjectDetection
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from vlp_hf.checkpoints.detector import FilePath, read_detector
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLDetectorModel, VinVLForObjectDetection
from vlp_hf.processing.detection_collator import DetectionCollator
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.drawing import draw_regions
from vlp_hf.processing.regions import DetectorSource, Regions, RegionSource, region_vectors
from vlp_hf.sources import OpenVocabularySource, WholeImageSource

__all__ = [
    "DetectionCollator",
    "DetectorSource",
    "OpenVocabularySource",
    "RegionSource",
    "Regions",
    "VinVLDetectorConfig",
    "VinVLDetectorImageProcessor",
    "VinVLDetectorModel",
    "VinVLForObjectDetection",
    "WholeImageSource",
    "convert_detector",
    "draw_regions",
    "region_vectors",
]


def convert_detector(
    source: FilePath, config: FilePath | None = None, labels: FilePath | None = None
) -> tuple[VinVLForObjectDetection, VinVLDetectorImageProcessor]:
    """Read an original `.pth` with its yaml and label map.

    Args:
        source: the `.pth` file.
        config: the yaml that it was trained with. The released X152-C4 needs none.
        labels: its label map. By default it is looked for beside the other two files.
    """
    checkpoint = read_detector(source, config, labels)
    with torch.device("meta"):
        model = VinVLForObjectDetection(VinVLDetectorConfig(**checkpoint.settings))
    expected, found = ({key: tuple(t.shape) for key, t in s.items()} for s in (model.state_dict(), checkpoint.weights))
    if wrong := sorted(key for key in expected | found if expected.get(key) != found.get(key)):
        raise InputError(
            f"{source} does not fit {config or 'the released X152-C4'} in {len(wrong)} tensors: {wrong[0]} is "
            f"{found.get(wrong[0], 'absent')}, not {expected.get(wrong[0], 'absent')}. Pass its own yaml with --config."
        )
    model.load_state_dict(checkpoint.weights, assign=True)
    return model.eval(), VinVLDetectorImageProcessor(**checkpoint.image_settings)


AutoConfig.register(VinVLDetectorConfig.model_type, VinVLDetectorConfig)
AutoModel.register(VinVLDetectorConfig, VinVLDetectorModel)
AutoModelForObjectDetection.register(VinVLDetectorConfig, VinVLForObjectDetection)
AutoImageProcessor.register(
    VinVLDetectorConfig, image_processor_classes=dict.fromkeys(["pil", "torchvision"], VinVLDetectorImageProcessor)
)
# The `object-detection` pipeline logs an error for any class that this table lacks.
MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES[VinVLDetectorConfig.model_type] = VinVLForObjectDetection.__name__
