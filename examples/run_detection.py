"""Train VinVL's detector of objects and attributes, from an ImageNet ResNet.

python run_detection.py --backbone timm/resnet50.a1_in1k --dataset visual_genome/ --output_dir detector
"""

from dataclasses import dataclass

from common import parse, train_and_save

import vlp_hf
from vlp_hf.data import Vocabulary, relabel
from vlp_hf.training import Trainer


@dataclass
class DetectorArguments:
    backbone: str = "timm/resnet50.a1_in1k"
    shortest_edge: int = 600
    regions_per_image: int = 256


new, data_args, training_args = parse(DetectorArguments)
rows = data_args.load("detection")
labels, attributes = Vocabulary.merge([rows]), Vocabulary.merge([rows], field="attributes")
model = vlp_hf.VinVLForObjectDetection.from_backbone(
    new.backbone, labels.names, attributes.names, train_regions_per_image=new.regions_per_image
)
image_processor = vlp_hf.VinVLDetectorImageProcessor(new.shortest_edge)
training_args.prediction_loss_only = True
collator = vlp_hf.DetectionCollator(image_processor, model.config)
trainer = Trainer(model, training_args, collator, relabel(rows, labels, attributes), processing_class=image_processor)
train_and_save(trainer, data_args, "detection")
