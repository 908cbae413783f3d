"""VinVL's object-attribute detector: a Faster R-CNN whose regions also get attributes."""

from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig
from vlp_hf.modeling.detector.model import DetectorOutput, VinVLDetectorModel, VinVLForObjectDetection

__all__ = ["DetectorOutput", "VinVLDetectorConfig", "VinVLDetectorModel", "VinVLForObjectDetection"]
