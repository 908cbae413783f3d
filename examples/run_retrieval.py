"""Fine-tune for image-text retrieval, with other rows' captions as negatives.

python run_retrieval.py --model_name_or_path pretrained --dataset coco/ --output_dir retrieval
"""

from common import parse, train_and_save

import vlp_hf
from vlp_hf.training import Trainer

model_args, data_args, training_args = parse()
rows = data_args.load("captions")
model, processor = vlp_hf.load(model_args.model_name_or_path, "retrieval")
training_args.prediction_loss_only = True  # `vlp-hf evaluate` measures recall
collator = vlp_hf.RetrievalCollator(processor, model.config, pool=rows)
train_and_save(Trainer(model, training_args, collator, rows, processing_class=processor), data_args, "captions")
