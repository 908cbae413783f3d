"""Fine-tune for image captioning.

python run_captioning.py --model_name_or_path pretrained --dataset coco/ --output_dir captioning
"""

from common import parse, train_and_save

import vlp_hf
from vlp_hf.training import Trainer

model_args, data_args, training_args = parse()
rows = data_args.load("captions")
model, processor = vlp_hf.load(model_args.model_name_or_path, "captioning")
training_args.prediction_loss_only = True  # `vlp-hf evaluate` measures BLEU and CIDEr
collator = vlp_hf.CaptioningCollator(processor, model.config)
train_and_save(Trainer(model, training_args, collator, rows, processing_class=processor), data_args, "captions")
