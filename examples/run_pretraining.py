"""Pretrain any approach on captions, from a pretrained encoder.

python run_pretraining.py --approach vilt --encoder google/vit-base-patch32-384 --dataset coco/ --output_dir pretrained
"""

import json
from dataclasses import dataclass, field

from common import parse, train_and_save

import vlp_hf
from vlp_hf.training import Trainer


@dataclass
class NewModelArguments:
    approach: str = field(default="vilt", metadata={"help": "vilt, pixel_bert or vinvl."})
    encoder: str | None = field(default=None, metadata={"help": "A ViT for ViLT, else a BERT. By default, none."})
    tokenizer: str | None = None
    config: str = field(default="{}", metadata={"help": "Fields of the config, as JSON."})
    processor: str = field(default="{}", metadata={"help": "Its settings as JSON, such as VinVL's region_source."})


new, data_args, training_args = parse(NewModelArguments)
rows = data_args.load("captions")
model, processor = vlp_hf.create(
    new.approach, "pretraining", new.encoder, new.tokenizer, json.loads(new.processor), **json.loads(new.config)
)
training_args.label_names, training_args.prediction_loss_only = ["labels"], True
collator = vlp_hf.PreTrainingCollator(processor, model.config, pool=rows)
train_and_save(Trainer(model, training_args, collator, rows, processing_class=processor), data_args, "captions")
