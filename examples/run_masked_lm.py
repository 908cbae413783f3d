"""Train a model to fill in the masked words of captions.

python run_masked_lm.py --model_name_or_path pretrained --dataset coco/ --output_dir masked_lm
"""

from common import parse, train_and_save

import vlp_hf
from vlp_hf.training import Trainer

model_args, data_args, training_args = parse()
rows = data_args.load("captions")
model, processor = vlp_hf.load(model_args.model_name_or_path, "masked_lm")
training_args.prediction_loss_only = True  # every logit of a whole set would fill the memory
collator = vlp_hf.MaskedLMCollator(processor, model.config, whole_words=True)
train_and_save(Trainer(model, training_args, collator, rows, processing_class=processor), data_args, "captions")
